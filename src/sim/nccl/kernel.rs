//! What a kernel does once its stream has reached it: it comes to each of its meetings, and ends when all are over.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::board::{Offer, Seat};
use crate::communicator::Communicator;
use crate::{Result, driver, lock, log, os};

/// The name in a kernel's name, and the bytes, of each `ncclDataType_t`.
pub const TYPES: [(&str, u64); 12] = [
    ("u8", 1),
    ("u8", 1),
    ("u32", 4),
    ("u32", 4),
    ("u64", 8),
    ("u64", 8),
    ("f16", 2),
    ("f32", 4),
    ("f64", 8),
    ("bf16", 2),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
];
const BYTES_PER_NS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AlltoAll,
    Gather,
    Scatter,
    Send,
    Recv,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub kind: Kind,
    pub count: u64,
    pub data_type: u32,
    pub reduction: u32,
    /// The root or the other end, or -1.
    pub peer: i32,
    pub stream: usize,
}

impl Operation {
    fn bytes(&self) -> u64 {
        self.count.saturating_mul(TYPES[self.data_type as usize].1)
    }

    /// Ranks that offer different things wait for ever.
    fn offer(&self) -> Offer {
        let what = u64::from(self.data_type) << 8 | u64::from(self.peer as u32) << 16;
        if matches!(self.kind, Kind::Send | Kind::Recv) {
            [0, self.bytes()]
        } else {
            [self.kind as u64 | what, self.count]
        }
    }

    /// All who take part, and our own place among them.
    fn seats(&self, Communicator { board, rank, .. }: &Communicator) -> (&'static [Seat], usize) {
        match self.kind {
            Kind::Send => (board.pair(*rank, self.peer as usize), 0),
            Kind::Recv => (board.pair(self.peer as usize, *rank), 1),
            _ => (board.devices(), *rank),
        }
    }

    fn kernel_name(&self) -> String {
        let Self { kind, data_type, .. } = *self;
        match kind {
            Kind::Broadcast | Kind::AllGather => format!("ncclDevKernel_{kind:?}_RING_LL"),
            Kind::AllReduce | Kind::Reduce | Kind::ReduceScatter => {
                format!("ncclDevKernel_{kind:?}_Sum_{}_RING_LL", TYPES[data_type as usize].0)
            }
            _ => "ncclDevKernel_SendRecv".into(),
        }
    }
}

/// The work of one kernel. A graph runs it again at each launch.
#[derive(Clone)]
struct Plan {
    communicator: &'static Communicator,
    operations: Vec<Operation>,
    /// Its place among the communicator's kernels, unless it was captured.
    turn: Option<u64>,
}

/// An operation of a running kernel.
#[derive(Clone, Copy)]
enum Stage {
    Queued,
    At { meeting: u64 },
    Over { end: u64 },
}

struct Kernels {
    made: u64,
    plans: BTreeMap<u64, Plan>,
    runs: BTreeMap<u64, Vec<Stage>>,
}

/// It is taken under the driver's lock, so it is never held around a call of the driver's.
static KERNELS: Mutex<Kernels> = Mutex::new(Kernels { made: 0, plans: BTreeMap::new(), runs: BTreeMap::new() });

pub fn launch(communicator: &'static Communicator, operations: Vec<Operation>) -> Result {
    let mut streams = Vec::new();
    for Operation { stream, .. } in &operations {
        streams.extend((!streams.contains(stream)).then_some(*stream));
    }
    let (name, captured) = (operations[0].kernel_name(), driver::is_capturing(streams[0])?);
    let turn = (!captured).then(|| communicator.launched.fetch_add(1, AcqRel));
    let mut kernels = lock(&KERNELS);
    kernels.made += 1;
    let plan = kernels.made;
    kernels.plans.insert(plan, Plan { communicator, operations, turn });
    drop(kernels);
    driver::launch(&name, plan, &streams).inspect_err(|_| {
        communicator.launched.fetch_sub(turn.is_some().into(), AcqRel);
        lock(&KERNELS).plans.remove(&plan);
    })
}

/// The driver's question about a kernel that has started: when it ended, or 0.
pub extern "C" fn meet(number: u64, run: &mut u64, start: u64) -> u64 {
    let Kernels { made, plans, runs } = &mut *lock(&KERNELS);
    let Some(Plan { communicator, operations, turn }) = plans.get(&number) else { return start };
    let end = if communicator.aborted.load(Acquire) {
        os::monotonic()
    } else {
        if *run == 0 {
            if turn.is_some_and(|turn| turn != communicator.ended.load(Acquire)) || communicator.busy.swap(true, AcqRel)
            {
                return 0;
            }
            *made += 1;
            *run = *made;
        }
        let stages = runs.entry(*run).or_insert_with(|| vec![Stage::Queued; operations.len()]);
        let Some(end) = advance(communicator, operations, stages, start) else { return 0 };
        end
    };
    runs.remove(run);
    communicator.busy.store(false, Release);
    if turn.is_some() {
        communicator.ended.fetch_add(1, AcqRel);
        plans.remove(&number);
    }
    end
}

/// Operations that share a seat run one after another, and the others side by side.
fn advance(communicator: &Communicator, operations: &[Operation], stages: &mut [Stage], start: u64) -> Option<u64> {
    // When each seat is free, or None while it is taken.
    let mut free = BTreeMap::new();
    for (operation, stage) in operations.iter().zip(stages) {
        let (seats, ours) = operation.seats(communicator);
        let free = free.entry(std::ptr::from_ref(&seats[ours])).or_insert(Some(start));
        let Some(since) = free.take() else { continue };
        if let Stage::Queued = stage {
            *stage = Stage::At { meeting: seats[ours].arrive(since, operation.offer()) };
        }
        if let Stage::At { meeting } = *stage
            && let Some(last) = seats.iter().try_fold(0, |last, seat| {
                seat.arrival(meeting).filter(|(_, offer)| *offer == operation.offer()).map(|(time, _)| time.max(last))
            })
        {
            log::meeting(communicator, operation, meeting, [since, last]);
            *stage = Stage::Over { end: last + operation.bytes() / BYTES_PER_NS };
        }
        if let Stage::Over { end } = *stage {
            *free = Some(end);
        }
    }
    free.into_values().try_fold(start, |latest, end| Some(latest.max(end?)))
}
