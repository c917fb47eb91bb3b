//! PJRT's profiler extension, which JAX takes, as in XLA's `profiler_c_api.h` and `pjrt_c_api_profiler_extension.h`.
//!
//! XLA leaves the `struct_size` of its arguments unset, so they are never read.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::ptr::{null, null_mut};

use super::Stage;
use crate::ffi::forward::forward;
use crate::hosts::framework;
use crate::preload;

/// `PJRT_Extension_Type_Profiler`.
const PROFILER_EXTENSION: i32 = 1;
/// Absl's code for what a plugin does not do.
const UNIMPLEMENTED: i32 = 12;

/// A `PLUGIN_Profiler_Error`, or null.
type Failure = *mut c_void;

/// Its beginning. It has no functions, and must never be registered as a backend.
#[repr(C)]
struct PJRT_Api {
    struct_size: usize,
    extension_start: &'static PJRT_Profiler_Extension,
    pjrt_api_version: PJRT_Api_Version,
}

#[repr(C)]
struct PJRT_Api_Version {
    struct_size: usize,
    extension_start: *const c_void,
    major_version: i32,
    minor_version: i32,
}

#[repr(C)]
struct PJRT_Extension_Base {
    struct_size: usize,
    r#type: i32,
    next: *const c_void,
}

#[repr(C)]
struct PJRT_Profiler_Extension {
    base: PJRT_Extension_Base,
    profiler_api: &'static PLUGIN_Profiler_Api,
    traceme_context_id: i64,
}

#[repr(C)]
struct PLUGIN_Profiler_Api {
    struct_size: usize,
    r#priv: *const c_void,
    error_destroy: extern "C" fn(*mut c_void),
    error_message: unsafe extern "C" fn(*mut PLUGIN_Profiler_Error_Message_Args),
    error_get_code: unsafe extern "C" fn(*mut PLUGIN_Profiler_Error_GetCode_Args) -> Failure,
    create: unsafe extern "C" fn(*mut PLUGIN_Profiler_Create_Args) -> Failure,
    destroy: unsafe extern "C" fn(*mut PLUGIN_Profiler_Start_Args) -> Failure,
    start: unsafe extern "C" fn(*mut PLUGIN_Profiler_Start_Args) -> Failure,
    stop: unsafe extern "C" fn(*mut PLUGIN_Profiler_Start_Args) -> Failure,
    collect_data: unsafe extern "C" fn(*mut PLUGIN_Profiler_CollectData_Args) -> Failure,
    consume: extern "C" fn(*mut c_void) -> Failure,
    consume_result_destroy: extern "C" fn(*mut c_void),
    serialize: extern "C" fn(*mut c_void) -> Failure,
}

#[repr(C)]
struct PLUGIN_Profiler_Error_Message_Args {
    struct_size: usize,
    r#priv: *const c_void,
    error: Failure,
    message: *const c_char,
    message_size: usize,
}

#[repr(C)]
struct PLUGIN_Profiler_Error_GetCode_Args {
    struct_size: usize,
    r#priv: *const c_void,
    error: Failure,
    code: i32,
}

#[repr(C)]
struct PLUGIN_Profiler_Create_Args {
    struct_size: usize,
    options: *const c_char,
    options_size: usize,
    profiler: *mut Stage,
}

/// Those of `stop` and `destroy` are the same.
#[repr(C)]
struct PLUGIN_Profiler_Start_Args {
    struct_size: usize,
    profiler: *mut Stage,
}

#[repr(C)]
struct PLUGIN_Profiler_CollectData_Args {
    struct_size: usize,
    profiler: *mut Stage,
    buffer: *mut u8,
    buffer_size_in_bytes: usize,
}

// SAFETY: it is constant, and its raw pointers are null.
unsafe impl Sync for PJRT_Api {}

static API: PJRT_Api = PJRT_Api {
    struct_size: size_of::<PJRT_Api>(),
    pjrt_api_version: PJRT_Api_Version {
        struct_size: size_of::<PJRT_Api_Version>(),
        extension_start: null(),
        major_version: 0,
        minor_version: 115,
    },
    extension_start: &PJRT_Profiler_Extension {
        base: PJRT_Extension_Base {
            struct_size: size_of::<PJRT_Profiler_Extension>(),
            r#type: PROFILER_EXTENSION,
            next: null(),
        },
        traceme_context_id: 0,
        profiler_api: &PLUGIN_Profiler_Api {
            // Up to jaxlib 0.10 a profile crashes on any other size, and later versions take this one too.
            struct_size: offset_of!(PLUGIN_Profiler_Api, consume),
            r#priv: null(),
            error_destroy: nothing_to_free,
            error_message,
            error_get_code,
            create,
            destroy,
            start,
            stop,
            collect_data,
            consume: unimplemented,
            consume_result_destroy: nothing_to_free,
            serialize: unimplemented,
        },
    },
};

/// A `PJRT_Api` for JAX's `register_plugin_profiler`. It is private to the Python package.
#[unsafe(no_mangle)]
extern "C" fn gputap_pjrt_profiler() -> *const PJRT_Api {
    if !preload::is_first_copy() {
        return forward!(gputap_pjrt_profiler()).unwrap_or(null());
    }
    framework::note_registered();
    &API
}

unsafe extern "C" fn create(arguments: *mut PLUGIN_Profiler_Create_Args) -> Failure {
    // SAFETY: XLA passes its struct.
    unsafe { (*arguments).profiler = Box::into_raw(Box::default()) };
    null_mut()
}

unsafe extern "C" fn destroy(arguments: *mut PLUGIN_Profiler_Start_Args) -> Failure {
    // SAFETY: the profiler is what `create` gave, and this is the last call on it.
    unsafe { Box::from_raw((*arguments).profiler) }.reset();
    null_mut()
}

unsafe extern "C" fn start(arguments: *mut PLUGIN_Profiler_Start_Args) -> Failure {
    // SAFETY: the profiler is what `create` gave, and XLA makes one call on it at a time.
    unsafe { &mut *(*arguments).profiler }.start();
    null_mut()
}

unsafe extern "C" fn stop(arguments: *mut PLUGIN_Profiler_Start_Args) -> Failure {
    // SAFETY: as in `start`.
    unsafe { &mut *(*arguments).profiler }.stop();
    null_mut()
}

/// The header has the caller ask for the size and then bring a buffer. XLA asks once, and reads our memory.
unsafe extern "C" fn collect_data(arguments: *mut PLUGIN_Profiler_CollectData_Args) -> Failure {
    // SAFETY: as in `start`. The data lasts until `destroy`, and a buffer has the size that the first call gave.
    unsafe {
        let (data, buffer) = ((*(*arguments).profiler).collect(), (*arguments).buffer);
        if buffer.is_null() {
            (*arguments).buffer = data.as_ptr().cast_mut();
        } else {
            buffer.copy_from(data.as_ptr(), data.len());
        }
        (*arguments).buffer_size_in_bytes = data.len();
    }
    null_mut()
}

/// There is only this one error, so any pointer stands for it.
extern "C" fn unimplemented(_: *mut c_void) -> Failure {
    std::ptr::dangling_mut()
}

extern "C" fn nothing_to_free(_: *mut c_void) {}

unsafe extern "C" fn error_message(arguments: *mut PLUGIN_Profiler_Error_Message_Args) {
    let text = c"gputap gives its data only when a profile has stopped";
    // SAFETY: XLA passes its struct.
    unsafe { ((*arguments).message, (*arguments).message_size) = (text.as_ptr(), text.count_bytes()) };
}

unsafe extern "C" fn error_get_code(arguments: *mut PLUGIN_Profiler_Error_GetCode_Args) -> Failure {
    // SAFETY: XLA passes its struct.
    unsafe { (*arguments).code = UNIMPLEMENTED };
    null_mut()
}
