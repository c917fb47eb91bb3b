//! One plane of an `XSpace` in the making, with the fields that we write of TensorFlow's xplane.proto.
//!
//! Events are kept serialized, so a plane takes little more memory than its share of the file.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::ops::Range;

use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, message};
use prost::{Message, Oneof};

/// The tags of `XSpace.planes`, `XPlane.lines` and `XLine.events`.
const PLANES: u32 = 1;
const LINES: u32 = 3;
const EVENTS: u32 = 4;

pub type Stat = (&'static str, Value);

#[derive(Default)]
pub struct Plane {
    id: i64,
    name: String,
    stats: Vec<XStat>,
    lines: Vec<Line>,
    event_names: Numbering,
    stat_names: Numbering,
    /// The events of all the lines, each as a field of its `XLine`.
    encoded: Vec<u8>,
}

struct Line {
    heading: XLine,
    events: Vec<Placed>,
}

struct Placed {
    offset_ps: i64,
    duration_ps: i64,
    encoded: Range<u32>,
}

impl Plane {
    pub fn new(id: i64, name: String, stats: Vec<Stat>) -> Self {
        let mut plane = Self { id, name, ..Self::default() };
        plane.stats = stats.into_iter().map(|stat| plane.stat(stat)).collect();
        plane
    }

    /// Returns the line's position.
    pub fn add_line(&mut self, id: i64, name: String, timestamp_ns: i64) -> usize {
        self.lines.push(Line { heading: XLine { id, name, timestamp_ns }, events: Vec::new() });
        self.lines.len() - 1
    }

    /// `span` counts nanoseconds from the line's timestamp. Returns about how many bytes the plane has grown by.
    pub fn add(&mut self, line: usize, name: &str, span: Range<u64>, stats: Vec<Stat>) -> usize {
        let picos = |ns: u64| i64::try_from(ns).unwrap_or(i64::MAX).saturating_mul(1000);
        let (offset_ps, duration_ps) = (picos(span.start), picos(span.end.saturating_sub(span.start)));
        let (before, at) = (self.bytes(), self.encoded.len() as u32);
        let stat = |(name, value)| {
            // Kernels' long names and details come again and again.
            let value = if let Value::Text(text) = value { Value::Named(self.stat_names.id(&text)) } else { value };
            self.stat((name, value))
        };
        let stats = stats.into_iter().map(stat).collect();
        let event = XEvent { metadata_id: self.event_names.id(name), offset_ps: Some(offset_ps), duration_ps, stats };
        message::encode(EVENTS, &event, &mut self.encoded);
        self.lines[line].events.push(Placed { offset_ps, duration_ps, encoded: at..self.encoded.len() as u32 });
        self.bytes() - before
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    fn bytes(&self) -> usize {
        self.encoded.len() + self.event_names.bytes + self.stat_names.bytes
    }

    fn stat(&mut self, (name, value): Stat) -> XStat {
        XStat { metadata_id: self.stat_names.id(name), value: Some(value) }
    }

    /// Writes it as a field of an `XSpace`.
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let Self { id, name, stats, mut lines, event_names, stat_names, encoded } = self;
        let heading =
            XPlane { id, name, stats, event_metadata: event_names.finish(), stat_metadata: stat_names.finish() };
        let size = |line: &Line| line.events.iter().map(|event| event.encoded.len()).sum::<usize>();
        let whole = |line: &Line| line.heading.encoded_len() + size(line);
        let as_fields = lines.iter().map(whole).map(|bytes| 1 + encoded_len_varint(bytes as u64) + bytes).sum();
        open_field(PLANES, &heading, as_fields, out)?;
        for line in &mut lines {
            // Of two with the same times, the one that ended later encloses the other.
            line.events.sort_unstable_by_key(|event| (event.offset_ps, -event.duration_ps, !event.encoded.start));
            open_field(LINES, &line.heading, size(line), out)?;
            for Placed { encoded: at, .. } in &line.events {
                out.write_all(&encoded[at.start as usize..at.end as usize])?;
            }
        }
        Ok(())
    }
}

/// Writes a message as a field, all but the `rest` of its bytes.
fn open_field(tag: u32, heading: &impl Message, rest: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut key = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut key);
    encode_varint((heading.encoded_len() + rest) as u64, &mut key);
    out.write_all(&key).and_then(|()| out.write_all(&heading.encode_to_vec()))
}

/// A plane names its events and stats by number.
#[derive(Default)]
struct Numbering {
    ids: HashMap<String, i64>,
    bytes: usize,
}

impl Numbering {
    fn id(&mut self, name: &str) -> i64 {
        self.ids.get(name).copied().unwrap_or_else(|| {
            // The keys and lengths of a map's entry, and its number twice.
            self.bytes += name.len() + 24;
            let next = self.ids.len() as i64 + 1;
            *self.ids.entry(name.into()).or_insert(next)
        })
    }

    fn finish(self) -> BTreeMap<i64, Metadata> {
        self.ids.into_iter().map(|(name, id)| (id, Metadata { id, name })).collect()
    }
}

/// Without its planes.
#[derive(Clone, PartialEq, Message)]
pub struct XSpace {
    #[prost(string, repeated, tag = "3")]
    pub warnings: Vec<String>,
}

/// Without its lines.
#[derive(Clone, PartialEq, Message)]
struct XPlane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, Metadata>,
    #[prost(message, repeated, tag = "6")]
    stats: Vec<XStat>,
}

/// An `XEventMetadata` or an `XStatMetadata`.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

/// Without its events.
#[derive(Clone, PartialEq, Message)]
struct XLine {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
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
pub enum Value {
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
