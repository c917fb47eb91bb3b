//! Questions that `gputap doctor` puts to the driver and to CUPTI. Any of them can hang or crash on a sick machine.

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

use super::cupti::{Session, library};
use super::driver::{SUCCESS, Status, api};
use crate::os::loader;

pub use super::cupti::library::shipped_in as cuptis_shipped_in;
pub use api::{is_simulated, version as driver_version};

/// Loads the driver as a program would, and says which file that is.
pub fn load_driver() -> Result<PathBuf, String> {
    loader::load(Path::new(&*api::SONAME.to_string_lossy())).map(loader::Library::path)
}

/// The driver's function of this name, which must have the signature `F`.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: `F` is a pointer to the function, and the driver stays loaded.
    api::export(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

pub fn init() -> Status {
    // SAFETY: that is its signature.
    unsafe { function::<extern "C" fn(u32) -> Status>(c"cuInit") }.map_or(api::NOT_FOUND, |init| init(0))
}

pub fn error_name(status: Status) -> Option<String> {
    let mut name = std::ptr::null();
    // SAFETY: that is its signature, and the answer is null or a static C string.
    unsafe {
        let get = function::<extern "C" fn(Status, *mut *const c_char) -> Status>(c"cuGetErrorName")?;
        (get(status, &mut name) == SUCCESS && !name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

pub fn device_count() -> i32 {
    // SAFETY: that is its signature.
    let count = unsafe { function::<extern "C" fn(*mut i32) -> Status>(c"cuDeviceGetCount") };
    count.and_then(|count| api::ask(|answer| count(answer))).unwrap_or(0)
}

/// A device's name and bytes of memory. Asking makes no context, so it takes nothing from a job that is running.
pub fn device(ordinal: i32) -> Result<(String, u64), Status> {
    let (mut name, mut bytes) = ([0u8; 256], 0);
    // SAFETY: each answer has a place, and the buffer is longer than the length given.
    let statuses = unsafe {
        [api::cuDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal), api::cuDeviceTotalMem_v2(&mut bytes, ordinal)]
    };
    match statuses.into_iter().find(|&status| status != SUCCESS) {
        Some(status) => Err(status),
        None => Ok((CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(), bytes as u64)),
    }
}

/// Loads the CUPTI that a traced program would get, and gives its file and version.
pub fn load_cupti(chosen: Option<&Path>) -> Result<(PathBuf, u32), String> {
    library::load(chosen).map(|cupti| (cupti.path.clone(), cupti.version()))
}

/// Takes the loaded CUPTI as device timing does, and gives it back.
pub fn try_cupti() -> Result<(), String> {
    let mut session = Session::start(library::load(None)?)?;
    session.start_times().map(|()| session.stop_times(&mut Vec::new()))
}

/// Makes one call that the preload traces, through `dlsym` as NVIDIA's runtime does. It fails for want of `cuInit`,
/// and so touches no device. Returns whether the driver has the function.
pub fn make_traced_call() -> bool {
    // SAFETY: the names are C strings, the driver is never closed, and that is the function's signature.
    unsafe {
        let driver = libc::dlopen(api::SONAME.as_ptr(), libc::RTLD_NOW);
        let found = if driver.is_null() { driver } else { libc::dlsym(driver, c"cuCtxSynchronize".as_ptr()) };
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> Status>>(found).map(|wait| wait()).is_some()
    }
}
