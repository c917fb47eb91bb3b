//! Reaches a folder one name at a time, so that no link which another user has planted on the way is followed.
//!
//! The kernel's `fs.protected_symlinks` covers only sticky folders, and is often off in containers.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;

/// Makes a folder and whatever is missing above it.
pub fn create(folder: &Path) -> io::Result<()> {
    match Walk::along(folder, true)?.metadata()?.is_dir() {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::NotADirectory, "it is not a folder")),
    }
}

/// Fails if the way to `path`, which need not exist, has a planted link in it or at its end.
pub fn refuse_planted(path: &Path) -> io::Result<()> {
    match Walk::along(path, false) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Opens a file for its owner alone, through no planted link and never through a link of its own name.
pub(super) fn open_file(path: &Path, flags: i32) -> io::Result<File> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    open_at(Some(&Walk::along(folder, false)?), name, flags | libc::O_NOFOLLOW)
}

#[derive(Default)]
struct Walk {
    /// It has passed through a folder that every user can write to, so anybody may have made what lies beyond.
    is_shared: bool,
    links: u32,
}

impl Walk {
    fn along(path: &Path, create: bool) -> io::Result<File> {
        let start = if path.is_absolute() { "/" } else { "." };
        Self::default().follow(open_at(None, start.as_ref(), libc::O_PATH)?, path, create)
    }

    fn follow(&mut self, from: File, path: &Path, create: bool) -> io::Result<File> {
        path.iter().try_fold(from, |at, name| self.step(at, name, create))
    }

    fn step(&mut self, at: File, name: &OsStr, create: bool) -> io::Result<File> {
        self.is_shared |= at.metadata()?.mode() & libc::S_IWOTH != 0;
        let open = |flags| open_at(Some(&at), name, libc::O_PATH | flags);
        // Only a request for a directory sets off an automount.
        let found = match open(libc::O_DIRECTORY | libc::O_NOFOLLOW) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => open(libc::O_NOFOLLOW)?,
            Err(error) if error.kind() == ErrorKind::NotFound && create => {
                make_at(&at, name)?;
                return self.step(at, name, false);
            }
            other => return other,
        };
        let about = found.metadata()?;
        if !about.is_symlink() {
            return Ok(found);
        }
        if self.is_shared && ![0, super::process::user()].contains(&about.uid()) {
            let why = format!("{} is another user's link in a shared folder; name its target instead", name.display());
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        self.links += 1;
        match super::file::filesystem(&found) {
            _ if self.links > MAX_LINKS => Err(io::Error::from_raw_os_error(libc::ELOOP)),
            // These links stand for open files, and their text is no path.
            Some(kind) if kind == libc::PROC_SUPER_MAGIC as u32 => open(0),
            _ => self.follow(at, Path::new(OsStr::from_bytes(&text_of(&found)?)), false),
        }
    }
}

fn open_at(folder: Option<&File>, name: &OsStr, flags: i32) -> io::Result<File> {
    let (folder, name) = (folder.map_or(libc::AT_FDCWD, File::as_raw_fd), CString::new(name.as_bytes())?);
    // SAFETY: the name is a C string, and a new descriptor is nobody else's.
    unsafe {
        match libc::openat(folder, name.as_ptr(), flags | libc::O_CLOEXEC, 0o600) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// Another rank may be making it at the same moment.
fn make_at(folder: &File, name: &OsStr) -> io::Result<()> {
    let name = CString::new(name.as_bytes())?;
    // SAFETY: the descriptor is open, and the name is a C string.
    let failed = unsafe { libc::mkdirat(folder.as_raw_fd(), name.as_ptr(), 0o777) } != 0;
    failed.then(io::Error::last_os_error).filter(|error| error.kind() != ErrorKind::AlreadyExists).map_or(Ok(()), Err)
}

fn text_of(link: &File) -> io::Result<Vec<u8>> {
    let mut text = vec![0; libc::PATH_MAX as usize];
    // SAFETY: the descriptor is open, and the buffer has this length.
    let length = unsafe { libc::readlinkat(link.as_raw_fd(), c"".as_ptr(), text.as_mut_ptr().cast(), text.len()) };
    text.truncate(usize::try_from(length).map_err(|_| io::Error::last_os_error())?);
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_walk_ends_where_the_kernels_does() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        create(&at("a/b/c")).unwrap();
        fs::write(at("file"), "").unwrap();
        for (link, text) in [("down", "a/b"), ("a/up", ".."), ("loop", "loop"), ("nowhere", "x"), ("to_file", "file")] {
            symlink(text, at(link)).unwrap();
        }
        symlink(at("a"), at("absolute")).unwrap();
        symlink(format!("/proc/self/root{}", at("a").display()), at("magic")).unwrap();

        let names = ["a", "b", "c", "..", "down", "up", "loop", "nowhere", "to_file", "absolute", "magic", "file"];
        let (mut rng, mut reached) = (fastrand::Rng::with_seed(1), 0);
        let outcome = |found: io::Result<fs::Metadata>| found.map(|about| about.ino()).map_err(|error| error.kind());
        for _ in 0..5000 {
            let path = (0..rng.usize(1..5)).fold(at(""), |path, _| path.join(rng.choice(names).unwrap()));
            let ours = outcome(Walk::along(&path, false).and_then(|found| found.metadata()));
            assert_eq!(ours, outcome(fs::metadata(&path)), "{path:?}");
            reached += usize::from(ours.is_ok());
        }
        assert!(reached > 500);
        assert_eq!(create(&at("to_file")).unwrap_err().kind(), ErrorKind::NotADirectory);
    }
}
