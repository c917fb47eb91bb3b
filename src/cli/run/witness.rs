//! Tells a signal that was sent to `gputap run` alone from one that was sent to its whole process group.
//!
//! The command is in that group, so forwarding the second kind would deliver it twice, and many programs take a second
//! interrupt as an order to quit without saving. The kernel does not say which kind a signal was. So an idle process
//! waits in the group with those signals blocked, and is asked whether it got the same one.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::cli::Result;

pub const COMMAND: &str = "signal-witness";

/// Slurm and systemd signal a job's processes one after another.
const GRACE: Duration = Duration::from_millis(20);

pub struct Witness(Child);

impl Witness {
    /// Call it with the signals blocked: the process inherits that.
    pub fn start() -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        // Under another name, so that `pkill gputap` does not look like a signal to the group.
        command.arg0("-").arg(COMMAND).env_remove("LD_PRELOAD");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    /// Whether the witness got this signal too, or nothing if it has gone.
    pub fn got(&mut self, signal: Signal) -> Option<bool> {
        std::thread::sleep(GRACE);
        let mut answer = [0];
        self.0.stdin.as_mut()?.write_all(&[signal as u8]).ok()?;
        self.0.stdout.as_mut()?.read_exact(&mut answer).ok()?;
        Some(answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The witness's side: a signal's number comes in, and whether it was pending goes out.
pub fn main() -> Result {
    let answer = |number: io::Result<u8>| -> io::Result<()> {
        let signal = Signal::try_from(i32::from(number?))?;
        let pending = SignalFd::with_flags(&signal.into(), SfdFlags::SFD_NONBLOCK)?.read_signal()?.is_some();
        io::stdout().write_all(&[pending.into()]).and_then(|()| io::stdout().flush())
    };
    io::stdin().lock().bytes().try_for_each(answer).map_err(|error| error.to_string())
}
