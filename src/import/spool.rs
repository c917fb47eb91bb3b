//! Keeps events for replay, sorted if need be: a few in memory, and any number in a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use crate::event::{Event, NameId, Nanos};
use crate::format::record::{self, Decoded, MAX_FIELDS, Naming, Record};

/// About 12 MB.
const EVENTS_PER_RUN: usize = 1 << 17;
const READ_BYTES: usize = 16 << 10;

type Key = (Nanos, Reverse<Nanos>);

/// The highest id that a record has room for.
pub const LAST_THREAD: u32 = (1 << 24) - 1;

pub struct Spool {
    /// Events with the same key stay in the order in which they were given.
    order: Option<fn(&Event) -> Key>,
    events_per_run: usize,
    /// The latest run.
    held: Vec<Event>,
    /// The earlier runs, each sorted by itself, as records.
    file: Option<File>,
    run_ends: Vec<u64>,
    failure: Option<io::Error>,
    /// Taken off every time on replay.
    pub shift_ns: u64,
}

impl Spool {
    pub fn in_given_order() -> Self {
        let (held, run_ends) = Default::default();
        Self { order: None, events_per_run: EVENTS_PER_RUN, held, file: None, run_ends, failure: None, shift_ns: 0 }
    }

    /// Of events that end together, the one that lies inside the other comes first.
    pub fn in_order_of_ending() -> Self {
        Self::ordered_by(|event| (event.end, Reverse(event.begin)))
    }

    pub fn ordered_by(key: fn(&Event) -> Key) -> Self {
        Self { order: Some(key), ..Self::in_given_order() }
    }

    fn key(&self, event: &Event) -> Key {
        self.order.map_or(Key::default(), |key| key(event))
    }

    /// A thread's id must not pass [`LAST_THREAD`].
    pub fn push(&mut self, event: &Event) {
        if self.held.len() == self.events_per_run {
            self.sort();
            if self.failure.is_none() {
                self.failure = self.spill().err();
            }
            self.held.clear();
        }
        self.held.push(*event);
    }

    pub fn finish(mut self) -> io::Result<Self> {
        self.sort();
        self.failure.take().map_or(Ok(self), |error| Err(temporary_file_failed(error)))
    }

    fn sort(&mut self) {
        if let Some(key) = self.order {
            self.held.sort_by_cached_key(key);
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut out = BufWriter::with_capacity(256 << 10, self.file.insert(file));
        for event in &self.held {
            let (record, mut words) = (Record::of(event), [[0; 8]; MAX_FIELDS]);
            record.write(|index, word| words[index] = word.to_le_bytes());
            out.write_all(words[..record.words()].as_flattened())?;
        }
        self.run_ends.push(out.stream_position()?);
        Ok(())
    }

    pub fn replay(&self, mut visit: impl FnMut(&Event)) -> io::Result<()> {
        let mut runs: Vec<Box<dyn Iterator<Item = io::Result<Event>>>> = Vec::new();
        if let Some(file) = &self.file {
            for (at, &end) in [0].into_iter().chain(self.run_ends.iter().copied()).zip(&self.run_ends) {
                let mut run = BufReader::with_capacity(READ_BYTES, ReadAt { file, at }.take(end - at));
                runs.push(Box::new((0..self.events_per_run).map(move |_| read_event(&mut run))));
            }
        }
        runs.push(Box::new(self.held.iter().copied().map(Ok)));

        let mut heads = runs.iter_mut().map(|run| run.next().transpose()).collect::<io::Result<Vec<_>>>()?;
        let place = |run: usize, head: &Option<Event>| head.map(|event| Reverse((self.key(&event), run)));
        let mut order: BinaryHeap<_> = heads.iter().enumerate().filter_map(|(run, head)| place(run, head)).collect();
        let shifted = |time: Nanos| Nanos(time.since(Nanos(self.shift_ns)));
        while let Some(Reverse((_, run))) = order.pop() {
            if let Some(event) = std::mem::replace(&mut heads[run], runs[run].next().transpose()?) {
                visit(&Event { begin: shifted(event.begin), end: shifted(event.end), ..event });
            }
            order.extend(place(run, &heads[run]));
        }
        Ok(())
    }
}

/// Says whose failure it is, since the user named no such file.
pub fn temporary_file_failed(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!("a temporary file in {} failed: {error}; set TMPDIR to another folder", folder.display()))
}

struct ReadAt<'a> {
    file: &'a File,
    at: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&read| self.at += read as u64)
    }
}

fn read_event(run: &mut impl Read) -> io::Result<Event> {
    let mut bytes = [[0; 8]; MAX_FIELDS];
    run.read_exact(&mut bytes[0])?;
    let length = record::length(u64::from_le_bytes(bytes[0])).clamp(1, MAX_FIELDS);
    run.read_exact(bytes[1..length].as_flattened_mut())?;
    match record::decode(&bytes.map(u64::from_le_bytes)[..length], &mut SameNames) {
        Decoded::Event(event) => Ok(event),
        _ => Err(io::Error::other("a temporary file was damaged")),
    }
}

struct SameNames;

impl Naming for SameNames {
    fn of_id(&mut self, id: u32) -> NameId {
        NameId(id)
    }

    fn of_text(&mut self, _: &str) -> NameId {
        NameId::NONE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Range, Thread, What};

    #[test]
    fn spilled_events_come_back_whole_and_in_order_each_time() {
        let mut random = fastrand::Rng::with_seed(1);
        let event = |id| {
            let (begin, what) = (random.u64(..50), What::Range(Range { id, name: NameId(7), ..Range::default() }));
            Event { thread: Thread(3), begin: Nanos(begin), end: Nanos(begin + random.u64(..9)), what }
        };
        let events: Vec<_> = (0..1000).map(event).collect();
        for (sorted, events_per_run) in [(false, 64), (true, 64), (true, 100), (true, 5000)] {
            let empty = if sorted { Spool::in_order_of_ending() } else { Spool::in_given_order() };
            let mut spool = Spool { events_per_run, ..empty };
            events.iter().for_each(|event| spool.push(event));
            let spool = spool.finish().unwrap();
            let mut expected = events.clone();
            expected.sort_by_key(|event| sorted.then_some((event.end, Reverse(event.begin))));
            for _ in 0..2 {
                let mut replayed = Vec::new();
                spool.replay(|event| replayed.push(*event)).unwrap();
                assert_eq!(replayed, expected);
            }
        }
    }
}
