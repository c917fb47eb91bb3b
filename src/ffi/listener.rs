//! Trace listeners: a C vtable behind the registry's trait.

use std::ffi::c_void;

use super::arguments::{self, growable};
use super::events::*;
use super::memory::memory_record;
use super::sources::{GputapSources, attach};
use super::status::*;
use crate::cuda::Attachment;
use crate::event::*;
use crate::listener::{self, Arguments, Details, Listener, ListenerId, MAX_LISTENERS, Phase};

/// Callbacks for events as they happen. Any of them may be null.
///
/// A callback runs on the thread that made the call, so several can run at once. A Submit comes when its call has
/// returned. A listener gets Complete only if it got Begin. Work that goes into a graph being captured does not run,
/// and is not delivered. CUDA calls made inside a callback pass through untraced. No exception may leave a callback.
#[repr(C)]
pub struct GputapTraceListener {
    pub struct_size: usize,
    /// Passed to every callback.
    pub user_data: *mut c_void,
    /// Runs exactly once, when the listener is unregistered and its last callback has returned.
    pub destroy: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void)>,
    pub launch_submit: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, launch: *const GputapLaunch)>,
    pub synchronous_memcpy_h2d_begin: GputapMemcpyCallback,
    pub synchronous_memcpy_h2d_complete: GputapMemcpyCallback,
    pub synchronous_memcpy_d2h_begin: GputapMemcpyCallback,
    pub synchronous_memcpy_d2h_complete: GputapMemcpyCallback,
    pub block_host_until_done_begin: GputapWaitCallback,
    pub block_host_until_done_complete: GputapWaitCallback,
    /// Every other copy: asynchronous, device to device, peer, host to host.
    pub memcpy_submit: GputapMemcpyCallback,
    pub memset_submit: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, fill: *const GputapMemset)>,
    pub graph_launch_submit:
        Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, launch: *const GputapGraphLaunch)>,
    /// Records of different threads can overtake each other here. A memory recorder keeps their order.
    pub memory_record: Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, record: *const GputapMemoryRecord)>,
    /// Runs on a thread of gputap's, or on the one that reports the work. Setting it asks for device timing.
    pub device_work_complete:
        Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, work: *const GputapDeviceWork)>,
    pub sources: GputapSources,
    pub reserved: u32,
}
growable!(GputapTraceListener, launch_submit);

pub type GputapMemcpyCallback = Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, copy: *const GputapMemcpy)>;
pub type GputapWaitCallback = Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, wait: *const GputapWait)>;

/// Starts to deliver events to a listener, and gives the handle that unregisters it. `handle` may be null.
///
/// gputap copies the struct. If the call fails, `destroy` is not called and `user_data` stays the caller's.
/// At most 64 listeners and running sessions of profilers exist at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapRegisterTraceListener(
    listener: *const GputapTraceListener,
    handle: *mut GputapHandle,
) -> GputapStatus {
    boundary!(gputapRegisterTraceListener(listener, handle), {
        // SAFETY: the caller passes its struct, and null or a place for the handle.
        let (vtable, handle) = unsafe { (arguments::read(listener)?, arguments::optional_out(handle, "handle")?) };
        let _attachment = attach(vtable.sources, vtable.device_work_complete.is_some())?;
        let ListenerId(id) = listener::register(Foreign { vtable, _attachment }).map_err(|mut refused| {
            refused.vtable.destroy = None;
            Error(GPUTAP_ERROR_LIMIT, format!("{MAX_LISTENERS} listeners are registered already"))
        })?;
        handle.map(|handle| handle.write(id));
        Ok(())
    })
}

/// Stops a listener. When this returns, no callback of it runs any more and `destroy` has run. It waits for callbacks
/// that are running on other threads, and never for the GPU: a call that is blocked there gets no Complete.
///
/// From inside any listener's callback it does not wait. No new callback starts, and `destroy` runs when the last has
/// returned.
#[unsafe(no_mangle)]
pub extern "C" fn gputapUnregisterTraceListener(handle: GputapHandle) -> GputapStatus {
    boundary!(gputapUnregisterTraceListener(handle), {
        let found = listener::unregister(ListenerId(handle));
        found.then_some(()).ok_or_else(|| unknown("listener", handle))
    })
}

struct Foreign {
    vtable: GputapTraceListener,
    _attachment: Attachment,
}

// SAFETY: the header says that callbacks run on any thread, and on several at once.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Drop for Foreign {
    fn drop(&mut self) {
        if let Some(destroy) = self.vtable.destroy {
            // SAFETY: the caller gave us both, and no callback runs any more.
            unsafe { destroy(self.vtable.user_data) };
        }
    }
}

/// Builds the struct of a call from its own fields and those that all calls have.
macro_rules! of_call {
    ($name:ident($phase:ident, $event:ident, $call:ident, $details:ident) { $($own:tt)* }) => {
        $name {
            struct_size: size_of::<$name>(),
            correlation_id: $call.correlation.0,
            begin_ns: $event.begin.0,
            end_ns: if $phase == Phase::Begin { 0 } else { $event.end.0 },
            stream: $call.stream.0,
            device: Device::ordinal($call.device),
            status: $call.status,
            api: $details.api.as_ptr(),
            $($own)*
        }
    };
}

impl Listener for Foreign {
    fn notify(&self, phase: Phase, event: &Event, details: &Details) {
        match &event.what {
            What::Call(call) => self.notify_call(phase, event, call, details),
            What::Device(done) => self.call(self.vtable.device_work_complete, device_work(event, done, details)),
            What::Memory(change) => self.call(self.vtable.memory_record, memory_record(event.begin, change)),
            What::Range(_) => {}
        }
    }
}

impl Foreign {
    fn call<T>(&self, slot: Option<unsafe extern "C-unwind" fn(*mut c_void, *const T)>, event: T) {
        if let Some(callback) = slot {
            // SAFETY: the caller gave us the callback and its data, and the event lives through the call.
            unsafe { callback(self.vtable.user_data, &event) };
        }
    }

    fn notify_call(&self, phase: Phase, event: &Event, call: &Call, details: &Details) {
        let (vtable, Details { handle, source, destination, .. }) = (&self.vtable, *details);
        match call.op {
            Op::Launch(kernel) if vtable.launch_submit.is_some() => with_arguments(details.arguments, |args, sizes| {
                let launch = of_call!(GputapLaunch(phase, event, call, details) {
                    kernel_name: details.name.as_ptr(),
                    thread_dims: kernel.block,
                    block_dims: kernel.grid,
                    kernel: handle,
                    shared_memory_bytes: kernel.shared_bytes,
                    arg_count: sizes.len() as u32,
                    args,
                    arg_sizes: if sizes.is_empty() { std::ptr::null() } else { sizes.as_ptr() },
                });
                self.call(vtable.launch_submit, launch);
            }),
            Op::GraphLaunch(_) => {
                let launch = of_call!(GputapGraphLaunch(phase, event, call, details) { graph: handle });
                self.call(vtable.graph_launch_submit, launch);
            }
            Op::Copy(Transfer { direction, bytes, pageable, .. }) => {
                let slot = match (phase, direction) {
                    (Phase::Begin, Direction::HostToDevice) => vtable.synchronous_memcpy_h2d_begin,
                    (Phase::Begin, Direction::DeviceToHost) => vtable.synchronous_memcpy_d2h_begin,
                    (Phase::Begin, _) => None,
                    (Phase::Complete, Direction::HostToDevice) => vtable.synchronous_memcpy_h2d_complete,
                    (Phase::Complete, Direction::DeviceToHost) => vtable.synchronous_memcpy_d2h_complete,
                    _ => vtable.memcpy_submit,
                };
                let copy = of_call!(GputapMemcpy(phase, event, call, details) {
                    size: bytes, direction: direction as i32, pageable: pageable.into(), source, destination
                });
                self.call(slot, copy);
            }
            Op::Fill { bytes } => {
                let fill = of_call!(GputapMemset(phase, event, call, details) { size: bytes, destination });
                self.call(vtable.memset_submit, fill);
            }
            Op::Wait(target) => {
                let wait =
                    of_call!(GputapWait(phase, event, call, details) { target: target as i32, reserved: 0, handle });
                let begins = phase == Phase::Begin;
                self.call(
                    if begins { vtable.block_host_until_done_begin } else { vtable.block_host_until_done_complete },
                    wait,
                );
            }
            Op::Launch(_) | Op::Alloc { .. } | Op::Free { .. } | Op::Collective(_) | Op::Other => {}
        }
    }
}

fn with_arguments(arguments: Arguments, visit: impl FnOnce(*const *const c_void, &[usize])) {
    match arguments {
        Arguments::Unknown => visit(std::ptr::null(), &[]),
        Arguments::Separate { addresses, sizes } => visit(addresses, sizes),
        Arguments::Packed { buffer, bytes, offsets, sizes } => {
            if offsets.last().zip(sizes.last()).is_none_or(|(offset, size)| offset + size > bytes) {
                return visit(&buffer, &[bytes][..usize::from(bytes > 0)]);
            }
            let addresses: Vec<_> = offsets.iter().map(|&offset| buffer.wrapping_byte_add(offset)).collect();
            visit(addresses.as_ptr(), sizes);
        }
    }
}

fn device_work(event: &Event, done: &DeviceWork, details: &Details) -> GputapDeviceWork {
    let (kind, size, direction) = match done.work {
        Work::Kernel(_) => (GPUTAP_WORK_KERNEL, 0, Direction::Unknown),
        Work::Copy(transfer) => (GPUTAP_WORK_MEMCPY, transfer.bytes, transfer.direction),
        Work::Fill { bytes } => (GPUTAP_WORK_MEMSET, bytes, Direction::Unknown),
        Work::Graph(_) => (GPUTAP_WORK_GRAPH, 0, Direction::Unknown),
    };
    GputapDeviceWork {
        struct_size: size_of::<GputapDeviceWork>(),
        correlation_id: done.correlation.0,
        begin_ns: event.begin.0,
        end_ns: event.end.0,
        stream: done.stream.0,
        device: done.device.0.into(),
        kind,
        kernel_name: details.name.as_ptr(),
        size,
        direction: direction as i32,
        reserved: 0,
    }
}
