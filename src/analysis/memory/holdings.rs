//! Replays each device's changes in order, and says who held what.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use super::changes::{Change, Changes};
use super::{CHART_POINTS, Failure, Growth, Holding, Level, Moment, Owner, Pool};
use crate::event::{Address, MemoryChange, MemoryKind, Nanos};

/// The first step warms up, and growth shows in two more. Three is what PyTorch's tutorial profiles.
const MIN_STEPS: usize = 3;
/// A trace with fewer steps is cut into this many equal parts.
const PARTS: u64 = 10;

/// Adds up the holdings of each owner, largest first.
pub fn sum(holdings: impl Iterator<Item = Holding>) -> Vec<Holding> {
    let mut sums = BTreeMap::new();
    for Holding { owner, bytes, count } in holdings {
        let sum = sums.entry(owner).or_insert(Holding { owner, bytes: 0, count: 0 });
        (sum.bytes, sum.count) = (sum.bytes.saturating_add(bytes), sum.count + count);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|sum| std::cmp::Reverse(sum.bytes));
    sums
}

/// Each device's, and then pinned host memory.
pub fn pools(changes: &Changes) -> io::Result<Vec<Pool>> {
    let key = |change: &Change| (change.what.device.is_none(), change.what.device);
    let mut outlines = BTreeMap::<_, Outline>::new();
    changes.replay(|change| outlines.entry(key(change)).or_default().add(change))?;
    let steps = Steps::of(changes);
    let start = |(key, outline): (_, Outline)| (key, (0, outline.replays(changes.span, &steps)));
    let mut devices: BTreeMap<_, _> = outlines.into_iter().map(start).collect();
    changes.replay(|change| {
        if let Some((index, replays)) = devices.get_mut(&key(change)) {
            replays.iter_mut().for_each(|replay| replay.add(*index, change));
            *index += 1;
        }
    })?;
    Ok(devices.into_values().flat_map(|(_, replays)| replays).map(Replay::finish).collect())
}

fn total(level: Level, change: &Change) -> u64 {
    if level == Level::Allocated { change.what.allocated } else { change.what.reserved }
}

fn is_drivers(kind: MemoryKind) -> bool {
    !matches!(kind, MemoryKind::Block | MemoryKind::Segment)
}

/// What a first pass learns of one device: at which of its changes the holders are wanted.
#[derive(Default)]
struct Outline {
    count: u64,
    sees_driver: bool,
    /// For what was allocated, and what was reserved.
    marks: [Option<Marks>; 2],
}

struct Marks {
    level: Level,
    first: (u64, Change),
    /// The index of the first change with the highest total, and that total.
    peak: (u64, u64),
    last_failure: Option<u64>,
    failures: u64,
}

impl Outline {
    fn add(&mut self, change: &Change) {
        let (index, MemoryChange { bytes, kind, refused, .. }) = (self.count, change.what);
        self.count += 1;
        self.sees_driver |= bytes != 0 && is_drivers(kind);
        for (marks, level) in self.marks.iter_mut().zip([Level::Allocated, Level::Reserved]) {
            // Until an allocator's first block, `allocated` only repeats `reserved`.
            if marks.is_none() && (level == Level::Reserved || bytes != 0 && kind == MemoryKind::Block) {
                *marks =
                    Some(Marks { level, first: (index, *change), peak: (index, 0), last_failure: None, failures: 0 });
            }
            let Some(marks) = marks else { continue };
            if total(level, change) > marks.peak.1 {
                marks.peak = (index, total(level, change));
            }
            if refused > 0 {
                (marks.last_failure, marks.failures) = (Some(index), marks.failures + 1);
            }
        }
    }

    fn replays(self, span: (Nanos, Nanos), steps: &Steps) -> Vec<Replay<'_>> {
        let replay = |marks: Marks| {
            let counts: fn(MemoryKind) -> bool = match marks.level {
                Level::Allocated => |kind| kind == MemoryKind::Block,
                // An allocator's segments are the driver's allocations seen again, if we see those.
                Level::Reserved if self.sees_driver => is_drivers,
                Level::Reserved => |kind| kind == MemoryKind::Segment,
            };
            let first = marks.first.1;
            let undone = if counts(first.what.kind) { first.what.bytes.saturating_neg() } else { 0 };
            let total = total(marks.level, &first).saturating_add_signed(undone);
            let (live, trends, chart, peak, failure) = Default::default();
            Replay { marks, counts, span, steps, total, live, trends, chart, peak, failure }
        };
        self.marks.into_iter().flatten().map(replay).collect()
    }
}

/// The stretches that growth is measured over.
struct Steps {
    ends: Vec<Nanos>,
    /// How many steps, or else seconds, follow the first stretch.
    units: f64,
    are_steps: bool,
}

impl Steps {
    fn of(Changes { span, step_ends, .. }: &Changes) -> Self {
        if step_ends.len() >= MIN_STEPS {
            return Self { ends: step_ends.clone(), units: (step_ends.len() - 1) as f64, are_steps: true };
        }
        let length = span.1.since(span.0);
        let ends = (1..=PARTS).map(|part| Nanos(span.0.0 + length / PARTS * part)).collect();
        Self { ends, units: (length - length / PARTS) as f64 / 1e9, are_steps: false }
    }
}

/// The allocations that are live, with their sizes and owners.
#[derive(Default)]
struct Live(FxHashMap<(MemoryKind, Address), (u64, Owner)>);

impl Live {
    /// Tells `moved` of each owner whose bytes change.
    fn apply(&mut self, change: &Change, mut moved: impl FnMut(Owner, i64)) {
        let key = (change.what.kind, change.what.address);
        let ended = match change.what.bytes {
            1.. => self.0.insert(key, (change.what.bytes as u64, change.owner)),
            0 => None,
            _ => self.0.remove(&key),
        };
        ended.into_iter().for_each(|(bytes, owner)| moved(owner, -(bytes as i64)));
        if change.what.bytes > 0 {
            moved(change.owner, change.what.bytes);
        }
    }
}

/// One owner's bytes over the steps.
#[derive(Default)]
struct Trend {
    /// Its change in the step that it last changed in.
    pending: (usize, i64),
    rises: usize,
    grown: i64,
}

impl Trend {
    fn enter(&mut self, step: usize) {
        if self.pending.0 != step {
            let (_, change) = std::mem::replace(&mut self.pending, (step, 0));
            self.rises += usize::from(change > 0);
            self.grown = self.grown.saturating_add(change);
        }
    }
}

/// The second pass, for one level of one device.
struct Replay<'a> {
    marks: Marks,
    /// Whether allocations of a kind make up this level.
    counts: fn(MemoryKind) -> bool,
    span: (Nanos, Nanos),
    steps: &'a Steps,
    total: u64,
    live: Live,
    trends: FxHashMap<Owner, Trend>,
    chart: Vec<u64>,
    peak: Moment,
    failure: Option<Failure>,
}

impl Replay<'_> {
    fn add(&mut self, index: u64, change: &Change) {
        if index < self.marks.first.0 {
            return;
        }
        if (self.counts)(change.what.kind) {
            let step = self.steps.ends.partition_point(|&end| end < change.at);
            self.live.apply(change, |owner, bytes| {
                if (1..self.steps.ends.len()).contains(&step) {
                    let trend = self.trends.entry(owner).or_default();
                    trend.enter(step);
                    trend.pending.1 = trend.pending.1.saturating_add(bytes);
                }
            });
        }
        let (passed, length) = (change.at.since(self.span.0), self.span.1.since(self.span.0));
        let point = (u128::from(passed.min(length)) * CHART_POINTS as u128 / (u128::from(length) + 1)) as usize;
        self.chart.resize(self.chart.len().max(point + 1), self.total);
        self.total = total(self.marks.level, change);
        self.chart[point] = self.chart[point].max(self.total);
        if index == self.marks.peak.0 {
            self.peak = self.moment(change.at);
        }
        if Some(index) == self.marks.last_failure {
            let (asked, count) = (change.what.refused, self.marks.failures);
            self.failure = Some(Failure { asked, by: change.owner, count, moment: self.moment(change.at) });
        }
    }

    fn moment(&self, at: Nanos) -> Moment {
        let holdings = sum(self.live.0.values().map(|&(bytes, owner)| Holding { owner, bytes, count: 1 }));
        Moment { at, total: self.total, holdings }
    }

    fn finish(mut self) -> Pool {
        self.chart.resize(CHART_POINTS, self.total);
        let (end, Steps { ends, units, are_steps }) = (self.moment(self.span.1), self.steps);
        // An owner grows if it holds more after at least four in five of the steps that follow the first.
        let growing = |(owner, mut trend): (Owner, Trend)| {
            trend.enter(ends.len());
            let steady = trend.rises * 5 >= (ends.len() - 1) * 4 && trend.grown > 0;
            let rate = (trend.grown as f64 / units).round() as u64;
            steady.then_some(Growth { owner, bytes: trend.grown as u64, rate })
        };
        let mut growth: Vec<_> = self.trends.into_iter().filter_map(growing).collect();
        growth.sort_by_key(|growth| (std::cmp::Reverse(growth.bytes), growth.owner));
        let (device, level) = (self.marks.first.1.what.device, self.marks.level);
        Pool {
            device,
            level,
            chart: self.chart,
            peak: self.peak,
            end,
            failure: self.failure,
            growth,
            has_steps: *are_steps,
        }
    }
}
