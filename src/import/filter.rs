//! Narrows a trace to a stretch of time, a device or a range, so that whatever reads it sees only that.

use std::io;

use roaring::RoaringTreemap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Trace;
use crate::event::*;

/// What to keep. Each part that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Since the process's first event.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    pub devices: Vec<Device>,
    /// A range's name, in which `*` stands for any text.
    pub range: Option<String>,
}

/// Stretches of time, in order and apart once they are merged.
#[derive(Clone, Default)]
pub struct Windows {
    spans: Vec<(Nanos, Nanos)>,
    /// Where the selected stretch of time starts.
    floor: Nanos,
}

impl Windows {
    pub const NONE: Self = Self { spans: Vec::new(), floor: Nanos(0) };

    fn merge(&mut self) {
        self.spans.sort_unstable();
        self.spans.dedup_by(|next, kept| {
            let overlaps = next.0 < kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
    }

    #[inline]
    pub fn holding(&self, moment: Nanos) -> Option<usize> {
        let index = self.spans.partition_point(|window| window.1 <= moment);
        (self.spans.get(index)?.0 <= moment).then_some(index)
    }

    pub fn begin(&self, index: usize) -> Nanos {
        self.spans[index].0.max(self.floor)
    }
}

/// A filter, with what it takes passes over the trace to know.
#[derive(Default)]
pub struct Selection {
    pub filter: Filter,
    /// The begin of the whole trace's first event.
    pub origin: Nanos,
    time: std::ops::Range<Nanos>,
    /// The instances of the range: all of them, and those of each thread.
    pub windows: Windows,
    by_thread: FxHashMap<Thread, Windows>,
    /// Threads that work for the others: PyTorch's autograd engine.
    helpers: FxHashSet<Thread>,
    is_step: bool,
    /// The calls that were made inside the range.
    inside: RoaringTreemap,
    /// The calls that have timed work, and those of them whose work is kept.
    with_work: RoaringTreemap,
    with_kept_work: RoaringTreemap,
}

impl Selection {
    pub fn new(trace: &Trace, filter: &Filter) -> io::Result<Self> {
        let mut this = Self { filter: filter.clone(), ..Self::default() };
        this.survey(trace)?;
        if filter.range.is_some() {
            trace.replay(|event, _| match event.what {
                What::Call(call) if this.in_range(event.thread, event.begin) => {
                    this.inside.insert(call.correlation.0);
                }
                _ => {}
            })?;
            this.inside.remove(Correlation::NONE.0);
        }
        trace.replay(|event, _| match event.what {
            What::Device(done) if event.begin > Nanos(0) && done.correlation != Correlation::NONE => {
                this.with_work.insert(done.correlation.0);
                if this.keeps_work(event, &done) {
                    this.with_kept_work.insert(done.correlation.0);
                }
            }
            _ => {}
        })?;
        Ok(this)
    }

    fn survey(&mut self, trace: &Trace) -> io::Result<()> {
        let (mut first, mut open, mut known) = (Nanos(u64::MAX), OpenRanges::default(), FxHashMap::default());
        let mut note = |event: &Event, names: &Names| {
            let (What::Range(range), Some(pattern)) = (event.what, &self.filter.range) else { return };
            let (wanted, helps) = *known.entry(range.name).or_insert_with(|| {
                let name = names.get(range.name);
                let helps = range.kind == RangeKind::Operator && name.contains("Backward");
                (wildmatch::WildMatch::new(pattern).matches(name), helps)
            });
            self.helpers.extend(helps.then_some(event.thread));
            if wanted {
                self.is_step |= range.kind == RangeKind::Step;
                self.windows.spans.push((event.begin, event.end));
                self.by_thread.entry(event.thread).or_default().spans.push((event.begin, event.end));
            }
        };
        let process = trace.replay(|event, process| {
            first = if event.begin > Nanos(0) { first.min(event.begin) } else { first };
            open.join(event).inspect(|whole| note(whole, &process.names));
        })?;
        open.close_all(process.last_seen).iter().for_each(|whole| note(whole, &process.names));
        self.by_thread.values_mut().chain([&mut self.windows]).for_each(Windows::merge);
        let after = |ns: u64| Nanos(first.0.saturating_add(ns));
        self.time = self.filter.from_ns.map_or(Nanos(0), after)..self.filter.to_ns.map_or(Nanos(u64::MAX), after);
        self.windows.floor = self.time.start;
        self.origin = first.min(process.last_seen);
        Ok(())
    }

    fn in_range(&self, thread: Thread, moment: Nanos) -> bool {
        let shared = self.is_step || self.helpers.contains(&thread);
        let windows = if shared { Some(&self.windows) } else { self.by_thread.get(&thread) };
        self.filter.range.is_none() || windows.is_some_and(|windows| windows.holding(moment).is_some())
    }

    fn keeps_device(&self, device: Option<Device>) -> bool {
        self.filter.devices.is_empty() || device.is_none_or(|device| self.filter.devices.contains(&device))
    }

    fn keeps_work(&self, event: &Event, done: &DeviceWork) -> bool {
        self.keeps_device(Some(done.device))
            && self.time.contains(&event.begin)
            && (self.filter.range.is_none() || self.inside.contains(done.correlation.0))
    }

    /// A call goes with its work. A range is cut to the stretch of time, unless it is a step.
    fn narrow(&self, event: &Event) -> Option<Event> {
        let made_here = || self.time.contains(&event.begin) && self.in_range(event.thread, event.begin);
        let keep = match &event.what {
            What::Device(done) => self.keeps_work(event, done),
            What::Call(call) if self.with_work.contains(call.correlation.0) => {
                self.with_kept_work.contains(call.correlation.0)
            }
            What::Call(call) => self.keeps_device(call.device) && made_here(),
            What::Memory(change) => self.keeps_device(change.device) && made_here(),
            What::Range(range) => {
                let (begin, end) = (event.begin.max(self.time.start), event.end.min(self.time.end));
                let whole = (begin, end) == (event.begin, event.end);
                let inside = [event.begin, Nanos(event.end.0.saturating_sub(1)).max(event.begin)]
                    .iter()
                    .all(|&moment| self.in_range(event.thread, moment));
                let kept = inside && (whole || (begin < end && range.kind != RangeKind::Step));
                return kept.then_some(Event { begin, end, ..*event });
            }
        };
        keep.then_some(*event)
    }

    /// Ranges come whole.
    pub fn replay(&self, trace: &Trace, visit: &mut dyn FnMut(&Event, &Process)) -> io::Result<Process> {
        let mut open = OpenRanges::default();
        let mut last = Nanos(0);
        let mut pass = |event: &Event, process: &Process| {
            if let Some(kept) = self.narrow(event) {
                last = last.max(kept.end);
                visit(&kept, process);
            }
        };
        let mut process =
            trace.replay_all(|event, process| open.join(event).iter().for_each(|it| pass(it, process)))?;
        open.close_all(process.last_seen).iter().for_each(|whole| pass(whole, &process));
        if let Some(window) = &mut process.window {
            let has_edge = self.time.contains(&window.since) && self.filter.range.is_none();
            window.held.retain(|held| has_edge && self.keeps_device(held.change.device));
        }
        if process.open_calls.is_empty() {
            process.last_seen = last;
        }
        if let Some(pattern) = self.filter.range.as_ref().filter(|_| self.windows.spans.is_empty()) {
            process.warnings.push(format!("no range is named {pattern:?}; `*` stands for any text"));
        }
        Ok(process)
    }
}
