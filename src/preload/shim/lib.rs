//! libgputap_preload.so: exports `dlsym` and the names of the driver and of NCCL, and leads them to the hooks in libgputap.so.
//!
//! It is apart from the core so that the core interposes nothing, and is safe to link.

#![cfg_attr(panic = "abort", no_std)]
#![allow(non_snake_case)]

#[allow(dead_code)]
#[path = "../../os/arch.rs"]
mod arch;
#[path = "../../cuda/nccl/table.rs"]
mod nccl_table;
#[path = "../../cuda/driver/table.rs"]
mod table;

use core::ffi::{c_char, c_void};
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

const RTLD_DEFAULT: isize = 0;
const RTLD_NEXT: isize = -1;
const CUDA_ERROR_NOT_FOUND: i32 = 500;

type Dlsym = unsafe extern "C" fn(isize, *const c_char) -> usize;

unsafe extern "C" {
    fn dlvsym(handle: isize, name: *const c_char, version: *const c_char) -> Option<Dlsym>;
    fn gputap_shim_intercepts(name: *const c_char, caller: usize) -> bool;
    fn gputap_shim_is_defined(name: *const c_char) -> bool;
    fn gputap_shim_wrap(name: *const c_char, found: usize) -> usize;
    fn gputap_shim_bind(name: *const c_char, caller: usize, for_good: &mut bool) -> usize;
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    #[link(name = "c")]
    #[link(name = "dl")]
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

/// glibc's `dlsym`, and the one that comes after ours, which may be another interposer's.
static DLSYMS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Sanitizers come here before anything is initialized, so it calls nothing but the loader's look-ups.
fn dlsyms() -> [Dlsym; 2] {
    // SAFETY: the names are C strings, and glibc always has this version of `dlsym`.
    unsafe {
        if DLSYMS[1].load(Acquire) == 0 {
            let glibc = dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), arch::DLSYM_VERSION.as_ptr()).unwrap_unchecked();
            DLSYMS[0].store(glibc as usize, Release);
            DLSYMS[1].store(glibc(RTLD_NEXT, c"dlsym".as_ptr()), Release);
        }
        [0, 1].map(|index| core::mem::transmute::<usize, Dlsym>(DLSYMS[index].load(Acquire)))
    }
}

/// `RTLD_NEXT` and `RTLD_DEFAULT` go by the caller's address, so the real function is jumped to and not called.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlsym() {
    choose_and_jump!(choose_dlsym, DLSYMS)
}

unsafe extern "C" fn choose_dlsym(handle: isize, name: *const c_char, caller: usize) -> Dlsym {
    // SAFETY: the name is null or a C string, and a byte is read only if those before it are letters.
    unsafe {
        let starts = |[first, second]: [u8; 2]| *name as u8 == first && *name.add(1) as u8 == second;
        if name.is_null() || !(starts(*b"cu") || starts(*b"nc")) || !gputap_shim_intercepts(name, caller) {
            return dlsyms()[1];
        }
        match handle {
            // These find our export, which is right if there is a driver behind it.
            RTLD_DEFAULT | RTLD_NEXT if gputap_shim_is_defined(name) => dlsyms()[1],
            RTLD_DEFAULT | RTLD_NEXT => find_nothing,
            _ => find_hook,
        }
    }
}

unsafe extern "C" fn find_hook(handle: isize, name: *const c_char) -> usize {
    // SAFETY: these are the program's arguments for `dlsym`.
    unsafe {
        match dlsyms()[1](handle, name) {
            0 => 0,
            found => match gputap_shim_wrap(name, found) {
                0 => find_nothing(handle, name),
                hook => hook,
            },
        }
    }
}

/// Fails as the program's look-up would have without us, with a message for `dlerror`.
unsafe extern "C" fn find_nothing(_: isize, name: *const c_char) -> usize {
    // SAFETY: the name is a C string. A tail call would search from the program's address, and find our export.
    core::hint::black_box(unsafe { dlsyms()[0](RTLD_NEXT, name) })
}

/// Where an export jumps to: at first to code that finds out, as with the loader's lazy binding.
#[repr(C)]
struct Slot {
    target: AtomicPtr<c_void>,
    name: &'static str,
}

extern "C" fn bind(_: usize, _: usize, caller: usize, slot: &Slot) -> usize {
    extern "C" fn no_driver() -> i32 {
        CUDA_ERROR_NOT_FOUND
    }
    let mut for_good = false;
    // SAFETY: the name ends with a NUL.
    let target = unsafe { gputap_shim_bind(slot.name.as_ptr().cast(), caller, &mut for_good) };
    if for_good {
        slot.target.store(target as *mut c_void, Release);
    }
    if target == 0 { no_driver as *const () as usize } else { target }
}

macro_rules! export {
    ($($name:ident)*) => {$(
        mod $name {
            use super::*;

            static SLOT: Slot = Slot { target: AtomicPtr::new(first_call as *mut c_void), name: concat!(stringify!($name), "\0") };

            #[unsafe(naked)]
            extern "C" fn first_call() {
                choose_and_jump!(bind, SLOT)
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                jump_through!(SLOT)
            }
        }
    )*};
}

macro_rules! export_table {
    ($f:ident; $($group:ident { $($since:literal $($name:ident)+ ($($parameters:tt)*) => $enter:expr;)* })*) => {
        export!($($($($name)+)*)*);
    };
}

macro_rules! export_nccl_table {
    ($($name:ident $parameters:tt => $request:expr;)*) => { export!($($name)*); };
}

table::driver_functions!(export_table);
nccl_table::nccl_functions!(export_nccl_table);
