//! The pointers that callers pass, checked for null.
//!
//! A value that is not null comes only from a C caller, who vouches that it is valid for as many elements as the
//! function's documentation says.

use std::ffi::{CStr, c_char};

use crate::status::{Result, valid};

/// A `const T*`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

/// A `T*` that the driver fills.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// A `const char*`.
pub type Text = In<c_char>;

impl<T: Copy> In<T> {
    pub fn null() -> Self {
        Self(std::ptr::null())
    }

    /// A pointer for other code to read through while `items` lives.
    pub fn lend(items: &[T]) -> Self {
        Self(items.as_ptr())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        valid(!self.is_null())?;
        // SAFETY: the caller vouches for the pointer, and it is not null.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn slice<'a>(self, count: usize) -> Result<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        valid(!self.is_null() && self.0.is_aligned() && count < isize::MAX as usize / size_of::<T>())?;
        // SAFETY: the caller vouches for `count` elements during the call.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

impl Text {
    pub fn text<'a>(self) -> Result<&'a CStr> {
        valid(!self.is_null())?;
        // SAFETY: the caller vouches for a terminated string during the call.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

impl<T: Copy> Out<T> {
    pub fn null() -> Self {
        Self(std::ptr::null_mut())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails on null. For calls that must check before they act.
    pub fn check(self) -> Result<Self> {
        valid(!self.is_null()).map(|()| self)
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// The part of the caller's struct at a byte offset. The pointer must have been checked.
    pub fn field<U>(self, offset: usize) -> Out<U> {
        Out(self.0.wrapping_byte_add(offset).cast())
    }

    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }

    pub fn set(self, value: T) -> Result {
        self.set_at(0, value)
    }

    /// Fills a result that the caller may decline with null.
    pub fn offer(self, value: T) {
        let _ = self.set(value);
    }

    pub fn set_at(self, index: usize, value: T) -> Result {
        valid(!self.is_null())?;
        // SAFETY: the caller vouches for the pointer, and it is not null.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    /// Answers a list query: null asks for the count; otherwise `count` is the room, and spare room is cleared.
    pub fn list(self, count: Out<usize>, items: &[T]) -> Result
    where
        T: Default,
    {
        if self.is_null() {
            return count.set(items.len());
        }
        let room = count.get()?;
        (0..room).try_for_each(|index| self.set_at(index, items.get(index).copied().unwrap_or_default()))?;
        count.set(room.min(items.len()))
    }
}

impl Out<u8> {
    /// Writes a terminated string, cut to fit `room` bytes.
    pub fn set_text(self, room: i32, text: &str) -> Result {
        valid(room > 0)?;
        let bytes = text.bytes().take(room as usize - 1).chain([0]);
        bytes.enumerate().try_for_each(|(index, byte)| self.set_at(index, byte))
    }
}
