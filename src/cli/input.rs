//! Goes through the processes of the trace that the user named, which may be a file or a folder.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Result, duration};
use crate::event::Device;
use crate::import::{self, Filter, Trace};

/// The flags that narrow a trace. A command takes them with `#[command(flatten)]`.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Leave out what began earlier than this after a process's first event, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = duration::any)]
    from: Option<Duration>,
    /// Leave out what began this late or later
    #[arg(long, value_name = "TIME", value_parser = duration::any)]
    to: Option<Duration>,
    /// Keep only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Keep only these ranks
    #[arg(long, value_delimiter = ',')]
    rank: Vec<u32>,
    /// Keep only these devices
    #[arg(long, value_name = "INDEX", value_delimiter = ',')]
    device: Vec<u16>,
    /// Keep only the calls made inside ranges of this name, and their work. * stands for any text
    #[arg(long, value_name = "NAME")]
    range: Option<String>,
}

/// Whether a `--pid` or a `--rank` lets a process through.
pub fn passes(wanted: &[u32], number: Option<u32>) -> bool {
    wanted.is_empty() || number.is_some_and(|number| wanted.contains(&number))
}

impl Filters {
    /// Applies all but `--pid` and `--rank`.
    pub fn narrow(&self, trace: Trace) -> io::Result<Trace> {
        let devices = self.device.iter().copied().map(Device).collect();
        let [from_ns, to_ns] = [self.from, self.to].map(|time| time.map(duration::nanoseconds));
        trace.filtered(&Filter { from_ns, to_ns, devices, range: self.range.clone() })
    }

    /// As [`each_process`], for the processes that pass, each of them narrowed.
    pub fn each_process<T>(&self, path: &Path, mut read: impl FnMut(Trace) -> io::Result<T>) -> Result<Read<T>> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err("--from must be earlier than --to".into());
        }
        let mut others = Vec::new();
        let Read { processes, warnings, unreadable } = each_process(path, |trace| {
            if !self.pid.is_empty() || !self.rank.is_empty() {
                let mut identity = trace.identity()?;
                if identity.rank.is_none() && !self.rank.is_empty() {
                    // A communicator may tell it.
                    identity = trace.replay(|_, _| {})?.identity;
                }
                if !passes(&self.pid, Some(identity.pid)) || !passes(&self.rank, identity.rank) {
                    let rank = identity.rank.map_or(String::new(), |rank| format!(" (rank {rank})"));
                    others.push(format!("{}{rank}", identity.pid));
                    return Ok(None);
                }
            }
            read(self.narrow(trace)?).map(Some)
        })?;
        let processes: Vec<_> = processes.into_iter().filter_map(|(file, read)| Some((file, read?))).collect();
        if processes.is_empty() {
            return Err(format!("no process of {} passes the filters; it has {}", path.display(), others.join(", ")));
        }
        let wants_all = self.pid.is_empty() && self.rank.is_empty();
        Ok(Read { processes, warnings, unreadable: if wants_all { unreadable } else { 0 } })
    }
}

/// What `read` made of each process, and what was passed over.
pub struct Read<T> {
    pub processes: Vec<(PathBuf, T)>,
    pub warnings: Vec<String>,
    /// How many files that may hold a wanted process could not be read.
    pub unreadable: usize,
}

pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

/// For the commands that read gputap's own files alone.
pub fn no_recording(path: &Path) -> String {
    format!("{} holds no file of gputap's; name the folder that the job records into", path.display())
}

/// In a folder, a file that cannot be read costs a warning, as long as another can.
fn each_process<T>(path: &Path, mut read: impl FnMut(Trace) -> io::Result<T>) -> Result<Read<T>> {
    let mut read = |file: &Path| Trace::open(file).and_then(&mut read);
    if !path.is_dir() {
        let process = read(path).map_err(|error| cannot_read(path, &error))?;
        return Ok(Read { processes: vec![(path.into(), process)], warnings: Vec::new(), unreadable: 0 });
    }
    let import::Found { files, mut warnings, mut unreadable } =
        import::find(path).map_err(|error| cannot_read(path, &error))?;
    let mut processes = Vec::new();
    for file in files {
        match read(&file) {
            Ok(process) => processes.push((file, process)),
            Err(error) if import::is_bystander(&file, &error) => {}
            Err(error) => {
                unreadable += 1;
                warnings.push(format!("skipped {}: {error}", file.display()));
            }
        }
    }
    if processes.is_empty() {
        let hint = "a program that never uses CUDA leaves none, and folders inside it are not searched";
        let why = if warnings.is_empty() { hint.into() } else { warnings.join("; ") };
        return Err(format!("{} holds no trace: {why}", path.display()));
    }
    Ok(Read { processes, warnings, unreadable })
}
