//! Says what a host thread was doing at a given time, from the longest of its ranges and calls.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Span, meaning};
use crate::event::{Event, NameId, Names, Nanos, RangeKind, Thread, What};

/// 16 MiB. When they are too many the shortest go, since it is the long ones that explain a gap.
const MAX_ACTIVITIES: usize = 1 << 19;
const SHORTEST_NS: u64 = 1000;
const MAX_DEPTH: usize = 256;
const NO_PARENT: u32 = u32::MAX;
/// TensorFlow waits for input on whichever thread of its pool is free.
const ANY_THREAD: Thread = Thread(u32::MAX);

#[derive(Clone, Copy)]
struct Activity {
    thread: Thread,
    span: Span,
    name: NameId,
    /// None for a call.
    kind: Option<RangeKind>,
    fetches_input: bool,
    /// The latest activity that was open when this one began.
    parent: u32,
}

/// Where in the program a thread was. Either name may be empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The innermost range that the program named.
    pub range: NameId,
    /// The outermost operator, or else the innermost Python function.
    pub code: NameId,
    pub is_operator: bool,
    pub call: NameId,
}

impl Place {
    /// Outermost first.
    pub fn names(self) -> impl DoubleEndedIterator<Item = NameId> {
        [self.range, self.code, self.call].into_iter().filter(|&name| name != NameId::NONE)
    }
}

pub struct Host {
    activities: Vec<Activity>,
    shortest_ns: u64,
    /// The profiler recorded Python's calls, which slows the host a good deal.
    pub has_python_calls: bool,
}

impl Default for Host {
    fn default() -> Self {
        Self { activities: Vec::new(), shortest_ns: SHORTEST_NS, has_python_calls: false }
    }
}

impl Host {
    /// Takes calls and whole ranges.
    #[inline]
    pub fn add(&mut self, event: &Event) {
        let span = Span { begin: event.begin, end: event.end };
        let (name, kind) = match &event.what {
            _ if span.duration_ns() < self.shortest_ns => return,
            What::Call(call) => (call.api, None),
            What::Range(range) => (range.name, Some(range.kind)),
            _ => return,
        };
        while self.activities.len() >= MAX_ACTIVITIES {
            self.shortest_ns = self.shortest_ns.saturating_mul(2);
            self.activities.retain(|activity| activity.span.duration_ns() > self.shortest_ns);
        }
        let thread = event.thread;
        self.activities.push(Activity { thread, span, name, kind, fetches_input: false, parent: NO_PARENT });
    }

    /// Call it once, after the last `add` and before any question.
    pub fn index(&mut self, names: &Names) {
        let mut known = FxHashMap::default();
        for activity in &mut self.activities {
            let name = names.get(activity.name);
            let (input, shared, builtin) = *known.entry(activity.name).or_insert_with(|| {
                (meaning::fetches_input(name), name.contains("IteratorGetNext"), name.starts_with("<built-in"))
            });
            activity.fetches_input = input;
            activity.thread = if shared { ANY_THREAD } else { activity.thread };
            activity.name = if builtin { NameId::NONE } else { activity.name };
            self.has_python_calls |= activity.kind == Some(RangeKind::Function);
        }
        self.activities.sort_unstable_by_key(|it| (it.thread, it.span.begin, Reverse(it.span.end), it.kind.is_none()));
        let mut open = Vec::<(u32, Thread, Span)>::new();
        for (index, it) in (0..).zip(&mut self.activities) {
            while open.pop_if(|(_, thread, span)| *thread != it.thread || span.end <= it.span.begin).is_some() {}
            it.parent = open.last().map_or(NO_PARENT, |parent| parent.0);
            open.push((index, it.thread, it.span));
        }
    }

    /// What fills at least half of `window`, innermost first. All of that contains the window's middle.
    fn covering(&self, thread: Thread, window: Span) -> impl Iterator<Item = &Activity> {
        let middle = window.begin.0 + window.duration_ns() / 2;
        let after = self.activities.partition_point(|it| (it.thread, it.span.begin.0) <= (thread, middle));
        let latest = self.activities[..after].last().filter(|it| it.thread == thread);
        std::iter::successors(latest, |it| self.activities.get(it.parent as usize))
            .take(MAX_DEPTH)
            .filter(move |it| it.span.overlap_ns(window) >= window.duration_ns().div_ceil(2).max(1))
    }

    pub fn place(&self, thread: Thread, window: Span) -> Place {
        let (mut place, mut function) = (Place::default(), NameId::NONE);
        for activity in self.covering(thread, window) {
            match activity.kind {
                None => place.call = activity.name,
                Some(RangeKind::Operator) => place.code = activity.name,
                Some(RangeKind::Function) if function == NameId::NONE => function = activity.name,
                Some(RangeKind::User) if place.range == NameId::NONE => place.range = activity.name,
                Some(_) => {}
            }
        }
        let is_operator = place.code != NameId::NONE;
        Place { code: if is_operator { place.code } else { function }, is_operator, ..place }
    }

    pub fn place_at(&self, thread: Thread, moment: Nanos) -> Place {
        self.place(thread, Span { begin: moment, end: Nanos(moment.0.saturating_add(1)) })
    }

    /// The range that was fetching input for most of `window`. One that goes on long after it only sounds like that.
    pub fn input(&self, thread: Thread, window: Span) -> Option<(Place, u64)> {
        let fetching = |it: &&Activity| it.fetches_input && it.span.end.since(window.end) <= window.duration_ns();
        let found = self.covering(thread, window).chain(self.covering(ANY_THREAD, window)).filter(fetching);
        let best = found.min_by_key(|it| (it.kind == Some(RangeKind::Function), Reverse(it.span.duration_ns())))?;
        Some((Place { range: best.name, ..Place::default() }, best.span.overlap_ns(window)))
    }
}
