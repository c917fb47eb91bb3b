//! Everything that the driver knows, behind one lock, and how it passes through `fork`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::handles::Table;
use crate::settings::Settings;
use crate::status::{INVALID_CONTEXT, INVALID_HANDLE, INVALID_VALUE};
use crate::{array, capture, context, device, event, graph, graph_exec, host_jobs, log, memory, module, os};
use crate::{pool, stream, vmm};

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub log: log::Log,
    pub initialized: bool,
    /// When work was last submitted, which saves reading the clock again.
    pub last_submit: u64,
    pub devices: [device::Device; device::COUNT],
    pub memory: memory::Memory,
    /// The length of each range from `cuMemAddressReserve`.
    pub reservations: BTreeMap<u64, u64>,
    pub jobs: host_jobs::Jobs,
    pub captures: Vec<capture::Capture>,
    pub ids: Ids,
    pub contexts: Table<context::Context, 1, { INVALID_CONTEXT.0 }>,
    pub streams: Table<stream::Stream, 2, { INVALID_HANDLE.0 }>,
    pub events: Table<event::Event, 3, { INVALID_HANDLE.0 }>,
    pub modules: Table<module::Module, 4, { INVALID_HANDLE.0 }>,
    pub functions: Table<module::Function, 5, { INVALID_HANDLE.0 }>,
    pub arrays: Table<array::Array, 6, { INVALID_HANDLE.0 }>,
    pub mipmaps: Table<array::Mipmap, 7, { INVALID_HANDLE.0 }>,
    pub pools: Table<pool::Pool, 8, { INVALID_VALUE.0 }>,
    pub physical: Table<vmm::Physical, 9, { INVALID_VALUE.0 }>,
    pub graphs: Table<graph::Graph, 10, { INVALID_VALUE.0 }>,
    pub nodes: Table<graph::Node, 11, { INVALID_VALUE.0 }>,
    pub execs: Table<graph_exec::Exec, 12, { INVALID_VALUE.0 }>,
}

/// The last id given to each kind of object. Unlike handles, ids are not reused.
#[derive(Default)]
pub struct Ids {
    pub context: u32,
    pub stream: u32,
    pub event: u32,
    pub module: u32,
    pub graph: u32,
    pub capture: u32,
}

pub fn next(id: &mut u32) -> u32 {
    *id = id.wrapping_add(1);
    *id
}

pub struct Shared {
    state: Mutex<State>,
    /// Signalled when a host job is added or done, and when time jumps.
    pub changed: Condvar,
}

static SHARED: os::PerProcess<Shared> = os::PerProcess::new();

/// Whether this process or an ancestor has called `cuInit`. CUDA cannot be used in a child forked after that.
pub static EVER_INITIALIZED: AtomicBool = AtomicBool::new(false);

/// How far `gputapSimAdvance` has put the devices' timeline ahead of `CLOCK_MONOTONIC`.
pub static SKIPPED: AtomicU64 = AtomicU64::new(0);

/// The present, on the devices' timeline.
pub fn now() -> u64 {
    os::monotonic() + SKIPPED.load(Ordering::Relaxed)
}

pub fn shared() -> &'static Shared {
    extern "C" fn abandon() {
        SHARED.abandon();
    }
    SHARED.get(abandon, || {
        let state = State { settings: Settings::from_environment(), log: log::Log::new(), ..State::default() };
        Shared { state: Mutex::new(state), changed: Condvar::new() }
    })
}

pub fn lock() -> MutexGuard<'static, State> {
    shared().state.lock().unwrap_or_else(PoisonError::into_inner)
}
