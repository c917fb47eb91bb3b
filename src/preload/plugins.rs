//! Loads the libraries of `GPUTAP_PLUGINS`, whose constructors register listeners and profilers.
//!
//! That happens when the process first reaches for CUDA or reports an event, so the shells and compilers that a job
//! starts never load them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::variables;
use crate::demand::Untraced;
use crate::os::{self, loader};

static PENDING: AtomicBool = AtomicBool::new(false);

thread_local!(static LOADING: Cell<bool> = const { Cell::new(false) });

pub fn want(wanted: bool) {
    PENDING.store(wanted, Ordering::Release);
}

#[inline(always)]
pub fn load() {
    if PENDING.load(Ordering::Acquire) && !LOADING.replace(true) {
        os::keeping_errno(load_now);
        LOADING.set(false);
    }
}

/// Every thread that comes too early loads them all, and the loader has it wait for the one that came first. A lock of
/// ours could deadlock with the loader's, which a thread holds if it came from a constructor.
#[cold]
fn load_now() {
    let _untraced = Untraced::enter();
    let failures: Vec<_> = variables::get().plugins.iter().filter_map(|path| loader::load(path).err()).collect();
    if PENDING.swap(false, Ordering::AcqRel) {
        failures
            .iter()
            .for_each(|why| os::say(format_args!("cannot load a plugin: {why}; the program runs on without it")));
    }
}
