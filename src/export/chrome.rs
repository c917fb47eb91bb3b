//! Writes the Chrome trace format in PyTorch's dialect, which Perfetto and HolisticTraceAnalysis both read.

mod tracks;

use std::fmt::{self, Display};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use self::tracks::{Pids, Place, Tracks};
use crate::analysis::{Join, Survey, Timed};
use crate::event::*;
use crate::import::Trace;

/// How an export of ours begins, which tells it from a trace that PyTorch wrote.
pub const FIRST_BYTES: &str = "{\n\"exporter\": \"gputap\",\n";

/// A trace that has been read once, which tells what to say about it before its events.
pub struct Prepared {
    trace: Trace,
    survey: Survey,
    pub process: Process,
    /// When its earliest event began, since 1970.
    pub start_ns: Option<i128>,
}

impl Prepared {
    pub fn new(trace: Trace) -> io::Result<Self> {
        let (mut survey, mut first) = (Survey::default(), None::<Nanos>);
        let process = trace.replay(|event, _| {
            survey.add(event);
            if !matches!(event.what, What::Device(_)) || Timed::of(event).is_some() {
                first = Some(first.map_or(event.begin, |first| first.min(event.begin)));
            }
        })?;
        let first = process.open_calls.iter().map(|open| open.since).chain(first).min();
        let start_ns = first.map(|first| i128::from(first.0) + i128::from(process.identity.wall_offset_ns));
        Ok(Self { trace, survey, process, start_ns })
    }
}

/// What the file says of all its processes.
#[derive(Default)]
pub struct Heading {
    /// Times count from here, since viewers read them as floats.
    pub start_ns: i128,
    pub rank: u32,
    pub simulated: bool,
    pub warnings: Vec<String>,
}

pub struct Chrome<W> {
    out: W,
    start_ns: i128,
    pids: Pids,
    flows: u64,
    separator: &'static str,
}

impl<W: Write> Chrome<W> {
    pub fn begin(mut out: W, Heading { start_ns, rank, simulated, warnings }: &Heading) -> io::Result<Self> {
        // HolisticTraceAnalysis finds the rank by a pattern that needs the space.
        write!(
            out,
            "{FIRST_BYTES}\"schemaVersion\": 1,\n\"distributedInfo\": {{\"rank\": {rank}}},\n\"simulated\": {simulated},\n\
             \"warnings\": {},\n\"displayTimeUnit\": \"ns\",\n\"baseTimeNanoseconds\": {start_ns},\n\"traceEvents\": [",
            serde_json::to_string(warnings)?
        )?;
        Ok(Self { out, start_ns: *start_ns, pids: Pids::default(), flows: 0, separator: "\n" })
    }

    pub fn add(&mut self, Prepared { trace, survey, process, .. }: Prepared) -> io::Result<()> {
        let tracks = Tracks::new(&mut self.pids, process.identity.pid);
        let mut writer = ProcessWriter { file: self, process: &process, tracks, quoted: FxHashMap::default() };
        let (mut join, mut open, mut written) = (Join::new(survey), OpenRanges::default(), Ok(()));
        trace.replay(|event, _| {
            if written.is_ok() {
                written = writer.event(event, &mut join, &mut open);
            }
        })?;
        written?;
        for OpenCall { thread, since, call } in &process.open_calls {
            let event =
                Event { thread: *thread, begin: *since, end: process.last_seen.max(*since), what: What::Call(*call) };
            writer.call(&event, call, ",\"unfinished\":true")?;
        }
        // The innermost first, as if each had been closed.
        open.close_all(process.last_seen).iter().rev().try_for_each(|event| writer.range(event))?;
        writer.labels()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(b"\n]\n}\n")?;
        self.out.flush().map(|()| self.out)
    }

    fn entry(&mut self, fields: fmt::Arguments) -> io::Result<()> {
        write!(self.out, "{}{{{fields}}}", std::mem::replace(&mut self.separator, ",\n"))
    }
}

struct ProcessWriter<'a, W> {
    file: &'a mut Chrome<W>,
    process: &'a Process,
    tracks: Tracks,
    /// Each name as a JSON string, demangled.
    quoted: FxHashMap<NameId, std::rc::Rc<str>>,
}

/// Where a flow starts.
type Origin = (Place, Nanos);

impl<W: Write> ProcessWriter<'_, W> {
    fn event(&mut self, event: &Event, join: &mut Join<Origin>, open: &mut OpenRanges) -> io::Result<()> {
        let mut place = Place::default();
        match &event.what {
            What::Call(call) => place = self.call(event, call, "")?,
            What::Memory(change) => self.memory(event.begin, change)?,
            What::Range(_) => open.join(event).map_or(Ok(()), |whole| self.range(&whole))?,
            What::Device(_) => {}
        }
        let mut ready = Vec::new();
        join.add(event, |_| (place, event.begin), |timed, origin| ready.push((timed, origin)));
        ready.into_iter().try_for_each(|(timed, origin)| self.work(&timed, origin))
    }

    fn call(&mut self, event: &Event, call: &Call, more: &str) -> io::Result<Place> {
        let name = self.quoted(call.api);
        let mut args = format!("\"correlation\":{}{more}", call.correlation.0);
        // An argument named `stream` would make HolisticTraceAnalysis take the call for device work.
        if let Some(device) = call.device {
            args += &format!(",\"on device\":{},\"on stream\":{}", device.0, self.tracks.stream_number(call.stream));
        }
        match call.op {
            Op::Launch(kernel) if kernel.name != NameId::NONE => {
                args += &format!(",\"kernel\":{},{}", self.quoted(kernel.name), shape(&kernel));
            }
            Op::Copy(copy) if copy.bytes > 0 => {
                args += &format!(",\"bytes\":{},\"kind\":\"{}\"", copy.bytes, copy_name(&copy));
            }
            Op::Fill { bytes: bytes @ 1.. } | Op::Alloc { bytes: bytes @ 1.., .. } => {
                args += &format!(",\"bytes\":{bytes}")
            }
            _ => {}
        }
        args.extend((call.status != 0).then(|| format!(",\"error\":{}", call.status)));
        args.extend(call.captured.then_some(",\"captured\":true"));
        if call.continues {
            return self.moment(event, "batched_copy", &name, &args);
        }
        let place = self.tracks.on_host(event.thread, event.begin, event.end);
        self.slice(place, (event.begin, event.end), "cuda_runtime", &name, &args).map(|()| place)
    }

    fn range(&mut self, event: &Event) -> io::Result<()> {
        let What::Range(range) = event.what else { return Ok(()) };
        let category = match range.kind {
            RangeKind::User | RangeKind::Step => "user_annotation",
            RangeKind::Operator => "cpu_op",
            RangeKind::Function => "python_function",
        };
        let name = self.quoted(range.name);
        let args = if range.domain == NameId::NONE {
            String::new()
        } else {
            format!("\"domain\":{}", self.quoted(range.domain))
        };
        if range.edge == Edge::Mark {
            return self.moment(event, category, &name, &args).map(drop);
        }
        let place = self.tracks.on_host(event.thread, event.begin, event.end);
        self.slice(place, (event.begin, event.end), category, &name, &args)
    }

    fn work(&mut self, timed: &Timed, origin: Option<Origin>) -> io::Result<()> {
        let DeviceWork { device, stream, correlation, work } = timed.work;
        let (category, name, detail) = match work {
            Work::Kernel(kernel) => ("kernel", self.quoted(kernel.name), shape(&kernel)),
            Work::Copy(copy) => ("gpu_memcpy", quote(&copy_name(&copy)).into(), format!("\"bytes\":{}", copy.bytes)),
            Work::Fill { bytes } => ("gpu_memset", quote("Memset (Device)").into(), format!("\"bytes\":{bytes}")),
            Work::Graph(graph) => ("kernel", quote("CUDA graph").into(), format!("\"graph id\":{}", graph.0)),
        };
        let place = self.tracks.on_device(&mut self.file.pids, timed);
        let (device, stream, correlation) = (device.0, self.tracks.stream_number(stream), correlation.0);
        let args = format!("\"device\":{device},\"stream\":{stream},\"correlation\":{correlation},{detail}");
        self.slice(place, (timed.begin, timed.end), category, &name, &args)?;
        let Some((caller, called)) = origin else { return Ok(()) };
        // Each node of a graph needs a flow of its own.
        self.file.flows += 1;
        let flow = format!("\"cat\":\"ac2g\",\"name\":\"ac2g\",\"id\":{}", self.file.flows);
        self.file.entry(format_args!("\"ph\":\"s\",{flow},{caller},\"ts\":{}", self.time(called)))?;
        self.file.entry(format_args!("\"ph\":\"f\",\"bp\":\"e\",{flow},{place},\"ts\":{}", self.time(timed.begin)))
    }

    fn memory(&mut self, at: Nanos, change: &MemoryChange) -> io::Result<()> {
        let (name, pid) = match change.device.filter(|_| change.kind != MemoryKind::Pinned) {
            Some(device) => ("Memory", self.tracks.device_pid(&mut self.file.pids, device)),
            None => ("Pinned memory", self.tracks.host_pid),
        };
        let (time, MemoryChange { allocated, reserved, .. }) = (self.time(at), change);
        self.file.entry(format_args!(
            "\"ph\":\"C\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":0,\"ts\":{time},\
             \"args\":{{\"allocated\":{allocated},\"reserved\":{reserved}}}"
        ))
    }

    fn slice(
        &mut self,
        place: Place,
        (begin, end): (Nanos, Nanos),
        category: &str,
        name: &str,
        args: &str,
    ) -> io::Result<()> {
        let (time, length) = (self.time(begin), Micros(end.since(begin)));
        self.file.entry(format_args!(
            "\"ph\":\"X\",\"cat\":\"{category}\",\"name\":{name},{place},\"ts\":{time},\"dur\":{length},\"args\":{{{args}}}"
        ))
    }

    fn moment(&mut self, event: &Event, category: &str, name: &str, args: &str) -> io::Result<Place> {
        let (place, time) = (self.tracks.of_thread(event.thread), self.time(event.begin));
        let fields = format_args!("\"cat\":\"{category}\",\"name\":{name},{place},\"ts\":{time},\"args\":{{{args}}}");
        self.file.entry(format_args!("\"ph\":\"i\",\"s\":\"t\",{fields}")).map(|()| place)
    }

    fn labels(&mut self) -> io::Result<()> {
        for (kind, place, name) in self.tracks.labels(self.process) {
            let name = quote(&name);
            self.file.entry(format_args!(
                "\"ph\":\"M\",\"name\":\"{kind}\",{place},\"ts\":0,\"args\":{{\"name\":{name}}}"
            ))?;
        }
        Ok(())
    }

    fn time(&self, moment: Nanos) -> Micros {
        let since_1970 = i128::from(moment.0) + i128::from(self.process.identity.wall_offset_ns);
        Micros((since_1970 - self.file.start_ns).clamp(0, u64::MAX.into()) as u64)
    }

    fn quoted(&mut self, name: NameId) -> std::rc::Rc<str> {
        self.quoted.entry(name).or_insert_with(|| quote(&demangle(self.process.names.get(name))).into()).clone()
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

fn shape(Kernel { grid, block, shared_bytes, .. }: &Kernel) -> String {
    format!("\"grid\":{grid:?},\"block\":{block:?},\"shared memory\":{shared_bytes}")
}

fn copy_name(copy: &Transfer) -> String {
    let host = if copy.pageable { "Pageable" } else { "Pinned" };
    match copy.direction {
        Direction::HostToDevice => format!("Memcpy HtoD ({host} -> Device)"),
        Direction::DeviceToHost => format!("Memcpy DtoH (Device -> {host})"),
        Direction::DeviceToDevice => "Memcpy DtoD (Device -> Device)".into(),
        Direction::Peer => "Memcpy PtoP (Device -> Device)".into(),
        Direction::HostToHost => "Memcpy HtoH".into(),
        Direction::Unknown => "Memcpy".into(),
    }
}
