//! What events refer to: names, graphs, devices. They are kept whether or not anything records, so that a recording
//! which starts late, or in a forked child, has them all.

use std::collections::{HashMap, HashSet};
use std::sync::MutexGuard;

use once_cell::unsync::Lazy;

use super::log::{Log, encode};
use crate::event::{Binary, Graph, GraphId, NameId, Names, Nanos, StackId};
use crate::format::meta::{self, Defined};
use crate::format::record::transfer_words;
use crate::os::fork::ForkMutex;

/// Longer names are cut. The longest real ones, CUTLASS's, are a few kilobytes.
pub const MAX_NAME_BYTES: usize = 64 << 10;

/// A recursive program has no end of stacks. This many take some 20 MB at the default depth.
const MAX_STACKS: usize = 1 << 14;

/// Under `--keep`, the memory that each of these kinds may take. Every trimmed file begins with them all.
const ROOM_BYTES: usize = 8 << 20;
/// What an entry takes in the tables, beside its contents.
const ENTRY_BYTES: usize = 96;
const NO_ROOM: &str = "(too many names)";

/// The kinds of definition that a program can go on making for weeks.
#[derive(Clone, Copy)]
enum Kind {
    Name,
    Graph,
    Binary,
}

#[derive(Default)]
pub struct Table {
    names: Names,
    graphs: Vec<Graph>,
    graph_ids: HashMap<Graph, GraphId>,
    stacks: HashMap<Vec<u64>, StackId>,
    binaries: HashMap<Binary, u32>,
    others: HashSet<Vec<u8>>,
    log: Log,
    is_limited: bool,
    /// The memory that each [`Kind`] takes.
    taken: [usize; 3],
    /// What every status block repeats.
    timing: Option<meta::Timing>,
    simulated: bool,
}

pub(super) static TABLE: ForkMutex<Lazy<Table>> =
    ForkMutex::new(Lazy::new(|| crate::os::thread::uncancelled(Table::default)));

fn table() -> MutexGuard<'static, Lazy<Table>> {
    TABLE.lock()
}

impl Table {
    fn append(&mut self, encoded: &[u8]) {
        self.log.bytes.extend(encoded);
        self.mirror();
    }

    fn append_once(&mut self, encoded: Vec<u8>) -> bool {
        let is_new = !self.others.contains(&encoded);
        if is_new {
            self.append(&encoded);
            self.others.insert(encoded);
        }
        is_new
    }

    /// Whether there is room for one more. The trace is told when there is none.
    fn admit(&mut self, kind: Kind, bytes: usize) -> bool {
        let taken = &mut self.taken[kind as usize];
        if *taken < ROOM_BYTES || !self.is_limited {
            *taken += bytes + ENTRY_BYTES;
            return true;
        }
        let lack = match kind {
            Kind::Name => "names than --keep holds, so the later ones show as \"(too many names)\"",
            Kind::Graph => "different graphs than --keep holds, so the contents of the later ones are unknown",
            Kind::Binary => "libraries in its stacks than --keep holds, so frames in the later ones show as addresses",
        };
        self.append_once(encode(Defined::Note(format!("the program has more {lack}"))));
        false
    }

    fn name(&mut self, text: &str) -> NameId {
        self.names.find(text).unwrap_or_else(|| {
            if text != NO_ROOM && !self.admit(Kind::Name, 2 * text.len()) {
                return self.name(NO_ROOM);
            }
            let id = self.names.intern(text);
            self.append(&encode(Defined::Name(meta::Name { id: id.0, text: text.into() })));
            id
        })
    }

    fn mirror(&self) {
        if let Some(recording) = super::current()
            && !recording.ring().mirror_definitions(&self.log.bytes, self.log.start)
        {
            recording.wake_writer();
        }
    }
}

pub fn name(text: &str) -> NameId {
    let text = &text[..(0..=MAX_NAME_BYTES.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)];
    table().name(text)
}

pub fn text(name: NameId) -> String {
    table().names.get(name).into()
}

pub fn graph(graph: &Graph) -> GraphId {
    let mut table = table();
    table.graph_ids.get(graph).copied().unwrap_or_else(|| {
        let Graph { kernels, copies, fills } = graph;
        if !table
            .admit(Kind::Graph, 3 * (size_of_val(&kernels[..]) + size_of_val(&copies[..]) + size_of_val(&fills[..])))
        {
            return GraphId(0);
        }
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
        if !table.admit(Kind::Binary, 2 * binary.path.len()) {
            return 0;
        }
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
        Defined::Pause(_) | Defined::Communicator(_) => {}
        other => {
            table.simulated |= matches!(other, Defined::Driver(driver) if driver.simulated);
            return table.append_once(encoded);
        }
    }
    table.log.append_passing(&encoded);
    table.mirror();
    true
}

pub(super) fn end_communicator(id: u32, at: Nanos) {
    let mut table = table();
    if table.is_limited {
        table.log.end_communicator(id, at);
    }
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

/// A recording's offsets in the log count from 0. One that is trimmed has a limit on the table's size.
pub(super) fn begin_recording(is_trimmed: bool) {
    let mut table = table();
    (table.log.start, table.is_limited) = (0, is_trimmed);
}

/// The log past `offset`, cut at a definition's end once it is `limit` bytes long.
pub(super) fn log_from(offset: usize, limit: usize) -> Vec<u8> {
    table().log.from(offset, limit)
}

/// May forget what was over by `moment`, of the log up to `end`. Returns the offset at which the log now starts.
pub(super) fn forget(moment: Nanos, end: usize) -> usize {
    let mut table = table();
    table.log.forget(moment, end);
    table.log.start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_names_take_only_so_much_room_and_the_trace_is_told() {
        let mut table = Table { is_limited: true, ..Table::default() };
        let names: Vec<_> = (0..20_000).map(|number| table.name(&format!("{number:1000}"))).collect();
        assert!(table.log.bytes.len() < ROOM_BYTES && table.others.len() == 1);
        assert_eq!((table.names.get(names[19_999]), table.names.get(names[3000]).trim()), (NO_ROOM, "3000"));
        assert_eq!(table.name(&format!("{:1000}", 7)), names[7]);
    }
}
