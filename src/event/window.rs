//! What a trimmed trace still knows of the time before its events.

use std::collections::BTreeMap;

use super::{Device, MemoryChange, NameId, Nanos};

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The trace holds every event that ended later than this.
    pub since: Nanos,
    /// How many of the process's dropped events are from before that.
    pub dropped_before: u64,
    /// The allocations that were live then, and the frees of the last moment before it.
    pub held: Vec<Held>,
    /// What was allocated and reserved then. None is pinned host memory.
    pub memory: BTreeMap<Option<Device>, (u64, u64)>,
    pub whole_run: WholeRun,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub at: Nanos,
    pub change: MemoryChange,
    /// The innermost range that the program had named, and the outermost operator.
    pub range: NameId,
    pub operator: NameId,
}

/// Sums from the start of the recording to the end of the trace. No filter changes them.
#[derive(Clone, Debug, Default)]
pub struct WholeRun {
    pub since: Nanos,
    pub launches: u64,
    pub graph_launches: u64,
    pub copies: u64,
    pub fills: u64,
    pub waits: u64,
    pub allocs: u64,
    pub frees: u64,
    pub collectives: u64,
    /// Of the copies outside graphs.
    pub h2d_bytes: u64,
    pub d2h_bytes: u64,
    pub d2d_bytes: u64,
    /// The most that was allocated, and reserved, on each device that had any.
    pub peaks: BTreeMap<Device, (u64, u64)>,
    /// For each name: its runs, those of them that were timed, and their time. Graphs' kernels are among them.
    pub kernels: Vec<(NameId, u64, u64, u64)>,
}
