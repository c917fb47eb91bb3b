//! The devices' timeline. An operation's start and end are settled when it is submitted; nothing ticks.
//! The exception is work that waits for other processes, which `unsettled` follows.

use std::sync::Arc;

use crate::copy::Transfer;
use crate::fill::Fill;
use crate::host_jobs::{HostFunction, Job, JobKey};
use crate::image::Kernel;
use crate::launch::Launch;
use crate::observer::{CopyEnd, Detail, Operation, WaitKind};
use crate::prelude::*;
use crate::settings::NEVER;
use crate::unsettled::{self, Moment};
use crate::{call, event, state};

/// From a call to the earliest start of its work.
const SUBMIT_NS: u64 = 2000;
/// How many unfinished operations a stream holds before a call that adds one blocks.
const QUEUE_DEPTH: usize = 8192;

/// A place in the order of work: reached when `time` has come and the host jobs up to `job` are done.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub time: u64,
    pub job: JobKey,
    /// Unless it is 0, the point is also no earlier than `delay` after this unsettled moment.
    pub moment: usize,
    pub delay: u64,
}

impl Point {
    pub fn and(self, other: Self) -> Self {
        let [first, second] = [self, other].map(Self::simplified);
        let (time, job) = (first.time.max(second.time), first.job.max(second.job));
        let both = Self { time, job, moment: first.moment.max(second.moment), delay: first.delay.max(second.delay) };
        if first.moment == second.moment || first.moment.min(second.moment) == 0 {
            return both;
        }
        unsettled::add(both, Moment::Later(first, second))
    }

    pub fn at(time: u64) -> Self {
        Self { time, ..Self::default() }
    }

    /// Without its moment, if that has been settled.
    fn simplified(self) -> Self {
        unsettled::time(self).map_or(self, |time| Self { job: self.job, ..Self::at(time) })
    }

    fn plus(self, ns: u64) -> Self {
        let delay = if self.moment == 0 { 0 } else { self.delay.saturating_add(ns) };
        Self { time: self.time.saturating_add(ns), delay, ..self }
    }

    /// Its time as far as that is known now.
    pub fn known(self) -> u64 {
        unsettled::time(self).unwrap_or(NEVER)
    }
}

/// What a stream or a graph node can hold.
#[derive(Clone)]
pub enum Work {
    Kernel(Launch),
    Copy(Box<Transfer>),
    Fill(Fill),
    Host(HostFunction),
    /// A graph that the node owns.
    Child(Handle),
    Empty,
    WaitEvent(Handle),
    RecordEvent(Handle),
    Alloc {
        address: u64,
        bytes: u64,
        device: usize,
    },
    Free(u64),
}

/// The node of an executable graph that work comes from. Zero for other work.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub graph_id: u32,
    pub node_id: u64,
}

impl Call {
    /// Runs work on a resolved stream, or adds it to the stream's capture.
    pub fn submit(&mut self, stream: Handle, work: Work) -> Result {
        self.note(|line| line.work(&work));
        if self.streams[stream].capture.is_some() {
            return self.capture(stream, work);
        }
        self.use_stream(stream)?;
        let (start, end) = self.execute(stream, &work, Origin::default());
        self.note(|line| line.times(&work, start.known(), end.known()));
        self.wait_for_room(stream, end);
        Ok(())
    }

    pub fn wait_for_room(&mut self, stream: Handle, end: Point) {
        let queue = &mut self.streams[stream].queue;
        queue.push_back(end);
        let oldest = if queue.len() > QUEUE_DEPTH { queue.pop_front() } else { None };
        if let Some(point) = oldest.filter(|point| point.known() > self.last_submit) {
            self.wait(Point { job: JobKey::default(), ..point });
        }
    }

    /// What new work on a stream comes after. The legacy stream and the blocking streams wait for each other.
    pub fn tail(&self, stream: Handle) -> Point {
        let found = &self.streams[stream];
        let context = &self.contexts[found.context];
        match (stream == context.legacy, found.blocking) {
            (true, _) => context.blocking_done,
            (false, true) => found.done.and(self.streams[context.legacy].done),
            (false, false) => found.done,
        }
    }

    /// Makes a stream's later work come after `point`.
    pub fn extend(&mut self, stream: Handle, point: Point) {
        let point = point.and(self.tail(stream));
        let found = &mut self.streams[stream];
        found.done = point;
        let (context, blocking) = (found.context, found.blocking);
        let context = &mut self.contexts[context];
        context.done = context.done.and(point);
        if blocking {
            context.blocking_done = context.blocking_done.and(point);
        }
    }

    /// Puts work on the timeline, and gives its start and end. It never releases the lock.
    pub fn execute(&mut self, stream: Handle, work: &Work, origin: Origin) -> (Point, Point) {
        self.last_submit = state::now();
        let from = self.tail(stream).and(Point::at(self.last_submit + SUBMIT_NS));
        let start = from.time;
        let mut point = from.plus(match work {
            Work::Kernel(launch) => self.settings.kernel_ns(&launch.kernel),
            Work::Copy(transfer) => transfer.duration(),
            Work::Fill(fill) => fill.duration(),
            _ => 0,
        });
        // Data moves at once, unless a host function that may write it has yet to run.
        let held_back = !self.jobs.done_through(point.job);
        match work {
            Work::Copy(transfer) if held_back => point.job = self.jobs.add(start, Job::Copy(transfer.clone())),
            Work::Copy(transfer) => self.memory.copy(transfer),
            Work::Fill(fill) if held_back => point.job = self.jobs.add(start, Job::Fill(*fill)),
            Work::Fill(fill) => self.memory.fill(fill),
            Work::Host(function) if from.moment != 0 => {
                point = unsettled::add(from, Moment::Host { start: from, function: *function, job: None });
            }
            Work::Host(function) => point.job = self.jobs.add(start, Job::Host(*function)),
            Work::WaitEvent(event) => point = point.and(self.events.get(*event).map_or(point, event::Event::point)),
            Work::RecordEvent(event) => {
                if let Ok(event) = self.events.get_mut(*event) {
                    event.mark = event::Mark::At(point);
                }
            }
            Work::Alloc { address, bytes, device } => self.memory.back_graph_allocation(*address, *bytes, *device),
            Work::Free(address) => drop(self.release(*address)),
            Work::Kernel(launch) => {
                if let Some(plan) = unsettled::plan(launch) {
                    let ns = self.settings.kernel_ns(&launch.kernel);
                    point = unsettled::add(from, Moment::Meeting { start: from, plan, run: 0 }).plus(ns);
                }
            }
            Work::Child(_) | Work::Empty => {}
        }
        self.extend(stream, point);
        if let Some(detail) = call::OBSERVER.get().and_then(|_| self.detail(work)) {
            let kernel = if let Work::Kernel(launch) = work { Some(launch.kernel.clone()) } else { None };
            self.announce_between(stream, detail, [from, point], origin, kernel);
        }
        (from, point)
    }

    fn detail(&self, work: &Work) -> Option<Detail> {
        Some(match work {
            Work::Kernel(Launch { kernel, grid, block, shared, .. }) => {
                Detail::Kernel { name: kernel.name.as_ptr(), grid: *grid, block: *block, shared: *shared }
            }
            Work::Copy(transfer) => {
                let (from, to) = (&transfer.from, &transfer.to);
                let [source, target] = [from, to].map(|side| {
                    let context_id = self.contexts.get(side.context).map_or(0, |context| context.id);
                    CopyEnd { kind: side.kind, device: side.device as u32, context_id }
                });
                let reaches = |a: Handle, b: Handle| self.contexts.get(a).is_ok_and(|found| found.peers.contains(&b));
                let direct = reaches(from.context, to.context) || reaches(to.context, from.context);
                let (bytes, asynchronous, staged) = (transfer.bytes(), transfer.asynchronous, !direct);
                Detail::Copy { from: source, to: target, bytes, asynchronous, staged: staged && transfer.is_peer() }
            }
            Work::Fill(fill) => Detail::Fill {
                kind: fill.kind,
                value: fill.value,
                bytes: fill.bytes(),
                asynchronous: fill.asynchronous,
            },
            _ => return None,
        })
    }

    pub fn announce(&self, stream: Handle, detail: Detail, (start, end): (u64, u64), origin: Origin) {
        self.announce_between(stream, detail, [start, end].map(Point::at), origin, None);
    }

    pub fn announce_between(
        &self,
        stream: Handle,
        detail: Detail,
        span: [Point; 2],
        origin: Origin,
        kernel: Option<Arc<Kernel>>,
    ) {
        let (Some(observer), Ok(stream)) = (call::OBSERVER.get(), self.streams.get(stream)) else { return };
        let context = &self.contexts[stream.context];
        let operation = Operation {
            detail,
            start: span[0].known(),
            end: span[1].known(),
            device: context.device as u32,
            context_id: context.id,
            stream_id: stream.id,
            correlation: self.correlation,
            graph_id: origin.graph_id,
            node_id: origin.node_id,
        };
        match unsettled::time(span[1]) {
            Some(_) => (observer.operation)(&operation),
            None => unsettled::tell_later(operation, span, kernel),
        }
    }

    /// Blocks the host until `point`, as a call of the wait class does.
    pub fn block(&mut self, point: Point, stream: Handle, kind: WaitKind, event_id: u32) {
        let start = state::now();
        self.wait(point);
        self.announce(stream, Detail::Wait { kind, event_id }, (start, state::now()), Origin::default());
    }
}
