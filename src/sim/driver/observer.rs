//! The private interface by which the simulated CUPTI watches the simulated driver. Both libraries compile this file.

#![allow(dead_code, reason = "what one library makes, the other reads")]

use std::ffi::{c_char, c_void};

use crate::pointers::Text;

/// What CUPTI hands to `gputapSimAttach`.
#[repr(C)]
pub struct Observer {
    /// Runs before a call's body and sets its correlation id. No lock is held.
    pub enter: extern "C" fn(&mut ApiCall),
    /// Runs after the body. No lock is held.
    pub exit: extern "C" fn(&mut ApiCall),
    /// No lock is held.
    pub notice: extern "C" fn(&Notice),
    /// Runs under the driver's lock, so it must call neither the driver nor the program.
    pub operation: extern "C" fn(&Operation),
}

/// What the driver hands back.
#[repr(C)]
pub struct Driver {
    pub version: u32,
    pub drift_ppm: f64,
    /// The present on the timeline of `Operation`.
    pub now: extern "C" fn() -> u64,
    /// Fills `Identity` for a handle, if it is alive.
    pub identify: extern "C" fn(Object, handle: u64, &mut Identity) -> bool,
    /// Counts a call against `GPUTAP_SIM_FAULT`, and gives the status that it is to fail with, or 0.
    pub fault: extern "C" fn(function: Text) -> u32,
    /// Adds a call to the log.
    pub log: extern "C" fn(function: Text, status: u32),
}

#[repr(C)]
pub struct ApiCall {
    pub name: *const c_char,
    /// The arguments, laid out as a C struct.
    pub arguments: *const c_void,
    /// The kernel's name, in a launch.
    pub symbol: *const c_char,
    pub context: u64,
    pub context_id: u32,
    pub status: u32,
    pub correlation: u32,
    /// For the observer, from `enter` to `exit`.
    pub kept: [u64; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Object {
    /// Null is the current one.
    Context,
    Stream,
    Graph,
    GraphExec,
    GraphNode,
}

#[derive(Default)]
#[repr(C)]
pub struct Identity {
    pub id: u64,
    pub device: u32,
    pub context: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub enum Change {
    #[default]
    Initialized,
    ContextCreated,
    ContextDestroying,
    StreamCreated,
    StreamDestroying,
    ModuleLoaded,
    ModuleUnloading,
    GraphCreated,
    GraphDestroying,
    GraphCloned,
    NodeCreated,
    NodeDestroying,
    NodeCloned,
    ExecCreated,
    ExecDestroying,
    StreamSynchronized,
    ContextSynchronized,
}

/// Fields that do not apply are zero.
#[derive(Default)]
#[repr(C)]
pub struct Notice {
    pub change: Change,
    pub context: u64,
    pub stream: u64,
    pub graph: u64,
    pub node: u64,
    pub node_type: u32,
    /// The graph that was cloned, or that holds the node that was.
    pub original_graph: u64,
    pub original_node: u64,
    pub exec: u64,
    pub module_id: u32,
    /// The address and length of a module's image.
    pub image: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub enum MemoryKind {
    Pageable,
    Pinned,
    Device,
    Array,
    Managed,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyEnd {
    pub kind: MemoryKind,
    pub device: u32,
    pub context_id: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Detail {
    Kernel {
        name: *const c_char,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u32,
    },
    /// `staged` marks a copy between devices that have no peer access, which goes through the host.
    Copy {
        from: CopyEnd,
        to: CopyEnd,
        bytes: u64,
        asynchronous: bool,
        staged: bool,
    },
    Fill {
        kind: MemoryKind,
        value: u32,
        bytes: u64,
        asynchronous: bool,
    },
    /// A graph launch as a whole. It follows its nodes.
    Graph,
    /// The time that the host spent in a wait, or a stream was told to wait. `event_id` is 0 if it has no event.
    Wait {
        kind: WaitKind,
        event_id: u32,
    },
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum WaitKind {
    Event,
    StreamForEvent,
    Stream,
    Context,
}

/// Something that a device does, announced when it is submitted.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operation {
    pub detail: Detail,
    pub start: u64,
    /// `u64::MAX` if it never ends.
    pub end: u64,
    pub device: u32,
    pub context_id: u32,
    pub stream_id: u32,
    pub correlation: u32,
    pub graph_id: u32,
    pub node_id: u64,
}
