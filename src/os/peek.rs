//! Reads memory of this process that may have been unmapped, on a host's thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::thread;

/// It cannot fault, and is no cancellation point. It takes a descriptor only where a sandbox refuses the direct way.
pub fn word(address: usize) -> Option<usize> {
    let mut bytes = [0u8; size_of::<usize>()];
    let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let from = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), ..to };
    // SAFETY: the kernel checks `from`, and writes only `bytes`. The thread's id, unlike the pid, still leads to our
    // memory when the main thread has exited.
    let read = unsafe { libc::process_vm_readv(thread::id().0 as libc::pid_t, &to, 1, &from, 1, 0) };
    let whole = if read < 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
        let through_file = || File::open("/proc/thread-self/mem")?.read_exact_at(&mut bytes, address as u64);
        thread::uncancelled(through_file).is_ok()
    } else {
        read == bytes.len() as isize
    };
    whole.then(|| usize::from_ne_bytes(bytes))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mapped_word_is_read_and_an_unmapped_one_is_not() {
        static WORD: usize = 0x1234_5678;
        assert_eq!([&raw const WORD as usize, 8].map(super::word), [Some(WORD), None]);
    }
}
