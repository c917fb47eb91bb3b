//! What a first pass learns about the order of events, so that a second can forget early and still be exact.

use rustc_hash::FxHashMap;

use super::join::Timed;
use crate::event::{Call, Correlation, Event, Nanos, Op, What};

const EVENTS_PER_EPOCH: u64 = 1 << 12;
/// Neighbouring correlation ids are used at about the same time, so they are counted together.
pub(super) const IDS_PER_GROUP: u64 = 1 << 9;
/// Work is a straggler if it began before all the work of an epoch this much earlier.
const STRAGGLER_EPOCHS: usize = 64;
const MAX_STRAGGLERS: usize = 1 << 16;

pub struct Survey {
    pub(super) events_per_epoch: u64,
    events: u64,
    /// For each epoch, the earliest begin of its device work, stragglers aside.
    pub(super) earliest: Vec<Nanos>,
    /// The latest of `earliest` that is old enough to judge stragglers by.
    bar: Nanos,
    /// Work that came long after its time, such as a kernel that ran all along, with its place among the events. The
    /// second pass takes these first, since it would otherwise have to keep everything until they came.
    pub(super) stragglers: Vec<(u64, Timed)>,
    pub(super) groups: FxHashMap<u64, Members>,
    /// The group that was counted last, which is not in `groups` yet.
    recent: (u64, Members),
    has_device_times: bool,
}

/// How many events carry a group's ids.
#[derive(Clone, Copy, Default)]
pub(super) struct Members {
    pub calls: u32,
    pub work: u32,
}

pub(super) fn group_of(correlation: Correlation) -> u64 {
    correlation.0 / IDS_PER_GROUP
}

/// Whether device work can name this call as its cause.
pub(super) fn can_cause_work(call: &Call) -> bool {
    call.correlation != Correlation::NONE && !matches!(call.op, Op::Wait(_) | Op::Alloc { .. } | Op::Free { .. })
}

impl Default for Survey {
    fn default() -> Self {
        Self::with_epochs_of(EVENTS_PER_EPOCH)
    }
}

impl Survey {
    pub(super) fn with_epochs_of(events_per_epoch: u64) -> Self {
        debug_assert!(events_per_epoch.is_power_of_two());
        Self {
            events_per_epoch,
            events: 0,
            earliest: Vec::new(),
            bar: Nanos(0),
            stragglers: Vec::new(),
            groups: FxHashMap::default(),
            recent: Default::default(),
            has_device_times: false,
        }
    }

    #[inline]
    pub fn add(&mut self, event: &Event) {
        if self.events & (self.events_per_epoch - 1) == 0 {
            self.begin_epoch();
        }
        if let What::Call(call) = &event.what {
            if can_cause_work(call) {
                let members = self.members(call.correlation);
                members.calls = members.calls.saturating_add(1);
            }
        } else if let Some(timed) = Timed::of(event) {
            self.has_device_times = true;
            let members = self.members(timed.work.correlation);
            members.work = members.work.saturating_add(1);
            if timed.begin < self.bar && self.stragglers.len() < MAX_STRAGGLERS {
                self.stragglers.push((self.events, timed));
            } else if let Some(earliest) = self.earliest.last_mut() {
                *earliest = timed.begin.min(*earliest);
            }
        }
        self.events += 1;
    }

    pub fn has_device_times(&self) -> bool {
        self.has_device_times
    }

    fn begin_epoch(&mut self) {
        let old = self.earliest.len().checked_sub(STRAGGLER_EPOCHS).map(|epoch| self.earliest[epoch]);
        self.bar = old.filter(|&old| old != Nanos(u64::MAX)).unwrap_or(self.bar);
        self.earliest.push(Nanos(u64::MAX));
    }

    #[inline]
    fn members(&mut self, correlation: Correlation) -> &mut Members {
        if self.recent.0 != group_of(correlation) {
            self.store_recent();
            self.recent.0 = group_of(correlation);
        }
        &mut self.recent.1
    }

    pub(super) fn store_recent(&mut self) {
        let Members { calls, work } = std::mem::take(&mut self.recent.1);
        let stored = self.groups.entry(self.recent.0).or_default();
        *stored = Members { calls: stored.calls.saturating_add(calls), work: stored.work.saturating_add(work) };
    }
}
