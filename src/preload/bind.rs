//! What the shim asks of the core. These exports are private to the two libraries, which are always installed together.

use std::ffi::{CStr, c_char};
use std::panic::catch_unwind;

use super::{SHIM_SONAME, is_first_copy, plugins};
use crate::cuda::{self, driver};
use crate::os::{self, loader};

/// Runs one request. If it fails, the program gets `otherwise`, which is what it would have got without us.
unsafe fn answer<T>(name: *const c_char, otherwise: T, work: impl FnOnce(&CStr) -> T + std::panic::UnwindSafe) -> T {
    // SAFETY: the shim passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    os::keeping_errno(|| catch_unwind(|| is_first_copy().then(|| work(name)))).ok().flatten().unwrap_or(otherwise)
}

/// The definition that the program would reach without the shim: the first one that is loaded after it. A CUPTI
/// that we loaded comes last, since the program may have loaded another version since.
fn next_definition(name: &CStr) -> Option<usize> {
    let (mut past_shim, mut in_our_cupti) = (false, None);
    let in_programs = loader::find(|object| {
        let is_shim = object.soname() == Some(SHIM_SONAME);
        past_shim |= is_shim;
        let found = object.function(name).filter(|_| past_shim && !is_shim)?;
        if cuda::is_our_own_cupti(&object.path()) {
            in_our_cupti = Some(found);
            return None;
        }
        Some(found)
    });
    in_programs.or(in_our_cupti)
}

fn stand_in(name: &CStr, real: usize) -> usize {
    plugins::load();
    driver::stand_in(name, real)
}

/// Whether a look-up of this name from this address is ours to answer. CUPTI's own calls are not the program's.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_intercepts(name: *const c_char, caller: usize) -> bool {
    let from_cupti = || {
        loader::find(|object| object.contains(caller).then(|| object.soname().is_some_and(cuda::is_cupti)))
            == Some(true)
    };
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, false, |name| driver::export(name).is_some() && !from_cupti()) }
}

/// Whether any library but the shim defines the name.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_is_defined(name: *const c_char) -> bool {
    let defined =
        |name: &CStr| loader::find(|object| object.function(name).filter(|_| object.soname() != Some(SHIM_SONAME)));
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, true, |name| defined(name).is_some()) }
}

/// What `dlsym` gives in place of `found`.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_wrap(name: *const c_char, found: usize) -> usize {
    let wrap = |name: &CStr| {
        if loader::find(|object| object.contains(found).then(|| object.soname() == Some(SHIM_SONAME))) == Some(true) {
            return if loader::find(|object| object.function(name).filter(|&other| other != found)).is_some() {
                found
            } else {
                0
            };
        }
        // Our hook outlives any `dlclose`, and so must what it leads to.
        loader::pin(found);
        stand_in(name, found)
    };
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, found, wrap) }
}

/// Where the shim's export of this name jumps to, or 0 while no library defines it.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_bind(name: *const c_char) -> usize {
    let bind = |name: &CStr| {
        next_definition(name).map_or(0, |real| {
            super::lifecycle::keep_loaded(real);
            stand_in(name, real)
        })
    };
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, 0, bind) }
}
