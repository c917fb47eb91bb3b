//! Activity buffers: asking the client for them, filling them, and when each goes back.
//!
//! A record takes its place in a buffer when its work is submitted. A full buffer goes back on CUPTI's own thread once
//! all its records are complete; a flush also takes those that are not full; a forced flush takes every one.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::PoisonError;
use std::time::Duration;

use crate::records::Record;
use crate::state::{self, State};
use crate::{clock, os};

pub type Request = extern "C" fn(buffer: &mut usize, size: &mut usize, most_records: &mut usize);
pub type Complete = extern "C" fn(context: u64, stream: u32, buffer: usize, size: usize, valid: usize);

const DEFAULT_PERIOD_MS: u32 = 100;

struct Buffer {
    address: usize,
    size: usize,
    /// Zero for no limit.
    most_records: usize,
    /// The thread whose records it takes, or 0 for all.
    owner: usize,
    records: Vec<Record>,
    used: usize,
    full: bool,
    /// When its last record is complete.
    complete_at: u64,
}

impl Buffer {
    fn has_room(&self, record: &Record) -> bool {
        record.bytes.len() <= self.size - self.used
    }

    fn push(&mut self, record: Record) {
        (self.used, self.complete_at) = (self.used + record.bytes.len(), self.complete_at.max(record.end()));
        self.records.push(record);
        self.full = self.records.len() == self.most_records;
    }
}

#[derive(Default)]
pub struct Buffers {
    pub client: Option<(Request, Complete)>,
    pub period_ms: u32,
    pub dropped: usize,
    /// By thread, the records that have no buffer yet. The client cannot be asked under the driver's lock.
    waiting: BTreeMap<usize, VecDeque<Record>>,
    held: Vec<Buffer>,
    has_worker: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    Periodic,
    Default,
    Forced,
}

thread_local! {
    /// Set while the client's buffer callbacks run, in which it may call CUDA or CUPTI again.
    static IN_CLIENT: Cell<bool> = const { Cell::new(false) };
}

fn in_client(body: impl FnOnce()) {
    IN_CLIENT.set(true);
    body();
    IN_CLIENT.set(false);
}

impl State {
    pub fn add(&mut self, mut record: Record) {
        record.clock = self.clock;
        self.buffers.waiting.entry(os::thread()).or_default().push_back(record);
    }

    /// Moves waiting records into buffers. Gives the thread and the owner of the first for which there is no room.
    fn fill(&mut self, only: Option<usize>) -> Option<(usize, usize)> {
        let Buffers { waiting, held, .. } = &mut self.buffers;
        for (&thread, records) in waiting.iter_mut().filter(|(thread, _)| only.is_none_or(|only| only == **thread)) {
            let owner = if self.activity.buffer_per_thread() { thread } else { 0 };
            while let Some(record) = records.front() {
                match held.iter_mut().rfind(|buffer| buffer.owner == owner && !buffer.full) {
                    Some(buffer) if buffer.has_room(record) => buffer.push(records.pop_front()?),
                    Some(buffer) => buffer.full = true,
                    None => return Some((thread, owner)),
                }
            }
        }
        waiting.retain(|_, records| !records.is_empty());
        None
    }
}

/// Finds a place for the waiting records of one thread or of all. One that the client gives no room for is dropped.
pub fn place_waiting(only: Option<usize>) {
    while !IN_CLIENT.get() {
        let mut state = state::lock();
        let Some((thread, owner)) = state.fill(only) else { return };
        let (mut address, mut size, mut most_records) = (0, 0, 0);
        if let Some((request, _)) = state.buffers.client {
            drop(state);
            in_client(|| request(&mut address, &mut size, &mut most_records));
            state = state::lock();
        }
        let buffers = &mut state.buffers;
        let size = if address == 0 { 0 } else { size };
        if let Some(records) = buffers.waiting.get_mut(&thread) {
            buffers.dropped += records.pop_front_if(|record| record.bytes.len() > size).iter().count();
        }
        if address != 0 {
            let (records, used, full, complete_at) = Default::default();
            buffers.held.push(Buffer { address, size, most_records, owner, records, used, full, complete_at });
            if !std::mem::replace(&mut buffers.has_worker, true) {
                std::thread::Builder::new().name("cupti-sim".into()).spawn(work).expect("CUPTI's thread starts");
            }
        }
    }
}

/// Hands buffers back, newest first, to whoever registered last. From inside a buffer callback it does nothing.
pub fn flush(how: Flush) {
    if IN_CLIENT.get() {
        return;
    }
    let _delivering = state::shared().delivery.lock().unwrap_or_else(PoisonError::into_inner);
    if how != Flush::Periodic {
        place_waiting(None);
    }
    let (mut state, now) = (state::lock(), state::now());
    let Some((_, complete)) = state.buffers.client else { return };
    let is_due = |buffer: &mut Buffer| {
        how == Flush::Forced || buffer.complete_at <= now && (buffer.full || how == Flush::Default)
    };
    let due: Vec<_> = state.buffers.held.extract_if(.., is_due).collect();
    drop(state);
    for buffer in due.into_iter().rev() {
        let (address, size, used) = (buffer.address, buffer.size, buffer.used);
        write(buffer, now);
        in_client(|| complete(0, 0, address, size, used));
    }
}

fn write(buffer: Buffer, now: u64) {
    let (mut converters, mut at) = (BTreeMap::new(), buffer.address);
    for record in buffer.records {
        let clock = record.clock;
        let convert = converters.entry(clock.map(|clock| clock.time)).or_insert_with(|| clock::converter(clock));
        let bytes = record.stamp(now, &*convert);
        // SAFETY: the client lent us `size` bytes until they are handed back, and the records fit in them.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), at as *mut u8, bytes.len()) };
        at += bytes.len();
    }
}

fn work() {
    loop {
        let period = Some(state::lock().buffers.period_ms).filter(|ms| *ms != 0).unwrap_or(DEFAULT_PERIOD_MS);
        std::thread::sleep(Duration::from_millis(period.into()));
        flush(Flush::Periodic);
    }
}
