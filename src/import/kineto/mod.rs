//! Reads the JSON of PyTorch's profiler. This file walks the document, and finds its feet again after damage.

mod convert;
mod entry;
mod lost;
mod names;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use self::convert::Converter;
use self::entry::Entry;
pub use self::names::operation;
use super::json::{self, Scanned, Scanner, Stop, Stream};
use super::spool::Spool;
use super::{MAX_NAME_BYTES, no_trace, too_short};
use crate::event::{Device, DeviceInfo, Ending, Process};

/// A mend that fails can read far ahead, so a file that is all damage must not get one for each event.
const MAX_FAILED_MENDS: u64 = 1000;

pub fn read(source: impl Read) -> io::Result<(Spool, Process)> {
    let (stream, converter) = (Stream::new(source), Converter::default());
    let mut document = Document { stream, converter, found: Findings::default() };
    let whole = match document.stream.scan(false, |scanner| Ok(scanner.take(b'[')? || !scanner.take(b'{')?))? {
        Ok(true) => document.events()?,
        Ok(false) => document.members()?,
        Err(_) => return Err(too_short("is empty")),
    };
    document.finish(whole)
}

struct Document<R> {
    stream: Stream<R>,
    converter: Converter,
    found: Findings,
}

#[derive(Default)]
struct Findings {
    has_event_list: bool,
    first_keys: Vec<String>,
    /// Entries with a phase, and anything else in the list.
    entries: u64,
    strangers: u64,
    mended: u64,
    skipped: u64,
    first_skipped_at: u64,
}

impl<R: Read> Document<R> {
    /// Reads the members of the outermost object. Returns whether its end was there.
    fn members(&mut self) -> io::Result<bool> {
        loop {
            let key = self.stream.scan(false, |scanner| {
                while scanner.take(b',')? {}
                if scanner.take(b'}')? {
                    return Ok(None);
                }
                let key = scanner.key()?.to_vec();
                Ok(Some((key == b"traceEvents" && scanner.take(b'[')?, key)))
            })?;
            let read = match key {
                Ok(None) => return Ok(true),
                Ok(Some((true, _))) => self.event_list()?,
                Ok(Some((false, key))) => self.member(&key)?,
                Err(stop) => Err(stop),
            };
            let read = match read {
                Err(Stop::Malformed) => self.skip_to_events()?,
                read => read,
            };
            if read.is_err() {
                return Ok(false);
            }
        }
    }

    fn event_list(&mut self) -> io::Result<Scanned<()>> {
        self.found.has_event_list = true;
        Ok(if self.events()? { Ok(()) } else { Err(Stop::Short) })
    }

    fn skip_to_events(&mut self) -> io::Result<Scanned<()>> {
        self.note_skipped();
        let found = match self.found.has_event_list {
            true => self.skip_damage()?,
            false => self.stream.skip_past(b"\"traceEvents\"")? && self.stream.skip_past(b"[")?,
        };
        if found { self.event_list() } else { Ok(Err(Stop::Short)) }
    }

    fn member(&mut self, key: &[u8]) -> io::Result<Scanned<()>> {
        if self.found.first_keys.len() < 3 {
            self.found.first_keys.push(json::text(&key[..key.len().min(40)]).0.into_owned());
        }
        let process = &mut self.converter.process;
        let mut read = |scanner: &mut Scanner| {
            read_member(scanner, key, process)?;
            if b",}".contains(&scanner.peek()?) { Ok(()) } else { Err(Stop::Malformed) }
        };
        match self.stream.scan(false, &mut read)? {
            Err(Stop::Malformed) => Ok(self.stream.scan(true, &mut read)?.map_err(|_| Stop::Malformed)),
            read => Ok(read),
        }
    }

    /// Reads the list of events after its `[`. Returns whether its end was there.
    fn events(&mut self) -> io::Result<bool> {
        loop {
            let closed = self.stream.scan(false, |scanner| {
                while scanner.take(b',')? {}
                scanner.take(b']')
            })?;
            if closed != Ok(false) {
                return Ok(closed.is_ok());
            }
            let Err(stop) = self.entry(false)? else { continue };
            if self.found.skipped < MAX_FAILED_MENDS && self.entry(true)?.is_ok() {
                self.found.mended += 1;
            } else if stop == Stop::Short {
                return Ok(false);
            } else {
                self.note_skipped();
                // Text that only begins with a bracket is not worth searching.
                let hopeless = !self.found.has_event_list && self.found.entries == 0 && self.found.skipped > 3;
                if hopeless || !self.skip_damage()? {
                    return Ok(false);
                }
            }
        }
    }

    fn entry(&mut self, mending: bool) -> io::Result<Scanned<()>> {
        let (converter, found) = (&mut self.converter, &mut self.found);
        let fits = self.stream.scan(mending, |scanner| {
            let entry = Entry::read(scanner)?;
            let fits = entry.name.len().max(entry.label.len()) <= MAX_NAME_BYTES;
            if fits {
                converter.add(&entry);
            }
            *(if entry.phase.is_empty() { &mut found.strangers } else { &mut found.entries }) += 1;
            Ok(fits)
        })?;
        if fits == Ok(false) {
            let at = self.stream.offset();
            let why = format!("the event that ends at byte {at} has a name longer than 1 MiB, which is the limit");
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        Ok(fits.map(drop))
    }

    fn note_skipped(&mut self) {
        if self.found.skipped == 0 {
            self.found.first_skipped_at = self.stream.offset();
        }
        self.found.skipped += 1;
    }

    /// Moves to the next place that looks like the end of an event. Returns whether there is one.
    fn skip_damage(&mut self) -> io::Result<bool> {
        while self.stream.skip_past(b"}")? {
            let between = |scanner: &mut Scanner| match scanner.peek()? {
                b']' => Ok(true),
                _ => Ok(scanner.take(b',')? && scanner.peek()? == b'{'),
            };
            if self.stream.scan(false, between)? == Ok(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn finish(mut self, whole: bool) -> io::Result<(Spool, Process)> {
        let Findings { has_event_list, first_keys, entries, strangers, mended, skipped, first_skipped_at } = self.found;
        if entries == 0 && (!has_event_list || strangers > 0) {
            return Err(no_trace(match (&first_keys[..], strangers) {
                ([], 0) if whole => "is JSON with nothing in it".into(),
                ([], 0) if skipped == 0 => return Err(too_short("is JSON that is cut off before any event")),
                (_, 1..) if whole => "seems to be a JSON list of something other than trace events".into(),
                ([], _) => "seems to be text that is not JSON".into(),
                (keys, _) if whole => format!("seems to be JSON with the keys {keys:?} and no \"traceEvents\""),
                _ => return Err(too_short("seems to be JSON that is cut off or damaged before any \"traceEvents\"")),
            }));
        }
        if entries > 0 && !self.converter.knew_any() && whole {
            return Err(no_trace("seems to be a Chrome trace that PyTorch's profiler did not write"));
        }
        let end = self.stream.offset();
        let more = whole && self.stream.scan(false, |scanner| scanner.peek())?.is_ok();
        let lost = self.converter.launches.lost();
        let (spool, mut process) = self.converter.finish()?;
        process.ending = if whole { Ending::Finished } else { Ending::CutOff };
        let warnings = [
            (!whole, format!("the file is cut off after {entries} events, and the rest is missing")),
            (whole && entries == 0, "the file holds no events".into()),
            (more, format!("what follows the trace, from byte {end} on, was not read")),
            (mended > 0, format!("{mended} events have unescaped quotes, which were taken as part of their text")),
            (
                skipped > 0,
                format!("{skipped} pieces of malformed JSON were skipped, the first at byte {first_skipped_at}"),
            ),
            (lost > 0, format!("{lost} launches have no device record, so the time that they ran counts as idle")),
        ];
        process.warnings.extend(warnings.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)));
        process.dropped += skipped.max(lost);
        Ok((spool, process))
    }
}

/// Reads the value of one of the outermost object's keys.
fn read_member(scanner: &mut Scanner, key: &[u8], process: &mut Process) -> Scanned<()> {
    let text = |raw| json::text(raw).0.into_owned();
    match key {
        b"baseTimeNanoseconds" => process.identity.wall_offset_ns = json::integer(scanner.scalar()?).unwrap_or(0),
        b"cuda_driver_version" => process.driver_version = json::integer(scanner.scalar()?),
        b"host_name" => process.identity.host = text(scanner.scalar()?),
        // Our own export says so.
        b"simulated" => process.simulated = scanner.scalar()? == b"true",
        b"distributedInfo" => scanner.object(|scanner, key| {
            let value = scanner.scalar()?;
            if key == b"rank" {
                process.identity.rank = json::integer(value);
            }
            Ok(())
        })?,
        b"deviceProperties" => scanner.array(|scanner| {
            let (mut device, mut info) = (None, DeviceInfo::default());
            scanner.object(|scanner, key| {
                match (key, scanner.scalar()?) {
                    (b"id", value) => device = json::integer(value).and_then(Device::from_ordinal),
                    (b"name", value) => info.name = text(value),
                    (b"totalGlobalMem", value) => info.memory_bytes = json::integer(value).unwrap_or(0),
                    _ => {}
                }
                Ok(())
            })?;
            process.devices.extend(device.map(|device| (device, info)));
            Ok(())
        })?,
        _ => scanner.skip()?,
    }
    Ok(())
}
