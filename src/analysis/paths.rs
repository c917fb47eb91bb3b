//! Sums device time by the nest of ranges that launched it, and by what ran.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use super::survey::can_cause_work;
use super::{Join, Survey, Timed};
use crate::event::*;
use crate::import::Trace;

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

/// The ranges of one thread that have a call inside.
#[derive(Default)]
struct Ranges {
    last_call: Option<Nanos>,
    /// The next to begin is last.
    ahead: Vec<(Nanos, Nanos, NameId)>,
    entered: Vec<(Nanos, Nest)>,
}

pub fn paths(trace: &Trace) -> io::Result<Paths> {
    let (mut survey, mut open, mut threads) =
        (Survey::default(), OpenRanges::default(), FxHashMap::<Thread, Ranges>::default());
    let mut learn = |event: Event| match event.what {
        What::Call(call) if can_cause_work(&call) => {
            threads.entry(event.thread).or_default().last_call = Some(event.begin)
        }
        What::Range(Range { edge: Edge::Whole, id: 0, name, .. }) => {
            let thread = threads.get_mut(&event.thread).filter(|thread| thread.last_call >= Some(event.begin));
            thread.into_iter().for_each(|thread| thread.ahead.push((event.begin, event.end, name)));
        }
        _ => {}
    };
    let process = trace.replay(|event, _| {
        survey.add(event);
        open.join(event).map(&mut learn);
    })?;
    open.close_all(process.last_seen).into_iter().rev().for_each(learn);
    // Of ranges with the same extent, the outer came later, and the sort keeps it there.
    threads.values_mut().for_each(|thread| thread.ahead.sort_by_key(|&(begin, end, _)| (Reverse(begin), end)));

    let (mut nests, mut known) = (vec![(0, NameId::NONE)], FxHashMap::default());
    let mut nest_at = |thread: Thread, moment: Nanos| {
        let Ranges { ahead, entered, .. } = threads.entry(thread).or_default();
        while entered.pop_if(|(end, _)| *end <= moment).is_some() {}
        while let Some((_, end, name)) = ahead.pop_if(|(begin, ..)| *begin <= moment) {
            if moment < end && entered.len() < MAX_DEPTH {
                let nest = (entered.last().map_or(0, |around| around.1), name);
                entered.push((end, *known.entry(nest).or_insert_with(|| (nests.len(), nests.push(nest)).0)));
            }
        }
        entered.last().map_or(0, |innermost| innermost.1)
    };
    let (mut join, mut device_ns) = (Join::new(survey), FxHashMap::<_, u64>::default());
    let mut take = |timed: Timed, origin: Option<(Nest, NameId)>| {
        let (nest, launched) = origin.unwrap_or_default();
        let ran = match timed.work.work {
            Work::Kernel(Kernel { name, .. }) => Ran::Kernel(if name == NameId::NONE { launched } else { name }),
            Work::Copy(transfer) => Ran::Copy(transfer.direction),
            Work::Fill { .. } => Ran::Fill,
            Work::Graph(_) => Ran::Graph,
        };
        let sum = device_ns.entry((nest, timed.work.device, ran)).or_default();
        *sum = sum.saturating_add(timed.duration_ns());
    };
    trace.replay(|event, _| {
        let origin = |call: &Call| {
            (
                nest_at(event.thread, event.begin),
                if let Op::Launch(kernel) = call.op { kernel.name } else { NameId::NONE },
            )
        };
        join.add(event, origin, &mut take);
    })?;
    join.finish(take);
    Ok(Paths { process, nests, device_ns })
}
