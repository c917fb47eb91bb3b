//! Who wants events now. Sinks set it, and a source reads one word to learn that it has nothing to do.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy)]
pub enum Sink {
    Recorder = 1,
    Listeners = 2,
    /// The recorder, paused or not. It takes memory changes and labels, which are followed in any case.
    Recording = 4,
}

static WANTED: AtomicU32 = AtomicU32::new(0);

pub fn set(sink: Sink, wanted: bool) {
    match wanted {
        true => WANTED.fetch_or(sink as u32, Ordering::Release),
        false => WANTED.fetch_and(!(sink as u32), Ordering::Release),
    };
}

/// It does nothing once the recording has stopped.
pub fn pause_recorder(paused: bool) {
    let change = |wanted: u32| if paused { wanted & !(Sink::Recorder as u32) } else { wanted | Sink::Recorder as u32 };
    let _ = WANTED.try_update(Ordering::SeqCst, Ordering::SeqCst, |wanted| {
        Demand(wanted).of(Sink::Recording).then(|| change(wanted))
    });
}

#[derive(Clone, Copy)]
pub struct Demand(u32);

#[inline(always)]
pub fn now() -> Demand {
    Demand(WANTED.load(Ordering::Acquire))
}

impl Demand {
    #[inline(always)]
    pub fn any(self) -> bool {
        self.0 & (Sink::Recorder as u32 | Sink::Listeners as u32) != 0
    }

    #[inline(always)]
    pub fn of_recorder_alone(self) -> bool {
        self.of(Sink::Recorder) && !self.of(Sink::Listeners)
    }

    #[inline(always)]
    pub fn of(self, sink: Sink) -> bool {
        self.0 & sink as u32 != 0
    }
}

thread_local!(static UNTRACED: Cell<bool> = const { Cell::new(false) });

/// While it lives, the thread's CUDA calls pass through untraced: they are a callback's, our own, or the inner layers
/// of a call that is being traced already.
pub struct Untraced {
    was: bool,
}

impl Untraced {
    #[inline(always)]
    pub fn enter() -> Self {
        Self { was: UNTRACED.replace(true) }
    }

    /// Whether the thread was traced until this.
    #[inline(always)]
    pub fn is_outermost(&self) -> bool {
        !self.was
    }
}

impl Drop for Untraced {
    #[inline(always)]
    fn drop(&mut self) {
        UNTRACED.set(self.was);
    }
}
