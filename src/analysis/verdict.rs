//! Sums a process up in a few plain sentences.

use super::diagnose::MIN_OPERATIONS;
use super::units::{counted, percent, time};
use super::{DeviceRow, Finding, FindingKind, Summary, Usage, coverage, meaning, names};
use crate::event::Op;
use crate::import::Filter;

/// A device that works for this share of its span sets the pace.
const BUSY_PERCENT: u64 = 85;
const BLOCKED_NS: u64 = 1_000_000_000;

pub fn verdict(summary: &Summary, filter: &Filter) -> Vec<String> {
    let filtered = *filter != Filter::default();
    let has_work = |row: &DeviceRow| row.kernels > 0 || row.memcpys > 0 || row.memsets > 0 || row.usage.is_some();
    let working: Vec<_> = summary.working_devices().filter_map(|row| Some((row, row.usage?))).collect();
    let calls = summary.calls.map(|spent| spent.count);
    let mut lines = match () {
        () if !working.is_empty() => timed(summary, &working, filter),
        () if summary.devices.iter().any(has_work) || calls.launch + calls.graph_launch > 0 => untimed(summary),
        () if filtered => vec!["No GPU work is left after the filters.".into()],
        () => vec!["The trace holds no GPU work: no kernel, copy or fill ran, or none was recorded.".into()],
    };
    lines.splice(..0, blocked(summary));
    if let Some(usual_ns) = summary.step_ns().filter(|_| summary.steps.len() > 1) {
        lines.push(format!("A step takes {}, the median of {}.", time(usual_ns), summary.steps.len()));
    }
    if let dropped @ 1.. = summary.process.dropped {
        let missing = counted(dropped, "event is", "events are");
        lines.push(format!("{missing} missing, so work is undercounted and a gap may not be real."));
    }
    let (pauses, windows) = (coverage::pauses(&summary.process), coverage::timing_windows(&summary.process));
    if !pauses.is_empty() {
        let (number, paused) = (counted(pauses.len() as u64, "pause", "pauses"), time(coverage::total_ns(&pauses)));
        lines.push(format!("The recording had {number}, of {paused} in all, which counts as neither busy nor idle."));
    }
    let in_windows = !windows.is_empty() && !working.is_empty();
    if in_windows {
        let (number, timed) = (counted(windows.len() as u64, "window", "windows"), time(coverage::total_ns(&windows)));
        lines.push(format!(
            "Device timing ran in {number}, for {timed} in all. Work outside is counted, and not timed."
        ));
    }
    let untimed = summary.kernels.iter().map(|row| row.ran.count.saturating_sub(row.ran.timed));
    if let (untimed @ 1.., false) = (untimed.fold(0, u64::saturating_add), working.is_empty() || in_windows) {
        lines.push(format!("{} no device time.", counted(untimed, "kernel has", "kernels have")));
    }
    if filtered && !working.is_empty() {
        lines.push("Only what the filters keep is counted: the GPU may have run other work in the gaps.".into());
    }
    lines
}

/// A call that has not returned is in no other figure, and may be the whole story.
fn blocked(summary: &Summary) -> Option<String> {
    let (process, traced_ns) = (&summary.process, summary.duration_ns()?);
    let oldest = process.open_calls.iter().min_by_key(|open| open.since)?;
    let (open_ns, name) = (process.last_seen.since(oldest.since), process.names.get(oldest.call.api));
    (open_ns >= BLOCKED_NS.max(traced_ns / 10)).then(|| {
        let stood = time(open_ns);
        format!("At the end it had been inside {name} for {stood}, which `gputap hang` can judge.")
    })
}

fn timed(summary: &Summary, working: &[(&DeviceRow, Usage)], filter: &Filter) -> Vec<String> {
    let filtered = *filter != Filter::default();
    let sum = |part: fn(&Usage) -> u64| working.iter().map(|(_, usage)| part(usage)).fold(0, u64::saturating_add);
    let (span_ns, busy_ns, idle_ns) = (sum(Usage::span_ns), sum(|usage| usage.busy_ns), sum(Usage::idle_ns));
    let (subject, over) = match working {
        [(row, _)] => (format!("GPU {} was", row.device.0), time(span_ns)),
        _ => (
            format!("The {} working GPUs were", working.len()),
            format!("{} each", time(span_ns / working.len() as u64)),
        ),
    };
    let is_busy = busy_ns >= span_ns / 100 * BUSY_PERCENT;
    let mut lines = vec![match is_busy {
        true => format!("{subject} busy for {} of {over}.", percent(busy_ns, span_ns)),
        false => format!("{subject} idle for {} of {over}.", percent(idle_ns, span_ns)),
    }];
    // What comes before the first operation and after the last is not idle time, and may be most of the run.
    let longest_ns = working.iter().map(|(_, usage)| usage.span_ns()).max().unwrap_or(0);
    let saw_all = summary.process.pauses.is_empty() && coverage::timing_windows(&summary.process).is_empty();
    let traced_ns = summary.duration_ns().filter(|&traced_ns| saw_all && !filtered && longest_ns < traced_ns / 2);
    lines.extend(traced_ns.map(|traced_ns| {
        format!(
            "That is only {} of the {} traced: before and after it, the GPU had no work.",
            percent(longest_ns, traced_ns),
            time(traced_ns)
        )
    }));
    let major: Vec<_> = summary.findings.iter().filter(|it| it.at_stake_ns >= it.out_of_ns / 10).take(2).collect();
    let operations = |row: &DeviceRow| row.kernels.saturating_add(row.memcpys).saturating_add(row.memsets);
    if is_busy && major.iter().all(|finding| finding.at_stake_ns < finding.out_of_ns / 4) {
        lines.extend(bound_by(summary, filter.range.is_none()).filter(|_| traced_ns.is_none()));
    } else if working.iter().all(|(row, _)| operations(row) < MIN_OPERATIONS) {
        lines.push("There are too few operations to show a pattern.".into());
    } else if major.is_empty() {
        let parts = [
            (sum(|usage| usage.host_late_ns), "the host had not yet asked for the next operation"),
            (sum(|usage| usage.submitted_ns), "the next operation had been asked for and had not started"),
            (sum(|usage| usage.unknown_ns), "the trace lacks the call that would explain it"),
        ];
        let (ns, why) = parts.into_iter().max().unwrap_or_default();
        lines.push(format!("No one cause stands out. For {} of the idle time, {why}.", percent(ns, idle_ns)));
    }
    lines.extend(major.into_iter().map(sentence));
    let mut by_share = working.to_vec();
    by_share.sort_by_key(|(_, usage)| u128::from(usage.idle_ns()) * 100 / u128::from(usage.span_ns().max(1)));
    if let [busiest, .., idlest] = by_share[..] {
        let [least, most] = [busiest.1, idlest.1].map(|usage| percent(usage.idle_ns(), usage.span_ns()));
        let [busiest, idlest] = [busiest.0.device.0, idlest.0.device.0];
        if least != most {
            lines.push(format!(
                "GPU {idlest} idled most, for {most} of its span, and GPU {busiest} least, for {least}."
            ));
        }
    }
    lines
}

/// What a busy device is busy with. One range cannot tell what bounds the run.
fn bound_by(summary: &Summary, whole_run: bool) -> Option<String> {
    let kernels_ns = summary.kernels.iter().filter_map(|row| row.ran.total_ns).fold(0, u64::saturating_add);
    let copies_ns = summary.copies.iter().filter_map(|row| row.ran.total_ns).fold(0, u64::saturating_add);
    if copies_ns > kernels_ns {
        return Some("More of that goes to copies than to kernels.".into());
    }
    let top = summary.kernels.first()?;
    let bound = if !whole_run || meaning::communicates(&top.name) {
        ""
    } else {
        "The run is GPU-bound, so the gain is in its kernels. "
    };
    let (name, part) = (names::kernel(&top.name), percent(top.ran.total_ns?, kernels_ns));
    Some(format!("{bound}The largest kernel, with {part} of their time, is {name}."))
}

fn untimed(summary: &Summary) -> Vec<String> {
    let mut lines = vec![
        "The trace has no device times, so it cannot tell when the GPU idled. \
         `gputap run --device-timing cupti` or `events` records them, and `gputap time` asks a running job for some."
            .into(),
    ];
    let waiting = summary.process.open_calls.iter().filter(|open| matches!(open.call.op, Op::Wait(_)));
    let since = waiting.map(|open| open.since.max(summary.first_seen.unwrap_or_default())).min();
    let waited_ns =
        summary.calls.wait.host_ns.saturating_add(since.map_or(0, |at| summary.process.last_seen.since(at)));
    let traced_ns = summary.recorded_ns().unwrap_or(0);
    if 0 < waited_ns && waited_ns <= traced_ns {
        lines.push(format!(
            "The host waited for the GPU for {} of {}.",
            percent(waited_ns, traced_ns),
            time(traced_ns)
        ));
    }
    lines.extend(summary.findings.first().map(sentence));
    lines
}

fn sentence(finding: &Finding) -> String {
    let (what, names_a_place) = match finding.kind {
        FindingKind::DataLoading => ("The GPU waits for the data loader", false),
        FindingKind::HostWork => ("The GPU waits for work on the host", true),
        FindingKind::LaunchBound => ("The run is launch-bound: the GPU waits for the next launch", false),
        FindingKind::Synchronization => ("The GPU runs dry after the host's waits and synchronous copies", true),
        FindingKind::PageableCopies => ("Copies from or to pageable memory hold up the GPU", false),
        FindingKind::AllocationChurn => ("Freeing and allocating in the loop holds up the GPU", false),
        FindingKind::ExposedCommunication => ("The GPU communicates with no compute beside it", false),
        FindingKind::DelayedStart => ("Something outside the trace holds back queued work", false),
        FindingKind::SlowSteps => ("Slow steps overrun the usual one", false),
    };
    let place = finding.responsible.as_ref().filter(|_| names_a_place);
    let place = place.map_or(String::new(), |name| format!(" (above all {})", names::range(name)));
    format!("{what} for {} of the time{place}.", percent(finding.at_stake_ns, finding.out_of_ns))
}
