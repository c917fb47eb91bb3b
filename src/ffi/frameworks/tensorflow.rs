//! TensorFlow's pluggable profiler, as in `tensorflow/c/experimental/pluggable_profiler/pluggable_profiler.h`.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use super::Stage;
use crate::ffi::forward::forward;
use crate::hosts::framework;
use crate::os::{self, lock};
use crate::preload;

/// `TP_MAJOR`. TensorFlow raises it when the structs change other than at their ends.
const MAJOR_VERSION: i32 = 0;

#[repr(C)]
#[allow(non_camel_case_types)]
struct TP_Profiler {
    struct_size: usize,
    ext: *mut c_void,
    device_type: *const c_char,
}

#[repr(C)]
#[allow(non_camel_case_types)]
struct TP_ProfilerFns {
    struct_size: usize,
    ext: *mut c_void,
    start: Option<extern "C" fn(*const TP_Profiler, *mut c_void)>,
    stop: Option<extern "C" fn(*const TP_Profiler, *mut c_void)>,
    collect_data_xspace: Option<unsafe extern "C" fn(*const TP_Profiler, *mut u8, *mut usize, *mut c_void)>,
}

#[repr(C)]
#[allow(non_camel_case_types)]
struct TF_ProfilerRegistrationParams {
    struct_size: usize,
    ext: *mut c_void,
    major_version: i32,
    minor_version: i32,
    patch_version: i32,
    profiler: *mut TP_Profiler,
    profiler_fns: *mut TP_ProfilerFns,
    destroy_profiler: Option<extern "C" fn(*mut c_void)>,
    destroy_profiler_fns: Option<extern "C" fn(*mut c_void)>,
}

/// TensorFlow runs one profile at a time, and has no object of ours for it.
static STAGE: Mutex<Stage> = Mutex::new(Stage::Idle);

/// TensorFlow calls this when it loads the library as a plugin.
#[unsafe(no_mangle)]
unsafe extern "C" fn TF_InitProfiler(params: *mut TF_ProfilerRegistrationParams, status: *mut c_void) {
    if !preload::is_first_copy() && forward!(TF_InitProfiler(params, status)).is_some() {
        return;
    }
    // SAFETY: TensorFlow passes its struct, which begins with its size and its version in every version.
    let Some(params) = (unsafe { params.as_mut() }) else { return };
    if params.major_version != MAJOR_VERSION || params.struct_size < size_of::<TF_ProfilerRegistrationParams>() {
        return os::say(
            "this TensorFlow's profiler plugins have changed; set GPUTAP_TENSORFLOW=off, or upgrade gputap",
        );
    }
    // SAFETY: they are TensorFlow's, for us to fill in.
    let Some((profiler, functions)) = (unsafe { params.profiler.as_mut().zip(params.profiler_fns.as_mut()) }) else {
        return;
    };
    (profiler.struct_size, profiler.device_type) = (size_of::<TP_Profiler>(), c"GPUTAP".as_ptr());
    functions.struct_size = size_of::<TP_ProfilerFns>();
    functions.start = Some(start);
    functions.stop = Some(stop);
    functions.collect_data_xspace = Some(collect_data_xspace);
    // Both are called at once, for TensorFlow's temporary copies, while the profiler lives on.
    extern "C" fn keep(_: *mut c_void) {}
    params.destroy_profiler = Some(keep);
    params.destroy_profiler_fns = Some(keep);
    framework::note_registered();
}

extern "C" fn start(_: *const TP_Profiler, _status: *mut c_void) {
    lock(&STAGE).start();
}

extern "C" fn stop(_: *const TP_Profiler, _status: *mut c_void) {
    lock(&STAGE).stop();
}

/// With no buffer it gives the size. With one it gives the data, once.
unsafe extern "C" fn collect_data_xspace(_: *const TP_Profiler, buffer: *mut u8, size: *mut usize, _: *mut c_void) {
    let mut stage = lock(&STAGE);
    let data = stage.collect();
    // SAFETY: TensorFlow passes a place for the size, which with a buffer holds that buffer's.
    unsafe {
        if buffer.is_null() {
            return size.write(data.len());
        }
        let fitting = if data.len() <= *size { data } else { &[] };
        buffer.copy_from_nonoverlapping(fitting.as_ptr(), fitting.len());
        size.write(fitting.len());
    }
    stage.reset();
}
