//! Says what changed between two runs of one process: for each step if both have steps, and otherwise in all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

use super::units::{bytes, change, count, percent, time};
use super::{DeviceRow, Finding, FindingKind, Summary, Usage, names, summarize};
use crate::event::Device;
use crate::import::{Filter, Trace};

/// In percent. A smaller change is not worth a sentence.
const NOTABLE: f64 = 2.0;

/// One run of a process, ready to be compared.
pub struct Run {
    pub whole: Summary,
    /// From its first step to its last, so that starting up is not spread over however many steps there were.
    looped: Option<Summary>,
}

impl Run {
    pub fn of(trace: Trace) -> io::Result<Self> {
        let whole = summarize(&trace)?;
        let (Some(first), Some(done)) = (whole.steps.first(), whole.steps.iter().map(|step| step.done).max()) else {
            return Ok(Self { whole, looped: None });
        };
        let (from_ns, to_ns) = (first.host.begin.since(whole.origin), done.since(whole.origin).saturating_add(1));
        let filter = Filter { from_ns: Some(from_ns), to_ns: Some(to_ns), ..trace.filter() };
        Ok(Self { looped: Some(summarize(&trace.filtered(&filter)?)?), whole })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change<T = u64> {
    pub before: Option<T>,
    pub after: Option<T>,
}

impl Change<f64> {
    /// By how many percent it grew. From nothing to something is infinite.
    pub fn growth(&self) -> Option<f64> {
        let (before, after) = (self.before?, self.after?);
        Some(if before == after { 0.0 } else { (after - before) / before * 100.0 })
    }

    fn difference(&self) -> f64 {
        self.after.unwrap_or(0.0) - self.before.unwrap_or(0.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Time,
    Bytes,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Time => time(value.round() as u64),
            Self::Bytes => bytes(value.round() as u64),
            Self::Count if value.fract() != 0.0 && value < 100.0 => format!("{value:.1}"),
            Self::Count => count(value.round() as u64),
        }
    }
}

pub struct Figure {
    /// Its key in JSON.
    pub key: &'static str,
    pub label: String,
    /// Which of B's devices it is for, if for one of several.
    pub device: Option<Device>,
    pub unit: Unit,
    /// Whether a threshold applies. The others explain these, and can swing widely while these stay.
    pub guarded: bool,
    pub change: Change<f64>,
}

/// A kernel and its device time, or a range and its host time.
#[derive(Serialize)]
pub struct Named {
    pub name: String,
    pub count: Change<f64>,
    pub time_ns: Change<f64>,
}

#[derive(Serialize)]
pub struct FindingChange {
    pub kind: FindingKind,
    pub title: String,
    pub at_stake_ns: Change<f64>,
}

pub struct Comparison {
    pub verdict: Vec<String>,
    /// The numbers of steps, if the figures are for one step.
    pub steps: Option<[usize; 2]>,
    pub figures: Vec<Figure>,
    /// These three have the largest change first.
    pub findings: Vec<FindingChange>,
    pub kernels: Vec<Named>,
    pub ranges: Vec<Named>,
}

/// A run, with the part of it that is compared and what that is divided by.
struct Side<'a> {
    whole: &'a Summary,
    part: &'a Summary,
    steps: Option<usize>,
    /// Those that work in either run.
    devices: &'a BTreeSet<Device>,
}

impl Side<'_> {
    fn each(&self, total: u64) -> f64 {
        total as f64 / self.steps.unwrap_or(1) as f64
    }

    fn usages(&self) -> impl Iterator<Item = (Device, Usage)> {
        self.part
            .devices
            .iter()
            .filter(|row| self.devices.contains(&row.device))
            .filter_map(|row| Some((row.device, row.usage?)))
    }

    fn usage(&self, of: fn(&Usage) -> u64) -> Option<u64> {
        self.usages().map(|(_, usage)| of(&usage)).reduce(u64::saturating_add)
    }

    fn span_ns(&self) -> Option<u64> {
        self.usages().map(|(_, usage)| usage.span_ns()).max()
    }

    fn peak(&self, of: fn(&DeviceRow) -> Option<u64>) -> Option<f64> {
        self.whole.devices.iter().filter_map(of).max().map(|bytes| bytes as f64)
    }
}

pub fn compare(before: &Run, after: &Run) -> Comparison {
    let per_step = before.looped.is_some() && after.looped.is_some();
    let parts = [before, after].map(|Run { whole, looped }| match looped {
        Some(part) if per_step => (whole, part, Some(whole.steps.len())),
        _ => (whole, whole, None),
    });
    let devices = &parts.iter().flat_map(|(_, part, _)| part.working_devices()).map(|row| row.device).collect();
    let sides = parts.map(|(whole, part, steps)| Side { whole, part, steps, devices });
    let kernels = named(&sides, |side| {
        side.part.kernels.iter().map(|row| (&row.name, row.ran.count, row.ran.total_ns)).collect()
    });
    let ranges = named(&sides, |side| {
        let steps: std::collections::HashSet<_> = side.whole.steps.iter().map(|step| &step.name).collect();
        let others = side.part.ranges.iter().filter(|row| !steps.contains(&row.name));
        others.map(|row| (&row.name, row.count, Some(row.host_ns))).collect()
    });
    let steps = sides[0].steps.zip(sides[1].steps).map(Into::into);
    let (figures, findings) = (figures(&sides), findings(&sides));
    let mut comparison = Comparison { verdict: Vec::new(), steps, figures, findings, kernels, ranges };
    comparison.verdict = verdict(&comparison, &sides);
    comparison
}

fn figures(sides: &[Side; 2]) -> Vec<Figure> {
    type Measure = fn(&Side) -> Option<f64>;
    let (label, pace): (_, Measure) = match () {
        () if sides[0].steps.is_some() => ("median step", |side| Some(side.whole.step_ns()? as f64)),
        () if sides.iter().all(|side| side.span_ns().is_some()) => ("GPU span", |side| Some(side.span_ns()? as f64)),
        () => ("time traced", |side| Some(side.whole.duration_ns()? as f64)),
    };
    fn total(side: &Side, parts: impl Iterator<Item = u64>) -> Option<f64> {
        Some(side.each(parts.fold(0, u64::saturating_add)))
    }
    let measures: [(_, _, _, _, Measure); 10] = [
        ("time_ns", label, Unit::Time, true, pace),
        ("busy_ns", "GPU busy", Unit::Time, true, |side| Some(side.each(side.usage(|usage| usage.busy_ns)?))),
        ("idle_ns", "GPU idle", Unit::Time, false, |side| Some(side.each(side.usage(Usage::idle_ns)?))),
        ("kernels", "kernels", Unit::Count, false, |side| total(side, side.part.kernels.iter().map(|it| it.ran.count))),
        ("memcpy_bytes", "copied", Unit::Bytes, false, |side| {
            let sizes: Option<Vec<_>> = side.part.copies.iter().map(|it| it.known_bytes()).collect();
            total(side, sizes?.into_iter())
        }),
        ("waits", "waits", Unit::Count, false, |side| Some(side.each(side.part.calls.wait.count))),
        ("allocs", "allocations", Unit::Count, false, |side| Some(side.each(side.part.calls.alloc.count))),
        ("peak_allocated_bytes", "peak allocated", Unit::Bytes, true, |side| side.peak(|it| it.peak_allocated_bytes)),
        ("peak_reserved_bytes", "peak reserved", Unit::Bytes, true, |side| side.peak(|it| it.peak_reserved_bytes)),
        ("peak_pinned_bytes", "peak pinned", Unit::Bytes, false, |side| Some(side.whole.peak_pinned_bytes? as f64)),
    ];
    let by_device = device_peaks(sides);
    let figure = |(key, label, unit, guarded, measure): (_, &str, _, bool, Measure)| Figure {
        key,
        label: label.into(),
        device: None,
        unit,
        guarded: guarded && (unit != Unit::Bytes || by_device.is_empty()),
        change: Change { before: measure(&sides[0]), after: measure(&sides[1]) },
    };
    measures.map(figure).into_iter().chain(by_device).collect()
}

/// Where a run has memory on several devices, the peaks of each of B's. Equally many devices are paired in order, and
/// others by index. A new one is held against A's largest.
fn device_peaks(sides: &[Side; 2]) -> Vec<Figure> {
    type Peak = fn(&DeviceRow) -> Option<u64>;
    let peaks: [(_, _, Peak); 2] = [
        ("peak_allocated_bytes", "peak allocated", |row| row.peak_allocated_bytes),
        ("peak_reserved_bytes", "peak reserved", |row| row.peak_reserved_bytes),
    ];
    let [before, after] = sides
        .each_ref()
        .map(|side| side.whole.devices.iter().filter(|row| row.peak_allocated_bytes.is_some()).collect::<Vec<_>>());
    if before.len().max(after.len()) < 2 {
        return Vec::new();
    }
    let of_device = |(place, row): (usize, &&DeviceRow)| {
        let same = || before.iter().find(|other| other.device == row.device);
        let partner = if before.len() == after.len() { before.get(place) } else { same() };
        peaks.map(|(key, label, peak)| {
            let before = partner.map_or(sides[0].peak(peak), |row| peak(row).map(|bytes| bytes as f64));
            let change = Change { before, after: peak(row).map(|bytes| bytes as f64) };
            let label = format!("GPU {} {label}", row.device.0);
            Figure { key, label, device: Some(row.device), unit: Unit::Bytes, guarded: true, change }
        })
    };
    after.iter().enumerate().flat_map(of_device).collect()
}

/// Of several devices, the one whose busy time moved furthest in this direction.
fn device_behind(sides: &[Side; 2], growth: f64) -> Option<String> {
    let busy_ns = |device| {
        sides.each_ref().map(|side| side.each(side.usages().find(|it| it.0 == device).map_or(0, |it| it.1.busy_ns)))
    };
    let moved = |[before, after]: [f64; 2]| (after - before) * growth.signum();
    let devices = sides[0].devices.iter().map(|&device| (device.0, busy_ns(device)));
    let (index, busy_ns) = devices.max_by(|one, other| moved(one.1).total_cmp(&moved(other.1)))?;
    let [before, after] = busy_ns.map(|ns| Unit::Time.show(ns));
    let several = sides.iter().any(|side| side.usages().count() > 1);
    several.then(|| format!("That is the sum over the GPUs, and GPU {index} did most to it: from {before} to {after}."))
}

/// What one side lacks took it no time, provided that the other side has a time for it.
fn named<'a>(sides: &[Side<'a>; 2], rows: impl Fn(&Side<'a>) -> Vec<(&'a String, u64, Option<u64>)>) -> Vec<Named> {
    /// On each side that has the name, its count and its time.
    type Pair = [Option<(f64, Option<f64>)>; 2];
    let mut both = BTreeMap::<_, Pair>::new();
    for (index, side) in sides.iter().enumerate() {
        for (name, count, ns) in rows(side) {
            both.entry(name).or_default()[index] = Some((side.each(count), ns.map(|ns| side.each(ns))));
        }
    }
    let row = |(name, pair): (&String, Pair)| {
        let timed = pair.iter().flatten().any(|side| side.1.is_some());
        let [before, after] = pair.map(|side| side.unwrap_or((0.0, timed.then_some(0.0))));
        let count = Change { before: Some(before.0), after: Some(after.0) };
        Named { name: name.clone(), count, time_ns: Change { before: before.1, after: after.1 } }
    };
    let mut rows: Vec<_> = both.into_iter().map(row).collect();
    let size = |change: &Change<f64>| change.growth().map_or(0, |_| (change.difference().abs() * 1000.0) as u64);
    rows.sort_by_key(|row| Reverse((size(&row.time_ns), size(&row.count))));
    rows
}

fn findings(sides: &[Side; 2]) -> Vec<FindingChange> {
    let all: BTreeMap<_, _> =
        sides.iter().flat_map(|side| &side.part.findings).map(|it| (it.kind, &it.title)).collect();
    let row = |(kind, title): (FindingKind, &String)| {
        let [before, after] = sides.each_ref().map(|side| {
            let found = side.part.findings.iter().find(|finding: &&Finding| finding.kind == kind);
            found.map(|finding| side.each(finding.at_stake_ns))
        });
        FindingChange { kind, title: title.clone(), at_stake_ns: Change { before, after } }
    };
    let mut rows: Vec<_> = all.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.at_stake_ns.difference().abs() as u64));
    rows
}

fn verdict(comparison: &Comparison, sides: &[Side; 2]) -> Vec<String> {
    let each = if comparison.steps.is_some() { " a step" } else { "" };
    let moved = |figure: &Figure| {
        let (growth, Change { before, after }) = (figure.change.growth()?, figure.change);
        let (before, after) = (figure.unit.show(before?), figure.unit.show(after?));
        Some((growth, format!("went from {before} to {after} ({})", change(growth))))
    };
    let (pace, busy) = (&comparison.figures[0], &comparison.figures[1]);
    let mut lines = Vec::from_iter(moved(pace).map(|(growth, went)| {
        let judged = if growth.abs() < NOTABLE {
            "As fast as before"
        } else if growth > 0.0 {
            "Slower"
        } else {
            "Faster"
        };
        format!("{judged}: the {} {went}.", pace.label)
    }));
    let idle = sides.each_ref().map(|side| Some(percent(side.usage(Usage::idle_ns)?, side.usage(Usage::span_ns)?)));
    if let [Some(before), Some(after)] = idle
        && before != after
    {
        lines.push(format!("The GPU's idle share went from {before} to {after}."));
    }
    // A finding that only crossed its threshold is no news.
    let is_news = |ns: f64| pace.change.before.is_some_and(|pace_ns| ns.abs() >= pace_ns / 10.0);
    for FindingChange { title, at_stake_ns: stake, .. } in &comparison.findings {
        let [before, after] = [stake.before, stake.after].map(|ns| ns.map(|ns| Unit::Time.show(ns)));
        lines.extend(match (before, after) {
            _ if !is_news(stake.difference()) => None,
            (Some(before), None) => Some(format!("Cured: \"{title}\", which cost {before}{each}.")),
            (None, Some(after)) => Some(format!("New: \"{title}\", which costs {after}{each}.")),
            (before, after) => before.zip(after).map(|(was, is)| format!("\"{title}\" went from {was} to {is}{each}.")),
        });
    }
    if let Some((growth, went)) = moved(busy).filter(|moved| moved.0.abs() >= NOTABLE) {
        lines.push(format!("The GPU's busy time{each} {went}."));
        lines.extend(device_behind(sides, growth));
        let alike = |row: &&Named| row.time_ns.growth().is_some() && row.time_ns.difference() * growth > 0.0;
        lines.extend(comparison.kernels.iter().find(alike).map(|Named { name, time_ns, .. }| {
            let [before, after] = [time_ns.before, time_ns.after].map(|ns| Unit::Time.show(ns.unwrap_or(0.0)));
            format!("The kernel that did most to that is {}: from {before} to {after}.", names::kernel(name))
        }));
    }
    let peaks = comparison.figures.iter().filter(|figure| figure.guarded && figure.unit == Unit::Bytes);
    let mut peaks =
        peaks.filter_map(|figure| Some((&figure.label, moved(figure).filter(|it| it.0.abs() >= NOTABLE)?.1)));
    lines.extend(peaks.next().map(|(label, went)| format!("The {label} memory {went}.")));
    if comparison.steps.is_none() && sides.iter().any(|side| !side.whole.steps.is_empty()) {
        lines.push("Only one of the two has steps, so their totals are compared.".into());
    }
    lines
}
