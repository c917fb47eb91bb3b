//! The driver's error codes, with their names.

use std::ffi::CStr;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub u32);

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Fails with `error` unless the condition holds.
pub fn require(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Fails with `INVALID_VALUE` unless the condition holds.
pub fn valid(condition: bool) -> Result {
    require(condition, INVALID_VALUE)
}

pub fn code(result: Result) -> u32 {
    result.err().map_or(0, |error| error.0)
}

impl Error {
    /// Whether this error leaves its context unusable, as a fault on the device does.
    pub fn is_sticky(self) -> bool {
        [ECC_UNCORRECTABLE, ILLEGAL_ADDRESS, LAUNCH_TIMEOUT, ASSERT].contains(&self) || (714..=719).contains(&self.0)
    }
}

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(pub const $name: Error = Error($code);)*

        /// The name and the description of a `CUresult`.
        pub fn describe(code: u32) -> Option<(&'static CStr, &'static CStr)> {
            let (name, text) = match Error(code) {
                Error(0) => ("CUDA_SUCCESS\0", c"no error"),
                $($name => (concat!("CUDA_ERROR_", stringify!($name), "\0"), $text),)*
                _ => return None,
            };
            Some((CStr::from_bytes_with_nul(name.as_bytes()).ok()?, text))
        }
    };
}

errors! {
    INVALID_VALUE = 1, c"invalid value";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"not initialized";
    DEINITIALIZED = 4, c"deinitialized";
    CALL_REQUIRES_NEWER_DRIVER = 36, c"call requires newer driver";
    NO_DEVICE = 100, c"no device";
    INVALID_DEVICE = 101, c"invalid device";
    INVALID_IMAGE = 200, c"invalid image";
    INVALID_CONTEXT = 201, c"invalid context";
    NO_BINARY_FOR_GPU = 209, c"no binary for gpu";
    ECC_UNCORRECTABLE = 214, c"ecc uncorrectable";
    UNSUPPORTED_LIMIT = 215, c"unsupported limit";
    INVALID_PTX = 218, c"invalid ptx";
    FILE_NOT_FOUND = 301, c"file not found";
    INVALID_HANDLE = 400, c"invalid handle";
    ILLEGAL_STATE = 401, c"illegal state";
    NOT_FOUND = 500, c"not found";
    NOT_READY = 600, c"not ready";
    ILLEGAL_ADDRESS = 700, c"illegal address";
    LAUNCH_OUT_OF_RESOURCES = 701, c"launch out of resources";
    LAUNCH_TIMEOUT = 702, c"launch timeout";
    PEER_ACCESS_ALREADY_ENABLED = 704, c"peer access already enabled";
    PEER_ACCESS_NOT_ENABLED = 705, c"peer access not enabled";
    CONTEXT_IS_DESTROYED = 709, c"context is destroyed";
    ASSERT = 710, c"assert";
    HOST_MEMORY_ALREADY_REGISTERED = 712, c"host memory already registered";
    HOST_MEMORY_NOT_REGISTERED = 713, c"host memory not registered";
    ILLEGAL_INSTRUCTION = 715, c"illegal instruction";
    MISALIGNED_ADDRESS = 716, c"misaligned address";
    LAUNCH_FAILED = 719, c"launch failed";
    COOPERATIVE_LAUNCH_TOO_LARGE = 720, c"cooperative launch too large";
    NOT_PERMITTED = 800, c"not permitted";
    NOT_SUPPORTED = 801, c"not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"stream capture unsupported";
    STREAM_CAPTURE_INVALIDATED = 901, c"stream capture invalidated";
    STREAM_CAPTURE_MERGE = 902, c"stream capture merge";
    STREAM_CAPTURE_UNMATCHED = 903, c"stream capture unmatched";
    STREAM_CAPTURE_UNJOINED = 904, c"stream capture unjoined";
    STREAM_CAPTURE_ISOLATION = 905, c"stream capture isolation";
    STREAM_CAPTURE_IMPLICIT = 906, c"stream capture implicit";
    CAPTURED_EVENT = 907, c"captured event";
    STREAM_CAPTURE_WRONG_THREAD = 908, c"stream capture wrong thread";
    GRAPH_EXEC_UPDATE_FAILURE = 910, c"graph exec update failure";
    INVALID_CLUSTER_SIZE = 912, c"invalid cluster size";
    UNKNOWN = 999, c"unknown";
}
