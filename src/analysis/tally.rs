//! The counts, sums and peaks that need no order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;

use super::durations::Durations;
use super::ranges::is_named_by_program;
use super::summary::*;
use super::{Timed, add_ns};
use crate::event::*;
use crate::import::Counting;

/// A smaller copy's time is mostly latency, pinned or not.
const LARGE_COPY_BYTES: u64 = 64 << 10;

pub fn is_worth_pinning(copy: Transfer) -> bool {
    copy.pageable && copy.bytes >= LARGE_COPY_BYTES
}

/// What the call behind some device work said that it asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asked {
    Kernel(NameId),
    Graph(GraphId),
    CopyOrFill,
    /// The call is missing, or says nothing of work.
    Unknown,
}

impl Asked {
    #[inline]
    pub fn of(op: Op) -> Self {
        match op {
            Op::Launch(kernel) => Self::Kernel(kernel.name),
            Op::GraphLaunch(graph) => Self::Graph(graph),
            Op::Copy(_) | Op::Fill { .. } => Self::CopyOrFill,
            _ => Self::Unknown,
        }
    }
}

#[derive(Default)]
pub struct Tally {
    counting: Counting,
    first_seen: Option<Nanos>,
    calls: Classes<Spent>,
    captured_calls: u64,
    failures: BTreeMap<(NameId, i32), u64>,
    kernels: FxHashMap<NameId, (Ran, Durations)>,
    waits: FxHashMap<NameId, (Spent, Durations)>,
    copies: BTreeMap<Direction, CopyRow>,
    /// The launches of each graph, which are multiplied out at the end.
    graphs: FxHashMap<(GraphId, Option<Device>), u64>,
    ranges: FxHashMap<NameId, RangeRow>,
    devices: BTreeMap<Device, DeviceRow>,
    with_allocator: std::collections::BTreeSet<Device>,
    peak_pinned_bytes: Option<u64>,
    untimed_work: u64,
    pageable_bytes: u64,
    /// The launches of unknown graphs whose device records said what they held.
    revealed_graphs: RoaringTreemap,
    /// The peer copies that have a time. One that passes through the host has two records.
    timed_peer_copies: RoaringTreemap,
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Ran {
    fn add_time(&mut self, ns: u64) {
        self.timed += 1;
        add_ns(&mut self.total_ns, ns);
    }
}

impl Tally {
    pub fn new(counting: Counting) -> Self {
        Self { counting, ..Self::default() }
    }

    /// Ranges must be whole.
    #[inline]
    pub fn add(&mut self, event: &Event) {
        match &event.what {
            What::Call(call) => self.add_call(call, event.end.since(event.begin)),
            What::Device(done) => {
                if self.counting == Counting::DeviceRecords || done.correlation == Correlation::NONE {
                    self.count(done.work, Some(done.device), 1);
                }
                if Timed::of(event).is_none() {
                    return self.untimed_work += 1;
                }
            }
            What::Memory(change) => self.add_memory(change),
            What::Range(range) if is_named_by_program(range) => {
                let row = self.ranges.entry(range.name).or_default();
                row.count += 1;
                add(&mut row.host_ns, event.end.since(event.begin));
            }
            What::Range(_) => {}
        }
        self.first_seen = Some(self.first_seen.map_or(event.begin, |first| first.min(event.begin)));
    }

    #[inline]
    fn add_call(&mut self, call: &Call, host_ns: u64) {
        let calls = &mut self.calls;
        let (class, work) = match call.op {
            Op::Launch(kernel) => (Some(&mut calls.launch), Some(Work::Kernel(kernel))),
            Op::GraphLaunch(graph) => (Some(&mut calls.graph_launch), Some(Work::Graph(graph))),
            Op::Copy(transfer) => (Some(&mut calls.memcpy), Some(Work::Copy(transfer))),
            Op::Fill { bytes } => (Some(&mut calls.memset), Some(Work::Fill { bytes })),
            Op::Wait(_) => (Some(&mut calls.wait), None),
            Op::Alloc { .. } => (Some(&mut calls.alloc), None),
            Op::Free { .. } => (Some(&mut calls.free), None),
            Op::Collective(_) | Op::Other => (None, None),
        };
        if !call.continues {
            if let Some(class) = class {
                class.count += 1;
                add(&mut class.host_ns, host_ns);
            }
            if let Op::Wait(_) = call.op {
                let (spent, durations) = self.waits.entry(call.api).or_default();
                *spent = Spent { count: spent.count + 1, host_ns: spent.host_ns.saturating_add(host_ns) };
                durations.add(host_ns);
            }
            if call.status != 0 {
                *self.failures.entry((call.api, call.status)).or_default() += 1;
            } else if call.captured {
                self.captured_calls += 1;
            }
        }
        if let Some(work) = work.filter(|_| self.counting == Counting::Calls && call.took_effect()) {
            self.count(work, call.device, 1);
        }
    }

    #[inline]
    fn count(&mut self, work: Work, device: Option<Device>, times: u64) {
        let mut nowhere = DeviceRow::default();
        let on_device = device.map_or(&mut nowhere, |device| self.devices.entry(device).or_default());
        match work {
            Work::Kernel(kernel) => {
                add(&mut on_device.kernels, times);
                add(&mut self.kernels.entry(kernel.name).or_default().0.count, times);
            }
            Work::Copy(transfer) => {
                add(&mut on_device.memcpys, times);
                let (row, bytes) = (self.copy_row(transfer), transfer.bytes.saturating_mul(times));
                add(&mut row.ran.count, times);
                add(&mut row.bytes, bytes);
                add(&mut row.pageable_bytes, if transfer.pageable { bytes } else { 0 });
            }
            Work::Fill { .. } => add(&mut on_device.memsets, times),
            Work::Graph(graph) => *self.graphs.entry((graph, device)).or_default() += times,
        }
    }

    fn copy_row(&mut self, transfer: Transfer) -> &mut CopyRow {
        let direction =
            if transfer.direction == Direction::Peer { Direction::DeviceToDevice } else { transfer.direction };
        self.copies.entry(direction).or_insert(CopyRow { direction, ..CopyRow::default() })
    }

    /// Each record carries the totals after it, so a peak does not depend on the order in which they are read.
    fn add_memory(&mut self, change: &MemoryChange) {
        match change.device.filter(|_| change.kind != MemoryKind::Pinned) {
            Some(device) => {
                let row = self.devices.entry(device).or_default();
                // Until an allocator's first block, `allocated` only repeats `reserved`.
                let of_block = change.kind == MemoryKind::Block;
                if of_block && self.with_allocator.insert(device) {
                    row.peak_allocated_bytes = None;
                }
                if of_block || !self.with_allocator.contains(&device) {
                    row.peak_allocated_bytes = row.peak_allocated_bytes.max(Some(change.allocated));
                }
                row.peak_reserved_bytes = row.peak_reserved_bytes.max(Some(change.reserved));
            }
            None => self.peak_pinned_bytes = self.peak_pinned_bytes.max(Some(change.reserved.max(change.allocated))),
        }
    }

    /// The time goes where the work's call was counted. Work that no call accounts for is counted now.
    /// Returns the name that a kernel was counted under.
    #[inline]
    pub fn add_time(&mut self, timed: &Timed, asked: Asked, process: &Process) -> NameId {
        let DeviceWork { device, correlation, work, .. } = timed.work;
        let by_call = self.counting == Counting::Calls && correlation != Correlation::NONE;
        match asked {
            _ if !by_call || matches!(work, Work::Graph(_)) => {}
            Asked::Unknown => self.count(work, Some(device), 1),
            Asked::Graph(graph) if !process.graphs.contains_key(&graph) => {
                self.revealed_graphs.insert(correlation.0);
                self.count(work, Some(device), 1);
            }
            _ => {}
        }
        match work {
            Work::Kernel(kernel) => {
                let name = match asked {
                    Asked::Kernel(launched) if by_call && launched != NameId::NONE => launched,
                    _ => kernel.name,
                };
                let (ran, durations) = self.kernels.entry(name).or_default();
                ran.add_time(timed.duration_ns());
                durations.add(timed.duration_ns());
                return name;
            }
            Work::Copy(transfer) => {
                let may_be_half = by_call && asked == Asked::CopyOrFill && transfer.direction == Direction::Peer;
                let is_second_half = may_be_half && !self.timed_peer_copies.insert(correlation.0);
                add(&mut self.pageable_bytes, if is_worth_pinning(transfer) { transfer.bytes } else { 0 });
                let row = self.copy_row(transfer);
                add_ns(&mut row.ran.total_ns, timed.duration_ns());
                if !is_second_half {
                    row.ran.timed += 1;
                    add(&mut row.timed_bytes, transfer.bytes);
                }
            }
            Work::Fill { .. } | Work::Graph(_) => {}
        }
        NameId::NONE
    }

    pub fn add_range_time(&mut self, name: NameId, device_ns: u64) {
        add_ns(&mut self.ranges.entry(name).or_default().device_ns, device_ns);
    }

    /// Counts what the launched graphs held, and returns the number of launches whose graph is unknown.
    fn count_graphs(&mut self, process: &Process) -> u64 {
        let mut unknown = 0u64;
        for ((id, device), times) in std::mem::take(&mut self.graphs) {
            let Some(graph) = process.graphs.get(&id) else {
                unknown += times;
                continue;
            };
            let kernels = graph.kernels.iter().map(|&name| Work::Kernel(Kernel { name, ..Kernel::default() }));
            let copies = graph.copies.iter().copied().map(Work::Copy);
            let fills = graph.fills.iter().map(|&bytes| Work::Fill { bytes });
            kernels.chain(copies).chain(fills).for_each(|work| self.count(work, device, times));
        }
        unknown.saturating_sub(self.revealed_graphs.len())
    }

    pub fn finish(mut self, process: Process, usages: impl Iterator<Item = (Device, Usage)>) -> Summary {
        let mut warnings = process.warnings.clone();
        if let launches @ 1.. = self.count_graphs(&process) {
            warnings
                .push(format!("the contents of {launches} launched graphs are unknown, so their work is not counted"));
        }
        if let untimed @ 1.. = self.untimed_work {
            warnings.push(format!("{untimed} device records have no valid times, and are left out of every time"));
        }
        for (device, usage) in usages {
            self.devices.entry(device).or_default().usage = Some(usage);
        }
        let name = |id| process.names.get(id).to_owned();
        let failure = |((api, status), count)| Failure { name: name(api), status, count };
        let mut failures: Vec<_> = self.failures.into_iter().map(failure).collect();
        failures.sort_by_key(|failure| Reverse(failure.count));
        let mut ranges: Vec<_> = self.ranges.into_iter().map(|(id, row)| RangeRow { name: name(id), ..row }).collect();
        let weight = |row: &RangeRow| Reverse((row.host_ns, row.count));
        ranges.sort_by(|one, other| (weight(one), &one.name).cmp(&(weight(other), &other.name)));
        let wait = |(api, (spent, durations)): (_, (Spent, Durations))| WaitRow {
            name: name(api),
            count: spent.count,
            total_ns: spent.host_ns,
            spread: durations.spread(),
        };
        let mut waits: Vec<_> = self.waits.into_iter().map(wait).collect();
        waits.sort_by(|one, other| (other.total_ns, &one.name).cmp(&(one.total_ns, &other.name)));
        Summary {
            first_seen: self.first_seen,
            verdict: Vec::new(),
            findings: Vec::new(),
            origin: Nanos::default(),
            pageable_bytes: self.pageable_bytes,
            waits,
            steps: Vec::new(),
            part: Default::default(),
            gaps: Vec::new(),
            calls: self.calls,
            captured_calls: self.captured_calls,
            failures,
            kernels: kernel_rows(self.kernels, &process.names),
            copies: self.copies.into_values().collect(),
            ranges,
            devices: self.devices.into_iter().map(|(device, row)| DeviceRow { device, ..row }).collect(),
            peak_pinned_bytes: self.peak_pinned_bytes,
            warnings,
            process,
        }
    }
}

/// Several symbols can demangle to one name.
fn kernel_rows(kernels: FxHashMap<NameId, (Ran, Durations)>, names: &Names) -> Vec<KernelRow> {
    let mut by_name = BTreeMap::<String, (Ran, Durations)>::new();
    for (name, (ran, durations)) in kernels {
        let (sum, all) = by_name.entry(demangle(names.get(name)).into_owned()).or_default();
        all.merge(durations);
        add(&mut sum.count, ran.count);
        add(&mut sum.timed, ran.timed);
        ran.total_ns.into_iter().for_each(|ns| add_ns(&mut sum.total_ns, ns));
    }
    let mut rows: Vec<_> =
        by_name.into_iter().map(|(name, (ran, all))| KernelRow { name, ran, spread: all.spread() }).collect();
    rows.sort_by_key(|row| Reverse((row.ran.total_ns, row.ran.count)));
    rows
}
