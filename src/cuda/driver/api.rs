//! The driver's functions that we call ourselves, straight from its library: no hook and no interposer sees them.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_MEM_ALLOC_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS,
};

use super::nodes::KernelNode;
use super::{Handle, Pointer, SUCCESS, Status};
use crate::format::meta::{self, Defined};
use crate::os::{self, loader};
use crate::recorder::definitions;

pub const SONAME: &CStr = c"libcuda.so.1";
/// What a function returns here if the driver lacks it.
pub const NOT_FOUND: Status = 500;

pub fn export(name: &CStr) -> Option<usize> {
    loader::function_in(SONAME, name)
}

pub fn is_loaded() -> bool {
    export(c"cuInit").is_some()
}

/// The address of a driver's function, or 1 if it has none.
#[cold]
fn resolve(name: &CStr, cache: &AtomicUsize) -> usize {
    let address = export(name).unwrap_or(1);
    if address != 1 || is_loaded() {
        cache.store(address, Relaxed);
    }
    address
}

macro_rules! driver_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        #[inline]
        pub unsafe fn $name($($argument: $type),*) -> Status {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            let address = match ADDRESS.load(Relaxed) {
                0 => resolve(const { os::c_name(concat!(stringify!($name), "\0")) }, &ADDRESS),
                address => address,
            };
            if address == 1 {
                return NOT_FOUND;
            }
            // SAFETY: this is the function's signature, the driver stays loaded, and the arguments are the caller's care.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(address)($($argument),*) }
        }
    )*};
}

driver_calls! {
    fn cuDriverGetVersion(version: *mut i32);
    fn cuDeviceGetName(name: *mut c_char, length: i32, device: i32);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    fn cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, active: *mut i32);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxGetDevice(device: *mut i32);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: *mut Handle);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    fn cuEventCreate(event: *mut Handle, flags: u32);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventQuery(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, from: Handle, to: Handle);
    fn cuStreamCreate(stream: *mut Handle, flags: u32);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamGetFlags(stream: Handle, flags: *mut u32);
    fn cuCtxFromGreenCtx(context: *mut Handle, green: Handle);
    fn cuStreamGetGreenCtx(stream: Handle, green: *mut Handle);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamIsCapturing(stream: Handle, status: *mut u32);
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, answers: *const *mut c_void, pointer: Pointer);
    fn cuArray3DGetDescriptor_v2(shape: *mut CUDA_ARRAY3D_DESCRIPTOR, array: Handle);
    fn cuFuncGetName(name: *mut *const c_char, function: Handle);
    fn cuKernelGetName(name: *mut *const c_char, kernel: Handle);
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize);
    fn cuKernelGetParamInfo(kernel: Handle, index: usize, offset: *mut usize, size: *mut usize);
    fn cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: *mut usize);
    fn cuGraphNodeGetType(node: Handle, kind: *mut u32);
    fn cuGraphKernelNodeGetParams(node: Handle, params: *mut KernelNode);
    fn cuGraphKernelNodeGetParams_v2(node: Handle, params: *mut KernelNode);
    fn cuGraphMemcpyNodeGetParams(node: Handle, params: *mut CUDA_MEMCPY3D);
    fn cuGraphMemsetNodeGetParams(node: Handle, params: *mut CUDA_MEMSET_NODE_PARAMS);
    fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: *mut Handle);
    fn cuGraphMemAllocNodeGetParams(node: Handle, params: *mut CUDA_MEM_ALLOC_NODE_PARAMS);
    fn cuGraphMemFreeNodeGetParams(node: Handle, address: *mut Pointer);
}

/// The answer of a function that has one, if it succeeds.
#[inline(always)]
pub fn ask<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut answer = T::default();
    (call(&mut answer) == SUCCESS).then_some(answer)
}

pub fn version() -> Option<u32> {
    // SAFETY: `ask` gives a place for the answer.
    ask(|version| unsafe { cuDriverGetVersion(version) }).map(|version| version as u32)
}

pub fn is_simulated() -> bool {
    export(c"gputapSimulated").is_some()
}

/// Says in the trace which driver this is.
pub fn define_driver() {
    definitions::define(Defined::Driver(meta::Driver { version: version(), simulated: is_simulated() }));
}
