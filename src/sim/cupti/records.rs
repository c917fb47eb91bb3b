//! Activity records, laid out as CUPTI 12.9 and 13.2 lay them out. Fields that are not written are zero.

use crate::clock::Foreign;
use crate::observer::{CopyEnd, Detail, MemoryKind, Operation, WaitKind};
use crate::state;

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const KERNEL: u32 = 3;
pub const DRIVER: u32 = 4;
pub const CONCURRENT_KERNEL: u32 = 10;
pub const MEMCPY2: u32 = 22;
pub const SYNCHRONIZATION: u32 = 38;
pub const EXTERNAL_CORRELATION: u32 = 39;
pub const GRAPH_TRACE: u32 = 51;

const NONE: u32 = u32::MAX;

/// The size of a kind of record, if the simulator makes it.
pub fn size_of_kind(kind: u32) -> Option<usize> {
    Some(match kind {
        KERNEL | CONCURRENT_KERNEL if state::is_13() => 224, // CUpti_ActivityKernel11
        KERNEL | CONCURRENT_KERNEL => 208,                   // CUpti_ActivityKernel9
        MEMCPY | MEMCPY2 => 96,                              // CUpti_ActivityMemcpy6, CUpti_ActivityMemcpyPtoP4
        MEMSET => 88,                                        // CUpti_ActivityMemset4
        SYNCHRONIZATION | GRAPH_TRACE => 56, // CUpti_ActivitySynchronization2, CUpti_ActivityGraphTrace2
        DRIVER => 40,                        // CUpti_ActivityAPI
        EXTERNAL_CORRELATION => 24,          // CUpti_ActivityExternalCorrelation
        _ => return None,
    })
}

pub fn kind_of(detail: &Detail, serial_kernels: bool) -> u32 {
    match detail {
        Detail::Kernel { .. } if serial_kernels => KERNEL,
        Detail::Kernel { .. } => CONCURRENT_KERNEL,
        Detail::Copy { from, to, .. } if is_peer(from, to) => MEMCPY2,
        Detail::Copy { .. } => MEMCPY,
        Detail::Fill { .. } => MEMSET,
        Detail::Graph => GRAPH_TRACE,
        Detail::Wait { .. } => SYNCHRONIZATION,
    }
}

fn on_host(end: &CopyEnd) -> bool {
    matches!(end.kind, MemoryKind::Pageable | MemoryKind::Pinned)
}

fn is_peer(from: &CopyEnd, to: &CopyEnd) -> bool {
    !on_host(from) && !on_host(to) && from.device != to.device
}

/// `CUpti_ActivityMemcpyKind`.
fn copy_kind(from: &CopyEnd, to: &CopyEnd) -> u8 {
    const PEER: u8 = 10;
    // By source, then by target: host, device, array.
    const KINDS: [[u8; 3]; 3] = [[9, 1, 3], [2, 8, 7], [4, 6, 5]];
    let place = |end: &CopyEnd| usize::from(!on_host(end)) + usize::from(end.kind == MemoryKind::Array);
    if is_peer(from, to) { PEER } else { KINDS[place(from)][place(to)] }
}

/// `CUpti_ActivityMemoryKind`.
fn memory_kind(kind: MemoryKind) -> u8 {
    kind as u8 + 1
}

/// A record that lacks only its timestamps, which are worked out on delivery.
pub struct Record {
    pub bytes: Vec<u8>,
    /// The offset of the start, which the end follows, and the two times on the driver's timeline.
    pub times: Option<(usize, u64, u64)>,
    pub times_lost: bool,
    /// The client's clock that was registered when the record was made.
    pub clock: Option<Foreign>,
}

impl Record {
    fn new(kind: u32, times: Option<(usize, u64, u64)>) -> Self {
        let bytes = vec![0; size_of_kind(kind).expect("the simulator makes this kind")];
        Self { bytes, times, times_lost: false, clock: None }.words(0, &[kind])
    }

    fn put(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.bytes[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }

    fn words(self, offset: usize, words: &[u32]) -> Self {
        words.iter().enumerate().fold(self, |record, (index, word)| record.put(offset + 4 * index, &word.to_ne_bytes()))
    }

    fn long(self, offset: usize, value: u64) -> Self {
        self.put(offset, &value.to_ne_bytes())
    }

    pub fn call(id: u32, (start, end): (u64, u64), thread: u32, correlation: u32, status: u32) -> Self {
        let record = Self::new(DRIVER, Some((8, start, end))).words(4, &[id]);
        record.words(24, &[std::process::id(), thread, correlation, status])
    }

    pub fn external(kind: u32, id: u64, correlation: u32) -> Self {
        Self::new(EXTERNAL_CORRELATION, None).words(4, &[kind]).long(8, id).words(16, &[correlation])
    }

    pub fn operation(kind: u32, operation: &Operation, serial: u64) -> Self {
        let Operation { start, end, device, context_id, stream_id, correlation, graph_id, node_id, .. } = *operation;
        let (timed_at, place) = (|offset| Self::new(kind, Some((offset, start, end))), [device, context_id, stream_id]);
        match operation.detail {
            Detail::Kernel { name, grid, block, shared } => {
                let record = timed_at(16).put(6, &32u16.to_ne_bytes()).words(40, &place);
                let record = record.words(52, &grid).words(64, &block).words(80, &[shared]).words(92, &[correlation]);
                record.long(96, serial).long(104, name as u64).long(144, node_id).words(156, &[graph_id])
            }
            Detail::Copy { from, to, bytes, asynchronous, .. } => {
                let kinds = [copy_kind(&from, &to), memory_kind(from.kind), memory_kind(to.kind), asynchronous.into()];
                let record = timed_at(16).put(4, &kinds).long(8, bytes).words(32, &place);
                if kind == MEMCPY2 {
                    let ends = [from.device, from.context_id, to.device, to.context_id, correlation];
                    record.words(44, &ends).long(72, node_id).words(80, &[graph_id])
                } else {
                    record.words(44, &[correlation]).long(64, node_id).words(72, &[graph_id]).long(88, 1)
                }
            }
            Detail::Fill { kind, value, bytes, asynchronous } => {
                let record = timed_at(16).words(4, &[value]).long(8, bytes).words(32, &place).words(44, &[correlation]);
                record.put(48, &[asynchronous.into(), 0, memory_kind(kind), 0]).long(64, node_id).words(72, &[graph_id])
            }
            Detail::Graph => {
                let record = timed_at(8).words(4, &[correlation]).words(24, &[device, graph_id, context_id, stream_id]);
                record.words(48, &[device, context_id])
            }
            Detail::Wait { kind, event_id } => {
                let stream_id = if matches!(kind, WaitKind::Event | WaitKind::Context) { NONE } else { stream_id };
                let ids = [correlation, context_id, stream_id, if event_id == 0 { NONE } else { event_id }];
                timed_at(8).words(4, &[kind as u32 + 1]).words(24, &ids)
            }
        }
    }

    /// When the record is complete.
    pub fn end(&self) -> u64 {
        self.times.map_or(0, |(_, _, end)| end)
    }

    /// The finished bytes. A time that has not come yet stays zero.
    pub fn stamp(self, now: u64, convert: impl Fn(u64) -> u64) -> Vec<u8> {
        let Some((offset, start, end)) = self.times.filter(|_| !self.times_lost) else { return self.bytes };
        let [start, end] = [start, end].map(|time| if time <= now { convert(time) } else { 0 });
        self.long(offset, start).long(offset + 8, end).bytes
    }
}
