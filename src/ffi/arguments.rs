//! Checks and copies what a C caller passes.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use super::status::{Outcome, invalid};
use crate::os::rarely;

/// No struct will grow past this, so a larger size is garbage.
const MAX_STRUCT_BYTES: usize = 4096;

/// A struct that starts with its `struct_size`.
///
/// # Safety
/// It is `repr(C)`, and any bytes, all zeros included, are a valid value.
pub(super) unsafe trait Growable: Sized {
    /// The size up to the end of the last field that a caller must have.
    const REQUIRED: usize;
    const NAME: &str;
}

/// Implements [`Growable`]. The fields from `$optional` on may be missing.
macro_rules! growable {
    ($name:ident, $optional:ident) => {
        // SAFETY: the struct is `repr(C)` and holds only integers, raw pointers and optional function pointers.
        unsafe impl $crate::ffi::arguments::Growable for $name {
            const REQUIRED: usize = std::mem::offset_of!($name, $optional);
            const NAME: &str = stringify!($name);
        }
    };
}
pub(super) use growable;

/// How many bytes the caller's struct and ours have in common.
unsafe fn common_size<T: Growable>(theirs: *const T) -> Outcome<usize> {
    if theirs.is_null() {
        return Err(invalid(format!("the {} is null", T::NAME)));
    }
    // SAFETY: the caller passes a struct, whose first field is its size.
    let size = unsafe { theirs.cast::<usize>().read_unaligned() };
    if !(T::REQUIRED..=MAX_STRUCT_BYTES).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
        return Err(invalid(format!("struct_size is {size}; set it to sizeof({})", T::NAME)));
    }
    Ok(size.min(size_of::<T>()))
}

/// Copies the caller's struct. What it lacks is zero.
pub(super) unsafe fn read<T: Growable>(theirs: *const T) -> Outcome<T> {
    let mut ours = MaybeUninit::<T>::zeroed();
    // SAFETY: both structs have `size` bytes, and any bytes are a valid `T`.
    unsafe {
        let size = common_size(theirs)?;
        ours.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(theirs.cast(), size);
        Ok(ours.assume_init())
    }
}

/// As [`read`], where null stands for all zeros.
pub(super) unsafe fn read_or_default<T: Growable>(theirs: *const T) -> Outcome<T> {
    // SAFETY: zeros are a valid `T`, and the rest is the caller's promise.
    unsafe { if theirs.is_null() { Ok(std::mem::zeroed()) } else { read(theirs) } }
}

/// Checks the caller's struct, then fills as much of it as both sides know. Its `struct_size` stays.
pub(super) unsafe fn fill<T: Growable>(theirs: *mut T, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    const SKIP: usize = size_of::<usize>();
    // SAFETY: both structs have `size` bytes, which is more than their first field.
    unsafe {
        let size = common_size(theirs)?;
        let ours = make()?;
        theirs.cast::<u8>().add(SKIP).copy_from_nonoverlapping((&raw const ours).cast::<u8>().add(SKIP), size - SKIP);
    }
    Ok(())
}

/// A zeroed struct for a callback to fill in. One built with a newer header may write all of its own, larger one.
#[repr(C)]
pub(super) struct Roomy<T>(T, [u8; MAX_STRUCT_BYTES]);

impl<T: Growable> Roomy<T> {
    pub fn new() -> Self {
        // SAFETY: zeros are a valid `T`, and its first field is its size.
        unsafe {
            let mut roomy: Self = std::mem::zeroed();
            roomy.as_mut_ptr().cast::<usize>().write(size_of::<T>());
            roomy
        }
    }

    pub fn as_mut_ptr(&mut self) -> *mut T {
        std::ptr::from_mut(self).cast()
    }

    pub fn into_inner(self) -> T {
        self.0
    }
}

/// A place for a result.
pub(super) unsafe fn out<'a, T>(place: *mut T, name: &str) -> Outcome<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller passes null or writable memory.
    let place = unsafe { place.is_aligned().then(|| place.cast::<MaybeUninit<T>>().as_mut()) };
    place.flatten().ok_or_else(|| invalid(format!("{name} is null or misaligned")))
}

/// A place for a result that the caller may not want.
#[inline(always)]
pub(super) unsafe fn optional_out<'a, T>(place: *mut T, name: &str) -> Outcome<Option<&'a mut MaybeUninit<T>>> {
    // SAFETY: the caller's promise.
    (!place.is_null()).then(|| unsafe { out(place, name) }).transpose()
}

#[inline(always)]
pub(super) unsafe fn text<'a>(text: *const c_char, name: &str) -> Outcome<&'a CStr> {
    // SAFETY: the caller's promise.
    unsafe { optional_text(text) }.ok_or_else(|| rarely(move || invalid(format!("{name} is null"))))
}

#[inline(always)]
pub(super) unsafe fn optional_text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller passes null or a C string that outlives the call.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// The value that one of a family of constants stands for.
#[inline(always)]
pub(super) fn coded<T>(code: i32, from_code: fn(u64) -> Option<T>, name: &str) -> Outcome<T> {
    from_code(code as u64).ok_or_else(|| rarely(move || invalid(format!("{code} is no {name}"))))
}
