//! Writes events as an `XSpace`, which XProf reads as a GPU profile.
//!
//! `/host:CPU` has a line for each thread, with its calls, ranges and changes of memory. `/device:GPU:N` has a line
//! for each stream. Times are on the wall clock, as a host's profiler expects them of its plugins.

use std::collections::{BTreeMap, HashMap};

use prost::{Message, Oneof};

use super::titles::{self, Titles};
use crate::event::*;

/// The id of the host's line for our notes. No thread has it.
const NOTES: u64 = 0;

/// Ranges must be whole. The result is empty if there are no events.
pub fn encode(process: &Process, events: &[Event]) -> Vec<u8> {
    let Some(start) = events.iter().map(|event| event.begin).min() else { return Vec::new() };
    let (mut host, mut devices) = (Plane::new(start), BTreeMap::new());
    let mut titles = Titles::new(&process.names);
    for Event { thread, begin, end, what } in events {
        let span = (*begin, *end);
        match what {
            What::Call(call) => {
                host.add(thread.0.into(), process.names.get(call.api), span, call_stats(call, &mut titles));
            }
            What::Range(range) => host.add(thread.0.into(), process.names.get(range.name), span, Vec::new()),
            What::Device(done) => {
                let stats = [details(done.work), Some(("correlation_id", Value::Unsigned(done.correlation.0)))];
                let plane = devices.entry(done.device).or_insert_with(|| Plane::new(start));
                plane.add(done.stream.0, titles.of(done.work), span, stats.into_iter().flatten().collect());
            }
            What::Memory(_) => {}
        }
    }
    add_memory(&mut host, events);
    // Hosts throw away their plugins' warnings, so these are events too.
    let warnings = titles::notes(process.simulated, process.dropped);
    warnings.iter().for_each(|note| host.add(NOTES, note, (start, process.last_seen), Vec::new()));

    let timestamp_ns = (start.0 as i64).wrapping_add(process.identity.wall_offset_ns);
    let thread = |_, id| (id as i64, if id == NOTES { "gputap".into() } else { format!("Thread {id}") });
    // A stream's handle is too large for a line's id, which XProf cuts to 32 bits.
    let stream = |number, handle| (number, format!("Stream #{number}({handle:#x})"));
    let mut planes = vec![host.finish(0, "/host:CPU".into(), timestamp_ns, thread)];
    for (Device(index), plane) in devices {
        planes.push(plane.finish(index.into(), format!("/device:GPU:{index}"), timestamp_ns, stream));
    }
    XSpace { planes, warnings }.encode_to_vec()
}

type Stat = (&'static str, Value);

fn call_stats(call: &Call, titles: &mut Titles) -> Vec<Stat> {
    let mut stats = vec![("correlation_id", Value::Unsigned(call.correlation.0))];
    stats.extend(call.device.map(|device| ("device_id", Value::Signed(device.0.into()))));
    stats.extend((call.status != 0).then(|| ("status", Value::Signed(call.status.into()))));
    if let Some(work) = titles::work_of(call.op) {
        stats.extend([("work", Value::Text(titles.of(work).into()))].into_iter().chain(details(work)));
    }
    stats
}

/// XProf counts an event as a kernel only if it has `kernel_details`.
fn details(work: Work) -> Option<Stat> {
    let (name, text) = match work {
        Work::Kernel(Kernel { grid: [x, y, z], block: [i, j, k], shared_bytes, .. }) => {
            ("kernel_details", format!("dynamic_shared:{shared_bytes} grid:{x},{y},{z} block:{i},{j},{k}"))
        }
        Work::Copy(transfer) => ("memcpy_details", format!("num_bytes:{}", transfer.bytes)),
        Work::Fill { bytes } => ("memset_details", format!("num_bytes:{bytes}")),
        Work::Graph(_) => return None,
    };
    Some((name, Value::Text(text)))
}

fn add_memory(host: &mut Plane, events: &[Event]) {
    let mut peaks = HashMap::new();
    for (event, change) in titles::memory_changes(events) {
        let peak = peaks.entry(change.device).or_insert(0);
        *peak = change.reserved.max(*peak);
        let numbers = [
            ("addr", change.address.0),
            ("requested_bytes", change.bytes.unsigned_abs()),
            ("allocation_bytes", change.bytes.unsigned_abs()),
            ("bytes_allocated", change.allocated),
            // XProf adds this to what is allocated.
            ("bytes_reserved", change.reserved.saturating_sub(change.allocated)),
            ("peak_bytes_in_use", *peak),
        ];
        let mut stats = Vec::from(numbers.map(|(name, number)| (name, Value::Signed(number as i64))));
        stats.push(("allocator_name", Value::Text(titles::owner(change.device))));
        let name = if change.bytes > 0 { "MemoryAllocation" } else { "MemoryDeallocation" };
        host.add(event.thread.0.into(), name, (event.begin, event.begin), stats);
    }
}

/// A plane in the making. It names its events and stats by number.
struct Plane {
    start: Nanos,
    lines: BTreeMap<u64, Vec<XEvent>>,
    event_names: Numbering,
    stat_names: Numbering,
}

impl Plane {
    fn new(start: Nanos) -> Self {
        Self { start, lines: BTreeMap::new(), event_names: Numbering::default(), stat_names: Numbering::default() }
    }

    fn add(&mut self, line: u64, name: &str, (begin, end): (Nanos, Nanos), stats: Vec<Stat>) {
        let picos = |ns: u64| i64::try_from(ns).unwrap_or(i64::MAX).saturating_mul(1000);
        let stat = |(name, value)| {
            // Kernels' long names and details come again and again.
            let value = if let Value::Text(text) = value { Value::Named(self.stat_names.id(&text)) } else { value };
            XStat { metadata_id: self.stat_names.id(name), value: Some(value) }
        };
        self.lines.entry(line).or_default().push(XEvent {
            metadata_id: self.event_names.id(name),
            offset_ps: Some(picos(begin.since(self.start))),
            duration_ps: picos(end.since(begin)),
            stats: stats.into_iter().map(stat).collect(),
        });
    }

    /// `label` gives a line's id and name from its position and its key.
    fn finish(self, id: i64, name: String, timestamp_ns: i64, label: impl Fn(i64, u64) -> (i64, String)) -> XPlane {
        let lines = (1..).zip(self.lines).map(|(position, (key, mut events))| {
            events.sort_by_key(|event| (event.offset_ps, -event.duration_ps));
            let (id, name) = label(position, key);
            XLine { id, name, timestamp_ns, events }
        });
        let (event_metadata, stat_metadata) = (self.event_names.finish(), self.stat_names.finish());
        XPlane { id, name, lines: lines.collect(), event_metadata, stat_metadata }
    }
}

#[derive(Default)]
struct Numbering(HashMap<String, i64>);

impl Numbering {
    fn id(&mut self, name: &str) -> i64 {
        let next = self.0.len() as i64 + 1;
        self.0.get(name).copied().unwrap_or_else(|| *self.0.entry(name.into()).or_insert(next))
    }

    fn finish(self) -> BTreeMap<i64, Metadata> {
        self.0.into_iter().map(|(name, id)| (id, Metadata { id, name })).collect()
    }
}

// The fields that we write of the messages in TensorFlow's xplane.proto.

#[derive(Clone, PartialEq, Message)]
struct XSpace {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<XPlane>,
    #[prost(string, repeated, tag = "3")]
    warnings: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
struct XPlane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<XLine>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, Metadata>,
}

/// An `XEventMetadata` or an `XStatMetadata`.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Clone, PartialEq, Message)]
struct XLine {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<XEvent>,
}

#[derive(Clone, PartialEq, Message)]
struct XEvent {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    /// It is one of a `oneof`, so 0 has to be written too.
    #[prost(int64, optional, tag = "2")]
    offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<XStat>,
}

#[derive(Clone, PartialEq, Message)]
struct XStat {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(oneof = "Value", tags = "3, 4, 5, 7")]
    value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Value {
    #[prost(uint64, tag = "3")]
    Unsigned(u64),
    #[prost(int64, tag = "4")]
    Signed(i64),
    #[prost(string, tag = "5")]
    Text(String),
    /// The text that is the name of this stat.
    #[prost(int64, tag = "7")]
    Named(i64),
}
