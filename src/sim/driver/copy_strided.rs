//! Copies in two and three dimensions, and the structs that describe them.

use crate::copy::{self, Claim, Side, Transfer};
use crate::prelude::*;

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;

/// Half of `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End2D {
    x: u64,
    y: u64,
    memory: u32,
    host: u64,
    device: u64,
    array: Handle,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy2D {
    from: End2D,
    to: End2D,
    width: u64,
    height: u64,
}

/// Half of `CUDA_MEMCPY3D`, and of `CUDA_MEMCPY3D_PEER`, which alone uses `context`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct End3D {
    origin: [u64; 3],
    level: u64,
    memory: u32,
    host: u64,
    device: u64,
    array: Handle,
    context: Handle,
    pitch: u64,
    height: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3D {
    from: End3D,
    to: End3D,
    extent: [u64; 3],
}

/// `CUmemcpy3DOperand`: a pointer, row length and layer height, or an array and an offset. All count elements.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    kind: u32,
    handle: u64,
    numbers: [u64; 3],
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BatchCopy {
    from: Operand,
    to: Operand,
    extent: [u64; 3],
    access_order: u32,
    flags: u32,
}

impl From<Copy2D> for Copy3D {
    fn from(Copy2D { from, to, width, height }: Copy2D) -> Self {
        let [from, to] = [from, to].map(|End2D { x, y, memory, host, device, array, pitch }| End3D {
            origin: [x, y, 0],
            memory,
            host,
            device,
            array,
            pitch,
            ..End3D::default()
        });
        Self { from, to, extent: [width, height, 1] }
    }
}

impl Call {
    fn strided_side(&self, end: End3D, extent: [u64; 3]) -> Result<Side> {
        let [x, y, z] = end.origin;
        let (base, claim) = match end.memory {
            HOST => (end.host, Claim::Host),
            DEVICE => (end.device, Claim::Device),
            UNIFIED => (end.device, Claim::Either),
            ARRAY => return self.array_box(end.array, end.origin, extent),
            _ => return Err(INVALID_VALUE),
        };
        valid(extent[1] <= 1 && extent[2] <= 1 || end.pitch >= x.saturating_add(extent[0]))?;
        valid(extent[2] <= 1 || end.height >= y.saturating_add(extent[1]))?;
        let layer = end.pitch.saturating_mul(end.height);
        let offset = x.saturating_add(y.saturating_mul(end.pitch)).saturating_add(z.saturating_mul(layer));
        Ok(Side { pitch: end.pitch, layer, ..self.side(base.checked_add(offset).ok_or(INVALID_VALUE)?, claim)? })
    }

    pub fn strided(&self, Copy3D { from, to, extent }: Copy3D) -> Result<Transfer> {
        valid(from.level == 0 && to.level == 0)?;
        self.transfer(self.strided_side(from, extent)?, self.strided_side(to, extent)?, extent)
    }

    /// The description of a copy that a graph's node gives back.
    pub fn describe_copy(&self, Transfer { from, to, extent, .. }: &Transfer) -> Copy3D {
        let [from, to] = [from, to].map(|side| {
            let pitch = side.pitch.max(extent[0]);
            let height = side.layer.checked_div(pitch).unwrap_or(0).max(extent[1]);
            let end = End3D { pitch, height, ..End3D::default() };
            match side.array {
                Some(array) => End3D { memory: ARRAY, array, origin: self.array_origin(array, side.address), ..end },
                None if side.on_device() => End3D { memory: DEVICE, device: side.address, ..end },
                None => End3D { memory: HOST, host: side.address, ..end },
            }
        });
        Copy3D { from, to, extent: *extent }
    }

    fn peer_3d(&self, copy: Copy3D) -> Result<Option<Transfer>> {
        self.contexts.get(copy.from.context).and(self.contexts.get(copy.to.context))?;
        self.strided(copy).map(Some)
    }

    fn batch_copy(&self, copy: BatchCopy, flags: u64) -> Result<Option<Transfer>> {
        const POINTER: u32 = 1;
        const ARRAY_OPERAND: u32 = 2;
        copy::check_access_order(copy.access_order).and(valid(flags == 0 && !copy.extent.contains(&0)))?;
        let arrays = [copy.from, copy.to].into_iter().filter(|operand| operand.kind == ARRAY_OPERAND);
        let elements =
            arrays.map(|operand| Ok(self.arrays.get(operand.handle)?.element)).collect::<Result<Vec<_>>>()?;
        valid(elements.first() == elements.last())?;
        let (element, [width, height, depth]) = (elements.first().copied().unwrap_or(1), copy.extent);
        let end = |Operand { kind, handle, numbers: [a, b, z] }| match kind {
            POINTER => {
                let (row, height) = (if a == 0 { width } else { a }, if b == 0 { height } else { b });
                let pitch = row.saturating_mul(element);
                Ok(End3D { memory: UNIFIED, device: handle, pitch, height, ..End3D::default() })
            }
            ARRAY_OPERAND => Ok(End3D {
                memory: ARRAY,
                array: handle,
                origin: [a.saturating_mul(element), b, z],
                ..End3D::default()
            }),
            _ => Err(INVALID_VALUE),
        };
        let extent = [width.saturating_mul(element), height, depth];
        self.strided(Copy3D { from: end(copy.from)?, to: end(copy.to)?, extent }).map(Some)
    }
}

api! { c;
    3020 fn cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds (copy: In<Copy2D>) as memcpy {
        c.copy(None, |c| c.strided(copy.get()?.into()).map(Some))
    }
    3020 fn cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds (copy: In<Copy2D>) as memcpy {
        Call::cuMemcpy2D_v2(c, copy)
    }
    3020 fn cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz (copy: In<Copy2D>, stream: Handle) as memcpy {
        c.copy(Some(stream), |c| c.strided(copy.get()?.into()).map(Some))
    }
    3020 fn cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds (copy: In<Copy3D>) as memcpy {
        c.copy(None, |c| c.strided(copy.get()?).map(Some))
    }
    3020 fn cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz (copy: In<Copy3D>, stream: Handle) as memcpy {
        c.copy(Some(stream), |c| c.strided(copy.get()?).map(Some))
    }
    4000 fn cuMemcpy3DPeer | cuMemcpy3DPeer_ptds (copy: In<Copy3D>) as memcpy {
        c.copy(None, |c| c.peer_3d(copy.get()?))
    }
    4000 fn cuMemcpy3DPeerAsync | cuMemcpy3DPeerAsync_ptsz (copy: In<Copy3D>, stream: Handle) as memcpy {
        c.copy(Some(stream), |c| c.peer_3d(copy.get()?))
    }
    12080 fn cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_ptsz (
        count: usize, copies: In<BatchCopy>, failed: Out<usize>, flags: u64, stream: Handle,
    ) as memcpy {
        c.batch(stream, count, failed, |c, index| c.batch_copy(copies.at(index)?, flags))
    }
    13000 fn cuMemcpy3DBatchAsync_v2 | cuMemcpy3DBatchAsync_v2_ptsz (
        count: usize, copies: In<BatchCopy>, flags: u64, stream: Handle,
    ) as memcpy {
        Call::cuMemcpy3DBatchAsync(c, count, copies, Out::null(), flags, stream)
    }
    13020 fn cuMemcpy3DWithAttributesAsync | cuMemcpy3DWithAttributesAsync_ptsz (
        copy: In<BatchCopy>, flags: u64, stream: Handle,
    ) as memcpy {
        c.copy(Some(stream), |c| c.batch_copy(copy.get()?, flags))
    }
}
