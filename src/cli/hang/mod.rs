//! `gputap hang`: says whether a job hangs, who is at fault and who only waits.

pub mod alarm;
mod json;
mod look;
pub mod published;
mod state;
mod text;
mod words;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use self::look::Heartbeat;
use super::duration::{self, nanoseconds};
use super::input::{cannot_read, no_recording};
use super::report::json::write_inert;
use super::{Result, terminal};
use crate::analysis::hang::roster::{self, Roster};
use crate::analysis::hang::{Member, Outcome, Verdict, judge};
use crate::analysis::units::counted;
use crate::format::snapshot::Seen;
use crate::format::traces_at;

/// Apart from a failure's 1 and a usage error's 2.
const HANG: u8 = 3;
const CANNOT_TELL: u8 = 4;
const MOST_NAMED_FILES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long without progress makes a hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration::positive)]
    after: Duration,
    /// Print JSON, with every process and whole names
    #[arg(long)]
    json: bool,
    /// The folder that a job records into, one file of it, or a snapshot
    trace: PathBuf,
}

struct Judged {
    verdict: Verdict,
    members: Vec<Member>,
    after: Duration,
    simulated: bool,
    /// The folder also holds a job that still runs, and that was not judged.
    beside_another: bool,
    warnings: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let judged = Judged::of(&arguments.trace, arguments.after, None)?;
    terminal::print(
        |out| if arguments.json { write_inert(out, &json::of(&judged)) } else { text::write(out, &judged) },
    )?;
    Ok(ExitCode::from(match judged.verdict.outcome {
        Outcome::Hang => HANG,
        Outcome::CannotTell => CANNOT_TELL,
        Outcome::Working | Outcome::Idle | Outcome::Ended => 0,
    }))
}

impl Judged {
    /// Of the jobs in the folder, it judges that of the run with this id, or else the latest.
    fn of(trace: &Path, after: Duration, run_id: Option<&str>) -> Result<Self> {
        let first = Self::at_one_look(trace, after, run_id, Heartbeat::Recent)?;
        match first.verdict.may_be_stale(&first.members, first.after_ns()) {
            true => Self::at_one_look(trace, after, run_id, Heartbeat::Next),
            false => Ok(first),
        }
    }

    fn at_one_look(trace: &Path, after: Duration, run_id: Option<&str>, heartbeat: Heartbeat) -> Result<Self> {
        let paths = traces_at(trace).map_err(|error| cannot_read(trace, &error))?;
        let (mut sights, mut unreadable) = (Vec::new(), Vec::new());
        for (path, sight) in paths.iter().zip(look::look(&paths, heartbeat)) {
            sight.map_or_else(|error| unreadable.push(cannot_read(path, &error)), |sight| sights.push(sight));
        }
        if sights.is_empty() {
            return Err(unreadable.into_iter().next().unwrap_or_else(|| no_recording(trace)));
        }
        let simulated = sights.iter().flat_map(|sight| &sight.tail.status).any(|status| status.simulated);
        let after_ns = nanoseconds(after);
        let roster = roster::select(look::in_parallel(sights, |sight| {
            let wanted = run_id == Some(&sight.tail.start.identity.run_id);
            let (origin, member) = state::of(sight, after_ns);
            (roster::Origin { wanted, ..origin }, member)
        }));
        let (verdict, warnings) = (judge(&roster.members, roster.world_size, after_ns), warnings(unreadable, &roster));
        Ok(Self { verdict, members: roster.members, after, simulated, beside_another: roster.foreign > 0, warnings })
    }

    fn after_ns(&self) -> u64 {
        nanoseconds(self.after)
    }
}

fn warnings(mut unreadable: Vec<String>, roster: &Roster) -> Vec<String> {
    let processes = |count: usize| counted(count as u64, "process", "processes");
    let more = unreadable.split_off(unreadable.len().min(MOST_NAMED_FILES)).len();
    let advice = "record each job into a folder of its own, or run it with --hang-after";
    let left_out = [
        (more, format!("{} cannot be read", counted(more as u64, "more file", "more files"))),
        (roster.earlier, format!("left out {} from earlier runs", processes(roster.earlier))),
        (roster.foreign, format!("left out {} of another job that still runs; {advice}", processes(roster.foreign))),
    ];
    unreadable.extend(left_out.into_iter().filter(|(count, _)| *count > 0).map(|(_, warning)| warning));
    unreadable
}

/// What a snapshot has to keep of each process, since it cannot be asked later.
pub fn conditions(paths: &[PathBuf]) -> HashMap<PathBuf, Seen> {
    look::look(paths, Heartbeat::Recent)
        .into_iter()
        .flatten()
        .map(|sight| (sight.tail.path.clone(), sight.for_snapshot()))
        .collect()
}
