//! The second pass, which ties device work to its calls and so learns where the time went.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use super::causes::Causes;
use super::host::Host;
use super::ranges::{Enclosing, RangeSet};
use super::relay::{Relay, relay};
use super::stalls::{Stall, Stalls};
use super::steps::Steps;
use super::tally::{Asked, Tally, is_worth_pinning};
use super::timeline::{Class, NO_CALL, Operation, Timelines};
use super::{Join, Span, Survey, Timed, Usage, add_ns, coverage, meaning};
use crate::event::*;
use crate::import::Trace;

/// What device work needs to know of the call that asked for it.
#[derive(Clone, Copy)]
struct Origin {
    begin: Nanos,
    thread: Thread,
    ranges: RangeSet,
    asked: Asked,
    stall: Stall,
}

/// What the first pass learned.
pub struct Known<'a> {
    pub process: &'a Process,
    pub survey: Survey,
    pub enclosing: Enclosing,
    pub host: &'a Host,
}

pub fn time(
    trace: &Trace,
    Known { process, survey, mut enclosing, host }: Known,
    tally: &mut Tally,
    steps: &mut Steps,
) -> io::Result<BTreeMap<Device, (Usage, Causes)>> {
    let (mut join, mut stalls) = (Join::new(survey), Stalls::default());
    let mut timelines = Timelines::new(host, steps, trace.windows(), coverage::blind(process));
    let (mut in_sets, mut communicates) = (Vec::<Option<u64>>::new(), FxHashMap::default());
    let mut take = |timelines: &mut Timelines, timed: Timed, origin: Option<Origin>| {
        let asked = origin.map_or(Asked::Unknown, |origin| origin.asked);
        let kernel = tally.add_time(&timed, asked, process);
        let class = match timed.work.work {
            Work::Kernel(_) => {
                let by_name = || meaning::communicates(process.names.get(kernel));
                if *communicates.entry(kernel).or_insert_with(by_name) { Class::Communication } else { Class::Compute }
            }
            Work::Graph(_) => Class::Compute,
            Work::Copy(copy) if copy.direction == Direction::Peer => Class::Communication,
            Work::Copy(copy) if is_worth_pinning(copy) => Class::PageableCopy,
            Work::Copy(_) | Work::Fill { .. } => Class::OtherCopy,
        };
        let (called, thread, stall) =
            origin.map_or((NO_CALL, Thread(0), Stall::default()), |origin| (origin.begin, origin.thread, origin.stall));
        let (ran, in_graph) = (Span { begin: timed.begin, end: timed.end }, matches!(asked, Asked::Graph(_)));
        timelines.add(timed.work.device, Operation { ran, called, thread, stall, class, in_graph });
        if let Some(Origin { ranges: RangeSet(set), .. }) = origin {
            in_sets.resize(in_sets.len().max(set as usize + 1), None);
            add_ns(&mut in_sets[set as usize], timed.duration_ns());
        }
    };
    enclosing.rewind();
    let read = |events: &mut Relay<Event>| trace.replay(|event, _| events.send(*event));
    relay(read, |event| {
        let mut stall = Stall::default();
        match &event.what {
            What::Range(range) => enclosing.follow(event.thread, *range),
            What::Call(call) => stall = stalls.add(event, call),
            _ => {}
        }
        let origin = |call: &Call| Origin {
            begin: event.begin,
            thread: event.thread,
            ranges: enclosing.at(event.thread, event.begin),
            asked: Asked::of(call.op),
            stall,
        };
        if let Some(settled) = join.add(event, origin, |timed, origin| take(&mut timelines, timed, origin)) {
            timelines.settle(settled);
        }
    })?;
    join.finish(|timed, origin| take(&mut timelines, timed, origin));
    for (names, device_ns) in
        enclosing.sets().filter_map(|(set, names)| Some((names, (*in_sets.get(set.0 as usize)?)?)))
    {
        names.iter().for_each(|&name| tally.add_range_time(name, device_ns));
    }
    Ok(timelines.finish())
}
