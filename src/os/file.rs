//! Files in folders that other users can write to.

use std::cell::Cell;
use std::ffi::CString;
use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::folder;

const PRIVATE: u32 = 0o600;
static MODE: AtomicU32 = AtomicU32::new(PRIVATE);

/// A value of `GPUTAP_FILE_MODE`. Whoever could write to a ring could crash its process, so others can only read.
pub fn parse_mode(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| mode & !0o044 == PRIVATE);
    mode.ok_or("the mode is 600 for the owner alone, 640 to let the group read, or 644 to let everybody".into())
}

pub fn set_mode(mode: u32) {
    MODE.store(mode, Relaxed);
}

/// Takes the mode from the environment.
pub fn read_mode() {
    if let Some(text) = std::env::var_os("GPUTAP_FILE_MODE").filter(|text| !text.is_empty()) {
        let complain = |why| super::say(format_args!("GPUTAP_FILE_MODE={} is ignored: {why}", text.display()));
        parse_mode(&text.to_string_lossy()).map_or_else(complain, set_mode);
    }
}

/// Lets others read a new private file, if the user has asked for that. Some filesystems have no modes.
pub fn share_as_asked(file: &File) {
    if MODE.load(Relaxed) != PRIVATE {
        let _ = file.set_permissions(Permissions::from_mode(MODE.load(Relaxed)));
    }
}

/// Creates a file that only its owner can read, unless the user has asked otherwise. It fails on anything already
/// there, a link included.
pub fn create_private(path: &Path) -> io::Result<File> {
    folder::open_file(path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL).inspect(share_as_asked)
}

/// Creates `stem.extension` in `folder`, or `stem-2.extension` and so on if that is taken.
pub fn create_unique(folder: &Path, stem: &str, extension: &str) -> io::Result<(File, PathBuf)> {
    let mut path = folder.join(format!("{stem}.{extension}"));
    for number in 2.. {
        match create_private(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("{stem}-{number}.{extension}"));
            }
            created => return Ok((created?, path)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Opens an existing regular file, following no link and waiting on no pipe.
pub fn open_plain(path: &Path, write: bool) -> io::Result<File> {
    let file = match write {
        true => folder::open_file(path, libc::O_RDWR | libc::O_NONBLOCK)?,
        false => OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?,
    };
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Gives the file real pages now. Touching a sparse page of a full filesystem would raise SIGBUS later.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as libc::off_t) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A file's device and inode.
pub fn identity(about: &std::fs::Metadata) -> (u64, u64) {
    (about.dev(), about.ino())
}

/// Whether `path` itself, and no link there, is the file with this [`identity`].
pub fn is_at(file: (u64, u64), path: &Path) -> bool {
    std::fs::symlink_metadata(path).is_ok_and(|about| identity(&about) == file)
}

/// Where the kernel says that an open file is now.
pub fn current_path(file: &File) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).ok()
}

/// Takes the file's lock if nobody has it. It is held until the file is closed and, on most filesystems but not on
/// overlayfs, until every mapping of it is gone.
pub fn try_lock(file: &File, exclusive: bool) -> bool {
    let kind = if exclusive { libc::LOCK_EX } else { libc::LOCK_SH };
    // SAFETY: the descriptor is open.
    unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) == 0 }
}

/// Whether other hosts may share the file: it is on none of the filesystems that are known to be local.
pub fn is_remote(file: &File) -> bool {
    /// ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and ramfs, as `statfs` tells them.
    const LOCAL: [u32; 8] =
        [0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010, 0x858458f6];
    filesystem(file).is_some_and(|kind| !LOCAL.contains(&kind))
}

/// The magic number of the file's filesystem.
pub(super) fn filesystem(file: &File) -> Option<u32> {
    // SAFETY: all zeros is a valid `statfs`, and the descriptor is open.
    unsafe {
        let mut about: libc::statfs = std::mem::zeroed();
        (libc::fstatfs(file.as_raw_fd(), &mut about) == 0).then_some(about.f_type as u32)
    }
}

/// Sends what has been written on its way, and does not wait for it to arrive.
pub fn start_writeback(file: &File) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: all zeros is a valid `statvfs`, and the call gets a C string and that struct.
    unsafe {
        let mut room: libc::statvfs = std::mem::zeroed();
        if libc::statvfs(path.as_ptr(), &mut room) != 0 {
            return Err(io::Error::last_os_error());
        }
        // A tmpfs with no size limit reports no blocks at all.
        Ok(if room.f_blocks == 0 { u64::MAX } else { room.f_bavail.saturating_mul(room.f_frsize) })
    }
}

thread_local!(static HAS_PRIVATE_DESCRIPTORS: Cell<bool> = const { Cell::new(false) });

/// Whether [`use_private_descriptors`] has worked on this thread.
pub fn has_private_descriptors() -> bool {
    HAS_PRIVATE_DESCRIPTORS.get()
}

/// Gives the calling thread an empty descriptor table of its own, where it can. The host can then neither close our
/// files nor run out of descriptors for them, and we hold none of its pipes open.
pub fn use_private_descriptors() {
    // SAFETY: with this flag the call closes descriptors only in a copy of the table that it makes for this thread.
    let private = unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0;
    if private || empty_a_copy_of_the_table() {
        HAS_PRIVATE_DESCRIPTORS.set(true);
        // Whatever prints to stdout or stderr on this thread must not land in a file of ours.
        (0..3).for_each(|_| std::mem::forget(OpenOptions::new().read(true).custom_flags(libc::O_PATH).open("/")));
    }
}

/// For Linux before 5.9. Containers' filters often refuse it.
fn empty_a_copy_of_the_table() -> bool {
    const TABLE: &str = "/proc/thread-self/fd";
    // SAFETY: the call takes no pointer.
    if !Path::new(TABLE).is_dir() || unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
        return false;
    }
    // SAFETY: the table is now this thread's alone, and nothing on this thread owns a descriptor in it.
    let close = |number: i32| _ = unsafe { libc::close(number) };
    // The listing needs a free one.
    close(0);
    let entries = std::fs::read_dir(TABLE).into_iter().flatten().flatten();
    let numbers: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.into_iter().for_each(close);
    true
}
