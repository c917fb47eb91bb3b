//! Collects a trace's allocations and frees, each with the ranges that it was made in.

use std::io;

use rustc_hash::FxHashMap;

use super::Owner;
use crate::analysis::meaning;
use crate::analysis::steps::Candidates;
use crate::event::*;
use crate::import::Trace;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub at: Nanos,
    pub device: Option<Device>,
    pub kind: MemoryKind,
    pub address: Address,
    pub bytes: i64,
    pub allocated: u64,
    pub reserved: u64,
    pub refused: u64,
    pub owner: Owner,
}

pub struct Changes {
    pub process: Process,
    pub list: Vec<Change>,
    pub span: (Nanos, Nanos),
    pub step_ends: Vec<Nanos>,
}

/// A range is whole only after what is inside it, so a thread's allocations wait here for theirs.
#[derive(Default)]
struct Waiting {
    /// Indices of those with no range yet, oldest first.
    unranged: Vec<usize>,
    /// Runs of those that share their outermost operator so far.
    runs: Vec<(NameId, Vec<usize>)>,
}

impl Waiting {
    fn enclose(&mut self, list: &mut [Change], begin: Nanos, range: Range) {
        match range.kind {
            RangeKind::User | RangeKind::Step => {
                while let Some(index) = self.unranged.pop_if(|index| list[*index].at >= begin) {
                    list[index].owner.range = range.name;
                }
            }
            RangeKind::Operator => {
                let mut inside = Vec::new();
                while let Some((_, mut run)) = self.runs.pop_if(|(_, run)| list[run[0]].at >= begin) {
                    // The shorter is moved into the longer, so that deep nesting stays cheap.
                    if run.len() > inside.len() {
                        std::mem::swap(&mut run, &mut inside);
                    }
                    inside.append(&mut run);
                }
                self.runs.extend((!inside.is_empty()).then_some((range.name, inside)));
            }
            RangeKind::Function => {}
        }
    }
}

pub fn collect(trace: &Trace) -> io::Result<Changes> {
    let (mut list, mut threads) = (Vec::<Change>::new(), FxHashMap::<Thread, Waiting>::default());
    let (mut open, mut steps, mut first) = (OpenRanges::default(), Candidates::default(), Nanos(u64::MAX));
    let mut take = |event: &Event, names: &Names| match event.what {
        What::Memory(MemoryChange { device, kind, address, bytes, allocated, reserved, stack, refused, .. }) => {
            if bytes > 0 || refused > 0 {
                let waiting = threads.entry(event.thread).or_default();
                waiting.unranged.push(list.len());
                waiting.runs.push((NameId::NONE, vec![list.len()]));
            }
            let owner = Owner { stack, ..Owner::default() };
            list.push(Change { at: event.begin, device, kind, address, bytes, allocated, reserved, refused, owner });
        }
        What::Range(range) => {
            steps.add(event, names);
            // One with an id need not nest, and may have ended on another thread.
            if let Some(waiting) = threads.get_mut(&event.thread).filter(|_| range.id == 0 && range.edge == Edge::Whole)
            {
                waiting.enclose(&mut list, event.begin, range);
            }
        }
        What::Call(_) | What::Device(_) => {}
    };
    let mut process = trace.replay(|event, process| {
        if !matches!(event.what, What::Device(_)) {
            first = first.min(event.begin);
        }
        open.join(event).inspect(|whole| take(whole, &process.names));
    })?;
    open.close_all(process.last_seen).iter().rev().for_each(|unclosed| take(unclosed, &process.names));

    for (operator, run) in threads.into_values().flat_map(|waiting| waiting.runs) {
        run.into_iter().for_each(|index| list[index].owner.operator = operator);
    }
    // They come first and have no totals, so the trace's own change at the window's edge shows what they add up to.
    if let Some(window) = &process.window {
        let before = |&Held { change, range, operator, .. }: &Held| {
            let (MemoryChange { device, kind, address, bytes, stack, .. }, at) = (change, window.since);
            let owner = Owner { stack, range, operator };
            Change { at, device, kind, address, bytes, allocated: 0, reserved: 0, refused: 0, owner }
        };
        list.splice(..0, window.held.iter().map(before));
    }
    let step_ends = steps.choose(&process).rows.iter().map(|step| step.host.end).collect();
    let mut plain = FxHashMap::default();
    for range in list.iter_mut().map(|change| &mut change.owner.range) {
        *range = *plain.entry(*range).or_insert_with(|| without_number(&mut process.names, *range));
    }
    let last = list.iter().map(|change| change.at).fold(process.last_seen, Nanos::max);
    Ok(Changes { process, list, span: (trace.origin().unwrap_or(first).min(last), last), step_ends })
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
