//! One stream's unfinished operations, the marks between them, and when the next mark is worth its cost.

use std::collections::VecDeque;

use crate::event::*;
use crate::format::record::Record;
use crate::format::status::{StreamProgress, Words};

/// However fast operations come, a mark follows this many.
const MOST_UNMARKED: u64 = 8;
/// The same where a mark would keep two kernels from overlapping.
pub const MOST_CANDIDATES: usize = 32;
/// While a stream's operations come more slowly than this on average, each gets a mark.
const NS_PER_MARK: u64 = 100_000;
const BURST_OF_MARKS: u64 = 32;
/// No driver queues this many operations on a stream, so older ones have finished.
const MOST_UNFINISHED: usize = 1 << 14;

/// How a stream is ordered with the legacy stream of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Legacy,
    /// It and the legacy stream wait for each other.
    Blocking,
    Free,
}

/// What an operation asks of the marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Usual,
    /// It is to be told from its neighbours: a graph, or NCCL's kernel.
    Apart,
    /// It may start before the kernel ahead of it has ended.
    Overlaps,
}

/// An untimed event in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// How many of the stream's operations come before it.
    pub position: u64,
    /// Nothing comes between it and the next operation, as a wait for another stream could.
    pub opens: bool,
    /// No later than when it was recorded.
    pub at: Nanos,
    pub event: u64,
}

struct Submission {
    /// When the call had returned.
    at: Nanos,
    thread: Thread,
    call: Call,
    /// The stream may have to wait for another before it.
    after_wait: bool,
}

pub struct Track {
    pub device: Device,
    pub order: Order,
    /// The driver can be asked about the stream itself, from any thread.
    pub askable: bool,
    /// The driver has said that the first mark, or else the whole stream, has not finished.
    pub confirmed: bool,
    pub marks: VecDeque<Mark>,
    /// How many operations have finished.
    finished: u64,
    unfinished: VecDeque<Submission>,
    /// The position of the latest mark, and of the latest opening one that has finished.
    marked: u64,
    opened: Option<u64>,
    wants_mark: bool,
    after_wait: bool,
    /// The moment up to which marks have been paid for.
    paid_until: Nanos,
    pub advanced_at: Nanos,
}

/// What has finished, for whoever counts it and reuses the events.
#[derive(Default)]
pub struct Harvest {
    pub events: Vec<u64>,
    pub graphs: u64,
}

impl Track {
    pub fn new(device: Device, order: Order, askable: bool, now: Nanos) -> Self {
        Self {
            device,
            order,
            askable,
            confirmed: false,
            marks: VecDeque::new(),
            finished: 0,
            unfinished: VecDeque::new(),
            marked: 0,
            opened: None,
            wants_mark: true,
            // What it was told before we first met it is not known.
            after_wait: true,
            paid_until: Nanos(0),
            advanced_at: now,
        }
    }

    pub fn submitted(&self) -> u64 {
        self.finished + self.unfinished.len() as u64
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// The host has waited, so what follows is likely to be alone.
    pub fn want_mark(&mut self) {
        self.wants_mark = true;
    }

    pub fn may_wait_for_another(&mut self) {
        (self.wants_mark, self.after_wait) = (true, true);
    }

    /// The position of the mark that goes before the next operation, if one does.
    pub fn opening(&mut self, need: Need, now: Nanos) -> Option<u64> {
        let unmarked = self.submitted() - self.marked;
        let earliest = Nanos(now.0.saturating_sub(BURST_OF_MARKS * NS_PER_MARK));
        let due = match need {
            Need::Apart => true,
            Need::Overlaps => self.after_wait || unmarked >= MOST_CANDIDATES as u64,
            Need::Usual if self.wants_mark || unmarked >= MOST_UNMARKED => true,
            Need::Usual if self.paid_until < now => {
                self.paid_until = Nanos(self.paid_until.max(earliest).0 + NS_PER_MARK);
                true
            }
            Need::Usual => false,
        };
        self.wants_mark = need == Need::Apart;
        due.then(|| self.take_position())
    }

    /// The position of a mark that goes after all that is submitted, if that has none.
    pub fn closing(&mut self) -> Option<u64> {
        (self.submitted() > self.marked.max(self.finished)).then(|| self.take_position())
    }

    fn take_position(&mut self) -> u64 {
        self.marked = self.submitted();
        self.marked
    }

    /// Returns false if another thread has put a later mark in meanwhile, or if there are too many to be unfinished.
    pub fn add_mark(&mut self, mark: Mark) -> bool {
        let fits = self.marks.back().is_none_or(|last| last.position <= mark.position);
        (fits && self.marks.len() < 2 * MOST_UNFINISHED).then(|| self.marks.push_back(mark)).is_some()
    }

    pub fn submit(&mut self, at: Nanos, thread: Thread, call: Call, harvest: &mut Harvest) {
        if self.unfinished.len() >= MOST_UNFINISHED {
            self.finish(self.finished + 1, at, harvest);
        }
        self.unfinished.push_back(Submission { at, thread, call, after_wait: std::mem::take(&mut self.after_wait) });
    }

    /// This mark has finished, and so has all that is before it.
    pub fn pass(&mut self, mark: Mark, now: Nanos, harvest: &mut Harvest) {
        let passed = self.marks.iter().position(|&ours| ours == mark).map_or(0, |index| index + 1);
        harvest.events.extend(self.marks.drain(..passed).map(|mark| mark.event));
        self.opened = self.opened.max(mark.opens.then_some(mark.position));
        self.finish(mark.position, now, harvest);
    }

    /// The operations whose calls had returned by `at` have finished.
    pub fn finish_until(&mut self, at: Nanos, now: Nanos, harvest: &mut Harvest) {
        let count = self.unfinished.partition_point(|submission| submission.at < at);
        self.finish(self.finished + count as u64, now, harvest);
    }

    /// This many operations have finished.
    pub fn finish(&mut self, position: u64, now: Nanos, harvest: &mut Harvest) {
        if position <= self.finished {
            return;
        }
        let done = self.unfinished.drain(..(position.min(self.submitted()) - self.finished) as usize);
        harvest.graphs += done.filter(|done| matches!(done.call.op, Op::GraphLaunch(_))).count() as u64;
        (self.finished, self.advanced_at, self.confirmed) = (position, now, false);
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.position < position) {
            harvest.events.push(mark.event);
        }
    }

    /// When its oldest unfinished operation was submitted, if the stream waits for no other before that.
    pub fn running_since(&self) -> Option<Nanos> {
        let first = self.unfinished.front()?;
        (!first.after_wait || self.opened == Some(self.finished)).then_some(first.at)
    }

    /// `other_running` is the earliest [`running_since`](Self::running_since) of the other streams.
    pub fn progress(&self, stream: Stream, other_running: Option<Nanos>) -> Option<StreamProgress> {
        let first = self.unfinished.front()?;
        let next_mark = self.marks.iter().find(|mark| mark.position > self.finished);
        let count = next_mark.map_or(self.unfinished.len(), |mark| (mark.position - self.finished) as usize);
        // The legacy stream's order comes with no call, so no mark divides the work before such a wait from the wait.
        let may_only_wait = next_mark
            .is_some_and(|mark| mark.opens && other_running.is_some_and(|since| since < mark.at))
            && self.unfinished.get(count).is_some_and(|next| next.after_wait);
        let words = |&Submission { at, thread, call, .. }: &Submission| Words {
            words: Record::of(&Event { thread, begin: at, end: at, what: What::Call(call) }).to_words(),
        };
        let candidates = self.unfinished.iter().take(count + usize::from(may_only_wait)).take(MOST_CANDIDATES);
        Some(StreamProgress {
            device: self.device.0.into(),
            stream: stream.0,
            operations: self.unfinished.len() as u64,
            confirmed: self.confirmed,
            since: self.advanced_at.max(first.at).0,
            candidates: candidates.map(words).collect(),
            reached: self.running_since().is_some() && !may_only_wait,
        })
    }
}
