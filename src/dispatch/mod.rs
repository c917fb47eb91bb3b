//! Takes events from the sources and hands them to the sinks: the recorder, the listeners and the memory queues.

pub mod ledger;
pub mod queue;

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::demand::{self, Sink};
use crate::event::*;
use crate::format::record::{Record, Subject};
use crate::format::ring::Slot;
use crate::listener::{self, Audience, Details, Phase};
use crate::os::{self, clock};
use crate::recorder;

/// Smaller ids are left to runtimes that number their own calls.
pub const FIRST_CORRELATION: u64 = 1 << 40;
const CORRELATIONS_PER_BLOCK: u64 = 1 << 12;

/// An id that is unique in the process. Each thread takes them in blocks, so that threads share no cache line.
#[inline(always)]
pub fn new_correlation() -> Correlation {
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(FIRST_CORRELATION);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let mut next = NEXT.get();
    if next.is_multiple_of(CORRELATIONS_PER_BLOCK) {
        next = NEXT_BLOCK.fetch_add(CORRELATIONS_PER_BLOCK, Relaxed);
    }
    NEXT.set(next + 1);
    Correlation(next)
}

/// A call that has begun. It is finished on the same thread.
#[derive(Clone, Copy)]
pub struct Span {
    pub call: Call,
    /// None if the recorder did not see it begin.
    begin: Option<Ticks>,
    audience: Audience,
    begin_ns: Nanos,
}

impl Span {
    #[inline(always)]
    pub fn begin(call: Call, details: &Details) -> Self {
        let demand = demand::now();
        let mut span = Self { call, begin: None, audience: Audience::default(), begin_ns: Nanos(0) };
        if demand.of(Sink::Listeners) && !call.captured {
            (span.audience, span.begin_ns) = tell_begin(call, *details);
        }
        if demand.of(Sink::Recorder) {
            span.begin = Some(recorder::open_call(Slot::Call, &record_of(call)));
        }
        span
    }

    #[inline(always)]
    pub fn finish(self, status: i32, details: &Details) -> Finished {
        let call = Call { status, ..self.call };
        let mut finished = Finished { span: Self { call, ..self }, end: Ticks(0), end_ns: Nanos(0) };
        if self.begin.is_some() {
            finished.end = clock::ticks();
            recorder::close_call(Slot::Call);
        }
        if !self.audience.is_empty() {
            finished.end_ns = clock::now();
        }
        finished.publish(call, details);
        finished
    }
}

/// A call's record, as yet without times.
#[inline(always)]
pub fn record_of(call: Call) -> Record<'static> {
    Record::of(&event(Ticks(0), Ticks(0), What::Call(call)))
}

/// Makes a call that only the recorder wants. Unlike a [`Span`] it keeps nothing but the record's words meanwhile.
#[inline(always)]
pub fn record_around(record: Record, make: impl FnOnce() -> i32) -> i32 {
    let begin = recorder::open_call(Slot::Call, &record);
    let status = make();
    let end = clock::ticks();
    recorder::close_call(Slot::Call);
    recorder::record(record.returned(begin, end, status));
    status
}

/// A call that has returned.
pub struct Finished {
    span: Span,
    end: Ticks,
    end_ns: Nanos,
}

impl Finished {
    /// Adds a further operation of a batch.
    pub fn add(&self, op: Op, details: &Details) {
        self.publish(Call { op, continues: true, ..self.span.call }, details);
    }

    #[inline(always)]
    fn publish(&self, call: Call, details: &Details) {
        if let Some(begin) = self.span.begin {
            recorder::record(Record::of(&event(begin, self.end, What::Call(call))));
        }
        if !self.span.audience.is_empty() {
            let phase = if blocks(&call) { Phase::Complete } else { Phase::Whole };
            tell(self.span.audience, phase, event(self.span.begin_ns, self.end_ns, What::Call(call)), *details);
        }
    }
}

/// Whether listeners hear of the call as Begin and Complete.
#[inline(always)]
fn blocks(call: &Call) -> bool {
    matches!(call.op, Op::Wait(_) | Op::Copy(Transfer { synchronous: true, .. }))
}

#[inline(always)]
fn event<Time>(begin: Time, end: Time, what: What) -> Event<Time> {
    Event { thread: os::thread::id(), begin, end, what }
}

#[inline(never)]
fn tell_begin(call: Call, details: Details) -> (Audience, Nanos) {
    let (audience, now) = (Audience::everyone(), clock::now());
    if !blocks(&call) {
        return (audience, now);
    }
    (tell(audience, Phase::Begin, event(now, now, What::Call(call)), details), now)
}

#[inline(never)]
fn tell(audience: Audience, phase: Phase, event: Event, details: Details) -> Audience {
    os::keeping_errno(|| listener::notify(audience, phase, &event, &details))
}

/// Publishes an event whose times are known: device work, or a call that a runtime reports afterwards.
pub fn publish(begin: Nanos, end: Nanos, what: What, details: &Details) {
    let (demand, event) = (demand::now(), event(begin, end, what));
    // The times of the last work before a pause come in during it.
    if demand.of(Sink::Recorder) || recorder::control::paused_since().is_some_and(|since| begin < since) {
        recorder::record(Record::of(&event));
    }
    if demand.of(Sink::Listeners) {
        let mut audience = Audience::everyone();
        let mut phase = Phase::Whole;
        if matches!(&what, What::Call(call) if blocks(call)) {
            (audience, phase) = (tell(audience, Phase::Begin, event, *details), Phase::Complete);
        }
        tell(audience, phase, event, *details);
    }
}

/// Publishes an edge of a range, at this moment. It is named by `text` unless it has a name's id.
#[inline(always)]
pub fn range(range: Range, text: &CStr) {
    let demand = demand::now();
    if demand.of(Sink::Recorder) {
        let now = clock::ticks();
        recorder::record(Record::of(&event(now, now, What::Range(range))).with_text(text.to_bytes()));
    }
    if demand.of(Sink::Listeners) {
        // Passed whole, the range would be built in memory on the recorder's way too.
        let Range { edge, kind, name, domain, id } = range;
        tell_range(Range { edge, kind, name, domain, id }, text);
    }
}

/// The short form of [`range`] for a push that only the recorder wants. If it returns false, it has done nothing.
#[inline(always)]
pub fn push_quickly(kind: RangeKind, text: &CStr) -> bool {
    let what = What::Range(Range { edge: Edge::Push, kind, ..Range::default() });
    recorder::record_quickly(
        #[inline(always)]
        |thread, now| Record::of(&Event { thread, begin: now, end: now, what }).with_text(text.to_bytes()),
    )
}

/// The same for a pop.
#[inline(always)]
pub fn pop_quickly() -> bool {
    recorder::record_quickly(Record::pop)
}

#[cold]
#[inline(never)]
fn tell_range(range: Range, text: &CStr) {
    let (now, details) = (clock::now(), Details { name: text, ..Details::NONE });
    tell(Audience::everyone(), Phase::Whole, event(now, now, What::Range(range)), details);
}

/// Names a thread or a stream in the trace.
pub fn label(subject: Subject, text: &[u8]) {
    if demand::now().of(Sink::Recording) {
        recorder::record(Record::label(subject, clock::ticks(), text));
    }
}
