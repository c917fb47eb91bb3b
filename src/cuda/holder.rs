//! Takes CUPTI or timed events when they are claimed, and gives them up. Its thread collects and publishes device times.
//!
//! That thread may block inside CUDA during a hang, so it is not the writer, and nobody waits for it for long.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;

use super::attach::{self, Choice};
use super::cupti::library::{self, Cupti};
use super::timing::{self, Done, Publisher, events};
use super::{cupti, driver};
use crate::demand::Untraced;
use crate::event::TimingMode;
use crate::format::meta::{self, Defined};
use crate::os::thread::Signal;
use crate::os::{self, clock, loader, lock};
use crate::recorder::definitions;

/// With the writer's round, this keeps a trace file's device times under a second behind.
const ROUND: Duration = Duration::from_millis(200);
const START_LIMIT: Duration = Duration::from_secs(1);
const WAIT_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

struct Held {
    session: Option<cupti::Session>,
    /// None while nobody wants device times.
    mode: Option<TimingMode>,
    /// What is collected and not yet published.
    done: Vec<Done>,
    has_exit_handler: bool,
}

static HELD: Mutex<Held> = Mutex::new(Held { session: None, mode: None, done: Vec::new(), has_exit_handler: false });
/// The program has reached for CUPTI itself, so it is not ours any more.
static YIELDED: AtomicBool = AtomicBool::new(false);
/// The program is subscribed to CUPTI now, and it has been at some time since somebody last asked.
static SUBSCRIBED: AtomicBool = AtomicBool::new(false);
static WAS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// This process was forked from one that was using CUDA, which does not work in a child.
static INHERITED: AtomicBool = AtomicBool::new(false);

/// It was forked from one that held CUPTI and had not yet started the driver.
static FORKED: AtomicBool = AtomicBool::new(false);
static LOADING: AtomicBool = AtomicBool::new(false);
/// One call has waited in vain for timing to start, so the next ones do not wait.
static GAVE_UP: AtomicBool = AtomicBool::new(false);
/// The next round is to get every buffer back.
static BY_FORCE: AtomicBool = AtomicBool::new(false);

static THREAD_RUNS: AtomicBool = AtomicBool::new(false);
static ASKED: Signal = Signal::new();
static ANSWERED: Signal = Signal::new();
thread_local!(static IS_THE_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// The outcome of loading CUPTI. That is never done under our lock: a constructor holds the loader's, and may want ours.
type Loaded = Result<&'static Cupti, String>;

/// Gets the program's calls from CUPTI, and starts device timing if that is claimed too.
pub fn take_calls() -> Result<(), String> {
    if INHERITED.load(SeqCst) || EXITING.load(SeqCst) {
        return Err("the process is exiting, or was forked from one that used CUDA".into());
    }
    let cupti = library::load(attach::chosen_cupti());
    take_what_is_claimed(&mut lock(&HELD), &cupti)
}

/// Starts device timing from inside a traced call, which waits only so long: a call that gives up goes untimed.
pub fn take_times() {
    static LOADED: OnceBox<Loaded> = OnceBox::new();
    if INHERITED.load(SeqCst) || EXITING.load(SeqCst) {
        return timing::set_mode(TimingMode::Off);
    }
    let unneeded = Err(String::new());
    let needs_cupti = matches!(attach::choice(), Choice::Auto | Choice::Cupti) && !YIELDED.load(SeqCst);
    if needs_cupti && LOADED.get().is_none() && !LOADING.swap(true, SeqCst) {
        let load = || drop(LOADED.set(library::load(attach::chosen_cupti()).into()));
        if let Err(error) = loader::aside(Duration::ZERO, load) {
            drop(LOADED.set(Err(format!("a thread could not be started: {error}")).into()));
        }
    }
    let start = Instant::now();
    loop {
        if let Some(cupti) = if needs_cupti { LOADED.get() } else { Some(&unneeded) }
            && let Ok(mut held) = HELD.try_lock()
        {
            return drop(take_what_is_claimed(&mut held, cupti));
        }
        if start.elapsed() > START_LIMIT || GAVE_UP.load(SeqCst) {
            return GAVE_UP.store(true, SeqCst);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Starts whatever is claimed and not yet running. It fails only if calls are claimed and cannot be had.
fn take_what_is_claimed(held: &mut Held, cupti: &Loaded) -> Result<(), String> {
    let _untraced = Untraced::enter();
    GAVE_UP.store(false, SeqCst);
    if FORKED.swap(false, SeqCst) {
        // The subscription is the parent's, and so is any thread that CUPTI started for it.
        held.stop_times();
        held.session = None;
    }
    if attach::calls_are_claimed() {
        held.session(cupti)?;
    }
    if attach::times_are_claimed() && held.mode.is_none() {
        let (mode, reason) = held.start_times(cupti);
        held.change_mode(mode, reason);
    }
    timing::set_mode(held.mode.unwrap_or_default());
    if held.is_busy() && !THREAD_RUNS.swap(true, SeqCst) {
        if let Err(error) = os::thread::spawn(c"gputap-timing", serve) {
            THREAD_RUNS.store(false, SeqCst);
            held.stop_times();
            held.change_mode(TimingMode::Off, format!("a thread could not be started: {error}"));
        }
        if !std::mem::replace(&mut held.has_exit_handler, true) {
            os::process::at_exit(at_exit);
        }
    }
    Ok(())
}

impl Held {
    fn is_busy(&self) -> bool {
        self.session.is_some() || self.mode.is_some_and(|mode| mode != TimingMode::Off)
    }

    fn session(&mut self, cupti: &Loaded) -> Result<&mut cupti::Session, String> {
        if YIELDED.load(SeqCst) {
            return Err("the program's own profiler has CUPTI".into());
        }
        let start = || {
            if !attach::is_hooked() {
                driver::start_afresh();
            }
            cupti::Session::start(cupti.clone()?)
        };
        let session = self.session.take().map_or_else(start, Ok)?;
        Ok(self.session.insert(session))
    }

    fn start_times(&mut self, cupti: &Loaded) -> (TimingMode, String) {
        let choice = attach::choice();
        let started = match choice {
            Choice::Off => return (TimingMode::Off, "it was switched off".into()),
            Choice::Events => return (TimingMode::Events, "it was asked for".into()),
            Choice::Auto | Choice::Cupti => {
                self.session(cupti).and_then(|session| session.start_times().map(|()| session.cupti))
            }
        };
        match started {
            Ok(cupti) if choice == Choice::Cupti => {
                (TimingMode::Cupti, format!("it was asked for, and is {}", cupti.path.display()))
            }
            Ok(cupti) => (TimingMode::Cupti, format!("{} is present and was free", cupti.path.display())),
            Err(why) => {
                if choice == Choice::Cupti {
                    os::say(format_args!("no device times: {why}; the program runs on, and host calls are recorded"));
                }
                self.release_session();
                (TimingMode::Off, format!("{why}. --device-timing events needs no CUPTI"))
            }
        }
    }

    fn change_mode(&mut self, mode: TimingMode, reason: String) {
        self.mode = Some(mode);
        timing::set_mode(mode);
        timing::note_mode(mode, &reason);
        definitions::define(Defined::Timing(meta::Timing { since: clock::now().0, mode: mode as u32, reason }));
    }

    fn collect(&mut self) {
        match &mut self.session {
            Some(session) if session.has_times() => session.collect(BY_FORCE.swap(false, SeqCst), &mut self.done),
            _ => events::collect(&mut self.done),
        }
    }

    fn stop_times(&mut self) {
        timing::set_mode(TimingMode::Off);
        if let Some(session) = &mut self.session {
            session.stop_times(&mut self.done);
        }
        events::stop(&mut self.done);
        self.mode = None;
    }

    /// Calls that come from CUPTI go on to the very end, since programs free their memory as they exit.
    fn release_session(&mut self) {
        if self.mode != Some(TimingMode::Cupti) && !attach::calls_are_claimed() {
            self.session = None;
        }
    }

    fn round(&mut self) -> Vec<Done> {
        if attach::times_are_claimed() && !EXITING.load(SeqCst) {
            self.collect();
        } else {
            self.stop_times();
            // A claim that came meanwhile must not be forgotten.
            if attach::times_are_claimed() {
                timing::start_at_next_call();
            }
        }
        self.release_session();
        std::mem::take(&mut self.done)
    }
}

fn serve() {
    IS_THE_THREAD.set(true);
    let (_untraced, mut publisher) = (Untraced::enter(), Publisher::default());
    loop {
        let request = ASKED.get();
        let done = lock(&HELD).round();
        publisher.publish(done);
        let held = lock(&HELD);
        if held.mode.is_none_or(|mode| mode == TimingMode::Off)
            && held.done.is_empty()
            && (held.session.is_none() || EXITING.load(SeqCst))
        {
            THREAD_RUNS.store(false, SeqCst);
            return ANSWERED.set(ASKED.get());
        }
        drop(held);
        ANSWERED.set(request);
        ASKED.wait(ROUND, |asked| asked != request);
    }
}

/// Asks for a round now.
pub fn hurry() {
    ASKED.raise();
}

/// Publishes the times of the work that has finished, and gives up what nobody claims. It never waits for the GPU.
pub fn collect_device_times() {
    let (request, started) = (ASKED.raise(), Instant::now());
    // From inside a traced call or a callback, the thread may need something that the caller holds.
    let may_wait = !IS_THE_THREAD.get() && crate::listener::is_outside_callbacks();
    if THREAD_RUNS.load(SeqCst) && may_wait {
        // Slow listeners are waited for as long as they get on.
        let mut published = timing::published();
        while !ANSWERED.wait(WAIT_LIMIT, |answered| answered.wrapping_sub(request) as i32 >= 0) {
            if std::mem::replace(&mut published, timing::published()) == published || started.elapsed() > LONGEST_WAIT {
                let note = "the driver or a listener held up the latest device times, so some may be missing";
                definitions::define(Defined::Note(note.into()));
                return;
            }
        }
    }
}

/// As [`collect_device_times`], for a consumer that is leaving: nothing that has finished stays behind in CUPTI.
pub fn collect_last_device_times() {
    BY_FORCE.store(true, SeqCst);
    collect_device_times();
    BY_FORCE.store(false, SeqCst);
}

/// It is registered after the driver has started, so it runs before the driver shuts down.
extern "C" fn at_exit() {
    EXITING.store(true, SeqCst);
    collect_device_times();
}

/// The program is about to use CUPTI. It finds it free, with nothing of ours left in it, and keeps it for good.
pub fn step_aside() {
    if YIELDED.load(SeqCst) || INHERITED.load(SeqCst) {
        return;
    }
    let mut held = lock(&HELD);
    if held.mode == Some(TimingMode::Cupti) {
        held.stop_times();
        held.change_mode(
            TimingMode::Off,
            "the program's own profiler took CUPTI; host calls are still recorded".into(),
        );
    }
    held.session = None;
    YIELDED.store(true, SeqCst);
    hurry();
}

pub fn note_subscriber(subscribed: bool) {
    SUBSCRIBED.store(subscribed, SeqCst);
    WAS_SUBSCRIBED.fetch_or(subscribed, SeqCst);
}

/// Whether the program has been subscribed to CUPTI, as XLA's tracer is, at any time since this was last asked.
pub fn program_used_cupti() -> bool {
    WAS_SUBSCRIBED.swap(SUBSCRIBED.load(SeqCst), SeqCst)
}

pub fn in_forked_child() {
    THREAD_RUNS.store(false, SeqCst);
    LOADING.store(false, SeqCst);
    // The lock may belong to a thread that this process lacks.
    let busy = HELD.try_lock().map(|held| held.is_busy()).ok();
    if busy != Some(false) {
        timing::set_mode(TimingMode::Off);
        (if busy.is_some() && !driver::contexts::any_seen() { &FORKED } else { &INHERITED }).store(true, SeqCst);
    }
}

pub fn is_inherited() -> bool {
    INHERITED.load(SeqCst)
}
