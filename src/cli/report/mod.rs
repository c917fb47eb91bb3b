//! `gputap report`: summarizes each process of a trace, for people or as JSON.

pub(super) mod answer;
pub(super) mod json;
pub(super) mod table;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::input::Filters;
use super::{Result, terminal};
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
    warnings: Vec<String>,
}

struct Entry {
    file: PathBuf,
    imported: bool,
    summary: Summary,
}

pub fn main(arguments: &Arguments) -> Result {
    let report = Report::of(&arguments.trace, &arguments.filters)?;
    terminal::print(|out| if arguments.json { json::write(out, &report) } else { text::write(out, &report) })
}

impl Report {
    fn of(path: &Path, filters: &Filters) -> Result<Self> {
        let read = filters.each_process(path, |trace| Ok((trace.counting(), analysis::summarize(&trace)?)))?;
        let entry =
            |(file, (counting, summary))| Entry { file, imported: counting == Counting::DeviceRecords, summary };
        let mut processes: Vec<_> = read.processes.into_iter().map(entry).collect();
        let mut run_starts = HashMap::new();
        for entry in &processes {
            let start = run_starts.entry(entry.run().to_owned()).or_insert(i128::MAX);
            *start = entry.summary.started_ns().min(*start);
        }
        processes.sort_by_cached_key(|entry| {
            let rank = entry.summary.process.identity.rank;
            (run_starts[entry.run()], entry.run().to_owned(), rank.is_none(), rank, entry.summary.started_ns())
        });
        let mut report = Self { processes, warnings: read.warnings };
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
    fn run(&self) -> &str {
        &self.summary.process.identity.run_id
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
