//! This process: who it is, and what happens when it exits.

use std::os::unix::fs::MetadataExt;
use std::{env, fs};

use crate::event::Identity;

/// Arguments past this are left out of the trace.
const MAX_COMMAND_BYTES: usize = 4096;

/// Where launchers put the rank: torchrun, Open MPI, MPICH, PMIx and Slurm.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// What the environment says of this process. Reading it races with `setenv`, so it is not for our own threads.
pub fn rank_and_run() -> (Option<u32>, String) {
    let rank = RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.trim().parse().ok());
    (rank, env::var("GPUTAP_RUN_ID").unwrap_or_default())
}

/// Everything that the kernel says of this process.
pub fn identity() -> Identity {
    let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()).unwrap_or_default();
    let mut command = fs::read("/proc/self/cmdline").unwrap_or_default();
    command.truncate(MAX_COMMAND_BYTES);
    // The program's name comes in parentheses and may hold anything. The start time is the 20th field after it.
    let start_time =
        text("/proc/self/stat").rsplit(')').next().and_then(|s| s.split_whitespace().nth(19)?.parse().ok());
    Identity {
        host: host_name(),
        pid: std::process::id(),
        parent_pid: std::os::unix::process::parent_id(),
        boot_id: text("/proc/sys/kernel/random/boot_id"),
        pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
        start_time: start_time.unwrap_or(0),
        command: String::from_utf8_lossy(&command).split_terminator('\0').map(str::to_owned).collect(),
        wall_offset_ns: super::clock::wall_offset_ns(),
        ..Identity::default()
    }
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
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::atexit(handler) };
}
