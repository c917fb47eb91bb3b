//! The stretches of a trace in which the recording was paused, or the devices were timed.

use super::Span;
use crate::event::{Nanos, Pause, Process, Timing, TimingMode};

/// One that the trace ends in lasts until then.
pub fn pauses(process: &Process) -> Vec<Span> {
    let spans = process.pauses.iter().map(|it| Span { begin: it.since, end: it.until.unwrap_or(process.last_seen) });
    spans.filter(|span| span.end > first_moment(process)).collect()
}

/// A range that a pause cut ends just where the pause begins.
pub fn meets_pause(process: &Process, span: Span) -> bool {
    let next = process.pauses.partition_point(|pause| pause.until.is_some_and(|until| until <= span.begin));
    process.pauses.get(next).is_some_and(|pause| pause.since <= span.end)
}

/// The stretches with device timing, or none if it was on all the time that anything was recorded.
pub fn timing_windows(process: &Process) -> Vec<Span> {
    let is_gap = |change: &Timing| {
        change.mode == TimingMode::Off && !meets_pause(process, Span { begin: change.since, end: change.since })
    };
    let mut windows = if process.timing.iter().any(is_gap) { timed(process) } else { Vec::new() };
    windows.retain(|span| span.end > first_moment(process));
    windows
}

/// Definitions reach further back: to a forked child's parent, and to what `--keep` has trimmed.
fn first_moment(process: &Process) -> Nanos {
    process.window.as_ref().map_or(Nanos(process.identity.recording_since), |window| window.since)
}

fn timed(process: &Process) -> Vec<Span> {
    let ends = process.timing.iter().skip(1).map(|next| next.since).chain([process.last_seen]);
    let stretches = process.timing.iter().zip(ends).filter(|(change, _)| change.mode != TimingMode::Off);
    stretches.map(|(change, end)| Span { begin: change.since, end }).collect()
}

pub fn total_ns(spans: &[Span]) -> u64 {
    spans.iter().map(Span::duration_ns).fold(0, u64::saturating_add)
}

/// Where a device may have worked without a trace of it: in pauses, and between two stretches of timing.
#[derive(Default)]
pub struct Blind([Vec<Span>; 2]);

pub fn blind(process: &Process) -> Blind {
    let between = |pair: &[Span]| Span { begin: pair[0].end, end: pair[1].begin };
    let pause = |it: &Pause| Span { begin: it.since, end: it.until.unwrap_or(Nanos(u64::MAX)) };
    Blind([process.pauses.iter().map(pause).collect(), timed(process).windows(2).map(between).collect()])
}

impl Blind {
    #[inline]
    pub fn meets(&self, span: Span) -> bool {
        self.0.iter().any(|spans| {
            spans.get(spans.partition_point(|blind| blind.end < span.begin)).is_some_and(|blind| blind.begin < span.end)
        })
    }
}
