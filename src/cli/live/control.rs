//! `gputap pause`, `resume` and `time`: leaves a request beside each trace, and waits for the answers.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use prost::Message;

use super::{Interruption, POLL, look};
use crate::analysis::live::{Figures, State, Watcher};
use crate::analysis::units::{count, counted};
use crate::cli::input::passes;
use crate::cli::{Result, duration, terminal};
use crate::event::TimingMode;
use crate::format::reader::tail::Tail;
use crate::format::request::{self, LONGEST_WINDOW, Request};
use crate::format::status::{RUNNING, Status};

/// Timing starts at a process's next CUDA call. This long after its answer, we stop waiting for that.
const START_PATIENCE: Duration = Duration::from_secs(3);
const MAX_NAMED: usize = 8;

#[derive(clap::Args)]
pub struct Targets {
    /// The trace folder or file of a running job
    trace: PathBuf,
    /// Ask only these ranks
    #[arg(long, value_delimiter = ',')]
    rank: Vec<u32>,
    /// Ask only these processes
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// How long to wait for the answers
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = super::interval)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct TimeArguments {
    /// How long the window lasts, up to 10m. The process ends it by itself
    #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = window)]
    length: Duration,
    /// Where the times come from
    #[arg(long, default_value = "cupti", value_parser = ["cupti", "events"])]
    mode: String,
    #[command(flatten)]
    targets: Targets,
}

fn window(text: &str) -> Result<Duration> {
    duration::within(text, POLL..=LONGEST_WINDOW)
}

pub fn pause(targets: &Targets) -> Result {
    ask(targets, Request { action: request::PAUSE, ..Request::default() })
}

pub fn resume(targets: &Targets) -> Result {
    ask(targets, Request { action: request::RESUME, ..Request::default() })
}

pub fn time(TimeArguments { length, mode, targets }: &TimeArguments) -> Result {
    let mode = if mode == "events" { TimingMode::Events } else { TimingMode::Cupti } as u32;
    ask(targets, Request { action: request::TIME, window_ns: length.as_nanos() as u64, mode, ..Request::default() })
}

/// What became of a request, in words that follow a list of processes.
type Outcome = std::result::Result<String, String>;

fn ask(targets: &Targets, request: Request) -> Result {
    let mut found = look(&mut Watcher::default(), Some(&targets.trace))?.of_some(&targets.trace)?;
    found.warnings.iter().for_each(terminal::say);
    found.processes.retain(|it| {
        !it.state.has_ended() && passes(&targets.rank, it.identity.rank) && passes(&targets.pid, Some(it.identity.pid))
    });
    let (processes, trace) = (found.processes, targets.trace.display());
    let lacks = |wanted: &[u32], of: fn(&Figures) -> Option<u32>| {
        wanted.iter().copied().find(|&wanted| processes.iter().all(|it| of(it) != Some(wanted)))
    };
    match (lacks(&targets.rank, |it| it.identity.rank), lacks(&targets.pid, |it| Some(it.identity.pid))) {
        (Some(rank), _) => return Err(format!("{trace} has no running rank {rank}; `gputap top` lists them")),
        (_, Some(pid)) => return Err(format!("{trace} has no running process {pid}; `gputap top` lists them")),
        _ if processes.is_empty() => return Err(format!("every process of {trace} has ended")),
        _ => {}
    }

    let (interruption, id) = (Interruption::catch(), RandomState::new().hash_one(std::process::id()) | 1);
    let (mut waiting, mut outcomes) = (Vec::new(), Vec::new());
    for process in &processes {
        match Asked::leave(process, Request { token: process.token, id, ..request }) {
            Ok(asked) => waiting.push(asked),
            Err(error) => outcomes.push((Err(format!("cannot leave the request beside the trace: {error}")), process)),
        }
    }
    let start = Instant::now();
    while !waiting.is_empty() && interruption.sleep(POLL) {
        let late = start.elapsed() > targets.timeout;
        waiting.retain_mut(|asked| asked.outcome(late).map(|it| outcomes.push((it, asked.process))).is_none());
    }
    drop(waiting);
    interruption.obey();
    tell(outcomes)
}

fn tell(mut outcomes: Vec<(Outcome, &Figures)>) -> Result {
    outcomes.sort_by_key(|(_, process)| (process.identity.rank, process.identity.pid));
    let (all, failed) = (outcomes.len(), outcomes.iter().filter(|(outcome, _)| outcome.is_err()).count());
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (outcome, Figures { identity, .. }) in outcomes {
        let by_pid = || format!("process {} on {}", identity.pid, identity.host);
        alike.entry(outcome).or_default().push(identity.rank.map_or_else(by_pid, |rank| format!("rank {rank}")));
    }
    for (outcome, names) in alike {
        let mut list = names[..names.len().min(MAX_NAMED)].join(", ");
        list.extend(
            (names.len() > MAX_NAMED).then(|| format!(" and {} more", count((names.len() - MAX_NAMED) as u64))),
        );
        match outcome {
            Ok(words) => terminal::print(|out| writeln!(out, "{}", terminal::inert(&format!("{list}: {words}"))))?,
            Err(words) => terminal::say(format_args!("{list}: {words}")),
        }
    }
    let all = counted(all as u64, "process", "processes");
    if failed == 0 { Ok(()) } else { Err(format!("it was not done in {} of {all}", count(failed as u64))) }
}

/// A request that has been left. It is taken back when this is dropped, so that it cannot act long afterwards.
struct Asked<'a> {
    process: &'a Figures,
    request: Request,
    path: PathBuf,
    answered: Option<Instant>,
}

impl<'a> Asked<'a> {
    fn leave(process: &'a Figures, request: Request) -> io::Result<Self> {
        crate::os::folder::refuse_planted(&process.file)?;
        let trace = fs::canonicalize(&process.file)?;
        let folder = trace.parent().unwrap_or(&trace);
        let mut file = tempfile::Builder::new().prefix(".gputap-").tempfile_in(folder)?;
        file.write_all(&request.encode_to_vec())?;
        // What root leaves, the process must be able to read.
        let owner = fs::metadata(&trace)?.uid();
        if file.as_file().metadata()?.uid() != owner {
            fchown(file.as_file(), Some(owner), None)?;
        }
        let path = request::path(folder, process.token);
        file.persist(&path)?;
        Ok(Self { process, request, path, answered: None })
    }

    /// None while it is worth waiting.
    fn outcome(&mut self, late: bool) -> Option<Outcome> {
        let tail = Tail::read(&self.process.file).ok();
        let ended = tail.as_ref().and_then(Tail::latest).is_some_and(|latest| latest.state != RUNNING);
        let Some(status) = tail.and_then(|tail| tail.status).filter(|status| status.answered == self.request.id) else {
            let why = match self.process.state {
                _ if ended => return Some(Err("ended before answering".into())),
                State::Frozen => "it is frozen",
                State::Mute => "its trace does not grow, so its filesystem may be full or stalled",
                State::Silent => "it is frozen or dead",
                _ => "it may be frozen, or its filesystem slow, which --timeout allows for",
            };
            return late.then(|| Err(format!("no answer, so the request was taken back: {why}")));
        };
        let waited = self.answered.get_or_insert_with(Instant::now).elapsed();
        match self.request.action {
            request::PAUSE => Some(Ok("paused".into())),
            request::RESUME => Some(Ok("recording".into())),
            _ => self.timing(&status, waited > START_PATIENCE),
        }
    }

    /// Until it is `settled`, the mode may be that of an earlier window, or off on the way from one mode to another.
    fn timing(&self, status: &Status, settled: bool) -> Option<Outcome> {
        if status.paused_since != 0 {
            return Some(Err("paused, so nothing can be timed; `gputap resume` comes first".into()));
        }
        let (timing, window_ns) = (status.timing.clone().unwrap_or_default(), self.request.window_ns);
        let (is_on, after_ns) = (timing.mode != TimingMode::Off as u32, timing.since.checked_sub(status.answered_at));
        let mode = TimingMode::from_number(timing.mode).name();
        let length = humantime::format_duration(Duration::from_nanos(window_ns));
        Some(match (is_on, after_ns) {
            (true, Some(_)) => Ok(format!("timing with {mode} for {length}")),
            (false, Some(after_ns)) if after_ns >= window_ns => Ok("the window has already passed".into()),
            _ if !settled && timing.mode != self.request.mode => return None,
            (true, None) => Ok(format!("already timing with {mode}, which goes on")),
            (false, Some(_)) => Err(format!("no device times: {}", timing.reason)),
            (false, None) => Ok("asked; timing starts at the next CUDA call, if that comes within the window".into()),
        })
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let owner = fs::symlink_metadata(&self.path).map_or(0, |about| about.uid());
        // Another command's may have taken its place.
        if self.path.parent().and_then(|folder| Request::find(folder, self.request.token, owner)) == Some(self.request)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}
