//! Memory pools and stream-ordered allocation.

use crate::device;
use crate::memory::{Shape, Source};
use crate::prelude::*;
use crate::work::Work;

/// A pool takes memory from its device in steps of this size.
const STEP: u64 = 32 << 20;
pub const PINNED: u32 = 1;

/// `CUmemLocation`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    /// None for the host.
    pub fn device(self) -> Result<Option<usize>> {
        match self.kind {
            1 => device::ordinal(self.id).map(Some),
            2..=4 => Ok(None),
            _ => Err(INVALID_VALUE),
        }
    }
}

/// `CUmemPoolProps`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PoolProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub security: usize,
    pub max_bytes: u64,
    pub reserved: [u64; 7],
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

#[derive(Default)]
pub struct Pool {
    device: Option<usize>,
    max_bytes: u64,
    /// The three reuse policies, which change nothing here.
    forbidden_reuse: [bool; 3],
    release_threshold: u64,
    used: u64,
    used_high: u64,
    reserved: u64,
    reserved_high: u64,
    /// A destroyed pool lasts until its last allocation is freed.
    destroyed: bool,
}

impl Pool {
    fn trim(&mut self, keep: u64) {
        self.reserved = self.reserved.min(keep.max(self.used).checked_next_multiple_of(STEP).unwrap_or(u64::MAX));
    }
}

impl Call {
    fn default_pool(&mut self, device: usize) -> Handle {
        if self.devices[device].default_pool == 0 {
            self.devices[device].default_pool = self.pools.insert(Pool { device: Some(device), ..Pool::default() });
        }
        self.devices[device].default_pool
    }

    fn current_pool(&mut self, device: usize) -> Handle {
        Some(self.devices[device].pool).filter(|pool| *pool != 0).unwrap_or_else(|| self.default_pool(device))
    }

    fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        self.pools.get_mut(pool).ok().filter(|pool| !pool.destroyed).ok_or(INVALID_VALUE)
    }

    pub fn return_to_pool(&mut self, pool: Handle, bytes: u64) {
        let found = &mut self.pools[pool];
        found.used -= bytes;
        found.trim(found.release_threshold);
        if found.destroyed && found.used == 0 {
            let _ = self.pools.remove(pool);
        }
    }

    fn allocate_in_order(&mut self, pool: Handle, bytes: u64, stream: Handle) -> Result<u64> {
        let Pool { device, max_bytes, used, .. } = *self.pool(pool)?;
        if bytes == 0 {
            return Ok(0);
        }
        if self.streams[stream].capture.is_some() {
            let device = device.ok_or(NOT_SUPPORTED)?;
            let address = self.memory.plan_graph_allocation(bytes, device)?;
            return self.submit(stream, Work::Alloc { address, bytes, device }).map(|()| address);
        }
        self.use_stream(stream)?;
        let source = Source::Pool(pool);
        let room = self.check_room(device, bytes);
        let room = room.and_then(|()| require(max_bytes == 0 || used + bytes <= max_bytes, OUT_OF_MEMORY));
        let address = room.and_then(|()| self.memory.allocate(Shape { source, bytes, device, context: 0, flags: 0 }));
        self.note(|line| line.memory(source.name(), address.unwrap_or(0), bytes, device));
        let (address, pool) = (address?, &mut self.pools[pool]);
        pool.used += bytes;
        pool.reserved = pool.reserved.max(pool.used.next_multiple_of(STEP));
        (pool.used_high, pool.reserved_high) = (pool.used_high.max(pool.used), pool.reserved_high.max(pool.reserved));
        Ok(address)
    }
}

api! { c;
    11020 fn cuMemAllocAsync | cuMemAllocAsync_ptsz (out: Out<u64>, bytes: u64, stream: Handle) as alloc {
        let stream = c.stream(stream)?;
        let pool = c.current_pool(c.device_of(stream));
        out.check()?.set(c.allocate_in_order(pool, bytes, stream)?)
    }
    11020 fn cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz (
        out: Out<u64>, bytes: u64, pool: Handle, stream: Handle,
    ) as alloc {
        let stream = c.stream(stream)?;
        out.check()?.set(c.allocate_in_order(pool, bytes, stream)?)
    }
    11020 fn cuMemFreeAsync | cuMemFreeAsync_ptsz (address: u64, stream: Handle) as free {
        let stream = c.stream(stream)?;
        if address == 0 {
            return Ok(());
        }
        if c.streams[stream].capture.is_some() {
            c.graph_allocation(address)?;
            c.note(|line| line.value("address", address));
        } else {
            let source = c.memory.at(address).map(|region| region.source);
            valid(matches!(source, Some(Source::Plain | Source::Pool(_) | Source::Graph)))?;
        }
        c.submit(stream, Work::Free(address))
    }
    11020 fn cuMemPoolCreate(out: Out<Handle>, properties: In<PoolProperties>) {
        let PoolProperties { kind, location, max_bytes, .. } = properties.get()?;
        valid(kind == PINNED)?;
        out.check()?.set(c.pools.insert(Pool { device: location.device()?, max_bytes, ..Pool::default() }))
    }
    11020 fn cuMemPoolDestroy(pool: Handle) {
        valid(c.devices.iter().all(|device| device.default_pool != pool))?;
        c.pool(pool)?.destroyed = true;
        c.devices.iter_mut().filter(|device| device.pool == pool).for_each(|device| device.pool = 0);
        c.return_to_pool(pool, 0);
        Ok(())
    }
    11020 fn cuDeviceGetDefaultMemPool(out: Out<Handle>, device: i32) {
        out.set(c.default_pool(device::ordinal(device)?))
    }
    11020 fn cuDeviceGetMemPool(out: Out<Handle>, device: i32) {
        out.set(c.current_pool(device::ordinal(device)?))
    }
    11020 fn cuDeviceSetMemPool(device: i32, pool: Handle) {
        let device = device::ordinal(device)?;
        valid(c.pool(pool)?.device == Some(device))?;
        c.devices[device].pool = pool;
        Ok(())
    }
    11020 fn cuMemPoolTrimTo(pool: Handle, keep: u64) {
        c.pool(pool).map(|pool| pool.trim(keep))
    }
    11020 fn cuMemPoolSetAccess(pool: Handle, access: In<Access>, count: usize) {
        c.pool(pool)?;
        access.slice(count)?.iter().try_for_each(|access| access.location.device().map(drop))
    }
    11020 fn cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: Out<u64>) {
        let newest = c.settings.version >= 13020;
        let pool = c.pool(pool)?;
        match attribute {
            1..=3 => out.cast().set(i32::from(!pool.forbidden_reuse[attribute as usize - 1])),
            4 => out.set(pool.release_threshold),
            5 => out.set(pool.reserved),
            6 => out.set(pool.reserved_high),
            7 => out.set(pool.used),
            8 => out.set(pool.used_high),
            9 if newest => out.cast().set(PINNED),
            11 if newest => out.cast().set(pool.device.unwrap_or(0) as i32),
            12 if newest => out.cast().set(if pool.device.is_some() { 1u32 } else { 2 }),
            13 if newest => out.set(pool.max_bytes),
            10 | 14 if newest => out.cast().set(0u32),
            _ => Err(INVALID_VALUE),
        }
    }
    11020 fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: In<u64>) {
        let pool = c.pool(pool)?;
        match attribute {
            1..=3 => pool.forbidden_reuse[attribute as usize - 1] = value.cast::<i32>().get()? == 0,
            4 => pool.release_threshold = value.get()?,
            6 if value.get()? == 0 => pool.reserved_high = pool.reserved,
            8 if value.get()? == 0 => pool.used_high = pool.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }
}
