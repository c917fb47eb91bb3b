//! pprof's profile: device time by the ranges that launched it, and live memory by native stack.

use std::collections::HashMap;
use std::io::{self, Write};

use prost::Message;

use super::walk::Heading;
use crate::analysis::memory::{self, Memory, Moment, Place};
use crate::analysis::paths::{self, Paths, Ran};
use crate::event::{Device, Direction, NameId, Process, demangle};
use crate::import::Trace;

/// Each sample has one value for each of these, and the first is shown by default.
const SAMPLE_TYPES: [(&str, &str); 3] =
    [("device_time", "nanoseconds"), ("inuse_space", "bytes"), ("peak_space", "bytes")];

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// Also a label, which has the same two strings.
#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    value: u64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<ValueType>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "4")]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// The sums of any number of processes.
pub struct Pprof {
    profile: Profile,
    strings: HashMap<String, u64>,
    /// By name, file and line.
    locations: HashMap<(u64, u64, u32), u64>,
}

impl Pprof {
    pub fn new(heading: &Heading) -> Self {
        let mut pprof = Self { profile: Profile::default(), strings: HashMap::new(), locations: HashMap::new() };
        pprof.string("");
        pprof.profile.sample_types = SAMPLE_TYPES.map(|(name, unit)| pprof.pair(name, unit)).into();
        pprof.profile.default_sample_type = pprof.profile.sample_types[0].name;
        heading.warnings.iter().for_each(|warning| pprof.comment(warning));
        pprof
    }

    pub fn add(&mut self, trace: &Trace) -> io::Result<()> {
        let paths = paths::paths(trace)?;
        self.add_times(&paths);
        let memory = memory::analyze(trace)?;
        // Where there are two levels, the allocator's comes first, and the other is the same memory again.
        for pool in memory.pools.chunk_by(|one, other| one.device == other.device).map(|levels| &levels[0]) {
            self.add_holdings(&memory, pool.device, &pool.end, 1);
            self.add_holdings(&memory, pool.device, &pool.peak, 2);
        }
        // Naming the stacks adds warnings to those that the heading has.
        memory.process.warnings.iter().skip(paths.process.warnings.len()).for_each(|warning| self.comment(warning));
        Ok(())
    }

    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.profile.encode_to_vec())
    }

    fn comment(&mut self, text: &str) {
        let comment = self.string(text);
        self.profile.comments.push(comment);
    }

    fn add_times(&mut self, paths: &Paths) {
        let mut sums: Vec<_> = paths.device_ns.iter().collect();
        sums.sort();
        for (&(nest, device, ran), &ns) in sums {
            let names = &paths.process.names;
            let leaf = match ran {
                Ran::Kernel(name) => demangle(names.get(name)),
                Ran::Copy(Direction::HostToDevice) => "Memcpy HtoD".into(),
                Ran::Copy(Direction::DeviceToHost) => "Memcpy DtoH".into(),
                Ran::Copy(Direction::DeviceToDevice | Direction::Peer) => "Memcpy DtoD".into(),
                Ran::Copy(_) => "Memcpy".into(),
                Ran::Fill => "Memset".into(),
                Ran::Graph => "Graph".into(),
            };
            let frames = [&*leaf].into_iter().chain(paths.ranges(nest).map(|name| names.get(name)));
            let locations = frames.map(|name| self.location(name, "", 0)).collect();
            self.sample(&paths.process, Some(device), locations, 0, ns);
        }
    }

    fn add_holdings(&mut self, memory: &Memory, device: Option<Device>, moment: &Moment, value: usize) {
        for holding in &moment.holdings {
            let native = |place: &Place| {
                let (file, line) = place.source.as_ref().map_or((&*place.binary, 0), |(file, line)| (file, *line));
                self.location(&place.name(), file, line)
            };
            let mut locations: Vec<_> =
                memory.stacks.get(&holding.owner.stack).into_iter().flatten().map(native).collect();
            let ranges = [holding.owner.operator, holding.owner.range].into_iter().filter(|&name| name != NameId::NONE);
            locations.extend(ranges.map(|name| self.location(memory.process.names.get(name), "", 0)));
            self.sample(&memory.process, device, locations, value, holding.bytes);
        }
        if moment.unexplained() > 0 {
            self.sample(&memory.process, device, Vec::new(), value, moment.unexplained());
        }
    }

    /// Each stack is rooted in its device, which keeps pinned memory apart.
    fn sample(
        &mut self,
        process: &Process,
        device: Option<Device>,
        mut locations: Vec<u64>,
        value: usize,
        amount: u64,
    ) {
        let root = device.map_or("pinned host memory".into(), |device| format!("GPU {}", device.0));
        locations.push(self.location(&if process.simulated { format!("{root} (simulated)") } else { root }, "", 0));
        let mut values = vec![0; SAMPLE_TYPES.len()];
        values[value] = amount.min(i64::MAX as u64) as i64;
        let labels = [("pid", Some(process.identity.pid)), ("rank", process.identity.rank)];
        let labels =
            labels.into_iter().filter_map(|(name, number)| Some(self.pair(name, &number?.to_string()))).collect();
        self.profile.samples.push(Sample { locations, values, labels });
    }

    fn location(&mut self, name: &str, file: &str, line: u32) -> u64 {
        let (name, file, id) = (self.string(name), self.string(file), self.locations.len() as u64 + 1);
        *self.locations.entry((name, file, line)).or_insert_with(|| {
            self.profile.functions.push(Function { id, name, file });
            self.profile.locations.push(Location { id, line: Line { function: id, line } });
            id
        })
    }

    fn pair(&mut self, name: &str, value: &str) -> ValueType {
        ValueType { name: self.string(name), value: self.string(value) }
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            // pprof prints names as they are.
            self.profile.strings.push(crate::analysis::names::inert(text));
            *self.strings.entry(text.into()).or_insert(self.profile.strings.len() as u64 - 1)
        })
    }
}
