//! A second copy of the library in a process hands every call to the first, so that there is one state.

use std::cell::Cell;

use super::status::{Error, GPUTAP_ERROR_UNSUPPORTED, GputapStatus, fail};

thread_local! {
    /// The latest failure was this copy's, so it has the message.
    static FAILED_HERE: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn failed_here() -> bool {
    FAILED_HERE.get()
}

pub(super) fn missing(function: &str) -> GputapStatus {
    FAILED_HERE.set(true);
    fail(
        function,
        Error(GPUTAP_ERROR_UNSUPPORTED, "an older libgputap.so was loaded first, and lacks this function".into()),
    )
}

/// The first copy's function of this name, with the type of ours.
#[cold]
pub(super) fn twin<F: Copy>(_ours: F, name: &str, cache: &once_cell::race::OnceNonZeroUsize) -> Option<F> {
    let name = std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    let find =
        || crate::os::loader::function_in(crate::preload::SONAME, name).and_then(std::num::NonZero::new).ok_or(());
    let address = cache.get_or_try_init(find).ok()?.get();
    FAILED_HERE.set(false);
    // SAFETY: `F` is a function pointer, and an export's signature is the same in every version.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

/// Calls the first copy's function, if it has it.
macro_rules! forward {
    (@any $argument:ident) => { _ };
    ($function:ident($($argument:ident),*)) => {{
        static CACHE: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
        let ours: unsafe extern "C" fn($($crate::ffi::forward::forward!(@any $argument)),*) -> _ = $function;
        let twin = $crate::ffi::forward::twin(ours, concat!(stringify!($function), "\0"), &CACHE);
        // SAFETY: the caller's promises to us are the ones that the twin needs.
        twin.map(|twin| unsafe { twin($($argument),*) })
    }};
}
pub(crate) use forward;
