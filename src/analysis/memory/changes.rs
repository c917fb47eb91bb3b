//! Puts a trace's allocations and frees in order, each with the ranges that it was made in.
//!
//! Threads' records come in batches, and a range is whole only after what is inside it. So the changes, and the ranges
//! that hold an allocation, are sorted by their beginnings in a spool.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io;

use rustc_hash::FxHashMap;

use super::{Owner, Place, symbols};
use crate::analysis::meaning;
use crate::analysis::steps::Candidates;
use crate::event::*;
use crate::import::{Spool, Trace};

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub at: Nanos,
    pub what: MemoryChange,
    pub owner: Owner,
}

pub struct Changes {
    pub process: Process,
    pub span: (Nanos, Nanos),
    pub step_ends: Vec<Nanos>,
    pub stacks: HashMap<StackId, Vec<Place>>,
    /// In place of its end, each event has its turn in the trace, which tells whether a range had closed by then.
    spool: Spool,
    /// One id for the stacks that read alike, and one name for a range whatever its step's number.
    same_stack: FxHashMap<StackId, StackId>,
    same_range: FxHashMap<NameId, NameId>,
}

/// A range comes before what is inside it.
fn order(event: &Event) -> (Nanos, Reverse<Nanos>) {
    (event.begin, Reverse(if matches!(event.what, What::Range(_)) { event.end } else { Nanos(0) }))
}

fn has_owner(change: &MemoryChange) -> bool {
    change.bytes > 0 || change.refused > 0
}

pub fn collect(trace: &Trace) -> io::Result<Changes> {
    let (mut spool, mut turn, mut allocated_at) = (Spool::ordered_by(order), 0, FxHashMap::default());
    let (mut stacks, mut ranges) = (BTreeSet::new(), BTreeSet::new());
    let (mut open, mut steps) = (OpenRanges::default(), Candidates::default());
    let (mut first, mut last) = (Nanos(u64::MAX), Nanos(0));
    let mut take = |event: &Event, names: &Names| {
        match event.what {
            What::Memory(change) => {
                allocated_at.extend(has_owner(&change).then_some((event.thread, event.begin)));
                stacks.insert(change.stack);
                last = last.max(event.begin);
            }
            What::Range(range) => {
                steps.add(event, names);
                // One with an id need not nest, and may have ended on another thread.
                let can_own = range.id == 0 && range.edge == Edge::Whole && range.kind != RangeKind::Function;
                if !can_own || allocated_at.get(&event.thread).is_none_or(|&at| at < event.begin) {
                    return;
                }
                ranges.extend((range.kind != RangeKind::Operator).then_some(range.name));
            }
            What::Call(_) | What::Device(_) => return,
        }
        turn += 1;
        spool.push(&Event { end: Nanos(turn), ..*event });
    };
    let mut process = trace.replay(|event, process| {
        if !matches!(event.what, What::Device(_)) {
            first = first.min(event.begin);
        }
        open.join(event).inspect(|whole| take(whole, &process.names));
    })?;
    open.close_all(process.last_seen).iter().rev().for_each(|unclosed| take(unclosed, &process.names));
    for held in process.window.iter().flat_map(|window| &window.held) {
        stacks.insert(held.change.stack);
        ranges.insert(held.range);
    }

    let step_ends = steps.choose(&process).rows.iter().map(|step| step.host.end).collect();
    let same_range = ranges.into_iter().map(|name| (name, without_number(&mut process.names, name))).collect();
    let mut same_stack: Vec<_> = stacks.into_iter().map(|id| (id, id)).collect();
    let stacks = symbols::name_all(&mut process, same_stack.iter_mut().map(|(_, same)| same));
    let (same_stack, last) = (same_stack.into_iter().collect(), last.max(process.last_seen));
    let span = (trace.origin().unwrap_or(first).min(last), last);
    Ok(Changes { process, span, step_ends, stacks, spool: spool.finish()?, same_stack, same_range })
}

impl Changes {
    /// Gives `visit` each change, in the order of their times.
    pub fn replay(&self, mut visit: impl FnMut(&Change)) -> io::Result<()> {
        let mut give = |at, what: MemoryChange, range, operator| {
            let stack = self.same_stack.get(&what.stack).copied().unwrap_or_default();
            let range = self.same_range.get(&range).copied().unwrap_or_default();
            visit(&Change { at, what, owner: Owner { stack, range, operator } });
        };
        // These have no totals, so that the trace's own change at the window's edge shows what they add up to.
        if let Some(window) = &self.process.window {
            for &Held { change, range, operator, .. } in &window.held {
                give(window.since, MemoryChange { allocated: 0, reserved: 0, ..change }, range, operator);
            }
        }
        // Each thread's named ranges and its operators, outermost first, with the turns in which they close.
        let mut threads = FxHashMap::<Thread, [Vec<(Nanos, NameId)>; 2]>::default();
        let leave = |open: &mut Vec<(Nanos, NameId)>, turn| while open.pop_if(|last| last.0 < turn).is_some() {};
        self.spool.replay(|&Event { thread, begin, end: turn, what }| match what {
            What::Range(range) => {
                let open = &mut threads.entry(thread).or_default()[usize::from(range.kind == RangeKind::Operator)];
                leave(open, turn);
                open.push((turn, range.name));
            }
            What::Memory(change) => match threads.get_mut(&thread).filter(|_| has_owner(&change)) {
                Some([ranges, operators]) => {
                    leave(ranges, turn);
                    leave(operators, turn);
                    let name = |open: Option<&(Nanos, NameId)>| open.map_or(NameId::NONE, |open| open.1);
                    give(begin, change, name(ranges.last()), name(operators.first()));
                }
                None => give(begin, change, NameId::NONE, NameId::NONE),
            },
            What::Call(_) | What::Device(_) => {}
        })
    }
}

/// `ProfilerStep#12` and `step 13` each stand for all their kind.
fn without_number(names: &mut Names, name: NameId) -> NameId {
    let text = names.get(name);
    let stem = text.trim_end_matches(|letter: char| letter.is_ascii_digit());
    match stem
        .strip_suffix(['#', ' ', '_'])
        .filter(|stem| stem.len() + 1 < text.len() && meaning::step_family(text).is_some())
    {
        Some(stem) => names.intern(String::from(stem).as_str()),
        None => name,
    }
}
