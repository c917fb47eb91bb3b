//! Goes through the processes of the trace that the user named, which may be a file or a folder.

use std::io;
use std::path::{Path, PathBuf};

use super::Result;
use crate::event::Device;
use crate::import::{self, Filter, Trace};

/// The flags that narrow a trace. A command takes them with `#[command(flatten)]`.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Leave out what began earlier than this after a process's first event, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Leave out what began this late or later
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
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

fn nanoseconds(text: &str) -> Result<u64> {
    let duration = humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 1.5s or 20ms"))?;
    Ok(duration.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl Filters {
    /// Applies all but `--pid` and `--rank`.
    pub fn narrow(&self, trace: Trace) -> io::Result<Trace> {
        let devices = self.device.iter().copied().map(Device).collect();
        trace.filtered(&Filter { from_ns: self.from, to_ns: self.to, devices, range: self.range.clone() })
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
                let passes =
                    |wanted: &[u32], it: Option<u32>| wanted.is_empty() || it.is_some_and(|it| wanted.contains(&it));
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

/// In a folder, a file that cannot be read costs a warning, as long as another can.
pub fn each_process<T>(path: &Path, mut read: impl FnMut(Trace) -> io::Result<T>) -> Result<Read<T>> {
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
