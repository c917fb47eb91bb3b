//! Profiler plugins: C vtables behind the traits of a factory and a profiler.

use std::ffi::{c_char, c_void};

use super::arguments::{self, Roomy, growable};
use super::events::GputapHandle;
use super::sources::*;
use super::status::*;
use crate::cuda::Sources;
use crate::listener::new_handle;
use crate::profiler::{Cause, Context, Factory, Failure, Format, Profiler, factories};

/// Which protobuf message profilers give: one of `GPUTAP_FORMAT_*`. Later versions may add some.
pub type GputapDataFormat = i32;
/// `tensorflow.RunMetadata`, with step stats.
pub const GPUTAP_FORMAT_RUN_METADATA: GputapDataFormat = 0;
/// `tensorflow.profiler.XSpace`.
pub const GPUTAP_FORMAT_XSPACE: GputapDataFormat = 1;

/// What the host asks of a session. Each factory is lent it, with the defaults filled in.
#[repr(C)]
pub struct GputapProfilerContext {
    pub struct_size: usize,
    /// The host's eager context, or whatever else it shares with its plugins. gputap never reads it.
    pub eager_context: *mut c_void,
    pub sources: GputapSources,
    /// Not 0 to ask for the times at which devices ran the work, besides the host's calls.
    pub device_times: u32,
    /// The most events that a profiler should keep. 0 means a million. gputap's tracer counts the rest as dropped.
    pub max_events: usize,
}
growable!(GputapProfilerContext, eager_context);

/// What a profiler gives back besides its status. It comes zeroed, with room for any later version's fields.
///
/// gputap copies what it points to as soon as the callback has returned, so keep that in `user_data`.
#[repr(C)]
pub struct GputapProfilerReply {
    pub struct_size: usize,
    /// Why the callback failed.
    pub message: *const c_char,
    /// From collect_data: the serialized message. Leave it empty for a format that the profiler does not have.
    pub data: *const c_void,
    pub data_size: usize,
}
growable!(GputapProfilerReply, message);

/// One session's profiler. Any callback may be null.
///
/// Each is called at most once, in the order start, stop, collect_data, and never two at a time, so a profiler needs
/// no locks. One that returns anything but `GPUTAP_OK` has failed, and only `destroy` follows it. CUDA calls made
/// inside a callback pass through untraced. No exception may leave a callback.
#[repr(C)]
pub struct GputapProfiler {
    pub struct_size: usize,
    pub user_data: *mut c_void,
    /// Runs exactly once, when the session is destroyed.
    pub destroy: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void)>,
    pub start: GputapProfilerCallback,
    pub stop: GputapProfilerCallback,
    pub collect_data: GputapCollectDataCallback,
}
growable!(GputapProfiler, start);

pub type GputapProfilerCallback =
    Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, reply: *mut GputapProfilerReply) -> GputapStatus>;
pub type GputapCollectDataCallback = Option<
    unsafe extern "C-unwind" fn(
        user_data: *mut c_void,
        format: GputapDataFormat,
        reply: *mut GputapProfilerReply,
    ) -> GputapStatus,
>;

/// Makes a profiler for each session.
#[repr(C)]
pub struct GputapProfilerFactory {
    pub struct_size: usize,
    pub user_data: *mut c_void,
    /// Runs exactly once, when the factory is unregistered and its last call has returned. It may be null.
    pub destroy: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void)>,
    /// Fills in `profiler` and returns true, or returns false to decline. `profiler` comes zeroed, with room for any
    /// later version's fields. No two factories are called at a time.
    pub create: Option<
        unsafe extern "C-unwind" fn(
            user_data: *mut c_void,
            context: *const GputapProfilerContext,
            profiler: *mut GputapProfiler,
        ) -> bool,
    >,
    /// What error messages call its profilers. It may be null.
    pub name: *const c_char,
}
growable!(GputapProfilerFactory, name);

/// Adds a factory after those that are registered, of which gputap's own tracer is the first. `handle` may be null.
///
/// gputap copies the struct. If the call fails, `destroy` is not called and `user_data` stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapRegisterProfilerFactory(
    factory: *const GputapProfilerFactory,
    handle: *mut GputapHandle,
) -> GputapStatus {
    boundary!(gputapRegisterProfilerFactory(factory, handle), {
        // SAFETY: the caller passes its struct, with null or a C string, and null or a place for the handle.
        let (name, vtable, handle) = unsafe {
            let vtable = arguments::read(factory)?;
            (arguments::optional_text(vtable.name), vtable, arguments::optional_out(handle, "handle")?)
        };
        if vtable.create.is_none() {
            return Err(invalid("create is null"));
        }
        let id = new_handle();
        let name = name.map_or_else(|| format!("of factory {id}"), |name| name.to_string_lossy().into());
        factories::register(id, ForeignFactory { vtable, name });
        handle.map(|handle| handle.write(id));
        Ok(())
    })
}

/// Takes a factory out. When this returns, it is not called any more and its `destroy` has run. The profilers that it
/// made live on until their sessions are destroyed.
///
/// From inside any callback it does not wait, and `destroy` runs when the factory's last call has returned.
#[unsafe(no_mangle)]
pub extern "C" fn gputapUnregisterProfilerFactory(handle: GputapHandle) -> GputapStatus {
    boundary!(gputapUnregisterProfilerFactory(handle), {
        factories::unregister(handle).then_some(()).ok_or_else(|| unknown("profiler factory", handle))
    })
}

struct ForeignFactory {
    vtable: GputapProfilerFactory,
    name: String,
}

struct ForeignProfiler(GputapProfiler);

// SAFETY: the header says that any thread may make the calls that lead to these callbacks.
unsafe impl Send for ForeignFactory {}
// SAFETY: as above. The registry calls one factory at a time.
unsafe impl Sync for ForeignFactory {}
// SAFETY: as above.
unsafe impl Send for ForeignProfiler {}

impl Factory for ForeignFactory {
    fn name(&self) -> &str {
        &self.name
    }

    fn create(&self, context: &Context) -> Option<Box<dyn Profiler>> {
        let context = GputapProfilerContext {
            struct_size: size_of::<GputapProfilerContext>(),
            eager_context: context.eager_context as *mut c_void,
            sources: match context.sources {
                Sources::Auto => GPUTAP_SOURCES_AUTO,
                Sources::Cuda => GPUTAP_SOURCES_CUDA,
                Sources::Reported => GPUTAP_SOURCES_REPORTED,
            },
            device_times: context.device_times.into(),
            max_events: context.max_events,
        };
        let mut profiler = Roomy::new();
        // SAFETY: the caller gave us the callback and its data, and both structs live through the call.
        let made = unsafe { self.vtable.create?(self.vtable.user_data, &context, profiler.as_mut_ptr()) };
        made.then(|| Box::new(ForeignProfiler(profiler.into_inner())) as _)
    }
}

impl Profiler for ForeignProfiler {
    fn start(&mut self) -> Result<(), Failure> {
        // SAFETY: the factory gave us the callback and its data.
        ask(|reply| Some(unsafe { self.0.start?(self.0.user_data, reply) })).map(drop)
    }

    fn stop(&mut self) -> Result<(), Failure> {
        // SAFETY: as above.
        ask(|reply| Some(unsafe { self.0.stop?(self.0.user_data, reply) })).map(drop)
    }

    fn collect_data(&mut self, format: Format) -> Result<Vec<u8>, Failure> {
        let format = match format {
            Format::RunMetadata => GPUTAP_FORMAT_RUN_METADATA,
            Format::XSpace => GPUTAP_FORMAT_XSPACE,
        };
        // SAFETY: as above.
        let reply = ask(|reply| Some(unsafe { self.0.collect_data?(self.0.user_data, format, reply) }))?;
        match reply.data_size {
            0 => Ok(Vec::new()),
            // No protobuf message can be larger.
            size if reply.data.is_null() || size > i32::MAX as usize => {
                Err(Failure(Cause::Plugin, format!("data_size is {size}, which is too large, or data is null")))
            }
            // SAFETY: the profiler keeps this many bytes there.
            size => Ok(unsafe { std::slice::from_raw_parts(reply.data.cast::<u8>(), size) }.to_vec()),
        }
    }
}

/// Calls a profiler's callback, which gives None if it is null.
fn ask(call: impl FnOnce(*mut GputapProfilerReply) -> Option<GputapStatus>) -> Result<GputapProfilerReply, Failure> {
    let mut reply = Roomy::new();
    let (status, reply) = (call(reply.as_mut_ptr()).unwrap_or(GPUTAP_OK), reply.into_inner());
    if status == GPUTAP_OK {
        return Ok(reply);
    }
    // SAFETY: the profiler has left null or a C string.
    let message = unsafe { arguments::optional_text(reply.message) }.filter(|message| !message.is_empty());
    let message = message.map_or_else(|| format!("it returned {status}"), |message| message.to_string_lossy().into());
    Err(Failure(Cause::Plugin, message))
}

impl Drop for ForeignFactory {
    fn drop(&mut self) {
        if let Some(destroy) = self.vtable.destroy {
            // SAFETY: the caller gave us both, and no call runs any more.
            unsafe { destroy(self.vtable.user_data) };
        }
    }
}

impl Drop for ForeignProfiler {
    fn drop(&mut self) {
        if let Some(destroy) = self.0.destroy {
            // SAFETY: the factory gave us both, and no call runs any more.
            unsafe { destroy(self.0.user_data) };
        }
    }
}
