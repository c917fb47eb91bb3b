//! What the report concludes: a finding, with all that is needed to show it.

use serde::Serialize;

use crate::event::{Device, Nanos};

/// One reason why a process took longer than it might have. Its process is that of the summary that holds it.
///
/// The sentences quote shortened names from the trace, so they are text and never markup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: FindingKind,
    pub title: String,
    /// The most that a cure could save.
    pub at_stake_ns: u64,
    /// What `at_stake_ns` is a part of: the device's span, or without one, the time traced.
    pub out_of_ns: u64,
    pub evidence: Vec<String>,
    /// The whole name of the range, operator, call or kernel that has most to do with it.
    pub responsible: Option<String>,
    /// What to try.
    pub advice: String,
    pub device: Option<Device>,
    /// Its worst instance.
    pub seen: Span,
}

/// The spellings in JSON are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// The device idles while the host fetches input.
    DataLoading,
    /// The device idles while the host does something else.
    HostWork,
    /// The device finishes small operations faster than the host issues them.
    LaunchBound,
    /// Waits and synchronous copies drain the device, again and again.
    Synchronization,
    PageableCopies,
    AllocationChurn,
    /// Communication runs while no other kernel does.
    ExposedCommunication,
    /// Work that was asked for starts late on an idle device.
    DelayedStart,
    SlowSteps,
}

/// A stretch of time, on the clock of the process's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub begin: Nanos,
    pub end: Nanos,
}

impl Span {
    pub fn duration_ns(&self) -> u64 {
        self.end.since(self.begin)
    }

    pub fn overlap_ns(&self, other: Span) -> u64 {
        self.end.min(other.end).since(self.begin.max(other.begin))
    }
}
