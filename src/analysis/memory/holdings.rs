//! Replays one device's changes in order, and says who held what.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::changes::Change;
use super::{CHART_POINTS, Failure, Growth, Holding, Level, Moment, Owner, Pool};
use crate::event::{Address, MemoryKind, Nanos};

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

pub fn pools(changes: &[Change], span: (Nanos, Nanos), step_ends: &[Nanos]) -> Vec<Pool> {
    let any = |wanted: fn(MemoryKind) -> bool| changes.iter().any(|change| change.bytes != 0 && wanted(change.kind));
    let is_drivers = |kind| !matches!(kind, MemoryKind::Block | MemoryKind::Segment);
    // An allocator's segments are the driver's allocations seen again, if we see those.
    let reserving: fn(MemoryKind) -> bool =
        if any(is_drivers) { is_drivers } else { |kind| kind == MemoryKind::Segment };
    let is_block: fn(MemoryKind) -> bool = |kind| kind == MemoryKind::Block;
    // Until an allocator's first block, `allocated` only repeats `reserved`.
    let first_block = changes.iter().position(|change| change.bytes != 0 && is_block(change.kind));
    let allocated =
        first_block.map(|first| Replay { changes: &changes[first..], level: Level::Allocated, counts: is_block });
    let levels = allocated.into_iter().chain([Replay { changes, level: Level::Reserved, counts: reserving }]);
    levels.map(|replay| replay.pool(span, step_ends)).collect()
}

struct Replay<'a> {
    changes: &'a [Change],
    level: Level,
    /// Whether allocations of a kind make up this level.
    counts: fn(MemoryKind) -> bool,
}

/// The allocations that are live, with their sizes and owners.
#[derive(Default)]
struct Live(FxHashMap<(MemoryKind, Address), (u64, Owner)>);

impl Live {
    /// Tells `moved` of each owner whose bytes change.
    fn apply(&mut self, change: &Change, mut moved: impl FnMut(Owner, i64)) {
        let key = (change.kind, change.address);
        let ended = match change.bytes {
            1.. => self.0.insert(key, (change.bytes as u64, change.owner)),
            0 => None,
            _ => self.0.remove(&key),
        };
        ended.into_iter().for_each(|(bytes, owner)| moved(owner, -(bytes as i64)));
        if change.bytes > 0 {
            moved(change.owner, change.bytes);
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

impl Replay<'_> {
    fn total(&self, change: &Change) -> u64 {
        if self.level == Level::Allocated { change.allocated } else { change.reserved }
    }

    /// The total before the trace's first change.
    fn initial(&self) -> u64 {
        let first = &self.changes[0];
        self.total(first).saturating_add_signed(if (self.counts)(first.kind) {
            first.bytes.saturating_neg()
        } else {
            0
        })
    }

    fn pool(&self, span: (Nanos, Nanos), step_ends: &[Nanos]) -> Pool {
        let changes = self.changes;
        let peak =
            changes.iter().enumerate().rev().max_by_key(|(_, change)| self.total(change)).map_or(0, |(index, _)| index);
        let refusals = || changes.iter().enumerate().filter(|(_, change)| change.refused > 0);
        let failure = refusals().next_back().map(|(index, change)| Failure {
            asked: change.refused,
            by: change.owner,
            count: refusals().count() as u64,
            moment: self.after(index),
        });
        let (has_steps, length) = (step_ends.len() >= MIN_STEPS, span.1.since(span.0));
        let growth = if has_steps {
            self.growth(step_ends, (step_ends.len() - 1) as f64)
        } else {
            let ends: Vec<_> = (1..=PARTS).map(|part| Nanos(span.0.0 + length / PARTS * part)).collect();
            self.growth(&ends, (length - length / PARTS) as f64 / 1e9)
        };
        let end = Moment { at: span.1, ..self.after(changes.len() - 1) };
        Pool {
            device: changes[0].device,
            level: self.level,
            chart: self.chart(span),
            peak: self.after(peak),
            end,
            failure,
            growth,
            has_steps,
        }
    }

    fn counted(&self, count: usize) -> impl Iterator<Item = &Change> {
        self.changes[..count].iter().filter(|change| (self.counts)(change.kind))
    }

    fn after(&self, index: usize) -> Moment {
        let (mut live, last) = (Live::default(), &self.changes[index]);
        self.counted(index + 1).for_each(|change| live.apply(change, |_, _| {}));
        let holdings = sum(live.0.into_values().map(|(bytes, owner)| Holding { owner, bytes, count: 1 }));
        Moment { at: last.at, total: self.total(last), holdings }
    }

    fn chart(&self, (first, last): (Nanos, Nanos)) -> Vec<u64> {
        let point_of = |at: Nanos| {
            (u128::from(at.since(first)) * CHART_POINTS as u128 / (u128::from(last.since(first)) + 1)) as usize
        };
        let (mut changes, mut total) = (self.changes.iter().peekable(), self.initial());
        let most_in = |point| {
            let mut most = total;
            while let Some(change) = changes.next_if(|change| point_of(change.at) <= point) {
                total = self.total(change);
                most = most.max(total);
            }
            most
        };
        (0..CHART_POINTS).map(most_in).collect()
    }

    /// The owners that hold more after at least four in five of the steps that follow the first.
    fn growth(&self, ends: &[Nanos], units: f64) -> Vec<Growth> {
        let (mut live, mut trends) = (Live::default(), FxHashMap::<Owner, Trend>::default());
        for change in self.counted(self.changes.len()) {
            let step = ends.partition_point(|&end| end < change.at);
            live.apply(change, |owner, bytes| {
                if (1..ends.len()).contains(&step) {
                    let trend = trends.entry(owner).or_default();
                    trend.enter(step);
                    trend.pending.1 = trend.pending.1.saturating_add(bytes);
                }
            });
        }
        let growing = |(owner, mut trend): (Owner, Trend)| {
            trend.enter(ends.len());
            let steady = trend.rises * 5 >= (ends.len() - 1) * 4 && trend.grown > 0;
            steady.then(|| Growth {
                owner,
                bytes: trend.grown as u64,
                rate: (trend.grown as f64 / units).round() as u64,
            })
        };
        let mut growth: Vec<_> = trends.into_iter().filter_map(growing).collect();
        growth.sort_by_key(|growth| (std::cmp::Reverse(growth.bytes), growth.owner));
        growth
    }
}
