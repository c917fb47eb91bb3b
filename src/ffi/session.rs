//! Sessions of profilers, which a host creates, starts, stops and collects.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;

use super::arguments;
use super::events::GputapHandle;
use super::profiler::*;
use super::sources::sources;
use super::status::*;
use crate::profiler::{Cause, Context, Failure, Format, Session};
use crate::{hosts, listener, preload};

static SESSIONS: Mutex<BTreeMap<GputapHandle, Arc<Session>>> = Mutex::new(BTreeMap::new());

/// Calls every factory, in order, and gives a session of the profilers that they made. `context` may be null.
///
/// Calls on a session take turns. From inside any callback, one that would have to wait for its turn returns
/// `GPUTAP_ERROR_INVALID_STATE` instead, and so does this call while factories are being called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapCreateProfilers(
    context: *const GputapProfilerContext,
    session: *mut GputapHandle,
) -> GputapStatus {
    boundary!(gputapCreateProfilers(context, session), {
        // SAFETY: the caller passes null or its struct, and a place for the handle.
        let (theirs, session) = unsafe { (arguments::read_or_default(context)?, arguments::out(session, "session")?) };
        let context = Context {
            eager_context: theirs.eager_context as usize,
            sources: sources(theirs.sources)?,
            device_times: theirs.device_times != 0,
            max_events: if theirs.max_events == 0 { Context::default().max_events } else { theirs.max_events },
            in_framework: false,
        };
        preload::load_plugins();
        let (created, handle) = (Arc::new(hosts::create_profilers(&context)?), listener::new_handle());
        SESSIONS.lock().insert(handle, created);
        session.write(handle);
        Ok(())
    })
}

/// Starts each profiler, in order. A session starts only once.
///
/// Here and below, a profiler that fails drops out and the others go on. The call then returns
/// `GPUTAP_ERROR_PROFILER`, or the tracer's `GPUTAP_ERROR_NO_SOURCE` or `GPUTAP_ERROR_LIMIT`, and the message names
/// each one that failed.
#[unsafe(no_mangle)]
pub extern "C" fn gputapStartProfilers(session: GputapHandle) -> GputapStatus {
    boundary!(gputapStartProfilers(session), { Ok(find(session)?.start()?) })
}

/// Stops each profiler, the last first. It does not wait for the GPU: synchronize first to have every device time.
#[unsafe(no_mangle)]
pub extern "C" fn gputapStopProfilers(session: GputapHandle) -> GputapStatus {
    boundary!(gputapStopProfilers(session), { Ok(find(session)?.stop()?) })
}

/// Gives the data of all the profilers as one serialized message, after stopping them if they still run.
///
/// The bytes are the session's, and stay valid until it is destroyed. If a profiler fails, they are those of the
/// others. After any other error `*size` is 0. Asking again gives the same answer, and only in the same format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapCollectProfilerData(
    session: GputapHandle,
    format: GputapDataFormat,
    data: *mut *const c_void,
    size: *mut usize,
) -> GputapStatus {
    boundary!(gputapCollectProfilerData(session, format, data, size), {
        // SAFETY: the caller passes a place for each.
        let (size, data) =
            unsafe { (arguments::out(size, "size")?.write(0), arguments::out(data, "data")?.write(std::ptr::null())) };
        let format = match format {
            GPUTAP_FORMAT_RUN_METADATA => Format::RunMetadata,
            GPUTAP_FORMAT_XSPACE => Format::XSpace,
            _ => return Err(invalid(format!("{format} is no GputapDataFormat"))),
        };
        Ok(find(session)?.collect_data(format, |bytes| (*data, *size) = (bytes.as_ptr().cast(), bytes.len()))?)
    })
}

/// Stops the profilers if they still run, destroys them, and frees the data.
///
/// From inside any callback it does not wait, and all that happens when the call in progress ends.
#[unsafe(no_mangle)]
pub extern "C" fn gputapDestroyProfilers(session: GputapHandle) -> GputapStatus {
    boundary!(gputapDestroyProfilers(session), {
        let removed = SESSIONS.lock().remove(&session);
        removed.ok_or_else(|| unknown("session", session))?.close();
        Ok(())
    })
}

fn find(session: GputapHandle) -> Outcome<Arc<Session>> {
    SESSIONS.lock().get(&session).cloned().ok_or_else(|| unknown("session", session))
}

impl From<Failure> for Error {
    fn from(Failure(cause, message): Failure) -> Self {
        let status = match cause {
            Cause::State => GPUTAP_ERROR_INVALID_STATE,
            Cause::NoSource => GPUTAP_ERROR_NO_SOURCE,
            Cause::Limit => GPUTAP_ERROR_LIMIT,
            Cause::Plugin => GPUTAP_ERROR_PROFILER,
        };
        Error(status, message)
    }
}
