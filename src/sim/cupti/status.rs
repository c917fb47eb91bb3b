//! CUPTI's error codes, and the way into every export.

use std::cell::Cell;
use std::ffi::CStr;

use crate::pointers::In;
use crate::{os, state};

/// A `CUptiResult` other than success.
#[derive(Clone, Copy, PartialEq)]
pub struct Error(pub u32);

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn require(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Fails with `INVALID_PARAMETER` unless the condition holds.
pub fn valid(condition: bool) -> Result {
    require(condition, INVALID_PARAMETER)
}

macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: Error = Error($code);)*

        pub fn name(code: u32) -> Option<&'static CStr> {
            let name = match Error(code) {
                Error(0) => "CUPTI_SUCCESS\0",
                $($name => concat!("CUPTI_ERROR_", stringify!($name), "\0"),)*
                _ => return None,
            };
            CStr::from_bytes_with_nul(name.as_bytes()).ok()
        }
    };
}

errors! {
    INVALID_PARAMETER = 1,
    INVALID_CONTEXT = 3,
    INVALID_OPERATION = 7,
    OUT_OF_MEMORY = 8,
    PARAMETER_SIZE_NOT_SUFFICIENT = 10,
    MAX_LIMIT_REACHED = 12,
    NOT_COMPATIBLE = 14,
    NOT_INITIALIZED = 15,
    QUEUE_EMPTY = 18,
    INVALID_STREAM = 20,
    INVALID_KIND = 21,
    NOT_SUPPORTED = 27,
    UM_PROFILING_NOT_SUPPORTED = 28,
    INSUFFICIENT_PRIVILEGES = 35,
    MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    UNKNOWN = 999,
}

thread_local! {
    pub static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

/// Defines exports. Those in a `logged` block appear in the driver's log and heed `GPUTAP_SIM_FAULT`.
macro_rules! api {
    (logged; $($rows:tt)*) => { api!(@rows true; $($rows)*); };
    (quiet; $($rows:tt)*) => { api!(@rows false; $($rows)*); };
    (@rows $logged:literal; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> u32 {
            $crate::status::dispatch($logged.then_some(concat!(stringify!($name), "\0")), &|| $body)
        }
    )*};
}

pub fn dispatch(logged_name: Option<&str>, body: &dyn Fn() -> Result) -> u32 {
    let run = || body().err().map_or(0, |error| error.0);
    let status = os::keeping_errno(|| match (state::shared().driver.as_ref(), logged_name) {
        (None, _) => NOT_INITIALIZED.0,
        (Some(_), None) => run(),
        (Some(driver), Some(name)) => {
            let name = In::lend(name.as_bytes()).cast();
            let status = Some((driver.fault)(name)).filter(|fault| *fault != 0).unwrap_or_else(run);
            (driver.log)(name, status);
            status
        }
    });
    if status != 0 {
        LAST_ERROR.set(status);
    }
    status
}
