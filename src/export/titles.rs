//! What TensorFlow's two formats call events, in the words of its own GPU tracer where it has any.

use std::collections::HashMap;

use crate::event::*;

/// Protobuf's parsers refuse a message of 2 GiB, which long kernel names can reach. Half is left for other profilers.
pub const MAX_BYTES: usize = 1 << 30;

/// Those of one process.
#[derive(Default)]
pub struct Titles {
    demangled: HashMap<NameId, String>,
}

impl Titles {
    pub fn of(&mut self, names: &Names, work: Work) -> &str {
        match work {
            Work::Kernel(Kernel { name, .. }) => {
                self.demangled.entry(name).or_insert_with(|| demangle(names.get(name)).into())
            }
            Work::Copy(Transfer { direction, .. }) => match direction {
                Direction::HostToDevice => "MemcpyH2D",
                Direction::DeviceToHost => "MemcpyD2H",
                Direction::DeviceToDevice => "MemcpyD2D",
                Direction::Peer => "MemcpyP2P",
                Direction::HostToHost => "MemcpyH2H",
                Direction::Unknown => "MemcpyOther",
            },
            Work::Fill { .. } => "Memset",
            Work::Graph(_) => "Graph",
        }
    }
}

/// What a call asks a device to run.
pub fn work_of(op: Op) -> Option<Work> {
    match op {
        Op::Launch(kernel) => Some(Work::Kernel(kernel)),
        Op::GraphLaunch(graph) => Some(Work::Graph(graph)),
        Op::Copy(transfer) => Some(Work::Copy(transfer)),
        Op::Fill { bytes } => Some(Work::Fill { bytes }),
        Op::Wait(_) | Op::Alloc { .. } | Op::Free { .. } | Op::Collective(_) | Op::Other => None,
    }
}

pub enum Fact {
    Number(u64),
    Text(String),
}

/// What every timeline says of a collective.
pub fn collective(process: &Process, it: &Collective) -> Vec<(&'static str, Fact)> {
    let communicator = process.communicators.get(&it.communicator);
    let (number, text) =
        (|number: Option<u64>| number.map(Fact::Number), |text: Option<&str>| Some(Fact::Text(text?.into())));
    let facts = [
        ("collective", text(Some(it.kind.word()))),
        ("communicator", communicator.and_then(Communicator::key_text).map(Fact::Text)),
        ("ranks", number(communicator.map(|known| known.size.into()).filter(|&size| size != 0))),
        ("sequence", number(Some(it.sequence).filter(|&sequence| sequence != 0))),
        ("elements", number(Some(it.count).filter(|_| !it.kind.is_on_hosts()))),
        ("type", text(it.type_name())),
        ("bytes", number(it.bytes())),
        ("reduction", text(it.reduction_name())),
        (if it.kind.is_point_to_point() { "peer" } else { "root" }, number(it.peer.try_into().ok())),
    ];
    facts.into_iter().filter_map(|(key, fact)| Some((key, fact?))).collect()
}

/// Whose totals a change of memory belongs to.
pub fn owner(device: Option<Device>) -> String {
    device.map_or("host".into(), |Device(index)| format!("GPU_{index}"))
}

/// What a reader of the profile has to know.
pub fn notes(process: &Process, dropped: u64) -> Vec<String> {
    let simulated = process.simulated.then(|| "simulated: no time here is a real device's".to_owned());
    let dropped =
        (dropped > 0).then(|| format!("{dropped} events dropped: profile for less time, or raise max_events"));
    simulated.into_iter().chain(dropped).chain(process.warnings.iter().cloned()).collect()
}

/// The changes of memory in the order of their totals. Threads deliver them in any order.
pub fn memory_changes(events: &[Event]) -> Vec<(&Event, &MemoryChange)> {
    let change =
        |event| if let &Event { what: What::Memory(ref change), .. } = event { Some((event, change)) } else { None };
    let mut changes: Vec<_> = events.iter().filter_map(change).collect();
    changes.sort_by_key(|(event, _)| event.begin);
    changes
}
