//! Takes CUPTI or timed events when they are claimed, and gives them up. Its thread collects and publishes device times.
//!
//! That thread may block inside CUDA during a hang, so it is not the writer, and nobody waits for it for long.

mod standing;

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;

use self::standing::{Rival, Stage};
use super::attach::{self, Choice, Claim, Want};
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
    mode: TimingMode,
    /// What `mode` is the answer to, so that what has failed is not tried at every call.
    answers: Want,
    /// Why there are no device times, as the trace was last told.
    why_off: Option<String>,
    /// What is collected and not yet published.
    done: Vec<Done>,
    has_exit_handler: bool,
}

static HELD: Mutex<Held> = Mutex::new(Held {
    session: None,
    mode: TimingMode::Off,
    answers: Want::NOTHING,
    why_off: None,
    done: Vec::new(),
    has_exit_handler: false,
});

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
    if !Stage::now().allows_cuda() {
        return Err("the process is exiting, or was forked from one that used CUDA".into());
    }
    let cupti = library::load(attach::chosen_cupti());
    take_what_is_claimed(&mut lock(&HELD), attach::wanted(), &cupti)
}

/// Starts device timing from inside a traced call, which waits only so long: a call that gives up goes untimed.
pub fn take_times() {
    static LOADED: OnceBox<Loaded> = OnceBox::new();
    if !Stage::now().allows_cuda() {
        return timing::set_mode(TimingMode::Off);
    }
    let (want, unneeded) = (attach::wanted(), Err(String::new()));
    let needs_cupti = want.mode() == TimingMode::Cupti && Rival::now() == Rival::Absent;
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
            return drop(take_what_is_claimed(&mut held, want, cupti));
        }
        if start.elapsed() > START_LIMIT || GAVE_UP.load(SeqCst) {
            return GAVE_UP.store(true, SeqCst);
        }
        os::thread::nap(Duration::from_micros(200));
    }
}

/// Starts whatever is claimed and not yet running. It fails only if calls are claimed and cannot be had.
fn take_what_is_claimed(held: &mut Held, want: Want, cupti: &Loaded) -> Result<(), String> {
    let _untraced = Untraced::enter();
    GAVE_UP.store(false, SeqCst);
    if Stage::Forked.becomes(Stage::Running) {
        // The subscription is the parent's, and so is any thread that CUPTI started for it.
        held.stop_times();
        held.session = None;
    }
    if attach::calls_are_claimed() {
        held.session(cupti)?;
    }
    if held.mode == TimingMode::Off && held.answers != want && want.needs_answer() {
        let (mode, reason) = held.start_times(want, cupti);
        // Whoever asked for a window waits for word of it, even if that is the same as last time.
        held.why_off.take_if(|_| want.window.is_some());
        held.change_mode(mode, reason);
        held.answers = want;
    }
    timing::set_mode(held.mode);
    // A request that came meanwhile must not be forgotten.
    fence(SeqCst);
    if attach::wanted() != want {
        timing::start_at_next_call();
    }
    if held.is_busy() && !THREAD_RUNS.swap(true, SeqCst) {
        if let Err(error) = os::thread::spawn(c"gputap-timing", serve) {
            THREAD_RUNS.store(false, SeqCst);
            held.stop_times();
            held.change_mode(TimingMode::Off, format!("a thread could not be started: {error}"));
            held.answers = want;
        }
        if !std::mem::replace(&mut held.has_exit_handler, true) {
            os::process::at_exit(at_exit);
        }
    }
    Ok(())
}

impl Held {
    fn is_busy(&self) -> bool {
        self.session.is_some() || self.mode != TimingMode::Off
    }

    fn session(&mut self, cupti: &Loaded) -> Result<&mut cupti::Session, String> {
        if Rival::now() != Rival::Absent {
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

    fn start_times(&mut self, want: Want, cupti: &Loaded) -> (TimingMode, String) {
        let asked = if want.window.is_some() { "a window was asked for" } else { "it was asked for" };
        let started = match want.mode() {
            TimingMode::Off => return (TimingMode::Off, want.why_not().into()),
            TimingMode::Events => {
                // Calls that were under way as the last window closed have left theirs, which may be hours old.
                events::forget_pending();
                return (TimingMode::Events, asked.into());
            }
            TimingMode::Cupti => self.session(cupti).and_then(|session| session.start_times().map(|()| session.cupti)),
        };
        let insists = want.window.is_none() && want.claim == Claim::Chosen(Choice::Cupti);
        match started.map(|cupti| cupti.path.display()) {
            Ok(path) if insists => (TimingMode::Cupti, format!("{asked}, and is {path}")),
            Ok(path) if want.window.is_some() => (TimingMode::Cupti, format!("{asked}, and CUPTI is {path}")),
            Ok(path) => (TimingMode::Cupti, format!("{path} is present and was free")),
            Err(why) => {
                if insists {
                    os::say(format_args!("no device times: {why}; the program runs on, and host calls are recorded"));
                }
                self.release_session();
                let flag = if want.window.is_some() { "gputap time --mode" } else { "--device-timing" };
                (TimingMode::Off, format!("{why}. {flag} events needs no CUPTI"))
            }
        }
    }

    fn change_mode(&mut self, mode: TimingMode, reason: String) {
        self.mode = mode;
        timing::set_mode(mode);
        timing::note_mode(mode, &reason);
        let why_off = (mode == TimingMode::Off).then(|| reason.clone());
        if why_off.is_none() || why_off != self.why_off {
            definitions::define(Defined::Timing(meta::Timing { since: clock::now().0, mode: mode as u32, reason }));
        }
        self.why_off = why_off;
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
        (self.mode, self.answers) = (TimingMode::Off, Want::NOTHING);
    }

    /// Calls that come from CUPTI go on to the very end, since programs free their memory as they exit.
    fn release_session(&mut self) {
        if self.mode != TimingMode::Cupti && !attach::calls_are_claimed() {
            self.session = None;
        }
    }

    fn round(&mut self) -> Vec<Done> {
        let want = if Stage::now() == Stage::Exiting { Want::NOTHING } else { attach::wanted() };
        if want == Want::NOTHING {
            self.stop_times();
        } else if self.mode == TimingMode::Off || want.allows(self.mode) {
            self.collect();
        } else {
            self.stop_times();
            self.change_mode(TimingMode::Off, want.why_not().into());
        }
        // A claim that came meanwhile must not be forgotten.
        fence(SeqCst);
        if self.mode == TimingMode::Off && Stage::now().allows_cuda() && attach::wanted() != self.answers {
            timing::start_at_next_call();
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
        if held.mode == TimingMode::Off
            && held.done.is_empty()
            && (held.session.is_none() || Stage::now() == Stage::Exiting)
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
    if !is_inherited() {
        Stage::Exiting.set();
    }
    collect_device_times();
}

/// The program is about to use CUPTI. It finds it free, with nothing of ours left in it, and keeps it for good.
pub fn step_aside() {
    if Rival::now() != Rival::Absent || is_inherited() {
        return;
    }
    let mut held = lock(&HELD);
    if held.mode == TimingMode::Cupti {
        held.stop_times();
        held.answers = attach::wanted();
        held.change_mode(
            TimingMode::Off,
            "the program's own profiler took CUPTI; host calls are still recorded".into(),
        );
    }
    held.session = None;
    Rival::Absent.becomes(Rival::Unsubscribed);
    hurry();
}

pub fn note_subscriber(subscribed: bool) {
    if subscribed { Rival::Subscribed.set() } else { _ = Rival::Subscribed.becomes(Rival::LatelySubscribed) }
}

/// From now on, a subscription that the program has given up does not count for [`program_used_cupti`].
pub fn forget_past_subscribers() {
    Rival::LatelySubscribed.becomes(Rival::Unsubscribed);
}

/// Whether the program has been subscribed to CUPTI, as XLA's tracer is.
pub fn program_used_cupti() -> bool {
    matches!(Rival::now(), Rival::Subscribed | Rival::LatelySubscribed)
}

pub fn in_forked_child() {
    THREAD_RUNS.store(false, SeqCst);
    LOADING.store(false, SeqCst);
    // The lock may belong to a thread that this process lacks.
    let busy = HELD.try_lock().map(|held| held.is_busy()).ok();
    if busy != Some(false) {
        timing::set_mode(TimingMode::Off);
        if busy.is_some() && !driver::contexts::any_seen() {
            Stage::Running.becomes(Stage::Forked);
        } else {
            Stage::Inherited.set();
        }
    }
}

pub fn is_inherited() -> bool {
    Stage::now() == Stage::Inherited
}
