//! The report as JSON. These keys are public, and `docs/report.md` defines them: add to them, and never change one.

use std::io::{self, Write};

use serde::Serialize;

use super::{Entry, direction, ending, ranks};
use crate::analysis::{self, Classes, DeviceRow, Failure, FindingKind, KernelRow, Ran, RangeRow, Span, WaitRow};
use crate::cli::terminal;
use crate::event::{self, Direction};

#[derive(Serialize)]
struct Report<'a> {
    simulated: bool,
    warnings: &'a [String],
    jobs: Vec<ranks::JobJson<'a>>,
    processes: Vec<Process<'a>>,
}

#[derive(Serialize)]
struct Process<'a> {
    pid: Option<u32>,
    rank: Option<u32>,
    host: Option<&'a str>,
    run_id: Option<&'a str>,
    command: Option<&'a [String]>,
    file: String,
    simulated: bool,
    ending: &'static str,
    duration_ns: Option<u64>,
    window: serde_json::Value,
    dropped: u64,
    warnings: &'a [String],
    verdict: &'a [String],
    findings: Vec<Finding<'a>>,
    open_calls: Vec<OpenCall<'a>>,
    device_timing: Vec<Timing<'a>>,
    timing_windows: Vec<When>,
    pauses: Vec<When>,
    calls: Classes<u64>,
    calls_ns: Classes<u64>,
    failed_calls: &'a [Failure],
    memcpy_bytes: MemcpyBytes,
    memcpys: Vec<Memcpys>,
    kernels: &'a [KernelRow],
    collectives: Vec<ranks::CollectivesJson>,
    communicators: Vec<ranks::CommunicatorJson<'a>>,
    ranges: &'a [RangeRow],
    waits: &'a [WaitRow],
    steps: Vec<Step<'a>>,
    gaps: Vec<Gap<'a>>,
    devices: Vec<Device<'a>>,
    peak_pinned_bytes: Option<u64>,
}

#[derive(Serialize)]
struct When {
    start_ns: u64,
    duration_ns: u64,
}

#[derive(Serialize)]
struct Finding<'a> {
    kind: FindingKind,
    title: &'a str,
    at_stake_ns: u64,
    evidence: &'a [String],
    responsible: Option<&'a str>,
    advice: &'a str,
    device: Option<u16>,
    #[serde(flatten)]
    seen: When,
}

#[derive(Serialize)]
struct Step<'a> {
    name: &'a str,
    #[serde(flatten)]
    host: When,
    device_ns: Option<u64>,
    idle_ns: Option<u64>,
}

#[derive(Serialize)]
struct Gap<'a> {
    device: u16,
    #[serde(flatten)]
    span: When,
    host_late_ns: Option<u64>,
    host_inside: &'a [String],
}

#[derive(Serialize)]
struct OpenCall<'a> {
    name: &'a str,
    thread: u32,
    age_ns: u64,
}

#[derive(Serialize)]
struct Timing<'a> {
    mode: &'static str,
    reason: &'a str,
}

#[derive(Serialize)]
struct MemcpyBytes {
    h2d: Option<u64>,
    d2h: Option<u64>,
    d2d: Option<u64>,
}

#[derive(Serialize)]
struct Memcpys {
    direction: &'static str,
    bytes: Option<u64>,
    #[serde(flatten)]
    ran: Ran,
}

#[derive(Serialize)]
struct Device<'a> {
    index: u16,
    name: Option<&'a str>,
    uuid: Option<&'a str>,
    kernels: u64,
    memcpys: u64,
    memsets: u64,
    span_ns: Option<u64>,
    busy_ns: Option<u64>,
    idle_ns: Option<u64>,
    idle: Idle,
    peak_allocated_bytes: Option<u64>,
    peak_reserved_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Idle {
    host_late_ns: Option<u64>,
    submitted_ns: Option<u64>,
    unknown_ns: Option<u64>,
}

pub(super) fn write(out: &mut dyn Write, report: &super::Report) -> io::Result<()> {
    let processes = report.processes.iter().map(process).collect();
    let jobs = report.jobs.iter().map(|(_, job)| ranks::job_json(job)).collect();
    write_inert(out, &Report { jobs, simulated: report.simulated(), warnings: &report.warnings, processes })
}

pub fn write_inert(out: &mut dyn Write, document: &impl Serialize) -> io::Result<()> {
    let mut text = serde_json::to_string_pretty(document)?;
    // JSON may be printed on a terminal too. These characters occur only in strings, where an escape means the same.
    let acts = |letter| letter != '\n' && terminal::acts(letter);
    if text.contains(acts) {
        let escaped = |letter: char| if acts(letter) { format!("\\u{:04x}", letter as u32) } else { letter.into() };
        text = text.chars().map(escaped).collect();
    }
    writeln!(out, "{text}")
}

pub fn known_pid(identity: &event::Identity) -> Option<u32> {
    Some(identity.pid).filter(|&pid| pid != 0)
}

pub fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn process<'a>(entry: &'a Entry) -> Process<'a> {
    let summary = &entry.summary;
    let when = |span: Span| When { start_ns: span.begin.since(summary.origin), duration_ns: span.duration_ns() };
    let finding = |it: &'a analysis::Finding| Finding {
        kind: it.kind,
        title: &it.title,
        at_stake_ns: it.at_stake_ns,
        evidence: &it.evidence,
        responsible: it.responsible.as_deref(),
        advice: &it.advice,
        device: it.device.map(|device| device.0),
        seen: when(it.seen),
    };
    let step = |it: &'a analysis::StepRow| Step {
        name: &it.name,
        host: when(it.host),
        device_ns: it.device_ns,
        idle_ns: it.idle_ns,
    };
    let gap = |it: &'a analysis::GapRow| Gap {
        device: it.device.0,
        span: when(it.span),
        host_late_ns: it.host_late_ns,
        host_inside: &it.host,
    };
    let (process, identity) = (&summary.process, &summary.process.identity);
    let open_call = |open: &event::OpenCall| OpenCall {
        name: process.names.get(open.call.api),
        thread: open.thread.0,
        age_ns: process.last_seen.since(open.since),
    };
    let memcpys = |row: &analysis::CopyRow| Memcpys {
        direction: direction(row.direction).0,
        bytes: row.known_bytes(),
        ran: row.ran,
    };
    Process {
        pid: known_pid(identity),
        rank: identity.rank,
        host: known(&identity.host),
        run_id: known(&identity.run_id),
        command: Some(&identity.command[..]).filter(|words| !words.is_empty()),
        file: entry.file.to_string_lossy().into_owned(),
        simulated: process.simulated,
        ending: ending(process).0,
        duration_ns: summary.duration_ns(),
        window: super::window::json(process),
        dropped: process.dropped,
        warnings: &summary.warnings,
        verdict: &summary.verdict,
        findings: summary.findings.iter().map(finding).collect(),
        open_calls: process.open_calls.iter().map(open_call).collect(),
        device_timing: entry.timing().into_iter().map(|(mode, reason)| Timing { mode, reason }).collect(),
        timing_windows: analysis::coverage::timing_windows(process).into_iter().map(when).collect(),
        pauses: analysis::coverage::pauses(process).into_iter().map(when).collect(),
        calls: summary.calls.map(|spent| spent.count),
        calls_ns: summary.calls.map(|spent| spent.host_ns),
        failed_calls: &summary.failures,
        memcpy_bytes: MemcpyBytes {
            h2d: summary.copied_bytes(Direction::HostToDevice),
            d2h: summary.copied_bytes(Direction::DeviceToHost),
            d2d: summary.copied_bytes(Direction::DeviceToDevice),
        },
        memcpys: summary.copies.iter().map(memcpys).collect(),
        kernels: &summary.kernels,
        collectives: ranks::collectives_json(summary),
        communicators: process.communicators.values().map(ranks::communicator_json).collect(),
        ranges: &summary.ranges,
        waits: &summary.waits,
        steps: summary.steps.iter().map(step).collect(),
        gaps: summary.gaps.iter().map(gap).collect(),
        devices: summary.devices.iter().map(|row| device(row, process)).collect(),
        peak_pinned_bytes: summary.peak_pinned_bytes,
    }
}

fn device<'a>(row: &DeviceRow, process: &'a event::Process) -> Device<'a> {
    let (info, usage) = (process.devices.get(&row.device), row.usage);
    Device {
        index: row.device.0,
        name: info.and_then(|info| known(&info.name)),
        uuid: info.and_then(|info| known(&info.uuid)),
        kernels: row.kernels,
        memcpys: row.memcpys,
        memsets: row.memsets,
        span_ns: usage.map(|usage| usage.span_ns()),
        busy_ns: usage.map(|usage| usage.busy_ns),
        idle_ns: usage.map(|usage| usage.idle_ns()),
        idle: Idle {
            host_late_ns: usage.map(|usage| usage.host_late_ns),
            submitted_ns: usage.map(|usage| usage.submitted_ns),
            unknown_ns: usage.map(|usage| usage.unknown_ns),
        },
        peak_allocated_bytes: row.peak_allocated_bytes,
        peak_reserved_bytes: row.peak_reserved_bytes,
    }
}
