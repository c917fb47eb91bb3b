//! The calling thread's stack, by the unwinder that C++ exceptions use. It needs no frame pointers.

use std::ffi::c_void;
use std::ops::Range;

use once_cell::race::OnceBox;

use super::loader;

const GO_ON: i32 = 0;
const STOP: i32 = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> i32, data: *mut c_void) -> i32;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

struct Walk<'a> {
    ours: &'a Range<usize>,
    addresses: &'a mut Vec<usize>,
    depth: usize,
}

/// Replaces `addresses` with an address inside each call under way, innermost first, leaving out our own.
pub fn capture(addresses: &mut Vec<usize>, depth: usize) {
    extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> i32 {
        // SAFETY: the unwinder lends the frame, and `walk` is the one below.
        let (returns_to, walk) = unsafe { (_Unwind_GetIP(frame), &mut *walk.cast::<Walk>()) };
        // After a call that never returns comes the next function, so step back into the call.
        walk.addresses.extend(returns_to.checked_sub(1).filter(|address| !walk.ours.contains(address)));
        if walk.addresses.len() < walk.depth { GO_ON } else { STOP }
    }
    static OURS: OnceBox<Range<usize>> = OnceBox::new();
    let here = visit as *const () as usize;
    let ours = OURS.get_or_init(|| loader::at(here, |object| object.extent()).unwrap_or(0..0).into());
    addresses.clear();
    // SAFETY: `visit` reads its last argument as what we pass here.
    loader::WALKS
        .pass(|| unsafe { _Unwind_Backtrace(visit, std::ptr::from_mut(&mut Walk { ours, addresses, depth }).cast()) });
}
