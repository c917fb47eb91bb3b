//! Appends a dead process's ring to its file, so that the file stands alone and the ring can go.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::block::{Blocks, FILE_HEADER_BYTES};
use super::next_path;
use super::opening::read_start;
use super::recover::{Progress, RingCopy};
use crate::os;

/// More than a whole ring's blocks, which an interrupted fold may have left and the ring knows nothing of.
const END_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folded {
    /// Now or earlier, or else the ring is out of sight.
    NoRingLeft,
    StillRunning,
    /// Another process is at it.
    ByAnother,
}

/// It may be interrupted at any moment and done again: the ring goes last.
pub fn fold_ring(path: &Path) -> io::Result<Folded> {
    let file = os::file::open_plain(path, true)?;
    // Some shared filesystems have no locks, and two who fold at once write the same bytes.
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return Ok(Folded::ByAnother);
    }
    let Some(ring) = read_start(&file)?.and_then(|start| RingCopy::find(path, &start)) else {
        return Ok(Folded::NoRingLeft);
    };
    if ring.alive {
        return Ok(Folded::StillRunning);
    }
    // A process can trim its trace and die between our opening the file and our looking at its ring.
    let identity = os::file::identity(&file.metadata()?);
    if os::file::identity(&fs::symlink_metadata(path)?) != identity {
        return Ok(Folded::StillRunning);
    }
    let (progress, intact) = find_end(&file)?;
    file.set_len(intact)?;
    os::thread::without_write_signals(|| file.write_all_at(&ring.blocks(&progress), intact))?;
    // The next file's name belongs to whoever has the trace's.
    if os::file::is_at(identity, path) {
        let _ = fs::remove_file(next_path(path));
    }
    fs::remove_file(&ring.path)?;
    Ok(Folded::NoRingLeft)
}

/// How far the file has got, and where its last intact block ends. The ring knows of all but the last few blocks, so
/// the file's end is enough, however long it is.
fn find_end(mut file: &File) -> io::Result<(Progress, u64)> {
    let (length, mut reach) = (file.metadata()?.len(), END_BYTES);
    loop {
        let from = file.seek(SeekFrom::Start(length.saturating_sub(reach).max(FILE_HEADER_BYTES as u64)))?;
        let (mut progress, mut blocks, mut any) = (Progress::default(), Blocks::new(file), false);
        while let Some(block) = blocks.next()? {
            progress.advance(&block);
            any = true;
        }
        if any || from == FILE_HEADER_BYTES as u64 {
            return Ok((progress, length.saturating_sub(blocks.trailing_bytes())));
        }
        reach = reach.saturating_mul(8);
    }
}
