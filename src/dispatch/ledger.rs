//! Follows what is allocated, whether or not anyone listens, and gives each change its totals.
//!
//! A change gets its totals, its time, its place in the queues and its record in the trace under one lock, so all of
//! those agree on the order.

use std::collections::BTreeMap;

use super::queue::Queue;
use crate::demand::{self, Sink};
use crate::event::*;
use crate::format::record::Record;
use crate::listener::{Audience, Details, Phase};
use crate::os::clock;
use crate::os::fork::ForkMutex;
use crate::recorder;

/// What tells one allocation from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// CUDA's addresses are unique across devices and the host.
    Pointer(u64),
    Array(u64),
    /// A handle to physical memory.
    Physical(u64),
    /// A runtime's addresses may repeat across devices, and a block may start where its segment does.
    Reported(Option<Device>, MemoryKind, u64),
}

impl Key {
    fn address(self) -> Address {
        let (Key::Pointer(address) | Key::Array(address) | Key::Physical(address) | Key::Reported(.., address)) = self;
        Address(address)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub key: Key,
    /// None for host memory.
    pub device: Option<Device>,
    pub stream: Stream,
    pub kind: MemoryKind,
    pub bytes: u64,
    /// The context whose destruction frees it, or 0.
    pub context: u64,
}

/// Names an allocation and no later one at its address. Between a free's return from the driver and its arrival here,
/// another thread can be given the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(Key, u64);

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    driver: u64,
    segments: u64,
    /// None until an allocator has reported a block.
    blocks: Option<u64>,
}

pub struct Ledger {
    live: BTreeMap<Key, (u64, Allocation, StackId)>,
    totals: BTreeMap<Option<Device>, Totals>,
    last_serial: u64,
    queues: BTreeMap<u64, Queue>,
    /// Changes that the listeners hear of once the lock is released.
    untold: Vec<Event>,
}

pub static LEDGER: ForkMutex<Ledger> = ForkMutex::new(Ledger {
    live: BTreeMap::new(),
    totals: BTreeMap::new(),
    last_serial: 0,
    queues: BTreeMap::new(),
    untold: Vec::new(),
});

fn change<T>(work: impl FnOnce(&mut Ledger) -> T) -> T {
    let mut ledger = LEDGER.lock();
    let (result, untold) = (work(&mut ledger), std::mem::take(&mut ledger.untold));
    drop(ledger);
    for event in untold {
        super::tell(Audience::everyone(), Phase::Whole, event, Details::NONE);
    }
    result
}

pub fn allocate(allocation: Allocation) -> Ticket {
    allocate_from(allocation, recorder::stacks::here())
}

pub fn allocate_from(allocation: Allocation, stack: StackId) -> Ticket {
    change(|ledger| {
        ledger.last_serial += 1;
        // The address is handed out again, so its last owner's free has happened and is still on its way here.
        if let Some((_, earlier, _)) = ledger.live.insert(allocation.key, (ledger.last_serial, allocation, stack)) {
            ledger.post(earlier, Movement::Freed);
        }
        ledger.post(allocation, Movement::Allocated(stack));
        Ticket(allocation.key, ledger.last_serial)
    })
}

/// Records that there was no memory left for an allocation.
pub fn refuse(allocation: Allocation) {
    let stack = recorder::stacks::here();
    change(|ledger| ledger.post(allocation, Movement::Refused(stack)));
}

/// Ask before the driver frees it.
pub fn ticket(key: Key) -> Option<Ticket> {
    LEDGER.lock().live.get(&key).map(|&(serial, ..)| Ticket(key, serial))
}

/// Frees the allocation, unless that has happened. A free in stream order names its own stream.
pub fn free(Ticket(key, serial): Ticket, stream: Option<Stream>) {
    change(|ledger| {
        if let Some(&(_, allocation, _)) = ledger.live.get(&key).filter(|live| live.0 == serial) {
            ledger.live.remove(&key);
            ledger.post(Allocation { stream: stream.unwrap_or(allocation.stream), ..allocation }, Movement::Freed);
        }
    });
}

/// Records a free of memory that was allocated before we looked. Its size is 0 and it changes no total.
pub fn free_unknown(allocation: Allocation) {
    change(|ledger| ledger.post(Allocation { bytes: 0, ..allocation }, Movement::Freed));
}

/// The allocations that die with a context.
pub fn owned_by(context: u64) -> Vec<Ticket> {
    let ledger = LEDGER.lock();
    let owned = ledger.live.iter().filter(|(_, (_, allocation, _))| context != 0 && allocation.context == context);
    owned.map(|(&key, &(serial, ..))| Ticket(key, serial)).collect()
}

/// Drops what is known of the driver's allocations, after a time in which their frees could not be seen.
pub fn forget_the_drivers() {
    let Ledger { live, totals, .. } = &mut *LEDGER.lock();
    live.retain(|key, (_, allocation, _)| {
        let reported = matches!(key, Key::Reported(..));
        if let Some(totals) = totals.get_mut(&allocation.device).filter(|_| !reported) {
            totals.driver = totals.driver.saturating_sub(allocation.bytes);
        }
        reported
    });
}

/// What is allocated now, without totals, unless the ledger is busy.
pub fn census() -> Option<recorder::Live> {
    let ledger = LEDGER.try_lock()?;
    let change = |&(_, Allocation { key, device, stream, kind, bytes, .. }, stack): &(u64, Allocation, StackId)| {
        let (address, bytes) = (key.address(), bytes.min(i64::MAX as u64) as i64);
        MemoryChange { device, stream, kind, address, bytes, allocated: 0, reserved: 0, stack, refused: 0 }
    };
    Some(recorder::Live { at: clock::now(), allocations: ledger.live.values().map(change).collect() })
}

pub fn with_queues<T>(work: impl FnOnce(&mut BTreeMap<u64, Queue>) -> T) -> T {
    work(&mut LEDGER.lock().queues)
}

/// A device's memory is not inherited, and the parent's records are the parent's.
pub fn in_forked_child() {
    let ledger = &mut *LEDGER.lock();
    // Dropping them would copy every page that they are on, in a child that is likely about to exec.
    std::mem::forget(std::mem::take(&mut ledger.live));
    ledger.totals.clear();
    ledger.queues.values_mut().for_each(|queue| while queue.pop().is_some() {});
}

enum Movement {
    Allocated(StackId),
    Refused(StackId),
    Freed,
}

impl Ledger {
    fn post(&mut self, Allocation { key, device, stream, kind, bytes, .. }: Allocation, movement: Movement) {
        let size = bytes.min(i64::MAX as u64) as i64;
        let (bytes, stack, refused) = match movement {
            Movement::Allocated(stack) => (size, stack, 0),
            Movement::Refused(stack) => (0, stack, bytes.max(1)),
            Movement::Freed => (-size, StackId::NONE, 0),
        };
        let totals = self.totals.entry(device).or_default();
        let total = match kind {
            MemoryKind::Segment => &mut totals.segments,
            MemoryKind::Block if bytes == 0 && totals.blocks.is_none() => &mut 0,
            MemoryKind::Block => totals.blocks.get_or_insert(0),
            _ => &mut totals.driver,
        };
        *total = total.saturating_add_signed(bytes);
        // An allocator's segments are the driver's allocations seen again, if we see those.
        let reserved = totals.driver.max(totals.segments).max(totals.blocks.unwrap_or(0));
        let allocated = totals.blocks.unwrap_or(reserved);

        let change =
            MemoryChange { device, stream, kind, address: key.address(), bytes, allocated, reserved, stack, refused };
        let (demand, now) = (demand::now(), clock::now());
        let event = super::event(now, now, What::Memory(change));
        if demand.of(Sink::Recording) {
            recorder::record(Record::of(&event));
        }
        if refused > 0 {
            return;
        }
        self.queues.values_mut().for_each(|queue| queue.offer(now, change));
        if demand.of(Sink::Listeners) {
            self.untold.push(event);
        }
    }
}
