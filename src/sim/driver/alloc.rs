//! Plain allocations: device, pitched, managed, pinned and registered memory.

use crate::memory::{self, Memory, Shape, Source};
use crate::prelude::*;

const HOST_LIMIT: u64 = 1 << 40;

impl Call {
    pub fn check_room(&self, device: Option<usize>, bytes: u64) -> Result {
        let room = device.map_or(HOST_LIMIT, |device| self.free_bytes(device));
        require(bytes <= room, OUT_OF_MEMORY)
    }

    pub fn free_bytes(&self, device: usize) -> u64 {
        self.settings.memory.saturating_sub(self.memory.totals.devices[device])
    }

    /// Allocates in the current context.
    pub fn allocate(&mut self, source: Source, bytes: u64, flags: u32) -> Result<u64> {
        let context = self.context()?;
        let device = (source != Source::Pinned).then_some(self.contexts[context].device);
        valid(bytes > 0)?;
        self.unsafe_during_capture()?;
        // Managed memory may exceed what the device has.
        let room = self.check_room(device.filter(|_| source != Source::Managed), bytes);
        let address = room.and_then(|()| self.memory.allocate(Shape { source, bytes, device, context, flags }));
        self.note(|line| line.memory(source.name(), address.unwrap_or(0), bytes, device));
        address
    }

    /// Frees the region at an address, whatever made it.
    pub fn release(&mut self, address: u64) -> Result {
        let region = self.memory.remove(address)?;
        self.note(|line| line.memory(region.source.name(), address, region.bytes, region.device));
        if let Source::Pool(pool) = region.source {
            self.return_to_pool(pool, region.bytes);
        }
        Ok(())
    }

    /// Frees as the synchronous calls do: after the owning context's work has ended.
    fn free(&mut self, address: u64, allowed: impl Fn(Source) -> bool) -> Result {
        let region = self.memory.at(address).filter(|region| allowed(region.source)).ok_or(INVALID_VALUE)?;
        let context = region.context;
        self.unsafe_during_capture()?;
        if context != 0 {
            self.wait(self.usable(context)?.done);
        }
        self.release(address)
    }
}

api! { c;
    3020 fn cuMemAlloc_v2(out: Out<u64>, bytes: u64) as alloc {
        out.check()?.set(c.allocate(Source::Plain, bytes, 0)?)
    }
    3020 fn cuMemAllocPitch_v2(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64, element: u32) as alloc {
        valid([4, 8, 16].contains(&element) && !pitch_out.is_null())?;
        let pitch = width.checked_next_multiple_of(memory::ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
        Call::cuMemAlloc_v2(c, out, pitch.saturating_mul(height))?;
        pitch_out.set(pitch)
    }
    6000 fn cuMemAllocManaged(out: Out<u64>, bytes: u64, flags: u32) as alloc {
        valid(flags == 1 || flags == 2)?;
        out.check()?.set(c.allocate(Source::Managed, bytes, flags)?)
    }
    3020 fn cuMemFree_v2(address: u64) as free {
        if address == 0 {
            return Ok(());
        }
        c.free(address, |source| matches!(source, Source::Plain | Source::Managed | Source::Pool(_) | Source::Graph))
    }
    3020 fn cuMemAllocHost_v2(out: Out<u64>, bytes: u64) as alloc {
        Call::cuMemHostAlloc(c, out, bytes, 0)
    }
    2020 fn cuMemHostAlloc(out: Out<u64>, bytes: u64, flags: u32) as alloc {
        valid(flags < 8)?;
        out.check()?.set(if bytes == 0 { c.context().and(Ok(0))? } else { c.allocate(Source::Pinned, bytes, flags)? })
    }
    2000 fn cuMemFreeHost(address: u64) as free {
        if address == 0 { Ok(()) } else { c.free(address, |source| source == Source::Pinned) }
    }
    6050 fn cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32) as alloc {
        let context = c.context()?;
        valid(Memory::may_be_pageable(address) && (1..=HOST_LIMIT).contains(&bytes) && flags < 16)?;
        require(!c.memory.overlaps(address, bytes), HOST_MEMORY_ALREADY_REGISTERED)?;
        c.unsafe_during_capture()?;
        c.memory.insert(address, Shape { source: Source::Registered, bytes, device: None, context, flags }, None);
        c.note(|line| line.memory(Source::Registered.name(), address, bytes, None));
        Ok(())
    }
    4000 fn cuMemHostRegister(address: u64, bytes: u64, flags: u32) as alloc {
        Call::cuMemHostRegister_v2(c, address, bytes, flags)
    }
    4000 fn cuMemHostUnregister(address: u64) as free {
        require(c.memory.at(address).is_some(), HOST_MEMORY_NOT_REGISTERED)?;
        c.free(address, |source| source == Source::Registered)
    }
}
