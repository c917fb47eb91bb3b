//! Finds the iterations of the program's main loop, and sums the work of each.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Span, StepRow, add_ns, meaning};
use crate::event::{Event, NameId, Names, Nanos, Op, Process, RangeKind, Thread, What};

pub const MAX_STEPS: usize = 100_000;

/// The ranges that may be steps. Those that are declared so have no family.
#[derive(Default)]
pub struct Candidates {
    families: BTreeMap<Option<usize>, Vec<(Span, NameId, Thread)>>,
    known: FxHashMap<NameId, Option<usize>>,
    /// When the last call that asked for device work began.
    last_asked: Nanos,
}

#[derive(Default)]
pub struct Steps {
    /// In order, and not overlapping.
    pub rows: Vec<StepRow>,
    pub cut_short: bool,
    latest: usize,
}

impl Candidates {
    /// Takes calls and whole ranges.
    #[inline]
    pub fn add(&mut self, event: &Event, names: &Names) {
        if let What::Call(call) = &event.what
            && matches!(call.op, Op::Launch(_) | Op::GraphLaunch(_) | Op::Copy(_) | Op::Fill { .. })
        {
            self.last_asked = self.last_asked.max(event.begin);
        }
        let What::Range(range) = event.what else { return };
        let family = match range.kind {
            _ if event.begin == event.end => return,
            RangeKind::Step => None,
            RangeKind::User => {
                match *self.known.entry(range.name).or_insert_with(|| meaning::step_family(names.get(range.name))) {
                    None => return,
                    family => family,
                }
            }
            _ => return,
        };
        let members = self.families.entry(family).or_default();
        if members.len() <= MAX_STEPS {
            members.push((Span { begin: event.begin, end: event.end }, range.name, event.thread));
        }
    }

    /// Declared steps, or else the repeated family that covers most time.
    pub fn choose(self, process: &Process) -> Steps {
        let covered = |members: &[(Span, _, _)]| members.iter().map(|it| u128::from(it.0.duration_ns())).sum::<u128>();
        let families = self.families.into_iter().filter(|(family, members)| family.is_none() || members.len() > 1);
        let best = families.max_by_key(|(family, members)| (family.is_none(), covered(members)));
        let (mut members, names) = (best.unwrap_or_default().1, &process.names);
        // Only a part is left of the step that was under way where the trace was trimmed.
        members.retain(|(span, ..)| process.window.as_ref().is_none_or(|window| span.begin > window.since));
        let mut steps = Steps { cut_short: members.len() > MAX_STEPS, ..Steps::default() };
        members.truncate(MAX_STEPS);
        members.sort_by_key(|(span, ..)| (span.begin, std::cmp::Reverse(span.end)));
        for (host, name, thread) in members {
            // A step that begins inside another is its neighbour only if most of it lies outside.
            let after = steps.rows.last().map_or(host.begin, |last| last.host.end.max(host.begin));
            if host.end.since(after) > host.duration_ns() / 2 {
                let (name, host) = (names.get(name).into(), Span { begin: after, ..host });
                steps.rows.push(StepRow { name, thread, host, done: host.end, ..StepRow::default() });
            }
        }
        // The last `prof.step()` opens a step that only the profiler's stop fills, which can wait long for the device.
        if let [others @ .., before, last] = &steps.rows[..]
            && self.last_asked < last.host.begin
        {
            let shortest_ns = others.iter().map(|row| row.host.duration_ns()).fold(before.host.duration_ns(), u64::min);
            let ends_the_work = last.name.starts_with("ProfilerStep#") && self.last_asked >= before.host.begin;
            if ends_the_work || last.host.duration_ns() < shortest_ns / 20 {
                steps.rows.pop();
            }
        }
        steps
    }
}

impl Steps {
    /// Adds an operation that was asked for at `called`, and the gap that it ended.
    #[inline]
    pub fn add(&mut self, called: Nanos, ran: Span, gap_ns: u64) {
        let holds = |row: &StepRow| (row.host.begin..row.host.end).contains(&called);
        if !self.rows.get(self.latest).is_some_and(holds) {
            self.latest = self.rows.partition_point(|row| row.host.end <= called);
        }
        if let Some(row) = self.rows.get_mut(self.latest).filter(|row| holds(row)) {
            add_ns(&mut row.device_ns, ran.duration_ns());
            add_ns(&mut row.idle_ns, gap_ns);
            row.done = row.done.max(ran.end);
        }
    }
}

/// For each step, from when the one before was done until it was itself, less any pause between the two.
///
/// A host that runs ahead makes most steps look short and the one that waits look long. This pace shows neither.
pub fn paces(steps: &[StepRow]) -> Vec<Span> {
    let mut done = Nanos(0);
    let pace = |step: &StepRow| {
        let begin = done.max(step.host.begin);
        done = done.max(step.done);
        Span { begin, end: done }
    };
    steps.iter().map(pace).collect()
}
