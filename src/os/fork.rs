//! Locks that `fork` carries over in a usable state.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, RwLock, RwLockWriteGuard, TryLockError};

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

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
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

/// Keeps `fork` out of code that takes a lock which is not ours, and which a child would inherit locked.
pub struct ForkGate {
    gate: RwLock<()>,
    held: UnsafeCell<Option<RwLockWriteGuard<'static, ()>>>,
}

// SAFETY: only the thread that has shut the gate touches `held`.
unsafe impl Sync for ForkGate {}

impl ForkGate {
    pub const fn new() -> Self {
        Self { gate: RwLock::new(()), held: UnsafeCell::new(None) }
    }

    /// Any number of threads can be inside. `work` must not come here again.
    pub fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        let _inside = self.gate.read();
        work()
    }
}

impl HeldAcrossFork for ForkGate {
    fn hold(&'static self) {
        let guard = self.gate.write().ok();
        // SAFETY: we have shut the gate.
        unsafe { *self.held.get() = guard };
    }

    unsafe fn release(&self) {
        // SAFETY: the gate stays shut until the guard is dropped.
        drop(unsafe { (*self.held.get()).take() });
    }
}

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handlers stay valid.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
