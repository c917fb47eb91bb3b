//! Room for the ring and the trace: shared memory, the limit on a file's size, and rings that dead processes left.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::{AccessFlags, access};

use super::{Finding, variable};
use crate::analysis::units::{bytes, counted};
use crate::cli::terminal::shell_word;
use crate::os::file;
use crate::recorder::leftovers::dead_rings;
use crate::recorder::ring_size_for;

const PRIVATE: &str = "the ring will be in private memory, and a kill loses up to a second of events";
const MORE_ROOM: &str = "make room (docker run --shm-size 1g), or name another folder with --ring-dir";

pub fn examine() -> Vec<Finding> {
    let folder = variable("GPUTAP_RING_DIR").map_or("/dev/shm".into(), PathBuf::from);
    let free = free_bytes(&folder);
    let ring = free.as_ref().ok().and_then(|&free| ring_size_for(free));
    [Some(about_room(&folder, free)), about_file_limit(ring), about_leftovers(&folder)].into_iter().flatten().collect()
}

/// The recorder makes the folder if need be, so the nearest one that exists answers for it.
fn free_bytes(folder: &Path) -> io::Result<u64> {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|up| up.exists()).unwrap_or(&folder);
    if !existing.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    access(existing, AccessFlags::W_OK | AccessFlags::X_OK)?;
    file::free_bytes(existing)
}

fn about_room(folder: &Path, free: io::Result<u64>) -> Finding {
    let folder = folder.display();
    let free = match free {
        Ok(free) => free,
        Err(error) => {
            let found = format!("{folder} cannot be written ({error}), so {PRIVATE}");
            return Finding::warning("ring", found, "name another folder with --ring-dir");
        }
    };
    let room =
        if free == u64::MAX { format!("{folder} has no limit") } else { format!("{folder} has {} free", bytes(free)) };
    let Some(ring) = ring_size_for(free) else {
        return Finding::warning("ring", format!("{room}, so {PRIVATE}"), MORE_ROOM);
    };
    let found = format!("{room}, and the next process gets a ring of {}", bytes(ring));
    if Some(ring) == ring_size_for(u64::MAX) {
        Finding::fine("ring", found)
    } else {
        Finding::warning("ring", format!("{found}, which is small and drops events sooner"), MORE_ROOM)
    }
}

fn about_file_limit(ring: Option<u64>) -> Option<Finding> {
    let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE).ok().filter(|&(limit, _)| limit != RLIM_INFINITY)?;
    let mut found = format!("files are limited to {}, and a trace stops there", bytes(limit));
    if ring.is_some_and(|ring| ring > limit) {
        found += &format!("; {PRIVATE}");
    }
    Some(Finding::warning("limits", found, "lift the limit with: ulimit -f unlimited"))
}

/// Other users' rings cannot be opened, and are left out.
fn about_leftovers(folder: &Path) -> Option<Finding> {
    let left = dead_rings(folder);
    let total = left.iter().map(|ring| ring.about.len()).sum();
    let found =
        format!("{} left by dead processes, {} in all", counted(left.len() as u64, "ring", "rings"), bytes(total));
    let paths: Vec<_> = left.iter().map(|ring| shell_word(&ring.path)).collect();
    let advice = format!(
        "they hold those traces' last events, and the next recording moves them there; or else: rm {}",
        paths.join(" ")
    );
    (!left.is_empty()).then(|| Finding::warning("ring", found, advice))
}

#[cfg(test)]
mod tests {
    use super::super::Level;
    use super::*;

    #[test]
    fn the_ring_shrinks_with_the_room_and_then_goes_private() {
        for (free, level, words) in [
            (u64::MAX, Level::Fine, "has no limit"),
            (1 << 30, Level::Fine, "a ring of 16.0 MiB"),
            (64 << 20, Level::Warning, "a ring of 4.00 MiB"),
            (1 << 20, Level::Warning, "private memory"),
        ] {
            let finding = about_room(Path::new("/dev/shm"), Ok(free));
            assert!(finding.level == level && finding.found.contains(words), "{finding:?}");
        }
    }
}
