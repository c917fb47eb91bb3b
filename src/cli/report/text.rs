//! The report for people: the answer, then what they must know about the trace, the devices and the tables.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, Write};

use cudarc::driver::sys::CUresult;

use super::{Entry, Report, answer, direction, ending, ranks, table};
use crate::analysis::units::{UNKNOWN, bytes, count, counted, rate, share, time, time_if_known};
use crate::analysis::window::Trimmed;
use crate::analysis::{
    CopyRow, DeviceRow, GapRow, KernelRow, RangeRow, StepRow, Summary, Usage, WaitRow, coverage, names,
};
use crate::cli::terminal::inert;
use crate::event::{Ending, Op, Process, demangle};

/// The JSON has the rest.
pub(super) const MAX_ROWS: usize = 12;
const MAX_GAPS: usize = 5;
const BAR_WIDTH: u128 = 30;

pub(super) fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for warning in &report.warnings {
        writeln!(out, "Warning: {}", inert(warning))?;
    }
    let runs: Vec<_> = report.processes.chunk_by(|one, next| one.run == next.run).collect();
    for (number, run) in (1..).zip(&runs) {
        if runs.len() > 1 {
            writeln!(out, "\n==== Run {number} of {} ====", runs.len())?;
        }
        report.jobs.iter().filter(|(of, _)| *of == run[0].run).try_for_each(|(_, job)| ranks::job(out, job))?;
        answer::overview(out, run)?;
        for entry in *run {
            if run.len() > 1 || !report.warnings.is_empty() {
                writeln!(out)?;
            }
            process(out, entry)?;
        }
    }
    Ok(())
}

fn process(out: &mut dyn Write, entry: &Entry) -> io::Result<()> {
    let summary = &entry.summary;
    writeln!(out, "{}", title(&summary.process))?;
    answer::write(out, summary)?;
    facts(out, entry)?;
    summary.devices.iter().try_for_each(|row| device(out, row, &summary.process))?;
    if let Some(peak) = summary.peak_pinned_bytes {
        writeln!(out, "\nPinned host memory: {} at its peak", bytes(peak))?;
    }
    gaps(out, summary)?;
    kernels(out, &summary.kernels)?;
    table::write(out, "Copies", ["time", "count", "bytes", "rate"], summary.copies.iter().map(copy_row))?;
    ranks::collectives(out, summary)?;
    calls(out, summary)?;
    let rows = summary.waits.iter().map(|WaitRow { name, count: number, total_ns, spread }| {
        let [median, p99] = [spread.median_ns, spread.p99_ns].map(time_if_known);
        ([time(*total_ns), count(*number), median, p99], names::range(name))
    });
    table::write(out, "Waits", ["time", "count", "median", "99%"], rows.take(MAX_ROWS))?;
    ranges(out, summary)?;
    steps(out, summary)?;
    super::window::whole_run(out, &summary.process)
}

fn gaps(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let several = summary.devices.len() > 1;
    let working = |gap: &&GapRow| summary.working_devices().any(|row| row.device == gap.device);
    let rows = summary.gaps.iter().filter(working).take(MAX_GAPS).map(|GapRow { device, span, host_late_ns, host }| {
        let doing = match (host_late_ns, &host[..]) {
            (None, _) => "unknown: the next operation's call is not in the trace".into(),
            (Some(0), _) => "the host had already asked".into(),
            (_, []) => "the host was in no range or call".into(),
            (_, inside) => inside.iter().rev().map(|name| names::range(name)).collect::<Vec<_>>().join(" in "),
        };
        let device = if several { device.0.to_string() } else { UNKNOWN.into() };
        (
            [time(span.duration_ns()), time_if_known(*host_late_ns), time(span.begin.since(summary.origin)), device],
            doing,
        )
    });
    table::write(out, "Longest idle gaps, and where the host was", ["idle", "host late", "at", "GPU"], rows)
}

/// Numbered steps have a table of their own.
fn ranges(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let steps: HashSet<_> = summary.steps.iter().map(|step| &step.name).collect();
    let ranges: Vec<_> = summary.ranges.iter().filter(|row| row.count > 1 || !steps.contains(&row.name)).collect();
    let rows = ranges.iter().take(MAX_ROWS).map(|RangeRow { name, count: number, host_ns, device_ns }| {
        ([time(*host_ns), time_if_known(*device_ns), count(*number)], names::range(name))
    });
    table::write(out, "Ranges", ["on host", "on GPU", "count"], rows)?;
    more(out, ranges.len())
}

/// Of many steps, the longest.
fn steps(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let mut steps: Vec<_> = (1..).zip(&summary.steps).collect();
    steps.sort_by_key(|(_, step)| Reverse(step.host.duration_ns()));
    steps.truncate(MAX_ROWS);
    steps.sort_by_key(|&(number, _)| number);
    let rows = steps.iter().map(|&(number, StepRow { name, host, device_ns, idle_ns, .. })| {
        let at = time(host.begin.since(summary.origin));
        (
            [count(number), at, time(host.duration_ns()), time_if_known(*device_ns), time_if_known(*idle_ns)],
            names::range(name),
        )
    });
    let title = if summary.steps.len() > MAX_ROWS { "Longest steps" } else { "Steps" };
    table::write(out, title, ["number", "at", "on host", "on GPU", "GPU idle"], rows)?;
    more(out, summary.steps.len())
}

/// It is safe to print.
pub fn title(process: &Process) -> String {
    let identity = &process.identity;
    let mut title = if identity.pid == 0 { "Process".into() } else { format!("Process {}", identity.pid) };
    title.extend(identity.rank.map(|rank| format!(", rank {rank}")));
    title.extend((!identity.host.is_empty()).then(|| format!(", on {}", names::fitted(&identity.host, 64))));
    title.extend(
        (!identity.command.is_empty()).then(|| format!(": {}", names::fitted(&identity.command.join(" "), 80))),
    );
    title + if process.simulated { " (simulated)" } else { "" }
}

fn facts(out: &mut dyn Write, entry: &Entry) -> io::Result<()> {
    let (summary, process) = (&entry.summary, &entry.summary.process);
    writeln!(out, "\nTrace")?;
    let mut fact = |label: &str, text: &str| writeln!(out, "  {label:<15}{}", inert(text));
    if process.simulated {
        fact("Driver", "simulated: no kernel ran, and no time here is a real GPU's")?;
    }
    if entry.imported {
        fact("Imported from", &entry.file.to_string_lossy())?;
    }
    if let Some(ns) = summary.duration_ns() {
        fact("Traced for", &time(ns))?;
    }
    if let Some(trimmed) = Trimmed::of(process) {
        fact("Window", &format!("{}; the whole run's totals come last", trimmed.extent()))?;
    }
    if !entry.imported {
        fact("Ended", ending(process).1)?;
        // Windows can repeat the same two changes without end.
        let mut told = HashSet::new();
        for (index, (mode, reason)) in entry.timing().into_iter().filter(|&change| told.insert(change)).enumerate() {
            let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
            fact(if index == 0 { "Device timing" } else { "  then" }, &format!("{mode}{reason}"))?;
        }
    }
    for (label, spans) in [("Timed", coverage::timing_windows(process)), ("Paused", coverage::pauses(process))] {
        let earlier = spans.len().saturating_sub(MAX_GAPS);
        if earlier > 0 {
            fact(label, &format!("{} before these", counted(earlier as u64, "time", "times")))?;
        }
        for span in &spans[earlier..] {
            fact(label, &format!("for {}, from {}", time(span.duration_ns()), time(span.begin.since(summary.origin))))?;
        }
    }
    for open in &process.open_calls {
        let mut call = process.names.get(open.call.api).to_owned();
        if let Op::Launch(kernel) = open.call.op {
            call += &format!(" of {}", names::kernel(&demangle(process.names.get(kernel.name))));
        }
        let thread = process.thread_names.get(&open.thread).map_or(String::new(), |name| format!(" ({name})"));
        let (label, open_for) = (
            match process.ending {
                Ending::Running => "Now inside",
                Ending::Snapshot => "Then inside",
                _ => "Never returned",
            },
            process.last_seen.since(open.since),
        );
        fact(label, &format!("{call}, on thread {}{thread}, for at least {}", open.thread.0, time(open_for)))?;
    }
    for failure in &summary.failures {
        let (times, name) = (counted(failure.count, "time", "times"), &failure.name);
        let meaning = if name.starts_with("cu") { error_name(failure.status) } else { None };
        let meaning = meaning.map_or(String::new(), |meaning| format!(" ({meaning:?})"));
        fact("Failed", &format!("{name}, {times}, with error {}{meaning}", failure.status))?;
    }
    if process.dropped > 0 {
        fact("Dropped", &format!("{}, so the figures below fall short", counted(process.dropped, "event", "events")))?;
    }
    summary.warnings.iter().try_for_each(|warning| fact("Warning", warning))
}

/// The errors that traced calls commonly return.
fn error_name(status: i32) -> Option<CUresult> {
    use CUresult::*;
    let common = [
        CUDA_ERROR_INVALID_VALUE,
        CUDA_ERROR_OUT_OF_MEMORY,
        CUDA_ERROR_NOT_INITIALIZED,
        CUDA_ERROR_DEINITIALIZED,
        CUDA_ERROR_NO_DEVICE,
        CUDA_ERROR_INVALID_CONTEXT,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_INVALID_HANDLE,
        CUDA_ERROR_NOT_READY,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_NOT_SUPPORTED,
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        CUDA_ERROR_UNKNOWN,
    ];
    common.into_iter().find(|&error| error as i32 == status)
}

fn device(out: &mut dyn Write, row: &DeviceRow, process: &Process) -> io::Result<()> {
    let info = process.devices.get(&row.device);
    let name = info.filter(|info| !info.name.is_empty()).map(|info| format!(": {}", names::fitted(&info.name, 64)));
    writeln!(out, "\nGPU {}{}", row.device.0, name.unwrap_or_default())?;
    let work = [
        counted(row.kernels, "kernel", "kernels"),
        counted(row.memcpys, "copy", "copies"),
        counted(row.memsets, "fill", "fills"),
    ];
    let span = row.usage.map_or(", with no device times".into(), |usage| format!(" in {}", time(usage.span_ns())));
    writeln!(out, "  {:<15}{}{span}", "Work", work.join(", "))?;
    if let (Some(allocated), Some(reserved)) = (row.peak_allocated_bytes, row.peak_reserved_bytes) {
        let mut peak = format!("{} reserved", bytes(reserved));
        peak.extend(info.filter(|info| info.memory_bytes > 0).map(|info| format!(" of {}", bytes(info.memory_bytes))));
        peak.extend((allocated != reserved).then(|| format!(", {} allocated", bytes(allocated))));
        writeln!(out, "  {:<15}{peak}", "Peak memory")?;
    }
    row.usage.map_or(Ok(()), |usage| device_time(out, usage))
}

fn device_time(out: &mut dyn Write, usage: Usage) -> io::Result<()> {
    let span_ns = usage.span_ns();
    let bar = |ns: u64| {
        let filled = (u128::from(ns) * BAR_WIDTH + u128::from(span_ns / 2)) / u128::from(span_ns.max(1));
        "█".repeat(filled as usize) + &"·".repeat(BAR_WIDTH.saturating_sub(filled) as usize)
    };
    let mut line =
        |label: &str, ns, note: &str| writeln!(out, "  {label:<15}{:<9} {:>6}  {note}", time(ns), share(ns, span_ns));
    line("Busy", usage.busy_ns, &bar(usage.busy_ns))?;
    line("Idle", usage.idle_ns(), &bar(usage.idle_ns()))?;
    let parts = [
        ("  host late", usage.host_late_ns, "the host had not yet asked for the next operation"),
        ("  submitted", usage.submitted_ns, "the host had asked, and the operation had not started"),
        ("  unknown", usage.unknown_ns, "the next operation's call is not in the trace"),
    ];
    parts.into_iter().filter(|&(_, ns, _)| ns > 0).try_for_each(|(label, ns, note)| line(label, ns, note))
}

fn kernels(out: &mut dyn Write, kernels: &[KernelRow]) -> io::Result<()> {
    let all_ns = kernels.iter().filter_map(|row| row.ran.total_ns).fold(0, u64::saturating_add);
    let rows = kernels.iter().take(MAX_ROWS).map(|KernelRow { name, ran, spread }| {
        let part = ran.total_ns.map_or(UNKNOWN.into(), |ns| share(ns, all_ns));
        let [median, p99] = [spread.median_ns, spread.p99_ns].map(time_if_known);
        ([time_if_known(ran.total_ns), part, count(ran.count), median, p99], names::kernel(name))
    });
    table::write(out, "Kernels", ["time", "share", "count", "median", "99%"], rows)?;
    more(out, kernels.len())?;
    let untimed = kernels.iter().map(|row| row.ran.count.saturating_sub(row.ran.timed)).fold(0, u64::saturating_add);
    if all_ns > 0 && untimed > 0 {
        writeln!(out, "  The times leave out {} for which the trace has none.", counted(untimed, "kernel", "kernels"))?;
    }
    Ok(())
}

fn copy_row(row: &CopyRow) -> ([String; 4], String) {
    let mut name = direction(row.direction).1.to_owned();
    if row.pageable_bytes > 0 {
        name += &format!(", {} of the bytes pageable", share(row.pageable_bytes, row.bytes));
    }
    let speed = row
        .ran
        .total_ns
        .filter(|&ns| ns > 0 && row.timed_bytes > 0)
        .map_or(UNKNOWN.into(), |ns| rate(row.timed_bytes, ns));
    (
        [time_if_known(row.ran.total_ns), count(row.ran.count), row.known_bytes().map_or(UNKNOWN.into(), bytes), speed],
        name,
    )
}

fn calls(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let labels = ["kernel launches", "graph launches", "copies", "fills", "waits", "allocations", "frees"];
    let made = summary.calls.all().into_iter().zip(labels).filter(|(spent, _)| spent.count > 0);
    let rows = made.map(|(spent, label)| {
        ([time(spent.host_ns), count(spent.count), time(spent.host_ns / spent.count)], label.to_owned())
    });
    table::write(out, "Host calls", ["time", "count", "mean"], rows)?;
    if summary.captured_calls > 0 {
        writeln!(out, "  Of these, {} went into a graph and did not run then.", count(summary.captured_calls))?;
    }
    Ok(())
}

pub(super) fn more(out: &mut dyn Write, rows: usize) -> io::Result<()> {
    match rows.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "  and {} more, which --json lists", count(more as u64)),
    }
}
