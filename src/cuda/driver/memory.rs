//! Allocations and frees.

use super::call::{self, Entered, Place};
use super::{Function, Handle, OUT_OF_MEMORY, Pointer, SUCCESS, Status, contexts, copy};
use crate::dispatch::ledger::{self, Allocation, Key};
use crate::event::{MemoryKind, Op};
use crate::listener::Details;

fn allocation(place: Place, kind: MemoryKind, address: u64, bytes: usize) -> Allocation {
    // A pool need not be on its stream's device, nor on any.
    let home = (kind == MemoryKind::Pool && bytes > 0 && address != 0).then(|| copy::home_of(address)).flatten();
    Allocation {
        key: if kind == MemoryKind::Array { Key::Array(address) } else { Key::Pointer(address) },
        device: home.unwrap_or(place.device).filter(|_| kind != MemoryKind::Pinned),
        stream: place.stream,
        kind,
        bytes: bytes as u64,
        // A pool belongs to its device, and outlives any context.
        context: if kind == MemoryKind::Pool { 0 } else { contexts::current() },
    }
}

/// `result` gives the address and the size once the call has succeeded.
fn allocating(
    function: &'static Function,
    place: Place,
    kind: MemoryKind,
    asked: usize,
    result: impl FnOnce() -> (u64, usize),
) -> impl FnOnce(Status) {
    let details = Details { api: function.name, ..Details::NONE };
    let mut entered: Entered = call::enter(function, place, Op::Alloc { kind, bytes: asked as u64 }, &details);
    move |status| {
        let made = (status == SUCCESS).then(result).map(|(address, bytes)| allocation(place, kind, address, bytes));
        made.inspect(|made| entered.correct(Op::Alloc { kind, bytes: made.bytes }));
        entered.exit(status, &details);
        if status == OUT_OF_MEMORY {
            ledger::refuse(allocation(place, kind, 0, asked));
        }
        // In a capture it becomes a node, which allocates each time that the graph runs.
        made.filter(|made| !place.captured && (made.bytes > 0 || kind == MemoryKind::Array)).map(ledger::allocate);
    }
}

fn here() -> Place {
    Place::of_device(contexts::current_device())
}

pub unsafe fn allocate(
    function: &'static Function,
    kind: MemoryKind,
    made: *const u64,
    bytes: usize,
) -> impl FnOnce(Status) {
    // SAFETY: the driver has written the address.
    allocating(function, here(), kind, bytes, move || (unsafe { made.read() }, bytes))
}

pub unsafe fn allocate_pitched(
    function: &'static Function,
    made: *const u64,
    pitch: *const usize,
    width: usize,
    rows: usize,
) -> impl FnOnce(Status) {
    // SAFETY: the driver has written the address and the pitch.
    let result = move || unsafe { (made.read(), pitch.read().saturating_mul(rows)) };
    allocating(function, here(), MemoryKind::Device, width.saturating_mul(rows), result)
}

pub unsafe fn allocate_in_order(
    function: &'static Function,
    made: *const u64,
    bytes: usize,
    stream: Handle,
) -> impl FnOnce(Status) {
    let place = Place::of_stream(function, stream);
    // SAFETY: the driver has written the address.
    let result = move || (unsafe { made.read() }, bytes);
    allocating(function, place, MemoryKind::Pool, bytes, result)
}

pub fn register(function: &'static Function, address: Pointer, bytes: usize) -> impl FnOnce(Status) {
    allocating(function, here(), MemoryKind::Pinned, bytes, move || (address, bytes))
}

/// `kind` is what the function frees as a rule. The ledger knows what this address really was.
pub fn free(
    function: &'static Function,
    kind: MemoryKind,
    address: u64,
    stream: Option<Handle>,
) -> impl FnOnce(Status) {
    let place = stream.map_or_else(here, |stream| Place::of_stream(function, stream));
    let freed = allocation(place, kind, address, 0);
    let ticket = ledger::ticket(freed.key);
    let exit = call::simple(function, place, Op::Free { kind }, Details::NONE);
    move |status| {
        exit(status);
        match ticket {
            _ if status != SUCCESS || place.captured || address == 0 => {}
            Some(ticket) => ledger::free(ticket, stream.map(|_| place.stream)),
            None => ledger::free_unknown(freed),
        }
    }
}
