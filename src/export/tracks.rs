//! Gives each slice a track. Perfetto drops slices that partly overlap on one, so a thread or stream may need several.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::event::*;

const MAX_LANES: usize = 256;
/// A range that begins among a lane's forgotten slices gets another lane.
const REMEMBERED_SLICES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Thread(Thread),
    Stream(Device, Stream),
}

/// A lane of a thread or stream. Its slices nest or are apart, and each comes after those that it encloses.
#[derive(Clone, Copy)]
pub struct Track {
    /// Counts up from 0 through the file.
    pub index: usize,
    pub owner: Owner,
    pub lane: usize,
}

/// The lanes of one process.
#[derive(Default)]
pub struct Tracks(FxHashMap<Owner, Vec<Lane>>);

struct Lane {
    /// The outermost slices, in order. The first also stands for all that are forgotten.
    taken: VecDeque<(Nanos, Nanos)>,
}

impl Tracks {
    /// The owner's lane that takes the slice.
    pub fn place(&mut self, owner: Owner, begin: Nanos, end: Nanos) -> usize {
        let lanes = self.0.entry(owner).or_default();
        let may_enclose = matches!(owner, Owner::Thread(_));
        lanes.iter_mut().position(|lane| lane.take(begin, end, may_enclose)).unwrap_or_else(|| {
            if lanes.len() < MAX_LANES {
                lanes.push(Lane { taken: [(begin, end)].into() });
            }
            lanes.len() - 1
        })
    }
}

impl Track {
    pub fn device(&self) -> Option<Device> {
        match self.owner {
            Owner::Thread(_) => None,
            Owner::Stream(device, _) => Some(device),
        }
    }
}

impl Lane {
    /// Takes the slice if it overlaps none here, or may enclose those that it does.
    fn take(&mut self, begin: Nanos, end: Nanos, may_enclose: bool) -> bool {
        let from = self.taken.partition_point(|slice| slice.1 <= begin);
        let to = self.taken.partition_point(|slice| slice.0 < end).max(from);
        if from < to && !(may_enclose && begin <= self.taken[from].0 && self.taken[to - 1].1 <= end) {
            return false;
        }
        self.taken.drain(from..to);
        self.taken.insert(from, (begin, end));
        if self.taken.len() > REMEMBERED_SLICES {
            self.taken[1].0 = self.taken[0].0;
            self.taken.pop_front();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: Owner = Owner::Thread(Thread(5));

    #[test]
    fn slices_on_one_track_nest_or_are_apart() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut tracks = Tracks::default();
        let mut placed = Vec::new();
        for _ in 0..1500 {
            let (begin, length) = (random.u64(..20_000), random.u64(..100));
            placed.push((tracks.place(THREAD, Nanos(begin), Nanos(begin + length)), begin, begin + length));
        }
        for &(lane, begin, end) in &placed {
            assert!(!placed.iter().any(|other| other.0 == lane && begin < other.1 && other.1 < end && end < other.2));
        }
    }

    #[test]
    fn a_range_stays_with_its_calls_however_many_they_are() {
        let mut tracks = Tracks::default();
        let calls = (1..100_000).map(|index| (index * 10, index * 10 + 5));
        for (begin, end) in calls.chain([(7, 2_000_000)]) {
            assert_eq!(tracks.place(THREAD, Nanos(begin), Nanos(end)), 0);
        }
    }
}
