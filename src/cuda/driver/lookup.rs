//! Chooses the hook for a function that the program has looked up.

use std::ffi::{CStr, c_char};

use super::hooks::{FUNCTIONS, Function};
use super::{Status, api, on_success};
use crate::format::meta::Defined;
use crate::os;
use crate::recorder::definitions;

/// The newest CUDA whose signatures the table has been checked against.
const NEWEST_KNOWN: u32 = 13020;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub fn export(name: &CStr) -> Option<&'static Function> {
    FUNCTIONS.iter().copied().find(|function| function.name == name)
}

/// The functions that `cuGetProcAddress` knows by this name, which has no `_v2` and no `_ptsz`.
fn family(name: &CStr) -> impl Iterator<Item = &'static Function> {
    FUNCTIONS
        .iter()
        .copied()
        .filter(|function| function.name.to_bytes().split(|&byte| byte == b'_').next() == Some(name.to_bytes()))
}

fn by_identity(name: &CStr, real: usize) -> Option<&'static Function> {
    family(name).find(|function| api::export(function.name) == Some(real))
}

/// What to hand out in place of `real`, which was found under `name`: a hook, or `real` itself.
pub fn stand_in(name: &CStr, real: usize) -> usize {
    hook(by_identity(name, real).or_else(|| export(name)), real)
}

pub fn is_hook(address: usize) -> bool {
    FUNCTIONS.iter().any(|function| function.is_hook(address))
}

/// Whether `real` could be any of several of the driver's functions, since `name` may have gone to `cuGetProcAddress`.
pub fn is_ambiguous(name: &CStr, real: usize) -> bool {
    let other_form =
        |function: &Function| function.name != name && !function.per_thread && api::export(function.name).is_some();
    family(name).any(other_form)
        && by_identity(name, real).is_none()
        && api::export(name) != Some(real)
        && !is_hook(real)
}

fn hook(function: Option<&Function>, real: usize) -> usize {
    // It may have come from our own `cuGetProcAddress`, as the hook of another signature.
    let Some(function) = function.filter(|_| !is_hook(real)) else { return real };
    function.hook_for(real).unwrap_or_else(|| {
        untraced(function.name, "too many libraries define it");
        real
    })
}

fn untraced(name: &CStr, why: &str) {
    let note = format!("calls of {} may be missing: {why}", name.to_string_lossy());
    if definitions::define(Defined::Note(note.clone())) && crate::demand::now().any() {
        os::say(note);
    }
}

/// `cuGetProcAddress`. One name stands for several signatures, and the pointer says best which one this is.
pub unsafe fn entry_point(name: *const c_char, found: *mut usize, version: i32, flags: u64) -> impl FnOnce(Status) {
    on_success(move || {
        // SAFETY: the driver has accepted the name and has written its answer.
        if let (false, Some(found)) = (name.is_null(), unsafe { found.as_mut() })
            && *found != 0
        {
            // SAFETY: as above.
            let name = unsafe { CStr::from_ptr(name) };
            *found = hook(by_identity(name, *found).or_else(|| by_version(name, version as u32, flags)), *found);
        }
    })
}

/// For a pointer that is no export we know, as when another interposer has wrapped it.
fn by_version(name: &CStr, version: u32, flags: u64) -> Option<&'static Function> {
    let wants_per_thread = flags & PER_THREAD_DEFAULT_STREAM != 0;
    let offered =
        family(name).filter(|function| function.since <= version && (wants_per_thread || !function.per_thread));
    let chosen = offered.max_by_key(|function| (function.since, function.per_thread))?;
    if version.min(api::version().unwrap_or(u32::MAX)) > NEWEST_KNOWN {
        untraced(name, "this CUDA has a form of it that is newer than gputap");
        return None;
    }
    Some(chosen)
}
