//! Locks that `fork` carries over in a usable state.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard};

/// A mutex that the forking thread holds across `fork`, so that the child never inherits it from a thread it lacks.
pub struct ForkMutex<T: 'static> {
    mutex: Mutex<T>,
    held: UnsafeCell<Option<MutexGuard<'static, T>>>,
}

// SAFETY: only the thread that holds the mutex touches `held`.
unsafe impl<T: Send> Sync for ForkMutex<T> {}

impl<T> ForkMutex<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), held: UnsafeCell::new(None) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        super::lock(&self.mutex)
    }
}

/// What the fork handlers do to a lock, whatever it guards.
pub trait HeldAcrossFork: Sync {
    fn hold(&'static self);
    /// # Safety
    /// The calling thread, or the thread that it was forked from, has called `hold`.
    unsafe fn release(&self);
}

impl<T: Send> HeldAcrossFork for ForkMutex<T> {
    fn hold(&'static self) {
        let guard = self.lock();
        // SAFETY: we hold the mutex.
        unsafe { *self.held.get() = Some(guard) };
    }

    unsafe fn release(&self) {
        // SAFETY: the caller holds the mutex until the guard is dropped.
        drop(unsafe { (*self.held.get()).take() });
    }
}

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handlers stay valid.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
