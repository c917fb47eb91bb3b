//! `gputap report`: summarizes each process of a trace, for people or as JSON.

pub(super) mod answer;
pub(super) mod json;
mod ranks;
pub(super) mod table;
mod text;
pub(super) mod window;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use self::text::title;
use super::input::Filters;
use super::{Result, terminal};
use crate::analysis::ranks::{Job, Member};
use crate::analysis::{self, Summary};
use crate::event::{Direction, Ending, Process};
use crate::import::Counting;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON, with every row and whole names
    #[arg(long)]
    pub json: bool,
    /// A trace folder or file, from gputap, PyTorch's profiler, TensorFlow or JAX
    pub trace: PathBuf,
    #[command(flatten)]
    pub filters: Filters,
}

struct Report {
    /// Run by run, oldest first, and in each by rank.
    processes: Vec<Entry>,
    /// Each with its run.
    jobs: Vec<(usize, Job)>,
    warnings: Vec<String>,
}

struct Entry {
    file: PathBuf,
    imported: bool,
    /// The same for the processes of one run.
    run: usize,
    summary: Summary,
}

pub fn main(arguments: &Arguments) -> Result {
    let report = Report::of(&arguments.trace, &arguments.filters)?;
    terminal::print(|out| if arguments.json { json::write(out, &report) } else { text::write(out, &report) })
}

pub fn jobs(path: &Path, filters: &Filters) -> Result<Vec<Job>> {
    Ok(Report::of(path, filters)?.jobs.into_iter().map(|(_, job)| job).collect())
}

impl Report {
    fn of(path: &Path, filters: &Filters) -> Result<Self> {
        let mut processes = Vec::<Entry>::new();
        let read = filters.each_process(path, |trace| {
            let (imported, summary) = (trace.counting() == Counting::DeviceRecords, analysis::summarize(&trace)?);
            processes.push(Entry { file: PathBuf::new(), imported, run: 0, summary });
            let count = processes.len();
            let thinned = if count.is_power_of_two() { 0 } else { count - 1 };
            processes[thinned..].iter_mut().for_each(|entry| entry.summary.part.thin(count.next_power_of_two()));
            Ok(())
        })?;
        let runs = analysis::ranks::runs(&processes.iter().map(Entry::member).collect::<Vec<_>>());
        let mut run_starts = HashMap::new();
        for ((entry, (file, ())), run) in processes.iter_mut().zip(read.processes).zip(runs) {
            (entry.file, entry.run) = (file, run);
            let start = run_starts.entry(run).or_insert(i128::MAX);
            *start = entry.summary.started_ns().min(*start);
        }
        processes.sort_by_cached_key(|entry| {
            let rank = entry.summary.process.identity.rank;
            (run_starts[&entry.run], entry.run, rank.is_none(), rank, entry.summary.started_ns())
        });
        let jobs = processes.chunk_by(|one, next| one.run == next.run).flat_map(|run| {
            let jobs = analysis::ranks::jobs(&run.iter().map(Entry::member).collect::<Vec<_>>());
            jobs.into_iter().map(|job| (run[0].run, job))
        });
        let mut report = Self { jobs: jobs.collect(), processes, warnings: read.warnings };
        if let runs @ 2.. = run_starts.len() {
            report.warnings.push(format!("this folder holds {runs} runs, which are listed oldest first"));
        }
        Ok(report)
    }

    fn simulated(&self) -> bool {
        self.processes.iter().any(|entry| entry.summary.process.simulated)
    }
}

impl Entry {
    fn member(&self) -> Member<'_> {
        Member { process: &self.summary.process, part: &self.summary.part, imported: self.imported }
    }

    /// Each device-timing mode in turn, with the reason for it.
    fn timing(&self) -> Vec<(&'static str, &str)> {
        let Summary { process, devices, .. } = &self.summary;
        match (&process.timing[..], devices.iter().any(|device| device.usage.is_some())) {
            ([], _) if self.imported => vec![("imported", "as the profiler that wrote the file measured")],
            ([], true) => vec![("reported", "the program reported its own device times")],
            ([], false) => vec![("off", "the trace holds host calls alone")],
            (changes, _) => changes.iter().map(|change| (change.mode.name(), &*change.reason)).collect(),
        }
    }
}

/// How the process ended, as a key and as a sentence.
fn ending(process: &Process) -> (&'static str, &'static str) {
    match process.ending {
        Ending::Finished => ("finished", "normally"),
        Ending::Recovered => ("abrupt", "abruptly (a signal, _exit or exec); its last events were recovered"),
        Ending::CutOff => ("cut_off", "unknown: the trace stops short, so its last second or so may be missing"),
        Ending::Running => ("running", "not yet: it is still running"),
        Ending::Snapshot => ("snapshot", "not yet: this is a snapshot of a process that was running"),
    }
}

/// A direction as a key and in words.
fn direction(direction: Direction) -> (&'static str, &'static str) {
    match direction {
        Direction::HostToDevice => ("h2d", "host to device"),
        Direction::DeviceToHost => ("d2h", "device to host"),
        Direction::DeviceToDevice | Direction::Peer => ("d2d", "device to device"),
        Direction::HostToHost => ("h2h", "host to host"),
        Direction::Unknown => ("unknown", "unknown direction"),
    }
}
