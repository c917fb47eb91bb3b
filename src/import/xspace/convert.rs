//! Turns XSpace's events into ours.

use std::collections::BTreeSet;
use std::io;

use rustc_hash::FxHashMap;

use super::messages::{XEvent, XStat};
use super::{Line, Plane};
use crate::event::*;
use crate::import::kineto;
use crate::import::spool::{LAST_THREAD, Spool};

/// Added to every time, since a file's may be zero or a little below and ours are not.
const HEADROOM_NS: i64 = 1 << 40;

#[derive(Clone, Copy)]
pub enum Side {
    Host,
    Device(Device),
}

#[derive(Clone, Copy)]
pub enum Track {
    Thread(Thread),
    Stream(Device, Stream),
    /// What gputap's own tracer has to say of the profile.
    Notes,
}

pub struct Converter {
    pub process: Process,
    spool: Spool,
    threads: FxHashMap<u64, Thread>,
    other_devices: BTreeSet<String>,
}

impl Default for Converter {
    fn default() -> Self {
        let (process, threads, other_devices) = Default::default();
        Self { process, spool: Spool::in_order_of_ending(), threads, other_devices }
    }
}

/// The stats of an event or of a plane, by name.
#[derive(Clone, Copy)]
struct Stats<'a> {
    all: &'a [XStat],
    names: &'a FxHashMap<i64, String>,
}

impl<'a> Stats<'a> {
    fn find(self, name: &str) -> Option<&'a XStat> {
        self.all.iter().find(|stat| self.names.get(&stat.metadata_id).is_some_and(|its| its == name))
    }

    fn text(self, name: &str) -> Option<&'a str> {
        let stat = self.find(name)?;
        match stat.reference {
            Some(id) => Some(self.names.get(&(id as i64)).map_or("", String::as_str)),
            None => Some(str::from_utf8(&stat.text).unwrap_or_default()),
        }
    }

    fn number(self, name: &str) -> Option<u64> {
        let stat = self.find(name)?;
        stat.unsigned.or(stat.signed.map(|number| number as u64)).or_else(|| self.text(name)?.parse().ok())
    }
}

/// One value of details such as `size:112 dest:4 async:0`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    details.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix(':'))
}

fn size(details: &str) -> u64 {
    ["size", "num_bytes"].iter().find_map(|key| detail(details, key)?.parse().ok()).unwrap_or(0)
}

fn transfer(name: &str, details: &str) -> Transfer {
    let direction = match name.strip_prefix("Memcpy") {
        Some("H2D") => Direction::HostToDevice,
        Some("D2H") => Direction::DeviceToHost,
        Some("D2D") => Direction::DeviceToDevice,
        Some("P2P") => Direction::Peer,
        Some("H2H") => Direction::HostToHost,
        _ => Direction::Unknown,
    };
    let pageable = ["kind_src", "kind_dst"].iter().any(|key| detail(details, key) == Some("pageable"));
    Transfer { direction, bytes: size(details), synchronous: detail(details, "async") == Some("0"), pageable }
}

impl Converter {
    /// Returns nothing for a plane whose events are of no use.
    pub fn begin_plane(&mut self, plane: &Plane) -> Option<Side> {
        let stats = Stats { all: &plane.stats, names: &plane.stat_names };
        if let Some(start_ns) = stats.number("profile_start_time") {
            self.process.identity.wall_offset_ns = start_ns as i64;
        }
        if let Some(index) = plane.name.strip_prefix("/device:GPU:") {
            let device = Device::from_ordinal(index.split(' ').next()?.parse().ok()?)?;
            let info = self.process.devices.entry(device).or_default();
            info.memory_bytes = stats.number("memory_size").unwrap_or(info.memory_bytes);
            info.name.push_str(stats.text("gpu_device_name").filter(|_| info.name.is_empty()).unwrap_or_default());
            return Some(Side::Device(device));
        }
        if plane.name.starts_with("/device:") && plane.lines.iter().any(|line| line.events > 0) {
            self.other_devices.insert(plane.name.clone());
        }
        (plane.name.starts_with("/host:") || plane.name == "Host Threads").then_some(Side::Host)
    }

    /// A device's other lines, such as `XLA Ops` and `Steps`, are derived from its streams and tell of the same work.
    pub fn begin_line(&mut self, side: Side, line: &Line) -> Option<Track> {
        match side {
            Side::Device(device) => line.name.starts_with("Stream").then_some(Track::Stream(device, Stream(line.id))),
            Side::Host if line.name == "gputap" && line.id > LAST_THREAD.into() => Some(Track::Notes),
            Side::Host => {
                let next = Thread((self.threads.len() as u32 + 1).min(LAST_THREAD));
                let thread = *self.threads.entry(line.id).or_insert(next);
                if !line.name.is_empty() {
                    self.process.thread_names.insert(thread, line.name.clone());
                }
                Some(Track::Thread(thread))
            }
        }
    }

    /// `event` is `None` if it could not be decoded.
    pub fn add(&mut self, plane: &Plane, track: Track, line_ns: i64, event: Option<XEvent>) {
        let known = |stat: &XStat| plane.stat_names.contains_key(&stat.metadata_id);
        let event = event.filter(|event| !plane.is_cut_off || event.stats.iter().all(known));
        let named = event.as_ref().and_then(|event| Some((event, plane.event_names.get(&event.metadata_id)?)));
        let Some((event, name)) = named else { return self.process.dropped += 1 };
        let at = |ps: i128| u64::try_from(i128::from(line_ns) + i128::from(HEADROOM_NS) + ps.div_euclid(1000)).ok();
        let (begin_ps, duration_ps) = (i128::from(event.offset_ps), i128::from(event.duration_ps.max(0)));
        let Some((begin, end)) = at(begin_ps).zip(at(begin_ps + duration_ps)) else { return self.process.dropped += 1 };
        let stats = Stats { all: &event.stats, names: &plane.stat_names };
        let correlation = stats.number("correlation_id").map(Correlation);
        let (thread, what) = match track {
            _ if event.num_occurrences > 0 => return,
            Track::Notes => return self.process.simulated |= name.starts_with("simulated"),
            Track::Thread(thread) => (thread, self.on_host(name, stats, correlation)),
            Track::Stream(device, stream) => {
                let correlation = correlation.unwrap_or_default();
                let done = |work| What::Device(DeviceWork { device, stream, correlation, work });
                (Thread(0), self.work(name, stats).map(done))
            }
        };
        if let Some(what) = what {
            self.process.last_seen = self.process.last_seen.max(Nanos(end));
            self.spool.push(&Event { thread, begin: Nanos(begin), end: Nanos(end), what });
        }
    }

    fn work(&mut self, name: &str, stats: Stats) -> Option<Work> {
        if let Some(details) = stats.text("kernel_details") {
            let dimensions = |key| {
                let mut sizes = detail(details, key).unwrap_or_default().split(',');
                [(); 3].map(|()| sizes.next().and_then(|size| size.parse().ok()).unwrap_or(0))
            };
            let shared = |key| detail(details, key).and_then(|bytes| bytes.parse::<u32>().ok()).unwrap_or(0);
            let shared_bytes = shared("static_shared").saturating_add(shared("dynamic_shared"));
            let (name, grid, block) = (self.process.names.intern(name), dimensions("grid"), dimensions("block"));
            return Some(Work::Kernel(Kernel { name, grid, block, shared_bytes }));
        }
        let details = |stat, start| stats.text(stat).or(name.starts_with(start).then_some(""));
        let copy = details("memcpy_details", "Memcpy").map(|details| Work::Copy(transfer(name, details)));
        let fill = || details("memset_details", "Memset").map(|details| Work::Fill { bytes: size(details) });
        // A graph that was timed as a whole, in XLA's spelling and in ours.
        let is_graph = name.starts_with("CudaGraph") || name == "Graph";
        copy.or_else(fill).or(is_graph.then_some(Work::Graph(GraphId::default())))
    }

    fn on_host(&mut self, name: &str, stats: Stats, correlation: Option<Correlation>) -> Option<What> {
        if let Some(correlation) = correlation {
            // A launch bears its kernel's name, unless gputap wrote it.
            let work = stats.text("work");
            let (api, op) = match self.work(work.unwrap_or(name), stats) {
                Some(Work::Kernel(kernel)) => (work.map_or("kernel launch", |_| name), Op::Launch(kernel)),
                Some(Work::Copy(transfer)) => (name, Op::Copy(transfer)),
                Some(Work::Fill { bytes }) => (name, Op::Fill { bytes }),
                _ => (name, kineto::operation(name)),
            };
            let (api, (device, stream, status, captured, continues)) =
                (self.process.names.intern(api), Default::default());
            return Some(What::Call(Call { api, device, stream, correlation, status, captured, continues, op }));
        }
        let (kind, name) = match (name, stats.number("step_num")) {
            ("MemoryAllocation", _) => return memory(stats, 1),
            ("MemoryDeallocation", _) => return memory(stats, -1),
            // TensorFlow's scheduler, which is around every operator and says nothing of any.
            _ if name.starts_with("Executor") => return None,
            (_, Some(number)) => (RangeKind::Step, &*format!("{name} {number}")),
            _ => name.strip_prefix('$').map_or((RangeKind::Operator, name), |name| (RangeKind::Function, name)),
        };
        Some(What::Range(Range { kind, name: self.process.names.intern(name), ..Range::default() }))
    }

    pub fn finish(mut self) -> io::Result<(Spool, Process)> {
        let Process { identity, warnings, dropped, .. } = &mut self.process;
        identity.wall_offset_ns = identity.wall_offset_ns.saturating_sub(HEADROOM_NS);
        warnings
            .extend((*dropped > 0).then(|| format!("{dropped} events were skipped, being damaged or without a name")));
        if let Some(first) = self.other_devices.first() {
            warnings.push(format!("only GPUs are read, and not the work of devices such as {first}"));
        }
        Ok((self.spool.finish()?, self.process))
    }
}

/// The allocators are named like `GPU_4_bfc` and `gpu_host_bfc`, and ours like `GPU_4` and `host`. What they call
/// reserved is in addition to allocated.
fn memory(stats: Stats, sign: i64) -> Option<What> {
    let allocator = stats.text("allocator_name")?;
    let (device, kind) = match allocator.strip_prefix("GPU_") {
        Some(rest) => (Some(Device::from_ordinal(rest.split(['_', ' ']).next()?.parse().ok()?)?), MemoryKind::Block),
        None if allocator.split(['_', ' ']).any(|word| word == "host") => (None, MemoryKind::Pinned),
        None => return None,
    };
    let allocated = stats.number("bytes_allocated")?;
    Some(What::Memory(MemoryChange {
        device,
        stream: Stream::DEFAULT,
        kind,
        address: Address(stats.number("addr").unwrap_or(0)),
        bytes: (stats.number("allocation_bytes")? as i64).saturating_mul(sign),
        allocated,
        reserved: allocated.saturating_add(stats.number("bytes_reserved").unwrap_or(0)),
        stack: StackId::NONE,
        refused: 0,
    }))
}
