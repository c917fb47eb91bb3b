//! The few services of the C library that both simulated libraries use.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::ptr::NonNull;

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
    safe fn pthread_self() -> usize;
    safe fn pthread_atfork(prepare: usize, parent: usize, child: extern "C" fn()) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    fn syscall(number: i64, ...) -> i64;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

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

pub fn in_forked_child(handler: extern "C" fn()) {
    pthread_atfork(0, 0, handler);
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
