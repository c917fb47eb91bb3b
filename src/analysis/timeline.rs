//! Puts each device's operations in order, and splits its span into busy time and the three kinds of idle time.

use std::collections::BTreeMap;

use super::causes::Causes;
use super::coverage::Blind;
use super::host::Host;
use super::stalls::Stall;
use super::steps::Steps;
use super::{Span, Usage};
use crate::event::{Device, Nanos, Thread};
use crate::import::Windows;

pub const NO_CALL: Nanos = Nanos(u64::MAX);
/// Work that starts this long after its call was queued behind other work.
const QUEUED_NS: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct Operation {
    pub ran: Span,
    /// When its call began, and on which thread.
    pub called: Nanos,
    pub thread: Thread,
    /// How that thread had been held up since it last asked for work.
    pub stall: Stall,
    pub class: Class,
    pub in_graph: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Compute,
    Communication,
    /// One that is large enough for pinning to matter.
    PageableCopy,
    OtherCopy,
}

/// The idle time before an operation.
#[derive(Clone, Copy)]
pub struct Gap {
    pub span: Span,
    pub host_late_ns: u64,
}

pub struct Timelines<'a> {
    devices: BTreeMap<Device, Timeline>,
    host: &'a Host,
    steps: &'a mut Steps,
    windows: &'a Windows,
    blind: Blind,
}

#[derive(Default)]
struct Timeline {
    /// The operations that an earlier one may still precede.
    unsettled: Vec<Operation>,
    settled: Nanos,
    /// Where the settled operations end.
    busy_until: Option<Nanos>,
    /// The instance of the selected range that the latest operation came from.
    window: Option<usize>,
    usage: Usage,
    causes: Causes,
}

impl<'a> Timelines<'a> {
    pub fn new(host: &'a Host, steps: &'a mut Steps, windows: &'a Windows, blind: Blind) -> Self {
        Self { devices: BTreeMap::new(), host, steps, windows, blind }
    }

    #[inline]
    pub fn add(&mut self, device: Device, operation: Operation) {
        self.devices.entry(device).or_default().unsettled.push(operation);
    }

    /// Promises that no work which began before `moment` is still to be added.
    pub fn settle(&mut self, moment: Nanos) {
        for timeline in self.devices.values_mut().filter(|timeline| timeline.settled < moment) {
            timeline.settled = moment;
            // Of operations that begin together, the one that was asked for first ends the gap. The stable sort is
            // the one that is quick on a few sorted runs.
            let mut unsettled = std::mem::take(&mut timeline.unsettled);
            unsettled.sort_by_key(|operation| (operation.ran.begin, operation.called));
            let ready = unsettled.partition_point(|operation| operation.ran.begin < moment);
            for operation in &unsettled[..ready] {
                let gap = timeline.advance(operation, self.windows, &self.blind);
                timeline.causes.add(operation, gap, self.host);
                let asked = if operation.called == NO_CALL { Nanos(0) } else { operation.called };
                self.steps.add(asked, operation.ran, gap.span.duration_ns());
            }
            unsettled.drain(..ready);
            timeline.unsettled = unsettled;
        }
    }

    pub fn finish(mut self) -> BTreeMap<Device, (Usage, Causes)> {
        self.settle(Nanos(u64::MAX));
        let finish = |(device, timeline): (_, Timeline)| (device, (timeline.usage, timeline.causes.finish(self.host)));
        self.devices.into_iter().map(finish).collect()
    }
}

impl Timeline {
    #[inline]
    fn advance(&mut self, operation: &Operation, windows: &Windows, blind: &Blind) -> Gap {
        let Operation { ran: Span { begin, end }, called, .. } = *operation;
        let mut idle_since = self.busy_until.unwrap_or(begin);
        // What lies between two instances of a selected range was filtered out, and is not idle. Nor is the time before
        // an instance's first operation, if that had to queue.
        if let Some(window) = windows.holding(called).filter(|&window| Some(window) != self.window) {
            let start = if begin.since(called) < QUEUED_NS { windows.begin(window).min(begin) } else { begin };
            (self.window, idle_since) = (Some(window), self.busy_until.map_or(start, |until| until.max(start)));
        }
        // Nor is a gap in which work may have run unseen.
        if idle_since < begin && blind.meets(Span { begin: idle_since, end: begin }) {
            idle_since = begin;
        }
        let span = Span { begin: idle_since.min(begin), end: begin };
        let mut host_late_ns = 0;
        if called == NO_CALL {
            self.usage.unknown_ns += span.duration_ns();
        } else {
            host_late_ns = called.since(idle_since).min(span.duration_ns());
            self.usage.host_late_ns += host_late_ns;
            self.usage.submitted_ns += span.duration_ns() - host_late_ns;
        }
        self.usage.busy_ns += end.since(begin.max(idle_since));
        self.busy_until = Some(end.max(idle_since));
        Gap { span, host_late_ns }
    }
}
