//! What a trimmed trace still knows of the time before its events.

use std::collections::BTreeMap;

use super::{Device, MemoryChange, NameId, Nanos};

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The trace holds the events that ended later than this. Those that began earlier are cut to begin here.
    pub since: Nanos,
    /// The end of the trace, whatever a filter keeps of it.
    pub until: Nanos,
    /// The events that were dropped before the window. The process does not count them among its own.
    pub dropped_before: u64,
    /// The allocations that were live when the window began.
    pub held: Vec<Held>,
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
    /// The most that was reserved on each device that had any.
    pub peaks: BTreeMap<Device, u64>,
    /// For each name: its runs, those of them that were timed, and their time. Graphs' kernels are among them.
    pub kernels: Vec<(NameId, u64, u64, u64)>,
}
