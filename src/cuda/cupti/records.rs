//! Reads activity records. Versions 12 and 13 only add fields after the ones that we read, so one layout serves both.

use std::ffi::{CStr, c_void};

use cudarc::cupti::sys::CUpti_ActivityKind::*;
use cudarc::cupti::sys::{
    CUpti_ActivityKernel9, CUpti_ActivityMemcpy5, CUpti_ActivityMemcpyPtoP4, CUpti_ActivityMemset3,
};
use cudarc::cupti::sys::{
    CUpti_ActivityMemcpyKind as CopyKind, CUpti_ActivityMemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
};

use crate::cuda::driver::field;
use crate::event::{Direction, Kernel, Transfer, Work};
use crate::recorder::definitions;

const KERNEL: u32 = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
const MEMCPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY as u32;
const PEER_MEMCPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY2 as u32;
const MEMSET: u32 = CUPTI_ACTIVITY_KIND_MEMSET as u32;

/// The kinds that we ask for. The plain kernel kind would make kernels run one at a time.
pub const KINDS: [u32; 4] = [KERNEL, MEMCPY, PEER_MEMCPY, MEMSET];

/// A record, in CUPTI's own times and ids.
#[derive(Clone, Copy)]
pub struct Raw {
    pub start: u64,
    pub end: u64,
    pub device: u32,
    pub context: u32,
    pub stream: u32,
    pub correlation: u32,
    pub work: Work,
}

macro_rules! raw {
    ($record:ident, $work:expr) => {
        Raw {
            start: field!($record.start),
            end: field!($record.end),
            device: field!($record.deviceId),
            context: field!($record.contextId),
            stream: field!($record.streamId),
            correlation: field!($record.correlationId),
            work: $work,
        }
    };
}

/// # Safety
/// `record` is what `cuptiActivityGetNextRecord` gave.
pub unsafe fn read(record: *const c_void) -> Option<Raw> {
    // SAFETY: a record starts with its kind, which says what struct it is. A kernel's name is null or a C string.
    unsafe {
        Some(match record.cast::<u32>().read() {
            KERNEL => {
                let kernel = record.cast::<CUpti_ActivityKernel9>();
                let name = field!(kernel.name);
                let work = Kernel {
                    name: definitions::name(&if name.is_null() {
                        "".into()
                    } else {
                        CStr::from_ptr(name).to_string_lossy()
                    }),
                    grid: [field!(kernel.gridX as u32), field!(kernel.gridY as u32), field!(kernel.gridZ as u32)],
                    block: [field!(kernel.blockX as u32), field!(kernel.blockY as u32), field!(kernel.blockZ as u32)],
                    shared_bytes: field!(kernel.dynamicSharedMemory as u32),
                };
                raw!(kernel, Work::Kernel(work))
            }
            MEMCPY => {
                let copy = record.cast::<CUpti_ActivityMemcpy5>();
                let pageable =
                    [field!(copy.srcKind), field!(copy.dstKind)].contains(&(CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8));
                let (direction, bytes) = (direction(field!(copy.copyKind)), field!(copy.bytes));
                raw!(copy, Work::Copy(Transfer { direction, bytes, pageable, synchronous: false }))
            }
            PEER_MEMCPY => {
                let copy = record.cast::<CUpti_ActivityMemcpyPtoP4>();
                raw!(
                    copy,
                    Work::Copy(Transfer {
                        direction: Direction::Peer,
                        bytes: field!(copy.bytes),
                        ..Transfer::default()
                    })
                )
            }
            MEMSET => {
                let fill = record.cast::<CUpti_ActivityMemset3>();
                raw!(fill, Work::Fill { bytes: field!(fill.bytes) })
            }
            _ => return None,
        })
    }
}

fn direction(kind: u8) -> Direction {
    use {CopyKind::*, Direction::*};
    let directions = [
        (CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, HostToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_HTOA, HostToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, DeviceToHost),
        (CUPTI_ACTIVITY_MEMCPY_KIND_ATOH, DeviceToHost),
        (CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, DeviceToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_ATOA, DeviceToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_ATOD, DeviceToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_DTOA, DeviceToDevice),
        (CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, HostToHost),
        (CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, Peer),
    ];
    directions.into_iter().find(|(known, _)| *known as u8 == kind).map_or(Unknown, |(_, direction)| direction)
}
