//! Runs a process that may hang or crash, and keeps what it said until then.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

/// `cuInit` takes a few seconds for each GPU where the driver is not kept loaded.
pub const LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);
/// How long its last lines may take. A process that it started can keep the pipe open.
const GRACE: Duration = Duration::from_millis(500);

pub struct Watched {
    pub lines: Vec<String>,
    /// What happened instead of a clean exit, to follow "it".
    pub mishap: Option<String>,
}

pub fn watch(command: &mut Command, limit: Duration) -> Watched {
    let mut child = match command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn() {
        Ok(child) => child,
        Err(error) => return Watched { lines: Vec::new(), mishap: Some(format!("could not be started: {error}")) },
    };
    let (sender, receiver) = mpsc::channel();
    let pieces = child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n'));
    thread::spawn(move || pieces.map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let deadline = Instant::now() + limit;
    let mishap = loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => thread::sleep(POLL),
            Ok(None) => {
                // A process that is stuck in the kernel's driver outlives even this, so it is not waited for.
                let _ = child.kill();
                break Some(format!("did not answer within {} seconds", limit.as_secs()));
            }
            Ok(Some(status)) => match status.signal().and_then(|number| Signal::try_from(number).ok()) {
                Some(signal) => break Some(format!("crashed with {signal}")),
                None => break (!status.success()).then(|| format!("ended with {status}")),
            },
            Err(error) => break Some(format!("could not be watched: {error}")),
        }
    };
    let deadline = Instant::now() + GRACE;
    let lines = std::iter::from_fn(|| receiver.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok());
    Watched { lines: lines.map(|line| String::from_utf8_lossy(&line).into()).collect(), mishap }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_hangs_is_given_up_and_its_words_are_kept() {
        let watched = watch(Command::new("sh").args(["-c", "echo first; exec sleep 600"]), Duration::from_secs(2));
        assert_eq!(watched.lines, ["first"]);
        assert_eq!(watched.mishap.as_deref(), Some("did not answer within 2 seconds"));
    }
}
