//! The times, names and details that every timeline shows in the same way.

use std::fmt::{self, Display};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::titles::{self, Fact};
use super::tracks::{Owner, Track};
use super::walk::Slice;
use crate::event::*;

/// Streams that go by small numbers keep them. Handles are numbered from here.
const FIRST_HANDLE_NUMBER: u32 = 1000;

/// The process that is being exported, and the texts of the whole file.
#[derive(Default)]
pub struct Context {
    pub process: Process,
    pub first_seen: Option<Nanos>,
    start_ns: i128,
    texts: FxHashMap<Rc<str>, usize>,
    names: FxHashMap<NameId, Text>,
    stream_numbers: FxHashMap<Stream, u32>,
}

/// Equal texts have one index, which counts up from 0 through the file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Text {
    pub index: usize,
    pub text: Rc<str>,
}

pub type Detail = (&'static str, Value);

#[derive(PartialEq, Eq, Hash)]
pub enum Value {
    Number(u64),
    Status(i32),
    Text(Text),
    Dimensions([u32; 3]),
    True,
}

/// The categories of PyTorch's profiler, and one for the further copies of a batch.
#[derive(Clone, Copy)]
pub enum Category {
    Kernel,
    Copy,
    Fill,
    Call,
    BatchedCopy,
    Annotation,
    Operator,
    Function,
}

impl Category {
    pub const NAMES: [&str; 8] = [
        "kernel",
        "gpu_memcpy",
        "gpu_memset",
        "cuda_runtime",
        "batched_copy",
        "user_annotation",
        "cpu_op",
        "python_function",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl Context {
    pub fn new(start_ns: i128) -> Self {
        Self { start_ns, ..Self::default() }
    }

    pub fn enter(&mut self, process: Process, first_seen: Option<Nanos>) {
        *self = Self { process, first_seen, texts: std::mem::take(&mut self.texts), ..Self::new(self.start_ns) };
    }

    pub fn since_1970(&self, moment: Nanos) -> i128 {
        i128::from(moment.0) + i128::from(self.process.identity.wall_offset_ns)
    }

    /// Nanoseconds since the file's start.
    pub fn time(&self, moment: Nanos) -> u64 {
        (self.since_1970(moment) - self.start_ns).clamp(0, i64::MAX.into()) as u64
    }

    pub fn text(&mut self, text: &str) -> Text {
        if let Some((text, &index)) = self.texts.get_key_value(text) {
            return Text { index, text: text.clone() };
        }
        let new = Text { index: self.texts.len(), text: text.into() };
        self.texts.insert(new.text.clone(), new.index);
        new
    }

    /// Demangled.
    pub fn name(&mut self, name: NameId) -> Text {
        self.names.get(&name).cloned().unwrap_or_else(|| {
            let demangled = demangle(self.process.names.get(name)).into_owned();
            let text = self.text(&demangled);
            self.names.entry(name).or_insert(text).clone()
        })
    }

    /// Never 0, which HolisticTraceAnalysis does not take for a stream.
    pub fn stream_number(&mut self, stream: Stream) -> u32 {
        match u32::try_from(stream.0) {
            Ok(small @ 1..FIRST_HANDLE_NUMBER) => small,
            _ => {
                let next = FIRST_HANDLE_NUMBER + self.stream_numbers.len() as u32;
                *self.stream_numbers.entry(stream).or_insert(next)
            }
        }
    }

    /// The title over a device's tracks, or the host's.
    pub fn title(&self, device: Option<Device>) -> String {
        let Process { identity, devices, simulated, .. } = &self.process;
        let process = (identity.pid != 0).then(|| format!("process {}", identity.pid));
        let who = identity.rank.map(|rank| format!("rank {rank}")).or(process);
        let notes: Vec<_> = who.into_iter().chain(simulated.then(|| "simulated".into())).collect();
        let what = match device {
            Some(device) => format!("GPU {} {}", device.0, devices.get(&device).map_or("", |info| &info.name)),
            None => identity.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("Host").into(),
        };
        if notes.is_empty() { what.trim_end().into() } else { format!("{} ({})", what.trim_end(), notes.join(", ")) }
    }

    pub fn track_name(&self, track: Track) -> String {
        let Process { thread_names, stream_names, .. } = &self.process;
        let name = match track.owner {
            Owner::Thread(thread) => thread_names.get(&thread).cloned().unwrap_or(format!("thread {}", thread.0)),
            Owner::Stream(_, stream) => stream_names.get(&stream).cloned().unwrap_or(match stream {
                Stream::DEFAULT => "default stream".into(),
                Stream(number) if number < FIRST_HANDLE_NUMBER.into() => format!("stream {number}"),
                Stream(handle) => format!("stream {handle:#x}"),
            }),
        };
        if track.lane == 0 { name } else { format!("{name} (overlapping)") }
    }

    pub fn label(&mut self, what: &What) -> (Category, Text) {
        match *what {
            What::Call(call) if call.continues => (Category::BatchedCopy, self.name(call.api)),
            What::Call(call) => (Category::Call, self.name(call.api)),
            What::Device(DeviceWork { work, .. }) => match work {
                Work::Kernel(kernel) => (Category::Kernel, self.name(kernel.name)),
                Work::Copy(copy) => (Category::Copy, self.text(copy_name(&copy))),
                Work::Fill { .. } => (Category::Fill, self.text("Memset (Device)")),
                Work::Graph(_) => (Category::Kernel, self.text("CUDA graph")),
            },
            What::Range(Range { kind, name, .. }) => match kind {
                RangeKind::User | RangeKind::Step => (Category::Annotation, self.name(name)),
                RangeKind::Operator => (Category::Operator, self.name(name)),
                RangeKind::Function => (Category::Function, self.name(name)),
            },
            What::Memory(_) => (Category::Annotation, self.name(NameId::NONE)),
        }
    }

    /// What a viewer lists for a selected slice, under PyTorch's keys where it has them.
    pub fn details(&mut self, slice: &Slice) -> Vec<Detail> {
        let mut list = Vec::with_capacity(8);
        match slice.event.what {
            What::Call(call) => {
                list.push(("correlation", Value::Number(call.correlation.0)));
                list.extend(slice.unfinished.then_some(("unfinished", Value::True)));
                // An argument named `stream` would make HolisticTraceAnalysis take the call for device work.
                if let Some(device) = call.device {
                    list.push(("on device", Value::Number(device.0.into())));
                    list.push(("on stream", Value::Number(self.stream_number(call.stream).into())));
                }
                match call.op {
                    Op::Launch(kernel) if kernel.name != NameId::NONE => {
                        list.push(("kernel", Value::Text(self.name(kernel.name))));
                        list.extend(shape(&kernel));
                    }
                    Op::Copy(copy) if copy.bytes > 0 => {
                        list.push(("bytes", Value::Number(copy.bytes)));
                        list.push(("kind", Value::Text(self.text(copy_name(&copy)))));
                    }
                    Op::Fill { bytes: bytes @ 1.. } | Op::Alloc { bytes: bytes @ 1.., .. } => {
                        list.push(("bytes", Value::Number(bytes)))
                    }
                    Op::Collective(collective) => {
                        for (key, fact) in titles::collective(&self.process, &collective) {
                            list.push(match fact {
                                Fact::Number(number) => (key, Value::Number(number)),
                                Fact::Text(text) => (key, Value::Text(self.text(&text))),
                            });
                        }
                    }
                    _ => {}
                }
                list.extend((call.status != 0).then_some(("error", Value::Status(call.status))));
                list.extend(call.captured.then_some(("captured", Value::True)));
            }
            What::Device(DeviceWork { device, stream, correlation, work }) => {
                list.push(("device", Value::Number(device.0.into())));
                list.push(("stream", Value::Number(self.stream_number(stream).into())));
                list.push(("correlation", Value::Number(correlation.0)));
                match work {
                    Work::Kernel(kernel) => list.extend(shape(&kernel)),
                    Work::Copy(Transfer { bytes, .. }) | Work::Fill { bytes } => {
                        list.push(("bytes", Value::Number(bytes)))
                    }
                    Work::Graph(graph) => list.push(("graph id", Value::Number(graph.0.into()))),
                }
            }
            What::Range(Range { domain: NameId::NONE, .. }) | What::Memory(_) => {}
            What::Range(range) => list.push(("domain", Value::Text(self.name(range.domain)))),
        }
        list
    }
}

impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Number(number) => write!(out, "{number}"),
            Value::Status(status) => write!(out, "{status}"),
            Value::Text(text) => out.write_str(&text.text),
            Value::Dimensions(sizes) => write!(out, "{sizes:?}"),
            Value::True => out.write_str("true"),
        }
    }
}

/// The device whose totals a record carries, or none for pinned host memory.
pub fn holder(change: &MemoryChange) -> Option<Device> {
    change.device.filter(|_| change.kind != MemoryKind::Pinned)
}

pub fn memory_name(holder: Option<Device>) -> &'static str {
    if holder.is_some() { "Memory" } else { "Pinned memory" }
}

fn shape(kernel: &Kernel) -> [Detail; 3] {
    [
        ("grid", Value::Dimensions(kernel.grid)),
        ("block", Value::Dimensions(kernel.block)),
        ("shared memory", Value::Number(kernel.shared_bytes.into())),
    ]
}

fn copy_name(copy: &Transfer) -> &'static str {
    match (copy.direction, copy.pageable) {
        (Direction::HostToDevice, true) => "Memcpy HtoD (Pageable -> Device)",
        (Direction::HostToDevice, false) => "Memcpy HtoD (Pinned -> Device)",
        (Direction::DeviceToHost, true) => "Memcpy DtoH (Device -> Pageable)",
        (Direction::DeviceToHost, false) => "Memcpy DtoH (Device -> Pinned)",
        (Direction::DeviceToDevice, _) => "Memcpy DtoD (Device -> Device)",
        (Direction::Peer, _) => "Memcpy PtoP (Device -> Device)",
        (Direction::HostToHost, _) => "Memcpy HtoH",
        (Direction::Unknown, _) => "Memcpy",
    }
}
