//! What events refer to: names, graphs, devices. They are kept whether or not anything records, so that a recording
//! which starts late, or in a forked child, has them all.

use std::collections::{HashMap, HashSet};
use std::sync::MutexGuard;

use once_cell::unsync::Lazy;
use prost::Message;

use crate::event::{Binary, Graph, GraphId, NameId, Names, StackId};
use crate::format::meta::{self, Defined, Definition, Definitions};
use crate::format::record::transfer_words;
use crate::os::fork::ForkMutex;

/// Longer names are cut. The longest real ones, CUTLASS's, are a few kilobytes.
pub const MAX_NAME_BYTES: usize = 64 << 10;

/// A recursive program has no end of stacks. This many take some 20 MB at the default depth.
const MAX_STACKS: usize = 1 << 14;

#[derive(Default)]
pub struct Table {
    names: Names,
    graphs: Vec<Graph>,
    graph_ids: HashMap<Graph, GraphId>,
    stacks: HashMap<Vec<u64>, StackId>,
    binaries: HashMap<Binary, u32>,
    others: HashSet<Vec<u8>>,
    log: Vec<u8>,
    /// What every status block repeats.
    timing: Option<meta::Timing>,
    simulated: bool,
}

pub(super) static TABLE: ForkMutex<Lazy<Table>> =
    ForkMutex::new(Lazy::new(|| crate::os::thread::uncancelled(Table::default)));

fn table() -> MutexGuard<'static, Lazy<Table>> {
    TABLE.lock()
}

fn encode(defined: Defined) -> Vec<u8> {
    Definitions { list: vec![Definition { defined: Some(defined) }], end: 0 }.encode_to_vec()
}

impl Table {
    fn append(&mut self, encoded: &[u8]) {
        self.log.extend(encoded);
        self.mirror();
    }

    fn mirror(&self) {
        if let Some(recording) = super::current()
            && !recording.ring().mirror_definitions(&self.log)
        {
            recording.wake_writer();
        }
    }
}

pub fn name(text: &str) -> NameId {
    let text = &text[..(0..=MAX_NAME_BYTES.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)];
    let mut table = table();
    table.names.find(text).unwrap_or_else(|| {
        let id = table.names.intern(text);
        table.append(&encode(Defined::Name(meta::Name { id: id.0, text: text.into() })));
        id
    })
}

pub fn text(name: NameId) -> String {
    table().names.get(name).into()
}

pub fn graph(graph: &Graph) -> GraphId {
    let mut table = table();
    table.graph_ids.get(graph).copied().unwrap_or_else(|| {
        table.graphs.push(graph.clone());
        let id = GraphId(table.graphs.len() as u32);
        table.graph_ids.insert(graph.clone(), id);
        table.append(&encode(Defined::Graph(meta::Graph {
            id: id.0,
            kernels: graph.kernels.iter().map(|name| name.0).collect(),
            copies: graph.copies.iter().copied().flat_map(transfer_words).collect(),
            fills: graph.fills.clone(),
        })));
        id
    })
}

/// Past [`MAX_STACKS`], a new stack gets no id.
pub(super) fn stack(frames: Vec<u64>) -> StackId {
    let mut table = table();
    table.stacks.get(&frames).copied().unwrap_or_else(|| {
        if table.stacks.len() == MAX_STACKS {
            return StackId::NONE;
        }
        let id = StackId(table.stacks.len() as u32 + 1);
        table.stacks.insert(frames.clone(), id);
        table.append(&encode(Defined::Stack(meta::Stack { id: id.0, frames })));
        id
    })
}

pub(super) fn binary(binary: Binary) -> u32 {
    let mut table = table();
    table.binaries.get(&binary).copied().unwrap_or_else(|| {
        let id = table.binaries.len() as u32 + 1;
        table.binaries.insert(binary.clone(), id);
        table.append(&encode(Defined::Binary(meta::NumberedBinary { id, binary })));
        id
    })
}

/// Adds anything that has no id, unless it is there already. Returns whether it was new.
pub fn define(defined: Defined) -> bool {
    let (encoded, mut table) = (encode(defined.clone()), table());
    match defined {
        Defined::Timing(timing) => table.timing = Some(timing),
        Defined::Driver(driver) => table.simulated |= driver.simulated,
        _ => {}
    }
    let new = table.others.insert(encoded.clone());
    if new {
        table.append(&encoded);
    }
    new
}

/// The latest change of device timing, and whether the driver is the simulator.
pub(super) fn timing_and_simulation() -> (Option<meta::Timing>, bool) {
    let table = table();
    (table.timing.clone(), table.simulated)
}

/// The names and graphs so far.
pub fn snapshot() -> (Names, HashMap<GraphId, Graph>) {
    let table = table();
    (table.names.clone(), (1..).map(GraphId).zip(table.graphs.iter().cloned()).collect())
}

/// Brings the ring's copy up to date.
pub(super) fn mirror() {
    table().mirror();
}

/// The log past `offset`, cut at a definition's end once it is `limit` bytes long.
pub(super) fn log_from(offset: usize, limit: usize) -> Vec<u8> {
    let table = table();
    let all = &table.log[offset..];
    let mut rest = all;
    while all.len() - rest.len() < limit && !rest.is_empty() {
        // Each is a one-byte tag, a length and that many bytes.
        rest = &rest[1..];
        let length = prost::decode_length_delimiter(&mut rest).unwrap_or(rest.len());
        rest = &rest[length..];
    }
    all[..all.len() - rest.len()].to_vec()
}
