//! CUPTI's callbacks around the driver's calls. They tie CUPTI's ids to our calls, and trace the calls that passed no
//! hook, through the same table as the hooks.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cudarc::cupti::sys::{CUpti_ApiCallbackSite, CUpti_CallbackData, CUpti_CallbackDomain};
use once_cell::sync::Lazy;

use super::library::{Cupti, Subscriber};
use crate::cuda::driver::{self, Exit, Function, Status, field};
use crate::cuda::timing::{self, Submitted};
use crate::demand::{self, Untraced};
use crate::os::{self, lock};

const DRIVER_API: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u32;
const ENTER: u32 = CUpti_ApiCallbackSite::CUPTI_API_ENTER as u32;
/// Version 13.2 has some 850 callback ids.
const CALLBACK_IDS: usize = 2048;
/// A call is remembered until at least this many later ones are waiting for their records too.
const GENERATION: usize = 1 << 16;

static FUNCTIONS: [AtomicPtr<Function>; CALLBACK_IDS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

#[derive(Clone, Copy)]
pub enum Cause {
    Traced(Submitted),
    /// The call passed through, as a callback's do, and so does its work.
    Untraced,
}

/// The calls whose records may still come, by CUPTI's id: the newer generation, then the older.
static CALLS: Lazy<Mutex<[HashMap<u32, Cause>; 2]>> = Lazy::new(Mutex::default);

/// Ids differ between versions, so we go by the names that the library itself gives them.
pub fn enable(cupti: &Cupti, subscriber: Subscriber) -> Result<(), String> {
    for (id, slot) in (0..).zip(&FUNCTIONS) {
        let mut name = ptr::null();
        // SAFETY: the answer has a place and is a static C string, and the subscriber is ours.
        unsafe {
            if (cupti.cuptiGetCallbackName)(DRIVER_API, id, &mut name) == 0
                && !name.is_null()
                && let Some(function) = driver::export(CStr::from_ptr(name))
                && !function.name.to_bytes().starts_with(b"cuGetProcAddress")
            {
                slot.store(ptr::from_ref(function).cast_mut(), Relaxed);
                cupti.check("cuptiEnableCallback", (cupti.cuptiEnableCallback)(1, subscriber, DRIVER_API, id))?;
            }
        }
    }
    Ok(())
}

pub unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, details: *const c_void) {
    let function = FUNCTIONS.get(id as usize).filter(|_| domain == DRIVER_API && !details.is_null());
    // SAFETY: the table holds null or a static.
    if let Some(function) = function.and_then(|function| unsafe { function.load(Relaxed).as_ref() }) {
        // SAFETY: in this domain the details are a `CUpti_CallbackData`.
        let _ = os::keeping_errno(|| catch_unwind(|| unsafe { follow(function, details.cast()) }));
    }
}

thread_local! {
    /// What is left to do for the call that this thread is in, if no hook saw it.
    static EXIT: std::cell::Cell<Option<(u32, *mut Exit)>> = const { std::cell::Cell::new(None) };
}

unsafe fn follow(function: &Function, call: *const CUpti_CallbackData) {
    let untraced = Untraced::enter();
    // SAFETY: CUPTI lends the details, with the function's arguments as a struct and, at the exit, its status.
    unsafe {
        let id = field!(call.correlationId);
        if field!(call.callbackSite as u32) != ENTER {
            if let Some((_, exit)) = EXIT.get().filter(|(entered, _)| *entered == id && untraced.is_outermost()) {
                EXIT.set(None);
                Box::from_raw(exit)(field!(call.functionReturnValue).cast::<Status>().read());
            }
            return;
        }
        if untraced.is_outermost() && (function.always || demand::now().any()) {
            let exit = (function.enter)(field!(call.functionParams));
            // One that is still there began before we unsubscribed, and never heard of its end.
            if let Some((_, stale)) = EXIT.replace(Some((id, Box::into_raw(Box::new(exit))))) {
                drop(Box::from_raw(stale));
            }
        }
        if let Some(submitted) = timing::submitting() {
            remember(id, Cause::Traced(submitted));
        } else if !untraced.is_outermost() && function.submits_work() {
            remember(id, Cause::Untraced);
        }
    }
}

fn remember(id: u32, cause: Cause) {
    let [newer, older] = &mut *lock(&CALLS);
    if newer.len() >= GENERATION {
        std::mem::swap(newer, older);
        newer.clear();
    }
    newer.insert(id, cause);
}

/// The call with this id of CUPTI's. One that has a single record is forgotten with it.
pub fn call_of(id: u32) -> Option<Cause> {
    lock(&CALLS).iter_mut().find_map(|calls| match *calls.get(&id)? {
        Cause::Traced(call) if call.has_one_record() => calls.remove(&id),
        cause => Some(cause),
    })
}

pub fn forget_calls() {
    *lock(&CALLS) = Default::default();
}
