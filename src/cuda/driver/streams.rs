//! Which stream a handle means, which device it is on, and whether it is being captured.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Function, Handle, SUCCESS, Status, api, contexts};
use crate::cuda::marks;
use crate::event::{Device, Stream};

pub const LEGACY: Handle = 1;
const RELAXED_CAPTURE: u32 = 2;
const CACHED_STREAMS: usize = 8;

/// Moves on whenever a handle may have got a new meaning.
static EPOCH: AtomicU64 = AtomicU64::new(1);
/// The captures under way. While there are none, the driver need not be asked about each call.
static CAPTURES: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn resolve(function: &Function, handle: Handle) -> Stream {
    match handle {
        0 if function.per_thread => Stream::PER_THREAD,
        LEGACY => Stream::DEFAULT,
        _ => Stream(handle),
    }
}

/// The default streams are those of the current context.
#[inline(always)]
pub fn is_default(stream: Stream) -> bool {
    stream == Stream::DEFAULT || stream == Stream::PER_THREAD
}

pub fn handle_of(stream: Stream) -> Handle {
    if stream == Stream::DEFAULT { LEGACY } else { stream.0 }
}

/// Without this, asking about an event would invalidate another thread's capture.
pub fn beside_captures<T>(work: impl FnOnce() -> T) -> T {
    let mut mode = RELAXED_CAPTURE;
    // SAFETY: the call swaps `mode` with the thread's.
    let swap = |mode: &mut u32| unsafe { api::cuThreadExchangeStreamCaptureMode(mode) } == SUCCESS;
    let (swapped, result) = (swap(&mut mode), work());
    _ = swapped && swap(&mut mode);
    result
}

/// It does not while it is being captured, and nor does the legacy stream while one that it synchronizes with is.
pub fn takes_events(stream: Handle) -> bool {
    // SAFETY: the stream is one that the program is passing to the driver itself, or that is known to live.
    api::ask(|status| unsafe { api::cuStreamIsCapturing(stream, status) }) == Some(0)
}

pub fn context(stream: Stream) -> Handle {
    if is_default(stream) {
        return contexts::current();
    }
    // SAFETY: the handle is one that the program is passing to the driver itself.
    api::ask(|context| unsafe { api::cuStreamGetCtx(stream.0, context) }).unwrap_or(0)
}

#[inline(always)]
pub fn device(stream: Stream) -> Option<Device> {
    type Known = (Stream, u64, Option<Device>);
    thread_local!(static KNOWN: [Cell<Known>; CACHED_STREAMS] = const { [const { Cell::new((Stream(0), 0, None)) }; _] });
    if is_default(stream) {
        return contexts::current_device();
    }
    let (epoch, index) =
        (EPOCH.load(Acquire), (stream.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % CACHED_STREAMS);
    match KNOWN.with(|known| known[index].get()) {
        (known, at, device @ Some(_)) if known == stream && at == epoch => device,
        _ => {
            let device = contexts::device_of(context(stream));
            KNOWN.with(|known| known[index].set((stream, epoch, device)));
            device
        }
    }
}

/// Forgets what each handle meant. Do it before the driver frees one, and again after.
pub fn forget() {
    EPOCH.fetch_add(1, AcqRel);
}

pub fn destroy(handle: Handle) -> impl FnOnce(Status) {
    let unasked = marks::before_stream_ends(handle);
    forget();
    |_| {
        forget();
        drop(unasked);
    }
}

/// The stream is told to wait for an event or a value. That is no event of ours, but it matters to progress marks.
pub fn waits(function: &Function, handle: Handle) -> impl FnOnce(Status) + use<> {
    marks::before_stream_waits(resolve(function, handle));
    |_| {}
}

#[inline(always)]
pub fn is_capturing(stream: Stream) -> bool {
    // SAFETY: the handle is one that the program is passing to the driver itself.
    let ask =
        || api::ask(|status| unsafe { api::cuStreamIsCapturing(stream.0, status) }).is_some_and(|status| status != 0);
    any_capture() && stream != Stream::DEFAULT && ask()
}

#[inline(always)]
pub fn any_capture() -> bool {
    CAPTURES.load(Acquire) != 0
}

/// For a source that starts in the middle of things, and cannot know that no capture is under way.
pub fn suspect_captures() {
    CAPTURES.fetch_or(1 << 30, AcqRel);
}

pub fn begin_capture() -> impl FnOnce(Status) {
    CAPTURES.fetch_add(1, AcqRel);
    marks::capture_begins();
    |status| {
        if status != SUCCESS {
            CAPTURES.fetch_sub(1, AcqRel);
        }
    }
}

/// The status does not say whether the capture has ended: an invalidated one ends with an error.
pub fn end_capture(function: &Function, handle: Handle) -> impl FnOnce(Status) + use<> {
    let stream = resolve(function, handle);
    let was_capturing = is_capturing(stream);
    move |_| {
        if was_capturing && !is_capturing(stream) {
            let _ = CAPTURES.fetch_update(AcqRel, Relaxed, |count| count.checked_sub(1));
        }
    }
}
