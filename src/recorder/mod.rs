//! Keeps events beyond the life of their process: a ring that threads append to, and a thread that writes it out.

pub mod communicators;
pub mod control;
pub mod definitions;
mod heartbeat;
mod keep;
pub mod known_names;
pub mod leftovers;
mod local;
mod log;
mod output;
mod past;
pub mod progress;
mod recording;
mod shared_memory;
pub mod stacks;
#[cfg(all(test, feature = "cli"))]
mod tests;
#[cfg(all(test, feature = "cli"))]
mod trim_tests;
mod writer;

use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;

pub use keep::Keep;
pub use local::{close_call, open_call, record, record_quickly};
pub use past::Live;
pub use recording::Counters;
use recording::Recording;
pub use shared_memory::size_for as ring_size_for;

use crate::demand::{self, Sink};
use crate::format::record::{Record, Subject};
use crate::os::fork::{self, ForkMutex, HeldAcrossFork};
use crate::os::{self, clock};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Absolute, since the host may change its directory.
    pub folder: PathBuf,
    pub ring_folder: PathBuf,
    pub job: os::job::Job,
    pub keep: Option<Keep>,
    pub census: Option<past::Census>,
}

enum State {
    Off,
    /// The first event starts a recording, so that a process with nothing to record leaves nothing.
    Armed(Settings),
    On(&'static Recording),
}

static STATE: ForkMutex<State> = ForkMutex::new(State::Off);
/// The recording that is on, for those who must not lock.
static CURRENT: AtomicPtr<Recording> = AtomicPtr::new(ptr::null_mut());
/// The same until the process begins to exit. From then on each event takes the slow path, which waits for the file.
/// So it does during a fork, where the slow path finds out whether it is in the child.
static UNHURRIED: AtomicPtr<Recording> = AtomicPtr::new(ptr::null_mut());
static EXITING: AtomicBool = AtomicBool::new(false);
/// In a forked child under `--keep`, ranges alone start no recording: a data loader's workers come anew with each
/// epoch, and their files would pile up.
static AWAITS_AN_OPERATION: AtomicBool = AtomicBool::new(false);
/// How long the exit waits for a recording that is starting or stopping.
const EXIT_PATIENCE_MS: u32 = 2000;

/// In the order in which they nest.
pub static LOCKS: [&dyn HeldAcrossFork; 4] =
    [&STATE, &progress::PROGRESS, &communicators::COMMUNICATORS, &definitions::TABLE];

fn enter(state: &mut State, next: State) {
    let recording = if let State::On(recording) = next { ptr::from_ref(recording).cast_mut() } else { ptr::null_mut() };
    CURRENT.store(recording, Release);
    choose_pace();
    control::reset();
    demand::set(Sink::Recording, !matches!(next, State::Off));
    demand::set(Sink::Recorder, !matches!(next, State::Off));
    *state = next;
}

/// Call it with the state locked.
fn choose_pace() {
    let is_slow = EXITING.load(Relaxed) || fork::is_under_way();
    UNHURRIED.store(if is_slow { ptr::null_mut() } else { CURRENT.load(Relaxed) }, Release);
}

fn current() -> Option<&'static Recording> {
    // SAFETY: recordings are never freed.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

pub fn is_on() -> bool {
    current().is_some()
}

fn begin(state: &mut State, settings: Settings) -> Result<(), String> {
    definitions::begin_recording(settings.keep.is_some());
    let started = Recording::start(settings, EXITING.load(Relaxed));
    enter(state, started.as_ref().map_or(State::Off, |recording| State::On(recording)));
    definitions::mirror();
    started.map(drop)
}

/// The recording, started now if this is its first event.
fn current_or_first() -> Option<&'static Recording> {
    fork::catch_up();
    current().or_else(|| {
        let mut state = STATE.lock();
        if let State::Armed(settings) = &*state {
            let settings = settings.clone();
            begin(&mut state, settings)
                .unwrap_or_else(|why| os::say(format_args!("{why}; the program runs on untraced")));
        }
        current()
    })
}

/// Records from the first event on.
pub fn arm(settings: Settings) {
    clock::choose_ticks();
    enter(&mut STATE.lock(), State::Armed(settings));
}

#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    /// The call does not suit what the recorder is doing.
    State(String),
    Output(String),
}

/// Starts to record now.
pub fn start(settings: Settings) -> Result<(), Error> {
    clock::choose_ticks();
    let mut state = STATE.lock();
    let running = match &*state {
        State::Off => return begin(&mut state, settings).map_err(Error::Output),
        State::Armed(settings) => settings,
        State::On(recording) => &recording.settings,
    };
    Err(Error::State(format!("this process is already recording, into {}", running.folder.display())))
}

/// Waits until the file holds every event so far.
pub fn flush() -> Result<(), Error> {
    current().map_or(Ok(()), |recording| recording.flush().map_err(Error::Output))
}

/// Finishes the file, and lets go of the ring and the writer thread.
pub fn stop() -> Result<(), Error> {
    let mut state = STATE.lock();
    if matches!(*state, State::Off) {
        return Err(Error::State("this process is not recording".into()));
    }
    let recording = current();
    enter(&mut state, State::Off);
    // The lock is kept, so that no child inherits the ring while it is in nobody's care.
    recording.map_or(Ok(()), |recording| recording.stop().map_err(Error::Output))
}

/// Finishes the file, and has each later event written before its call returns.
pub fn before_exit() {
    // This thread may have the lock already, if it calls `exit` from a signal handler.
    let state = (0..EXIT_PATIENCE_MS).find_map(|_| {
        STATE.try_lock().or_else(|| {
            os::thread::nap(Duration::from_millis(1));
            None
        })
    });
    EXITING.store(true, Relaxed);
    choose_pace();
    drop(state);
    if let Some(recording) = current() {
        recording.close();
    }
}

/// Call it when a fork has begun, and when it is over in the parent.
pub fn around_fork() {
    let _state = STATE.lock();
    choose_pace();
}

/// In a forked child whose locks cannot be used, lets go of the parent's recording for good.
pub fn give_up() {
    current().into_iter().for_each(Recording::abandon);
    CURRENT.store(ptr::null_mut(), Release);
    demand::set(Sink::Recording, false);
    demand::set(Sink::Recorder, false);
}

/// Leaves the parent's recording to the parent. The child's first event starts one of its own.
pub fn in_forked_child() {
    recording::reset_counters();
    if let Some(recording) = current() {
        recording.abandon();
        enter(&mut STATE.lock(), State::Armed(recording.settings.clone()));
    }
    AWAITS_AN_OPERATION.store(matches!(&*STATE.lock(), State::Armed(Settings { keep: Some(_), .. })), Relaxed);
}

/// Totals over all the recordings of this process.
pub fn counters() -> Counters {
    recording::counters(current())
}

/// Counts events that a source knows to have lost, and says why in the trace.
pub fn count_lost(count: u64, why: &str) {
    recording::LOST.fetch_add(count, Relaxed);
    if current().is_some() {
        record(Record::label(Subject::Lost(count), clock::ticks(), why.as_bytes()));
    }
}
