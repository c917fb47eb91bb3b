//! Contexts and their devices. Nothing here ever creates a context.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Handle, SUCCESS, Status, api, kernels, on_success, streams};
use crate::cuda::marks;
use crate::cuda::timing::events;
use crate::dispatch::ledger;
use crate::event::Device;
use crate::format::meta::{self, Defined};
use crate::os::fork::ForkMutex;
use crate::recorder::definitions;

/// Each device's primary context.
pub(super) static PRIMARIES: ForkMutex<BTreeMap<i32, Handle>> = ForkMutex::new(BTreeMap::new());

/// One bit for each device that the trace describes.
static DEFINED: AtomicU64 = AtomicU64::new(0);

/// Whether any traced call has had a device.
pub fn any_seen() -> bool {
    DEFINED.load(Relaxed) != 0
}

/// 0 if the thread has none.
pub fn current() -> Handle {
    // SAFETY: `ask` gives a place for the answer.
    api::ask(|context| unsafe { api::cuCtxGetCurrent(context) }).unwrap_or(0)
}

#[inline(always)]
pub fn current_device() -> Option<Device> {
    // SAFETY: `ask` gives a place for the answer.
    device(api::ask(|device| unsafe { api::cuCtxGetDevice(device) })?)
}

pub fn device_of(context: Handle) -> Option<Device> {
    within(context, current_device)?
}

/// Runs `work` with `context` current.
pub fn within<T>(context: Handle, work: impl FnOnce() -> T) -> Option<T> {
    if context != 0 && context == current() {
        return Some(work());
    }
    // SAFETY: the handle came from the program or the driver, and we pop what we push.
    unsafe {
        (context != 0 && api::cuCtxPushCurrent_v2(context) == SUCCESS).then(|| {
            let result = work();
            api::cuCtxPopCurrent_v2(&mut 0);
            result
        })
    }
}

/// The device with this ordinal, which the trace describes when it first comes up.
#[inline(always)]
pub fn device(ordinal: i32) -> Option<Device> {
    let bit = 1u64.checked_shl(ordinal as u32).unwrap_or(0);
    if !DEFINED.load(Relaxed) & bit != 0 && define_device(ordinal) {
        DEFINED.fetch_or(bit, Relaxed);
    }
    Device::from_ordinal(ordinal)
}

#[cold]
fn define_device(ordinal: i32) -> bool {
    let mut name = [0u8; 256];
    // SAFETY: each call gets a place of the size that it writes.
    let (uuid, memory_bytes) = unsafe {
        if api::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, ordinal) != SUCCESS {
            return false;
        }
        (
            api::ask(|uuid| api::cuDeviceGetUuid_v2(uuid, ordinal)),
            api::ask(|bytes| api::cuDeviceTotalMem_v2(bytes, ordinal)),
        )
    };
    let digits = uuid.map(|uuid| format!("{:032x}", u128::from_be_bytes(uuid)));
    definitions::define(Defined::Device(meta::Device {
        ordinal: ordinal as u32,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        uuid: digits.map_or(String::new(), |d| {
            format!("GPU-{}-{}-{}-{}-{}", &d[..8], &d[8..12], &d[12..16], &d[16..20], &d[20..])
        }),
        memory_bytes: memory_bytes.unwrap_or(0) as u64,
    }));
    true
}

/// Prepares for the end of a context's streams, events and kernels, which have no call of their own.
fn handles_ending(context: Handle) -> impl FnOnce(bool) {
    let forget = || (streams::forget(), kernels::forget());
    let (end_events, end_marks) = (events::context_ending(context), marks::context_ending(context));
    forget();
    move |ended| {
        end_events(ended);
        end_marks(ended);
        forget();
    }
}

/// The same for its memory.
fn memory_ending(context: Handle) -> impl FnOnce(bool) {
    let allocations = ledger::owned_by(context);
    move |ended| {
        if ended {
            allocations.into_iter().for_each(|ticket| ledger::free(ticket, None));
        }
    }
}

fn ending(context: Handle) -> impl FnOnce(bool) {
    let (end_memory, end_handles) = (memory_ending(context), handles_ending(context));
    move |ended| {
        end_handles(ended);
        end_memory(ended);
    }
}

pub fn destroy(context: Handle) -> impl FnOnce(Status) {
    let end = ending(context);
    move |status| end(status == SUCCESS)
}

/// Only the last detach ends the context, which then stops being current. Any detach ends our use of its handles, since
/// giving up live ones is harmless.
pub fn detach(context: Handle) -> impl FnOnce(Status) {
    let (end_memory, end_handles) = (memory_ending(context), handles_ending(context));
    move |status| {
        end_handles(status == SUCCESS);
        end_memory(status == SUCCESS && current() != context);
    }
}

/// The memory stays, since it is the primary context's.
pub unsafe fn destroy_green(green: Handle) -> impl FnOnce(Status) {
    // SAFETY: the handle is one that the program is passing to the driver itself.
    let end = api::ask(|context| unsafe { api::cuCtxFromGreenCtx(context, green) }).map(handles_ending);
    move |status| end.into_iter().for_each(|end| end(status == SUCCESS))
}

pub unsafe fn retain_primary(made: *const Handle, device: i32) -> impl FnOnce(Status) {
    // SAFETY: the driver has written the handle.
    on_success(move || _ = PRIMARIES.lock().insert(device, unsafe { made.read() }))
}

/// A release ends the context only if it was the last.
pub fn release_primary(device: i32, reset: bool) -> impl FnOnce(Status) {
    let known = PRIMARIES.lock().get(&device).copied();
    // It may have been retained before we were attached.
    let context = known.unwrap_or_else(|| if Device::ordinal(current_device()) == device { current() } else { 0 });
    let end = ending(context);
    // SAFETY: both results have a place.
    let inactive =
        move || api::ask(|active| unsafe { api::cuDevicePrimaryCtxGetState(device, &mut 0, active) }) == Some(0);
    move |status| end(status == SUCCESS && (reset || inactive()))
}
