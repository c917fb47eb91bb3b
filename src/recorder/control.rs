//! Carries out what is asked from outside: a pause, its end, or a window of device timing.
//!
//! It runs on the writer thread, so it only sets words that others read. It never calls CUDA, and waits for nobody.

use std::fs::{self, File};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use once_cell::race::OnceBox;

use super::progress::PROGRESS;
use super::{Recording, definitions};
use crate::demand;
use crate::event::{Nanos, TimingMode};
use crate::format::meta::{Defined, Pause};
use crate::format::request::{self, LONGEST_WINDOW, Request};
use crate::format::status::Status;
use crate::os::{self, clock};

/// A thousand ranks may share the folder's server.
const LOOK_EVERY_NS: u64 = 500_000_000;

static LOOKED_AT: AtomicU64 = AtomicU64::new(0);
static ANSWERED: AtomicU64 = AtomicU64::new(0);
static ANSWERED_AT: AtomicU64 = AtomicU64::new(0);
static PAUSED_SINCE: AtomicU64 = AtomicU64::new(0);
static RESUMED_AT: AtomicU64 = AtomicU64::new(0);
/// The end of the latest window. Its lowest bit is set if the window is for timed events.
static WINDOW: AtomicU64 = AtomicU64::new(0);
static ON_CHANGE: OnceBox<fn()> = OnceBox::new();

/// A stretch of device timing that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub mode: TimingMode,
    pub until: Nanos,
}

/// Has the writer thread call `tell` after each request. It must not block.
pub fn on_change(tell: fn()) {
    let _ = ON_CHANGE.set(Box::new(tell));
}

pub fn paused_since() -> Option<Nanos> {
    Some(Nanos(PAUSED_SINCE.load(SeqCst))).filter(|since| since.0 != 0)
}

/// The window that is open now. It ends by the clock, so a stalled writer cannot keep it open.
pub fn window() -> Option<Window> {
    let word = WINDOW.load(SeqCst);
    let mode = if word & 1 == 1 { TimingMode::Events } else { TimingMode::Cupti };
    (word != 0 && clock::now().0 < word).then_some(Window { mode, until: Nanos(word) })
}

/// A new recording, a forked child's too, starts with nothing asked of it.
pub(super) fn reset() {
    [&ANSWERED, &ANSWERED_AT, &PAUSED_SINCE, &RESUMED_AT, &WINDOW].into_iter().for_each(|word| word.store(0, SeqCst));
}

/// Comes before a round looks at the ring, so that a pause's end is written before the events after it. Returns
/// whether somebody now waits for a status.
pub(super) fn obey(recording: &Recording) -> bool {
    let (folder, token, now) = (&recording.settings.folder, recording.memory.token, clock::now());
    if now.since(Nanos(LOOKED_AT.load(SeqCst))) < LOOK_EVERY_NS {
        return false;
    }
    LOOKED_AT.store(now.0, SeqCst);
    // NFS remembers that a name was missing until the folder is opened again.
    drop(File::open(folder.join(".")));
    let Some(request) = Request::find(folder, token, os::process::user()) else { return false };
    let _ = fs::remove_file(request::path(folder, token));
    // The file stays if we may not remove it.
    let is_new = ANSWERED.swap(request.id, SeqCst) != request.id;
    if is_new {
        ANSWERED_AT.store(clock::now().0, SeqCst);
        carry_out(request);
        ON_CHANGE.get().into_iter().for_each(|tell| tell());
    }
    is_new
}

/// A pause's times lie outside the time in which calls go unseen, so that readers can rely on all that is not in it.
fn carry_out(request: Request) {
    match (request.action, paused_since()) {
        (request::PAUSE, None) => {
            let since = clock::now().0;
            PAUSED_SINCE.store(since, SeqCst);
            WINDOW.store(0, SeqCst);
            demand::pause_recorder(true);
            PROGRESS.lock().forget_operations();
            definitions::define(Defined::Pause(Pause { since, until: 0 }));
        }
        (request::RESUME, Some(Nanos(since))) => {
            RESUMED_AT.store(clock::now().0, SeqCst);
            demand::pause_recorder(false);
            // A call that was under way at the pause has added its operation since.
            PROGRESS.lock().forget_operations();
            PAUSED_SINCE.store(0, SeqCst);
            definitions::define(Defined::Pause(Pause { since, until: clock::now().0 }));
        }
        (request::TIME, None) => {
            let until = clock::now().0 + request.window_ns.min(LONGEST_WINDOW.as_nanos() as u64);
            WINDOW.store(until & !1 | u64::from(TimingMode::from_number(request.mode) == TimingMode::Events), SeqCst);
        }
        _ => {}
    }
}

pub(super) fn add_to(status: &mut Status) {
    (status.answered, status.answered_at) = (ANSWERED.load(SeqCst), ANSWERED_AT.load(SeqCst));
    (status.paused_since, status.resumed_at) = (PAUSED_SINCE.load(SeqCst), RESUMED_AT.load(SeqCst));
    (status.timing, status.simulated) = definitions::timing_and_simulation();
}
