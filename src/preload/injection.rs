//! The entry points that NVIDIA's libraries look for in the files that `CUDA_INJECTION64_PATH` and
//! `NVTX_INJECTION64_PATH` name. Each returns 1 for success.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_void};
use std::panic::catch_unwind;

use super::{SONAME, is_first_copy, lifecycle, plugins};
use crate::cuda;
use crate::os::{self, loader};

/// Runs `work` here, or has the first copy of the library answer in our place. Both entry points can be called as
/// functions of one pointer.
fn inject(name: &CStr, argument: *const c_void, work: impl FnOnce() -> bool + std::panic::UnwindSafe) -> i32 {
    if is_first_copy() {
        return os::keeping_errno(|| catch_unwind(work)).unwrap_or(false).into();
    }
    // SAFETY: the first copy's function has this signature, or ignores the argument.
    let call =
        |address| unsafe { std::mem::transmute::<usize, extern "C" fn(*const c_void) -> i32>(address)(argument) };
    loader::function_in(SONAME, name).map_or(0, call)
}

/// The driver calls this from its first `cuInit`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    inject(c"InitializeInjection", std::ptr::null(), || {
        lifecycle::record_as_asked();
        plugins::load();
        true
    })
}

/// Each library that was built with NVTX calls this before its first range.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: *const c_void) -> i32 {
    // SAFETY: NVTX passes its function that gives out export tables.
    inject(c"InitializeInjectionNvtx2", export_table, || unsafe { cuda::attach_nvtx(export_table) })
}
