//! Threads that the host does not notice, and ways to wait that survive `fork` and `exit`.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use once_cell::race::OnceNonZeroUsize;

use crate::event::Thread;

thread_local!(static ID: Cell<u32> = const { Cell::new(0) });

#[inline(always)]
pub fn id() -> Thread {
    if ID.get() == 0 {
        refresh_id();
    }
    Thread(ID.get())
}

/// The same, for a thread that has asked before.
#[inline(always)]
pub fn known_id() -> Thread {
    Thread(ID.get())
}

/// The thread that forked has a new id in the child.
#[cold]
pub fn refresh_id() {
    // SAFETY: the call has no arguments and cannot fail.
    ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
}

/// The name that the calling thread has in `top`.
pub fn name() -> String {
    let mut name = [0u8; 17];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// How many of the process's threads are ours. For a moment it can be too low, or below zero.
pub static OURS: AtomicI32 = AtomicI32::new(0);

/// Our threads run listeners, and the host may have made the default for new threads tiny.
const MIN_STACK_BYTES: usize = 2 << 20;

/// Starts a detached thread with every signal blocked. Unlike `std::thread` it reads no environment variable and leaves
/// nothing in the calling thread's storage, so it works from destructors and from `atexit`.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    type Start = (&'static CStr, Box<dyn FnOnce() + Send>);
    extern "C" fn start(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box, and the name is a C string.
        let work = unsafe {
            let (name, work) = *Box::from_raw(argument.cast::<Start>());
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            work
        };
        let _ = catch_unwind(AssertUnwindSafe(work));
        OURS.fetch_sub(1, Ordering::AcqRel);
        ptr::null_mut()
    }
    let argument = Box::into_raw(Box::<Start>::new((name, Box::new(work))));
    // SAFETY: the handle has a place. The new thread owns `argument`, or else we take it back.
    unsafe {
        let (mut thread, mut attributes, mut stack_bytes) = (mem::zeroed(), mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_getstacksize(&attributes, &mut stack_bytes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_bytes.max(MIN_STACK_BYTES));
        let code = without_signals(|| libc::pthread_create(&mut thread, &attributes, start, argument.cast()));
        libc::pthread_attr_destroy(&mut attributes);
        if code != 0 {
            drop(Box::from_raw(argument));
            return Err(io::Error::from_raw_os_error(code));
        }
        OURS.fetch_add(1, Ordering::AcqRel);
        libc::pthread_detach(thread);
    }
    Ok(())
}

/// Runs `work` on a thread with descriptors of its own, and gives up on it after `limit`. That is how a traced call
/// reaches the filesystem, which may stall, in a host that may be closing its descriptors or have none left.
/// A result that comes too late goes to `late`.
pub fn with_files<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
    late: impl FnOnce(T) + Send + 'static,
) -> io::Result<T> {
    // Whoever comes second finds something in the slot.
    let ours = Arc::new((Mutex::new(None), Signal::new()));
    let theirs = ours.clone();
    spawn(c"gputap-files", move || {
        super::file::use_private_descriptors();
        let (result, (slot, done)) = (work(), &*theirs);
        let mut slot = super::lock(slot);
        match (slot.is_some(), result) {
            (true, result) => result.map_or((), late),
            (false, result) => *slot = Some(result),
        }
        done.set(1);
    })?;
    let (slot, done) = &*ours;
    done.wait(limit, |done| done == 1);
    let timed_out = || Err(io::Error::other(format!("it gave no answer for {} seconds", limit.as_secs())));
    super::lock(slot).replace(timed_out()).unwrap_or_else(timed_out)
}

/// Sleeps. Unlike `std::thread::sleep` it is no cancellation point.
pub fn nap(time: Duration) {
    Signal::new().wait(time, |_| false);
}

/// Runs `work` on a host's thread, which a `pthread_cancel` must not unwind through our frames: that would abort.
pub fn uncancelled<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: i32, before: &mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    struct Restore(i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            pthread_setcancelstate(self.0, &mut 0);
        }
    }
    let mut restore = Restore(0);
    pthread_setcancelstate(DISABLE, &mut restore.0);
    work()
}

/// Runs `work` with every signal blocked, as it then is in any thread that `work` starts.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: every pointer is to a local of the right type.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// Runs `work` on a host's thread so that its writes fail with an error where they would raise SIGPIPE or SIGXFSZ.
pub fn without_write_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: every pointer is to a local of the right type.
    unsafe {
        let (mut ours, mut before, mut pending) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut ours);
        libc::sigpending(&mut pending);
        for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
            if libc::sigismember(&pending, signal) == 0 {
                libc::sigaddset(&mut ours, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &ours, &mut before);
        let result = uncancelled(work);
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        uncancelled(|| while libc::sigtimedwait(&ours, ptr::null_mut(), &at_once) > 0 {});
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// Calls a function when a thread ends. A `thread_local!` with `Drop` would abort if `atexit` touched it afterwards.
pub struct ExitHook {
    key: OnceNonZeroUsize,
    handler: extern "C" fn(*mut c_void),
}

impl ExitHook {
    pub const fn new(handler: extern "C" fn(*mut c_void)) -> Self {
        Self { key: OnceNonZeroUsize::new(), handler }
    }

    /// Asks for one call on this thread. Asking again from another destructor brings another.
    pub fn arm(&self) {
        let key = self.key.get_or_try_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable, and the handler stays valid because the library is never unloaded.
            let made = unsafe { libc::pthread_key_create(&mut key, Some(self.handler)) } == 0;
            std::num::NonZeroUsize::new(key as usize + 1).filter(|_| made).ok_or(())
        });
        if let Ok(key) = key {
            // SAFETY: the key exists, and the value is never read.
            unsafe { libc::pthread_setspecific(key.get() as libc::pthread_key_t - 1, ptr::dangling()) };
        }
    }
}

/// Declares `fn $name(|state: &mut $type| ...)`, which lends a value that each thread makes at first use and drops
/// when it ends. Unlike `thread_local!` it works in `atexit` and in other destructors. A nested use gets a fresh value.
macro_rules! per_thread {
    ($(#[$doc:meta])* fn $name:ident($type:ty)) => {
        $(#[$doc])*
        #[inline(always)]
        fn $name<R>(work: impl FnOnce(&mut $type) -> R) -> R {
            use std::{cell::Cell, mem::ManuallyDrop};
            thread_local!(static VALUE: ManuallyDrop<Cell<Option<Box<$type>>>> = const { ManuallyDrop::new(Cell::new(None)) });
            static AT_EXIT: $crate::os::thread::ExitHook = $crate::os::thread::ExitHook::new(release);
            extern "C" fn release(_: *mut std::ffi::c_void) {
                VALUE.with(|value| value.take());
            }
            #[cold]
            fn first() -> Box<$type> {
                AT_EXIT.arm();
                // A thread's first hash map asks the kernel for its keys, which is a cancellation point.
                $crate::os::thread::uncancelled(Box::default)
            }
            let mut value = VALUE.with(|value| value.take()).unwrap_or_else(first);
            let result = work(&mut value);
            VALUE.with(|slot| slot.set(Some(value)));
            result
        }
    };
}
pub(crate) use per_thread;

/// A number that threads can wait on.
#[derive(Debug, Default)]
pub struct Signal(AtomicU32);

impl Signal {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    pub fn set(&self, value: u32) {
        self.0.store(value, Ordering::Release);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    /// Adds one and returns the new value.
    pub fn raise(&self) -> u32 {
        let value = self.0.fetch_add(1, Ordering::AcqRel).wrapping_add(1);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
        value
    }

    pub fn lower(&self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    /// Waits until `done` accepts the number. Returns false if `limit` passed first.
    pub fn wait(&self, limit: Duration, done: impl Fn(u32) -> bool) -> bool {
        let start = Instant::now();
        loop {
            let value = self.get();
            if done(value) {
                return true;
            }
            let Some(left) = limit.checked_sub(start.elapsed()) else { return false };
            let left = libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() };
            self.futex(libc::FUTEX_WAIT, value, &left);
        }
    }

    fn futex(&self, operation: i32, value: u32, limit: *const libc::timespec) {
        // SAFETY: the word is ours, and `limit` is null or a live local of the caller.
        super::keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, limit)
        });
    }
}
