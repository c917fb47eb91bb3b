//! Turns Kineto's entries into our events.

use std::collections::BTreeSet;
use std::io;

use rustc_hash::FxHashMap;

use super::entry::Entry;
use super::lost::Launches;
use super::names::{self, Category};
use crate::event::*;
use crate::import::json::{self, integer};
use crate::import::spool::{LAST_THREAD, Spool};

/// Added to each time while the earliest is unknown, since a file's times may be zero or negative and ours are not.
const BIAS_NS: u64 = 1 << 62;
/// Work that runs from time 0 for longer than this, a day, has an end and no start.
const LONGEST_WORK_NS: u64 = 86_400_000_000_000;
/// Linux's thread ids are below this. Those that are no such number are numbered from here.
const FIRST_MADE_UP_THREAD: u32 = 1 << 22;
/// PyTorch's `DeviceType` for CUDA, which ROCm builds use too, and for HIP.
const GPU_TYPES: [u8; 2] = [1, 6];

pub struct Converter {
    pub process: Process,
    pub launches: Launches,
    /// The sizes that calls gave, and the copies that lack one, until the two meet.
    sizes: FxHashMap<Correlation, u64>,
    sizeless: FxHashMap<Correlation, Event>,
    unknown_sizes: u64,
    spool: Spool,
    earliest: Nanos,
    /// By their spelling in the file, so that each is checked and unescaped once.
    names: FxHashMap<Box<[u8]>, (NameId, bool)>,
    operations: FxHashMap<NameId, Op>,
    odd_threads: FxHashMap<Box<[u8]>, Thread>,
    /// The pid and name of each process, and the pid, id and name of each thread.
    labels: Vec<(u32, Option<Thread>, String)>,
    calling_pids: BTreeSet<u32>,
    other_pid: u32,
    knew_any: bool,
    garbled: u64,
    unusable: u64,
}

impl Default for Converter {
    fn default() -> Self {
        Self {
            process: Process::default(),
            launches: Launches::default(),
            sizes: FxHashMap::default(),
            sizeless: FxHashMap::default(),
            unknown_sizes: 0,
            spool: Spool::in_order_of_ending(),
            earliest: Nanos(u64::MAX),
            names: FxHashMap::default(),
            operations: FxHashMap::default(),
            odd_threads: FxHashMap::default(),
            labels: Vec::new(),
            calling_pids: BTreeSet::new(),
            other_pid: 0,
            knew_any: false,
            garbled: 0,
            unusable: 0,
        }
    }
}

impl Converter {
    pub fn knew_any(&self) -> bool {
        self.knew_any
    }

    pub fn add(&mut self, entry: &Entry) {
        let converted = match (entry.phase, entry.name) {
            (b"X", _) => match names::category(entry.category) {
                Some(category) => self.span(entry, category),
                None => return self.knew_any |= entry.category == b"Trace",
            },
            // Before 2022 there were no totals, and the allocations alone do not give them.
            (b"i" | b"I", b"[memory]" | b"[OutOfMemory]") => match integer(entry.device_type) {
                Some(kind) if GPU_TYPES.contains(&kind) && !entry.allocated.is_empty() => self.memory(entry),
                _ => return,
            },
            (b"M", b"process_name" | b"thread_name") => {
                let thread = (entry.name == b"thread_name").then(|| self.thread(entry.tid));
                let label = json::text(entry.label).0.trim().to_owned();
                return self.labels.extend(integer(entry.pid).map(|pid| (pid, thread, label)));
            }
            _ => return,
        };
        self.knew_any = true;
        let Some(event) = converted else { return self.unusable += 1 };
        if event.begin > Nanos(0) {
            self.earliest = self.earliest.min(event.begin);
        }
        self.process.last_seen = self.process.last_seen.max(event.end);
        if entry.captured != b"true" && entry.error.is_empty() {
            self.launches.add(&event, &self.process.names);
        }
        match event.what {
            What::Device(DeviceWork { correlation, work: Work::Copy(_), .. }) if entry.bytes.is_empty() => {
                if let Some(bytes) = self.sizes.remove(&correlation) {
                    self.push_copy(event, Some(bytes));
                } else if let Some(earlier) = self.sizeless.insert(correlation, event) {
                    self.push_copy(earlier, None);
                }
                return;
            }
            What::Call(Call { correlation, op: Op::Copy(_), .. }) if correlation != Correlation::NONE => {
                if let Some(bytes) = integer(entry.size) {
                    match self.sizeless.remove(&correlation) {
                        Some(copy) => self.push_copy(copy, Some(bytes)),
                        None => drop(self.sizes.insert(correlation, bytes)),
                    }
                }
            }
            _ => {}
        }
        self.spool.push(&event);
    }

    fn push_copy(&mut self, mut event: Event, bytes: Option<u64>) {
        if let What::Device(DeviceWork { work: Work::Copy(transfer), .. }) = &mut event.what {
            transfer.bytes = bytes.unwrap_or(0);
        }
        self.unknown_sizes += u64::from(bytes.is_none());
        self.spool.push(&event);
    }

    fn span(&mut self, entry: &Entry, category: Category) -> Option<Event> {
        let begin = json::decimal(entry.time, 3)?;
        let (begin, end) = (biased(begin)?, biased(begin.checked_add(json::decimal(entry.duration, 3)?)?)?);
        let name = self.name(entry.name);
        let correlation = Correlation(integer(entry.correlation).unwrap_or(0));
        let bytes = || integer(entry.bytes).unwrap_or(0);
        let on_device = |work| {
            let device = Device::from_ordinal(integer(entry.device).or_else(|| integer(entry.pid))?)?;
            let stream =
                integer(entry.stream).or_else(|| integer(entry.tid.strip_prefix(b"stream").unwrap_or(entry.tid)));
            let what = What::Device(DeviceWork { device, stream: Stream(stream.unwrap_or(0)), correlation, work });
            // Kineto puts the work that CUPTI failed to time at 0.
            let untimed = begin == Nanos(BIAS_NS) && !(1..LONGEST_WORK_NS).contains(&end.since(begin));
            let (begin, end) = if untimed { (Nanos(0), Nanos(0)) } else { (begin, end) };
            Some(Event { thread: Thread(0), begin, end, what })
        };
        let what = match category {
            Category::Kernel => {
                let shared_bytes = integer(entry.shared_bytes).unwrap_or(0);
                return on_device(Work::Kernel(Kernel { name, grid: entry.grid, block: entry.block, shared_bytes }));
            }
            Category::Copy => return on_device(Work::Copy(names::transfer(self.process.names.get(name), bytes()))),
            Category::Fill => return on_device(Work::Fill { bytes: bytes() }),
            Category::Call => {
                self.calling_pids.extend(integer::<u32>(entry.pid));
                let op = *self.operations.entry(name).or_insert_with(|| names::operation(self.process.names.get(name)));
                let (device, stream, status, captured, continues) = Default::default();
                What::Call(Call { api: name, device, stream, correlation, status, captured, continues, op })
            }
            Category::Range(kind) => {
                if self.other_pid == 0 {
                    self.other_pid = integer(entry.pid).unwrap_or(0);
                }
                let kind = match kind {
                    _ if entry.name.starts_with(b"ProfilerStep#") => RangeKind::Step,
                    // In 2021 annotations were filed as operators. PyTorch's own look like `Optimizer.step#SGD.step`.
                    RangeKind::Operator if entry.category == b"Operator" && entry.name.contains(&b'#') => {
                        RangeKind::User
                    }
                    kind => kind,
                };
                What::Range(Range { kind, name, ..Range::default() })
            }
        };
        Some(Event { thread: self.thread(entry.tid), begin, end: end.max(begin), what })
    }

    fn memory(&mut self, entry: &Entry) -> Option<Event> {
        let (at, allocated) = (biased(json::decimal(entry.time, 3)?)?, integer(entry.allocated)?);
        let (bytes, failed) = (integer::<i64>(entry.bytes).unwrap_or(0), entry.name == b"[OutOfMemory]");
        let change = MemoryChange {
            device: Some(Device::from_ordinal(integer(entry.device)?)?),
            stream: Stream::DEFAULT,
            kind: MemoryKind::Block,
            address: Address(integer(entry.address).unwrap_or(0)),
            bytes: if failed { 0 } else { bytes },
            allocated,
            reserved: integer(entry.reserved).unwrap_or(allocated),
            stack: StackId::NONE,
            refused: if failed { bytes.unsigned_abs().max(1) } else { 0 },
        };
        Some(Event { thread: self.thread(entry.tid), begin: at, end: at, what: What::Memory(change) })
    }

    fn name(&mut self, raw: &[u8]) -> NameId {
        let (name, valid) = self.names.get(raw).copied().unwrap_or_else(|| {
            let (text, valid) = json::text(raw);
            *self.names.entry(raw.into()).or_insert((self.process.names.intern(&text), valid))
        });
        self.garbled += u64::from(!valid);
        name
    }

    fn thread(&mut self, raw: &[u8]) -> Thread {
        integer(raw).filter(|&id| id < FIRST_MADE_UP_THREAD).map(Thread).unwrap_or_else(|| {
            let next = Thread(FIRST_MADE_UP_THREAD.saturating_add(self.odd_threads.len() as u32).min(LAST_THREAD));
            self.odd_threads.get(raw).copied().unwrap_or_else(|| *self.odd_threads.entry(raw.into()).or_insert(next))
        })
    }

    pub fn finish(mut self) -> io::Result<(Spool, Process)> {
        std::mem::take(&mut self.sizeless).into_values().for_each(|copy| self.push_copy(copy, None));
        let mut process = self.process;
        process.identity.pid = self.calling_pids.first().copied().unwrap_or(self.other_pid);
        for (_, thread, name) in self.labels.into_iter().filter(|label| label.0 == process.identity.pid) {
            match thread {
                Some(thread) => drop(process.thread_names.insert(thread, name)),
                None => process.identity.command = vec![name],
            }
        }
        self.spool.shift_ns = BIAS_NS.min(self.earliest.0 - 1);
        process.last_seen = Nanos(process.last_seen.since(Nanos(self.spool.shift_ns)));
        let added_ns = (BIAS_NS - self.spool.shift_ns) as i64;
        process.identity.wall_offset_ns = process.identity.wall_offset_ns.saturating_sub(added_ns);

        let (garbled, unusable, pids) = (self.garbled, self.unusable, self.calling_pids.len());
        let sizeless = self.unknown_sizes;
        let warnings = [
            (garbled > 0, format!("{garbled} events have invalid UTF-8 or escapes in their names, and were kept")),
            (unusable > 0, format!("{unusable} events were skipped because they have no valid time or device")),
            (
                pids > 1,
                format!("the file merges {pids} processes, which are read as one; read their own files instead"),
            ),
            (sizeless > 0, format!("the sizes of {sizeless} copies are unknown, so bytes and rates fall short")),
        ];
        process.warnings.extend(warnings.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)));
        process.dropped = unusable;
        Ok((self.spool.finish()?, process))
    }
}

fn biased(ns: i128) -> Option<Nanos> {
    (ns.unsigned_abs() < BIAS_NS.into()).then(|| Nanos((ns + i128::from(BIAS_NS)) as u64))
}
