//! The unified address space: what lies at each address, the bytes behind it, and how much each device holds.
//!
//! Device addresses are not mapped in the process, so a tool that reads through one crashes, as it would on a GPU.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use crate::device;
use crate::observer::MemoryKind;
use crate::prelude::*;

const DEVICE_SPACE: std::ops::Range<u64> = 0x2000_0000_0000..0x2800_0000_0000;
pub const ALIGNMENT: u64 = 512;

unsafe extern "C" {
    fn mmap(address: usize, length: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> isize;
    fn munmap(address: usize, length: usize) -> c_int;
}

/// Zeroed host pages that cost nothing until they are written.
pub struct Pages {
    pub address: u64,
    bytes: u64,
}

impl Pages {
    pub fn new(bytes: u64) -> Result<Arc<Self>> {
        const READ_WRITE: c_int = 3;
        const PRIVATE_ANONYMOUS_NORESERVE: c_int = 0x4022;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let address = unsafe { mmap(0, bytes as usize, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE, -1, 0) };
        require(address != -1, OUT_OF_MEMORY).map(|()| Arc::new(Self { address: address as u64, bytes }))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the last region that used it is gone.
        unsafe { munmap(self.address as usize, self.bytes as usize) };
    }
}

/// How a region came to be, which decides how it may be freed and whether it counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Plain,
    Managed,
    Pinned,
    Registered,
    Array,
    Pool(Handle),
    Graph,
    /// A view of the physical memory with this handle, which is what counts.
    Mapping(Handle),
    /// A module's variable.
    Global,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain | Self::Global => "device",
            Self::Managed => "managed",
            Self::Pinned => "pinned",
            Self::Registered => "registered",
            Self::Array => "array",
            Self::Pool(_) => "pool",
            Self::Graph => "graph",
            Self::Mapping(_) => "virtual",
        }
    }
}

pub struct Region {
    pub source: Source,
    pub bytes: u64,
    /// None for memory on the host.
    pub device: Option<usize>,
    /// Zero if no context owns it.
    pub context: Handle,
    pub flags: u32,
    pub id: u64,
    /// Where its bytes are in the process.
    data: u64,
    _pages: Option<Arc<Pages>>,
}

impl Region {
    pub fn kind(&self) -> MemoryKind {
        match (self.source, self.device) {
            (Source::Managed, _) => MemoryKind::Managed,
            (Source::Array, _) => MemoryKind::Array,
            (_, Some(_)) => MemoryKind::Device,
            (_, None) => MemoryKind::Pinned,
        }
    }
}

/// Live bytes, as the program asked for them.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub devices: [u64; device::COUNT],
    pub pinned: u64,
}

impl Totals {
    pub fn of(&mut self, device: Option<usize>) -> &mut u64 {
        device.map_or(&mut self.pinned, |device| &mut self.devices[device])
    }
}

#[derive(Default)]
pub struct Memory {
    pub totals: Totals,
    regions: BTreeMap<u64, Region>,
    regions_made: u64,
    /// The allocations of graph nodes, with no bytes. Other nodes may name them before any graph has run.
    planned: BTreeMap<u64, Region>,
    /// The length of each device address range that is in use.
    taken: BTreeMap<u64, u64>,
    /// Ranges that were given back, by length, for the next request of that length.
    spare: BTreeMap<u64, Vec<u64>>,
    used_space: u64,
}

impl Memory {
    pub fn take_addresses(&mut self, bytes: u64, alignment: u64) -> Result<u64> {
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
        let spare = self.spare.get_mut(&bytes).and_then(|spare| spare.pop_if(|start| start.is_multiple_of(alignment)));
        let start = spare.unwrap_or((DEVICE_SPACE.start + self.used_space).next_multiple_of(alignment));
        let end = start.checked_add(bytes).filter(|end| *end <= DEVICE_SPACE.end).ok_or(OUT_OF_MEMORY)?;
        self.used_space = self.used_space.max(end - DEVICE_SPACE.start);
        self.taken.insert(start, bytes);
        Ok(start)
    }

    pub fn return_addresses(&mut self, start: u64) {
        if let Some(bytes) = self.taken.remove(&start) {
            self.spare.entry(bytes).or_default().push(start);
        }
    }

    /// Adds a region whose bytes are in `pages` at an offset, or with none, at its own address.
    pub fn insert(&mut self, address: u64, shape: Shape, pages: Option<(Arc<Pages>, u64)>) {
        let Shape { source, bytes, device, context, flags } = shape;
        if !matches!(source, Source::Mapping(_) | Source::Global) {
            *self.totals.of(device) += bytes;
        }
        self.regions_made += 1;
        let data = pages.as_ref().map_or(address, |(pages, offset)| pages.address + offset);
        let (id, _pages) = (self.regions_made, pages.map(|(pages, _)| pages));
        self.regions.insert(address, Region { source, bytes, device, context, flags, id, data, _pages });
    }

    /// Adds a region with bytes of its own. The host can reach managed and pinned memory.
    pub fn allocate(&mut self, shape: Shape) -> Result<u64> {
        let pages = Pages::new(shape.bytes)?;
        let address = match shape.source {
            Source::Managed | Source::Pinned => pages.address,
            _ if shape.device.is_none() => pages.address,
            _ => self.take_addresses(shape.bytes, ALIGNMENT)?,
        };
        self.insert(address, shape, Some((pages, 0)));
        Ok(address)
    }

    pub fn plan_graph_allocation(&mut self, bytes: u64, device: usize) -> Result<u64> {
        let (address, source, device) = (self.take_addresses(bytes, ALIGNMENT)?, Source::Graph, Some(device));
        self.planned
            .insert(address, Region { source, bytes, device, context: 0, flags: 0, id: 0, data: 0, _pages: None });
        Ok(address)
    }

    pub fn is_planned(&self, address: u64) -> bool {
        self.planned.contains_key(&address)
    }

    /// For when the last node that allocates at an address is gone.
    pub fn forget_plan(&mut self, address: u64) {
        self.planned.remove(&address);
        if self.at(address).is_none() {
            self.return_addresses(address);
        }
    }

    /// Gives a graph's allocation its bytes. Its address was fixed when the node was made.
    pub fn back_graph_allocation(&mut self, address: u64, bytes: u64, device: usize) {
        if let (None, Ok(pages)) = (self.at(address), Pages::new(bytes)) {
            let shape = Shape { source: Source::Graph, bytes, device: Some(device), context: 0, flags: 0 };
            self.insert(address, shape, Some((pages, 0)));
        }
    }

    pub fn remove(&mut self, address: u64) -> Result<Region> {
        let region = self.regions.remove(&address).ok_or(INVALID_VALUE)?;
        if !matches!(region.source, Source::Mapping(_) | Source::Global) {
            *self.totals.of(region.device) -= region.bytes;
        }
        if !matches!(region.source, Source::Mapping(_)) && !self.is_planned(address) {
            self.return_addresses(address);
        }
        Ok(region)
    }

    pub fn remove_context(&mut self, context: Handle) {
        let owned = self.regions.iter().filter(|(_, region)| region.context == context);
        for address in owned.map(|(address, _)| *address).collect::<Vec<_>>() {
            let _ = self.remove(address);
        }
    }

    /// The region that starts at an address.
    pub fn at(&self, address: u64) -> Option<&Region> {
        self.regions.get(&address)
    }

    /// The region that holds an address, and its start.
    pub fn around(&self, address: u64) -> Option<(u64, &Region)> {
        [&self.regions, &self.planned].into_iter().find_map(|regions| {
            let (start, region) = regions.range(..=address).next_back()?;
            (address - start < region.bytes).then_some((*start, region))
        })
    }

    pub fn overlaps(&self, address: u64, bytes: u64) -> bool {
        self.around(address).is_some() || self.regions.range(address..address.saturating_add(bytes)).next().is_some()
    }

    pub fn set_flags(&mut self, address: u64, bytes: u64, flags: u32) {
        self.regions.range_mut(address..address + bytes).for_each(|(_, region)| region.flags = flags);
    }

    /// Whether a range lies within one region, or within adjoining mappings.
    pub fn covers(&self, address: u64, bytes: u64) -> bool {
        let (mut at, end) = (address, address.saturating_add(bytes));
        while let Some((start, region)) = self.around(at) {
            let is_mapping = matches!(region.source, Source::Mapping(_));
            if start + region.bytes >= end || !is_mapping {
                return start + region.bytes >= end && (is_mapping || at == address);
            }
            at = start + region.bytes;
        }
        false
    }

    /// Whether an address that is in no region can be the program's own memory.
    pub fn may_be_pageable(address: u64) -> bool {
        address >= 4096 && !DEVICE_SPACE.contains(&address)
    }

    /// Where an address's bytes are in the process, and how many follow there.
    fn data(&self, address: u64, pageable: bool) -> Option<(*mut u8, u64)> {
        if pageable {
            return Some((address as *mut u8, u64::MAX));
        }
        let (start, region) = self.around(address).filter(|(_, region)| region.data != 0)?;
        Some(((region.data + address - start) as *mut u8, start + region.bytes - address))
    }

    /// Copies a run of bytes. Each end is an address and whether it is pageable. Memory freed since is skipped.
    pub fn move_bytes(&self, from: (u64, bool), to: (u64, bool), bytes: u64) -> Option<()> {
        let mut done = 0;
        while done < bytes {
            let (source, target) = (self.data(from.0 + done, from.1)?, self.data(to.0 + done, to.1)?);
            let run = (bytes - done).min(source.1).min(target.1);
            // SAFETY: each end is within a live region, or is memory that the program vouches for.
            unsafe { std::ptr::copy(source.0, target.0, run as usize) };
            done += run;
        }
        Some(())
    }

    /// Repeats a pattern, whose length divides every region's alignment, over a run of bytes.
    pub fn set_bytes(&self, address: u64, pattern: &[u8], bytes: u64) -> Option<()> {
        let mut done = 0;
        while done < bytes {
            let (target, room) = self.data(address + done, false)?;
            let run = room.min(bytes - done);
            // SAFETY: the run is within a live region.
            let target = unsafe { std::slice::from_raw_parts_mut(target, run as usize) };
            match pattern.iter().all(|byte| *byte == pattern[0]) {
                true => target.fill(pattern[0]),
                false => target.chunks_exact_mut(pattern.len()).for_each(|element| element.copy_from_slice(pattern)),
            }
            done += run;
        }
        Some(())
    }
}

/// What a new region is to be. The fields are those of `Region`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub source: Source,
    pub bytes: u64,
    pub device: Option<usize>,
    pub context: Handle,
    pub flags: u32,
}
