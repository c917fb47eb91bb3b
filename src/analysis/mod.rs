//! Turns a process's events into figures. An analysis returns data, which the CLI only presents.
//!
//! Memory does not grow with the trace. The first pass counts, and [`Survey`]s how far out of order the events are. The
//! second, needed only where there are device times, uses that to know when it can let go of each call and interval.

#![forbid(unsafe_code)]

mod finding;
mod join;
pub mod names;
mod ranges;
mod summary;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
pub mod units;

use std::io;

pub use self::finding::{Finding, FindingKind, Span};
pub use self::join::{Join, Timed};
use self::ranges::{Enclosing, RangeSet};
pub use self::summary::*;
pub use self::survey::Survey;
use self::tally::Tally;
use self::timeline::Timelines;
use crate::event::*;
use crate::import::Trace;

pub fn summarize(trace: &Trace) -> io::Result<Summary> {
    summarize_with(trace, Survey::default())
}

/// What device work needs to know of the call that asked for it.
#[derive(Clone, Copy)]
struct Origin {
    begin: Nanos,
    kernel: NameId,
    ranges: RangeSet,
}

fn summarize_with(trace: &Trace, mut survey: Survey) -> io::Result<Summary> {
    let (mut tally, mut enclosing) = (Tally::new(trace.counting()), Enclosing::default());
    let mut open = OpenRanges::default();
    let process = trace.replay(|event, _| {
        survey.add(event);
        if let What::Range(range) = event.what {
            let Some(whole) = open.join(event) else { return };
            tally.add(&whole);
            if range.edge != Edge::Pop {
                enclosing.learn(&whole);
            }
        } else {
            tally.add(event);
        }
    })?;
    for unclosed in open.close_all(process.last_seen) {
        tally.add(&unclosed);
        // Only a range from `Start` has an id.
        if matches!(unclosed.what, What::Range(Range { id: 1.., .. })) {
            enclosing.learn(&unclosed);
        }
    }
    let mut timelines = Timelines::default();
    if survey.has_device_times() {
        time(trace, survey, enclosing, &mut tally, &mut timelines)?;
    }
    Ok(tally.finish(process, timelines))
}

/// The second pass, which ties device work to its calls.
fn time(
    trace: &Trace,
    survey: Survey,
    mut enclosing: Enclosing,
    tally: &mut Tally,
    timelines: &mut Timelines,
) -> io::Result<()> {
    let mut join = Join::new(survey);
    let mut in_sets = Vec::<Option<u64>>::new();
    let mut take = |timelines: &mut Timelines, timed: Timed, origin: Option<Origin>| {
        timelines.add(&timed, origin.map(|origin| origin.begin));
        tally.add_time(&timed, origin.map_or(NameId::NONE, |origin| origin.kernel));
        if let Some(Origin { ranges: RangeSet(set), .. }) = origin {
            in_sets.resize(in_sets.len().max(set as usize + 1), None);
            add_ns(&mut in_sets[set as usize], timed.duration_ns());
        }
    };
    enclosing.rewind();
    trace.replay(|event, _| {
        if let What::Range(range) = event.what {
            enclosing.follow(event.thread, range);
        }
        let origin = |call: &Call| Origin {
            begin: event.begin,
            kernel: if let Op::Launch(kernel) = call.op { kernel.name } else { NameId::NONE },
            ranges: enclosing.at(event.thread, event.begin),
        };
        if let Some(settled) = join.add(event, origin, |timed, origin| take(timelines, timed, origin)) {
            timelines.settle(settled);
        }
    })?;
    join.finish(|timed, origin| take(timelines, timed, origin));
    for (names, device_ns) in
        enclosing.sets().filter_map(|(set, names)| Some((names, (*in_sets.get(set.0 as usize)?)?)))
    {
        names.iter().for_each(|&name| tally.add_range_time(name, device_ns));
    }
    Ok(())
}

/// Adds to a sum that is unknown until it has a part.
fn add_ns(sum: &mut Option<u64>, ns: u64) {
    *sum = Some(sum.unwrap_or(0).saturating_add(ns));
}
