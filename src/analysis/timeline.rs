//! Splits each device's span into busy time and the three kinds of idle time.

use std::collections::BTreeMap;

use super::{Timed, Usage};
use crate::event::{Device, Nanos};

#[derive(Default)]
pub struct Timelines(BTreeMap<Device, Timeline>);

#[derive(Default)]
struct Timeline {
    /// The operations that an earlier one may still precede.
    unsettled: Vec<Operation>,
    settled: Nanos,
    /// Where the settled operations end.
    busy_until: Option<Nanos>,
    usage: Usage,
}

/// Of operations that begin together, the one that was asked for first ends the gap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Operation {
    begin: Nanos,
    called: Nanos,
    end: Nanos,
}

const NO_CALL: Nanos = Nanos(u64::MAX);

impl Timelines {
    /// `called` is when the work's host call began.
    #[inline]
    pub fn add(&mut self, timed: &Timed, called: Option<Nanos>) {
        let operation = Operation { begin: timed.begin, called: called.unwrap_or(NO_CALL), end: timed.end };
        self.0.entry(timed.work.device).or_default().unsettled.push(operation);
    }

    /// Promises that no work which began before `moment` is still to be added.
    pub fn settle(&mut self, moment: Nanos) {
        self.0.values_mut().for_each(|timeline| timeline.settle(moment));
    }

    pub fn finish(self) -> impl Iterator<Item = (Device, Usage)> {
        self.0.into_iter().map(|(device, mut timeline)| {
            timeline.settle(Nanos(u64::MAX));
            (device, timeline.usage)
        })
    }
}

impl Timeline {
    fn settle(&mut self, moment: Nanos) {
        if moment <= self.settled {
            return;
        }
        self.settled = moment;
        // The stable sort is the one that is quick on a few sorted runs.
        self.unsettled.sort();
        let ready = self.unsettled.partition_point(|operation| operation.begin < moment);
        for Operation { begin, called, end } in self.unsettled.drain(..ready) {
            let idle_since = self.busy_until.unwrap_or(begin);
            let gap_ns = begin.since(idle_since);
            if called == NO_CALL {
                self.usage.unknown_ns += gap_ns;
            } else {
                let late_ns = called.since(idle_since).min(gap_ns);
                self.usage.host_late_ns += late_ns;
                self.usage.submitted_ns += gap_ns - late_ns;
            }
            self.usage.busy_ns += end.since(begin.max(idle_since));
            self.busy_until = Some(end.max(idle_since));
        }
    }
}
