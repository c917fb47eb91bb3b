//! Turns a process's events into figures. An analysis returns data, which the CLI only presents.
//!
//! Memory does not grow with the trace. The first pass counts, and [`Survey`]s how far out of order the events are. The
//! second, needed only where there are device times, uses that to know when it can let go of each call and interval.

#![forbid(unsafe_code)]

mod causes;
pub mod compare;
pub mod coverage;
mod diagnose;
mod durations;
mod finding;
mod habits;
pub mod hang;
mod host;
mod join;
pub mod live;
mod meaning;
pub mod memory;
pub mod names;
pub mod paths;
mod ranges;
pub mod ranks;
mod relay;
mod stalls;
mod steps;
mod summary;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod timing;
pub mod units;
mod verdict;
pub mod window;

use std::collections::BTreeMap;
use std::io;

use self::diagnose::Diagnosis;
pub use self::finding::{Finding, FindingKind, Span};
use self::habits::Habits;
use self::host::Host;
pub use self::join::{Join, Timed};
use self::ranges::Enclosing;
use self::relay::{Relay, relay};
use self::steps::{Candidates, MAX_STEPS};
pub use self::summary::*;
pub use self::survey::Survey;
use self::tally::Tally;
use crate::event::*;
use crate::import::{Filter, Trace};

pub fn summarize(trace: &Trace) -> io::Result<Summary> {
    summarize_with(trace, Survey::default())
}

fn summarize_with(trace: &Trace, mut survey: Survey) -> io::Result<Summary> {
    let (mut tally, mut enclosing, mut open) =
        (Tally::new(trace.counting()), Enclosing::default(), OpenRanges::default());
    let (mut host, mut habits, mut candidates) = (Host::default(), Habits::default(), Candidates::default());
    let mut collectives = ranks::Collector::default();
    // What needs the process's names stays with the reader, which is still adding to them.
    let read = |whole_events: &mut Relay<Event>| {
        trace.replay(|event, process| {
            survey.add(event);
            collectives.add(event, process);
            match &event.what {
                What::Range(range) => {
                    let Some(whole) = open.join(event) else { return };
                    candidates.add(&whole, &process.names);
                    if range.edge != Edge::Pop {
                        enclosing.learn(&whole);
                    }
                    return whole_events.send(whole);
                }
                What::Call(_) => candidates.add(event, &process.names),
                _ => {}
            }
            whole_events.send(*event);
        })
    };
    let process = relay(read, |event| {
        tally.add(event);
        host.add(event);
        if let What::Call(call) = &event.what {
            habits.add(event, call);
        }
    })?;
    for unclosed in open.close_all(process.last_seen) {
        tally.add(&unclosed);
        host.add(&unclosed);
        // Only a range from `Start` has an id.
        if matches!(unclosed.what, What::Range(Range { id: 1.., .. })) {
            enclosing.learn(&unclosed);
        }
    }
    host.index(&process.names);
    let (mut steps, mut devices) = (candidates.choose(&process), BTreeMap::new());
    steps.rows.retain(|step| !coverage::meets_pause(&process, step.host));
    if survey.has_device_times() {
        let known = timing::Known { process: &process, survey, enclosing, host: &host };
        devices = timing::time(trace, known, &mut tally, &mut steps)?;
    }

    let mut summary = tally.finish(process, devices.iter().map(|(&device, (usage, _))| (device, *usage)));
    summary.origin = trace.origin().or(summary.first_seen).unwrap_or_default();
    summary.steps = steps.rows;
    summary.part = collectives.finish(&summary.process, &summary.kernels, trace.filter() != Filter::default());
    summary.warnings.extend(steps.cut_short.then(|| format!("only the first {MAX_STEPS} steps are listed and judged")));
    for (&device, (_, causes)) in &devices {
        summary.gaps.extend(causes.longest.iter().map(|&(span, host_late_ns, place)| {
            let host = place.names().map(|name| summary.process.names.get(name).into()).collect();
            GapRow { device, span, host_late_ns, host }
        }));
    }
    summary.gaps.sort_by_key(|gap| std::cmp::Reverse(gap.span.duration_ns()));
    summary.findings = Diagnosis { summary: &summary, devices: &devices, host: &host, habits: &habits }.findings();
    summary.verdict = verdict::verdict(&summary, &trace.filter());
    Ok(summary)
}

/// Adds to a sum that is unknown until it has a part.
fn add_ns(sum: &mut Option<u64>, ns: u64) {
    *sum = Some(sum.unwrap_or(0).saturating_add(ns));
}
