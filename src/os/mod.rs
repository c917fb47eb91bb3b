//! What gputap needs from Linux, the dynamic loader and the processor, behind safe functions.

pub mod arch;
pub mod clock;
pub mod file;
pub mod folder;
pub mod fork;
pub mod job;
pub mod loader;
pub mod mapping;
pub mod peek;
pub mod process;
pub mod stack;
pub mod stderr;
pub mod thread;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use stderr::say;

/// Locks a mutex whatever became of its last holder. Locks that `fork` must carry over are std's, which are a bare
/// futex: parking_lot's queue their waiters in a global table, which a child inherits with threads that it lacks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` and leaves `errno` as it was.
#[inline(always)]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: glibc gives each thread an `errno` that lives as long as the thread.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: as above.
    let saved = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// Keeps `work` out of its caller's code. Move copies into it: what it borrows cannot stay in registers.
#[cold]
#[inline(never)]
pub fn rarely<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// A name that a macro has ended with a NUL.
pub const fn c_name(name: &str) -> &std::ffi::CStr {
    match std::ffi::CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("the name must end with its only NUL"),
    }
}
