//! Loads the libraries of `GPUTAP_PLUGINS`, whose constructors register listeners and profilers.
//!
//! That happens when the process first reaches for CUDA or reports an event, so the shells and compilers that a job
//! starts never load them.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use super::variables;
use crate::demand::Untraced;
use crate::hosts::plugin_session;
use crate::listener;
use crate::os::thread::Signal;
use crate::os::{self, loader};
use crate::profiler::factories;

/// How long a thread waits for another to start the plugins' profilers. It may hold the loader's lock, which they need.
const PATIENCE: Duration = Duration::from_secs(2);

static PENDING: AtomicBool = AtomicBool::new(false);
static ASKED_FOR: AtomicBool = AtomicBool::new(false);

thread_local!(static LOADING: Cell<bool> = const { Cell::new(false) });

pub fn want(wanted: bool) {
    ASKED_FOR.store(true, Ordering::Release);
    PENDING.store(wanted, Ordering::Release);
}

#[inline(always)]
pub fn are_pending() -> bool {
    PENDING.load(Ordering::Acquire)
}

#[inline(always)]
pub fn load() {
    if are_pending() {
        os::rarely(|| {
            if !LOADING.replace(true) {
                os::keeping_errno(load_now);
                LOADING.set(false);
            }
        });
    }
}

/// A framework's profile has the plugins without the preload too. The framework alone then drives their profilers.
pub fn load_for_framework() {
    if ASKED_FOR.swap(true, Ordering::AcqRel) {
        load();
    } else if !variables::get().plugins.is_empty() {
        let _untraced = Untraced::enter();
        load_all().iter().for_each(os::say);
    }
}

/// Every thread that comes too early loads them all, and the loader has it wait for the one that came first. A lock of
/// ours could deadlock with the loader's, which a thread holds if it came from a constructor.
#[cold]
fn load_now() {
    static FIRST_HANDLE: AtomicU64 = AtomicU64::new(u64::MAX);
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    static DONE: Signal = Signal::new();

    let (_untraced, variables) = (Untraced::enter(), variables::get());
    FIRST_HANDLE.fetch_min(listener::new_handle(), Ordering::AcqRel);
    let complaints = load_all();
    if CLAIMED.swap(true, Ordering::AcqRel) {
        DONE.wait(PATIENCE, |done| done != 0);
    } else {
        complaints.iter().for_each(os::say);
        if factories::any_after(FIRST_HANDLE.load(Ordering::Acquire)) {
            plugin_session::start(variables.output.clone());
        }
        DONE.set(1);
    }
    PENDING.store(false, Ordering::Release);
}

/// Returns what went wrong.
fn load_all() -> Vec<String> {
    // A plugin may leave our symbols undefined, and whoever loaded us may have kept them to itself.
    loader::share(super::SONAME);
    variables::get().plugins.iter().filter_map(|path| load_one(path).err()).collect()
}

fn load_one(path: &Path) -> Result<(), String> {
    let (handle, objects) = (listener::new_handle(), loader::count());
    loader::load(path).map_err(|why| format!("cannot load a plugin: {why}; the program runs on without it"))?;
    // All that can be registered takes a handle. A library that was loaded already has had its say earlier.
    if loader::count() > objects && listener::new_handle() == handle + 1 {
        let plugin = path.display();
        return Err(format!(
            "the plugin {plugin} registered nothing; register its listener or profiler in a constructor"
        ));
    }
    Ok(())
}
