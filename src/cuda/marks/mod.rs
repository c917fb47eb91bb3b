//! Progress marks: sparse, untimed events in the program's streams, which tell what a hung device is stuck on.
//!
//! A mark goes *before* an operation, where it cannot hold up the call's work, and shows both that all before it has
//! finished and that the stream has come this far. What follows the last mark is learnt by asking about the stream.

mod gate;
mod watcher;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::driver::api::{self, ask};
use super::driver::{Handle, SUCCESS, Status, contexts, streams};
use super::timing;
use crate::demand::{self, Sink};
use crate::event::*;
use crate::os::thread::per_thread;
use crate::os::{self, clock};
use crate::recorder::definitions;
use crate::recorder::progress::{Key, MOST_CANDIDATES, Mark, Need, Order, PROGRESS, Progress, Track};

const DISABLE_TIMING: u32 = 2;
const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Never = 0,
    WithDeviceTiming = 1,
    Always = 2,
}

static WHEN: AtomicU8 = AtomicU8::new(When::Never as u8);

/// Only for a process with the shim, where no stream can be destroyed unseen.
pub fn place(when: When) {
    WHEN.store(when as u8, Relaxed);
}

fn stop_for_good() {
    place(When::Never);
}

#[inline(always)]
pub fn are_wanted(timed: bool) -> bool {
    WHEN.load(Relaxed) + u8::from(timed) >= When::Always as u8
}

/// Whether a call needs [`before`] and [`after`].
#[inline(always)]
pub fn are_on(timed: bool) -> bool {
    are_wanted(timed) && demand::now().of(Sink::Recorder)
}

#[derive(Default)]
struct Local {
    /// The stream of the operation that this thread is submitting, and whether that is NCCL's kernel.
    submitting: Option<(Key, bool)>,
    /// That operation may overlap the kernel before it.
    overlaps: bool,
    collectives: Vec<Call>,
    /// For each name that has come up, whether it is that of a kernel of NCCL's.
    is_nccls: Vec<Option<bool>>,
}

per_thread!(fn with_local(Local));

impl Local {
    fn is_nccls(&mut self, name: NameId) -> bool {
        let index = name.0 as usize;
        self.is_nccls.resize(self.is_nccls.len().max(index + 1), None);
        *self.is_nccls[index].get_or_insert_with(|| definitions::text(name).contains("nccl"))
    }
}

/// Runs a call of NCCL's, whose kernels run these collectives. `goes_on` tells from its result that NCCL has left the
/// launch to a thread of its own. That thread may get there first, so the calls are parked beforehand.
pub fn issuing<T>(calls: &[Call], work: impl FnOnce() -> T, goes_on: impl FnOnce(&T) -> bool) -> T {
    if calls.is_empty() || !are_on(true) {
        return work();
    }
    PROGRESS.lock().parked.add(calls);
    with_local(|local| local.collectives.extend(calls.iter().take(MOST_CANDIDATES - 1)));
    let result = work();
    with_local(|local| local.collectives.clear());
    if !goes_on(&result) {
        PROGRESS.lock().parked.withdraw(calls);
    }
    result
}

/// No kernel will come for what is left of its calls.
pub fn communicator_ended(id: CommunicatorId) {
    PROGRESS.lock().parked.end(id);
}

/// Says that the launch which this thread is entering is a programmatically dependent one, if `ask` finds so.
#[inline(always)]
pub fn note_overlap(ask: impl FnOnce() -> bool) {
    if are_on(timing::is_running()) && ask() {
        with_local(|local| local.overlaps = true);
    }
}

/// None if the stream has no context, or takes no event now because of a capture.
fn key_of(stream: Stream) -> Option<Key> {
    let context = streams::context(stream);
    let instance = if stream == Stream::PER_THREAD { os::thread::id().0.into() } else { 0 };
    (context != 0 && (!streams::any_capture() || streams::takes_events(streams::handle_of(stream)))).then_some(Key {
        context,
        stream,
        instance,
    })
}

/// Comes just before the driver's call.
#[inline(never)]
pub fn before(call: &Call) {
    with_local(|local| {
        let overlaps = std::mem::take(&mut local.overlaps);
        let is_nccls = matches!(call.op, Op::Launch(kernel) if local.is_nccls(kernel.name));
        let need = match call.op {
            _ if call.captured => return None,
            // Nobody else can ask about this thread's stream.
            Op::Wait(WaitFor::Stream) if call.stream == Stream::PER_THREAD => return close(key_of(call.stream)?),
            Op::Wait(_) | Op::Alloc { .. } | Op::Free { .. } | Op::Collective(_) => return None,
            Op::GraphLaunch(_) => Need::Apart,
            _ if is_nccls => Need::Apart,
            _ if overlaps => Need::Overlaps,
            _ => Need::Usual,
        };
        let (key, now) = (key_of(call.stream)?, clock::now());
        let followed = PROGRESS.lock().opening(key, need, now);
        let due = followed
            .or_else(|| follow(key, call.device?, now).and_then(|()| PROGRESS.lock().opening(key, need, now)))?;
        local.submitting = Some((key, is_nccls));
        record(key, Mark { position: due?, opens: true, at: now, event: 0 })
    });
}

/// Comes just after it.
#[inline(never)]
pub fn after(call: &Call, status: Status) {
    if let Op::Wait(_) = call.op {
        return PROGRESS.lock().host_has_waited();
    }
    with_local(|local| {
        let Some((key, is_nccls)) = local.submitting.take().filter(|_| status == SUCCESS) else { return };
        let collectives =
            local.collectives.iter().filter(|ours| is_nccls && ours.device.is_none_or(|_| ours.device == call.device));
        let (thread, now, mut progress) = (os::thread::id(), clock::now(), PROGRESS.lock());
        let mut parked = Vec::new();
        match is_nccls {
            true if local.collectives.is_empty() => parked = progress.parked.take(call),
            true => progress.parked.withdraw(&local.collectives),
            false => {}
        }
        collectives.chain(&parked).chain([call]).for_each(|&call| progress.submit(key, now, thread, call));
    });
}

#[cold]
fn follow(key: Key, device: Device, now: Nanos) -> Option<()> {
    let stream = streams::handle_of(key.stream);
    // SAFETY: the stream is one that the program is passing to the driver itself.
    let (flags, green) = unsafe {
        (ask(|flags| api::cuStreamGetFlags(stream, flags)), ask(|green| api::cuStreamGetGreenCtx(stream, green)))
    };
    // A green context takes our events with it, and not every driver names it as its streams' context.
    if green.is_some_and(|green| green != 0) {
        return None;
    }
    let order = match flags? & NON_BLOCKING {
        _ if key.stream == Stream::DEFAULT => Order::Legacy,
        0 => Order::Blocking,
        _ => Order::Free,
    };
    PROGRESS.lock().follow(key, Track::new(device, order, key.instance == 0, now));
    watcher::start();
    Some(())
}

fn record(key: Key, mark: Mark) -> Option<()> {
    let spare = PROGRESS.lock().take_event(key.context);
    // SAFETY: `ask` gives a place for the answer.
    let create = || ask(|event| unsafe { api::cuEventCreate(event, DISABLE_TIMING) });
    let event = spare.or_else(|| streams::beside_captures(|| contexts::within(key.context, create))?)?;
    // SAFETY: the event is ours, and the stream is one that the program is passing to the driver itself.
    match unsafe { api::cuEventRecord(event, streams::handle_of(key.stream)) } {
        SUCCESS => PROGRESS.lock().add_mark(key, Mark { event, ..mark }),
        _ => PROGRESS.lock().return_event(key.context, event),
    }
    Some(())
}

/// Puts a mark after the stream's last operation, unless it has one.
fn close(key: Key) -> Option<()> {
    let position = PROGRESS.lock().closing(key)?;
    record(key, Mark { position, opens: false, at: clock::now(), event: 0 })
}

/// The stream is told to wait for something, which must not be taken for the work before it being stuck.
pub fn before_stream_waits(stream: Stream) {
    if are_on(timing::is_running())
        && let Some(key) = key_of(stream)
    {
        close(key);
        PROGRESS.lock().stream_waits(key);
    }
}

/// The result is to live until the driver has destroyed the stream.
pub fn before_stream_ends(handle: Handle) -> gate::Shut {
    let (shut, stream) = (gate::shut(), Stream(handle));
    // A stream that we follow is valid. Any other handle is not shown to the driver by us.
    let followed = PROGRESS.lock().key_of(stream).filter(|_| !streams::is_default(stream));
    if let Some(key) = followed {
        key_of(stream).and_then(close);
        PROGRESS.lock().retire(key);
    }
    shut
}

/// Comes before a call that may end a context. The result is told whether it did.
pub fn context_ending(context: Handle) -> impl FnOnce(bool) {
    let shut = gate::shut();
    move |ended| {
        if ended {
            PROGRESS.lock().forget_context(context);
        }
        drop(shut);
    }
}

/// Waits for a question that began before the capture was counted.
pub fn capture_begins() {
    gate::shut();
}

pub fn in_forked_child() {
    // Dropping it would copy every page that it is on, in a child that is likely about to exec.
    std::mem::forget(std::mem::replace(&mut *PROGRESS.lock(), Progress::new()));
    gate::in_forked_child();
    watcher::in_forked_child();
}
