//! What little the library says. Descriptor 2 may have become one of the host's own files, which must not get it.

use std::fmt::Display;
use std::sync::OnceLock;

/// The device and inode of the stderr that we found, if we have looked.
static FOUND: OnceLock<Option<(u64, u64)>> = OnceLock::new();

pub fn remember() {
    FOUND.get_or_init(|| file_behind(libc::STDERR_FILENO));
}

/// Prints one line on stderr. A closed pipe or a file-size limit there does not raise a signal in the host.
pub fn say(message: impl Display) {
    if FOUND.get().is_none_or(|&found| found == file_behind(libc::STDERR_FILENO) || is_for_messages()) {
        let line = format!("gputap: {}\n", message.to_string().replace(char::is_control, " "));
        // SAFETY: the pointer and length are the line's.
        let write = || unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        super::thread::without_write_signals(write);
    }
}

/// A terminal, or a log that is open for appending.
fn is_for_messages() -> bool {
    // SAFETY: neither call takes a pointer.
    let (is_terminal, flags) = unsafe { (libc::isatty(2) == 1, libc::fcntl(2, libc::F_GETFL)) };
    is_terminal || flags != -1 && flags & libc::O_APPEND != 0
}

fn file_behind(descriptor: i32) -> Option<(u64, u64)> {
    // SAFETY: all zeros is a valid `stat`, which the call fills in.
    unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut about) == 0).then_some((about.st_dev, about.st_ino))
    }
}
