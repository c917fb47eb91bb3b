//! Physical memory of the virtual-memory API, which lives until it is both released and unmapped.

use std::collections::BTreeMap;

use cudarc::driver::sys::{CUmemAllocationProp, CUmemLocation, CUmemLocationType};

use super::call::{self, Place};
use super::{Function, Handle, OUT_OF_MEMORY, Pointer, SUCCESS, Status, contexts, on_success};
use crate::dispatch::ledger::{self, Allocation, Key, Ticket};
use crate::event::{Device, MemoryKind, Op, Stream};
use crate::listener::Details;
use crate::os::fork::ForkMutex;

pub(super) struct Physical {
    /// For each allocation, its handles that are not released plus its mappings.
    references: BTreeMap<Ticket, u64>,
    mappings: BTreeMap<Pointer, Ticket>,
}

pub(super) static PHYSICAL: ForkMutex<Physical> =
    ForkMutex::new(Physical { references: BTreeMap::new(), mappings: BTreeMap::new() });

/// None for a place on the host.
pub unsafe fn device_at(location: *const CUmemLocation) -> Option<Device> {
    // SAFETY: a location is its type and then its id, as two 32-bit numbers.
    let [kind, id] = unsafe { location.cast::<[i32; 2]>().read_unaligned() };
    if kind == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32 { contexts::device(id) } else { None }
}

pub unsafe fn create(
    function: &'static Function,
    made: *const Handle,
    bytes: usize,
    properties: *const CUmemAllocationProp,
) -> impl FnOnce(Status) {
    // SAFETY: the pointer is the program's. The calling thread often has no context, so only this names the device.
    let device = if properties.is_null() { None } else { unsafe { device_at(&raw const (*properties).location) } };
    let (kind, bytes) = (MemoryKind::Virtual, bytes as u64);
    let exit = call::simple(function, Place::of_device(device), Op::Alloc { kind, bytes }, Details::NONE);
    move |status| {
        exit(status);
        let allocation = |handle| Allocation {
            key: Key::Physical(handle),
            device,
            stream: Stream::DEFAULT,
            kind,
            bytes,
            context: 0,
        };
        if status == OUT_OF_MEMORY {
            ledger::refuse(allocation(0));
        } else if status == SUCCESS {
            // SAFETY: the driver has written the handle.
            let ticket = ledger::allocate(allocation(unsafe { made.read() }));
            PHYSICAL.lock().references.insert(ticket, 1);
        }
    }
}

fn add_reference(handle: Handle) -> Option<Ticket> {
    let ticket = ledger::ticket(Key::Physical(handle))?;
    *PHYSICAL.lock().references.get_mut(&ticket)? += 1;
    Some(ticket)
}

fn drop_reference(ticket: Ticket) {
    let mut physical = PHYSICAL.lock();
    let Some(references) = physical.references.get_mut(&ticket) else { return };
    *references -= 1;
    if *references == 0 {
        physical.references.remove(&ticket);
        drop(physical);
        ledger::free(ticket, None);
    }
}

pub fn release(function: &'static Function, handle: Handle) -> impl FnOnce(Status) {
    let (ticket, op) = (ledger::ticket(Key::Physical(handle)), Op::Free { kind: MemoryKind::Virtual });
    let exit = call::simple(function, Place::of_device(contexts::current_device()), op, Details::NONE);
    move |status| {
        exit(status);
        ticket.filter(|_| status == SUCCESS).into_iter().for_each(drop_reference);
    }
}

pub unsafe fn retain(made: *const Handle) -> impl FnOnce(Status) {
    // SAFETY: the driver has written the handle.
    on_success(move || _ = add_reference(unsafe { made.read() }))
}

pub fn map(address: Pointer, handle: Handle) -> impl FnOnce(Status) {
    on_success(move || {
        if let Some(ticket) = add_reference(handle) {
            PHYSICAL.lock().mappings.insert(address, ticket);
        }
    })
}

/// One call can end several mappings that lie side by side.
pub fn unmap(address: Pointer, bytes: usize) -> impl FnOnce(Status) {
    let range = address..address.saturating_add(bytes as u64);
    let ending: Vec<_> = PHYSICAL.lock().mappings.range(range).map(|(&address, &ticket)| (address, ticket)).collect();
    on_success(move || {
        for (address, ticket) in ending {
            // Another thread may have mapped something else there by now.
            let mut physical = PHYSICAL.lock();
            if physical.mappings.get(&address) == Some(&ticket) {
                physical.mappings.remove(&address);
            }
            drop(physical);
            drop_reference(ticket);
        }
    })
}

pub fn forget() {
    let mut physical = PHYSICAL.lock();
    physical.references.clear();
    physical.mappings.clear();
}
