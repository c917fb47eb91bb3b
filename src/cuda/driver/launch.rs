//! Kernel launches.

use std::ffi::c_void;

use cudarc::driver::sys::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};

use super::call::{self, Place, Plan, Row};
use super::kernels::{self, Described};
use super::{Function, Handle, field};
use crate::cuda::marks;
use crate::demand::{self, Sink};
use crate::event::{Kernel, Op};
use crate::listener::{Arguments, Details};

/// The keys in a launch's `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

type Params = *const *const c_void;

#[allow(clippy::too_many_arguments)]
#[inline(always)]
pub unsafe fn kernel(
    function: &'static Function,
    handle: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    params: Params,
    extra: Params,
) -> impl Row {
    let op = Op::Launch(Kernel { name: kernels::name(handle), grid, block, shared_bytes });
    let enter = move |place, op| {
        // It is taken now, because another thread may unload the kernel as soon as the launch has returned.
        let described = demand::now().of(Sink::Listeners).then(|| kernels::describe(handle));
        let entered = call::enter(function, place, op, &Details::NONE);
        move |status| {
            let mut details = Details { api: function.name, handle, ..Details::NONE };
            if let Some(described) = &described {
                // SAFETY: the program's arrays live through its call.
                (details.name, details.arguments) = (&described.name, unsafe { arguments(described, params, extra) });
            }
            entered.exit(status, &details);
        }
    };
    Plan { function, place: Place::of_stream(function, stream), op, enter }
}

#[inline(always)]
pub unsafe fn configured(
    function: &'static Function,
    config: *const CUlaunchConfig,
    handle: Handle,
    params: Params,
    extra: Params,
) -> impl Row {
    // SAFETY: the pointers are the program's.
    unsafe {
        let (grid, block, shared_bytes, stream) = match config.is_null() {
            true => Default::default(),
            false => (
                [field!(config.gridDimX), field!(config.gridDimY), field!(config.gridDimZ)],
                [field!(config.blockDimX), field!(config.blockDimY), field!(config.blockDimZ)],
                field!(config.sharedMemBytes),
                field!(config.hStream as Handle),
            ),
        };
        marks::note_overlap(|| !config.is_null() && may_start_early(config));
        kernel(function, handle, grid, block, shared_bytes, stream, params, extra)
    }
}

/// Whether the launch is a programmatically dependent one.
unsafe fn may_start_early(config: *const CUlaunchConfig) -> bool {
    const EARLY: u32 = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32;
    // SAFETY: the pointer is the program's, and leads to as many attributes as it says.
    unsafe {
        let (all, count) = (field!(config.attrs), field!(config.numAttrs));
        let is_early = |one: *mut CUlaunchAttribute| field!(one.id as u32) == EARLY && field!(one.value as i32) != 0;
        !all.is_null() && (0..count as usize).any(|index| is_early(all.add(index)))
    }
}

/// The launches from before CUDA 4.0, whose block shape and arguments were set by earlier calls that we do not follow.
pub fn ancient(function: &'static Function, handle: Handle, width: i32, height: i32, stream: Handle) -> impl Row {
    // SAFETY: no pointer is passed.
    unsafe {
        kernel(
            function,
            handle,
            [width as u32, height as u32, 1],
            [0; 3],
            0,
            stream,
            std::ptr::null(),
            std::ptr::null(),
        )
    }
}

/// A function of the host's, in a stream's order. It is no kernel, but it can be what a stream is waiting for.
pub fn host_function(function: &'static Function, stream: Handle) -> impl Row {
    call::plan(function, Place::of_stream(function, stream), Op::Other, Details::NONE)
}

unsafe fn arguments(Described { offsets, sizes, .. }: &Described, params: Params, mut extra: Params) -> Arguments<'_> {
    if !params.is_null() {
        return Arguments::Separate { addresses: params, sizes };
    }
    let (mut buffer, mut bytes) = (std::ptr::null(), 0);
    // SAFETY: `extra` is null, or keys and values that end at the key END. The size's value points to the size.
    unsafe {
        while !extra.is_null() && *extra as usize != END {
            match (*extra as usize, *extra.add(1)) {
                (BUFFER_POINTER, value) => buffer = value,
                (BUFFER_SIZE, value) if !value.is_null() => bytes = value.cast::<usize>().read_unaligned(),
                _ => return Arguments::Unknown,
            }
            extra = extra.add(2);
        }
    }
    if buffer.is_null() { Arguments::Unknown } else { Arguments::Packed { buffer, bytes, offsets, sizes } }
}
