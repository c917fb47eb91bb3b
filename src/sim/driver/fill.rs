//! Fills: the `cuMemset*` exports.

use crate::copy::{self, Claim};
use crate::memory::Memory;
use crate::observer::MemoryKind;
use crate::prelude::*;
use crate::work::Work;

const SETUP_NS: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Fill {
    pub address: u64,
    pub pitch: u64,
    pub value: u32,
    /// Bytes in an element.
    pub element: u32,
    /// Elements in a row.
    pub width: u64,
    pub height: u64,
    pub kind: MemoryKind,
    pub asynchronous: bool,
}

impl Fill {
    pub fn new<T: Into<u32>>(address: u64, value: T, pitch: u64, width: u64, height: u64) -> Self {
        let (value, element) = (value.into(), size_of::<T>() as u32);
        Self { address, pitch, value, element, width, height, kind: MemoryKind::Device, asynchronous: true }
    }

    fn row_bytes(&self) -> u64 {
        self.width.saturating_mul(self.element.into())
    }

    pub fn bytes(&self) -> u64 {
        self.row_bytes().saturating_mul(self.height)
    }

    pub fn duration(&self) -> u64 {
        SETUP_NS + self.bytes() / copy::DEVICE_SPEED
    }
}

impl Memory {
    pub fn fill(&self, fill: &Fill) {
        let pattern = &fill.value.to_le_bytes()[..fill.element as usize];
        (0..fill.height).try_for_each(|y| self.set_bytes(fill.address + y * fill.pitch, pattern, fill.row_bytes()));
    }
}

impl Call {
    /// Checks a fill, and finds what kind of memory it writes.
    pub fn checked_fill(&self, fill: Fill) -> Result<Fill> {
        let aligned = |bytes: u64| bytes.is_multiple_of(fill.element.into());
        valid([1, 2, 4].contains(&fill.element) && aligned(fill.address) && fill.bytes() > 0)?;
        valid(fill.height == 1 || aligned(fill.pitch) && fill.pitch >= fill.row_bytes())?;
        let side = self.side(fill.address, Claim::Device)?;
        let reach = copy::reach([fill.row_bytes(), fill.height, 1], fill.pitch, 0);
        valid(reach.is_some_and(|bytes| self.memory.covers(fill.address, bytes)))?;
        Ok(Fill { kind: side.kind, ..fill })
    }

    /// Runs a fill export. Those with no stream block the host only when they write its memory.
    fn fill(&mut self, stream: Option<Handle>, fill: Fill) -> Result {
        let (asynchronous, stream) = (stream.is_some(), self.stream(stream.unwrap_or(0))?);
        if !asynchronous {
            self.refuse_in_capture(stream)?;
        }
        if fill.bytes() == 0 {
            return Ok(());
        }
        let fill = self.checked_fill(Fill { asynchronous, ..fill })?;
        self.submit(stream, Work::Fill(fill))?;
        if !asynchronous && fill.kind != MemoryKind::Device {
            self.wait(self.streams.get(stream)?.done);
        }
        Ok(())
    }
}

api! { c;
    3020 fn cuMemsetD8_v2 | cuMemsetD8_v2_ptds (address: u64, value: u8, count: u64) as memset {
        c.fill(None, Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD8Async | cuMemsetD8Async_ptsz (address: u64, value: u8, count: u64, stream: Handle) as memset {
        c.fill(Some(stream), Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD2D8_v2 | cuMemsetD2D8_v2_ptds (
        address: u64, pitch: u64, value: u8, width: u64, height: u64,
    ) as memset {
        c.fill(None, Fill::new(address, value, pitch, width, height))
    }
    3020 fn cuMemsetD2D8Async | cuMemsetD2D8Async_ptsz (
        address: u64, pitch: u64, value: u8, width: u64, height: u64, stream: Handle,
    ) as memset {
        c.fill(Some(stream), Fill::new(address, value, pitch, width, height))
    }
    3020 fn cuMemsetD16_v2 | cuMemsetD16_v2_ptds (address: u64, value: u16, count: u64) as memset {
        c.fill(None, Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD16Async | cuMemsetD16Async_ptsz (address: u64, value: u16, count: u64, stream: Handle) as memset {
        c.fill(Some(stream), Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD2D16_v2 | cuMemsetD2D16_v2_ptds (
        address: u64, pitch: u64, value: u16, width: u64, height: u64,
    ) as memset {
        c.fill(None, Fill::new(address, value, pitch, width, height))
    }
    3020 fn cuMemsetD2D16Async | cuMemsetD2D16Async_ptsz (
        address: u64, pitch: u64, value: u16, width: u64, height: u64, stream: Handle,
    ) as memset {
        c.fill(Some(stream), Fill::new(address, value, pitch, width, height))
    }
    3020 fn cuMemsetD32_v2 | cuMemsetD32_v2_ptds (address: u64, value: u32, count: u64) as memset {
        c.fill(None, Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD32Async | cuMemsetD32Async_ptsz (address: u64, value: u32, count: u64, stream: Handle) as memset {
        c.fill(Some(stream), Fill::new(address, value, 0, count, 1))
    }
    3020 fn cuMemsetD2D32_v2 | cuMemsetD2D32_v2_ptds (
        address: u64, pitch: u64, value: u32, width: u64, height: u64,
    ) as memset {
        c.fill(None, Fill::new(address, value, pitch, width, height))
    }
    3020 fn cuMemsetD2D32Async | cuMemsetD2D32Async_ptsz (
        address: u64, pitch: u64, value: u32, width: u64, height: u64, stream: Handle,
    ) as memset {
        c.fill(Some(stream), Fill::new(address, value, pitch, width, height))
    }
}
