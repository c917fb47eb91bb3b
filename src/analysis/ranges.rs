//! Says which ranges were open on a thread when it made a call.

use rustc_hash::FxHashMap;

use crate::event::{Edge, Event, NameId, Nanos, Range, RangeKind, Thread, What};

/// Of each sort of range, only this many of the innermost own the work. Programs that never close theirs need a bound.
const MAX_DEPTH: usize = 64;

/// Whether the program's author named this range. A framework's operators and Python's functions are not summed.
pub fn is_named_by_program(range: &Range) -> bool {
    matches!(range.kind, RangeKind::User | RangeKind::Step)
}

/// Stands for the names of the ranges that are open together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeSet(pub u32);

#[derive(Default)]
pub struct Enclosing {
    threads: FxHashMap<Thread, OnThread>,
    sets: FxHashMap<Box<[NameId]>, RangeSet>,
    scratch: Vec<NameId>,
}

#[derive(Default)]
struct OnThread {
    pushed: Vec<Range>,
    /// The ranges whose extent is known only after the calls inside them, latest begin first.
    ahead: Vec<Span>,
    entered: Vec<Span>,
    /// The answer, while nothing above changes.
    current: Option<RangeSet>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    begin: Nanos,
    end: Nanos,
    name: NameId,
}

impl Enclosing {
    /// In the first pass, takes each whole range that did not come from a push.
    pub fn learn(&mut self, event: &Event) {
        if let What::Range(range @ Range { edge: Edge::Whole, .. }) = event.what
            && is_named_by_program(&range)
        {
            let span = Span { begin: event.begin, end: event.end, name: range.name };
            self.threads.entry(event.thread).or_default().ahead.push(span);
        }
    }

    /// Begins the second pass.
    pub fn rewind(&mut self) {
        self.threads.values_mut().for_each(|thread| thread.ahead.sort_unstable_by(|one, other| other.cmp(one)));
    }

    /// In the second pass, takes each edge of a range.
    pub fn follow(&mut self, thread: Thread, range: Range) {
        let thread = self.threads.entry(thread).or_default();
        match range.edge {
            Edge::Push => thread.pushed.push(range),
            Edge::Pop => {
                if let Some(latest) = thread.pushed.iter().rposition(|open| open.domain == range.domain) {
                    thread.pushed.remove(latest);
                }
            }
            _ => return,
        }
        thread.current = None;
    }

    /// The ranges around a call that began at `moment`. A thread's calls come in order.
    #[inline]
    pub fn at(&mut self, thread: Thread, moment: Nanos) -> RangeSet {
        let thread = self.threads.entry(thread).or_default();
        let entered_before = thread.entered.len();
        thread.entered.retain(|span| moment < span.end);
        if thread.entered.len() != entered_before {
            thread.current = None;
        }
        while let Some(span) = thread.ahead.pop_if(|span| span.begin <= moment) {
            if moment < span.end {
                if thread.entered.len() == MAX_DEPTH {
                    thread.entered.remove(0);
                }
                thread.entered.push(span);
                thread.current = None;
            }
        }
        *thread.current.get_or_insert_with(|| {
            let pushed = thread.pushed.iter().rev().take(MAX_DEPTH).filter(|range| is_named_by_program(range));
            self.scratch.clear();
            self.scratch.extend(pushed.map(|range| range.name).chain(thread.entered.iter().map(|span| span.name)));
            self.scratch.sort_unstable();
            self.scratch.dedup();
            self.sets.get(&self.scratch[..]).copied().unwrap_or_else(|| {
                let set = RangeSet(self.sets.len() as u32);
                self.sets.insert(self.scratch[..].into(), set);
                set
            })
        })
    }

    pub fn sets(&self) -> impl Iterator<Item = (RangeSet, &[NameId])> {
        self.sets.iter().map(|(names, &set)| (set, &names[..]))
    }
}
