//! The first reading of a trace, which tells what an export says before its events, and how the hosts' clocks differ.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Format;
use crate::analysis::ranks::Job;
use crate::analysis::units::time;
use crate::analysis::window::Trimmed;
use crate::cli::input::Filters;
use crate::cli::{Result, report};
use crate::event::Identity;
use crate::export::walk::{Heading, Prepared};

pub struct Plan {
    pub heading: Heading,
    /// One for each process, and at least one.
    pub files: Vec<PathBuf>,
    /// Only the last file's reading is kept, so that memory does not grow with the processes.
    pub last: Option<Prepared>,
    pub jobs: Jobs,
}

/// What the heading needs of one process.
struct Outline {
    identity: Identity,
    start_ns: Option<i128>,
    simulated: bool,
    communicates: bool,
    warnings: Vec<String>,
}

impl Outline {
    fn of(prepared: &Prepared) -> Self {
        let process = &prepared.process;
        Self {
            identity: process.identity.clone(),
            start_ns: prepared.start_ns(),
            simulated: process.simulated,
            communicates: !process.communicators.is_empty(),
            warnings: process.warnings.iter().cloned().chain(Trimmed::of(process).map(|it| it.note())).collect(),
        }
    }
}

impl Plan {
    pub fn of(trace: &Path, filters: &Filters, format: Format) -> Result<Self> {
        let mut last = None;
        let read = filters.each_process(trace, |trace| Ok(Outline::of(last.insert(Prepared::new(trace)?))))?;
        let (files, outlines): (Vec<_>, Vec<_>) = read.processes.into_iter().unzip();
        let jobs = Jobs(if needs_jobs(&outlines, format) { report::jobs(trace, filters)? } else { Vec::new() });
        Ok(Self { heading: heading(&files, &outlines, &jobs, read.warnings), files, last, jobs })
    }
}

/// Comparing the ranks takes another reading. Only the page's verdicts and a timeline of several hosts need it.
fn needs_jobs(outlines: &[Outline], format: Format) -> bool {
    let has_several_hosts = outlines.iter().any(|it| it.identity.host != outlines[0].identity.host);
    outlines.iter().filter(|it| it.communicates).count() > 1
        && match format {
            Format::Html => true,
            Format::Chrome | Format::Perfetto | Format::Xspace => has_several_hosts,
            Format::Parquet | Format::Pprof => false,
        }
}

fn heading(files: &[PathBuf], outlines: &[Outline], jobs: &Jobs, mut warnings: Vec<String>) -> Heading {
    let doubts = jobs.0.iter().flat_map(|job| &job.clocks[1..]).filter_map(|clock| clock.uncertainty_ns);
    warnings.extend(doubts.max().map(|ns| format!("the hosts' clocks are aligned to within {}", time(ns))));
    let runs: HashSet<_> = outlines.iter().map(|it| jobs.run_id(&it.identity)).collect();
    if runs.len() > 1 {
        warnings.push(format!("this folder holds {} runs, which share one timeline", runs.len()));
    }
    let folder_warnings = warnings.len();
    for (file, outline) in files.iter().zip(outlines) {
        warnings.extend(outline.warnings.iter().map(|warning| format!("{}: {warning}", file.display())));
    }
    let starts = outlines.iter().filter_map(|it| Some(it.start_ns? + i128::from(jobs.correction_ns(&it.identity))));
    Heading {
        start_ns: starts.min().unwrap_or(0),
        rank: outlines.iter().filter_map(|it| it.identity.rank).min().unwrap_or(0),
        simulated: outlines.iter().any(|it| it.simulated),
        processes: outlines.len(),
        verdicts: jobs.0.iter().map(|job| job.verdict.clone()).collect(),
        warnings,
        folder_warnings,
    }
}

pub struct Jobs(Vec<Job>);

impl Jobs {
    /// Puts a process on the clock of its job's first host.
    pub fn aligned(&self, mut prepared: Prepared) -> Prepared {
        let identity = &mut prepared.process.identity;
        identity.wall_offset_ns = identity.wall_offset_ns.saturating_add(self.correction_ns(identity));
        prepared
    }

    /// A process that is no rank goes with a job of its run.
    fn correction_ns(&self, identity: &Identity) -> i64 {
        let job = self.with(|rank| rank == identity).or_else(|| self.with(|rank| rank.run_id == identity.run_id));
        let clock = job.and_then(|job| job.clocks.iter().find(|clock| clock.host == identity.host));
        clock.map_or(0, |clock| clock.offset_ns)
    }

    /// Each host of a job has a run of its own, and the first rank's stands for them all.
    fn run_id<'a>(&'a self, identity: &'a Identity) -> &'a str {
        &self.with(|rank| rank.run_id == identity.run_id).map_or(identity, |job| &job.ranks[0].identity).run_id
    }

    fn with(&self, is_it: impl Fn(&Identity) -> bool) -> Option<&Job> {
        self.0.iter().find(|job| job.ranks.iter().any(|rank| is_it(&rank.identity)))
    }
}
