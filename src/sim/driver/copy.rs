//! Copies: what one is, when it blocks the host, and the exports that copy one run of bytes.

use self::Claim::{Device, Either, Host};
use crate::memory::{Memory, Source};
use crate::observer::MemoryKind;
use crate::prelude::*;
use crate::work::Work;

const SETUP_NS: u64 = 1000;
/// Bytes per nanosecond, within a device and over the bus.
pub const DEVICE_SPEED: u64 = 400;
const BUS_SPEED: u64 = 20;

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    pub address: u64,
    /// The distances from row to row and from layer to layer.
    pub pitch: u64,
    pub layer: u64,
    pub kind: MemoryKind,
    pub device: usize,
    pub context: Handle,
    pub array: Option<Handle>,
}

impl Side {
    pub fn on_device(&self) -> bool {
        !matches!(self.kind, MemoryKind::Pageable | MemoryKind::Pinned)
    }

    fn row(&self, y: u64, z: u64) -> (u64, bool) {
        (self.address + y * self.pitch + z * self.layer, self.kind == MemoryKind::Pageable)
    }
}

#[derive(Clone)]
pub struct Transfer {
    pub from: Side,
    pub to: Side,
    /// Bytes in a row, rows and layers.
    pub extent: [u64; 3],
    pub asynchronous: bool,
}

impl Transfer {
    pub fn bytes(&self) -> u64 {
        self.extent.iter().product()
    }

    pub fn is_peer(&self) -> bool {
        self.from.on_device() && self.to.on_device() && self.from.device != self.to.device
    }

    pub fn direction(&self) -> &'static str {
        [["h2h", "h2d"], ["d2h", "d2d"]][usize::from(self.from.on_device())][usize::from(self.to.on_device())]
    }

    pub fn duration(&self) -> u64 {
        SETUP_NS + self.bytes() / if self.direction() == "d2d" && !self.is_peer() { DEVICE_SPEED } else { BUS_SPEED }
    }

    /// NVIDIA's "API synchronization behavior": only copies that the device can do alone return early.
    fn blocks_host(&self) -> bool {
        match self.direction() {
            "d2d" => false,
            "h2h" => true,
            _ => !self.asynchronous || self.to.kind == MemoryKind::Pageable,
        }
    }
}

/// The distance from the first byte of a box to the end of its last.
pub fn reach([width, height, depth]: [u64; 3], pitch: u64, layer: u64) -> Option<u64> {
    width.checked_mul(height)?.checked_mul(depth)?;
    (height - 1).checked_mul(pitch)?.checked_add((depth - 1).checked_mul(layer)?)?.checked_add(width)
}

impl Memory {
    pub fn copy(&self, Transfer { from, to, extent: [width, height, depth], .. }: &Transfer) {
        let rows = (0..*depth).flat_map(|z| (0..*height).map(move |y| (y, z)));
        rows.take_while(|_| *width > 0).try_for_each(|(y, z)| self.move_bytes(from.row(y, z), to.row(y, z), *width));
    }
}

/// What a call says an address is.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Host,
    Device,
    Either,
}

impl Call {
    /// The pointer decides where the memory is, as under unified addressing. The claim decides what is refused.
    pub fn side(&self, address: u64, claim: Claim) -> Result<Side> {
        let unknown =
            Side { address, pitch: 0, layer: 0, kind: MemoryKind::Pageable, device: 0, context: 0, array: None };
        let Some((_, region)) = self.memory.around(address) else {
            return valid(claim != Claim::Device && Memory::may_be_pageable(address)).map(|()| unknown);
        };
        valid(!matches!(region.source, Source::Mapping(_)) || region.flags != 0)?;
        let device = region.device.unwrap_or(0);
        let context = if region.context == 0 { self.devices[device].primary } else { region.context };
        Ok(Side { kind: region.kind(), device, context, ..unknown })
    }

    pub fn transfer(&self, from: Side, to: Side, extent: [u64; 3]) -> Result<Transfer> {
        for side in [&from, &to].into_iter().filter(|_| !extent.contains(&0)) {
            let bytes = reach(extent, side.pitch, side.layer).filter(|bytes| *bytes < 1 << 47).ok_or(INVALID_VALUE)?;
            valid(side.kind == MemoryKind::Pageable || self.memory.covers(side.address, bytes))?;
        }
        Ok(Transfer { from, to, extent: if extent.contains(&0) { [0, 1, 1] } else { extent }, asynchronous: true })
    }

    pub fn linear(&self, to: (u64, Claim), from: (u64, Claim), bytes: u64) -> Result<Option<Transfer>> {
        if bytes == 0 {
            return Ok(None);
        }
        self.transfer(self.side(from.0, from.1)?, self.side(to.0, to.1)?, [bytes, 1, 1]).map(Some)
    }

    /// Submits a copy to a resolved stream, and waits as the real call would.
    pub fn submit_copy(&mut self, stream: Handle, transfer: Transfer) -> Result {
        let captured = self.streams.get(stream)?.capture.is_some();
        let (blocks, staged) = (transfer.blocks_host(), transfer.from.kind == MemoryKind::Pageable);
        self.submit(stream, Work::Copy(Box::new(transfer)))?;
        // The program may overwrite a pageable source as soon as we return, so the bytes must have moved.
        let done = self.streams.get(stream)?.done;
        if !captured && (blocks || staged && !self.jobs.done_through(done.job)) {
            self.wait(done);
        }
        Ok(())
    }

    /// Runs a copy export. The synchronous ones have no stream.
    pub fn copy(&mut self, stream: Option<Handle>, build: impl FnOnce(&Self) -> Result<Option<Transfer>>) -> Result {
        let (asynchronous, stream) = (stream.is_some(), self.stream(stream.unwrap_or(0))?);
        if !asynchronous {
            self.refuse_in_capture(stream)?;
        }
        let transfer = build(self)?.filter(|transfer| transfer.bytes() > 0);
        transfer.map_or(Ok(()), |transfer| self.submit_copy(stream, Transfer { asynchronous, ..transfer }))
    }

    pub fn peer(&self, to: (u64, Handle), from: (u64, Handle), bytes: u64) -> Result<Option<Transfer>> {
        self.contexts.get(to.1).and(self.contexts.get(from.1))?;
        self.linear((to.0, Claim::Device), (from.0, Claim::Device), bytes)
    }

    /// Checks a whole batch before any of it runs. A batch takes neither the legacy stream nor a capturing one.
    pub fn batch(
        &mut self,
        stream: Handle,
        count: usize,
        failed: Out<usize>,
        build: impl Fn(&Self, usize) -> Result<Option<Transfer>>,
    ) -> Result {
        failed.offer(usize::MAX);
        let stream = self.stream(stream)?;
        valid(count > 0 && self.contexts[self.streams[stream].context].legacy != stream)?;
        self.refuse_in_capture(stream)?;
        let transfers = (0..count).map(|index| build(self, index).inspect_err(|_| failed.offer(index)));
        let transfers = transfers.collect::<Result<Vec<_>>>()?;
        transfers.into_iter().flatten().try_for_each(|transfer| self.submit_copy(stream, transfer))
    }
}

/// `CUmemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attributes {
    access_order: u32,
    hints: [u32; 5],
}

pub fn check_access_order(order: u32) -> Result {
    valid((1..=3).contains(&order))
}

api! { c;
    4000 fn cuMemcpy | cuMemcpy_ptds (to: u64, from: u64, bytes: u64) as memcpy {
        c.copy(None, |c| c.linear((to, Either), (from, Either), bytes))
    }
    4000 fn cuMemcpyAsync | cuMemcpyAsync_ptsz (to: u64, from: u64, bytes: u64, stream: Handle) as memcpy {
        c.copy(Some(stream), |c| c.linear((to, Either), (from, Either), bytes))
    }
    3020 fn cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds (to: u64, from: u64, bytes: u64) as memcpy {
        c.copy(None, |c| c.linear((to, Device), (from, Host), bytes))
    }
    3020 fn cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| c.linear((to, Device), (from, Host), bytes))
    }
    3020 fn cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds (to: u64, from: u64, bytes: u64) as memcpy {
        c.copy(None, |c| c.linear((to, Host), (from, Device), bytes))
    }
    3020 fn cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| c.linear((to, Host), (from, Device), bytes))
    }
    3020 fn cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds (to: u64, from: u64, bytes: u64) as memcpy {
        c.copy(None, |c| c.linear((to, Device), (from, Device), bytes))
    }
    3020 fn cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz (
        to: u64, from: u64, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| c.linear((to, Device), (from, Device), bytes))
    }
    3020 fn cuMemcpyHtoA_v2 | cuMemcpyHtoA_v2_ptds (
        to: Handle, to_offset: u64, from: u64, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| {
            c.transfer(c.side(from, Host)?, c.array_row(to, to_offset)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyHtoAAsync_v2 | cuMemcpyHtoAAsync_v2_ptsz (
        to: Handle, to_offset: u64, from: u64, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| {
            c.transfer(c.side(from, Host)?, c.array_row(to, to_offset)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyAtoH_v2 | cuMemcpyAtoH_v2_ptds (
        to: u64, from: Handle, from_offset: u64, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| {
            c.transfer(c.array_row(from, from_offset)?, c.side(to, Host)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyAtoHAsync_v2 | cuMemcpyAtoHAsync_v2_ptsz (
        to: u64, from: Handle, from_offset: u64, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| {
            c.transfer(c.array_row(from, from_offset)?, c.side(to, Host)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyDtoA_v2 | cuMemcpyDtoA_v2_ptds (
        to: Handle, to_offset: u64, from: u64, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| {
            c.transfer(c.side(from, Device)?, c.array_row(to, to_offset)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyAtoD_v2 | cuMemcpyAtoD_v2_ptds (
        to: u64, from: Handle, from_offset: u64, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| {
            c.transfer(c.array_row(from, from_offset)?, c.side(to, Device)?, [bytes, 1, 1]).map(Some)
        })
    }
    3020 fn cuMemcpyAtoA_v2 | cuMemcpyAtoA_v2_ptds (
        to: Handle, to_offset: u64, from: Handle, from_offset: u64, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| {
            c.transfer(c.array_row(from, from_offset)?, c.array_row(to, to_offset)?, [bytes, 1, 1]).map(Some)
        })
    }
    4000 fn cuMemcpyPeer | cuMemcpyPeer_ptds (
        to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64,
    ) as memcpy {
        c.copy(None, |c| c.peer((to, to_context), (from, from_context), bytes))
    }
    4000 fn cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz (
        to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| c.peer((to, to_context), (from, from_context), bytes))
    }
    12080 fn cuMemcpyBatchAsync | cuMemcpyBatchAsync_ptsz (
        to: In<u64>, from: In<u64>, bytes: In<u64>, count: usize, attributes: In<Attributes>, starts: In<usize>,
        attribute_count: usize, failed: Out<usize>, stream: Handle,
    ) as memcpy {
        c.batch(stream, count, failed, |c, index| {
            let starts = starts.slice(attribute_count)?;
            valid(starts.first() == Some(&0) && starts.is_sorted_by(|a, b| a < b) && starts.last() < Some(&count))?;
            check_access_order(attributes.at(starts.partition_point(|start| *start <= index) - 1)?.access_order)?;
            c.linear((to.at(index)?, Either), (from.at(index)?, Either), bytes.at(index)?)
        })
    }
    13000 fn cuMemcpyBatchAsync_v2 | cuMemcpyBatchAsync_v2_ptsz (
        to: In<u64>, from: In<u64>, bytes: In<u64>, count: usize, attributes: In<Attributes>, starts: In<usize>,
        attribute_count: usize, stream: Handle,
    ) as memcpy {
        Call::cuMemcpyBatchAsync(c, to, from, bytes, count, attributes, starts, attribute_count, Out::null(), stream)
    }
    13020 fn cuMemcpyWithAttributesAsync | cuMemcpyWithAttributesAsync_ptsz (
        to: u64, from: u64, bytes: u64, attributes: In<Attributes>, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| {
            check_access_order(attributes.get()?.access_order)?;
            c.linear((to, Either), (from, Either), bytes)
        })
    }
}
