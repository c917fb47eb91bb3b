//! Who needs what from CUDA. CUPTI and timed events are used only while some consumer has a claim on them.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use once_cell::race::OnceBox;

use super::driver::api;
use super::{holder, timing};
use crate::os::{self, loader};

/// Which events a consumer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sources {
    /// CUDA's, if the machine has a driver.
    Auto,
    Cuda,
    Reported,
}

/// The user's choice of device timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Auto,
    Cupti,
    Events,
    Off,
}

/// What the environment says.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub timing: Option<String>,
    pub cupti: Option<PathBuf>,
}

static OPTIONS: OnceBox<Options> = OnceBox::new();
static HOOKED: AtomicBool = AtomicBool::new(false);
/// The consumers that get the program's calls from CUPTI, and those that want device times.
static CALL_CLAIMS: AtomicU32 = AtomicU32::new(0);
static TIME_CLAIMS: AtomicU32 = AtomicU32::new(0);

pub fn configure(options: Options) {
    let _ = OPTIONS.set(Box::new(options));
}

/// It complains of a bad value, so ask only in a process that uses CUDA.
pub fn choice() -> Choice {
    match OPTIONS.get().and_then(|options| options.timing.as_deref()) {
        None | Some("auto") => Choice::Auto,
        Some("cupti") => Choice::Cupti,
        Some("events") => Choice::Events,
        Some("off") => Choice::Off,
        Some(other) => {
            static TOLD: AtomicBool = AtomicBool::new(false);
            if !TOLD.swap(true, SeqCst) {
                os::say(format_args!("GPUTAP_DEVICE_TIMING is {other:?}, not auto, cupti, events or off; using auto"));
            }
            Choice::Auto
        }
    }
}

pub fn chosen_cupti() -> Option<&'static Path> {
    OPTIONS.get()?.cupti.as_deref()
}

/// The program's calls go through our hooks.
pub fn note_hooks() {
    HOOKED.store(true, SeqCst);
}

pub fn is_hooked() -> bool {
    HOOKED.load(SeqCst)
}

pub fn calls_are_claimed() -> bool {
    CALL_CLAIMS.load(SeqCst) > 0
}

pub fn times_are_claimed() -> bool {
    TIME_CLAIMS.load(SeqCst) > 0
}

/// A consumer's claim on CUDA's events, which lasts until it is dropped.
#[derive(Debug, Default)]
pub struct Attachment {
    calls: bool,
    times: bool,
}

/// Makes CUDA's events flow, with device times if they are wanted and can be had, or says why they cannot flow.
pub fn attach(sources: Sources, device_times: bool) -> Result<Attachment, String> {
    if sources == Sources::Reported {
        return Ok(Attachment::default());
    }
    let calls = !is_hooked();
    // The program may load the driver later, or unload it while we use it.
    if calls && let Err(why) = loader::load(Path::new(&*api::SONAME.to_string_lossy())) {
        return if sources == Sources::Auto {
            Ok(Attachment::default())
        } else {
            Err(format!("there is no CUDA driver: {why}"))
        };
    }
    let attachment = Attachment { calls, times: device_times };
    CALL_CLAIMS.fetch_add(calls.into(), SeqCst);
    TIME_CLAIMS.fetch_add(device_times.into(), SeqCst);
    if calls {
        holder::take_calls().map_err(|why| {
            format!("cannot see CUDA's calls: {why}. Preload libgputap_preload.so or use gputapTraceEntryPoint, which need no CUPTI")
        })?;
    } else if device_times {
        // By the next traced call, the program has loaded its driver and its own CUPTI.
        timing::start_at_next_call();
    }
    Ok(attachment)
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let last = |claims: &AtomicU32, held: bool| held && claims.fetch_sub(1, SeqCst) == 1;
        if last(&CALL_CLAIMS, self.calls) | last(&TIME_CLAIMS, self.times) {
            holder::collect_device_times();
        }
    }
}
