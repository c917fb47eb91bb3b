//! The carry block, which follows the definitions in a trimmed file: what is still true of the events that were cut.
//! The tags are part of the format.

use std::collections::BTreeMap;

use prost::Message;

use super::status::{Totals, Words};
use crate::event::{Event, NameId, Op, What, Work};

/// No table of names is this long, so a larger id is damage, and must not size a table.
const MAX_NAME_IDS: usize = 1 << 22;

#[derive(Clone, PartialEq, Message)]
pub struct Carry {
    /// The file holds every event that ended later than this.
    #[prost(uint64, tag = "1")]
    pub since: u64,
    #[prost(message, required, tag = "2")]
    pub totals: Totals,
    #[prost(message, repeated, tag = "3")]
    pub kernels: Vec<KernelSum>,
    /// The launches of each graph. Their kernels are not in the counts of `kernels`.
    #[prost(btree_map = "uint32, uint64", tag = "4")]
    pub graphs: BTreeMap<u32, u64>,
    /// How far each lane had been written, as in a [batch](super::batch).
    #[prost(btree_map = "uint64, uint64", tag = "5")]
    pub positions: BTreeMap<u64, u64>,
    /// How many of the events that the file counts as dropped or lost are from before it.
    #[prost(uint64, tag = "6")]
    pub dropped: u64,
    /// Labels, and the opening edges of ranges that are still open. An edge's time is moved up to the window.
    #[prost(message, repeated, tag = "7")]
    pub records: Vec<Words>,
    /// The live allocations, and the frees of the last moment, whose allocations may still be to come.
    #[prost(message, repeated, tag = "8")]
    pub held: Vec<Held>,
    /// The opening edges of the ranges that `held` refers to.
    #[prost(message, repeated, tag = "9")]
    pub owners: Vec<Words>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct KernelSum {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    #[prost(uint64, tag = "2")]
    pub launches: u64,
    /// How many of its runs have device times, and their sum.
    #[prost(uint64, tag = "3")]
    pub timed: u64,
    #[prost(uint64, tag = "4")]
    pub total_ns: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Held {
    /// Its memory record.
    #[prost(uint64, repeated, tag = "1")]
    pub words: Vec<u64>,
    /// Places in `owners`, counted from 1, or 0: the innermost named range, and the outermost operator.
    #[prost(uint32, tag = "2")]
    pub range: u32,
    #[prost(uint32, tag = "3")]
    pub operator: u32,
}

/// Counts and times for each kernel and graph.
#[derive(Default)]
pub struct Kernels {
    /// By the id of the name.
    sums: Vec<KernelSum>,
    pub graphs: BTreeMap<u32, u64>,
}

impl Kernels {
    #[inline]
    pub fn add(&mut self, event: &Event) {
        let none = KernelSum::default();
        match event.what {
            What::Call(call) if call.took_effect() => match call.op {
                Op::Launch(kernel) => self.merge(kernel.name, KernelSum { launches: 1, ..none }),
                Op::GraphLaunch(graph) => {
                    let launches = self.graphs.entry(graph.0).or_default();
                    *launches = launches.saturating_add(1);
                }
                _ => {}
            },
            What::Device(done) => {
                if let Work::Kernel(kernel) = done.work {
                    self.merge(kernel.name, KernelSum { timed: 1, total_ns: event.end.since(event.begin), ..none });
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn merge(&mut self, name: NameId, more: KernelSum) {
        let index = name.0 as usize;
        if (self.sums.len()..MAX_NAME_IDS).contains(&index) {
            self.sums.resize(index + 1, KernelSum::default());
        }
        if let Some(sum) = self.sums.get_mut(index) {
            sum.name = name.0;
            sum.launches = sum.launches.saturating_add(more.launches);
            sum.timed = sum.timed.saturating_add(more.timed);
            sum.total_ns = sum.total_ns.saturating_add(more.total_ns);
        }
    }

    pub fn sums(&self) -> impl Iterator<Item = KernelSum> {
        self.sums.iter().copied().filter(|sum| sum.launches > 0 || sum.timed > 0)
    }
}
