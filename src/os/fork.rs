//! Locks that `fork` carries over in a usable state.
//!
//! The forking thread *reserves* each lock: it waits until the lock is free, and keeps other threads out until the fork
//! is over. It does not hold them, since the host's own fork handlers may run after ours. Those may call us, or wait for
//! a thread that is calling us, so the forking thread always gets in, and any other once the fork is overdue.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::Duration;

use super::clock;
use super::thread::{Signal, nap};

const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

/// How many threads are forking, and when the latest of them is overdue.
static FORKS: AtomicU32 = AtomicU32::new(0);
static OVERDUE_AT: AtomicU64 = AtomicU64::new(0);
/// The process that our state belongs to, once there are handlers.
static PID: AtomicU32 = AtomicU32::new(0);
static HANDLERS: OnceLock<Handlers> = OnceLock::new();

thread_local!(static FORKING: Cell<bool> = const { Cell::new(false) });

pub struct Handlers {
    pub before: fn(),
    pub in_parent: fn(),
    pub in_child: fn(),
}

pub fn on_fork(handlers: Handlers) {
    extern "C" fn before() {
        FORKING.set(true);
        FORKS.fetch_add(1, SeqCst);
        let be_patient = || OVERDUE_AT.store(clock::now().0 + PATIENCE.as_nanos() as u64, SeqCst);
        be_patient();
        run(|handlers| handlers.before);
        be_patient();
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
        run(|handlers| handlers.in_parent);
        FORKING.set(false);
    }
    // An allocator registers its handlers at its first use. Ours must come later, so as to run while it is unlocked.
    drop(std::hint::black_box(Box::new(0u8)));
    PID.store(std::process::id(), SeqCst);
    if HANDLERS.set(handlers).is_ok() {
        // SAFETY: the library is never unloaded, so the handlers stay valid.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

/// For state that has no lock, and only has to learn of the fork.
pub fn in_each_child(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

extern "C" fn in_child() {
    if FORKING.replace(false) {
        FORKS.store(0, SeqCst);
        PID.store(std::process::id(), SeqCst);
        run(|handlers| handlers.in_child);
    }
}

fn run(choose: fn(&Handlers) -> fn()) {
    let _ = super::keeping_errno(|| std::panic::catch_unwind(|| HANDLERS.get().map(|handlers| choose(handlers)())));
}

pub fn is_under_way() -> bool {
    FORKS.load(SeqCst) != 0
}

/// False in a child that has our memory and has run no fork handler, as after `vfork`, `clone` or `_Fork`.
pub fn is_our_process() -> bool {
    [0, std::process::id()].contains(&PID.load(SeqCst))
}

/// In a child whose host calls us from a fork handler that runs before ours, runs ours now.
pub fn catch_up() {
    if is_under_way() && FORKING.get() && !is_our_process() {
        in_child();
    }
}

/// What the fork handlers do to a lock, whatever it guards.
pub trait HeldAcrossFork: Sync {
    fn hold(&self);
    fn release(&self);
    /// Returns false if another thread was changing what the lock guards.
    ///
    /// # Safety
    /// The calling thread is the only one of a forked child, and is not inside the lock.
    unsafe fn inherit(&self) -> bool;
}

/// How many forks have reserved a lock.
struct Reservations(Signal);

impl Reservations {
    fn any(&self) -> bool {
        self.0.get() != 0
    }

    fn admit(&self) -> bool {
        !self.any() || FORKING.get() || clock::now().0 > OVERDUE_AT.load(SeqCst)
    }

    #[cold]
    fn wait(&self) {
        catch_up();
        while !self.admit() {
            self.0.wait(POLL, |forks| forks == 0);
        }
    }
}

/// A mutex that a child never inherits from a thread that it lacks.
pub struct ForkMutex<T> {
    mutex: UnsafeCell<Mutex<T>>,
    reservations: Reservations,
    /// A thread has come in while another was forking.
    disturbed: AtomicBool,
    /// It was inside at the fork that made this process.
    torn: AtomicBool,
}

// SAFETY: the cell is written only by `inherit`, when there is no other thread.
unsafe impl<T: Send> Sync for ForkMutex<T> {}

impl<T> ForkMutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            mutex: UnsafeCell::new(Mutex::new(value)),
            reservations: Reservations(Signal::new()),
            disturbed: AtomicBool::new(false),
            torn: AtomicBool::new(false),
        }
    }

    fn mutex(&self) -> &Mutex<T> {
        // SAFETY: see `Sync`.
        unsafe { &*self.mutex.get() }
    }

    /// If the value is torn this unwinds, silently, to the hook or the export that is under way.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            if self.reservations.any() {
                self.reservations.wait();
            }
            if self.torn.load(SeqCst) {
                std::panic::resume_unwind(Box::new("torn by a fork"));
            }
            let guard = super::lock(self.mutex());
            if !self.reservations.any() {
                return guard;
            }
            if self.reservations.admit() {
                self.disturbed.fetch_or(self.reservations.0.get() > FORKING.get().into(), SeqCst);
                return guard;
            }
        }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let guard = match self.mutex().try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        (!self.reservations.any() && !self.torn.load(SeqCst)).then_some(guard)
    }
}

impl<T: Send> HeldAcrossFork for ForkMutex<T> {
    fn hold(&self) {
        let _free = super::lock(self.mutex());
        if self.reservations.0.raise() == 1 {
            self.disturbed.store(false, SeqCst);
        }
    }

    fn release(&self) {
        self.reservations.0.lower();
    }

    unsafe fn inherit(&self) -> bool {
        self.reservations.0.set(0);
        // A thread that finds the lock reserved has it for a moment too, and touches nothing.
        if matches!(self.mutex().try_lock(), Err(TryLockError::WouldBlock)) {
            self.torn.fetch_or(self.disturbed.load(SeqCst), SeqCst);
            let place = self.mutex.get();
            // SAFETY: the guard belongs to a thread that does not exist here. The value is moved and not looked at.
            unsafe { place.write(Mutex::new(place.read().into_inner().unwrap_or_else(PoisonError::into_inner))) };
        }
        !self.torn.load(SeqCst)
    }
}

/// Keeps `fork` out of code that takes a lock which is not ours, and which a child would inherit locked.
pub struct ForkGate {
    inside: AtomicU32,
    reservations: Reservations,
}

impl ForkGate {
    pub const fn new() -> Self {
        Self { inside: AtomicU32::new(0), reservations: Reservations(Signal::new()) }
    }

    /// Any number of threads can be inside. `work` must not come here again.
    pub fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Inside<'a>(&'a AtomicU32);
        impl Drop for Inside<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        loop {
            if self.reservations.any() {
                self.reservations.wait();
            }
            self.inside.fetch_add(1, SeqCst);
            let _inside = Inside(&self.inside);
            std::sync::atomic::fence(SeqCst);
            if self.reservations.admit() {
                return work();
            }
        }
    }
}

impl HeldAcrossFork for ForkGate {
    fn hold(&self) {
        self.reservations.0.raise();
        std::sync::atomic::fence(SeqCst);
        while self.inside.load(SeqCst) != 0 {
            nap(Duration::from_micros(20));
        }
    }

    fn release(&self) {
        self.reservations.0.lower();
    }

    unsafe fn inherit(&self) -> bool {
        self.reservations.0.set(0);
        self.inside.store(0, SeqCst);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a child finds if a thread that it lacks had the mutex.
    fn inherited_locked(lock: &ForkMutex<u8>, guard: MutexGuard<u8>) -> bool {
        std::mem::forget(guard);
        // SAFETY: no other thread has this lock.
        unsafe { lock.inherit() }
    }

    #[test]
    fn a_thread_that_only_looked_leaves_the_value_usable() {
        let lock = ForkMutex::new(7);
        lock.hold();
        assert!(lock.try_lock().is_none());
        assert!(inherited_locked(&lock, lock.mutex().lock().unwrap()));
        assert_eq!(*lock.lock(), 7);
    }

    #[test]
    fn a_thread_that_came_in_during_an_overdue_fork_makes_it_unusable() {
        let lock = ForkMutex::new(7);
        lock.hold();
        assert!(!inherited_locked(&lock, lock.lock()));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| *lock.lock())).is_err());
    }
}
