//! Writes Perfetto's own protobuf format.
//!
//! It has no whole slices, only begins and ends, and Perfetto takes those of one moment in the file's order. They nest
//! rightly only if ends come before begins, and outer begins before inner ones. Since we meet inner slices first, the
//! begins are held back, and written in reverse at the end of each process.

mod backwards;
mod proto;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use rustc_hash::FxHashSet;

use self::backwards::Backwards;
use self::proto::*;
use super::describe::{Context, Text, Value, holder, memory_name};
use super::tracks::Track;
use super::walk::{Exporter, Heading, Slice, is_moment};
use crate::event::{Device, Event, MemoryChange, What};
use crate::import::Trace;

/// How an export of ours begins: it describes the track that holds its warnings.
pub const FIRST_BYTES: &[u8] = b"\x0a\x11\x50\x01\x68\x01\xe2\x03\x0a\x08\x01\x12\x06gputap";
const WARNINGS_TRACK: u64 = 1;
/// No real process has an id from here on.
const FIRST_MADE_UP_PID: u32 = 1 << 24;

pub struct Perfetto<W> {
    out: W,
    warnings: Vec<String>,
    /// The host's, then the devices': a flow has to start before it ends, even at the same moment.
    begins: [Backwards; 2],
    interned: FxHashSet<(Table, usize)>,
    pids: HashSet<u32>,
    last_uuid: u64,
    /// The uuid of each of the walk's tracks.
    tracks: Vec<u64>,
    /// Those of this process's host and devices, and of their allocated and reserved memory.
    groups: HashMap<Option<Device>, u64>,
    counters: HashMap<Option<Device>, [u64; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Category,
    Name,
    Key,
    Value,
}

impl<W: Write> Perfetto<W> {
    pub fn begin(mut out: W, heading: &Heading) -> io::Result<Self> {
        out.write_all(FIRST_BYTES)?;
        let clock = |clock_id, timestamp| Clock { clock_id, timestamp };
        let wall = u64::try_from(heading.start_ns).ok().map(|start_ns| clock(CLOCK_REALTIME, start_ns));
        let clocks = [clock(CLOCK_BOOTTIME, 0)].into_iter().chain(wall).collect();
        out.write_all(&framed(TracePacket { clock_snapshot: Some(ClockSnapshot { clocks }), ..Default::default() }))?;
        let (begins, interned, pids, tracks, groups, counters) = Default::default();
        let warnings = heading.warnings.clone();
        Ok(Self { out, warnings, begins, interned, pids, last_uuid: WARNINGS_TRACK, tracks, groups, counters })
    }

    fn describe(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        self.last_uuid += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.last_uuid, ..track });
        self.out.write_all(&framed(TracePacket { track_descriptor, ..Default::default() })).map(|()| self.last_uuid)
    }

    /// The track over those of a device or of the host. Each is a process to Perfetto, whose pid has to be its own.
    fn group(&mut self, context: &Context, device: Option<Device>) -> io::Result<u64> {
        if let Some(&uuid) = self.groups.get(&device) {
            return Ok(uuid);
        }
        let real =
            Some(context.process.identity.pid).filter(|pid| device.is_none() && (1..FIRST_MADE_UP_PID).contains(pid));
        let pid = real.filter(|&pid| self.pids.insert(pid)).unwrap_or(FIRST_MADE_UP_PID + self.last_uuid as u32);
        let process = Some(ProcessDescriptor { pid, process_name: context.title(device) });
        let uuid = self.describe(TrackDescriptor { process, ..Default::default() })?;
        self.groups.insert(device, uuid);
        Ok(uuid)
    }

    fn intern(&mut self, table: Table, text: &Text) -> io::Result<u64> {
        let iid = text.index as u64 + 1;
        if self.interned.insert((table, text.index)) {
            let mut data = InternedData::default();
            *match table {
                Table::Category => &mut data.event_category,
                Table::Name => &mut data.event_name,
                Table::Key => &mut data.debug_annotation_name,
                Table::Value => &mut data.debug_annotation_string_value,
            } = Some(Interned { iid, text: text.text.to_string() });
            self.out.write_all(&framed(TracePacket { interned_data: Some(data), ..Default::default() }))?;
        }
        Ok(iid)
    }

    fn annotation(&mut self, context: &mut Context, key: &str, value: Value) -> io::Result<DebugAnnotation> {
        let mut note = DebugAnnotation { name_iid: self.intern(Table::Key, &context.text(key))?, ..Default::default() };
        match value {
            Value::Number(number) => note.uint_value = Some(number),
            Value::Status(status) => note.int_value = Some(status.into()),
            Value::True => note.bool_value = Some(true),
            Value::Text(text) => note.string_value_iid = Some(self.intern(Table::Value, &text)?),
            Value::Dimensions(_) => {
                note.string_value_iid = Some(self.intern(Table::Value, &context.text(&value.to_string()))?)
            }
        }
        Ok(note)
    }

    fn write_begins(&mut self) -> io::Result<()> {
        self.begins.iter_mut().try_for_each(|begins| begins.drain_into(&mut self.out))
    }
}

impl<W: Write> Exporter for Perfetto<W> {
    fn begin_process(&mut self, context: &mut Context, _: &Trace) -> io::Result<()> {
        for warning in std::mem::take(&mut self.warnings) {
            let name_iid = Some(self.intern(Table::Name, &context.text(&warning))?);
            self.out.write_all(&at(0, TrackEvent { name_iid, ..on(WARNINGS_TRACK, TYPE_INSTANT) }))?;
        }
        self.write_begins()?;
        self.groups.clear();
        self.counters.clear();
        self.group(context, None).map(drop)
    }

    fn track(&mut self, context: &mut Context, track: Track) -> io::Result<()> {
        let (parent_uuid, name) = (self.group(context, track.device())?, context.track_name(track));
        let uuid = self.describe(TrackDescriptor { parent_uuid, name, ..Default::default() })?;
        self.tracks.push(uuid);
        Ok(())
    }

    fn slice(&mut self, context: &mut Context, slice: &Slice) -> io::Result<()> {
        let (track, Event { begin, end, what, .. }) = (self.tracks[slice.track.index], slice.event);
        let (begin, end, is_work) = (context.time(begin), context.time(end), matches!(what, What::Device(_)));
        let mut event = on(track, TYPE_INSTANT);
        if begin < end && !is_moment(&slice.event) {
            event.r#type = TYPE_SLICE_BEGIN;
            self.out.write_all(&at(end, on(track, TYPE_SLICE_END)))?;
        }
        let (category, name) = context.label(&what);
        event.category_iid = Some(self.intern(Table::Category, &context.text(category.name()))?);
        event.name_iid = Some(self.intern(Table::Name, &name)?);
        for (key, value) in context.details(slice) {
            event.debug_annotations.push(self.annotation(context, key, value)?);
        }
        *if is_work { &mut event.terminating_flow_ids } else { &mut event.flow_ids } = slice.flows.clone().collect();
        self.begins[usize::from(is_work)].push(at(begin, event))
    }

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()> {
        let holder = holder(change);
        if !self.counters.contains_key(&holder) {
            let parent_uuid = self.group(context, holder)?;
            let mut describe = |total| {
                let counter = Some(CounterDescriptor { unit: UNIT_SIZE_BYTES, y_axis_share_key: "memory".into() });
                let name = format!("{} {total}", memory_name(holder));
                self.describe(TrackDescriptor { parent_uuid, name, counter, ..Default::default() })
            };
            let uuids = [describe("allocated")?, describe("reserved")?];
            self.counters.insert(holder, uuids);
        }
        self.counters[&holder].into_iter().zip([change.allocated, change.reserved]).try_for_each(|(track, bytes)| {
            let counter_value = Some(bytes.try_into().unwrap_or(i64::MAX));
            self.out.write_all(&at(context.time(event.begin), TrackEvent { counter_value, ..on(track, TYPE_COUNTER) }))
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        self.write_begins()
    }
}

fn on(track_uuid: u64, r#type: u32) -> TrackEvent {
    TrackEvent { track_uuid, r#type, ..Default::default() }
}

fn at(time: u64, event: TrackEvent) -> Vec<u8> {
    framed(TracePacket { timestamp: Some(time), track_event: Some(event), ..Default::default() })
}

/// The packet as one more field of a `Trace`.
fn framed(packet: TracePacket) -> Vec<u8> {
    let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
    let mut bytes = Vec::with_capacity(prost::encoding::message::encoded_len(1, &packet));
    prost::encoding::message::encode(1, &packet, &mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bytes_start_the_sequence_and_describe_the_warnings_track() {
        const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
        let track = TrackDescriptor { uuid: WARNINGS_TRACK, name: "gputap".into(), ..Default::default() };
        let packet = TracePacket { sequence_flags: SEQ_INCREMENTAL_STATE_CLEARED, ..Default::default() };
        assert_eq!(framed(TracePacket { track_descriptor: Some(track), ..packet }), FIRST_BYTES);
    }
}
