//! Takes in a trimmed file's carry block, and carries its sums on through the events that follow.

use super::edge::WindowEdge;
use crate::event::*;
use crate::format::carry::{Carry, KernelSum, Kernels};
use crate::format::record::{self, Decoded, Naming};
use crate::format::status::DeviceTotals;
use crate::format::totals::Counter;

pub struct Carried {
    since: Nanos,
    dropped: u64,
    edge: WindowEdge,
    counter: Counter,
    kernels: Kernels,
}

fn device(totals: &DeviceTotals) -> Option<Device> {
    totals.device.map(|ordinal| Device(ordinal as u16))
}

impl Carried {
    pub fn new(carry: &Carry, names: &mut impl Naming) -> Self {
        let mut kernels = Kernels::default();
        kernels.graphs = carry.graphs.clone();
        carry.kernels.iter().for_each(|sum| kernels.merge(names.of_id(sum.name), *sum));
        let mut what = |words: &[u64]| match record::decode(words, names) {
            Decoded::Event(event) => Some((event.begin, event.what)),
            _ => None,
        };
        let name = |what| if let Some((_, What::Range(range))) = what { range.name } else { NameId::NONE };
        let owners: Vec<_> = carry.owners.iter().map(|owner| name(what(&owner.words))).collect();
        let owner = |place: u32| owners.get((place as usize).wrapping_sub(1)).copied().unwrap_or_default();
        let held = carry.held.iter().filter_map(|held| match what(&held.words)? {
            (at, What::Memory(change)) => {
                Some(Held { at, change, range: owner(held.range), operator: owner(held.operator) })
            }
            _ => None,
        });
        let (since, counter) = (Nanos(carry.since), Counter::continuing(carry.totals.clone()));
        let mut edge = WindowEdge::new(since);
        held.for_each(|held| edge.hold(held));
        carry.totals.devices.iter().for_each(|it| edge.set_totals(device(it), it.allocated_bytes, it.reserved_bytes));
        Self { since, dropped: carry.dropped, edge, counter, kernels }
    }

    /// Gives `visit` what this event adds to the window.
    #[inline]
    pub fn pass(&mut self, event: &Event, visit: impl FnMut(&Event)) {
        self.counter.add(event);
        self.kernels.add(event);
        self.edge.pass(event, visit);
    }

    pub fn finish(mut self, process: &Process, visit: impl FnMut(&Event)) -> Window {
        for (graph, launches) in std::mem::take(&mut self.kernels.graphs) {
            let names = process.graphs.get(&GraphId(graph)).into_iter().flat_map(|graph| &graph.kernels);
            names.for_each(|&name| self.kernels.merge(name, KernelSum { launches, ..KernelSum::default() }));
        }
        let totals = self.counter.totals();
        let sum = |part: fn(&DeviceTotals) -> u64| totals.devices.iter().map(part).fold(0, u64::saturating_add);
        let with_memory = totals.devices.iter().filter(|it| it.peak_reserved_bytes > 0);
        let peaks = with_memory.filter_map(|it| Some((device(it)?, it.peak_reserved_bytes)));
        let kernel = |sum: KernelSum| (NameId(sum.name), sum.launches.max(sum.timed), sum.timed, sum.total_ns);
        let whole_run = WholeRun {
            since: Nanos(totals.since),
            launches: sum(|it| it.launches),
            graph_launches: sum(|it| it.graph_launches),
            copies: sum(|it| it.copies),
            fills: sum(|it| it.fills),
            waits: sum(|it| it.waits),
            allocs: sum(|it| it.allocs),
            frees: sum(|it| it.frees),
            collectives: sum(|it| it.collectives),
            h2d_bytes: sum(|it| it.h2d_bytes),
            d2h_bytes: sum(|it| it.d2h_bytes),
            d2d_bytes: sum(|it| it.d2d_bytes),
            peaks: peaks.collect(),
            kernels: self.kernels.sums().map(kernel).collect(),
        };
        let (since, until) = (self.since, process.last_seen.max(self.since));
        Window { since, until, dropped_before: self.dropped, held: self.edge.finish(visit), whole_run }
    }
}
