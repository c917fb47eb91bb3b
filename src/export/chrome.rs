//! Writes the Chrome trace format in PyTorch's dialect, which Perfetto and HolisticTraceAnalysis both read.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::describe::{Context, Text, Value, holder, memory_name};
use super::tracks::{Owner, Track};
use super::walk::{Exporter, Heading, Slice, is_moment};
use crate::event::{Device, Event, MemoryChange, Thread};
use crate::import::Trace;

/// How an export of ours begins, which tells it from a trace that PyTorch wrote.
pub const FIRST_BYTES: &str = "{\n\"exporter\": \"gputap\",\n";
/// No real process or thread has an id from here on.
const FIRST_MADE_UP_ID: u32 = 1 << 24;

pub struct Chrome<W> {
    out: W,
    separator: &'static str,
    /// A viewer shows each device as a process, and processes of different hosts can share a pid.
    taken_pids: HashSet<u32>,
    /// Those of this process's host and devices.
    pids: HashMap<Option<Device>, u32>,
    places: Vec<Place>,
    quoted: FxHashMap<usize, Rc<str>>,
}

#[derive(Clone, Copy)]
struct Place {
    pid: u32,
    tid: u32,
}

impl<W: Write> Chrome<W> {
    pub fn begin(mut out: W, Heading { start_ns, rank, simulated, warnings, .. }: &Heading) -> io::Result<Self> {
        // HolisticTraceAnalysis finds the rank by a pattern that needs the space.
        write!(
            out,
            "{FIRST_BYTES}\"schemaVersion\": 1,\n\"distributedInfo\": {{\"rank\": {rank}}},\n\"simulated\": {simulated},\n\
             \"warnings\": {},\n\"displayTimeUnit\": \"ns\",\n\"baseTimeNanoseconds\": {start_ns},\n\"traceEvents\": [",
            serde_json::to_string(warnings)?
        )?;
        let (taken_pids, pids, places, quoted) = Default::default();
        Ok(Self { out, separator: "\n", taken_pids, pids, places, quoted })
    }

    fn entry(&mut self, fields: fmt::Arguments) -> io::Result<()> {
        write!(self.out, "{}{{{fields}}}", std::mem::replace(&mut self.separator, ",\n"))
    }

    fn label(&mut self, kind: &str, place: Place, name: &str) -> io::Result<()> {
        let name = quote(name);
        self.entry(format_args!("\"ph\":\"M\",\"name\":\"{kind}\",{place},\"ts\":0,\"args\":{{\"name\":{name}}}"))
    }

    fn pid(&mut self, context: &Context, device: Option<Device>) -> io::Result<u32> {
        if let Some(&pid) = self.pids.get(&device) {
            return Ok(pid);
        }
        let wanted = device.map_or(context.process.identity.pid, |device| device.0.into());
        let made_up = FIRST_MADE_UP_ID + self.taken_pids.len() as u32..;
        let pid = [wanted].into_iter().chain(made_up).find(|&pid| self.taken_pids.insert(pid)).unwrap_or(wanted);
        self.pids.insert(device, pid);
        self.label("process_name", Place { pid, tid: 0 }, &context.title(device)).map(|()| pid)
    }

    fn quoted(&mut self, text: &Text) -> Rc<str> {
        self.quoted.entry(text.index).or_insert_with(|| quote(&text.text).into()).clone()
    }
}

impl<W: Write> Exporter for Chrome<W> {
    fn begin_process(&mut self, context: &mut Context, _: &Trace) -> io::Result<()> {
        self.pids.clear();
        self.pid(context, None).map(drop)
    }

    fn track(&mut self, context: &mut Context, track: Track) -> io::Result<()> {
        let tid = match track.owner {
            // Perfetto takes thread 0 for the main thread.
            _ if track.lane > 0 || track.owner == Owner::Thread(Thread(0)) => FIRST_MADE_UP_ID + track.index as u32,
            Owner::Thread(thread) => thread.0,
            Owner::Stream(_, stream) => context.stream_number(stream),
        };
        let place = Place { pid: self.pid(context, track.device())?, tid };
        self.places.push(place);
        self.label("thread_name", place, &context.track_name(track))
    }

    fn slice(&mut self, context: &mut Context, slice: &Slice) -> io::Result<()> {
        let Slice { event, track, flows, cause, .. } = slice;
        let (category, name) = context.label(&event.what);
        let (category, name, place) = (category.name(), self.quoted(&name), self.places[track.index]);
        let mut args = String::new();
        for (key, value) in context.details(slice) {
            let _ = match &value {
                Value::Text(text) => write!(args, "\"{key}\":{},", self.quoted(text)),
                _ => write!(args, "\"{key}\":{value},"),
            };
        }
        args.pop();
        let time = Micros(context.time(event.begin));
        let fields = format!("\"cat\":\"{category}\",\"name\":{name},{place},\"ts\":{time}");
        if is_moment(event) {
            return self.entry(format_args!("\"ph\":\"i\",\"s\":\"t\",{fields},\"args\":{{{args}}}"));
        }
        let length = Micros(event.end.since(event.begin));
        self.entry(format_args!("\"ph\":\"X\",{fields},\"dur\":{length},\"args\":{{{args}}}"))?;
        let Some(cause) = cause else { return Ok(()) };
        let flow = format!("\"cat\":\"ac2g\",\"name\":\"ac2g\",\"id\":{}", flows.start);
        let (caller, called) = (self.places[cause.track], Micros(context.time(cause.begin)));
        self.entry(format_args!("\"ph\":\"s\",{flow},{caller},\"ts\":{called}"))?;
        self.entry(format_args!("\"ph\":\"f\",\"bp\":\"e\",{flow},{place},\"ts\":{time}"))
    }

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()> {
        let (name, pid) = (memory_name(holder(change)), self.pid(context, holder(change))?);
        let (time, MemoryChange { allocated, reserved, .. }) = (Micros(context.time(event.begin)), change);
        self.entry(format_args!(
            "\"ph\":\"C\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":0,\"ts\":{time},\
             \"args\":{{\"allocated\":{allocated},\"reserved\":{reserved}}}"
        ))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.write_all(b"\n]\n}\n")
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\"pid\":{},\"tid\":{}", self.pid, self.tid)
    }
}

/// Nanoseconds, shown as microseconds without loss.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
