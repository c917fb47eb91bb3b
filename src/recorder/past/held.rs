//! The live allocations and the ranges that they were made in, as of the records that have been written.
//!
//! Threads' records come out of order, so each address keeps its latest change, and a free stays for a round. Records
//! can be dropped too, so from time to time the whole is checked against the process's ledger.

use std::collections::{HashMap, HashSet};

use super::Owner;
use crate::event::*;
use crate::format::carry::Held;
use crate::format::record::Record;
use crate::format::status::Words;

/// A carry names this many allocations, the largest first, and this many bytes of their ranges.
const MAX_CARRIED: usize = 1 << 18;
const MAX_OWNER_BYTES: usize = 8 << 20;
/// A census holds up the program's allocations, so while records are being dropped it is taken only this often.
const CENSUS_PAUSE_NS: u64 = 1_000_000_000;

/// What the ledger held at one moment.
pub struct Live {
    pub at: Nanos,
    pub allocations: Vec<MemoryChange>,
}

/// Asks the ledger. It answers None rather than wait, since whoever holds it may be waiting for the writer.
pub type Census = fn() -> Option<Live>;

type Key = (Option<Device>, MemoryKind, Address);

fn key(change: &MemoryChange) -> Key {
    (change.device, change.kind, change.address)
}

struct Latest {
    thread: Thread,
    at: Nanos,
    change: MemoryChange,
    owners: [Option<Owner>; 2],
}

#[derive(Default)]
pub struct Holdings {
    latest: HashMap<Key, Latest>,
    /// Those that were freed in this round, and in the one before.
    freed: [Vec<Key>; 2],
    owners: HashSet<Owner>,
    /// `owners` is cleared of those that own nothing once it is this long.
    owners_limit: usize,
    scratch: Vec<u64>,
    /// From the start of this round.
    census: Option<Live>,
    /// When the last census was taken, and how many records had been dropped by then. None asks for one.
    checked: Option<(Nanos, u64)>,
}

impl Holdings {
    pub fn add(&mut self, event: &Event, change: &MemoryChange, ranges: [Option<&[u64]>; 2]) {
        if change.bytes == 0 || self.latest.get(&key(change)).is_some_and(|latest| latest.at > event.begin) {
            return;
        }
        self.freed[0].extend((change.bytes < 0).then(|| key(change)));
        let owners = ranges.map(|words| words.map(|words| self.owner(words)));
        self.latest.insert(key(change), Latest { thread: event.thread, at: event.begin, change: *change, owners });
    }

    fn owner(&mut self, words: &[u64]) -> Owner {
        words.clone_into(&mut self.scratch);
        (self.scratch[0], self.scratch[1], self.scratch[2]) = (words[0] % (1 << 40), 0, 0);
        self.owners.get(&self.scratch[..]).cloned().unwrap_or_else(|| {
            if self.owners.len() >= self.owners_limit {
                self.owners.retain(|owner| Owner::strong_count(owner) > 1);
                self.owners_limit = 2 * self.owners.len() + 1024;
            }
            let owner = Owner::from(&self.scratch[..]);
            self.owners.insert(owner.clone());
            owner
        })
    }

    pub fn begin_round(&mut self, previous: Nanos, census: Option<Census>, dropped: u64) {
        self.freed.swap(0, 1);
        for key in std::mem::take(&mut self.freed[0]) {
            if self.latest.get(&key).is_some_and(|latest| latest.change.bytes < 0) {
                self.latest.remove(&key);
            }
        }
        if self.checked.is_none_or(|(at, then)| then != dropped && previous.since(at) >= CENSUS_PAUSE_NS) {
            self.census = census.and_then(|ask| ask());
            self.checked = self.census.as_ref().map(|live| (live.at, dropped));
        }
    }

    /// By now every change from before the census has come, or never will.
    pub fn end_round(&mut self) {
        let Some(Live { at, allocations }) = self.census.take() else { return };
        let mut live: HashMap<_, _> = allocations.into_iter().map(|change| (key(&change), change)).collect();
        self.latest.retain(|key, latest| {
            let is_it =
                |change: &MemoryChange| (change.bytes, change.stack) == (latest.change.bytes, latest.change.stack);
            let stays = latest.at >= at || live.get(key).is_some_and(is_it);
            if stays {
                live.remove(key);
            }
            stays
        });
        let unseen = |(key, change)| (key, Latest { thread: Thread(0), at, change, owners: [None, None] });
        self.latest.extend(live.into_iter().map(unseen));
    }

    /// The live allocations with the frees since `floor`, and their owners.
    pub fn carry(&mut self, floor: Nanos) -> (Vec<Held>, Vec<Words>) {
        self.checked = None;
        let mut all: Vec<_> =
            self.latest.values().filter(|latest| latest.change.bytes > 0 || latest.at >= floor).collect();
        all.sort_unstable_by_key(|latest| (std::cmp::Reverse(latest.change.bytes), latest.at));
        let (mut owners, mut places, mut room) = (Vec::new(), HashMap::new(), MAX_OWNER_BYTES);
        let mut place = |owner: &Owner| {
            *places.entry(Owner::as_ptr(owner)).or_insert_with(|| {
                let Some(left) = room.checked_sub(size_of_val(&owner[..])) else { return 0 };
                room = left;
                owners.push(Words { words: owner.to_vec() });
                owners.len() as u32
            })
        };
        let held = |latest: &Latest| {
            let Latest { thread, at, change, .. } = *latest;
            let words = Record::of(&Event { thread, begin: at, end: at, what: What::Memory(change) }).to_words();
            let [range, operator] = latest.owners.each_ref().map(|owner| owner.as_ref().map_or(0, &mut place));
            Held { words, range, operator }
        };
        let held = all.into_iter().take(MAX_CARRIED).map(held).collect();
        (held, owners)
    }
}
