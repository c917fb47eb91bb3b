//! Runs a command as if nothing stood between it and its caller: signals go in, and its way of ending comes out.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::sync::Arc;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::process::{WaitOptions, waitpid};

use super::witness::Witness;
use crate::cli::terminal::say;

/// What one process sends to another. The job-control signals keep their default, so that we stop with the command.
const FORWARDED: [Signal; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Exited(u8),
    Killed(i32),
    /// With the status that a shell would give.
    NeverStarted(u8),
}

impl Ended {
    /// Ends this process in the same way.
    pub fn imitate(self) -> ExitCode {
        match self {
            Ended::Exited(status) | Ended::NeverStarted(status) => status.into(),
            Ended::Killed(signal) => {
                // Our core dump would overwrite the command's.
                let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0).and(nix::sys::prctl::set_dumpable(false));
                let _ = signal_hook::low_level::emulate_default_handler(signal);
                let _ = signal_hook::low_level::raise(signal);
                (128 + signal as u8).into()
            }
        }
    }
}

/// Runs the command to its end. The forwarded signals stay blocked, so that a second Ctrl-C cannot cost the trace.
/// A thread that `started` spawns has them blocked too.
pub fn run(
    command: &[OsString],
    environment: &BTreeMap<OsString, OsString>,
    started: impl FnOnce(u32),
) -> io::Result<Ended> {
    // If our caller ignores SIGCHLD, then without a handler the kernel discards the command's status.
    signal_hook::flag::register(SIGCHLD as i32, Arc::default())?;
    let watched: SigSet = FORWARDED.into_iter().chain([SIGCHLD]).collect();
    let callers_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
    let child = match spawn(command, environment, &callers_mask) {
        Ok(child) => child,
        Err(error) => {
            let (why, status) = if error == Errno::ENOENT { ("command not found", 127) } else { (error.desc(), 126) };
            say(format_args!("cannot run {}: {why}", command[0].display()));
            return Ok(Ended::NeverStarted(status));
        }
    };
    let mut witness = Witness::start();
    started(child.as_raw() as u32);
    loop {
        let received = match signals.read_signal() {
            Ok(Some(received)) => received,
            Ok(None) | Err(Errno::EINTR) => continue,
            Err(error) => return Err(error.into()),
        };
        let signal = Signal::try_from(received.ssi_signo as i32)?;
        if signal == SIGCHLD {
            match ending_of(child)? {
                Some(ended) => return Ok(ended),
                None => continue,
            }
        }
        let from_terminal = received.ssi_code == libc::SI_KERNEL && signal != SIGHUP;
        let to_group = witness.as_mut().and_then(|witness| witness.got(signal)).unwrap_or(from_terminal);
        let has_it = to_group && getpgid(Some(child)) == Ok(getpgrp());
        if !has_it && received.ssi_pid != child.as_raw() as u32 {
            let _ = kill(child, signal);
        }
    }
}

/// By rustix, since nix cannot report a death by a real-time signal.
fn ending_of(child: Pid) -> io::Result<Option<Ended>> {
    let waited = waitpid(rustix::process::Pid::from_raw(child.as_raw()), WaitOptions::NOHANG)?;
    Ok(waited.and_then(|(_, status)| {
        status.exit_status().map(|code| Ended::Exited(code as u8)).or(status.terminating_signal().map(Ended::Killed))
    }))
}

fn spawn(command: &[OsString], environment: &BTreeMap<OsString, OsString>, mask: &SigSet) -> nix::Result<Pid> {
    let c_string = |text: &OsStr| CString::new(text.as_bytes()).map_err(|_| Errno::EINVAL);
    let mut words = command.iter().map(|word| c_string(word)).collect::<nix::Result<Vec<_>>>()?;
    let variables = environment.iter().map(|(name, value)| c_string(&[&**name, value].join(OsStr::new("="))));
    let variables = variables.collect::<nix::Result<Vec<_>>>()?;
    let (mut attributes, actions) = (PosixSpawnAttr::init()?, PosixSpawnFileActions::init()?);
    attributes.set_sigmask(mask)?;
    // Rust's runtime ignores SIGPIPE, and the command would inherit that.
    attributes.set_sigdefault(&SIGPIPE.into())?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
    match posix_spawnp(&words[0], &actions, &attributes, &words, &variables) {
        // A shell runs a script that has no `#!` line, and refuses a binary for another processor.
        Err(Errno::ENOEXEC) => {
            words.splice(..0, [c"/bin/sh", c"-c", c"exec \"$0\" \"$@\""].map(CString::from));
            posix_spawnp(&words[0], &actions, &attributes, &words, &variables)
        }
        spawned => spawned,
    }
}
