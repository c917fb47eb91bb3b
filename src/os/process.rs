//! This process: who it is, and what happens when it exits.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;

use super::job::Job;
use super::thread::{self, ExitHook};
use crate::event::Identity;

/// Arguments past this are left out of the trace.
const MAX_COMMAND_BYTES: usize = 4096;

/// Everything that the kernel says of this process, with its place in a job.
pub fn identity(job: &Job) -> Identity {
    let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()).unwrap_or_default();
    let mut command = fs::read("/proc/self/cmdline").unwrap_or_default();
    command.truncate(MAX_COMMAND_BYTES);
    Identity {
        host: host_name(),
        pid: std::process::id(),
        parent_pid: std::os::unix::process::parent_id(),
        boot_id: text("/proc/sys/kernel/random/boot_id"),
        pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
        start_time: Stat::of("self").map_or(0, |stat| stat.start_time),
        command: String::from_utf8_lossy(&command).split_terminator('\0').map(str::to_owned).collect(),
        wall_offset_ns: super::clock::wall_offset_ns(),
        rank: job.rank,
        world_size: job.world_size,
        job: job.name.clone(),
        run_id: job.run_id.clone(),
        ..Identity::default()
    }
}

/// The user whose files this process makes.
pub fn user() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// `<host>-<pid>`, fit to be a file's name.
pub fn file_stem() -> String {
    let host = host_name().replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter), "_");
    format!("{host}-{}", std::process::id())
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Runs `handler` at exit, before the destructors of everything that is loaded by now.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(run: extern "C" fn(extern "C" fn()), argument: extern "C" fn(), library: usize) -> i32;
    }
    extern "C" fn run(handler: extern "C" fn()) {
        // Any other process lacks the threads that a handler would wait for.
        if super::fork::is_our_process() {
            handler();
        }
    }
    // SAFETY: the library is never unloaded, so both functions stay valid.
    unsafe { __cxa_atexit(run, handler, 0) };
}

/// It takes no descriptor, of which the host may have none left.
fn thread_count() -> Option<u64> {
    fs::metadata("/proc/self/task").ok()?.nlink().checked_sub(2).filter(|&threads| threads > 0)
}

/// A process whose main thread calls `pthread_exit` ends with its last thread, and ours must not keep it alive. Call
/// this on the main thread, also in a forked child.
pub fn end_with_the_hosts_threads() {
    static AT_MAIN_THREADS_EXIT: ExitHook = ExitHook::new(watch);
    extern "C" fn watch(_: *mut std::ffi::c_void) {
        if crate::demand::now().any() || thread::OURS.load(Ordering::Acquire) > 0 {
            // This thread shares the host's descriptors, as the writer does not, so `exit` can flush the host's output.
            let _ = thread::spawn(c"gputap-exit", || {
                // The main thread is counted until the end. Without /proc there is no telling, and we never exit.
                while thread_count().is_none_or(|threads| threads as i32 > 1 + thread::OURS.load(Ordering::Acquire)) {
                    std::thread::sleep(std::time::Duration::from_millis(100));
                }
                std::process::exit(0);
            });
        }
    }
    if thread::id().0 == std::process::id() {
        AT_MAIN_THREADS_EXIT.arm();
    }
}

/// A few fields of /proc/PID/stat.
pub struct Stat {
    pub state: u8,
    pub threads: u64,
    pub start_time: u64,
}

impl Stat {
    /// `process` is a pid, or "self".
    pub fn of(process: impl std::fmt::Display) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{process}/stat")).ok()?))
    }

    pub fn parse(text: &str) -> Option<Self> {
        // They come after the program's name, which may hold anything.
        let fields: Vec<_> = text.rsplit(')').next()?.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse().ok();
        Some(Self { state: *fields.first()?.as_bytes().first()?, threads: number(17)?, start_time: number(19)? })
    }
}
