//! Writes events as an `XSpace`, which XProf reads as a GPU profile.
//!
//! `/host:CPU` has a line for each thread, with its calls, ranges and changes of memory. `/device:GPU:N` has a line
//! for each stream. XProf reads one host plane in a file, so processes share it, and their devices are numbered through.

#[cfg(feature = "cli")]
pub mod file;
mod plane;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use prost::Message;

use self::plane::{Plane, Stat, Value, XSpace};
use super::titles::{self, MAX_BYTES, Titles};
use crate::event::*;

/// No thread has a line's id from here on, nor does a stream of the host's own tracer.
const FIRST_MADE_UP_ID: i64 = 1 << 24;
/// CUPTI's correlation ids are below `1 << 32`. Ours have their process's number above this bit, so that XProf never
/// ties a call to another tracer's or another process's work.
const PROCESS_BIT: u32 = 48;
/// About what a change of memory takes in the file.
const MEMORY_BYTES: usize = 100;

/// What a profiler gives its host, which expects times on the wall clock and none before `start`.
///
/// Ranges must be whole. The result is empty if there is nothing to tell.
pub fn encode(process: &Process, events: &[Event], start: Nanos) -> Vec<u8> {
    encode_within(process, events, start, MAX_BYTES)
}

fn encode_within(process: &Process, events: &[Event], start: Nanos, room: usize) -> Vec<u8> {
    if events.is_empty() && process.dropped == 0 && process.warnings.is_empty() {
        return Vec::new();
    }
    let mut space = Space::new((start.0 as i64).wrapping_add(process.identity.wall_offset_ns), room);
    space.begin_process(-i128::from(start.0), String::new());
    let mut dropped = process.dropped;
    for event in events.iter().filter(|event| event.end >= start) {
        dropped += u64::from(space.add(process, event, 0).is_err());
    }
    space.end_process(process);
    let notes = titles::notes(process, dropped);
    let mut data = Vec::new();
    space.write(notes, process.last_seen.since(start), &mut data).map_or(Vec::new(), |()| data)
}

/// The planes of one or more processes.
struct Space {
    /// That of every line.
    timestamp_ns: i64,
    /// The bytes that are left.
    room: usize,
    /// The host's, then the devices'.
    planes: Vec<Plane>,
    device_numbers: HashSet<i64>,
    thread_ids: HashSet<i64>,
    made_up_ids: i64,
    member: Member,
}

/// The process that is being added.
#[derive(Default)]
struct Member {
    number: u64,
    /// Add it to a moment to get the nanoseconds since the lines' timestamp.
    shift_ns: i128,
    /// What tells its lines and allocators from those of other processes.
    label: String,
    titles: Titles,
    /// The position and the number of each device's plane.
    devices: BTreeMap<Device, (usize, i64)>,
    threads: HashMap<(Thread, usize), usize>,
    streams: HashMap<(Device, Stream, usize), usize>,
    /// They wait for the process's end, when the peaks are known.
    memory: Vec<Event>,
}

/// The message has reached its size limit.
struct Full;

impl Space {
    fn new(timestamp_ns: i64, room: usize) -> Self {
        let planes = vec![Plane::new(0, "/host:CPU".into(), Vec::new())];
        let (device_numbers, thread_ids, member) = Default::default();
        Self { timestamp_ns, room, planes, device_numbers, thread_ids, made_up_ids: 0, member }
    }

    fn begin_process(&mut self, shift_ns: i128, label: String) {
        self.member = Member { number: self.member.number + 1, shift_ns, label, ..Member::default() };
    }

    /// `lane` picks one of the lines of the event's thread or stream.
    fn add(&mut self, process: &Process, event: &Event, lane: usize) -> Result<(), Full> {
        if self.room == 0 {
            return Err(Full);
        }
        let (span, names) = (self.time(event.begin)..self.time(event.end), &process.names);
        let grown = match &event.what {
            What::Call(call) => {
                let (line, stats) = (self.thread(process, event.thread, lane), self.call_stats(process, call));
                self.planes[0].add(line, names.get(call.api), span, stats)
            }
            What::Range(range) => {
                let line = self.thread(process, event.thread, lane);
                self.planes[0].add(line, names.get(range.name), span, Vec::new())
            }
            What::Device(done) => {
                let (plane, line) = self.stream(process, done, lane);
                let stats = details(done.work).into_iter().chain(self.correlation(done.correlation)).collect();
                self.planes[plane].add(line, self.member.titles.of(names, done.work), span, stats)
            }
            What::Memory(MemoryChange { bytes: 0, .. }) => 0,
            What::Memory(_) => {
                self.member.memory.push(*event);
                MEMORY_BYTES
            }
        };
        self.room = self.room.saturating_sub(grown);
        Ok(())
    }

    fn time(&self, moment: Nanos) -> u64 {
        (i128::from(moment.0) + self.member.shift_ns).clamp(0, i64::MAX.into()) as u64
    }

    fn correlation(&self, id: Correlation) -> Option<Stat> {
        let unique = Value::Unsigned(id.0 ^ self.member.number << PROCESS_BIT);
        (id != Correlation::NONE).then_some(("correlation_id", unique))
    }

    fn call_stats(&mut self, process: &Process, call: &Call) -> Vec<Stat> {
        let mut stats = Vec::from_iter(self.correlation(call.correlation));
        stats.extend(call.device.map(|device| ("device_id", Value::Signed(self.device(process, device).1))));
        stats.extend((call.status != 0).then(|| ("status", Value::Signed(call.status.into()))));
        stats.extend(call.captured.then_some(("captured", Value::Signed(1))));
        if let Op::Collective(collective) = &call.op {
            stats.extend(titles::collective(process, collective).into_iter().map(|(key, fact)| match fact {
                titles::Fact::Number(number) => (key, Value::Unsigned(number)),
                titles::Fact::Text(text) => (key, Value::Text(text)),
            }));
        }
        if let Some(work) = titles::work_of(call.op) {
            let title = self.member.titles.of(&process.names, work);
            stats.extend([("work", Value::Text(title.into()))].into_iter().chain(details(work)));
        }
        stats
    }

    fn made_up_id(&mut self) -> i64 {
        self.made_up_ids += 1;
        FIRST_MADE_UP_ID + self.made_up_ids
    }

    fn line_name(&self, name: String, lane: usize) -> String {
        format!("{name}{}{}", self.member.label, if lane == 0 { "" } else { " (overlapping)" })
    }

    /// The line's position in the host's plane.
    fn thread(&mut self, process: &Process, thread: Thread, lane: usize) -> usize {
        self.member.threads.get(&(thread, lane)).copied().unwrap_or_else(|| {
            // A host merges lines that have the same id, so a plugin that goes by thread ids shares ours.
            let own = i64::from(thread.0);
            let id = if (1..FIRST_MADE_UP_ID).contains(&own) && self.thread_ids.insert(own) {
                own
            } else {
                self.made_up_id()
            };
            let name = process.thread_names.get(&thread).cloned().unwrap_or(format!("Thread {}", thread.0));
            let name = self.line_name(name, lane);
            *self.member.threads.entry((thread, lane)).or_insert(self.planes[0].add_line(id, name, self.timestamp_ns))
        })
    }

    /// The position of its plane, and its number, which is its ordinal unless another process has taken that.
    fn device(&mut self, process: &Process, device: Device) -> (usize, i64) {
        *self.member.devices.entry(device).or_insert_with(|| {
            let number = (device.0.into()..).find(|&number| self.device_numbers.insert(number)).unwrap_or_default();
            let info = process.devices.get(&device).into_iter().flat_map(|info| {
                [
                    ("gpu_device_name", Value::Text(info.name.clone())),
                    ("memory_size", Value::Unsigned(info.memory_bytes)),
                ]
            });
            self.planes.push(Plane::new(number, format!("/device:GPU:{number}"), info.collect()));
            (self.planes.len() - 1, number)
        })
    }

    /// The positions of the plane and of the line.
    fn stream(
        &mut self,
        process: &Process,
        &DeviceWork { device, stream, .. }: &DeviceWork,
        lane: usize,
    ) -> (usize, usize) {
        let (plane, _) = self.device(process, device);
        let line = self.member.streams.get(&(device, stream, lane)).copied().unwrap_or_else(|| {
            let known_as = process.stream_names.get(&stream).cloned().unwrap_or(format!("{:#x}", stream.0));
            // XProf cuts a line's id to 32 bits, so a stream's handle will not do.
            let id = self.made_up_id();
            let name = self.line_name(format!("Stream #{}({known_as})", self.member.streams.len() + 1), lane);
            let line = self.planes[plane].add_line(id, name, self.timestamp_ns);
            *self.member.streams.entry((device, stream, lane)).or_insert(line)
        });
        (plane, line)
    }

    fn end_process(&mut self, process: &Process) {
        let waiting = std::mem::take(&mut self.member.memory);
        let changes = titles::memory_changes(&waiting);
        let (mut peaks, mut with_blocks) = (HashMap::new(), HashSet::new());
        for (_, change) in &changes {
            let peak = peaks.entry(change.device).or_insert(0);
            *peak = change.reserved.max(change.allocated).max(*peak);
            with_blocks.extend((change.kind == MemoryKind::Block).then_some(change.device));
        }
        for (event, change) in changes {
            // XProf lists what is live at the peak, where the memory under an allocator's blocks would count again.
            let is_listed = change.kind == MemoryKind::Block || !with_blocks.contains(&change.device);
            let (address, bytes) = if is_listed { (change.address.0, change.bytes.unsigned_abs()) } else { (0, 0) };
            let capacity = change.device.and_then(|device| process.devices.get(&device)).map(|info| info.memory_bytes);
            let numbers = [
                ("addr", address),
                ("requested_bytes", change.bytes.unsigned_abs()),
                ("allocation_bytes", bytes),
                ("bytes_allocated", change.allocated),
                // XProf adds this to what is allocated.
                ("bytes_reserved", change.reserved.saturating_sub(change.allocated)),
                ("bytes_available", capacity.unwrap_or(0).saturating_sub(change.reserved)),
                ("peak_bytes_in_use", peaks[&change.device]),
            ];
            let mut stats = Vec::from(numbers.map(|(name, number)| (name, Value::Signed(number as i64))));
            let owner = change.device.map(|device| Device(self.device(process, device).1 as u16));
            stats.push(("allocator_name", Value::Text(titles::owner(owner) + &self.member.label)));
            let name = if change.bytes > 0 { "MemoryAllocation" } else { "MemoryDeallocation" };
            let (line, at) = (self.thread(process, event.thread, 0), self.time(event.begin));
            self.planes[0].add(line, name, at..at, stats);
        }
    }

    /// Hosts throw away their plugins' warnings, so each is also an event that lasts for `length_ns`.
    fn write(mut self, warnings: Vec<String>, length_ns: u64, out: &mut dyn Write) -> io::Result<()> {
        if !warnings.is_empty() {
            let id = self.made_up_id();
            let line = self.planes[0].add_line(id, "gputap".into(), self.timestamp_ns);
            warnings.iter().for_each(|warning| _ = self.planes[0].add(line, warning, 0..length_ns, Vec::new()));
        }
        // A device with no times would show as one that was idle, and would hide a TPU's planes.
        self.planes.into_iter().filter(Plane::has_lines).try_for_each(|plane| plane.write(out))?;
        out.write_all(&XSpace { warnings }.encode_to_vec())
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_message_leaves_out_the_later_events_and_counts_them() {
        let mut process = Process::default();
        let mut range = |at: u64| {
            let what = What::Range(Range { name: process.names.intern(&format!("{at:0>1000}")), ..Range::default() });
            Event { thread: Thread(1), begin: Nanos(at), end: Nanos(at), what }
        };
        let events: Vec<_> = (0..100).map(&mut range).collect();
        let data = encode_within(&process, &events, Nanos(0), 10_000);
        assert!((10_000..11_000).contains(&data.len()));
        assert!(XSpace::decode(&data[..]).unwrap().warnings[0].starts_with("90 events dropped"));
    }
}
