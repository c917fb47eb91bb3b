//! An event as a few 64-bit words, which is how the ring holds it.
//!
//! ```text
//! word   call                device work   memory               range                        label
//!  0     head: length in words (10 bits), kind (6), flags (8), device (16), thread (24), from the lowest bit up
//!  1, 2  begin, end
//!  3     api | status << 32  0             kind | stack << 32   edge | kind << 8 | n << 32   subject's kind | n << 32
//!  4     correlation         correlation   address              id                           subject
//!  5     stream              stream        stream               domain | name << 32          0
//!  6...  the operation       the work      bytes, allocated,    n bytes of text, the name    n bytes of text
//!                                          reserved, refused    when word 5 has none
//! ```
//!
//! A later version may add kinds, which readers skip, and words at the end. Words that a record lacks read as 0.

use crate::event::*;

/// The most words that a record has before its text.
pub const MAX_FIELDS: usize = 10;
/// Longer text is cut.
pub const MAX_TEXT_BYTES: usize = 4096;
pub const MAX_WORDS: usize = (1 << 10) - 1;
/// How many kinds the head can tell apart.
pub const KINDS: usize = 1 << 6;
const TEXT_AT: usize = 6;

const LAUNCH: u64 = 1;
const GRAPH_LAUNCH: u64 = 2;
const COPY: u64 = 3;
const FILL: u64 = 4;
const WAIT: u64 = 5;
const ALLOC: u64 = 6;
const FREE: u64 = 7;
const OTHER_CALL: u64 = 8;
const COLLECTIVE: u64 = 9;
const DEVICE_KERNEL: u64 = 16;
const DEVICE_COPY: u64 = 17;
const DEVICE_FILL: u64 = 18;
const DEVICE_GRAPH: u64 = 19;
const MEMORY: u64 = 32;
const RANGE: u64 = 33;
const LABEL: u64 = 34;

const CAPTURED: u64 = 1 << 16;
const CONTINUES: u64 = 1 << 17;
/// The times are nanoseconds already. Without it they are ticks, which only a ring holds.
pub const IN_NANOS: u64 = 1 << 23;

pub fn length(head: u64) -> usize {
    head as usize & MAX_WORDS
}

pub fn kind(head: u64) -> usize {
    (head >> 10) as usize % KINDS
}

/// A time as a record holds it.
pub trait Stamp: Copy {
    const FLAG: u64;
    fn word(self) -> u64;
}

impl Stamp for Ticks {
    const FLAG: u64 = 0;
    fn word(self) -> u64 {
        self.0
    }
}

impl Stamp for Nanos {
    const FLAG: u64 = IN_NANOS;
    fn word(self) -> u64 {
        self.0
    }
}

/// What a label's text is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Thread(Thread),
    Stream(Stream),
    /// This many events that a source lost. The text says why.
    Lost(u64),
    /// The name that the system has for a thread, which yields to any other.
    SystemThread(Thread),
}

/// A record on its way into the ring.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    fields: [u64; MAX_FIELDS],
    count: usize,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn of<T: Stamp>(event: &Event<T>) -> Self {
        let start = |kind, device: Option<Device>, fields: [u64; 3]| {
            let device = device.map_or(u16::MAX, |device| device.0);
            let head = kind << 10 | T::FLAG | u64::from(device) << 24 | u64::from(event.thread.0) << 40;
            Self { fields: [0; MAX_FIELDS], count: 0, text: &[] }
                .and([head, event.begin.word(), event.end.word()])
                .and(fields)
        };
        match event.what {
            What::Call(call) => {
                let fields = [pair(call.api.0, call.status as u32), call.correlation.0, call.stream.0];
                let start = |kind| start(kind, call.device, fields);
                let mut record = match call.op {
                    Op::Launch(kernel) => start(LAUNCH).and(kernel_words(kernel)),
                    Op::GraphLaunch(graph) => start(GRAPH_LAUNCH).and([graph.0.into()]),
                    Op::Copy(transfer) => start(COPY).and(transfer_words(transfer)),
                    Op::Fill { bytes } => start(FILL).and([bytes]),
                    Op::Wait(target) => start(WAIT).and([target as u64]),
                    Op::Alloc { kind, bytes } => start(ALLOC).and([kind as u64, bytes]),
                    Op::Free { kind } => start(FREE).and([kind as u64]),
                    Op::Collective(collective) => start(COLLECTIVE).and(collective_words(collective)),
                    Op::Other => start(OTHER_CALL),
                };
                record.fields[0] |= (u64::from(call.captured) * CAPTURED) | (u64::from(call.continues) * CONTINUES);
                record
            }
            What::Device(done) => {
                let start = |kind| start(kind, Some(done.device), [0, done.correlation.0, done.stream.0]);
                match done.work {
                    Work::Kernel(kernel) => start(DEVICE_KERNEL).and(kernel_words(kernel)),
                    Work::Copy(transfer) => start(DEVICE_COPY).and(transfer_words(transfer)),
                    Work::Fill { bytes } => start(DEVICE_FILL).and([bytes]),
                    Work::Graph(graph) => start(DEVICE_GRAPH).and([graph.0.into()]),
                }
            }
            What::Memory(change) => start(
                MEMORY,
                change.device,
                [pair(change.kind as u32, change.stack.0), change.address.0, change.stream.0],
            )
            .and([change.bytes as u64, change.allocated, change.reserved, change.refused]),
            What::Range(range) => {
                let codes = range.edge as u64 | (range.kind as u64) << 8;
                start(RANGE, None, [codes, range.id, pair(range.domain.0, range.name.0)])
            }
        }
    }

    pub fn label(subject: Subject, at: Ticks, text: &'a [u8]) -> Self {
        let (kind, subject) = match subject {
            Subject::Thread(thread) => (0, thread.0.into()),
            Subject::Stream(stream) => (1, stream.0),
            Subject::Lost(count) => (2, count),
            Subject::SystemThread(thread) => (3, thread.0.into()),
        };
        Self { fields: [0; MAX_FIELDS], count: 0, text: &[] }
            .and([LABEL << 10, at.0, at.0, kind, subject, 0])
            .with_text(text)
    }

    /// The end of a range of no domain, without the words that are 0.
    #[inline(always)]
    pub fn pop(thread: Thread, at: Ticks) -> Self {
        let what = What::Range(Range { edge: Edge::Pop, ..Range::default() });
        Self { count: 4, ..Self::of(&Event { thread, begin: at, end: at, what }) }
    }

    /// The record of a call that was made before its times and status were known.
    #[inline(always)]
    pub fn returned(mut self, begin: Ticks, end: Ticks, status: i32) -> Self {
        (self.fields[1], self.fields[2]) = (begin.0, end.0);
        self.fields[3] |= pair(0, status as u32);
        self
    }

    /// Gives a range or a label its name as text, which spares the hot path a look-up.
    #[inline(always)]
    pub fn with_text(mut self, text: &'a [u8]) -> Self {
        self.text = &text[..text.len().min(MAX_TEXT_BYTES)];
        self.fields[3] |= (self.text.len() as u64) << 32;
        self
    }

    #[inline(always)]
    fn and<const N: usize>(mut self, more: [u64; N]) -> Self {
        self.fields[self.count..self.count + N].copy_from_slice(&more);
        self.count += N;
        self
    }

    #[inline(always)]
    pub fn words(&self) -> usize {
        self.count + self.text.len().div_ceil(8)
    }

    /// A copy, word by word. Where a plain one is passed on, the compiler keeps the original in memory too.
    #[inline(always)]
    pub fn rebuilt(&self) -> Self {
        let [a, b, c, d, e, f, g, h, i, j] = self.fields;
        Self { fields: [a, b, c, d, e, f, g, h, i, j], count: self.count, text: self.text }
    }

    /// A call or device work.
    pub fn is_an_operation(&self) -> bool {
        kind(self.fields[0]) < MEMORY as usize
    }

    pub fn to_words(self) -> Vec<u64> {
        let mut words = vec![0; self.words()];
        self.write(|index, word| words[index] = word);
        words
    }

    /// Gives `store` each word with its index.
    #[inline(always)]
    pub fn write(&self, mut store: impl FnMut(usize, u64)) {
        store(0, self.fields[0] | self.words() as u64);
        // With a fixed bound the loop unrolls, and the fields never leave their registers.
        for index in 1..MAX_FIELDS {
            if index < self.count {
                store(index, self.fields[index]);
            }
        }
        let (whole, rest) = self.text.as_chunks::<8>();
        for (index, bytes) in whole.iter().enumerate() {
            store(self.count + index, u64::from_le_bytes(*bytes));
        }
        if !rest.is_empty() {
            store(self.count + whole.len(), short_word(rest));
        }
    }
}

/// One to seven bytes as a word, by loads that may overlap.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    let at = |index: usize| u64::from(bytes[index]) << (8 * index);
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (bytes.len() - 4))
        }
        _ => at(0) | at(bytes.len() / 2) | at(bytes.len() - 1),
    }
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
fn kernel_words(Kernel { name, grid, block, shared_bytes }: Kernel) -> [u64; 4] {
    [pair(name.0, shared_bytes), pair(grid[0], grid[1]), pair(grid[2], block[0]), pair(block[1], block[2])]
}

fn collective_words(call: Collective) -> [u64; 4] {
    let codes = u32::from_le_bytes([call.kind as u8, call.data_type, call.reduction, call.grouped.into()]);
    [pair(call.communicator.0, codes), call.sequence, call.count, u64::from(call.peer as u32)]
}

fn collective_from([first, sequence, count, peer]: [u64; 4]) -> Collective {
    let [kind, data_type, reduction, flags] = ((first >> 32) as u32).to_le_bytes();
    let (communicator, kind) =
        (CommunicatorId(first as u32), CollectiveKind::from_code(kind.into()).unwrap_or_default());
    Collective { communicator, kind, sequence, count, data_type, reduction, peer: peer as i32, grouped: flags & 1 != 0 }
}

#[inline(always)]
pub fn transfer_words(transfer: Transfer) -> [u64; 2] {
    let codes = transfer.direction as u64 | u64::from(transfer.synchronous) << 8 | u64::from(transfer.pageable) << 9;
    [codes, transfer.bytes]
}

pub fn transfer_from([codes, bytes]: [u64; 2]) -> Transfer {
    let direction = Direction::from_code(codes & 0xff).unwrap_or_default();
    Transfer { direction, bytes, synchronous: codes & 1 << 8 != 0, pageable: codes & 1 << 9 != 0 }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    Event(Event),
    Label(Subject, String),
    /// From a later version.
    Unknown,
}

/// Turns the names that a record holds into those of the reader's table.
pub trait Naming {
    fn of_id(&mut self, id: u32) -> NameId;
    fn of_text(&mut self, text: &str) -> NameId;
}

/// For those who work in the process's own ids, and have no use for a name that travels as text.
pub struct OwnIds;

impl Naming for OwnIds {
    #[inline(always)]
    fn of_id(&mut self, id: u32) -> NameId {
        NameId(id)
    }

    fn of_text(&mut self, _: &str) -> NameId {
        NameId::NONE
    }
}

/// Reads a record whose times are nanoseconds.
#[inline(always)]
pub fn decode(words: &[u64], names: &mut impl Naming) -> Decoded {
    let word = |index: usize| words.get(index).copied().unwrap_or(0);
    let (low, high) = (|index| word(index) as u32, |index| (word(index) >> 32) as u32);
    let head = word(0);
    let device = Device::from_ordinal(i32::from((head >> 24) as u16));
    let (correlation, stream) = (Correlation(word(4)), Stream(word(5)));
    let kernel = |name| Kernel {
        name,
        shared_bytes: high(6),
        grid: [low(7), high(7), low(8)],
        block: [high(8), low(9), high(9)],
    };
    let transfer = || transfer_from([word(6), word(7)]);
    let memory_kind = |index| MemoryKind::from_code(word(index) & 0xff).unwrap_or_default();
    let done = |work| What::Device(DeviceWork { device: device.unwrap_or_default(), stream, correlation, work });

    let what = match kind(head) as u64 {
        kind @ LAUNCH..=COLLECTIVE => What::Call(Call {
            api: names.of_id(low(3)),
            device,
            stream,
            correlation,
            status: high(3) as i32,
            captured: head & CAPTURED != 0,
            continues: head & CONTINUES != 0,
            op: match kind {
                LAUNCH => Op::Launch(kernel(names.of_id(low(6)))),
                GRAPH_LAUNCH => Op::GraphLaunch(GraphId(low(6))),
                COPY => Op::Copy(transfer()),
                FILL => Op::Fill { bytes: word(6) },
                WAIT => Op::Wait(WaitFor::from_code(word(6)).unwrap_or_default()),
                ALLOC => Op::Alloc { kind: memory_kind(6), bytes: word(7) },
                FREE => Op::Free { kind: memory_kind(6) },
                COLLECTIVE => Op::Collective(collective_from([6, 7, 8, 9].map(word))),
                _ => Op::Other,
            },
        }),
        DEVICE_KERNEL => done(Work::Kernel(kernel(names.of_id(low(6))))),
        DEVICE_COPY => done(Work::Copy(transfer())),
        DEVICE_FILL => done(Work::Fill { bytes: word(6) }),
        DEVICE_GRAPH => done(Work::Graph(GraphId(low(6)))),
        MEMORY => {
            let (address, bytes, allocated, reserved) = (Address(word(4)), word(6) as i64, word(7), word(8));
            let (kind, stack, refused) = (memory_kind(3), StackId(high(3)), word(9));
            What::Memory(MemoryChange { device, stream, kind, address, bytes, allocated, reserved, stack, refused })
        }
        RANGE => {
            let Some(edge) = Edge::from_code(word(3) & 0xff) else { return Decoded::Unknown };
            let kind = RangeKind::from_code(word(3) >> 8 & 0xff).unwrap_or_default();
            let name = if high(3) == 0 { names.of_id(high(5)) } else { with_text(words, |text| names.of_text(text)) };
            What::Range(Range { edge, kind, name, domain: names.of_id(low(5)), id: word(4) })
        }
        LABEL => {
            let (thread, stream) = (Thread(low(4)), Stream(word(4)));
            let subjects = [
                Subject::Thread(thread),
                Subject::Stream(stream),
                Subject::Lost(word(4)),
                Subject::SystemThread(thread),
            ];
            let subject = subjects.get(low(3) as usize);
            return subject
                .map_or(Decoded::Unknown, |&subject| Decoded::Label(subject, with_text(words, str::to_owned)));
        }
        _ => return Decoded::Unknown,
    };
    Decoded::Event(Event { thread: Thread((head >> 40) as u32), begin: Nanos(word(1)), end: Nanos(word(2)), what })
}

fn with_text<T>(words: &[u64], read: impl FnOnce(&str) -> T) -> T {
    let (text, mut short, mut long) = (words.get(TEXT_AT..).unwrap_or_default(), [[0; 8]; 16], Vec::new());
    let room = short.get_mut(..text.len()).unwrap_or_else(|| {
        long.resize(text.len(), [0; 8]);
        &mut long
    });
    room.iter_mut().zip(text).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
    let (bytes, length) = (room.as_flattened(), words.get(3).map_or(0, |word| word >> 32) as usize);
    read(&String::from_utf8_lossy(&bytes[..length.min(bytes.len())]))
}
