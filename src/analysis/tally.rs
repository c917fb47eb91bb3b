//! The counts, sums and peaks that need no order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::ranges::is_named_by_program;
use super::summary::*;
use super::timeline::Timelines;
use super::{Timed, add_ns};
use crate::event::*;
use crate::import::Counting;

#[derive(Default)]
pub struct Tally {
    counting: Counting,
    first_seen: Option<Nanos>,
    calls: Classes<Spent>,
    captured_calls: u64,
    failures: BTreeMap<(NameId, i32), u64>,
    kernels: FxHashMap<NameId, Ran>,
    copies: BTreeMap<Direction, CopyRow>,
    /// The launches of each graph, which are multiplied out at the end.
    graphs: FxHashMap<(GraphId, Option<Device>), u64>,
    ranges: FxHashMap<NameId, RangeRow>,
    devices: BTreeMap<Device, DeviceRow>,
    peak_pinned_bytes: Option<u64>,
    untimed_work: u64,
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
            Op::Other => (None, None),
        };
        if !call.continues {
            if let Some(class) = class {
                class.count += 1;
                add(&mut class.host_ns, host_ns);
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
                add(&mut self.kernels.entry(kernel.name).or_default().count, times);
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
                row.peak_allocated_bytes = row.peak_allocated_bytes.max(Some(change.allocated));
                row.peak_reserved_bytes = row.peak_reserved_bytes.max(Some(change.reserved));
            }
            None => self.peak_pinned_bytes = self.peak_pinned_bytes.max(Some(change.reserved.max(change.allocated))),
        }
    }

    /// `launched` is the kernel that the work's call named, if any. The time goes where that call was counted.
    #[inline]
    pub fn add_time(&mut self, timed: &Timed, launched: NameId) {
        match timed.work.work {
            Work::Kernel(kernel) => {
                let by_call = self.counting == Counting::Calls && launched != NameId::NONE;
                let name = if by_call { launched } else { kernel.name };
                self.kernels.entry(name).or_default().add_time(timed.duration_ns());
            }
            Work::Copy(transfer) => {
                let row = self.copy_row(transfer);
                row.ran.add_time(timed.duration_ns());
                add(&mut row.timed_bytes, transfer.bytes);
            }
            Work::Fill { .. } | Work::Graph(_) => {}
        }
    }

    pub fn add_range_time(&mut self, name: NameId, device_ns: u64) {
        add_ns(&mut self.ranges.entry(name).or_default().device_ns, device_ns);
    }

    /// Counts what the launched graphs held, and returns the number of launches whose graph is unknown.
    fn count_graphs(&mut self, process: &Process) -> u64 {
        let mut unknown = 0;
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
        unknown
    }

    pub fn finish(mut self, process: Process, timelines: Timelines) -> Summary {
        let mut warnings = process.warnings.clone();
        if let launches @ 1.. = self.count_graphs(&process) {
            warnings
                .push(format!("the contents of {launches} launched graphs are unknown, so their work is not counted"));
        }
        if let untimed @ 1.. = self.untimed_work {
            warnings.push(format!("{untimed} device records have no valid times, and are left out of every time"));
        }
        for (device, usage) in timelines.finish() {
            self.devices.entry(device).or_default().usage = Some(usage);
        }
        let name = |id| process.names.get(id).to_owned();
        let failure = |((api, status), count)| Failure { name: name(api), status, count };
        let mut failures: Vec<_> = self.failures.into_iter().map(failure).collect();
        failures.sort_by_key(|failure| Reverse(failure.count));
        let mut ranges: Vec<_> = self.ranges.into_iter().map(|(id, row)| RangeRow { name: name(id), ..row }).collect();
        let weight = |row: &RangeRow| Reverse((row.host_ns, row.count));
        ranges.sort_by(|one, other| (weight(one), &one.name).cmp(&(weight(other), &other.name)));
        Summary {
            first_seen: self.first_seen,
            verdict: Vec::new(),
            findings: Vec::new(),
            waits: Vec::new(),
            steps: Vec::new(),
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
fn kernel_rows(kernels: FxHashMap<NameId, Ran>, names: &Names) -> Vec<KernelRow> {
    let mut by_name = BTreeMap::<String, Ran>::new();
    for (name, ran) in kernels {
        let sum = by_name.entry(demangle(names.get(name)).into_owned()).or_default();
        add(&mut sum.count, ran.count);
        add(&mut sum.timed, ran.timed);
        ran.total_ns.into_iter().for_each(|ns| add_ns(&mut sum.total_ns, ns));
    }
    let mut rows: Vec<_> =
        by_name.into_iter().map(|(name, ran)| KernelRow { name, ran, spread: Spread::default() }).collect();
    rows.sort_by_key(|row| Reverse((row.ran.total_ns, row.ran.count)));
    rows
}
