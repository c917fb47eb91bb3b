//! The events as C sees them. A listener is lent the same structs that a runtime reports with.

use std::ffi::{c_char, c_void};

use super::arguments::growable;

/// Names a listener, a memory recorder, a factory or a session. It is never 0, and is never used twice.
pub type GputapHandle = u64;

/// A `CUstream`, one of `GPUTAP_STREAM_*`, or the number that a reporting runtime gives its stream.
pub type GputapStream = u64;
/// CUDA's legacy default stream.
pub const GPUTAP_STREAM_DEFAULT: GputapStream = 0;
/// The calling thread's own default stream.
pub const GPUTAP_STREAM_PER_THREAD: GputapStream = 2;

/// In place of a device's ordinal: host memory, or a call with no device.
pub const GPUTAP_NO_DEVICE: i32 = -1;

/// gputap's correlation ids start here. A runtime that numbers its own calls stays below.
pub const GPUTAP_FIRST_CORRELATION_ID: u64 = 0x100_0000_0000;

/// One of `GPUTAP_MEMCPY_*`.
pub type GputapMemcpyDirection = i32;
pub const GPUTAP_MEMCPY_UNKNOWN: GputapMemcpyDirection = 0;
pub const GPUTAP_MEMCPY_H2D: GputapMemcpyDirection = 1;
pub const GPUTAP_MEMCPY_D2H: GputapMemcpyDirection = 2;
pub const GPUTAP_MEMCPY_D2D: GputapMemcpyDirection = 3;
/// From one device to another.
pub const GPUTAP_MEMCPY_PEER: GputapMemcpyDirection = 4;
pub const GPUTAP_MEMCPY_H2H: GputapMemcpyDirection = 5;

/// One of `GPUTAP_WAIT_*`.
pub type GputapWaitTarget = i32;
pub const GPUTAP_WAIT_STREAM: GputapWaitTarget = 0;
pub const GPUTAP_WAIT_CONTEXT: GputapWaitTarget = 1;
pub const GPUTAP_WAIT_EVENT: GputapWaitTarget = 2;

/// One of `GPUTAP_WORK_*`.
pub type GputapWorkKind = i32;
pub const GPUTAP_WORK_KERNEL: GputapWorkKind = 0;
pub const GPUTAP_WORK_MEMCPY: GputapWorkKind = 1;
pub const GPUTAP_WORK_MEMSET: GputapWorkKind = 2;
/// A graph, timed as a whole.
pub const GPUTAP_WORK_GRAPH: GputapWorkKind = 3;

/// One of `GPUTAP_MEMORY_*`.
pub type GputapMemoryKind = i32;
pub const GPUTAP_MEMORY_DEVICE: GputapMemoryKind = 0;
pub const GPUTAP_MEMORY_MANAGED: GputapMemoryKind = 1;
/// Page-locked host memory. It has totals of its own, under `GPUTAP_NO_DEVICE`.
pub const GPUTAP_MEMORY_PINNED: GputapMemoryKind = 2;
/// From a stream-ordered pool, or a graph's memory node.
pub const GPUTAP_MEMORY_POOL: GputapMemoryKind = 3;
/// Physical memory of the virtual-memory API. Its address is the handle.
pub const GPUTAP_MEMORY_VIRTUAL: GputapMemoryKind = 4;
/// A CUDA array. Its address is the handle.
pub const GPUTAP_MEMORY_ARRAY: GputapMemoryKind = 5;
/// What a caching allocator took from the driver. It counts as reserved.
pub const GPUTAP_MEMORY_SEGMENT: GputapMemoryKind = 6;
/// What a caching allocator handed out of a segment. It counts as allocated.
pub const GPUTAP_MEMORY_BLOCK: GputapMemoryKind = 7;

/// A kernel launch.
///
/// The structs of all calls start with the same eight fields. When reporting, any of them but struct_size may be 0.
#[repr(C)]
pub struct GputapLaunch {
    pub struct_size: usize,
    /// Unique in the process. It pairs Begin with Complete, and a call with its device work.
    pub correlation_id: u64,
    /// When the call was entered, and when it returned. The end is 0 in a Begin.
    pub begin_ns: u64,
    pub end_ns: u64,
    pub stream: GputapStream,
    /// The device's ordinal, or `GPUTAP_NO_DEVICE`.
    pub device: i32,
    /// What the call returned, such as a `CUresult`. Anything but 0 is a failure, which did no work.
    pub status: i32,
    /// The function that was called, such as "cuLaunchKernel".
    pub api: *const c_char,
    /// The kernel's name, which a listener gets demangled.
    pub kernel_name: *const c_char,
    /// Threads in each block: CUDA's blockDim. They are 0 from the deprecated cuLaunch and cuLaunchGrid.
    pub thread_dims: [u32; 3],
    /// The number of blocks: CUDA's gridDim.
    pub block_dims: [u32; 3],
    /// The `CUfunction` or `CUkernel`.
    pub kernel: u64,
    pub shared_memory_bytes: u32,
    /// 0 if the driver cannot tell. Arguments that came packed in a buffer of unknown layout count as one.
    pub arg_count: u32,
    /// Where each argument's value is, and its size in bytes. They are never written to a trace.
    pub args: *const *const c_void,
    pub arg_sizes: *const usize,
}
growable!(GputapLaunch, kernel);

/// A launch of a CUDA graph: one call that owns all its nodes.
#[repr(C)]
pub struct GputapGraphLaunch {
    pub struct_size: usize,
    pub correlation_id: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub stream: GputapStream,
    pub device: i32,
    pub status: i32,
    pub api: *const c_char,
    /// The `CUgraphExec`.
    pub graph: u64,
}

/// A copy. A batch gives one for each of its copies, all with one correlation id.
#[repr(C)]
pub struct GputapMemcpy {
    pub struct_size: usize,
    pub correlation_id: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub stream: GputapStream,
    pub device: i32,
    pub status: i32,
    pub api: *const c_char,
    /// In bytes.
    pub size: u64,
    pub direction: GputapMemcpyDirection,
    /// Not 0 if the host side is ordinary memory, which the driver has to stage.
    pub pageable: u32,
    /// Host addresses, device addresses or arrays' handles.
    pub source: u64,
    pub destination: u64,
}
growable!(GputapMemcpy, source);

/// A fill.
#[repr(C)]
pub struct GputapMemset {
    pub struct_size: usize,
    pub correlation_id: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub stream: GputapStream,
    pub device: i32,
    pub status: i32,
    pub api: *const c_char,
    /// In bytes.
    pub size: u64,
    pub destination: u64,
}
growable!(GputapMemset, destination);

/// A call that blocks the host until a stream, a context or an event is done.
#[repr(C)]
pub struct GputapWait {
    pub struct_size: usize,
    pub correlation_id: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    /// It means something only when the target is a stream.
    pub stream: GputapStream,
    pub device: i32,
    pub status: i32,
    pub api: *const c_char,
    pub target: GputapWaitTarget,
    pub reserved: u32,
    /// The `CUstream`, `CUcontext` or `CUevent`.
    pub handle: u64,
}
growable!(GputapWait, handle);

/// An operation as the device ran it.
#[repr(C)]
pub struct GputapDeviceWork {
    pub struct_size: usize,
    /// That of the call which asked for it, or 0 if no call is known. All the nodes of a graph have the launch's.
    pub correlation_id: u64,
    /// When the device began and ended it, on the host's clock.
    pub begin_ns: u64,
    pub end_ns: u64,
    pub stream: GputapStream,
    pub device: i32,
    pub kind: GputapWorkKind,
    /// A kernel's name.
    pub kernel_name: *const c_char,
    /// The bytes of a copy or a fill.
    pub size: u64,
    pub direction: GputapMemcpyDirection,
    pub reserved: u32,
}
growable!(GputapDeviceWork, size);

/// An allocation or a free.
#[repr(C)]
pub struct GputapMemoryRecord {
    pub struct_size: usize,
    pub address: u64,
    /// In bytes, and negative for a free. It is 0 for a free of memory that was allocated before gputap looked.
    pub size: i64,
    /// What an allocator has handed out on the device after this change. Where none reports, it equals total_reserved.
    pub total_allocated: u64,
    /// What the process holds from the driver on the device after this change.
    pub total_reserved: u64,
    pub timestamp_ns: u64,
    pub stream: GputapStream,
    pub device: i32,
    pub kind: GputapMemoryKind,
}
growable!(GputapMemoryRecord, stream);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Direction, MemoryKind, Stream, WaitFor};

    /// The exports convert between the two by number.
    #[test]
    fn the_constants_are_the_event_models_codes() {
        use {Direction::*, MemoryKind::*};
        let directions = [
            GPUTAP_MEMCPY_UNKNOWN,
            GPUTAP_MEMCPY_H2D,
            GPUTAP_MEMCPY_D2H,
            GPUTAP_MEMCPY_D2D,
            GPUTAP_MEMCPY_PEER,
            GPUTAP_MEMCPY_H2H,
        ];
        assert_eq!(
            directions,
            [Unknown, HostToDevice, DeviceToHost, DeviceToDevice, Peer, HostToHost].map(|code| code as i32)
        );
        let targets = [WaitFor::Stream, WaitFor::Context, WaitFor::Event];
        assert_eq!([GPUTAP_WAIT_STREAM, GPUTAP_WAIT_CONTEXT, GPUTAP_WAIT_EVENT], targets.map(|code| code as i32));
        let driver = [GPUTAP_MEMORY_DEVICE, GPUTAP_MEMORY_MANAGED, GPUTAP_MEMORY_PINNED, GPUTAP_MEMORY_POOL];
        assert_eq!(driver, [Device, Managed, Pinned, Pool].map(|code| code as i32));
        let others = [GPUTAP_MEMORY_VIRTUAL, GPUTAP_MEMORY_ARRAY, GPUTAP_MEMORY_SEGMENT, GPUTAP_MEMORY_BLOCK];
        assert_eq!(others, [Virtual, Array, Segment, Block].map(|code| code as i32));
        assert_eq!([GPUTAP_STREAM_DEFAULT, GPUTAP_STREAM_PER_THREAD], [Stream::DEFAULT.0, Stream::PER_THREAD.0]);
        assert_eq!(GPUTAP_FIRST_CORRELATION_ID, crate::dispatch::FIRST_CORRELATION);
        assert_eq!(GPUTAP_NO_DEVICE, crate::event::Device::ordinal(None));
    }
}
