//! Profilers, the factories that make them, and the session that drives them together.

#![forbid(unsafe_code)]

pub mod factories;
mod session;

use parking_lot::{Mutex, MutexGuard};
pub use session::Session;

use crate::cuda::Sources;
use crate::demand::Untraced;

/// A session calls each method at most once, in this order, and one at a time. After a failure it calls none.
pub trait Profiler: Send {
    fn start(&mut self) -> Result<(), Failure>;
    fn stop(&mut self) -> Result<(), Failure>;
    /// A serialized message, which is empty if the profiler has nothing in this format.
    fn collect_data(&mut self, format: Format) -> Result<Vec<u8>, Failure>;
}

pub trait Factory: Send + Sync {
    /// What messages call its profilers.
    fn name(&self) -> &str;
    /// None declines.
    fn create(&self, context: &Context) -> Option<Box<dyn Profiler>>;
}

/// What a factory is told of the session that is being made.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// An address that means something to the host and its plugins alone.
    pub eager_context: usize,
    pub sources: Sources,
    pub device_times: bool,
    /// The most events that a profiler should keep.
    pub max_events: usize,
    /// The data joins that of a framework's own profiler, which may have a GPU tracer too.
    pub in_framework: bool,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            eager_context: 0,
            sources: Sources::Auto,
            device_times: false,
            max_events: 1_000_000,
            in_framework: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    RunMetadata,
    XSpace,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(pub Cause, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The call came at the wrong time, and nothing was done.
    State,
    NoSource,
    Limit,
    /// A plugin's profiler failed.
    Plugin,
}

/// A lock under which callbacks run. What they ask of CUDA is not traced.
struct Turn<'a, T> {
    guard: MutexGuard<'a, T>,
    _untraced: Untraced,
}

/// Waits for the lock, except inside a callback: its holder may be this thread, or be waiting for this callback.
fn take_turn<T>(mutex: &Mutex<T>) -> Result<Turn<'_, T>, Failure> {
    let untraced = Untraced::enter();
    let guard = if untraced.is_outermost() { Some(mutex.lock()) } else { mutex.try_lock() };
    let busy = || Failure(Cause::State, "another call is in progress, and a callback cannot wait for it".into());
    Ok(Turn { guard: guard.ok_or_else(busy)?, _untraced: untraced })
}
