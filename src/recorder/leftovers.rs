//! Clears away what this user's dead processes have left: their rings, and the next files of their traces.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::shared_memory::TRACE_PATH_BYTES;
use crate::format::fold::{Folded, fold_ring};
use crate::format::{NEXT_EXTENSION, RING_EXTENSION, TRACE_EXTENSION};
use crate::os::{self, file};

/// How long a recording's first event waits for the room. The work goes on behind it.
const PATIENCE: Duration = Duration::from_millis(500);
/// A ring whose trace is out of our reach, as another container's is, gets this long for a reader who can reach it.
const GRACE: Duration = Duration::from_secs(3600);
const MAX_IN_GRACE: usize = 16;
/// A ring is made read-only when its grace begins.
const WRITABLE: u32 = 0o200;
/// A living process writes to its next file every second, and makes another if it is gone.
const NEXT_FILE_SILENCE: Duration = Duration::from_secs(600);

pub struct DeadRing {
    pub path: PathBuf,
    pub about: Metadata,
}

/// Our own user's, newest first. A process holds its ring's lock for as long as it lives.
pub fn dead_rings(folder: &Path) -> Vec<DeadRing> {
    let our_host = our_host();
    let dead = |entry: fs::DirEntry| {
        let (name, path) = (entry.file_name().into_string().ok()?, entry.path());
        let stem = name.strip_prefix("gputap-")?.strip_suffix(RING_EXTENSION)?.strip_suffix('.')?;
        let [token, _pid, host] = stem.rsplitn(3, '-').collect::<Vec<_>>()[..] else { return None };
        u64::from_str_radix(token, 16).ok().filter(|_| token.len() == 16)?;
        let (ring, about) = open_ours(&path)?;
        // A network filesystem may not show another host's lock.
        let lock_shows = our_host == host || !file::is_remote(&ring);
        // An empty one may be about to be locked, and must not be kept from that.
        let is_made = about.len() > 0 || age(&about) > GRACE;
        (lock_shows && is_made && file::try_lock(&ring, false)).then_some(DeadRing { path, about })
    };
    let mut rings: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(dead).collect();
    rings.sort_by_key(|ring| age(&ring.about));
    rings
}

/// Folds each dead ring in `folder` into its trace.
pub fn clear_rings(folder: &Path) {
    let folder = folder.to_owned();
    let work = move || {
        clear(dead_rings(&folder));
        Ok(())
    };
    let _ = os::thread::with_files(PATIENCE, work, drop);
}

fn clear(rings: Vec<DeadRing>) {
    let mut in_grace = 0;
    for DeadRing { path, .. } in rings {
        let Some((ring, about)) = open_ours(&path) else { continue };
        let trace = trace_of(&ring, &about);
        let folded = trace.as_deref().filter(|trace| open_ours(trace).is_some()).map(fold_ring);
        if matches!(folded, Some(Ok(Folded::ByAnother | Folded::StillRunning))) || !path.exists() {
            continue;
        }
        let is_new = about.mode() & WRITABLE != 0;
        if trace.is_none() || in_grace == MAX_IN_GRACE || !is_new && age(&about) > GRACE {
            let _ = fs::remove_file(&path);
            continue;
        }
        in_grace += 1;
        if is_new {
            // Stores to a mapping need not change a file's time.
            let _ = ring
                .set_modified(SystemTime::now())
                .and(ring.set_permissions(Permissions::from_mode(about.mode() & !WRITABLE)));
        }
    }
}

/// None if the process died before it had a file.
fn trace_of(ring: &File, about: &Metadata) -> Option<PathBuf> {
    let mut bytes = [0; TRACE_PATH_BYTES];
    ring.read_exact_at(&mut bytes, about.len().checked_sub(TRACE_PATH_BYTES as u64)?).ok()?;
    let path = bytes.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
    Some(OsStr::from_bytes(path).into())
}

/// For this host's processes that took their rings with them. Folding a ring deletes its next file at once.
pub fn clear_next_files(folder: &Path) {
    let (start, ending) = (format!(".{}-", our_host()), format!(".{TRACE_EXTENSION}.{NEXT_EXTENSION}"));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_next =
            entry.file_name().to_str().is_some_and(|name| name.starts_with(&start) && name.ends_with(&ending));
        if is_next && open_ours(&entry.path()).is_some_and(|(_, about)| age(&about) > NEXT_FILE_SILENCE) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// As the names of files have it.
fn our_host() -> String {
    os::process::file_stem().rsplit_once('-').unwrap_or_default().0.into()
}

fn open_ours(path: &Path) -> Option<(File, Metadata)> {
    let file = file::open_plain(path, false).ok()?;
    let about = file.metadata().ok().filter(|about| about.uid() == os::process::user())?;
    Some((file, about))
}

fn age(about: &Metadata) -> Duration {
    about.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default()
}
