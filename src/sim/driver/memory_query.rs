//! Questions about memory and pointers, and the hints on managed memory.

use crate::memory::{Region, Source};
use crate::observer::MemoryKind;
use crate::pool::Location;
use crate::prelude::*;
use crate::work::Work;
use crate::{context, device};

const HOST: u64 = 1;
const DEVICE: u64 = 2;
const NO_DEVICE_ORDINAL: i32 = -2;

impl Call {
    /// Writes one `CUpointer_attribute`. With no region it writes the attribute's default.
    fn pointer_attribute(&self, out: Out<u8>, attribute: u32, address: u64) -> Result {
        let found = self.memory.around(address);
        let of = |value: &dyn Fn(u64, &Region) -> u64| found.map_or(0, |(start, region)| value(start, region));
        let wide = |value: u64| out.cast().set(value);
        let narrow = |value: u64| out.cast().set(value as u32);
        match attribute {
            1 => wide(of(&|_, region| region.context)),
            2 => narrow(of(&|_, region| if region.device.is_some() { DEVICE } else { HOST })),
            3 => wide(of(&|_, _| address)),
            4 => {
                wide(found.map_or(address, |(_, region)| if region.kind() == MemoryKind::Device { 0 } else { address }))
            }
            7 | 20 => wide(of(&|_, region| region.id)),
            8 => narrow(of(&|_, region| (region.source == Source::Managed).into())),
            9 => {
                let owner = |region: &Region| self.contexts.get(region.context).map_or(0, |context| context.device);
                let ordinal = found.map(|(_, region)| region.device.unwrap_or_else(|| owner(region)) as i32);
                out.cast().set(ordinal.unwrap_or(NO_DEVICE_ORDINAL))
            }
            11 | 19 => wide(of(&|start, _| start)),
            12 | 18 => wide(of(&|_, region| region.bytes)),
            13 => narrow(of(&|_, _| 1)),
            16 => narrow(of(&|_, _| 3)),
            17 => wide(of(&|_, region| if let Source::Pool(pool) = region.source { pool } else { 0 })),
            6 | 10 | 14 | 15 | 21 => narrow(0),
            _ => Err(INVALID_VALUE),
        }
    }

    fn host_region(&self, address: u64) -> Result<&Region> {
        self.context()?;
        let (_, region) = self.memory.around(address).ok_or(INVALID_VALUE)?;
        valid(region.kind() != MemoryKind::Device).map(|()| region)
    }

    fn check_managed(&self, address: u64, bytes: u64) -> Result {
        let managed = self.memory.around(address).is_some_and(|(_, region)| region.source == Source::Managed);
        valid(managed && self.memory.covers(address, bytes))
    }

    /// Managed memory never moves here, so a hint only takes its place in the stream.
    fn hint(&mut self, address: u64, bytes: u64, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        self.check_managed(address, bytes)?;
        self.submit(stream, Work::Empty)
    }
}

api! { c;
    4000 fn cuPointerGetAttribute(out: Out<u8>, attribute: u32, address: u64) {
        let Some((_, region)) = c.memory.around(address) else {
            return Err(if context::current() == 0 { INVALID_CONTEXT } else { INVALID_VALUE });
        };
        valid(attribute != 4 || region.kind() != MemoryKind::Device)?;
        c.pointer_attribute(out, attribute, address)
    }
    7000 fn cuPointerGetAttributes(count: u32, attributes: In<u32>, outs: In<Out<u8>>, address: u64) {
        valid(count > 0)?;
        (0..count as usize).try_for_each(|index| c.pointer_attribute(outs.at(index)?, attributes.at(index)?, address))
    }
    3020 fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        free.offer(c.free_bytes(c.current_device()?));
        total.offer(c.settings.memory);
        Ok(())
    }
    3020 fn cuMemGetAddressRange_v2(base: Out<u64>, bytes: Out<u64>, address: u64) {
        c.context()?;
        let (start, region) = c.memory.around(address).ok_or(NOT_FOUND)?;
        base.offer(start);
        bytes.offer(region.bytes);
        Ok(())
    }
    3020 fn cuMemHostGetDevicePointer_v2(out: Out<u64>, address: u64, flags: u32) {
        c.host_region(address).and(valid(flags == 0)).and_then(|()| out.set(address))
    }
    2030 fn cuMemHostGetFlags(out: Out<u32>, address: u64) {
        out.set(c.host_region(address)?.flags)
    }
    8000 fn cuMemPrefetchAsync | cuMemPrefetchAsync_ptsz (address: u64, bytes: u64, device: i32, stream: Handle) {
        require(device == -1 || device::ordinal(device).is_ok(), INVALID_DEVICE)?;
        c.hint(address, bytes, stream)
    }
    12020 fn cuMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2_ptsz (
        address: u64, bytes: u64, location: Location, flags: u32, stream: Handle,
    ) {
        location.device().and(valid(flags == 0))?;
        c.hint(address, bytes, stream)
    }
    6000 fn cuStreamAttachMemAsync | cuStreamAttachMemAsync_ptsz (
        stream: Handle, address: u64, bytes: u64, flags: u32,
    ) {
        valid([1, 2, 4].contains(&flags))?;
        c.hint(address, bytes, stream)
    }
    8000 fn cuMemAdvise(address: u64, bytes: u64, advice: u32, _device: i32) {
        c.check_managed(address, bytes).and(valid((1..=6).contains(&advice)))
    }
    12020 fn cuMemAdvise_v2(address: u64, bytes: u64, advice: u32, location: Location) {
        Call::cuMemAdvise(c, address, bytes, advice, location.id)
    }
}
