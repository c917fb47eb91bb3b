//! Keeps our questions to the driver away from streams and contexts that the program is destroying or capturing.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// A question that takes longer is stuck in the driver, which is then past looking at its handle.
const PATIENCE: Duration = Duration::from_secs(1);

/// How many of the program's calls have shut the gate, and how many of those have ended.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);
static ASKING: AtomicBool = AtomicBool::new(false);

/// While it lives no question is asked.
pub struct Shut(());

pub fn shut() -> Shut {
    BEGUN.fetch_add(1, SeqCst);
    if ASKING.load(SeqCst) {
        let start = Instant::now();
        while ASKING.load(SeqCst) && start.elapsed() < PATIENCE {
            crate::os::thread::nap(Duration::from_micros(20));
        }
        // Later calls do not wait for the same question again.
        ASKING.store(false, SeqCst);
    }
    Shut(())
}

impl Drop for Shut {
    fn drop(&mut self) {
        ENDED.fetch_add(1, SeqCst);
    }
}

/// Leave to ask about the handles that were valid when it was given, until the gate is next shut. For one thread.
#[derive(Clone, Copy)]
pub struct Pass(u64);

pub fn pass() -> Option<Pass> {
    let ended = ENDED.load(SeqCst);
    (BEGUN.load(SeqCst) == ended).then_some(Pass(ended))
}

impl Pass {
    /// Those who shut the gate wait only so long, so check again between the calls of one question.
    pub fn holds(self) -> bool {
        BEGUN.load(SeqCst) == self.0
    }

    pub fn ask<T>(self, question: impl FnOnce() -> T) -> Option<T> {
        ASKING.store(true, SeqCst);
        let answer = self.holds().then(question);
        ASKING.store(false, SeqCst);
        answer
    }
}

pub fn in_forked_child() {
    ENDED.store(BEGUN.load(SeqCst), SeqCst);
    ASKING.store(false, SeqCst);
}
