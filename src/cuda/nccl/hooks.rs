//! Turns each row of the table into functions with NCCL's own signature, and its arguments into a [`Request`].
//!
//! A function that a row calls is unsafe if it reads the program's pointers, each of which is null or valid.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::calls::{self, Made, Request};
use super::{Comm, Status, members, table};
use crate::cuda::driver::{Handle, api, field};
use crate::event::CollectiveKind::{
    self, AllGather, AllReduce, AllToAll, Broadcast, Gather, Receive, Reduce, ReduceScatter, Scatter,
};
use crate::event::{Collective, NameId};
use crate::format::meta::Defined;
use crate::os;
use crate::recorder::definitions;

/// A pointer that we only pass on.
type Opaque = *const c_void;

/// A process can hold several copies of NCCL, and each gets a hook of its own.
const INSTANCES: usize = 4;
const CONFIG_MAGIC: u32 = 0xcafe_beef;
/// The first version whose configuration has a name.
const NAMED_SINCE: u32 = 22700;
const MAX_NAME_CHARS: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

/// The start of `ncclConfig_t`.
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    between: [u64; 4],
    name: *const c_char,
}

/// One export of NCCL's.
pub struct Function {
    name: &'static CStr,
    hook: fn(usize) -> usize,
    reals: [AtomicUsize; INSTANCES],
    api: AtomicU32,
}

impl Function {
    pub(super) fn api(&self) -> NameId {
        if self.api.load(Acquire) == 0 {
            if api::is_loaded() {
                api::define_driver();
            }
            self.api.store(definitions::name(&self.name.to_string_lossy()).0, Release);
        }
        NameId(self.api.load(Acquire))
    }
}

pub fn export(name: &CStr) -> Option<&'static Function> {
    FUNCTIONS.iter().copied().find(|function| function.name == name)
}

/// What to hand out in place of `real`: the hook that leads to it, or itself.
pub fn stand_in(function: &Function, real: usize) -> usize {
    if (0..INSTANCES).any(|instance| (function.hook)(instance) == real) {
        return real;
    }
    let leads_there =
        |slot: &AtomicUsize| slot.compare_exchange(0, real, Release, Acquire).map_or_else(|to| to == real, |_| true);
    function.reals.iter().position(leads_there).map(function.hook).unwrap_or_else(|| {
        let name = function.name.to_string_lossy();
        definitions::define(Defined::Note(format!("calls of {name} may be missing: too many libraries define it")));
        real
    })
}

fn work(kind: CollectiveKind, count: usize, of: i32, op: i32, peer: i32, comm: Comm, stream: Handle) -> Request {
    // A reduction that the program made has a large number, which differs between ranks.
    let [data_type, reduction] = [of, op].map(|code| u8::try_from(code).unwrap_or(u8::MAX));
    let collective = Collective { kind, count: count as u64, data_type, reduction, peer, ..Collective::default() };
    Request::Work { collective, comm, stream }
}

unsafe fn name_in(config: *const Config) -> String {
    // SAFETY: the struct says how long it is, and its name is null or a C string.
    unsafe {
        let has_name = !config.is_null()
            && field!(config.magic) == CONFIG_MAGIC
            && field!(config.version) >= NAMED_SINCE
            && field!(config.size) >= size_of::<Config>()
            && !field!(config.name).is_null();
        let name = if has_name { CStr::from_ptr(field!(config.name)) } else { c"" };
        name.to_string_lossy().chars().take(MAX_NAME_CHARS).collect()
    }
}

unsafe fn create(made: Made, size: i32, rank: i32, id: *const UniqueId, config: *const Config) -> Request {
    // SAFETY: the pointers are the program's.
    match unsafe { id.as_ref() } {
        Some(UniqueId(id)) if (0..size).contains(&rank) && !made.is_null() => {
            let (seed, ranks) = (members::mix(0, id), rank as u32..rank as u32 + 1);
            // SAFETY: as above.
            Request::Create { seed, size: size as u32, ranks, made, name: unsafe { name_in(config) } }
        }
        _ => Request::Other,
    }
}

fn create_all(made: Made, size: i32) -> Request {
    const MOST_DEVICES: i32 = 1024;
    if made.is_null() || !(1..=MOST_DEVICES).contains(&size) {
        return Request::Other;
    }
    let now = os::clock::now().0.wrapping_add_signed(os::clock::wall_offset_ns());
    let seed = members::mix(now, &std::process::id().to_le_bytes());
    Request::Create { seed, size: size as u32, ranks: 0..size as u32, made, name: String::new() }
}

unsafe fn shrink(parent: Comm, excluded: *const i32, count: i32, made: Made, config: *const Config) -> Request {
    if excluded.is_null() || count <= 0 {
        return Request::Other;
    }
    // SAFETY: the pointers are the program's, and the list is as long as it says.
    let (mut excluded, name) =
        unsafe { (std::slice::from_raw_parts(excluded, count as usize).to_vec(), name_in(config)) };
    excluded.sort_unstable();
    Request::Shrink { parent, excluded, made, name }
}

macro_rules! all_functions {
    ($($name:ident ($($argument:ident: $type:ty),*) => $request:expr;)*) => {
        $(#[allow(non_snake_case, unused_unsafe, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            type Real = unsafe extern "C-unwind" fn($($type),*) -> Status;

            pub static FUNCTION: Function = Function {
                name: os::c_name(concat!(stringify!($name), "\0")),
                hook: |instance| [hook::<0> as Real, hook::<1>, hook::<2>, hook::<3>][instance] as usize,
                reals: [const { AtomicUsize::new(0) }; INSTANCES],
                api: AtomicU32::new(0),
            };

            unsafe extern "C-unwind" fn hook<const INSTANCE: usize>($($argument: $type),*) -> Status {
                // SAFETY: the hook is handed out only once its slot holds a function with this signature.
                unsafe { traced(FUNCTION.reals[INSTANCE].load(Relaxed), $($argument),*) }
            }

            #[inline(never)]
            unsafe fn traced(real: usize, $($argument: $type),*) -> Status {
                // SAFETY: these are the program's arguments for this function.
                unsafe { calls::around(&FUNCTION, real, &|| $request, &|| std::mem::transmute::<usize, Real>(real)($($argument),*)) }
            }
        })*
        static FUNCTIONS: &[&Function] = &[$(&$name::FUNCTION),*];
    };
}

table::nccl_functions!(all_functions);
