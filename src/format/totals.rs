//! Adds events up into the totals of the status block.

use std::collections::VecDeque;

use super::status::{DeviceTotals, Totals};
use crate::event::*;

/// Device work comes out of order. It is joined with this many of the latest busy stretches.
const REMEMBERED_STRETCHES: usize = 4096;

pub struct Counter {
    totals: Totals,
    /// One for each of `totals.devices`.
    devices: Vec<Running>,
}

#[derive(Default)]
struct Running {
    /// Disjoint, and in order.
    busy: VecDeque<(Nanos, Nanos)>,
    memory_at: Nanos,
}

impl Counter {
    pub fn new(since: Nanos) -> Self {
        Self::continuing(Totals { since: since.0, ..Totals::default() })
    }

    pub fn continuing(totals: Totals) -> Self {
        Self { devices: totals.devices.iter().map(|_| Running::default()).collect(), totals }
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    #[inline]
    pub fn add(&mut self, event: &Event) {
        match event.what {
            What::Call(call) => {
                self.totals.last_call_at = self.totals.last_call_at.max(event.end.0);
                add_call(self.of(call.device).0, &call, event.end.since(event.begin));
            }
            What::Device(work) => {
                self.totals.last_work_at = self.totals.last_work_at.max(event.end.0);
                let (totals, running) = self.of(Some(work.device));
                add(totals.busy_ns.get_or_insert(0), running.cover(event.begin, event.end));
            }
            What::Memory(change) => {
                let (totals, running) = self.of(change.device);
                totals.peak_allocated_bytes = totals.peak_allocated_bytes.max(change.allocated);
                totals.peak_reserved_bytes = totals.peak_reserved_bytes.max(change.reserved);
                if event.begin >= running.memory_at {
                    running.memory_at = event.begin;
                    (totals.allocated_bytes, totals.reserved_bytes) = (change.allocated, change.reserved);
                }
            }
            What::Range(_) => {}
        }
    }

    #[inline]
    fn of(&mut self, device: Option<Device>) -> (&mut DeviceTotals, &mut Running) {
        let (device, all) = (device.map(|device| device.0.into()), &mut self.totals.devices);
        let index = all.binary_search_by_key(&device, |totals| totals.device).unwrap_or_else(|index| {
            all.insert(index, DeviceTotals { device, ..DeviceTotals::default() });
            self.devices.insert(index, Running::default());
            index
        });
        (&mut all[index], &mut self.devices[index])
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

#[inline]
fn add_call(totals: &mut DeviceTotals, call: &Call, duration_ns: u64) {
    let count = match call.op {
        Op::Launch(_) => &mut totals.launches,
        Op::GraphLaunch(_) => &mut totals.graph_launches,
        Op::Copy(_) => &mut totals.copies,
        Op::Fill { .. } => &mut totals.fills,
        Op::Wait(_) => &mut totals.waits,
        Op::Alloc { .. } => &mut totals.allocs,
        Op::Free { .. } => &mut totals.frees,
        Op::Collective(_) => &mut totals.collectives,
        Op::Other => return,
    };
    add(count, u64::from(!call.continues));
    match call.op {
        Op::Wait(_) => add(&mut totals.wait_ns, duration_ns),
        Op::Copy(Transfer { direction, bytes, .. }) if call.took_effect() => match direction {
            Direction::HostToDevice => add(&mut totals.h2d_bytes, bytes),
            Direction::DeviceToHost => add(&mut totals.d2h_bytes, bytes),
            Direction::DeviceToDevice | Direction::Peer => add(&mut totals.d2d_bytes, bytes),
            Direction::HostToHost | Direction::Unknown => {}
        },
        _ => {}
    }
}

impl Running {
    /// Adds a busy stretch, and returns how much of it is new.
    fn cover(&mut self, mut begin: Nanos, mut end: Nanos) -> u64 {
        let first = self.busy.partition_point(|stretch| stretch.1 < begin);
        let last = self.busy.partition_point(|stretch| stretch.0 <= end).max(first);
        let mut covered = 0;
        for (from, to) in self.busy.drain(first..last) {
            covered += to.since(from);
            (begin, end) = (begin.min(from), end.max(to));
        }
        self.busy.insert(first, (begin, end.max(begin)));
        if self.busy.len() > REMEMBERED_STRETCHES {
            self.busy.pop_front();
        }
        end.since(begin).saturating_sub(covered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_is_the_union_in_whatever_order_work_comes() {
        for seed in 0..200 {
            let (mut rng, mut running, mut busy) = (fastrand::Rng::with_seed(seed), Running::default(), [false; 600]);
            let mut sum = 0;
            for _ in 0..rng.usize(1..60) {
                let (begin, length) = (rng.usize(..500), rng.usize(..40));
                busy[begin..begin + length].fill(true);
                sum += running.cover(Nanos(begin as u64), Nanos((begin + length) as u64));
            }
            assert_eq!(sum, busy.iter().filter(|&&busy| busy).count() as u64, "seed {seed}");
        }
    }
}
