//! The few services of the C library that the simulated libraries use.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
    safe fn pthread_self() -> usize;
    safe fn pthread_atfork(prepare: usize, parent: usize, child: extern "C" fn()) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    fn syscall(number: i64, ...) -> i64;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

#[allow(dead_code, reason = "CUPTI opens no file")]
pub const O_NOFOLLOW: i32 = if cfg!(target_arch = "aarch64") { 0o100_000 } else { 0o400_000 };

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub fn monotonic() -> u64 {
    let mut time = [0; 2];
    clock_gettime(1, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The calling thread's `pthread_t`.
pub fn thread() -> usize {
    pthread_self()
}

/// The kernel's id of the calling thread.
pub fn system_thread() -> u32 {
    // SAFETY: gettid takes no arguments and cannot fail.
    unsafe { syscall(if cfg!(target_arch = "aarch64") { 178 } else { 186 }) as u32 }
}

/// A value made on first use and never dropped, so it can be used from `atexit`.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// `in_child` runs in a forked child, and must call `abandon`.
    pub fn get(&self, in_child: extern "C" fn(), make: impl Fn() -> T) -> &T {
        loop {
            // SAFETY: the pointer is null or comes from the box below, which is never freed once published.
            if let Some(value) = unsafe { self.0.load(Ordering::Acquire).as_ref() } {
                return value;
            }
            let fresh = Box::into_raw(Box::new(make()));
            pthread_atfork(0, 0, in_child);
            if self.0.compare_exchange(null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so this box is still ours alone.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// Another thread may have held a lock in the value at the fork, so a child starts over with a new one.
    pub fn abandon(&self) {
        self.0.store(null_mut(), Ordering::Release);
    }
}

pub fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: it points at this thread's errno.
    let saved = unsafe { errno.read() };
    let result = body();
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    result
}

/// Loads a library for good, and finds one of its symbols.
pub fn symbol(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
    const RTLD_NOW: c_int = 2;
    // SAFETY: both strings are terminated, and the handle is checked and never closed.
    unsafe { NonNull::new(dlsym(NonNull::new(dlopen(library.as_ptr(), RTLD_NOW))?.as_ptr(), name.as_ptr())) }
}

/// Prints one line on stderr, in one write.
pub fn complain(message: &str) {
    let _ = std::io::stderr().write_all(format!("gputap: {message}\n").as_bytes());
}
