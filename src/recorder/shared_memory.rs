//! Finds room for the ring.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io};

use crate::format::RING_EXTENSION;
use crate::format::calibration::{Calibration, Knot};
use crate::format::ring::Ring;
use crate::os::thread::Signal;
use crate::os::{self, clock, file, mapping};

const MIN_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 16 << 20;
/// NCCL and data loaders need shared memory too, so we take at most one part in this many of what is free.
const SHARE: u64 = 16;
/// How long the first event waits for the ring's filesystem. An overloaded machine must not pass for a stall.
const PATIENCE: Duration = Duration::from_secs(10);
/// A ring's file ends with the path of its trace and then zeros, for whoever finds it after its process has died.
pub const TRACE_PATH_BYTES: usize = 4096;

pub struct SharedMemory {
    pub ring: Ring<'static>,
    pub token: u64,
    /// None for private memory.
    pub path: Option<PathBuf>,
    pub why_private: Option<io::Error>,
    mapped: Mapped,
}

struct Mapped {
    words: &'static [AtomicU64],
    /// Ends the thread that holds the file's lock, where the mapping does not.
    unlock: Option<Arc<Signal>>,
}

impl Mapped {
    fn retire(&self) {
        mapping::retire(self.words);
        self.unlock.iter().for_each(|unlock| unlock.set(1));
    }
}

/// The size of the ring that a folder with this much room gets.
pub fn size_for(free_bytes: u64) -> Option<u64> {
    (free_bytes >= 4 * MIN_BYTES).then(|| (free_bytes / SHARE).clamp(MIN_BYTES, MAX_BYTES) / MIN_BYTES * MIN_BYTES)
}

/// This moment on both clocks.
pub fn knot() -> Knot {
    let (ticks, nanos) = clock::together(|| clock::ticks().0, || clock::now().0);
    Knot { ticks, nanos }
}

impl SharedMemory {
    pub fn create(folder: &Path) -> Result<Self, String> {
        super::leftovers::clear_rings(folder);
        let first = knot();
        let token = os::thread::uncancelled(RandomState::new).hash_one((first.ticks, std::process::id()));
        let path = folder.join(format!("gputap-{}-{token:016x}.{RING_EXTENSION}", os::process::file_stem()));
        let (mapped, path, why_private) = match map_file_aside(folder, &path) {
            Ok(mapped) => (mapped, Some(path), None),
            Err(error) => {
                let why = format!(
                    "cannot put the ring in {}: {error}; it is in private memory, so a kill loses up to a second of \
                     events (GPUTAP_RING_DIR names another place)",
                    folder.display()
                );
                let words = mapping::map(None, MAX_BYTES as usize)
                    .map_err(|error| format!("no memory for the ring: {error}"))?;
                (Mapped { words, unlock: None }, None, Some(io::Error::new(error.kind(), why)))
            }
        };
        let words = mapped.words;
        let ring = Ring::create(&words[..words.len() - TRACE_PATH_BYTES / 8], token).ok_or("the ring is too small")?;
        ring.set_calibration(&Calibration::new(first, knot()));
        Ok(Self { ring, token, path, why_private, mapped })
    }

    pub fn name_trace(&self, trace: &Path) {
        let room = &self.mapped.words[self.mapped.words.len() - TRACE_PATH_BYTES / 8..];
        for (word, bytes) in room.iter().zip(trace.as_os_str().as_bytes().chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
    }

    pub fn unlink(&self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }

    pub fn unmap(&self) {
        self.mapped.retire();
    }

    pub fn discard(&self) {
        self.unlink();
        self.unmap();
    }
}

fn map_file_aside(folder: &Path, path: &Path) -> io::Result<Mapped> {
    let (folder, path, late_path) = (folder.to_owned(), path.to_owned(), path.to_owned());
    let discard = move |mapped: Mapped| {
        let _ = fs::remove_file(late_path);
        mapped.retire();
    };
    os::thread::with_files(PATIENCE, move || map_file(&folder, &path), discard)
}

fn map_file(folder: &Path, path: &Path) -> io::Result<Mapped> {
    os::folder::create(folder)?;
    let bytes = size_for(file::free_bytes(folder)?).ok_or(io::Error::other("it is nearly full"))?;
    let ring = file::create_private(path)?;
    // The lock is held for as long as the process lives, which is how a reader knows that it does.
    file::try_lock(&ring, true);
    let mapped = mapping::map_untouched(Some(&ring), bytes as usize).and_then(|words| {
        let unlock = keep_locked_and_reserve(ring, path, bytes).inspect_err(|_| mapping::retire(words))?;
        mapping::touch(words);
        Ok(Mapped { words, unlock })
    });
    mapped.inspect_err(|_| drop(fs::remove_file(path)))
}

/// Finds out whether the mapping keeps the lock, and has a thread keep it if not. The file is empty until that is
/// settled, and nobody takes an empty ring for dead.
fn keep_locked_and_reserve(mapped: fs::File, path: &Path, bytes: u64) -> io::Result<Option<Arc<Signal>>> {
    let identity = file::identity(&mapped.metadata()?);
    drop(mapped);
    let ring = file::open_plain(path, true)?;
    if file::identity(&ring.metadata()?) != identity {
        return Err(io::Error::other("its file was replaced"));
    }
    let was_free = file::try_lock(&ring, true);
    // The host could close a descriptor in its own table, and its children would inherit it.
    if was_free && !file::has_private_descriptors() {
        return Err(io::Error::other("its filesystem cannot show that this process lives"));
    }
    file::reserve(&ring, bytes)?;
    if !was_free {
        return Ok(None);
    }
    // A new thread shares this one's descriptors. The writer has its own, and a lock cannot be handed over in one step.
    let unlock = Arc::new(Signal::new());
    let asked = unlock.clone();
    os::thread::spawn(c"gputap-lock", move || {
        while !asked.wait(Duration::from_secs(3600), |asked| asked == 1) {}
        drop(ring);
    })?;
    Ok(Some(unlock))
}
