//! The parts of the report that are about collectives: each process's own, and how a job's ranks wait for each other.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::json::{known, known_pid};
use super::text::{MAX_ROWS, more};
use super::{answer, table};
use crate::analysis::Summary;
use crate::analysis::names::{self, inert};
use crate::analysis::ranks::{Clock, CollectiveRow, Job, RankRow};
use crate::analysis::units::{UNKNOWN, bytes, count, counted, share, time, time_if_known};
use crate::event::{Communicator, CommunicatorId};

fn communicator(summary: &Summary, id: Option<CommunicatorId>) -> Option<&Communicator> {
    summary.process.communicators.get(&id?)
}

pub fn collectives(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let mut rows = summary.part.rows.clone();
    rows.sort_by_key(|row| Reverse((row.bytes, row.count)));
    let cells = rows
        .iter()
        .take(MAX_ROWS)
        .map(|row| ([count(row.count), row.bytes.map_or(UNKNOWN.into(), bytes)], row.title(&summary.process)));
    table::write(out, "Collectives", ["count", "bytes"], cells)?;
    more(out, rows.len())
}

pub fn job(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    writeln!(out, "\nJob of {} ranks{}\n", job.ranks.len(), if job.simulated { " (simulated)" } else { "" })?;
    answer::paragraph(out, "  ", "  ", &job.verdict)?;
    job.warnings.iter().try_for_each(|warning| answer::paragraph(out, "  Warning: ", "    ", warning))?;
    if job.meetings > 0 {
        let mut rows: Vec<_> = job.ranks.iter().collect();
        rows.sort_by_key(|row| (!row.straggles, row.waiting_ns.is_none(), row.waiting_ns));
        let cells = rows.iter().take(MAX_ROWS).map(|row| {
            let part = share(row.waiting_ns.unwrap_or(0), row.span_ns.unwrap_or(0));
            let host = Some(&row.identity.host)
                .filter(|host| !host.is_empty())
                .map(|host| format!(" on {}", names::range(host)));
            let name = format!(
                "{}{}{}",
                row.title(),
                host.unwrap_or_default(),
                if row.straggles { " (straggler)" } else { "" }
            );
            ([time_if_known(row.waiting_ns), part, count(row.came_last)], name)
        });
        table::write(out, "Waiting for other ranks", ["time", "share", "came last"], cells)?;
        more(out, rows.len())?;
        answer::paragraph(out, "  ", "  ", &method(job))?;
    }
    if job.clocks.len() > 1 {
        let mut clocks: Vec<_> = job.clocks.iter().collect();
        clocks[1..].sort_by_key(|clock| Reverse(clock.offset_ns.unsigned_abs()));
        let cells = clocks.iter().take(MAX_ROWS).map(|Clock { host, members, offset_ns, uncertainty_ns }| {
            let offset =
                format!("{}{}", ["-", "", "+"][(offset_ns.signum() + 1) as usize], time(offset_ns.unsigned_abs()));
            let cells =
                uncertainty_ns.map_or([UNKNOWN; 2].map(String::from), |doubt| [offset, format!("±{}", time(doubt))]);
            (
                cells,
                if host.is_empty() { format!("the host of {}", job.ranks[members[0]].title()) } else { inert(host) },
            )
        });
        table::write(out, "Clocks, aligned with the first", ["correction", "uncertainty"], cells)?;
        more(out, clocks.len())?;
    }
    Ok(())
}

fn method(job: &Job) -> String {
    let by_name = "NCCL's kernels, matched by name and order as if all ranks shared one communicator";
    let source = match (job.by_calls, job.by_kernel_names) {
        (true, false) => "NCCL's calls".into(),
        (true, true) => format!("NCCL's calls and, where there was no call, from {by_name}"),
        (false, _) => by_name.into(),
    };
    let basis = match job.by_device_times {
        true => "A rank comes when its kernel starts.",
        false => {
            "There are no device times, so a rank comes when its host calls. That shows a late host, but not a slow GPU."
        }
    };
    format!("Over {}, from {source}. {basis}", counted(job.meetings, "collective", "collectives"))
}

#[derive(Serialize)]
pub struct CollectivesJson {
    kind: &'static str,
    source: &'static str,
    communicator_id: Option<u32>,
    count: u64,
    bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct CommunicatorJson<'a> {
    id: u32,
    key: Option<String>,
    name: Option<&'a str>,
    rank: Option<u32>,
    size: Option<u32>,
    parent_id: Option<u32>,
    device: Option<u32>,
}

#[derive(Serialize)]
pub struct JobJson<'a> {
    verdict: [&'a str; 1],
    warnings: &'a [String],
    sources: Vec<&'static str>,
    times: &'static str,
    collectives: u64,
    ranks: Vec<RankJson<'a>>,
    clocks: Vec<ClockJson<'a>>,
}

#[derive(Serialize)]
struct RankJson<'a> {
    rank: Option<u32>,
    pid: Option<u32>,
    host: Option<&'a str>,
    straggler: bool,
    collectives: u64,
    came_last: u64,
    waiting_ns: Option<u64>,
    span_ns: Option<u64>,
}

#[derive(Serialize)]
struct ClockJson<'a> {
    host: Option<&'a str>,
    ranks: Vec<u32>,
    correction_ns: Option<i64>,
    uncertainty_ns: Option<u64>,
}

const SOURCES: [&str; 2] = ["calls", "kernel_names"];

pub fn collectives_json(summary: &Summary) -> Vec<CollectivesJson> {
    let json = |row: &CollectiveRow| CollectivesJson {
        kind: row.word(),
        source: SOURCES[usize::from(row.communicator.is_none())],
        communicator_id: communicator(summary, row.communicator).map(|known| known.id),
        count: row.count,
        bytes: row.bytes,
    };
    summary.part.rows.iter().map(json).collect()
}

pub fn communicator_json(it: &Communicator) -> CommunicatorJson<'_> {
    CommunicatorJson {
        id: it.id,
        key: it.key_text(),
        name: known(&it.name),
        rank: (it.size != 0).then_some(it.rank),
        size: (it.size != 0).then_some(it.size),
        parent_id: (it.parent != 0).then_some(it.parent),
        device: it.device,
    }
}

pub fn job_json<'a>(job: &'a Job) -> JobJson<'a> {
    let rank = |row: &'a RankRow| RankJson {
        rank: row.identity.rank,
        pid: known_pid(&row.identity),
        host: known(&row.identity.host),
        straggler: row.straggles,
        collectives: row.collectives,
        came_last: row.came_last,
        waiting_ns: row.waiting_ns,
        span_ns: row.span_ns,
    };
    let clock = |clock: &'a Clock| ClockJson {
        host: known(&clock.host),
        ranks: clock.members.iter().filter_map(|&member| job.ranks[member].identity.rank).collect(),
        correction_ns: clock.uncertainty_ns.map(|_| clock.offset_ns),
        uncertainty_ns: clock.uncertainty_ns,
    };
    JobJson {
        verdict: [&job.verdict],
        warnings: &job.warnings,
        sources: SOURCES
            .into_iter()
            .zip([job.by_calls, job.by_kernel_names])
            .filter_map(|(name, used)| used.then_some(name))
            .collect(),
        times: if job.by_device_times { "device" } else { "host" },
        collectives: job.meetings,
        ranks: job.ranks.iter().map(rank).collect(),
        clocks: job.clocks.iter().map(clock).collect(),
    }
}
