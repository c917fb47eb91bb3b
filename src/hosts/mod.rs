//! What gputap gives to the profiler of the program that it is loaded into.

#![forbid(unsafe_code)]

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
