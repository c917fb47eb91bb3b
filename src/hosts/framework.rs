//! A session inside TensorFlow's or JAX's own profile, beside their GPU tracer.
//!
//! That tracer needs CUPTI, and one failed attempt to get it disables the tracer for good. So we take CUPTI here
//! only if we have no hooks, and know that the framework was built without such a tracer.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use super::complain;
use crate::cuda::{self, Choice, Sources, driver};
use crate::event::*;
use crate::os;
use crate::profiler::{Context, Format, Session};

const NO_HOOKS: &str = "this profile has gputap's ranges and plugins, but not its record of CUDA calls and memory: \
                        for those, start the program with `gputap run`, or preload libgputap_preload.so";
const NO_TIMES: &str = "no device times: the framework's own GPU tracer did not run; \
                        GPUTAP_DEVICE_TIMING=events has gputap time the work";

static REGISTERED: AtomicBool = AtomicBool::new(false);

/// What is known of the frameworks' own GPU tracers: nothing at first, and it only ever rises.
static GPU_TRACER: AtomicU8 = AtomicU8::new(0);
const NONE_HAS_ONE: u8 = 1;
const ONE_MAY: u8 = 2;

/// Says of one framework whether it may have a GPU tracer. One that may decides for the whole process.
pub fn note_gpu_tracer(possible: bool) {
    GPU_TRACER.fetch_max(if possible { ONE_MAY } else { NONE_HAS_ONE }, Relaxed);
}

/// A framework has taken our profiler.
pub fn note_registered() {
    REGISTERED.store(true, Relaxed);
}

pub fn is_registered() -> bool {
    REGISTERED.load(Relaxed)
}

/// One profile. Failures go to stderr: told of one plugin's, a framework would throw away the data of all.
pub struct Profile {
    session: Option<Session>,
    /// A forked child must leave the parent's profilers alone.
    pid: u32,
}

impl Profile {
    pub fn start() -> Self {
        // What had CUPTI before and has given it up is not this profile's tracer.
        cuda::forget_past_subscribers();
        let hooked = cuda::is_hooked();
        // This only tries CUPTI, so that a profile without it still has its ranges. Our tracer makes its own claim.
        let may_take = !hooked && GPU_TRACER.load(Relaxed) == NONE_HAS_ONE;
        let cupti = may_take.then(|| cuda::attach(Sources::Cuda, false).ok()).flatten();
        let context = Context {
            sources: if hooked || cupti.is_some() { Sources::Auto } else { Sources::Reported },
            device_times: cupti.is_some() || hooked && cuda::choice() == Choice::Events,
            in_framework: true,
            ..Context::default()
        };
        let session = super::create_profilers(&context).map_err(complain).ok();
        session.iter().for_each(|session| session.start().unwrap_or_else(complain));
        Self { session, pid: std::process::id() }
    }

    fn session(&self) -> Option<&Session> {
        self.session.as_ref().filter(|_| self.pid == std::process::id())
    }

    pub fn stop(&self) {
        self.session().into_iter().for_each(|session| session.stop().unwrap_or_else(complain));
    }

    /// A serialized `XSpace`, which may be empty.
    pub fn finish(self) -> Vec<u8> {
        let mut data = Vec::new();
        if let Some(session) = self.session() {
            session.collect_data(Format::XSpace, |bytes| data = bytes.into()).unwrap_or_else(complain);
        }
        data
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        if self.session().is_none() {
            std::mem::forget(self.session.take());
        }
    }
}

/// Takes out of our tracer's events what the framework reports itself, and notes what neither has.
pub(super) fn complement(sources: Sources, process: &mut Process, events: &mut Vec<Event>) {
    static SAID: AtomicBool = AtomicBool::new(false);

    // What a runtime reports of another device, CUPTI does not see.
    let cudas = |event: &Event| match event.what {
        What::Call(call) if process.names.get(call.api).starts_with("cu") => Some(call),
        _ => None,
    };
    let calls: HashSet<_> = events.iter().filter_map(cudas).map(|call| call.correlation).collect();
    let is_cudas_work = |event: &Event| matches!(event.what, What::Device(work) if calls.contains(&work.correlation));
    let is_work = |call: Call| call.took_effect() && matches!(call.op, Op::Launch(_) | Op::GraphLaunch(_));
    if cuda::program_used_cupti() {
        events.retain(|event| cudas(event).is_none() && !is_cudas_work(event));
    } else if sources == Sources::Reported && calls.is_empty() && driver::api::is_loaded() {
        process.warnings.push(NO_HOOKS.into());
        if !SAID.swap(true, Relaxed) {
            os::say(NO_HOOKS);
        }
    } else if events.iter().filter_map(cudas).any(is_work) && !events.iter().any(is_cudas_work) {
        process.warnings.push(NO_TIMES.into());
    }
}
