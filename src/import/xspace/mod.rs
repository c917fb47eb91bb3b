//! Reads XSpace, which the profilers of TensorFlow and JAX write. This file walks the planes and their lines.
//!
//! A plane's names come after its events, so the events wait in a temporary file until the plane ends.

mod convert;
mod messages;
#[cfg(test)]
mod tests;
mod wire;

use std::io::{self, BufWriter, Read, Seek, Write};

use prost::Message;
use rustc_hash::FxHashMap;
use tempfile::SpooledTempFile;

use self::convert::Converter;
use self::messages::{MetadataEntry, XEvent, XStat};
use self::wire::{Value, Wire, is_damage};
use super::MAX_NAME_BYTES;
use super::spool::{Spool, temporary_file_failed};
use crate::event::{Ending, Process};

const HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Plane {
    name: String,
    lines: Vec<Line>,
    event_names: FxHashMap<i64, String>,
    stat_names: FxHashMap<i64, String>,
    stats: Vec<XStat>,
    /// Its tables may lack their ends.
    is_cut_off: bool,
}

#[derive(Default)]
struct Line {
    id: u64,
    name: String,
    timestamp_ns: i64,
    events: u64,
}

/// Whether the first plane begins as XSpace's do: perhaps an id, and then a name such as `/host:CPU`.
pub fn is_xspace(head: &[u8]) -> bool {
    let mut wire = Wire::new(head);
    let mut in_plane = false;
    while let Ok(Some(field)) = wire.field(None) {
        match (in_plane, field) {
            (false, (1, Value::Bytes(_))) => in_plane = true,
            (false, (2..=4, text @ Value::Bytes(_))) | (true, (1, text @ Value::Number(_))) => drop(wire.skip(text)),
            (true, (2, Value::Bytes(length @ 4..100))) => {
                let starts = ["/host:", "/device:", "Task Environment", "Host Threads", "Host CPUs"];
                let known = |name: &[u8]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
                return wire.bytes(length, &mut Vec::new()).is_ok_and(known);
            }
            _ => break,
        }
    }
    false
}

pub fn read(source: impl Read) -> io::Result<(Spool, Process)> {
    let mut reader = Reader { wire: Wire::new(source), buffer: Vec::new(), converter: Converter::default() };
    let damage = match reader.space() {
        Ok(()) => None,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Some("cut off"),
        Err(error) if is_damage(&error) => Some("damaged"),
        Err(error) => return Err(error),
    };
    let (spool, mut process) = reader.converter.finish()?;
    let at = reader.wire.offset;
    process.ending = if damage.is_some() { Ending::CutOff } else { Ending::Finished };
    process.warnings.extend(damage.map(|what| format!("the file is {what} at byte {at}, and the rest is missing")));
    Ok((spool, process))
}

struct Reader<R> {
    wire: Wire<R>,
    buffer: Vec<u8>,
    converter: Converter,
}

impl<R: Read> Reader<R> {
    fn space(&mut self) -> io::Result<()> {
        while let Some(field) = self.wire.field(None)? {
            match field {
                (1, Value::Bytes(length)) => {
                    let (mut plane, mut events) = (Plane::default(), BufWriter::new(SpooledTempFile::new(HELD_BYTES)));
                    let read = self.plane(self.wire.offset + length, &mut plane, &mut events);
                    plane.is_cut_off = read.is_err();
                    self.convert(&plane, events.into_inner().map_err(|it| temporary_file_failed(it.into_error()))?)?;
                    read?;
                }
                (2 | 3, Value::Bytes(length)) => {
                    let text = self.text(length)?;
                    self.converter.process.warnings.push(format!("the profiler said: {text}"));
                }
                (4, Value::Bytes(length)) => self.converter.process.identity.host = self.text(length)?,
                (_, value) => self.wire.skip(value)?,
            }
        }
        Ok(())
    }

    fn plane(&mut self, end: u64, plane: &mut Plane, events: &mut impl Write) -> io::Result<()> {
        while let Some(field) = self.wire.field(Some(end))? {
            match field {
                (2, Value::Bytes(length)) => plane.name = self.text(length)?,
                (3, Value::Bytes(length)) => {
                    let mut line = Line::default();
                    let read = self.line(self.wire.offset + length, &mut line, events);
                    plane.lines.push(line);
                    read?;
                }
                (table @ (4 | 5), Value::Bytes(length)) => {
                    // The events that needed a damaged entry are counted when they find no name.
                    let Ok(entry) = MetadataEntry::decode(self.wire.bytes(length, &mut self.buffer)?) else { continue };
                    let name = self.checked(&entry.metadata.name)?;
                    if table == 4 { &mut plane.event_names } else { &mut plane.stat_names }.insert(entry.id, name);
                }
                (6, Value::Bytes(length)) => {
                    plane.stats.extend(XStat::decode(self.wire.bytes(length, &mut self.buffer)?))
                }
                (_, value) => self.wire.skip(value)?,
            }
        }
        Ok(())
    }

    fn line(&mut self, end: u64, line: &mut Line, events: &mut impl Write) -> io::Result<()> {
        while let Some(field) = self.wire.field(Some(end))? {
            match field {
                (1, Value::Number(id)) => line.id = id,
                (2, Value::Bytes(length)) => line.name = self.text(length)?,
                (3, Value::Number(ns)) => line.timestamp_ns = ns as i64,
                (4, Value::Bytes(length)) => {
                    let event = self.wire.bytes(length, &mut self.buffer)?;
                    let written =
                        events.write_all(&(length as u32).to_le_bytes()).and_then(|()| events.write_all(event));
                    written.map_err(temporary_file_failed)?;
                    line.events += 1;
                }
                (_, value) => self.wire.skip(value)?,
            }
        }
        Ok(())
    }

    fn convert(&mut self, plane: &Plane, mut events: SpooledTempFile) -> io::Result<()> {
        let Some(side) = self.converter.begin_plane(plane) else { return Ok(()) };
        events.rewind()?;
        let mut events = io::BufReader::new(events);
        for line in &plane.lines {
            let track = self.converter.begin_line(side, line);
            for _ in 0..line.events {
                let mut length = [0; 4];
                events.read_exact(&mut length)?;
                self.buffer.resize(u32::from_le_bytes(length) as usize, 0);
                events.read_exact(&mut self.buffer)?;
                if let Some(track) = track {
                    self.converter.add(plane, track, line.timestamp_ns, XEvent::decode(&self.buffer[..]).ok());
                }
            }
        }
        Ok(())
    }

    fn text(&mut self, length: u64) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.wire.bytes(length, &mut bytes)?;
        self.checked(&bytes)
    }

    fn checked(&self, name: &[u8]) -> io::Result<String> {
        if name.len() > MAX_NAME_BYTES {
            let at = self.wire.offset;
            return Err(io::Error::other(format!(
                "the name that ends at byte {at} is longer than 1 MiB, which is the limit"
            )));
        }
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
