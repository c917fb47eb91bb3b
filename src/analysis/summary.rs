//! The figures of one process. `None` means that the trace does not tell.

use serde::Serialize;

use super::durations::median;
use super::ranks::Part;
use super::steps::paces;
use super::{Finding, Span};
use crate::event::{Device, Direction, Nanos, Process, Thread};

#[derive(Clone, Debug)]
pub struct Summary {
    pub process: Process,
    /// The begin of the earliest event.
    pub first_seen: Option<Nanos>,
    /// The begin of the earliest event before any filter. The times that people see and give count from here.
    pub origin: Nanos,
    /// A few plain sentences, the most important first.
    pub verdict: Vec<String>,
    /// The most time at stake first.
    pub findings: Vec<Finding>,
    pub calls: Classes<Spent>,
    /// The calls whose work went into a graph.
    pub captured_calls: u64,
    pub failures: Vec<Failure>,
    /// The longest first, then the most frequent. So are `ranges`.
    pub kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    /// Its collectives.
    pub part: Part,
    /// The bytes of the timed copies that pinning would speed up.
    pub pageable_bytes: u64,
    pub ranges: Vec<RangeRow>,
    /// The longest first.
    pub waits: Vec<WaitRow>,
    /// In order of time.
    pub steps: Vec<StepRow>,
    /// The few longest idle gaps of each device, longest first.
    pub gaps: Vec<GapRow>,
    pub devices: Vec<DeviceRow>,
    pub peak_pinned_bytes: Option<u64>,
    /// The process's own warnings, and what the analysis could not tell.
    pub warnings: Vec<String>,
}

/// One value for each class of call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Classes<T> {
    pub launch: T,
    pub graph_launch: T,
    pub memcpy: T,
    pub memset: T,
    pub wait: T,
    pub alloc: T,
    pub free: T,
}

impl<T: Copy> Classes<T> {
    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Classes<U> {
        let [launch, graph_launch, memcpy, memset, wait, alloc, free] = self.all().map(convert);
        Classes { launch, graph_launch, memcpy, memset, wait, alloc, free }
    }

    pub fn all(&self) -> [T; 7] {
        [self.launch, self.graph_launch, self.memcpy, self.memset, self.wait, self.alloc, self.free]
    }
}

/// Calls, and the time that the host spent inside them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub count: u64,
    pub host_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Failure {
    pub name: String,
    pub status: i32,
    pub count: u64,
}

/// Operations, and the time that a device spent on those of them that were timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ran {
    pub count: u64,
    pub timed: u64,
    pub total_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KernelRow {
    /// Demangled.
    pub name: String,
    #[serde(flatten)]
    pub ran: Ran,
    #[serde(flatten)]
    pub spread: Spread,
}

/// The durations that half and 99% of the instances do not exceed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Spread {
    pub median_ns: Option<u64>,
    pub p99_ns: Option<u64>,
}

/// The waits that went through one function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WaitRow {
    pub name: String,
    pub count: u64,
    pub total_ns: u64,
    #[serde(flatten)]
    pub spread: Spread,
}

/// One iteration of the main loop, with the work that any thread asked for during it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepRow {
    pub name: String,
    pub thread: Thread,
    pub host: Span,
    /// The sum over its work.
    pub device_ns: Option<u64>,
    /// The sum over the gaps that its work ended.
    pub idle_ns: Option<u64>,
    /// When the step and all its work had ended.
    pub done: Nanos,
}

/// A stretch in which a device did nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GapRow {
    pub device: Device,
    pub span: Span,
    pub host_late_ns: Option<u64>,
    /// What the thread that ended the gap was inside for most of it, outermost first.
    pub host: Vec<String>,
}

/// Peer copies count as device to device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyRow {
    pub direction: Direction,
    pub ran: Ran,
    pub bytes: u64,
    /// Of `bytes`, those whose host side was not pinned.
    pub pageable_bytes: u64,
    /// The bytes that moved in `ran.total_ns`.
    pub timed_bytes: u64,
}

impl CopyRow {
    /// A copy whose size the trace lacks has 0 bytes.
    pub fn known_bytes(&self) -> Option<u64> {
        (self.bytes > 0 || self.ran.count == 0).then_some(self.bytes)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RangeRow {
    pub name: String,
    pub count: u64,
    pub host_ns: u64,
    /// The sum over the work that was launched inside the range, nested ranges included.
    pub device_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceRow {
    pub device: Device,
    pub kernels: u64,
    pub memcpys: u64,
    pub memsets: u64,
    pub usage: Option<Usage>,
    pub peak_allocated_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
}

/// A device's time from its first operation's start to its last one's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The union of its operations.
    pub busy_ns: u64,
    /// Idle, and the host had not begun the call for the next operation.
    pub host_late_ns: u64,
    /// Idle, although that call had begun.
    pub submitted_ns: u64,
    /// Idle, and the trace lacks that call.
    pub unknown_ns: u64,
}

impl Usage {
    pub fn idle_ns(&self) -> u64 {
        self.host_late_ns + self.submitted_ns + self.unknown_ns
    }

    pub fn span_ns(&self) -> u64 {
        self.busy_ns + self.idle_ns()
    }
}

impl Summary {
    /// Since 1970.
    pub fn started_ns(&self) -> i128 {
        i128::from(self.first_seen.unwrap_or(self.process.last_seen).0)
            + i128::from(self.process.identity.wall_offset_ns)
    }

    pub fn duration_ns(&self) -> Option<u64> {
        self.first_seen.map(|first| self.process.last_seen.since(first))
    }

    /// The duration, less the pauses.
    pub fn recorded_ns(&self) -> Option<u64> {
        let whole = Span { begin: self.first_seen?, end: self.process.last_seen };
        let paused_ns = super::coverage::pauses(&self.process).iter().map(|pause| pause.overlap_ns(whole)).sum();
        Some(whole.duration_ns().saturating_sub(paused_ns))
    }

    /// How long the median step takes, its device work included.
    pub fn step_ns(&self) -> Option<u64> {
        median(paces(&self.steps).iter().map(Span::duration_ns))
    }

    /// The timed devices, less those that did under a tenth of the busiest one's work.
    pub fn working_devices(&self) -> impl Iterator<Item = &DeviceRow> {
        let busy_ns = |row: &DeviceRow| row.usage.map(|usage| usage.busy_ns);
        let most_ns = self.devices.iter().filter_map(busy_ns).max().unwrap_or(0);
        self.devices.iter().filter(move |row| busy_ns(row).is_some_and(|ns| ns >= most_ns / 10))
    }

    pub fn copied_bytes(&self, direction: Direction) -> Option<u64> {
        self.copies.iter().find(|row| row.direction == direction).map_or(Some(0), CopyRow::known_bytes)
    }
}
