//! The trace file, as the writer thread keeps it: whole blocks or nothing.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use prost::Message;

use crate::format::TRACE_EXTENSION;
use crate::format::block::{self, Place};
use crate::format::meta::Start;
use crate::os::{self, file};

pub struct Output {
    pub path: PathBuf,
    file: File,
    /// The file's device and inode.
    identity: (u64, u64),
    length: u64,
    place: Place,
    unwritten: u64,
}

impl Output {
    pub fn create(folder: &Path, start: &Start) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let (file, path) = file::create_unique(folder, &os::process::file_stem(), TRACE_EXTENSION)?;
        let (mut bytes, mut place) = (block::file_header(), Place::default());
        place.append(&mut bytes, block::START, 0, &start.encode_to_vec());
        let made = file.write_all_at(&bytes, 0).and_then(|()| file.metadata());
        let made = made.inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(Self { path, file, identity: (made.dev(), made.ino()), length: bytes.len() as u64, place, unwritten: 0 })
    }

    /// Appends a block. If that fails, the file is as it was.
    pub fn append(&mut self, kind: u32, events: u64, payload: &[u8]) -> io::Result<()> {
        self.check_descriptor()?;
        let (mut bytes, mut place) = (Vec::with_capacity(payload.len() + 64), self.place);
        place.append(&mut bytes, kind, events, payload);
        self.file.write_all_at(&bytes, self.length).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        (self.length, self.place) = (self.length + bytes.len() as u64, place);
        Ok(())
    }

    pub fn count_unwritten(&mut self, events: u64) {
        self.unwritten += events;
        let _ = self
            .check_descriptor()
            .and_then(|()| self.file.write_all_at(&self.unwritten.to_le_bytes(), block::UNWRITTEN_AT));
    }

    /// On an old kernel we share the host's descriptors, and it may have closed ours and reused the number.
    fn check_descriptor(&mut self) -> io::Result<()> {
        let identity = self.identity;
        let ours = |file: &File| file.metadata().ok().filter(|now| (now.dev(), now.ino()) == identity);
        match ours(&self.file) {
            Some(now) if now.nlink() == 0 => Err(io::Error::other("it was deleted")),
            Some(_) => Ok(()),
            None => {
                let again = file::open_plain(&self.path, true)?;
                ours(&again).ok_or(io::Error::other("it was replaced"))?;
                // The old number is the host's now, and is not ours to close.
                std::mem::forget(std::mem::replace(&mut self.file, again));
                Ok(())
            }
        }
    }

    pub fn close(mut self) {
        if self.check_descriptor().is_err() {
            std::mem::forget(self.file);
        }
    }
}
