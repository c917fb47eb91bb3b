//! Where events come from: the choice that each consumer makes, and traced entry points for hosts that bring their own
//! driver.

use std::ffi::{c_char, c_void};

use super::arguments;
use super::status::*;
use crate::cuda::{self, Attachment, Sources, driver};

/// Which events a listener, a profiler or a recording needs: one of `GPUTAP_SOURCES_*`. Each gets every event that
/// there is. This only says how far gputap goes to get CUDA's, and what counts as failure.
pub type GputapSources = i32;
/// As `GPUTAP_SOURCES_CUDA` on a machine that has a CUDA driver, and `GPUTAP_SOURCES_REPORTED` on any other.
pub const GPUTAP_SOURCES_AUTO: GputapSources = 0;
/// CUDA's events are needed. They come from the preloaded shim or traced entry points, or else from CUPTI, which is
/// held for as long as the consumer lasts. With none of those the call fails with `GPUTAP_ERROR_NO_SOURCE`.
pub const GPUTAP_SOURCES_CUDA: GputapSources = 1;
/// What the runtime reports is enough. gputap does not reach for the driver or for CUPTI.
pub const GPUTAP_SOURCES_REPORTED: GputapSources = 2;

pub(super) fn sources(code: GputapSources) -> Outcome<Sources> {
    match code {
        GPUTAP_SOURCES_AUTO => Ok(Sources::Auto),
        GPUTAP_SOURCES_CUDA => Ok(Sources::Cuda),
        GPUTAP_SOURCES_REPORTED => Ok(Sources::Reported),
        _ => Err(invalid(format!("{code} is no GputapSources"))),
    }
}

pub(super) fn attach(code: GputapSources, device_times: bool) -> Outcome<Attachment> {
    cuda::attach(sources(code)?, device_times).map_err(|why| Error(GPUTAP_ERROR_NO_SOURCE, why))
}

/// Gives a traced stand-in for a function of the CUDA driver, to call in its place.
///
/// `real` is what `dlsym` or `cuGetProcAddress` gave, and `name` is what it was asked for, such as "cuMemAlloc_v2".
/// A function that gputap does not trace comes back as it is, so pass every one through here: gputap also has to see
/// unloads, captures and graphs. The stand-in for `cuGetProcAddress` hands out traced functions by itself. The driver
/// stays loaded from then on. Call this before registering a listener, which then needs no CUPTI.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapTraceEntryPoint(
    name: *const c_char,
    real: *mut c_void,
    traced: *mut *mut c_void,
) -> GputapStatus {
    boundary!(gputapTraceEntryPoint(name, real, traced), {
        // SAFETY: the caller passes a C string, and a place for the result.
        let (name, traced) = unsafe { (arguments::text(name, "name")?, arguments::out(traced, "traced")?) };
        if real.is_null() {
            return Err(invalid("real is null"));
        }
        let real = real as usize;
        if driver::is_ambiguous(name, real) {
            let advice = "trace cuGetProcAddress itself, or pass the export's full name";
            return Err(invalid(format!(
                "{name:?} has several signatures, and this pointer is none of the driver's; {advice}"
            )));
        }
        let stand_in = driver::stand_in(name, real);
        if driver::is_hook(stand_in) {
            cuda::note_hooks();
            crate::os::loader::pin(real);
        }
        traced.write(stand_in as *mut c_void);
        Ok(())
    })
}
