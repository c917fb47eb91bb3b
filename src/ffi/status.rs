//! Status codes, their messages, and the boundary inside which an export does whatever can fail.

use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a call returns: `GPUTAP_OK`, `GPUTAP_EMPTY` or a `GPUTAP_ERROR_*`. Later versions may add errors.
pub type GputapStatus = i32;

pub const GPUTAP_OK: GputapStatus = 0;
/// There was nothing to take. This is no failure.
pub const GPUTAP_EMPTY: GputapStatus = 1;
/// A null pointer, a struct_size that is too small, or a value that means nothing.
pub const GPUTAP_ERROR_INVALID_ARGUMENT: GputapStatus = 2;
/// The handle or name is unknown, or is no longer registered.
pub const GPUTAP_ERROR_NOT_FOUND: GputapStatus = 3;
/// The call came at the wrong time, such as a second start.
pub const GPUTAP_ERROR_INVALID_STATE: GputapStatus = 4;
/// A stated limit was reached.
pub const GPUTAP_ERROR_LIMIT: GputapStatus = 5;
/// A file could not be written.
pub const GPUTAP_ERROR_IO: GputapStatus = 6;
/// CUDA's events were asked for, and there is no way to get them in this process.
pub const GPUTAP_ERROR_NO_SOURCE: GputapStatus = 7;
/// An older copy of gputap was loaded first, and lacks this function.
pub const GPUTAP_ERROR_UNSUPPORTED: GputapStatus = 8;
/// A bug in gputap.
pub const GPUTAP_ERROR_INTERNAL: GputapStatus = 9;
/// A plugin's profiler failed.
pub const GPUTAP_ERROR_PROFILER: GputapStatus = 10;

pub(crate) struct Error(pub GputapStatus, pub String);

pub(crate) type Outcome<T = ()> = Result<T, Error>;

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error(GPUTAP_ERROR_INVALID_ARGUMENT, message.into())
}

#[cold]
pub(crate) fn unknown(what: &str, handle: u64) -> Error {
    Error(GPUTAP_ERROR_NOT_FOUND, format!("no {what} has the handle {handle}"))
}

const MESSAGE_BYTES: usize = 768;

thread_local!(static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) });

/// Keeps the message for `gputapLastError`, and returns the code.
#[cold]
pub(crate) fn fail(function: &str, Error(status, message): Error) -> GputapStatus {
    let (text, mut bytes) = (format!("{}: {message}", function.trim_end_matches('\0')), [0; MESSAGE_BYTES]);
    let length = (0..MESSAGE_BYTES).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    MESSAGE.set(bytes);
    status
}

#[inline(always)]
pub(crate) fn run(function: &str, body: impl FnOnce() -> Outcome) -> GputapStatus {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => GPUTAP_OK,
        Ok(Err(error)) => fail(function, error),
        Err(panic) => panicked(function, panic),
    }
}

#[cold]
#[inline(never)]
fn panicked(function: &str, _: Box<dyn std::any::Any + Send>) -> GputapStatus {
    fail(function, Error(GPUTAP_ERROR_INTERNAL, "gputap hit a bug of its own; please report it".into()))
}

/// The body of an export. It forwards the call if this is a second copy of the library. Otherwise it runs the block,
/// which gives an [`Outcome`], and lets no panic out.
macro_rules! boundary {
    ($function:ident($($argument:ident),*), $body:block) => {{
        if !$crate::preload::is_first_copy() {
            let missing = || $crate::ffi::forward::missing(stringify!($function));
            return $crate::os::rarely(move || {
                $crate::ffi::forward::forward!($function($($argument),*)).unwrap_or_else(missing)
            });
        }
        $crate::ffi::status::run(stringify!($function), #[inline(always)] move || $body)
    }};
}
pub(crate) use boundary;

/// The message of the latest call on this thread that did not return `GPUTAP_OK`. It is never null, and stays valid
/// until the thread's next such call.
#[unsafe(no_mangle)]
pub extern "C" fn gputapLastError() -> *const c_char {
    let own = MESSAGE.with(|message| message.as_ptr().cast());
    if crate::preload::is_first_copy() || super::forward::failed_here() {
        return own;
    }
    super::forward::forward!(gputapLastError()).unwrap_or(own)
}
