//! Events from CUDA.

pub mod driver;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::os::fork::HeldAcrossFork;

static HOOKED: AtomicBool = AtomicBool::new(false);

/// Which events a consumer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sources {
    Auto,
    Cuda,
    Reported,
}

/// A consumer's claim on CUDA's events, which lasts until it is dropped.
pub struct Attachment;

/// Makes CUDA's events flow, with device times if they are wanted, or says why they cannot.
pub fn attach(sources: Sources, _device_times: bool) -> Result<Attachment, String> {
    if HOOKED.load(Relaxed) || sources == Sources::Reported || sources == Sources::Auto && !driver::api::is_loaded() {
        return Ok(Attachment);
    }
    Err("CUDA's calls cannot be seen: preload libgputap_preload.so, or use gputapTraceEntryPoint".into())
}

pub fn note_shim() {
    note_hooks();
}

/// The program's calls go through our hooks.
pub fn note_hooks() {
    HOOKED.store(true, Relaxed);
}

pub fn set_default_timing(_mode: Option<&str>) {}

/// Publishes the device times that have come in.
pub fn collect_device_times() {}

pub fn locks() -> impl Iterator<Item = &'static dyn HeldAcrossFork> {
    driver::LOCKS.into_iter()
}

pub fn in_forked_child() {}
