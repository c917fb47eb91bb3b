//! Kernel launches, and the occupancy that bounds a cooperative one.

use std::ffi::c_void;
use std::sync::Arc;

use crate::call::Export;
use crate::image::Kernel;
use crate::prelude::*;
use crate::work::Work;
use crate::{device, unsettled};

/// `kernelParams`: a pointer to each argument.
pub type Pointers = In<In<u8>>;
/// `extra`: keys and values in turn.
pub type Extra = In<In<u8>>;

#[derive(Clone)]
pub struct Launch {
    pub function: Handle,
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    /// Left empty when neither a graph nor the log needs it.
    pub arguments: Vec<u8>,
}

/// The start of both `CUlaunchConfig` and, after the function, `CUDA_KERNEL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    geometry: Geometry,
    stream: Handle,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// What `cuFuncSetBlockShape` and `cuParamSet*` have prepared for the launches that predate CUDA 4.
#[derive(Default)]
pub struct Prepared {
    block: [u32; 3],
    shared: u32,
    arguments: Vec<u8>,
}

fn count(dimensions: [u32; 3]) -> u64 {
    dimensions.iter().fold(1, |count: u64, side| count.saturating_mul((*side).into()))
}

fn blocks_per_multiprocessor(threads: u64, shared: u64) -> u64 {
    let by_threads = u64::from(device::THREADS_PER_MULTIPROCESSOR) / threads.max(1).next_multiple_of(32);
    by_threads.min(u64::from(device::MAX_SHARED + 1024) / shared.saturating_add(1024)).min(16)
}

/// The buffer that `extra` names.
fn packed_arguments<'a>(extra: Extra) -> Result<&'a [u8]> {
    const END: usize = 0;
    const BUFFER: usize = 1;
    const SIZE: usize = 2;
    let (mut buffer, mut size) = (None, 0);
    for index in (0..).step_by(2) {
        match extra.cast().at(index)? {
            END => break,
            BUFFER => buffer = Some(extra.at(index + 1)?),
            SIZE => size = extra.at(index + 1)?.cast().get()?,
            _ => return Err(INVALID_VALUE),
        }
    }
    buffer.map_or(Ok(&[]), |buffer| buffer.slice(size))
}

/// The kernel that a call launches, for CUPTI's callbacks.
pub fn kernel_in_arguments(c: &Call, export: &Export, arguments: *const c_void) -> Option<Arc<Kernel>> {
    let index = usize::from(export.name().starts_with("cuLaunchKernelEx"));
    // SAFETY: the function is the first argument of every launch export but that one, where it is the second.
    let function = (export.class == "launch").then(|| unsafe { arguments.cast::<Handle>().add(index).read() })?;
    c.functions.get(function).ok().map(|function| function.kernel.clone())
}

impl Call {
    /// Checks a launch that has no arguments yet.
    fn bare_launch(&self, function: Handle, Geometry { grid, block, shared }: Geometry) -> Result<Launch> {
        let found = self.functions.get(function)?;
        let fits = |size: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&size[axis]));
        valid(fits(grid, device::MAX_GRID) && fits(block, device::MAX_BLOCK))?;
        valid(count(block) <= device::MAX_THREADS.into() && shared <= found.max_shared)?;
        Ok(Launch { function, kernel: found.kernel.clone(), grid, block, shared, arguments: Vec::new() })
    }

    pub fn checked_launch(
        &self,
        function: Handle,
        geometry: Geometry,
        (pointers, extra): (Pointers, Extra),
        keep_arguments: bool,
    ) -> Result<Launch> {
        let mut launch = self.bare_launch(function, geometry)?;
        let Launch { kernel, arguments, .. } = &mut launch;
        valid(pointers.is_null() || extra.is_null())?;
        let packed = if extra.is_null() { None } else { Some(packed_arguments(extra)?) };
        if keep_arguments {
            arguments.resize(kernel.argument_bytes(), 0);
        }
        for (index, range) in kernel.parameters.iter().enumerate() {
            let bytes = match packed {
                Some(buffer) => buffer.get(range.clone()).ok_or(LAUNCH_OUT_OF_RESOURCES)?,
                None => pointers.at(index)?.slice(range.len())?,
            };
            if keep_arguments {
                arguments[range.clone()].copy_from_slice(bytes);
            }
        }
        Ok(launch)
    }

    /// A function runs only in its own context. A library's kernel runs in any.
    fn submit_launch(&mut self, stream: Handle, launch: Launch) -> Result {
        let context = self.modules[self.functions[launch.function].module].context;
        require(context == 0 || context == self.streams[stream].context, INVALID_HANDLE)?;
        self.submit(stream, Work::Kernel(launch))
    }

    fn launch(&mut self, function: Handle, config: (Geometry, Handle, bool), arguments: (Pointers, Extra)) -> Result {
        let (geometry, stream, cooperative) = (config.0, self.stream(config.1)?, config.2);
        let keep = self.line.is_some()
            || self.streams[stream].capture.is_some()
            || unsettled::meets(&self.functions.get(function)?.kernel);
        let launch = self.checked_launch(function, geometry, arguments, keep)?;
        if cooperative {
            let resident = blocks_per_multiprocessor(count(geometry.block), geometry.shared.into());
            require(
                count(geometry.grid) <= resident * u64::from(device::MULTIPROCESSORS),
                COOPERATIVE_LAUNCH_TOO_LARGE,
            )?;
        }
        self.submit_launch(stream, launch)
    }

    fn launch_packed(
        &mut self,
        function: Handle,
        geometry: Geometry,
        stream: Handle,
        mut arguments: Vec<u8>,
    ) -> Result {
        let (stream, launch) = (self.stream(stream)?, self.bare_launch(function, geometry)?);
        arguments.resize(launch.kernel.argument_bytes(), 0);
        self.submit_launch(stream, Launch { arguments, ..launch })
    }

    pub fn launch_blank(&mut self, function: Handle, stream: Handle) -> Result {
        self.launch_packed(function, Geometry { grid: [1; 3], block: [1; 3], shared: 0 }, stream, Vec::new())
    }

    fn prepare_argument(&mut self, function: Handle, offset: i32, bytes: &[u8]) -> Result {
        let (start, function) = (offset as u32 as usize, self.functions.get_mut(function)?);
        let arguments = &mut function.prepared.arguments;
        arguments.resize(function.kernel.argument_bytes(), 0);
        arguments.get_mut(start..start + bytes.len()).map(|place| place.copy_from_slice(bytes)).ok_or(INVALID_VALUE)
    }
}

api! { c;
    4000 fn cuLaunchKernel | cuLaunchKernel_ptsz (
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32,
        stream: Handle, pointers: Pointers, extra: Extra,
    ) as launch {
        let geometry = Geometry { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared };
        c.launch(function, (geometry, stream, false), (pointers, extra))
    }
    9000 fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32,
        stream: Handle, pointers: Pointers,
    ) as launch {
        let geometry = Geometry { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared };
        c.launch(function, (geometry, stream, true), (pointers, In::null()))
    }
    11060 fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz (
        config: In<Config>, function: Handle, pointers: Pointers, extra: Extra,
    ) as launch {
        const COOPERATIVE: u32 = 2;
        const CLUSTER: u32 = 4;
        const LAST: u32 = 18;
        let Config { geometry, stream, attributes, attribute_count } = config.get()?;
        let mut cooperative = false;
        for Attribute { id, value, .. } in attributes.slice(attribute_count as usize)? {
            valid(*id <= LAST)?;
            let divides = (0..3).all(|axis| geometry.grid[axis].is_multiple_of(value[axis].max(1)));
            require(*id != CLUSTER || divides, INVALID_CLUSTER_SIZE)?;
            cooperative |= *id == COOPERATIVE && value[0] != 0;
        }
        c.launch(function, (geometry, stream, cooperative), (pointers, extra))
    }
    2000 fn cuLaunchGridAsync(function: Handle, width: i32, height: i32, stream: Handle) as launch {
        let Prepared { block, shared, ref arguments } = c.functions.get(function)?.prepared;
        let (grid, arguments) = ([width as u32, height as u32, 1], arguments.clone());
        c.launch_packed(function, Geometry { grid, block, shared }, stream, arguments)
    }
    2000 fn cuLaunchGrid(function: Handle, width: i32, height: i32) as launch {
        Call::cuLaunchGridAsync(c, function, width, height, 0)
    }
    2000 fn cuLaunch(function: Handle) as launch {
        Call::cuLaunchGridAsync(c, function, 1, 1, 0)
    }
    2000 fn cuFuncSetBlockShape(function: Handle, x: u32, y: u32, z: u32) {
        c.functions.get_mut(function).map(|function| function.prepared.block = [x, y, z])
    }
    2000 fn cuFuncSetSharedSize(function: Handle, bytes: u32) {
        c.functions.get_mut(function).map(|function| function.prepared.shared = bytes)
    }
    2000 fn cuParamSetSize(function: Handle, bytes: u32) {
        c.functions.get(function).and(valid(bytes <= 4096))
    }
    2000 fn cuParamSeti(function: Handle, offset: i32, value: u32) {
        c.prepare_argument(function, offset, &value.to_ne_bytes())
    }
    2000 fn cuParamSetv(function: Handle, offset: i32, value: In<u8>, bytes: u32) {
        c.prepare_argument(function, offset, value.slice(bytes as usize)?)
    }
    6050 fn cuOccupancyMaxActiveBlocksPerMultiprocessor(out: Out<i32>, function: Handle, threads: i32, shared: u64) {
        c.functions.get(function).and(valid(threads > 0))?;
        out.set(blocks_per_multiprocessor(threads as u64, shared) as i32)
    }
    7000 fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<i32>, function: Handle, threads: i32, shared: u64, flags: u32,
    ) {
        valid(flags <= 1)?;
        Call::cuOccupancyMaxActiveBlocksPerMultiprocessor(c, out, function, threads, shared)
    }
}
