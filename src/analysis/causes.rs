//! Shares out one device's lost time among its causes. No nanosecond of a gap goes to two of them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Span;
use super::host::{Host, Place};
use super::stalls::Stall;
use super::timeline::{Class, Gap, NO_CALL, Operation};
use crate::event::{Nanos, Thread};

/// No framework takes this long just to issue one operation.
const LONG_GAP_NS: u64 = 500_000;
/// Below this, a gap is not worth explaining by itself.
const SHORT_GAP_NS: u64 = 50_000;
/// An idle device starts what it is given sooner than this.
const LAUNCH_LATENCY_NS: u64 = 100_000;
/// Short gaps are judged this many operations at a time.
const STRETCH: u64 = 16;
/// A stretch is launch-bound if it idles more than it works, and its operations and gaps average less than these.
const SMALL_OPERATION_NS: u64 = 100_000;
const ISSUE_NS: u64 = 200_000;
/// Fewer stalls than this are no habit of a loop.
const REPEATED: u64 = 3;
const LONGEST_GAPS: usize = 5;

/// The time that one cause cost, and where in the program.
#[derive(Default)]
pub struct Blame {
    pub ns: u64,
    pub count: u64,
    pub worst: Span,
    worst_ns: u64,
    pub places: FxHashMap<Place, u64>,
}

impl Blame {
    fn add(&mut self, ns: u64, place: Place, seen: Span) {
        if ns > 0 {
            (self.ns, self.count) = (self.ns + ns, self.count + 1);
            *self.places.entry(place).or_default() += ns;
            if ns > self.worst_ns {
                (self.worst_ns, self.worst) = (ns, seen);
            }
        }
    }
}

/// The length of the union of spans that come in order of their beginnings.
#[derive(Default)]
struct Union {
    until: Nanos,
    ns: u64,
}

impl Union {
    #[inline]
    fn add(&mut self, span: Span) {
        self.ns += span.end.since(span.begin.max(self.until));
        self.until = self.until.max(span.end);
    }
}

/// Work that could run behind compute.
#[derive(Default)]
pub struct Hideable {
    alone: Union,
    with_compute: Union,
    pub count: u64,
    pub longest: Span,
    /// The thread that asked for the longest, and when.
    pub asked: (Thread, Nanos),
    /// The time in which it ran and no compute did.
    pub exposed_ns: u64,
}

impl Hideable {
    fn add(&mut self, operation: &Operation) {
        self.alone.add(operation.ran);
        self.with_compute.add(operation.ran);
        self.count += 1;
        if operation.ran.duration_ns() > self.longest.duration_ns() {
            (self.longest, self.asked) = (operation.ran, (operation.thread, operation.called));
        }
    }

    pub fn total_ns(&self) -> u64 {
        self.alone.ns
    }
}

/// Consecutive operations that were launched one by one.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    pub operations: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub span: Span,
}

impl Stretch {
    #[inline]
    fn extend(&mut self, next: Stretch) {
        let begin = if self.operations == 0 { next.span.begin } else { self.span.begin };
        self.span = Span { begin, end: self.span.end.max(next.span.end) };
        self.operations += next.operations;
        self.busy_ns = self.busy_ns.saturating_add(next.busy_ns);
        self.idle_ns += next.idle_ns;
    }

    fn is_launch_bound(&self) -> bool {
        self.operations >= STRETCH / 2
            && self.idle_ns > self.busy_ns
            && self.busy_ns < SMALL_OPERATION_NS * self.operations
            && self.idle_ns < ISSUE_NS * self.operations
    }
}

#[derive(Default)]
pub struct Causes {
    pub input: Blame,
    pub host_work: Blame,
    pub launches: Blame,
    pub waits: Blame,
    pub allocations: Blame,
    pub delays: Blame,
    /// All the launch-bound stretches together, and the unbroken run of them that idled most.
    pub launch_bound: Stretch,
    pub worst_run: Stretch,
    pub communication: Hideable,
    pub pageable: Hideable,
    /// The longest first, each with its host-late part if that is known, and where the host was.
    pub longest: Vec<(Span, Option<u64>, Place)>,
    pub operations: u64,
    compute: Union,
    stretch: Stretch,
    run: Stretch,
    /// The gaps of `stretch` that are the host's own doing, unless it turns out to be launch-bound.
    undecided: Vec<(Thread, Span)>,
    /// Stalls that no gap has used up. They lapse with the next kernel.
    stalled: Stall,
    thread: Thread,
}

impl Causes {
    #[inline]
    pub fn add(&mut self, operation: &Operation, gap: Gap, host: &Host) {
        self.operations += 1;
        match operation.class {
            Class::Compute => {
                self.compute.add(operation.ran);
                self.communication.with_compute.add(operation.ran);
                self.pageable.with_compute.add(operation.ran);
            }
            Class::Communication => self.communication.add(operation),
            Class::PageableCopy => self.pageable.add(operation),
            Class::OtherCopy => {}
        }
        if gap.span.duration_ns() > self.longest.get(LONGEST_GAPS - 1).map_or(0, |last| last.0.duration_ns()) {
            self.note_long(operation, gap, host);
        }
        if operation.called == NO_CALL {
            return;
        }
        self.stalled.add(operation.stall);
        let idle_ns = self.explain(operation, gap, host);
        if matches!(operation.class, Class::Compute | Class::Communication) {
            self.stalled = Stall::default();
        }
        if !operation.in_graph {
            let span = Span { begin: gap.span.begin, end: operation.ran.end };
            self.stretch.extend(Stretch { operations: 1, busy_ns: operation.ran.duration_ns(), idle_ns, span });
            self.thread = operation.thread;
        }
        if self.stretch.operations == STRETCH || self.undecided.len() == STRETCH as usize {
            self.judge_stretch(host);
        }
    }

    /// Returns the part of the gap that may be the mere cost of launching.
    #[inline]
    fn explain(&mut self, operation: &Operation, gap: Gap, host: &Host) -> u64 {
        let (thread, mut late_ns) = (operation.thread, gap.host_late_ns);
        let late = Span { begin: gap.span.begin, end: Nanos(gap.span.begin.0 + late_ns) };
        let mut submitted_ns = gap.span.duration_ns() - late_ns;
        if submitted_ns >= LAUNCH_LATENCY_NS {
            let submitted = Span { begin: late.end, ..gap.span };
            match operation.class {
                // The driver was staging the copy.
                Class::PageableCopy => self.pageable.exposed_ns += submitted_ns,
                _ if late_ns == 0 => self.delays.add(submitted_ns, Place::default(), submitted),
                _ => self.delays.add(submitted_ns, host.place(thread, submitted), submitted),
            }
            submitted_ns = 0;
        }
        if late_ns >= SHORT_GAP_NS
            && let Some((place, ns)) = host.input(thread, late)
        {
            self.input.add(ns, place, gap.span);
            (late_ns, self.stalled) = (late_ns - ns, Stall::default());
        }
        let Stall { allocating, waiting } = &mut self.stalled;
        for (blocked, blame) in [(allocating, &mut self.allocations), (waiting, &mut self.waits)] {
            if late_ns > 0 && blocked.ns > 0 {
                let (ns, at) = (u64::from(blocked.ns).min(late_ns + submitted_ns), blocked.at);
                let place = Place { call: blocked.call, ..host.place_at(thread, at) };
                blame.add(ns, place, Span { begin: at.min(gap.span.begin), end: gap.span.end });
                blocked.ns -= ns as u32;
                (late_ns, submitted_ns) = (late_ns.saturating_sub(ns), submitted_ns - ns.saturating_sub(late_ns));
            }
        }
        let rest = Span { begin: Nanos(late.end.0 - late_ns), end: late.end };
        if gap.host_late_ns >= LONG_GAP_NS || (operation.in_graph && late_ns >= SHORT_GAP_NS) {
            self.host_work.add(late_ns, host.place(thread, if late_ns > 0 { rest } else { late }), gap.span);
            return submitted_ns;
        }
        if late_ns >= SHORT_GAP_NS {
            self.undecided.push((thread, rest));
        }
        late_ns + submitted_ns
    }

    fn judge_stretch(&mut self, host: &Host) {
        let stretch = std::mem::take(&mut self.stretch);
        if stretch.is_launch_bound() {
            let place = Place { call: Default::default(), ..host.place(self.thread, stretch.span) };
            self.launches.add(stretch.idle_ns, place, stretch.span);
            self.launch_bound.extend(stretch);
            self.run.extend(stretch);
            if self.run.idle_ns > self.worst_run.idle_ns {
                self.worst_run = self.run;
            }
        } else {
            self.run = Stretch::default();
            for &(thread, late) in &self.undecided {
                // A short time inside an operator is what it costs the framework to launch.
                let place = host.place(thread, late);
                let blame = if place.is_operator { &mut self.launches } else { &mut self.host_work };
                blame.add(late.duration_ns(), place, late);
            }
        }
        self.undecided.clear();
    }

    #[cold]
    fn note_long(&mut self, operation: &Operation, gap: Gap, host: &Host) {
        let known = operation.called != NO_CALL;
        let input = || host.input(operation.thread, gap.span).map(|(place, _)| place);
        let place = known.then(|| input().unwrap_or_else(|| host.place(operation.thread, gap.span)));
        self.longest.push((gap.span, known.then_some(gap.host_late_ns), place.unwrap_or_default()));
        self.longest.sort_by_key(|gap| Reverse(gap.0.duration_ns()));
        self.longest.truncate(LONGEST_GAPS);
    }

    pub fn finish(mut self, host: &Host) -> Self {
        self.judge_stretch(host);
        for hideable in [&mut self.communication, &mut self.pageable] {
            hideable.exposed_ns += hideable.with_compute.ns - self.compute.ns;
        }
        if self.waits.count < REPEATED {
            let rare = std::mem::take(&mut self.waits);
            self.host_work.add(rare.ns, Place::default(), rare.worst);
        }
        self
    }

    pub fn compute_ns(&self) -> u64 {
        self.compute.ns
    }
}
