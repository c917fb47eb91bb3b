//! What the shim asks of the core. These exports are private to the two libraries, which are always installed together.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ops::Range;
use std::panic::catch_unwind;
use std::path::PathBuf;

use super::{SHIM_SONAME, SONAME, is_first_copy, lifecycle, plugins, scope};
use crate::cuda::{self, driver, nccl};
use crate::os::{self, loader};

/// Runs one request. If it fails, the program gets `otherwise`, which is what it would have got without us.
unsafe fn answer<T>(name: *const c_char, otherwise: T, work: impl FnOnce(&CStr) -> T + std::panic::UnwindSafe) -> T {
    // SAFETY: the shim passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    os::keeping_errno(|| catch_unwind(|| is_first_copy().then(|| work(name)))).ok().flatten().unwrap_or(otherwise)
}

/// The definitions of a name that come after the shim's, each with its place in the order of loading.
fn definitions(name: &CStr) -> Vec<Definition> {
    let (mut found, mut past_shim, mut place) = (Vec::new(), false, 0);
    loader::each(|object| {
        let soname = object.soname().map(CStr::to_owned);
        let address = object.function(name).filter(|_| past_shim);
        (past_shim, place) = (past_shim || soname.as_deref() == Some(SHIM_SONAME), place + 1);
        found.extend(address.map(|address| Definition {
            address,
            place,
            soname,
            path: object.path(),
            extent: object.extent(),
        }));
    });
    found
}

struct Definition {
    address: usize,
    place: usize,
    soname: Option<CString>,
    path: PathBuf,
    extent: Range<usize>,
}

/// What a call of the shim's export would have reached without the shim, and whether that holds for every caller.
///
/// A library that came with the program is visible to all, and there is one driver. Any other definition may be private:
/// a framework's own stub, or one of two versions of CUPTI or of NCCL.
fn next_definition(name: &CStr, caller: usize) -> Option<(usize, bool)> {
    let all = definitions(name);
    let for_all = |found: &&Definition| {
        lifecycle::came_with_program(found.place) || found.soname.as_deref() == Some(driver::api::SONAME)
    };
    let is_cuptis = driver::export(name).is_some_and(|function| function.is_cuptis());
    if let Some(found) = all.iter().find(for_all).filter(|_| !is_cuptis) {
        return Some((found.address, true));
    }
    if all.len() > 1 && nccl::export(name).is_some() {
        let addresses: Vec<_> = all.iter().map(|found| found.address).collect();
        return Some((scope::choose(name, &addresses, caller).unwrap_or(addresses[0]), false));
    }
    let callers = |found: &&Definition| {
        let needs = |soname| loader::at(caller, |object| object.needs(soname)) == Some(true);
        found.extent.contains(&caller) || found.soname.as_deref().is_some_and(needs)
    };
    let programs = |found: &&Definition| !cuda::is_our_own_cupti(&found.path);
    all.iter().find(callers).or(all.iter().find(programs)).or(all.first()).map(|found| (found.address, false))
}

/// CUPTI's calls are not the program's, and nor are ours that it passes on by a jump.
fn is_the_programs(caller: usize) -> bool {
    let is_tools = |soname: &CStr| cuda::is_cupti(soname) || soname == SONAME;
    loader::at(caller, |object| object.soname().is_some_and(is_tools)) != Some(true)
}

/// Whether any library but the shim defines the name.
fn is_defined(name: &CStr) -> bool {
    loader::find(|object| object.function(name).filter(|_| object.soname() != Some(SHIM_SONAME))).is_some()
}

fn stand_in(name: &CStr, real: usize) -> usize {
    plugins::load();
    nccl::export(name).map_or_else(|| driver::stand_in(name, real), |function| nccl::stand_in(function, real))
}

/// The answers that hold for one caller only. A framework that Python has loaded asks at each of its collectives, and
/// the search would cost more than the collective.
fn remembered(name: &CStr, caller: usize, search: impl FnOnce() -> (usize, bool)) -> (usize, bool) {
    const PLACES: usize = 32;
    type Question = (*const c_char, usize, u64);
    thread_local!(static ANSWERS: [Cell<(Question, usize)>; PLACES] = const { [const { Cell::new(((std::ptr::null(), 0, 0), 0)) }; _] });
    if !name.to_bytes().starts_with(b"nccl") {
        return search();
    }
    // After an unload, the caller's address may be in another library.
    let question = (name.as_ptr(), caller, loader::unloads());
    ANSWERS.with(|answers| {
        if let Some((_, target)) =
            answers.iter().map(Cell::get).find(|&(asked, target)| asked == question && target != 0)
        {
            return (target, false);
        }
        let found = search();
        answers.iter().fold((question, found.0), |newer, place| place.replace(newer));
        found
    })
}

/// Whether a look-up of this name from this address is ours to answer.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_intercepts(name: *const c_char, caller: usize) -> bool {
    let is_ours = |name: &CStr| driver::export(name).is_some() || nccl::export(name).is_some();
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, false, |name| is_ours(name) && is_the_programs(caller)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_is_defined(name: *const c_char) -> bool {
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, true, is_defined) }
}

/// What `dlsym` gives in place of `found`.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_wrap(name: *const c_char, found: usize) -> usize {
    let wrap = |name: &CStr| {
        if loader::at(found, |object| object.soname() == Some(SHIM_SONAME)) == Some(true) {
            return if is_defined(name) { found } else { 0 };
        }
        // Our hook outlives any `dlclose`, and so must what it leads to.
        loader::pin(found);
        stand_in(name, found)
    };
    // SAFETY: the shim passes a C string.
    unsafe { answer(name, found, wrap) }
}

/// Where a call of the shim's export goes, or 0 while no library defines it. `for_good` is set if all later ones do too.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_shim_bind(name: *const c_char, caller: usize, for_good: &mut bool) -> usize {
    let bind = |name: &CStr| match next_definition(name, caller) {
        None => (0, false),
        Some((real, false)) if !is_the_programs(caller) => (real, false),
        Some((real, for_good)) => {
            lifecycle::keep_loaded(real);
            (stand_in(name, real), for_good)
        }
    };
    let target;
    // SAFETY: the shim passes a C string.
    (target, *for_good) = unsafe { answer(name, (0, false), |name| remembered(name, caller, || bind(name))) };
    target
}
