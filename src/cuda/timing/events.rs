//! Device timing with a timed CUDA event before and after each operation.
//!
//! Nothing here waits on a program's stream. An event tells only the time since another event, as a float that is good
//! for a few seconds, so each round records a fresh *anchor* on a stream of our own and measures from that. An anchor
//! that is seen to finish at once also ties the device's clock to the host's.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use super::{DeviceClock, Done, HURRY_AT, Submitted};
use crate::cuda::driver::api::{self, ask};
use crate::cuda::driver::streams::{self, beside_captures, handle_of};
use crate::cuda::driver::{Handle, NOT_READY, SUCCESS, contexts};
use crate::event::*;
use crate::os::{self, clock, lock};

const NON_BLOCKING: u32 = 1;
/// The most operations of one context that wait to be collected. Later ones go untimed, and are counted.
const MAX_PENDING: usize = 1 << 16;
/// An anchor that takes longer was queued behind the program's work, or our thread was preempted.
const PROMPT_NS: u64 = 100_000;
/// Where a device's own time starts, so that work from before the first anchor is still after 0.
const FIRST_ANCHOR_NS: u64 = 1 << 50;

/// Our events in one context. The struct outlives the context, and serves the next one with that handle.
#[derive(Default)]
struct Context {
    handle: Handle,
    /// Never held across a driver call.
    pool: Mutex<Pool>,
    /// Held while the driver is asked about events, so that the context cannot end under them.
    timeline: Mutex<Option<Timeline>>,
}

#[derive(Default)]
struct Pool {
    spare: Vec<Handle>,
    /// For each stream, in its order. Each thread has a default stream of its own.
    pending: BTreeMap<(Stream, Thread), VecDeque<Pending>>,
    pending_count: usize,
    untimed: u64,
    anchored: bool,
    /// The calls under way that may end the context.
    ending: u32,
    /// Collected on a host's thread, and left for the timing thread to publish.
    done: Vec<Done>,
}

#[derive(Clone, Copy)]
struct Pending {
    submitted: Submitted,
    events: [Handle; 2],
}

struct Timeline {
    device: Device,
    stream: Handle,
    /// The latest anchor that has finished, and its time on the device.
    anchor: (Handle, u64),
    /// The other event that anchors take turns with, and whether it is recorded and not yet seen to finish.
    next: (Handle, bool),
    clock: DeviceClock,
}

static CONTEXTS: Mutex<BTreeMap<Handle, &'static Context>> = Mutex::new(BTreeMap::new());

thread_local!(static OPEN: Cell<Option<(&'static Context, Pending)>> = const { Cell::new(None) });

pub fn before(submitted: Submitted) {
    let (handle, stream) = (streams::context(submitted.stream), handle_of(submitted.stream));
    if handle == 0 || streams::any_capture() && !streams::takes_events(stream) {
        return;
    }
    let context =
        *lock(&CONTEXTS).entry(handle).or_insert_with(|| Box::leak(Box::new(Context { handle, ..Context::default() })));
    // SAFETY: the event is ours, and of the stream's context.
    match context.take_events().filter(|events| unsafe { api::cuEventRecord(events[0], stream) } == SUCCESS) {
        Some(events) => OPEN.set(Some((context, Pending { submitted, events }))),
        None => lock(&context.pool).untimed += 1,
    }
}

pub fn after(succeeded: bool) {
    let Some((context, pending)) = OPEN.take() else { return };
    let stream = pending.submitted.stream;
    // SAFETY: the event is ours, and the driver has just accepted the stream.
    let recorded = succeeded && unsafe { api::cuEventRecord(pending.events[1], handle_of(stream)) } == SUCCESS;
    let mut pool = lock(&context.pool);
    if !recorded {
        pool.untimed += u64::from(succeeded);
        return pool.spare.extend(pending.events);
    }
    let thread = if stream == Stream::PER_THREAD { os::thread::id() } else { Thread(0) };
    pool.pending.entry((stream, thread)).or_default().push_back(pending);
    pool.pending_count += 1;
    if pool.pending_count.is_multiple_of(HURRY_AT) {
        super::hurry();
    }
}

fn all_contexts() -> Vec<&'static Context> {
    lock(&CONTEXTS).values().copied().collect()
}

/// Adds the work that has finished to `done`.
pub fn collect(done: &mut Vec<Done>) {
    for context in all_contexts() {
        let mut timeline = lock(&context.timeline);
        if lock(&context.pool).ending == 0 {
            context.collect(&mut timeline);
        }
        let mut pool = lock(&context.pool);
        done.append(&mut pool.done);
        let untimed = std::mem::take(&mut pool.untimed);
        drop((pool, timeline));
        super::count_lost(
            untimed,
            "their device times could not be taken, as too much was in flight, their context ended first or the driver failed",
        );
    }
}

/// As [`collect`]. Work that has not finished gets no times. The events are kept, since destroying one can block.
pub fn stop(done: &mut Vec<Done>) {
    collect(done);
    forget_pending();
}

pub fn forget_pending() {
    for context in all_contexts() {
        let (_timeline, pool) = (lock(&context.timeline), &mut *lock(&context.pool));
        pool.spare.extend(std::mem::take(&mut pool.pending).into_values().flatten().flat_map(|pending| pending.events));
        pool.pending_count = 0;
    }
}

/// Comes before a call that may end a context, and with it our events. The result is told whether it did.
pub fn context_ending(handle: Handle) -> impl FnOnce(bool) {
    let context = if crate::cuda::holder::is_inherited() { None } else { lock(&CONTEXTS).get(&handle).copied() };
    if let Some(context) = context {
        let mut timeline = lock(&context.timeline);
        context.collect(&mut timeline);
        lock(&context.pool).ending += 1;
    }
    move |ended| {
        let Some(context) = context else { return };
        let (mut timeline, mut pool) = (lock(&context.timeline), lock(&context.pool));
        pool.ending -= 1;
        if ended {
            *timeline = None;
            *pool = Pool {
                done: std::mem::take(&mut pool.done),
                ending: pool.ending,
                untimed: pool.untimed + pool.pending_count as u64,
                ..Pool::default()
            };
        }
    }
}

fn new_event() -> Option<Handle> {
    // SAFETY: `ask` gives a place for the answer.
    ask(|event| unsafe { api::cuEventCreate(event, 0) })
}

/// The nanoseconds from one finished event to another, which may be the earlier.
fn between(from: Handle, to: Handle) -> Option<i64> {
    // SAFETY: both events are ours, and `ask` gives a place for the answer.
    ask(|milliseconds| unsafe { api::cuEventElapsedTime(milliseconds, from, to) })
        .map(|ms| (f64::from(ms) * 1e6).round() as i64)
}

impl Context {
    fn take_events(&self) -> Option<[Handle; 2]> {
        let mut pool = lock(&self.pool);
        if pool.pending_count >= MAX_PENDING {
            return None;
        }
        if pool.spare.len() >= 2 {
            return pool.spare.pop().zip(pool.spare.pop()).map(Into::into);
        }
        let first = !std::mem::replace(&mut pool.anchored, true);
        drop(pool);
        let make = || {
            if first {
                *lock(&self.timeline) = Timeline::new();
            }
            Some([new_event()?, new_event()?])
        };
        beside_captures(|| contexts::within(self.handle, make))?
    }

    fn collect(&self, timeline: &mut Option<Timeline>) {
        let streams: Vec<_> = lock(&self.pool).pending.keys().copied().collect();
        if streams.is_empty() {
            return;
        }
        let mut work = || {
            let finished: Vec<_> = streams.iter().flat_map(|&stream| self.take_finished(stream)).collect();
            *timeline = timeline.take().map(Timeline::with_new_anchor).or_else(Timeline::new);
            let done: Vec<_> = finished.iter().filter_map(|pending| timeline.as_mut()?.place(pending)).collect();
            let mut pool = lock(&self.pool);
            pool.untimed += (finished.len() - done.len()) as u64;
            pool.spare.extend(finished.iter().flat_map(|pending| pending.events));
            pool.done.extend(done);
        };
        beside_captures(|| contexts::within(self.handle, &mut work));
    }

    /// Takes the operations at the head of a stream that have finished, or failed.
    fn take_finished(&self, stream: (Stream, Thread)) -> Vec<Pending> {
        let ends: Vec<_> =
            lock(&self.pool).pending.get(&stream).into_iter().flatten().map(|pending| pending.events[1]).collect();
        // SAFETY: the event is ours.
        let count = ends.iter().take_while(|&&end| unsafe { api::cuEventQuery(end) } != NOT_READY).count();
        let mut pool = lock(&self.pool);
        let Some(queue) = pool.pending.get_mut(&stream) else { return Vec::new() };
        let finished = queue.drain(..count).collect();
        if queue.is_empty() {
            pool.pending.remove(&stream);
        }
        pool.pending_count -= count;
        finished
    }
}

/// Records an event on our own stream, and returns when it finished if that was at once.
fn record_promptly(event: Handle, stream: Handle) -> Option<Nanos> {
    let start = clock::now();
    // SAFETY: both handles are ours.
    let mut status = unsafe { api::cuEventRecord(event, stream) };
    while status == SUCCESS || status == NOT_READY {
        // SAFETY: as above.
        status = unsafe { api::cuEventQuery(event) };
        let now = clock::now();
        if status == SUCCESS || now.since(start) > PROMPT_NS {
            return (now.since(start) <= PROMPT_NS).then_some(now);
        }
    }
    None
}

impl Timeline {
    fn new() -> Option<Self> {
        // SAFETY: `ask` gives a place for the answer.
        let stream = ask(|stream| unsafe { api::cuStreamCreate(stream, NON_BLOCKING) })?;
        let (anchor, next) = (new_event()?, new_event()?);
        // The first use of a stream is slow. If it stays slow, later anchors correct the clock.
        let at = (0..8).find_map(|_| record_promptly(anchor, stream)).unwrap_or_else(clock::now);
        let (device, clock) = (contexts::current_device()?, DeviceClock::new(FIRST_ANCHOR_NS, at));
        Some(Self { device, stream, anchor: (anchor, FIRST_ANCHOR_NS), next: (next, false), clock })
    }

    fn with_new_anchor(mut self) -> Self {
        let (event, was_recorded) = self.next;
        let at = if was_recorded { None } else { (0..3).find_map(|_| record_promptly(event, self.stream)) };
        match between(self.anchor.0, event) {
            Some(passed) => {
                self.next = (self.anchor.0, false);
                self.anchor = (event, self.anchor.1.saturating_add_signed(passed));
                at.into_iter().for_each(|at| self.clock.add(self.anchor.1, at));
            }
            None => self.next = (event, true),
        }
        self
    }

    fn place(&mut self, &Pending { submitted, events: [start, end] }: &Pending) -> Option<Done> {
        let start_ns = self.anchor.1.saturating_add_signed(between(self.anchor.0, start)?);
        let (begin, end) = self.clock.on_host(start_ns, between(start, end)?.max(0) as u64, Some(submitted.at));
        let Submitted { correlation, stream, work, .. } = submitted;
        Some(Done { begin, end, work: DeviceWork { device: self.device, stream, correlation, work } })
    }
}
