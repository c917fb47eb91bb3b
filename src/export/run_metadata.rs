//! Writes events as the step stats of TensorFlow's `RunMetadata`, laid out for its `Timeline`.
//!
//! | Device | Nodes |
//! |---|---|
//! | `/host:CPU` | Calls and ranges |
//! | `/device:GPU:N/stream:S` | What the device ran. Kernels are also under `stream:all`, and the rest under `memcpy` |
//! | `/device:GPU:N/memory`, `/host:CPU/memory` | Each allocation, for as long as it lived |
//! | `/gputap` | What a reader has to know: that the driver was simulated, or that events were dropped |

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use super::titles::{self, MAX_BYTES, Titles};
use crate::event::*;

/// Ranges must be whole. The result is empty if there is nothing to tell.
pub fn encode(process: &Process, events: &[Event]) -> Vec<u8> {
    encode_within(process, events, MAX_BYTES)
}

fn encode_within(process: &Process, events: &[Event], room: usize) -> Vec<u8> {
    let titles = Titles::default();
    let mut writer = Writer { process, devices: BTreeMap::new(), titles, room, dropped: process.dropped };
    writer.memory(&titles::memory_changes(events));
    for event in events {
        match &event.what {
            What::Call(call) => writer.call(event, call),
            What::Device(work) => writer.device_work(event, work),
            What::Range(range) => writer.range(event, range),
            What::Memory(_) => {}
        }
    }
    if let Some(first) = events.iter().map(|event| event.begin).min() {
        writer.notes(first);
    }
    let dev_stats: Vec<_> = (writer.devices.into_iter())
        .map(|(device, mut node_stats)| {
            // The Timeline stacks nodes in the order in which they come.
            node_stats.sort_by_key(|node| (node.all_start_nanos, -node.all_end_rel_nanos));
            DeviceStepStats { device, node_stats }
        })
        .collect();
    RunMetadata { step_stats: (!dev_stats.is_empty()).then_some(StepStats { dev_stats }) }.encode_to_vec()
}

struct Writer<'a> {
    process: &'a Process,
    devices: BTreeMap<String, Vec<NodeExecStats>>,
    titles: Titles,
    /// The bytes that are left.
    room: usize,
    dropped: u64,
}

const HOST: &str = "/host:CPU";

/// The Timeline reads `name = title(detail, detail)`, on one line.
fn host_label(name: &str, title: &str, details: &[String]) -> String {
    format!("{name} = {title}({})", details.join(", ")).replace('\n', " ")
}

impl Writer<'_> {
    /// Shows an event under each of these devices, or drops it.
    fn add(&mut self, devices: &[&str], node: NodeExecStats) {
        let Some(room) = self.room.checked_sub(devices.len() * node.encoded_len()) else { return self.dropped += 1 };
        self.room = room;
        for (device, node) in devices.iter().zip(std::iter::repeat_n(node, devices.len())) {
            self.devices.entry((*device).into()).or_default().push(node);
        }
    }

    fn wall_ns(&self, moment: Nanos) -> i64 {
        (moment.0 as i64).wrapping_add(self.process.identity.wall_offset_ns)
    }

    fn node(&self, name: String, timeline_label: String, thread: Thread, begin: Nanos, end: Nanos) -> NodeExecStats {
        let (start, length) = (self.wall_ns(begin), end.since(begin).min(i64::MAX as u64) as i64);
        let length_micros = start.saturating_add(length) / 1000 - start / 1000;
        NodeExecStats {
            node_name: name,
            timeline_label,
            thread_id: thread.0,
            all_start_micros: start / 1000,
            op_end_rel_micros: length_micros,
            all_end_rel_micros: length_micros,
            all_start_nanos: start,
            op_end_rel_nanos: length,
            all_end_rel_nanos: length,
            ..NodeExecStats::default()
        }
    }

    /// The name and the details of a piece of work.
    fn describe(&mut self, work: Work) -> (String, Vec<String>) {
        let details = match work {
            // A runtime's report of device work has no shape.
            Work::Kernel(Kernel { grid: [0, 0, 0], .. }) => Vec::new(),
            Work::Kernel(Kernel { grid, block, shared_bytes, .. }) => {
                let dims = |label, [x, y, z]: [u32; 3]| format!("{label}={x}x{y}x{z}");
                vec![dims("grid", grid), dims("block", block), format!("shared_bytes={shared_bytes}")]
            }
            Work::Copy(Transfer { bytes, .. }) | Work::Fill { bytes } => vec![format!("bytes={bytes}")],
            Work::Graph(id) => {
                let counts = self.process.graphs.get(&id).into_iter().flat_map(|Graph { kernels, copies, fills }| {
                    [("kernels", kernels.len()), ("copies", copies.len()), ("fills", fills.len())]
                });
                counts.map(|(label, count)| format!("{label}={count}")).collect()
            }
        };
        (self.titles.of(&self.process.names, work).into(), details)
    }

    fn call(&mut self, event: &Event, call: &Call) {
        let api = self.process.names.get(call.api);
        let (name, mut details) = match (titles::work_of(call.op), call.op) {
            (Some(work), _) => self.describe(work),
            (_, Op::Wait(target)) => (format!("WaitFor{target:?}"), Vec::new()),
            (_, Op::Alloc { bytes, .. }) => ("Allocate".into(), vec![format!("bytes={bytes}")]),
            (_, Op::Free { .. }) => ("Free".into(), Vec::new()),
            _ => (api.into(), Vec::new()),
        };
        details.extend(call.device.map(|device| format!("device={}", device.0)));
        details.extend([format!("stream={}", call.stream.0), format!("correlation_id={}", call.correlation.0)]);
        details.extend((call.status != 0).then(|| format!("status={}", call.status)));
        let label = host_label("call", api, &details);
        self.add(&[HOST], self.node(name, label, event.thread, event.begin, event.end));
    }

    fn range(&mut self, event: &Event, range: &Range) {
        let name = self.process.names.get(range.name);
        let label = host_label(&format!("{:?}Range", range.kind), name, &[]);
        self.add(&[HOST], self.node(name.into(), label, event.thread, event.begin, event.end));
    }

    fn device_work(&mut self, event: &Event, done: &DeviceWork) {
        let (name, mut details) = self.describe(done.work);
        details.push(format!("correlation_id={}", done.correlation.0));
        // The Timeline reads `@@name:title#` here, and without it would cut a kernel's name at its first `::`.
        let title = name.replace("::", ".").replace([':', '#'], " ");
        let label = format!("{} @@work:{title}#", details.join(", "));
        let node = self.node(name, label, Thread(0), event.begin, event.end);
        let summary = if matches!(done.work, Work::Kernel(_) | Work::Graph(_)) { "stream:all" } else { "memcpy" };
        let device = format!("/device:GPU:{}", done.device.0);
        self.add(&[&format!("{device}/{summary}"), &format!("{device}/stream:{}", done.stream.0)], node);
    }

    /// The Timeline draws memory only from outputs, each from its node's start to its end, so a node is a lifetime.
    fn memory(&mut self, changes: &[(&Event, &MemoryChange)]) {
        let mut live = HashMap::new();
        let mut lifetimes: Vec<Vec<(&Event, &MemoryChange)>> = Vec::new();
        for &(event, change) in changes {
            let key = (change.device, change.kind, change.address);
            if change.bytes > 0 {
                live.insert(key, lifetimes.len());
            } else if let Some(index) = live.remove(&key) {
                lifetimes[index].push((event, change));
                continue;
            }
            lifetimes.push(vec![(event, change)]);
        }
        for (id, lifetime) in (1..).zip(lifetimes) {
            self.lifetime(id, &lifetime);
        }
    }

    /// An allocation, its free, or both.
    fn lifetime(&mut self, allocation_id: i64, changes: &[(&Event, &MemoryChange)]) {
        let ((event, first), (last_event, last)) = (changes[0], changes[changes.len() - 1]);
        let device = first.device.map_or(HOST.into(), |Device(index)| format!("/device:GPU:{index}")) + "/memory";
        let owner = titles::owner(first.device);
        let allocator_name = match first.kind {
            MemoryKind::Segment => owner + "_segments",
            MemoryKind::Block => owner + "_blocks",
            _ => owner + "_driver",
        };
        // Outputs are told apart by their nodes' names.
        let name = format!("{} {allocation_id}", if first.bytes > 0 { "allocation" } else { "free" });
        let details = [
            format!("bytes={}", first.bytes),
            format!("address={:#x}", first.address.0),
            format!("total_allocated={}", first.allocated),
            format!("total_reserved={}", first.reserved),
        ];
        let label = host_label(&name, &format!("{:?}Memory", first.kind), &details);
        let end = if last.bytes > 0 { self.process.last_seen } else { last_event.begin };
        let mut node = self.node(name, label, event.thread, event.begin, end);
        let record = |(event, change): &(&Event, &MemoryChange)| AllocationRecord {
            alloc_micros: self.wall_ns(event.begin) / 1000,
            alloc_bytes: change.bytes,
        };
        node.memory.push(AllocatorMemoryUsed {
            allocator_name: allocator_name.clone(),
            total_bytes: first.bytes.max(0),
            peak_bytes: first.bytes.max(0),
            live_bytes: last.bytes.max(0),
            allocator_bytes_in_use: (if first.kind == MemoryKind::Block { first.allocated } else { first.reserved })
                as i64,
            allocation_records: changes.iter().map(record).collect(),
        });
        if first.bytes > 0 {
            let (requested_bytes, allocated_bytes, ptr) = (first.bytes, first.bytes, first.address.0);
            let allocation_description =
                AllocationDescription { requested_bytes, allocated_bytes, allocator_name, allocation_id, ptr };
            node.output.push(NodeOutput { tensor_description: TensorDescription { allocation_description } });
        }
        self.add(&[&device], node);
    }

    fn notes(&mut self, first: Nanos) {
        self.room = usize::MAX;
        for note in titles::notes(self.process, self.dropped) {
            let label = host_label("note", &note, &[]);
            self.add(&["/gputap"], self.node(note, label, Thread(0), first, self.process.last_seen));
        }
    }
}

// The fields that we write of the messages in TensorFlow's config.proto and step_stats.proto.

#[derive(Clone, PartialEq, Message)]
struct RunMetadata {
    #[prost(message, optional, tag = "1")]
    step_stats: Option<StepStats>,
}

#[derive(Clone, PartialEq, Message)]
struct StepStats {
    #[prost(message, repeated, tag = "1")]
    dev_stats: Vec<DeviceStepStats>,
}

#[derive(Clone, PartialEq, Message)]
struct DeviceStepStats {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(message, repeated, tag = "2")]
    node_stats: Vec<NodeExecStats>,
}

#[derive(Clone, PartialEq, Message)]
struct NodeExecStats {
    #[prost(string, tag = "1")]
    node_name: String,
    #[prost(int64, tag = "2")]
    all_start_micros: i64,
    #[prost(int64, tag = "4")]
    op_end_rel_micros: i64,
    #[prost(int64, tag = "5")]
    all_end_rel_micros: i64,
    #[prost(message, repeated, tag = "6")]
    memory: Vec<AllocatorMemoryUsed>,
    #[prost(message, repeated, tag = "7")]
    output: Vec<NodeOutput>,
    #[prost(string, tag = "8")]
    timeline_label: String,
    #[prost(uint32, tag = "10")]
    thread_id: u32,
    #[prost(int64, tag = "13")]
    all_start_nanos: i64,
    #[prost(int64, tag = "15")]
    op_end_rel_nanos: i64,
    #[prost(int64, tag = "16")]
    all_end_rel_nanos: i64,
}

#[derive(Clone, PartialEq, Message)]
struct AllocatorMemoryUsed {
    #[prost(string, tag = "1")]
    allocator_name: String,
    #[prost(int64, tag = "2")]
    total_bytes: i64,
    #[prost(int64, tag = "3")]
    peak_bytes: i64,
    #[prost(int64, tag = "4")]
    live_bytes: i64,
    #[prost(int64, tag = "5")]
    allocator_bytes_in_use: i64,
    #[prost(message, repeated, tag = "6")]
    allocation_records: Vec<AllocationRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct AllocationRecord {
    #[prost(int64, tag = "1")]
    alloc_micros: i64,
    #[prost(int64, tag = "2")]
    alloc_bytes: i64,
}

#[derive(Clone, PartialEq, Message)]
struct NodeOutput {
    #[prost(message, required, tag = "3")]
    tensor_description: TensorDescription,
}

#[derive(Clone, PartialEq, Message)]
struct TensorDescription {
    #[prost(message, required, tag = "4")]
    allocation_description: AllocationDescription,
}

#[derive(Clone, PartialEq, Message)]
struct AllocationDescription {
    #[prost(int64, tag = "1")]
    requested_bytes: i64,
    #[prost(int64, tag = "2")]
    allocated_bytes: i64,
    #[prost(string, tag = "3")]
    allocator_name: String,
    #[prost(int64, tag = "4")]
    allocation_id: i64,
    #[prost(uint64, tag = "6")]
    ptr: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_counted_as_dropped() {
        let mut process = Process { dropped: 10, ..Process::default() };
        let range = Range { name: process.names.intern(&"x".repeat(500)), ..Range::default() };
        let event = Event { thread: Thread(1), begin: Nanos(1), end: Nanos(2), what: What::Range(range) };
        let decoded = RunMetadata::decode(&encode_within(&process, &[event; 5], 2500)[..]).unwrap();
        let [notes, host] = &decoded.step_stats.unwrap().dev_stats[..] else { panic!("not two devices") };
        assert_eq!(host.node_stats.len(), 2);
        assert!(notes.node_stats[0].node_name.starts_with("13 events dropped"));
    }
}
