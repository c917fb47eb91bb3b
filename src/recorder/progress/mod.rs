//! How far each stream has got. Progress marks feed it, and the heartbeat reads it. No driver is called under its lock.

mod parked;
#[cfg(test)]
mod tests;
mod track;

use std::collections::BTreeMap;

use self::parked::Parked;
use self::track::Harvest;
pub use self::track::{MOST_CANDIDATES, Mark, Need, Order, Track};
use crate::event::*;
use crate::format::status::{BusySamples, Streams};
use crate::os::fork::ForkMutex;

/// Past this, a stream about which nothing more can be learnt makes room.
const MOST_STREAMS: usize = 256;
const FORGET_IDLE_NS: u64 = 10_000_000_000;

pub static PROGRESS: ForkMutex<Progress> = ForkMutex::new(Progress::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub context: u64,
    pub stream: Stream,
    /// Tells apart the threads' own default streams, and destroyed streams from those that took their handles.
    pub instance: u64,
}

/// Counts of what has happened on the host. A stream compares them with those at its last operation.
#[derive(Clone, Copy, Default)]
struct Counts {
    waits: u64,
    on_legacy: u64,
    on_blocking: u64,
}

impl Counts {
    /// Whether a stream has been given something to wait for since `seen`, by its order with the legacy stream.
    fn crossed(&self, seen: &Self, order: Order) -> bool {
        order == Order::Legacy && seen.on_blocking != self.on_blocking
            || order == Order::Blocking && seen.on_legacy != self.on_legacy
    }

    fn add(&mut self, order: Order) {
        self.on_legacy += u64::from(order == Order::Legacy);
        self.on_blocking += u64::from(order == Order::Blocking);
    }
}

/// What the driver is to be asked about a stream.
pub struct Question {
    pub key: Key,
    pub marks: Vec<Mark>,
    /// The count of operations that have finished if the stream is idle, unless it cannot be asked.
    pub tail: Option<u64>,
    era: u64,
}

#[derive(Default)]
pub struct Answer {
    /// The last mark that has finished.
    pub passed: Option<Mark>,
    pub idle: bool,
    /// The next mark, or else the stream, has not finished.
    pub busy: bool,
}

pub struct Progress {
    tracks: BTreeMap<Key, (Track, Counts)>,
    /// Each context's events that are in no stream. They are never destroyed, since that can block.
    spare: BTreeMap<u64, Vec<u64>>,
    counts: Counts,
    retired: u64,
    /// Moves on when the streams are forgotten, which makes the answers to earlier questions void.
    era: u64,
    pub parked: Parked,
    /// All but `unfinished`. None while the streams are not followed.
    summary: Option<Streams>,
}

impl Progress {
    pub const fn new() -> Self {
        let counts = Counts { waits: 0, on_legacy: 0, on_blocking: 0 };
        Self {
            tracks: BTreeMap::new(),
            spare: BTreeMap::new(),
            counts,
            retired: 1 << 32,
            era: 0,
            parked: Parked::NONE,
            summary: None,
        }
    }

    pub fn follow(&mut self, key: Key, track: Track) {
        if self.tracks.len() >= MOST_STREAMS {
            let mute = self.tracks.iter().filter(|(_, (track, _))| track.marks.is_empty() && !track.askable);
            let oldest = mute.min_by_key(|(_, (track, _))| track.advanced_at).map(|(&key, _)| key);
            oldest.into_iter().for_each(|key| drop(self.tracks.remove(&key)));
        }
        let samples = &mut self.summary.get_or_insert_default().samples;
        if let Err(index) = samples.binary_search_by_key(&track.device.0.into(), |samples| samples.device) {
            samples.insert(index, BusySamples { device: track.device.0.into(), looks: 0, busy: 0 });
        }
        self.tracks.entry(key).or_insert((track, self.counts));
    }

    fn track(&mut self, key: Key) -> Option<&mut Track> {
        self.tracks.get_mut(&key).map(|(track, _)| track)
    }

    /// That of a stream which the program has created, if it is followed.
    pub fn key_of(&self, stream: Stream) -> Option<Key> {
        self.tracks.keys().copied().find(|key| key.stream == stream && key.instance == 0)
    }

    /// Comes before an operation. None if the stream is not followed, and otherwise the position of a mark if one is due.
    pub fn opening(&mut self, key: Key, need: Need, now: Nanos) -> Option<Option<u64>> {
        let ((track, seen), counts) = (self.tracks.get_mut(&key)?, &mut self.counts);
        let crossed = counts.crossed(seen, track.order);
        counts.add(track.order);
        if crossed {
            track.may_wait_for_another();
        } else if seen.waits != counts.waits {
            track.want_mark();
        }
        *seen = *counts;
        Some(track.opening(need, now))
    }

    /// The position of a mark after all that a stream was given, unless it has one, or the mark would wait for others.
    pub fn closing(&mut self, key: Key) -> Option<u64> {
        let (track, seen) = self.tracks.get_mut(&key)?;
        if self.counts.crossed(seen, track.order) { None } else { track.closing() }
    }

    pub fn stream_waits(&mut self, key: Key) {
        let Some((track, _)) = self.tracks.get_mut(&key) else { return };
        track.may_wait_for_another();
        self.counts.add(track.order);
    }

    pub fn host_has_waited(&mut self) {
        self.counts.waits += 1;
    }

    pub fn take_event(&mut self, context: u64) -> Option<u64> {
        self.spare.get_mut(&context)?.pop()
    }

    pub fn return_event(&mut self, context: u64, event: u64) {
        self.spare.entry(context).or_default().push(event);
    }

    pub fn add_mark(&mut self, key: Key, mark: Mark) {
        if !self.track(key).is_some_and(|track| track.add_mark(mark)) {
            self.return_event(key.context, mark.event);
        }
    }

    pub fn submit(&mut self, key: Key, at: Nanos, thread: Thread, call: Call) {
        let mut harvest = Harvest::default();
        let Some(track) = self.track(key) else { return };
        track.submit(at, thread, call, &mut harvest);
        self.summary.get_or_insert_default().graphs_submitted += u64::from(matches!(call.op, Op::GraphLaunch(_)));
        self.reap(key.context, harvest);
    }

    #[inline]
    fn reap(&mut self, context: u64, Harvest { events, graphs }: Harvest) {
        self.summary.get_or_insert_default().graphs_finished += graphs;
        events.into_iter().for_each(|event| self.return_event(context, event));
    }

    /// The program destroys the stream. Its work goes on, and its handle may come to mean another.
    pub fn retire(&mut self, key: Key) {
        if let Some((mut track, seen)) = self.tracks.remove(&key) {
            (track.askable, self.retired) = (false, self.retired + 1);
            self.tracks.insert(Key { instance: self.retired, ..key }, (track, seen));
        }
    }

    /// The context has ended, and with it its streams and our events.
    pub fn forget_context(&mut self, context: u64) {
        self.tracks.retain(|key, _| key.context != context);
        self.spare.remove(&context);
    }

    /// Operations go unseen from now on, or have done, so a busy stream no longer says that a known one is running.
    pub fn forget_operations(&mut self) {
        (self.era, self.parked) = (self.era + 1, Parked::NONE);
        for (key, (track, _)) in std::mem::take(&mut self.tracks) {
            track.marks.iter().for_each(|mark| self.return_event(key.context, mark.event));
        }
        if let Some(summary) = &mut self.summary {
            summary.graphs_finished = summary.graphs_submitted;
        }
    }

    /// Stops following the streams.
    pub fn forget_streams(&mut self) {
        self.forget_operations();
        self.summary = None;
    }

    pub fn questions(&self) -> Vec<Question> {
        let open =
            self.tracks.iter().filter(|(_, (track, _))| !track.marks.is_empty() || track.askable && !track.is_idle());
        let question = |(&key, (track, _)): (&Key, &(Track, _))| Question {
            key,
            marks: track.marks.iter().copied().collect(),
            tail: track.askable.then(|| track.submitted()),
            era: self.era,
        };
        open.map(question).collect()
    }

    pub fn learn(&mut self, Question { key, tail, era, .. }: &Question, answer: Answer, now: Nanos) {
        let (mut harvest, is_current) = (Harvest::default(), *era == self.era);
        let Some(track) = self.track(*key).filter(|_| is_current) else { return };
        let (order, finished) = (track.order, tail.filter(|_| answer.idle));
        answer.passed.into_iter().for_each(|mark| track.pass(mark, now, &mut harvest));
        finished.into_iter().for_each(|position| track.finish(position, now, &mut harvest));
        track.confirmed = answer.busy && !track.is_idle();
        // The mark waited for the streams that this one is ordered with, whose own next marks may be waiting for us.
        if let Some(mark) = answer.passed.filter(|_| order != Order::Free) {
            let others = self.tracks.iter_mut().filter(|(other, _)| other.context == key.context);
            for (_, (other, _)) in others.filter(|(_, (other, _))| ![order, Order::Free].contains(&other.order)) {
                other.finish_until(mark.at, now, &mut harvest);
            }
        }
        self.reap(key.context, harvest);
    }

    /// Ends a round in which every question was answered.
    pub fn checked(&mut self, now: Nanos) {
        let Some(summary) = &mut self.summary else { return };
        let tracks = || self.tracks.values().map(|(track, _)| track);
        summary.checked_at = now.0;
        summary.advanced_at = tracks().map(|track| track.advanced_at.0).fold(summary.advanced_at, u64::max);
        for samples in &mut summary.samples {
            samples.looks += 1;
            samples.busy +=
                u64::from(tracks().any(|track| track.confirmed && samples.device == u32::from(track.device.0)));
        }
        self.tracks.retain(|key, (track, _)| {
            let is_stale = key.instance != 0 || now.since(track.advanced_at) > FORGET_IDLE_NS;
            !(track.is_idle() && track.marks.is_empty() && is_stale)
        });
    }

    pub fn streams(&self) -> Option<Streams> {
        let mut running: Vec<_> =
            self.tracks.iter().filter_map(|(key, (track, _))| Some((track.running_since()?, key))).collect();
        running.sort_unstable();
        let other_running = |key| running.iter().find(|other| other.1 != key).map(|other| other.0);
        let unfinished =
            self.tracks.iter().filter_map(|(key, (track, _))| track.progress(key.stream, other_running(key))).collect();
        Some(Streams { unfinished, ..self.summary.clone()? })
    }
}
