//! Who wants events now. Sinks set it, and a source reads one word to learn that it has nothing to do.

use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy)]
pub enum Sink {
    Recorder = 1,
    Listeners = 2,
}

static WANTED: AtomicU32 = AtomicU32::new(0);

pub fn set(sink: Sink, wanted: bool) {
    match wanted {
        true => WANTED.fetch_or(sink as u32, Ordering::Release),
        false => WANTED.fetch_and(!(sink as u32), Ordering::Release),
    };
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
        self.0 != 0
    }

    #[inline(always)]
    pub fn of(self, sink: Sink) -> bool {
        self.0 & sink as u32 != 0
    }
}
