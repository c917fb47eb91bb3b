//! CUDA arrays and mipmapped arrays. Each is a tightly packed region whose address the program never learns.

use crate::copy::{Claim, Side};
use crate::memory::Source;
use crate::prelude::*;

const MAX_SIDE: u64 = 1 << 16;
const LAYERED_OR_CUBEMAP: u32 = 1 | 4;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor2D {
    size: [u64; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`. A missing dimension has size 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor {
    size: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

impl Descriptor {
    fn element(&self) -> Result<u64> {
        valid([1, 2, 4].contains(&self.channels) && self.size[0] > 0 && self.size.iter().all(|n| *n <= MAX_SIDE))?;
        let channel = match self.format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => return Err(INVALID_VALUE),
        };
        Ok(channel * u64::from(self.channels))
    }

    fn elements(&self) -> u64 {
        self.size.iter().map(|side| *side.max(&1)).product()
    }

    fn level(mut self, level: u32) -> Self {
        let shrinking = if self.flags & LAYERED_OR_CUBEMAP == 0 { 3 } else { 2 };
        self.size[..shrinking].iter_mut().for_each(|side| *side = (*side >> level).max(1).min(*side));
        self
    }
}

pub struct Array {
    pub context: Handle,
    /// Bytes in an element.
    pub element: u64,
    descriptor: Descriptor,
    address: u64,
    is_level: bool,
}

impl Array {
    /// Bytes in a row, rows and layers.
    fn extent(&self) -> [u64; 3] {
        let [width, height, depth] = self.descriptor.size;
        [width * self.element, height.max(1), depth.max(1)]
    }
}

pub struct Mipmap {
    pub context: Handle,
    levels: Vec<Handle>,
}

impl Call {
    /// Makes arrays that share one allocation.
    fn create_arrays(&mut self, descriptors: &[Descriptor], is_level: bool) -> Result<Vec<Handle>> {
        let (context, element) = (self.context()?, descriptors[0].element()?);
        let bytes = descriptors.iter().map(Descriptor::elements).sum::<u64>() * element;
        let mut address = self.allocate(Source::Array, bytes, 0)?;
        let arrays = descriptors.iter().map(|&descriptor| {
            let array = self.arrays.insert(Array { context, element, descriptor, address, is_level });
            address += descriptor.elements() * element;
            array
        });
        Ok(arrays.collect())
    }

    fn hand_out(&mut self, out: Out<Handle>, handle: Handle) -> Result {
        self.note(|line| line.value("handle", handle));
        out.set(handle)
    }

    pub fn array_box(&self, array: Handle, origin: [u64; 3], extent: [u64; 3]) -> Result<Side> {
        let found = self.arrays.get(array)?;
        let whole = found.extent();
        valid((0..3).all(|axis| origin[axis].saturating_add(extent[axis]) <= whole[axis]))?;
        let (pitch, layer) = (whole[0], whole[0] * whole[1]);
        let address = found.address + origin[0] + origin[1] * pitch + origin[2] * layer;
        Ok(Side { pitch, layer, array: Some(array), ..self.side(address, Claim::Device)? })
    }

    pub fn array_row(&self, array: Handle, offset: u64) -> Result<Side> {
        self.array_box(array, [offset, 0, 0], [1, 1, 1])
    }

    /// Where in an array an address lies.
    pub fn array_origin(&self, array: Handle, address: u64) -> [u64; 3] {
        self.arrays.get(array).map_or([0; 3], |array| {
            let (offset, [row, rows, _]) = (address.wrapping_sub(array.address), array.extent());
            [offset % row, offset / row % rows, offset / row / rows]
        })
    }
}

api! { c;
    3020 fn cuArrayCreate_v2(out: Out<Handle>, descriptor: In<Descriptor2D>) as alloc {
        let Descriptor2D { size: [width, height], format, channels } = out.check().and(descriptor.get())?;
        let arrays = c.create_arrays(&[Descriptor { size: [width, height, 0], format, channels, flags: 0 }], false)?;
        c.hand_out(out, arrays[0])
    }
    3020 fn cuArray3DCreate_v2(out: Out<Handle>, descriptor: In<Descriptor>) as alloc {
        let arrays = c.create_arrays(&[out.check().and(descriptor.get())?], false)?;
        c.hand_out(out, arrays[0])
    }
    2000 fn cuArrayDestroy(array: Handle) as free {
        valid(!c.arrays.get(array)?.is_level)?;
        c.unsafe_during_capture()?;
        c.note(|line| line.value("handle", array));
        c.arrays.remove(array).and_then(|array| c.release(array.address))
    }
    3020 fn cuArrayGetDescriptor_v2(out: Out<Descriptor2D>, array: Handle) {
        let Descriptor { size: [width, height, _], format, channels, .. } = c.arrays.get(array)?.descriptor;
        out.set(Descriptor2D { size: [width, height], format, channels })
    }
    3020 fn cuArray3DGetDescriptor_v2(out: Out<Descriptor>, array: Handle) {
        out.set(c.arrays.get(array)?.descriptor)
    }
    5000 fn cuMipmappedArrayCreate(out: Out<Handle>, descriptor: In<Descriptor>, count: u32) as alloc {
        let descriptor = out.check().and(descriptor.get())?;
        let most = descriptor.size.iter().fold(1, |longest, side| longest.max(*side)).ilog2() + 1;
        let levels: Vec<_> = (0..count.clamp(1, most)).map(|level| descriptor.level(level)).collect();
        let mipmap = Mipmap { levels: c.create_arrays(&levels, true)?, context: c.context()? };
        let mipmap = c.mipmaps.insert(mipmap);
        c.hand_out(out, mipmap)
    }
    5000 fn cuMipmappedArrayGetLevel(out: Out<Handle>, mipmap: Handle, level: u32) {
        out.set(*c.mipmaps.get(mipmap)?.levels.get(level as usize).ok_or(INVALID_VALUE)?)
    }
    5000 fn cuMipmappedArrayDestroy(mipmap: Handle) as free {
        c.unsafe_during_capture()?;
        let levels = c.mipmaps.remove(mipmap)?.levels;
        let levels = levels.into_iter().map(|level| c.arrays.remove(level)).collect::<Result<Vec<_>>>()?;
        c.note(|line| line.value("handle", mipmap));
        c.release(levels[0].address)
    }
}
