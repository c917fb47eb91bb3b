//! The ring: the shared memory in which records wait for the writer, and in which they outlive their process.
//!
//! ```text
//! | header | lanes | owners | definitions | chunks |                  all in 64-bit words
//!
//! lane 3:  position ──────────────────────────────┐ committed by its thread, with one release store
//!          drained ────────┐                      │ moved by the writer, once the file has the records
//!                  [ record record record 0 .. ][ record record .......... ]
//!                    chunk owned by (3, #7)       chunk owned by (3, #8)
//! ```
//!
//! A *lane* is an endless stream of words with one thread writing to it. A position in it is a chunk's number times
//! [`CHUNK_WORDS`] plus an offset. The *owners* table says which lane and number each chunk has, or that it is free.
//! No record is split: a zero ends a chunk early. A chunk is freed only when the file holds all of it, so at any moment
//! the file and the ring together hold every committed record. When no chunk is free, a record is dropped and counted.
//! There are at most half as many lanes as chunks, so idle threads cannot starve busy ones.
//!
//! A lane also holds its thread's open calls and drop count, which go into the status block and stay true when records
//! are dropped. *Definitions* is a circular copy of the part of the definitions log that the file does not have yet.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::calibration::{Calibration, Knot};
use super::record::{self, IN_NANOS, MAX_FIELDS, Record};
use super::status::{Status, Words};
use crate::os::arch;

pub const CHUNK_WORDS: usize = 1024;
pub const MAX_LANES: usize = 1024;
const CHUNK: u64 = CHUNK_WORDS as u64;
/// How far ahead of its stores a thread fetches the ring, whose lines the writer has taken from its cache.
const AHEAD_WORDS: usize = 64;
const NUMBER_BITS: u32 = 48;

/// The words of the header. Those that producers write have a cache line apart.
mod header {
    pub const MAGIC: usize = 0;
    pub const TOKEN: usize = 1;
    pub const LANES: usize = 2;
    pub const CHUNKS: usize = 3;
    pub const DEFINITION_WORDS: usize = 4;
    /// Which of two copies of the calibration is whole.
    pub const KNOTS_IN_USE: usize = 5;
    pub const KNOTS: usize = 8;
    pub const DEFINITIONS_END: usize = 16;
    pub const DEFINITIONS_DRAINED: usize = 17;
    pub const FREE_CHUNKS: usize = 24;
    pub const NEXT_CHUNK: usize = 25;
    pub const WORDS: usize = 64;
}

/// The words of a lane. The writer's has a cache line apart.
mod lane {
    pub const POSITION: usize = 0;
    pub const DROPPED: usize = 1;
    pub const DRAINED: usize = 24;
    pub const WORDS: usize = 32;
}

/// Where a lane shows an open call: its begin in ticks or 0, and then its record.
#[derive(Clone, Copy)]
pub enum Slot {
    Call = 2,
    /// For a call that makes traced calls of its own, as NCCL's do.
    Enclosing = 3 + MAX_FIELDS as isize,
}

const MAGIC: u64 = u64::from_le_bytes(*b"GTRING\0\x01");

#[derive(Clone, Copy, Debug)]
pub struct Ring<'a> {
    header: &'a [AtomicU64],
    lanes: &'a [[AtomicU64; lane::WORDS]],
    owners: &'a [AtomicU64],
    definitions: &'a [AtomicU64],
    chunks: &'a [[AtomicU64; CHUNK_WORDS]],
}

/// Committed words of one chunk that the file lacks.
pub struct Stretch<'a> {
    pub lane: usize,
    /// The lane's position after it.
    pub end: u64,
    pub words: &'a [AtomicU64],
    chunk: usize,
}

impl<'a> Ring<'a> {
    /// Lays a ring out in zeroed memory.
    pub fn create(words: &'a [AtomicU64], token: u64) -> Option<Self> {
        let definition_words = words.len() / 128 * 8;
        let chunks =
            words.len().checked_sub(header::WORDS + definition_words + 8)? / (CHUNK_WORDS + 1 + lane::WORDS / 2);
        let lanes = (chunks / 2).min(MAX_LANES);
        for (index, value) in [
            (header::LANES, lanes),
            (header::CHUNKS, chunks),
            (header::FREE_CHUNKS, chunks),
            (header::DEFINITION_WORDS, definition_words),
        ] {
            words[index].store(value as u64, Relaxed);
        }
        words[header::TOKEN].store(token, Relaxed);
        words[header::MAGIC].store(MAGIC, Release);
        Self::open(words, token)
    }

    /// The ring in `words`, if it is one and has this token.
    pub fn open(words: &'a [AtomicU64], token: u64) -> Option<Self> {
        let (header, rest) = words.split_at_checked(header::WORDS)?;
        let size = |index: usize| Some(header[index].load(Relaxed) as usize).filter(|size| (1..1 << 32).contains(size));
        let (lanes, rest) = rest.split_at_checked(size(header::LANES)? * lane::WORDS)?;
        let (owners, rest) = rest.split_at_checked(size(header::CHUNKS)?.next_multiple_of(8))?;
        let (definitions, rest) = rest.split_at_checked(size(header::DEFINITION_WORDS)?)?;
        let chunks = rest.as_chunks().0.get(..size(header::CHUNKS)?)?;
        let ring = Self { header, lanes: lanes.as_chunks().0, owners: &owners[..chunks.len()], definitions, chunks };
        (header[header::MAGIC].load(Acquire) == MAGIC && header[header::TOKEN].load(Relaxed) == token).then_some(ring)
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    /// The writing end of a lane that has never had one.
    pub fn cursor(&self, lane: usize) -> Cursor<'a> {
        Cursor { index: lane, lane: &self.lanes[lane], chunk: &[], start: 0, used: 0 }
    }

    /// Whether the writer should not wait for its next round.
    pub fn is_filling(&self) -> bool {
        self.header[header::FREE_CHUNKS].load(Relaxed) <= self.chunks.len() as u64 * 7 / 8
    }

    fn claim(&self, owner: u64) -> Option<&'a [AtomicU64; CHUNK_WORDS]> {
        self.header[header::FREE_CHUNKS].fetch_update(Acquire, Relaxed, |free| free.checked_sub(1)).ok()?;
        // The count promises a free chunk, so this ends.
        loop {
            let index = self.header[header::NEXT_CHUNK].fetch_add(1, Relaxed) as usize % self.chunks.len();
            if self.owners[index].compare_exchange(0, owner, Acquire, Relaxed).is_ok() {
                return Some(&self.chunks[index]);
            }
        }
    }

    /// What is committed and not drained, each lane's in order. `in_file` may know a lane to be further on.
    pub fn pending(&self, in_file: impl Fn(usize) -> u64) -> Vec<Stretch<'a>> {
        let positions: Vec<_> = self.lanes.iter().map(|lane| lane[lane::POSITION].load(Acquire)).collect();
        let stretch = |(chunk, owner): (usize, &AtomicU64)| {
            let owner = owner.load(Relaxed);
            let lane = ((owner >> NUMBER_BITS) as usize).checked_sub(1)?;
            let start = owner % (1 << NUMBER_BITS) * CHUNK;
            let end = (*positions.get(lane)?).min(start + CHUNK);
            let from = self.lanes[lane][lane::DRAINED].load(Relaxed).max(in_file(lane)).max(start);
            (from < end).then(|| Stretch {
                lane,
                end,
                chunk,
                words: &self.chunks[chunk][(from - start) as usize..(end - start) as usize],
            })
        };
        let mut stretches: Vec<_> = self.owners.iter().enumerate().filter_map(stretch).collect();
        stretches.sort_unstable_by_key(|stretch| (stretch.lane, stretch.end));
        stretches
    }

    /// The file has this stretch, or never will.
    pub fn release(&self, stretch: &Stretch) {
        self.lanes[stretch.lane][lane::DRAINED].store(stretch.end, Release);
        if stretch.end.is_multiple_of(CHUNK) {
            self.owners[stretch.chunk].store(0, Release);
            self.header[header::FREE_CHUNKS].fetch_add(1, Release);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.lanes.iter().fold(0, |sum, lane| sum.saturating_add(lane[lane::DROPPED].load(Relaxed)))
    }

    pub fn status(&self, at: u64, state: u32, calibration: &mut Calibration) -> Status {
        let open_call = |slot: &[AtomicU64]| {
            let since = Some(slot[0].load(Acquire)).filter(|&since| since != 0)?;
            let mut words: Vec<_> = slot[1..][..MAX_FIELDS].iter().map(|word| word.load(Relaxed)).collect();
            fence(Acquire);
            let begin = calibration.nanos(since);
            (words[0], words[1], words[2]) = (words[0] | IN_NANOS, begin, begin);
            words.truncate(record::length(words[0]));
            // If the call ended while we read, the words may be torn, and it is no longer open.
            (slot[0].load(Relaxed) == since).then_some(Words { words })
        };
        let slots = self.lanes.iter().flat_map(|lane| [Slot::Enclosing, Slot::Call].map(|slot| &lane[slot as usize..]));
        let open_calls = slots.filter_map(open_call).collect();
        Status { at, state, dropped: self.dropped(), open_calls, ..Status::default() }
    }

    pub fn set_calibration(&self, calibration: &Calibration) {
        let spare = 1 - self.header[header::KNOTS_IN_USE].load(Relaxed) % 2;
        let words = calibration.ends().into_iter().flat_map(|knot| [knot.ticks, knot.nanos]);
        words
            .zip(&self.header[header::KNOTS + 4 * spare as usize..])
            .for_each(|(word, slot)| slot.store(word, Relaxed));
        self.header[header::KNOTS_IN_USE].store(spare, Release);
    }

    pub fn calibration(&self) -> Calibration {
        let words = &self.header[header::KNOTS + self.header[header::KNOTS_IN_USE].load(Acquire) as usize % 2 * 4..];
        let knot = |at: usize| Knot { ticks: words[at].load(Relaxed), nanos: words[at + 1].load(Relaxed) };
        Calibration::new(knot(0), knot(2))
    }

    /// Copies the log's new bytes. Returns false if they do not fit until the writer has drained older ones.
    /// `start` is the offset of the first byte of `log`. One thread at a time.
    pub fn mirror_definitions(&self, log: &[u8], start: usize) -> bool {
        let drained = self.header[header::DEFINITIONS_DRAINED].load(Acquire) as usize;
        if (start + log.len()).saturating_sub(drained) > size_of_val(self.definitions) {
            return false;
        }
        let from = (self.header[header::DEFINITIONS_END].load(Relaxed) as usize).max(drained);
        for (offset, &byte) in (start..).zip(log).skip(from.saturating_sub(start)) {
            let (word, shift) = (&self.definitions[offset / 8 % self.definitions.len()], offset % 8 * 8);
            word.store(word.load(Relaxed) & !(0xff << shift) | u64::from(byte) << shift, Relaxed);
        }
        self.header[header::DEFINITIONS_END].store((start + log.len()) as u64, Release);
        true
    }

    pub fn release_definitions(&self, end: u64) {
        self.header[header::DEFINITIONS_DRAINED].store(end, Release);
    }

    /// The log's bytes past `in_file`, and where they end.
    pub fn pending_definitions(&self, in_file: u64) -> (Vec<u8>, u64) {
        let end = self.header[header::DEFINITIONS_END].load(Acquire);
        let from = self.header[header::DEFINITIONS_DRAINED].load(Relaxed).max(in_file);
        let byte =
            |at: u64| (self.definitions[at as usize / 8 % self.definitions.len()].load(Relaxed) >> (at % 8 * 8)) as u8;
        ((from..end).take(size_of_val(self.definitions)).map(byte).collect(), end)
    }

    /// The words at the start of a ring that say what is committed and what is drained, given its header.
    pub fn control_words(&self) -> usize {
        header::WORDS + self.lanes.len() * lane::WORDS
    }

    /// In a copy, closes the calls of each lane that the file has overtaken since. They may be in the file by now.
    pub fn close_overtaken_calls(&self, in_file: impl Fn(usize) -> u64) {
        for (index, words) in self.lanes.iter().enumerate() {
            if in_file(index) > words[lane::POSITION].load(Relaxed) {
                [Slot::Call, Slot::Enclosing].into_iter().for_each(|slot| words[slot as usize].store(0, Relaxed));
            }
        }
    }

    /// Makes a copy of a changing ring consistent, given copies of its control words from just before and just after.
    /// What was committed before and is still not drained after cannot have changed in between.
    pub fn settle(&self, before: &[u64], after: &[u64]) {
        for (index, words) in self.lanes.iter().enumerate() {
            let start = header::WORDS + index * lane::WORDS;
            words[lane::POSITION].store(before[start + lane::POSITION], Relaxed);
            words[lane::DRAINED].store(after[start + lane::DRAINED], Relaxed);
            // Only a call that was open all along is whole in the copy, and follows the lane's last record.
            let changed = |word: usize| before[start + word] != after[start + word];
            for (slot, has_moved_on) in [(Slot::Call, changed(lane::POSITION)), (Slot::Enclosing, false)] {
                if has_moved_on || changed(slot as usize) {
                    words[slot as usize].store(0, Relaxed);
                }
            }
        }
        self.header[header::DEFINITIONS_DRAINED].store(after[header::DEFINITIONS_DRAINED], Relaxed);
    }
}

/// The writing end of a lane. One thread at a time.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    index: usize,
    lane: &'a [AtomicU64; lane::WORDS],
    chunk: &'a [AtomicU64],
    /// The lane's position at the chunk's first word.
    start: u64,
    used: usize,
}

impl<'a> Cursor<'a> {
    /// Appends and commits a record, if it fits in the current chunk.
    #[inline(always)]
    pub fn try_push(&mut self, record: &Record) -> bool {
        let Self { lane, chunk, start, used, .. } = *self;
        let Some(words) = chunk.get(used..).and_then(|rest| rest.get(..record.words())) else { return false };
        arch::prepare_to_write(words.as_ptr().wrapping_add(AHEAD_WORDS));
        record.write(|index, word| words[index].store(word, Relaxed));
        self.used = used + words.len();
        lane[lane::POSITION].store(start + self.used as u64, Release);
        true
    }

    /// Appends a record, in a new chunk if need be, or counts it as dropped.
    pub fn push(&mut self, ring: &Ring<'a>, record: &Record) {
        if self.try_push(record) {
            return;
        }
        let number = (self.start + self.used as u64).div_ceil(CHUNK);
        let Some(chunk) = ring.claim((self.index as u64 + 1) << NUMBER_BITS | number) else {
            return self.lane[lane::DROPPED].store(self.lane[lane::DROPPED].load(Relaxed) + 1, Relaxed);
        };
        if let Some(unused) = self.chunk.get(self.used) {
            unused.store(0, Relaxed);
        }
        (self.chunk, self.start, self.used) = (chunk, number * CHUNK, 0);
        self.try_push(record);
    }

    /// Shows a call as begun. Its record has no text.
    #[inline(always)]
    pub fn open_call(&self, slot: Slot, since: u64, record: &Record) {
        fence(Release);
        record.write(|index, word| self.lane[slot as usize + 1 + index].store(word, Relaxed));
        self.lane[slot as usize].store(since, Release);
    }

    #[inline(always)]
    pub fn close_call(&self, slot: Slot) {
        self.lane[slot as usize].store(0, Relaxed);
    }
}
