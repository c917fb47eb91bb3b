//! The hot path: a thread appends to its own lane, with no lock, allocation or system call.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::{AWAITS_AN_OPERATION, Recording, UNHURRIED};
use crate::event::{Thread, Ticks};
use crate::format::record::{Record, Subject};
use crate::format::ring::{Cursor, Slot};
use crate::os::thread::ExitHook;
use crate::os::{self, clock};

type Lane = Option<(&'static Recording, Cursor<'static>)>;

thread_local!(static LANE: UnsafeCell<Lane> = const { UnsafeCell::new(None) });
static AT_THREAD_EXIT: ExitHook = ExitHook::new(return_lane);

#[inline(always)]
fn with_lane<T>(work: impl FnOnce(&mut Lane) -> T) -> T {
    // SAFETY: the lane has no destructor, so it lives as long as its thread. No `work` in this file leads back here,
    // and gputap is not to be called from signal handlers. Inside `with`, `work` would not be inlined.
    work(unsafe { &mut *LANE.with(UnsafeCell::get) })
}

#[inline(always)]
fn ready(lane: &mut Lane) -> Option<&mut Cursor<'static>> {
    let (recording, cursor) = lane.as_mut()?;
    ptr::eq(*recording, UNHURRIED.load(Relaxed)).then_some(cursor)
}

/// Commits a record: from now on it outlives the process.
#[inline(always)]
pub fn record(record: Record) {
    with_lane(
        #[inline(always)]
        |lane| {
            if let Some(cursor) = ready(lane)
                && cursor.try_push(&record)
            {
                return;
            }
            let copy = record.rebuilt();
            record_slowly(lane, &copy);
        },
    );
}

/// Commits a record of this moment, or returns false if that would take more than a few stores.
#[inline(always)]
pub fn record_quickly<'a>(record: impl FnOnce(Thread, Ticks) -> Record<'a>) -> bool {
    with_lane(
        #[inline(always)]
        |lane| {
            let Some(cursor) = ready(lane) else { return false };
            let Some(now) = clock::quick_ticks() else { return false };
            // A thread is asked for its id when it gets a lane.
            cursor.try_push(&record(os::thread::known_id(), now))
        },
    )
}

#[cold]
#[inline(never)]
fn record_slowly(lane: &mut Lane, record: &Record) {
    if AWAITS_AN_OPERATION.load(Relaxed) && !super::is_on() && !record.is_an_operation() {
        return;
    }
    guarded(|| {
        if let Some(recording) = attach(lane) {
            recording.push(lane.as_mut().map(|(_, cursor)| cursor), record);
        }
        Some(())
    });
}

/// No panic and no change of `errno` gets out of a slow path, so a caller needs no guard of its own.
fn guarded<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    os::keeping_errno(|| catch_unwind(AssertUnwindSafe(work)).ok()?)
}

/// Shows a call in the status block until [`close_call`]. Returns its begin, which is after any starting up.
#[inline(always)]
pub fn open_call(slot: Slot, record: &Record) -> Ticks {
    with_lane(
        #[inline(always)]
        |lane| {
            if ready(lane).is_none() {
                attach(lane);
            }
            let begin = clock::ticks();
            if let Some((_, cursor)) = lane {
                cursor.open_call(slot, begin.0, record);
            }
            begin
        },
    )
}

#[inline(always)]
pub fn close_call(slot: Slot) {
    with_lane(|lane| lane.iter().for_each(|(_, cursor)| cursor.close_call(slot)));
}

/// Gives the thread a lane of the current recording, if one is left.
#[cold]
#[inline(never)]
fn attach(lane: &mut Lane) -> Option<&'static Recording> {
    guarded(|| {
        let recording = super::current_or_first()?;
        if lane.is_none_or(|(ours, _)| !ptr::eq(ours, recording)) {
            *lane = recording.take_lane().map(|cursor| (recording, cursor));
            if let Some((_, cursor)) = lane {
                AT_THREAD_EXIT.arm();
                let (thread, name) = (Subject::SystemThread(os::thread::id()), os::thread::name());
                recording.push(Some(cursor), &Record::label(thread, clock::ticks(), name.as_bytes()));
            }
        }
        Some(recording)
    })
}

extern "C" fn return_lane(_: *mut c_void) {
    // In a forked child the lane may be the parent's, whose locks are not ours to take.
    if let Some((recording, cursor)) = with_lane(Option::take)
        && super::current().is_some_and(|current| ptr::eq(current, recording))
    {
        recording.return_lane(cursor);
    }
}
