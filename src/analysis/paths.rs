//! Sums device time by the nest of ranges that launched it, and by what ran.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use super::survey::can_cause_work;
use super::{Join, Survey, Timed};
use crate::event::*;
use crate::import::{Spool, Trace};

/// Ranges inside this many others are left out.
const MAX_DEPTH: usize = 256;

/// A nest of ranges, as an index into [`Paths::nests`]. 0 is the empty one.
pub type Nest = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ran {
    Kernel(NameId),
    Copy(Direction),
    Fill,
    Graph,
}

pub struct Paths {
    pub process: Process,
    /// For each nest, the one around it and its innermost range.
    nests: Vec<(Nest, NameId)>,
    pub device_ns: FxHashMap<(Nest, Device, Ran), u64>,
}

impl Paths {
    /// The innermost first.
    pub fn ranges(&self, nest: Nest) -> impl Iterator<Item = NameId> {
        let outward = std::iter::successors(Some(nest), |&nest| Some(self.nests[nest].0));
        outward.take_while(|&nest| nest != 0).map(|nest| self.nests[nest].1)
    }
}

/// A range is whole only after what is inside it, so ranges and work meet in a spool, where each range comes first.
/// There, work has its call's thread and begin, and its duration in place of its end.
fn order(event: &Event) -> (Nanos, Reverse<Nanos>) {
    (event.begin, Reverse(if matches!(event.what, What::Range(_)) { event.end } else { Nanos(0) }))
}

/// The ranges of one thread that have a call inside.
#[derive(Default)]
struct Ranges {
    /// Those that have begun since the thread's last work was asked for, outermost first.
    begun: Vec<(Nanos, Nanos, NameId)>,
    entered: Vec<(Nanos, Nest)>,
}

pub fn paths(trace: &Trace) -> io::Result<Paths> {
    let (mut survey, mut open, mut spool) = (Survey::default(), OpenRanges::default(), Spool::ordered_by(order));
    let (mut last_calls, mut threads) = (FxHashMap::default(), FxHashMap::<Thread, Ranges>::default());
    let mut learn = |event: Event| match event.what {
        What::Call(call) if can_cause_work(&call) => drop(last_calls.insert(event.thread, event.begin)),
        What::Range(Range { edge: Edge::Whole, id: 0, .. }) if last_calls.get(&event.thread) >= Some(&event.begin) => {
            threads.entry(event.thread).or_default();
            spool.push(&event);
        }
        _ => {}
    };
    let process = trace.replay(|event, _| {
        survey.add(event);
        open.join(event).map(&mut learn);
    })?;
    let (mut nests, mut device_ns) = (vec![(0, NameId::NONE)], FxHashMap::<_, u64>::default());
    if !survey.has_device_times() {
        return Ok(Paths { process, nests, device_ns });
    }
    open.close_all(process.last_seen).into_iter().rev().for_each(learn);

    let mut add = |nest: Nest, work: DeviceWork, ns: u64| {
        let ran = match work.work {
            Work::Kernel(kernel) => Ran::Kernel(kernel.name),
            Work::Copy(transfer) => Ran::Copy(transfer.direction),
            Work::Fill { .. } => Ran::Fill,
            Work::Graph(_) => Ran::Graph,
        };
        let sum = device_ns.entry((nest, work.device, ran)).or_default();
        *sum = sum.saturating_add(ns);
    };
    let mut take = |mut timed: Timed, origin: Option<(Thread, Nanos, NameId)>| {
        if let (Work::Kernel(kernel @ Kernel { name: NameId::NONE, .. }), Some(origin)) = (&mut timed.work.work, origin)
        {
            kernel.name = origin.2;
        }
        match origin.filter(|(thread, ..)| threads.contains_key(thread)) {
            Some((thread, begin, _)) => {
                spool.push(&Event { thread, begin, end: Nanos(timed.duration_ns()), what: What::Device(timed.work) });
            }
            None => add(0, timed.work, timed.duration_ns()),
        }
    };
    let mut join = Join::new(survey);
    trace.replay(|event, _| {
        let launched = |call: &Call| if let Op::Launch(kernel) = call.op { kernel.name } else { NameId::NONE };
        join.add(event, |call| (event.thread, event.begin, launched(call)), &mut take);
    })?;
    join.finish(take);

    let mut known = FxHashMap::default();
    spool.finish()?.replay(|&Event { thread, begin: now, end, what }| {
        let Ranges { begun, entered } = threads.entry(thread).or_default();
        match what {
            What::Range(range) => {
                while begun.pop_if(|(_, end, _)| *end <= now).is_some() {}
                begun.push((now, end, range.name));
            }
            What::Device(work) => {
                while entered.pop_if(|(end, _)| *end <= now).is_some() {}
                // Of ranges with the same extent, the outer came later.
                begun.chunk_by_mut(|one, next| (one.0, one.1) == (next.0, next.1)).for_each(<[_]>::reverse);
                for (_, end, name) in begun.drain(..) {
                    if now < end && entered.len() < MAX_DEPTH {
                        let nest = (entered.last().map_or(0, |around| around.1), name);
                        entered.push((end, *known.entry(nest).or_insert_with(|| (nests.len(), nests.push(nest)).0)));
                    }
                }
                add(entered.last().map_or(0, |innermost| innermost.1), work, end.0);
            }
            What::Call(_) | What::Memory(_) => {}
        }
    })?;
    Ok(Paths { process, nests, device_ns })
}
