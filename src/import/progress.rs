//! Tells whoever watches how far the reading of a trace has come.

use std::sync::OnceLock;

/// One pass over a file's bytes or its events.
#[derive(Clone, Copy)]
pub enum Progress {
    Bytes { done: u64, total: Option<u64> },
    Events { done: u64, total: Option<u64> },
    Finished,
}

static WATCHER: OnceLock<fn(Progress)> = OnceLock::new();

pub fn watch(watcher: fn(Progress)) {
    WATCHER.get_or_init(|| watcher);
}

pub(super) fn tell(progress: Progress) {
    WATCHER.get().inspect(|watcher| watcher(progress));
}

/// Says that the pass is over when it is dropped, however that comes about.
pub(super) struct Pass;

impl Drop for Pass {
    fn drop(&mut self) {
        tell(Progress::Finished);
    }
}

/// A file that tells how much of it has been read.
pub(super) struct Watched {
    pub file: std::fs::File,
    pub done: u64,
    pub total: Option<u64>,
}

impl std::io::Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.done += read as u64;
        tell(Progress::Bytes { done: self.done, total: self.total });
        Ok(read)
    }
}
