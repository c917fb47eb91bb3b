//! The way into every export: the lock, the common checks, injected faults, CUPTI's callbacks and the log line.

use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::sync::{MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::log::Line;
use crate::observer::{ApiCall, Notice, Observer};
use crate::state::{self, State};
use crate::status::*;
use crate::work::Point;
use crate::{context, host_jobs, launch, os};

/// Defines exports, and lists them in the file's `EXPORTS`.
///
/// A row is the CUDA version that brought the signature, the name, its per-thread twin if it has one, the arguments,
/// the class in the log if it has one, and a body, in which the identifier given first is the `Call`. Another body
/// reaches it as `Call::name(c, ...)`.
macro_rules! api {
    ($c:ident; $($since:literal fn $name:ident $(| $twin:ident)? ($($args:tt)*) $(as $class:ident)? $body:block)*) => {
        $(api!(@row $c, $since, $name, [$($twin)?], ($($args)*), [$($class)?], $body);)*
        pub static EXPORTS: &[&$crate::call::Export] = &[$(&$name::EXPORT, $(&$twin::EXPORT,)?)*];
    };
    (@row $c:ident, $since:literal, $name:ident, [$($twin:ident)?], $args:tt, $class:tt, $body:block) => {
        api!(@body $c, $name, $args, $body);
        api!(@export $name, $name, false, $since, $args, $class);
        $(api!(@export $twin, $name, true, $since, $args, $class);)?
    };
    (@body $c:ident, $name:ident, ($($arg:ident: $type:ty),* $(,)?), $body:block) => {
        impl Call {
            #[allow(clippy::too_many_arguments, reason = "the signature is NVIDIA's")]
            pub fn $name($c: &mut Call, $($arg: $type),*) -> Result {
                let _ = &$c;
                $body
            }
        }
    };
    (@export $name:ident, $body:ident, $per_thread:literal, $since:literal, ($($arg:ident: $type:ty),* $(,)?),
        [$($class:ident)?]) => {
        mod $name {
            pub static EXPORT: $crate::call::Export = $crate::call::Export {
                terminated_name: concat!(stringify!($name), "\0"),
                since: $since,
                per_thread: $per_thread,
                class: concat!($(stringify!($class))?),
                address: || super::$name as *const () as usize,
            };
        }

        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> u32 {
            #[repr(C)]
            struct Arguments { $($arg: $type),* }
            let arguments = Arguments { $($arg),* };
            let address = if size_of::<Arguments>() == 0 { std::ptr::null() } else { &raw const arguments };
            $crate::call::dispatch(&$name::EXPORT, address.cast(), &|c| Call::$body(c, $(arguments.$arg),*))
        }
    };
}

pub struct Export {
    pub terminated_name: &'static str,
    pub since: u32,
    /// Whether stream 0 means the per-thread stream.
    pub per_thread: bool,
    /// Empty for a call that is neither a launch, copy, fill, wait, allocation nor free.
    pub class: &'static str,
    pub address: fn() -> usize,
}

impl Export {
    pub fn name(&self) -> &'static str {
        &self.terminated_name[..self.terminated_name.len() - 1]
    }

    fn works_before_init(&self) -> bool {
        ["cuInit", "cuDriverGetVersion", "cuGet"].iter().any(|start| self.name().starts_with(start))
    }
}

pub static OBSERVER: OnceLock<&'static Observer> = OnceLock::new();

/// A call in progress. It holds the lock, except while it waits or runs the program's code.
pub struct Call {
    state: Option<MutexGuard<'static, State>>,
    pub per_thread: bool,
    pub correlation: u32,
    /// None while the log is off.
    pub line: Option<Line>,
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("a call holds the lock")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("a call holds the lock")
    }
}

pub fn dispatch(export: &Export, arguments: *const c_void, body: &dyn Fn(&mut Call) -> Result) -> u32 {
    os::keeping_errno(|| {
        let mut call = Call::begin(export.per_thread);
        // A real CUPTI hears nothing until the first `cuInit` has returned.
        let Some(observer) = OBSERVER.get().filter(|_| call.initialized) else { return call.run(export, body) };
        let kernel = launch::kernel_in_arguments(&call, export, arguments);
        let mut seen = ApiCall {
            name: export.terminated_name.as_ptr().cast(),
            arguments,
            symbol: kernel.as_ref().map_or(std::ptr::null(), |kernel| kernel.name.as_ptr()),
            context: 0,
            context_id: 0,
            status: 0,
            correlation: 0,
            kept: [0; 4],
        };
        (seen.context, seen.context_id) = call.current_identity();
        call.unlocked(|| (observer.enter)(&mut seen));
        call.correlation = seen.correlation;
        seen.status = call.run(export, body);
        (seen.context, seen.context_id) = call.current_identity();
        drop(call);
        (observer.exit)(&mut seen);
        seen.status
    })
}

impl Call {
    pub fn begin(per_thread: bool) -> Self {
        Self { state: Some(state::lock()), per_thread, correlation: 0, line: None }
    }

    fn current_identity(&self) -> (u64, u32) {
        self.contexts.get(context::current()).map_or((0, 0), |found| (context::current(), found.id))
    }

    pub fn run(&mut self, export: &Export, body: &dyn Fn(&mut Call) -> Result) -> u32 {
        self.line = self.log.is_on().then(|| Line::of_call(export.name(), export.class));
        let status = code(self.admit(export).and_then(|()| body(self)));
        if let Some(line) = self.line.take() {
            let (totals, correlation) = (self.memory.totals, self.correlation);
            self.log.write(line.finish(status, correlation, &totals));
        }
        status
    }

    fn admit(&mut self, export: &Export) -> Result {
        require(export.since <= self.settings.version, CALL_REQUIRES_NEWER_DRIVER)?;
        require(self.initialized || export.works_before_init(), NOT_INITIALIZED)?;
        require(!host_jobs::inside_host_function(), NOT_PERMITTED)?;
        let Some(error) = self.settings.fault(export.name()) else { return Ok(()) };
        if let Ok(context) = self.contexts.get_mut(context::current()) {
            context.fault = context.fault.or(error.is_sticky().then_some(error));
        }
        Err(error)
    }

    /// Other threads may change anything meanwhile, so handles must be checked again afterwards.
    pub fn unlocked<T>(&mut self, body: impl FnOnce() -> T) -> T {
        self.state = None;
        let result = body();
        self.state = Some(state::lock());
        result
    }

    /// Tells CUPTI, if it is attached, with the lock released.
    pub fn notify(&mut self, notice: Notice) {
        if let Some(observer) = OBSERVER.get() {
            self.unlocked(|| (observer.notice)(&notice));
        }
    }

    pub fn reached(&self, point: Point) -> bool {
        point.known() <= state::now() && self.jobs.done_through(point.job)
    }

    /// Blocks until `point`, with the lock released.
    pub fn wait(&mut self, point: Point) {
        while !self.reached(point) {
            self.pause(point.known());
        }
    }

    /// Releases the lock until `time` or any change, whichever is first. A time in the past waits for a change.
    pub fn pause(&mut self, time: u64) {
        /// A sleep overshoots by about this much, so the rest is spent yielding.
        const SLEEP_SLACK: u64 = 70_000;
        let sleep = match time.saturating_sub(state::now()) {
            0 => 200_000,
            1..=SLEEP_SLACK => return self.unlocked(std::thread::yield_now),
            left => left - SLEEP_SLACK,
        };
        let guard = self.state.take().expect("a call holds the lock");
        let woken = state::shared().changed.wait_timeout(guard, Duration::from_nanos(sleep));
        self.state = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
    }

    /// Adds to the call's line, if the log is on.
    pub fn note(&mut self, write: impl FnOnce(&mut Line)) {
        self.line.as_mut().map(write);
    }
}
