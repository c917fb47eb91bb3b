//! One recording, as the host's threads see it: its ring, its lanes, and how to talk to its writer.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64};
use std::time::Duration;

use super::shared_memory::SharedMemory;
use super::{Settings, writer};
use crate::format::batch::Batch;
use crate::format::record::Record;
use crate::format::ring::{Cursor, Ring, Slot};
use crate::os::thread::Signal;
use crate::os::{self, lock};

/// How long the first event waits for its file. After that it goes on, since the ring can hold events meanwhile.
const START_LIMIT: Duration = Duration::from_secs(1);
/// How long a stalled filesystem can hold up a flush or the program's exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// A recording's phases, in order. In `CLOSING` the process is exiting, and each round leaves a finished file.
pub const RUNNING: u8 = 0;
pub const CLOSING: u8 = 1;
pub const STOPPING: u8 = 2;

pub static WRITTEN: AtomicU64 = AtomicU64::new(0);
/// What could not be written, and what earlier recordings dropped.
pub static LOST: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    pub written: u64,
    pub dropped: u64,
}

pub fn counters(current: Option<&Recording>) -> Counters {
    let ring_full = current.map_or(0, |recording| recording.ring().dropped());
    Counters { written: WRITTEN.load(Relaxed), dropped: LOST.load(Relaxed) + ring_full }
}

pub fn reset_counters() {
    WRITTEN.store(0, Relaxed);
    LOST.store(0, Relaxed);
}

/// It is never freed, since a thread may be about to use it at any time.
pub struct Recording {
    pub settings: Settings,
    pub memory: SharedMemory,
    pub phase: AtomicU8,
    /// Counts requests for a round. It starts at 1, which asks for the file.
    pub asked: Signal,
    /// The latest request that a whole round has answered.
    pub answered: Signal,
    pub writer_sleeps: AtomicBool,
    pub has_file: AtomicBool,
    /// The first thing that went wrong for the writer, which has no stderr to say it on.
    trouble: once_cell::sync::OnceCell<String>,
    trouble_told: AtomicBool,
    stalled: AtomicBool,
    /// The lanes that no thread has. A lane keeps its chunk for the next thread.
    idle: Mutex<Vec<Cursor<'static>>>,
    /// The lane of the threads for which none is left.
    common: Mutex<Cursor<'static>>,
    /// The recording before this one, which stays reachable so that a host's leak checker does not report it.
    earlier: AtomicPtr<Recording>,
}

static LATEST: AtomicPtr<Recording> = AtomicPtr::new(std::ptr::null_mut());

impl Recording {
    pub fn start(settings: Settings, exiting: bool) -> Result<&'static Self, String> {
        let memory = SharedMemory::create(&settings.ring_folder)?;
        let ring = memory.ring;
        let recording: &Self = Box::leak(Box::new(Self {
            settings,
            memory,
            phase: AtomicU8::new(if exiting { CLOSING } else { RUNNING }),
            asked: Signal::new(),
            answered: Signal::new(),
            writer_sleeps: AtomicBool::new(false),
            has_file: AtomicBool::new(false),
            trouble: once_cell::sync::OnceCell::new(),
            trouble_told: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            idle: Mutex::new((1..ring.lane_count()).rev().map(|lane| ring.cursor(lane)).collect()),
            common: Mutex::new(ring.cursor(0)),
            earlier: AtomicPtr::default(),
        }));
        recording.earlier.store(LATEST.swap(std::ptr::from_ref(recording).cast_mut(), Relaxed), Relaxed);
        recording.asked.set(1);
        if let Err(error) = os::thread::spawn(c"gputap-writer", || writer::run(recording)) {
            recording.memory.discard();
            return Err(format!("cannot start the writer thread: {error}"));
        }
        recording.answered.wait(START_LIMIT, |answered| answered != 0);
        if recording.phase.load(Acquire) == STOPPING {
            return Err(recording.trouble.get().cloned().unwrap_or_default());
        }
        // Under a file-size limit, the one line on stderr is kept for when the trace reaches it.
        if let Some(why) = recording.memory.why_private.as_ref().filter(|why| why.kind() != ErrorKind::FileTooLarge) {
            os::say(why);
        }
        Ok(recording)
    }

    pub fn ring(&self) -> &Ring<'static> {
        &self.memory.ring
    }

    pub fn take_lane(&self) -> Option<Cursor<'static>> {
        lock(&self.idle).pop()
    }

    pub fn return_lane(&self, cursor: Cursor<'static>) {
        cursor.close_call(Slot::Call);
        cursor.close_call(Slot::Enclosing);
        lock(&self.idle).push(cursor);
    }

    /// Appends a record that did not fit in its thread's chunk, or whose thread has no lane.
    pub fn push(&self, cursor: Option<&mut Cursor<'static>>, record: &Record) {
        match cursor {
            Some(cursor) => cursor.push(self.ring(), record),
            None => lock(&self.common).push(self.ring(), record),
        }
        if self.phase.load(Relaxed) == CLOSING && !self.stalled.load(Relaxed) {
            self.await_round();
        } else if self.ring().is_filling() {
            self.wake_writer();
        }
        self.tell_trouble();
    }

    pub fn wake_writer(&self) {
        if self.writer_sleeps.load(Relaxed) && self.writer_sleeps.swap(false, Relaxed) {
            self.asked.raise();
        }
    }

    fn await_round(&self) -> bool {
        let request = self.asked.raise();
        let done = self.answered.wait(FLUSH_LIMIT, |answered| answered.wrapping_sub(request) as i32 >= 0);
        self.stalled.store(!done, Relaxed);
        done
    }

    pub fn flush(&self) -> Result<(), String> {
        if !self.await_round() {
            let (folder, seconds) = (self.settings.folder.display(), FLUSH_LIMIT.as_secs());
            return Err(format!("{folder} took no data for {seconds} seconds; {}", self.fate_of_unwritten()));
        }
        self.trouble.get().map_or(Ok(()), |trouble| Err(trouble.clone()))
    }

    /// A reader finds a ring through its trace.
    fn readable_ring(&self) -> Option<&Path> {
        self.memory.path.as_deref().filter(|_| self.has_file.load(Acquire))
    }

    fn fate_of_unwritten(&self) -> String {
        if let Some(path) = self.readable_ring() {
            return format!("the latest events are in {}, where `gputap report` finds them", path.display());
        }
        let (mut batch, mut calibration) = (Batch::default(), self.ring().calibration());
        self.ring().pending(|_| 0).iter().for_each(|stretch| batch.add(stretch, &mut calibration, |_| {}));
        format!("{} events are not in a trace", batch.records() + counters(Some(self)).dropped)
    }

    pub fn stop(&self) -> Result<(), String> {
        self.phase.store(STOPPING, Release);
        self.flush()
    }

    pub fn close(&self) {
        self.phase.fetch_max(CLOSING, Release);
        if let (Err(why), true) = (self.flush(), self.stalled.load(Relaxed)) {
            os::say(why);
            if self.readable_ring().is_none() {
                self.memory.unlink();
            }
        }
        self.tell_trouble();
        // The trace may be in no state to tell.
        if self.trouble.get().is_some() {
            let (lost, folder) = (counters(Some(self)).dropped, self.settings.folder.display());
            os::say(format_args!("{lost} events of this process are missing from {folder}"));
        }
    }

    /// In a forked child, lets go of the parent's ring without touching it.
    pub fn abandon(&self) {
        self.memory.unmap();
    }

    pub fn note_trouble(&self, trouble: String) {
        let _ = self.trouble.set(trouble);
    }

    fn tell_trouble(&self) {
        if let Some(trouble) = self.trouble.get()
            && !self.trouble_told.swap(true, Relaxed)
        {
            os::say(format_args!("{trouble}; the program runs on, and events are being lost"));
        }
    }
}
