//! The simulated driver, reached as the real NCCL reaches the real one: through `cuGetProcAddress`.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null;
use std::sync::OnceLock;

use crate::{CUDA_ERROR, Result, kernel, os};

const DRIVER: &CStr = c"libcuda.so.1";
/// Enough for the one argument, which is the number of a plan.
const ARGUMENT_BYTES: usize = 8;

/// Makes a call of the driver's, all of whose arguments are passed as words.
macro_rules! call {
    ($name:literal $(, $argument:expr)*) => {{
        static FOUND: OnceLock<Result<usize>> = OnceLock::new();
        (*FOUND.get_or_init(|| find($name))).and_then(|function| {
            type Function = unsafe extern "C" fn($(call!(@word $argument)),*) -> u32;
            // SAFETY: each use passes the arguments that cuda.h gives the function.
            let status = unsafe { std::mem::transmute::<usize, Function>(function)($($argument as usize),*) };
            if status == 0 { Ok(()) } else { Err(CUDA_ERROR) }
        })
    }};
    (@word $argument:expr) => { usize };
}

fn find(name: &CStr) -> Result<usize> {
    type Find = unsafe extern "C" fn(*const c_char, &mut usize, i32, u64) -> u32;
    let (find, mut found) = (os::symbol(DRIVER, c"cuGetProcAddress").ok_or(CUDA_ERROR)?, 0);
    // SAFETY: that is the export's signature.
    let status = unsafe { std::mem::transmute::<*mut _, Find>(find.as_ptr())(name.as_ptr(), &mut found, 11080, 0) };
    if status == 0 && found != 0 { Ok(found) } else { Err(CUDA_ERROR) }
}

pub fn current_device() -> Result<i32> {
    let mut device = 0;
    call!(c"cuCtxGetDevice", &raw mut device).map(|()| device)
}

pub fn current_context() -> Result<usize> {
    let mut context = 0usize;
    call!(c"cuCtxGetCurrent", &raw mut context).map(|()| context)
}

pub fn use_context(context: usize) -> Result {
    call!(c"cuCtxSetCurrent", context)
}

pub fn is_capturing(stream: usize) -> Result<bool> {
    let mut status = 0u32;
    call!(c"cuStreamIsCapturing", stream, &raw mut status).map(|()| status != 0)
}

fn load(context: usize, name: &str) -> Result<usize> {
    static LOADED: std::sync::Mutex<Vec<(usize, String, usize)>> = std::sync::Mutex::new(Vec::new());
    let mut loaded = crate::lock(&LOADED);
    if let Some((.., function)) = loaded.iter().find(|(owner, known, _)| *owner == context && known == name) {
        return Ok(*function);
    }
    let Some(register) = os::symbol(DRIVER, c"gputapSimMeet") else {
        os::complain("the simulated NCCL needs the simulated driver");
        return Err(CUDA_ERROR);
    };
    type Register = extern "C" fn(extern "C" fn(u64, &mut u64, u64) -> u64);
    // SAFETY: that is the export's signature.
    unsafe { std::mem::transmute::<*mut _, Register>(register.as_ptr())(kernel::meet) };
    let symbol = format!("_Z{}{name}24ncclDevKernelArgsStorageILm4096EE", name.len());
    let ptx = format!(
        ".version 7.8\n.target sm_80\n.address_size 64\n.visible .entry {symbol}(.param .u64 plan) {{ ret; }}\n"
    );
    let [ptx, symbol] = [ptx, symbol].map(|text| CString::new(text).expect("it has no NUL"));
    let (mut module, mut function) = (0usize, 0usize);
    call!(c"cuModuleLoadData", &raw mut module, ptx.as_ptr())?;
    call!(c"cuModuleGetFunction", &raw mut function, module, symbol.as_ptr())?;
    loaded.push((context, name.into(), function));
    Ok(function)
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    geometry: [u32; 7],
    stream: usize,
    attributes: [usize; 2],
}

/// Launches on the first stream, which waits for the others, as they then do for it.
pub fn launch(name: &str, plan: u64, streams: &[usize]) -> Result {
    let (mut context, mut popped) = (0usize, 0usize);
    call!(c"cuStreamGetCtx", streams[0], &raw mut context)?;
    call!(c"cuCtxPushCurrent", context)?;
    let launched = load(context, name).and_then(|function| {
        let config = Config { geometry: [2, 1, 1, 512, 1, 1, 0], stream: streams[0], attributes: [0; 2] };
        let bytes = ARGUMENT_BYTES;
        let extra = [1, &raw const plan as usize, 2, &raw const bytes as usize, 0];
        streams[1..].iter().try_for_each(|&other| order(other, streams[0]))?;
        call!(c"cuLaunchKernelEx", &raw const config, function, null::<u8>(), extra.as_ptr())?;
        streams[1..].iter().try_for_each(|&other| order(streams[0], other))
    });
    call!(c"cuCtxPopCurrent", &raw mut popped).and(launched)
}

fn order(first: usize, then: usize) -> Result {
    const DISABLE_TIMING: usize = 2;
    let mut event = 0usize;
    call!(c"cuEventCreate", &raw mut event, DISABLE_TIMING)?;
    let ordered = call!(c"cuEventRecord", event, first).and_then(|()| call!(c"cuStreamWaitEvent", then, event, 0));
    call!(c"cuEventDestroy", event).and(ordered)
}
