//! What gputap gives to the profiler of the program that it is loaded into.

#![forbid(unsafe_code)]

pub mod framework;
pub mod plugin_session;
mod tracer;

use std::sync::Once;

use crate::profiler::{Context, Failure, Session, factories};

/// A session of our own tracer and of every registered factory's profiler.
pub fn create_profilers(context: &Context) -> Result<Session, Failure> {
    static TRACER: Once = Once::new();
    TRACER.call_once(tracer::register);
    factories::create_profilers(context)
}

/// For a failure that no caller can be told of.
fn complain(Failure(_, why): Failure) {
    crate::os::say(why);
}
