//! Shares a pass over a trace between two cores: one reads the events, and the other works on them.

use std::sync::mpsc::{SendError, channel, sync_channel};
use std::thread;

use parking_lot::Mutex;

/// Enough to make waking the other thread cheap, and few enough to stay in a cache.
const BATCH: usize = 4096;
const BATCHES_AHEAD: usize = 4;

pub struct Relay<'a, T> {
    batch: Vec<T>,
    /// Takes a full batch, and gives an empty one.
    hand_over: &'a dyn Fn(Vec<T>) -> Vec<T>,
}

impl<T> Relay<'_, T> {
    #[inline]
    pub fn send(&mut self, item: T) {
        self.batch.push(item);
        if self.batch.len() == BATCH {
            self.batch = (self.hand_over)(std::mem::take(&mut self.batch));
        }
    }
}

/// Gives `take` all that `produce` sends, in order: on a second thread, or on this one if there is none to be had.
pub fn relay<T: Send, R>(produce: impl FnOnce(&mut Relay<T>) -> R, take: impl FnMut(&T) + Send) -> R {
    let take = Mutex::new(take);
    let empty_out = &|mut batch: Vec<T>| {
        batch.iter().for_each(&mut *take.lock());
        batch.clear();
        batch
    };
    thread::scope(|scope| {
        let ((full, to_take), (emptied, empty)) = (sync_channel(BATCHES_AHEAD), channel());
        let work = move || to_take.into_iter().for_each(|batch| drop(emptied.send(empty_out(batch))));
        let _ = thread::Builder::new().spawn_scoped(scope, work);
        let hand_over = &|batch| match full.send(batch) {
            Ok(()) => empty.try_recv().unwrap_or_default(),
            Err(SendError(batch)) => empty_out(batch),
        };
        let mut relay = Relay { batch: Vec::new(), hand_over };
        let produced = produce(&mut relay);
        hand_over(relay.batch);
        produced
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_comes_once_and_in_order() {
        for count in [0, 1, BATCH - 1, BATCH, BATCH + 1, 5 * BATCHES_AHEAD * BATCH + 7] {
            let mut taken = Vec::new();
            relay(|relay| (0..count).for_each(|item| relay.send(item)), |&item| taken.push(item));
            assert!(taken.into_iter().eq(0..count), "of {count}");
        }
    }

    #[test]
    #[should_panic]
    fn a_panic_of_the_taker_is_not_lost() {
        relay(|relay| (0..5 * BATCHES_AHEAD * BATCH).for_each(|item| relay.send(item)), |&item| assert_ne!(item, 3));
    }
}
