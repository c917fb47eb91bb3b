//! Virtual memory management: address ranges, physical memory, and mappings between them. None needs a context.

use std::sync::Arc;

use crate::memory::{Pages, Shape, Source};
use crate::pool::{self, Access, Location};
use crate::prelude::*;

const GRANULARITY: u64 = 2 << 20;

/// `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    rest: [u64; 2],
}

pub struct Physical {
    properties: Properties,
    device: Option<usize>,
    bytes: u64,
    pages: Arc<Pages>,
    /// It lives until both counts are zero.
    retained: u32,
    mapped: u32,
}

fn whole(bytes: u64) -> bool {
    bytes.is_multiple_of(GRANULARITY)
}

impl Call {
    fn collect(&mut self, handle: Handle) {
        let Physical { device, bytes, retained, mapped, .. } = self.physical[handle];
        if retained == 0 && mapped == 0 {
            *self.memory.totals.of(device) -= bytes;
            let _ = self.physical.remove(handle);
        }
    }

    /// The mappings that make up a range exactly.
    fn mappings(&self, address: u64, bytes: u64) -> Result<Vec<(u64, Handle)>> {
        let (mut found, mut covered) = (Vec::new(), 0);
        while covered < bytes {
            let region = self.memory.at(address + covered).ok_or(INVALID_VALUE)?;
            let Source::Mapping(handle) = region.source else { return Err(INVALID_VALUE) };
            found.push((address + covered, handle));
            covered += region.bytes;
        }
        valid(covered == bytes && bytes > 0).map(|()| found)
    }
}

api! { c;
    10020 fn cuMemGetAllocationGranularity(out: Out<u64>, properties: In<Properties>, option: u32) {
        properties.get().and(valid(option <= 1)).and_then(|()| out.set(GRANULARITY))
    }
    10020 fn cuMemAddressReserve(out: Out<u64>, bytes: u64, alignment: u64, _hint: u64, flags: u64) {
        valid(bytes > 0 && whole(bytes) && alignment.count_ones() <= 1 && flags == 0 && !out.is_null())?;
        let address = c.memory.take_addresses(bytes, alignment.max(GRANULARITY))?;
        c.reservations.insert(address, bytes);
        out.set(address)
    }
    10020 fn cuMemAddressFree(address: u64, bytes: u64) {
        valid(c.reservations.get(&address) == Some(&bytes) && !c.memory.overlaps(address, bytes))?;
        c.reservations.remove(&address);
        c.memory.return_addresses(address);
        Ok(())
    }
    10020 fn cuMemCreate(out: Out<Handle>, bytes: u64, properties: In<Properties>, flags: u64) as alloc {
        let properties = properties.get()?;
        let device = properties.location.device()?;
        valid(properties.kind == pool::PINNED && bytes > 0 && whole(bytes) && flags == 0 && !out.is_null())?;
        let pages = c.check_room(device, bytes).and_then(|()| Pages::new(bytes));
        let physical = pages.map(|pages| Physical { properties, device, bytes, pages, retained: 1, mapped: 0 });
        let handle = physical.map(|physical| c.physical.insert(physical));
        c.note(|line| line.memory("virtual", handle.unwrap_or(0), bytes, device));
        out.set(handle?)?;
        *c.memory.totals.of(device) += bytes;
        Ok(())
    }
    10020 fn cuMemRelease(handle: Handle) as free {
        let physical = c.physical.get_mut(handle)?;
        physical.retained = physical.retained.checked_sub(1).ok_or(INVALID_VALUE)?;
        let Physical { device, bytes, .. } = *physical;
        c.note(|line| line.memory("virtual", handle, bytes, device));
        c.collect(handle);
        Ok(())
    }
    11000 fn cuMemRetainAllocationHandle(out: Out<Handle>, address: u64) {
        let source = c.memory.around(address).map(|(_, region)| region.source);
        let Some(Source::Mapping(handle)) = source else { return Err(INVALID_VALUE) };
        out.set(handle)?;
        c.physical[handle].retained += 1;
        Ok(())
    }
    10020 fn cuMemGetAllocationPropertiesFromHandle(out: Out<Properties>, handle: Handle) {
        out.set(c.physical.get(handle)?.properties)
    }
    10020 fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) {
        let (start, reserved) = c.reservations.range(..=address).next_back().ok_or(INVALID_VALUE)?;
        valid(bytes > 0 && bytes <= (start + reserved).saturating_sub(address) && !c.memory.overlaps(address, bytes))?;
        let physical = c.physical.get_mut(handle)?;
        valid(whole(address) && whole(bytes) && flags == 0 && physical.retained > 0 && bytes <= physical.bytes)?;
        require(offset == 0, NOT_SUPPORTED)?;
        physical.mapped += 1;
        let shape = Shape { source: Source::Mapping(handle), bytes, device: physical.device, context: 0, flags: 0 };
        let pages = physical.pages.clone();
        c.memory.insert(address, shape, Some((pages, offset)));
        c.note(|line| line.memory("virtual", address, bytes, shape.device));
        Ok(())
    }
    10020 fn cuMemUnmap(address: u64, bytes: u64) {
        for (address, handle) in c.mappings(address, bytes)? {
            c.memory.remove(address)?;
            c.physical[handle].mapped -= 1;
            c.collect(handle);
        }
        c.note(|line| line.value("address", address));
        c.note(|line| line.value("bytes", bytes));
        Ok(())
    }
    10020 fn cuMemSetAccess(address: u64, bytes: u64, access: In<Access>, count: usize) {
        c.mappings(address, bytes).and(valid(count > 0))?;
        for access in access.slice(count)? {
            access.location.device().and(valid([0, 1, 3].contains(&access.flags)))?;
            c.memory.set_flags(address, bytes, access.flags);
        }
        Ok(())
    }
    10020 fn cuMemGetAccess(out: Out<u64>, location: In<Location>, address: u64) {
        location.get()?.device()?;
        let (_, region) = c.memory.around(address).ok_or(INVALID_VALUE)?;
        valid(matches!(region.source, Source::Mapping(_))).and_then(|()| out.set(region.flags.into()))
    }
}
