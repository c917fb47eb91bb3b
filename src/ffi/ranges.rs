//! The calls by which a runtime names stretches of its time.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use super::arguments::{self, coded};
use super::status::*;
use crate::event::{Edge, Range, RangeKind};
use crate::{demand, dispatch, preload};

/// One of `GPUTAP_RANGE_*`.
pub type GputapRangeKind = i32;
/// Named by the program's author.
pub const GPUTAP_RANGE_USER: GputapRangeKind = 0;
/// A framework's operator.
pub const GPUTAP_RANGE_OPERATOR: GputapRangeKind = 1;
/// One iteration of the program's main loop.
pub const GPUTAP_RANGE_STEP: GputapRangeKind = 2;

thread_local! {
    static RANGE_DEPTH: Cell<u64> = const { Cell::new(0) };
    /// The depth of the outermost operator that is open, or 0.
    static OPERATOR_DEPTH: Cell<u64> = const { Cell::new(0) };
    /// The step that this thread began by `gputapBeginRange` and has not ended, or 0.
    static BEGUN_STEP: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn is_inside_an_operator() -> bool {
    OPERATOR_DEPTH.get() != 0
}

#[inline(always)]
fn deepen(kind: RangeKind) {
    RANGE_DEPTH.set(RANGE_DEPTH.get() + 1);
    if kind == RangeKind::Operator && OPERATOR_DEPTH.get() == 0 {
        OPERATOR_DEPTH.set(RANGE_DEPTH.get());
    }
}

#[inline(always)]
fn rise_to(depth: u64) {
    RANGE_DEPTH.set(depth);
    if OPERATOR_DEPTH.get() > depth {
        OPERATOR_DEPTH.set(0);
    }
}

/// Opens a named range on this thread. Work launched until it is popped belongs to it. Names are cut at 4,096 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapPushRange(name: *const c_char, kind: GputapRangeKind) -> GputapStatus {
    // The usual case needs no boundary: nothing in it can panic, and only the first copy of the library records.
    if demand::now().of_recorder_alone() && !preload::plugins_are_pending() && !name.is_null() {
        let usual =
            RangeKind::from_code(kind as u64).filter(|kind| matches!(kind, RangeKind::User | RangeKind::Operator));
        if let Some(kind) = usual
            // SAFETY: the caller passes a C string.
            && dispatch::push_quickly(kind, unsafe { CStr::from_ptr(name) })
        {
            deepen(kind);
            return GPUTAP_OK;
        }
    }
    // SAFETY: as above.
    unsafe { push(name, kind) }
}

#[inline(never)]
unsafe extern "C" fn push(name: *const c_char, kind: GputapRangeKind) -> GputapStatus {
    boundary!(gputapPushRange(name, kind), {
        // SAFETY: the caller passes a C string.
        let (name, kind) =
            (unsafe { arguments::text(name, "name") }?, coded(kind, RangeKind::from_code, "GputapRangeKind")?);
        preload::load_plugins();
        deepen(kind);
        let kind = if kind == RangeKind::Step && BEGUN_STEP.get() != 0 { RangeKind::User } else { kind };
        dispatch::range(Range { edge: Edge::Push, kind, ..Range::default() }, name);
        Ok(())
    })
}

/// Closes the range that this thread pushed last.
#[unsafe(no_mangle)]
pub extern "C" fn gputapPopRange() -> GputapStatus {
    if demand::now().of_recorder_alone()
        && let Some(depth) = RANGE_DEPTH.get().checked_sub(1)
        && dispatch::pop_quickly()
    {
        rise_to(depth);
        return GPUTAP_OK;
    }
    pop()
}

#[inline(never)]
extern "C" fn pop() -> GputapStatus {
    boundary!(gputapPopRange(), {
        let none_open = || Error(GPUTAP_ERROR_INVALID_STATE, "no range is open on this thread".into());
        rise_to(RANGE_DEPTH.get().checked_sub(1).ok_or_else(none_open)?);
        dispatch::range(Range { edge: Edge::Pop, ..Range::default() }, c"");
        Ok(())
    })
}

/// Opens a range that need not nest, and gives its id, which is never 0. Work that this thread launches until it ends
/// belongs to it, except in `gputap memory` and pprof. From when a thread begins a step here until it ends it, the
/// steps that it pushes are the user's ranges, so that a loop which is marked twice counts once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapBeginRange(name: *const c_char, kind: GputapRangeKind, id: *mut u64) -> GputapStatus {
    boundary!(gputapBeginRange(name, kind, id), {
        // SAFETY: the caller passes a C string, and a place for the id.
        let (name, place) = unsafe { (arguments::text(name, "name")?, arguments::optional_out(id, "id")?) };
        let place = place.ok_or_else(|| invalid("id is null"))?;
        let kind = coded(kind, RangeKind::from_code, "GputapRangeKind")?;
        preload::load_plugins();
        let id = dispatch::new_correlation().0;
        place.write(id);
        if kind == RangeKind::Step {
            BEGUN_STEP.set(id);
        }
        dispatch::range(Range { edge: Edge::Start, kind, id, ..Range::default() }, name);
        Ok(())
    })
}

/// Closes a range from `gputapBeginRange`. Any thread may do so. An id that is not open closes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gputapEndRange(id: u64) -> GputapStatus {
    boundary!(gputapEndRange(id), {
        if id == 0 {
            return Err(invalid("id is 0"));
        }
        if BEGUN_STEP.get() == id {
            BEGUN_STEP.set(0);
        }
        dispatch::range(Range { edge: Edge::End, id, ..Range::default() }, c"");
        Ok(())
    })
}
