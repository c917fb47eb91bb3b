//! The commands for a job that is running: `top`, `metrics`, `pause`, `resume` and `time`.

pub mod control;
pub mod metrics;
mod table;
pub mod top;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::input::cannot_read;
use super::{Result, duration};
use crate::analysis::live::{Figures, Watcher, find};
use crate::format::reader::tail::Tail;
use crate::format::traces_at;

/// How often a command looks again while it waits.
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Look {
    processes: Vec<Figures>,
    warnings: Vec<String>,
}

/// With no trace, it looks at this machine's processes.
fn look(watcher: &mut Watcher, trace: Option<&Path>) -> Result<Look> {
    let files = match trace {
        Some(trace) => traces_at(trace).map_err(|error| cannot_read(trace, &error))?,
        None => find::on_this_machine(),
    };
    let (mut tails, mut warnings) = (Vec::new(), Vec::new());
    for file in files {
        match Tail::read(&file) {
            Ok(tail) => tails.push(tail),
            Err(error) if trace == Some(&file) => return Err(cannot_read(&file, &error)),
            Err(error) => warnings.push(format!("skipped {}: {error}", file.display())),
        }
    }
    Ok(Look { processes: watcher.look(tails), warnings })
}

impl Look {
    fn of_some(self, trace: &Path) -> Result<Self> {
        let hint = "a process makes its file at its first launch, copy, wait or allocation, and folders inside it are not searched";
        match (self.processes.is_empty(), self.warnings.first()) {
            (true, why) => Err(format!("{} holds no gputap trace: {}", trace.display(), why.map_or(hint, |why| why))),
            (false, _) => Ok(self),
        }
    }
}

fn interval(text: &str) -> Result<Duration> {
    duration::within(text, POLL..=Duration::from_secs(3600))
}

/// Puts off the signals that end a command, so that it can take its files away first.
struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    fn catch() -> Self {
        let caught = Arc::<AtomicUsize>::default();
        // Under nohup, a hang-up stays ignored.
        let ignored = std::fs::read_to_string("/proc/self/status").ok().and_then(|status| {
            u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
        });
        for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|it| ignored.unwrap_or(0) >> (it - 1) & 1 == 0) {
            let _ = signal_hook::flag::register_usize(signal, caught.clone(), signal as usize);
        }
        Self(caught)
    }

    /// Returns false if a signal has come.
    fn sleep(&self, time: Duration) -> bool {
        let start = Instant::now();
        while self.0.load(SeqCst) == 0 && start.elapsed() < time {
            std::thread::sleep(POLL.min(time.saturating_sub(start.elapsed())));
        }
        self.0.load(SeqCst) == 0
    }

    /// Dies of the signal, if one has come.
    fn obey(&self) {
        if let signal @ 1.. = self.0.load(SeqCst) {
            let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
        }
    }
}
