//! The sizes of CUDA arrays: their elements' bytes, without the padding that the driver adds and does not tell.

use std::mem::MaybeUninit;

use cudarc::driver::sys::{CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR};
use cudarc::driver::sys::{
    CUDA_ARRAY3D_CUBEMAP, CUDA_ARRAY3D_DEFERRED_MAPPING, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SPARSE,
};

use super::copy::volume;
use super::{Handle, SUCCESS, api, field};

/// The bits of one element, by `CUarray_format`.
fn element_bits(format: u32, channels: u32) -> usize {
    let channels = channels as usize;
    match format {
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * channels,
        0x03 | 0x0a | 0x20 => 32 * channels,
        // Block-compressed: BC1 and BC4, then the others.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x96 | 0x99..=0x9e => 8,
        // Video, on average over the planes.
        0xb0 | 0x53 | 0x59 => 12,
        0xa2 | 0xa5 | 0x51 | 0x55 | 0x5b => 16,
        0x9f | 0xa1 | 0xb2 | 0xb4 | 0x54 | 0x57 | 0x5a | 0x5d => 24,
        0xa3 | 0xa4 | 0xa6..=0xa9 | 0x50 | 0x52 | 0x56 | 0x5c => 32,
        0xb3 | 0xb5 | 0x58 | 0x5e => 48,
        0xb1 => 64,
        _ => 8 * channels,
    }
}

fn bytes(bits: usize, extent: [usize; 3]) -> usize {
    (volume(extent.map(|length| length.max(1))) as usize).saturating_mul(bits).div_ceil(8)
}

pub unsafe fn bytes_2d(shape: *const CUDA_ARRAY_DESCRIPTOR) -> usize {
    if shape.is_null() {
        return 0;
    }
    // SAFETY: the pointer is the program's.
    unsafe {
        bytes(
            element_bits(field!(shape.Format as u32), field!(shape.NumChannels)),
            [field!(shape.Width), field!(shape.Height), 1],
        )
    }
}

pub unsafe fn bytes_3d(shape: *const CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> usize {
    // SAFETY: the pointer is the program's.
    unsafe {
        // These get their memory from `cuMemCreate`.
        if shape.is_null() || field!(shape.Flags) & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
            return 0;
        }
        let bits = element_bits(field!(shape.Format as u32), field!(shape.NumChannels));
        let (width, height, depth) = (field!(shape.Width), field!(shape.Height), field!(shape.Depth));
        let layered = field!(shape.Flags) & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) != 0;
        let most_levels = (width | height | if layered { 0 } else { depth } | 1).ilog2() + 1;
        let level =
            |level| bytes(bits, [width >> level, height >> level, if layered { depth } else { depth >> level }]);
        (0..levels.clamp(1, most_levels)).map(level).fold(0, usize::saturating_add)
    }
}

pub fn element_bytes_of(array: Handle) -> Option<usize> {
    let mut place = MaybeUninit::<CUDA_ARRAY3D_DESCRIPTOR>::zeroed();
    let shape = place.as_mut_ptr();
    // SAFETY: the program is passing this handle to the driver itself, and the answer has a place.
    unsafe {
        let known = array != 0 && api::cuArray3DGetDescriptor_v2(shape, array) == SUCCESS;
        known.then(|| element_bits(field!(shape.Format as u32), field!(shape.NumChannels)).div_ceil(8))
    }
}
