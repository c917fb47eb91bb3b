//! Memory that is shared with other threads and processes, seen as atomic words.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;

/// Maps `bytes` of `file`, or of zeroed private memory, with every page present. It is never unmapped.
pub fn map(file: Option<&File>, bytes: usize) -> io::Result<&'static [AtomicU64]> {
    map_untouched(file, bytes).inspect(|words| touch(words))
}

/// The file may still be empty. Nothing may use the words until it has their length.
pub fn map_untouched(file: Option<&File>, bytes: usize) -> io::Result<&'static [AtomicU64]> {
    let (sharing, descriptor) = match file {
        Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
    };
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, sharing | libc::MAP_POPULATE, descriptor, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is aligned, initialized and permanent, and atomics allow others to write to it.
    Ok(unsafe { std::slice::from_raw_parts(start.cast::<AtomicU64>(), bytes / 8) })
}

/// Populating maps a shared page read-only, so the first store to it would still fault.
pub fn touch(words: &[AtomicU64]) {
    words.iter().step_by(512).for_each(|word| word.store(0, std::sync::atomic::Ordering::Relaxed));
}

/// Puts untouched private memory in the place of what [`map`] gave. That releases the pages and the file, and a thread
/// that still writes there harms nobody.
pub fn retire(words: &'static [AtomicU64]) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    let start = words.as_ptr().cast_mut().cast();
    // SAFETY: the range stays mapped, and to its users the change is a store of zero to each word.
    unsafe { libc::mmap(start, size_of_val(words), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
}
