//! One trace file, as the writer thread keeps it: whole blocks or nothing.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crate::format::block::{self, Place};
use crate::format::status::MAX_REWRITTEN_BYTES;
use crate::os::file;

/// A run of heartbeats is cut back once it has this many, or half as many that are this large together.
const MAX_BEATS: usize = 8;
const MAX_BEAT_BYTES: u64 = 128 << 10;

/// Where a block begins.
#[derive(Clone, Copy, Default)]
struct Spot {
    offset: u64,
    place: Place,
}

pub struct TraceFile {
    pub path: PathBuf,
    file: File,
    /// The file's device and inode.
    identity: (u64, u64),
    after_start: Spot,
    end: Spot,
    pub has_events: bool,
    /// The heartbeats since the last other block.
    beats: Vec<Spot>,
    /// The filesystem has refused to make the file shorter.
    pub cannot_cut: bool,
    is_remote: bool,
}

impl TraceFile {
    /// Begins a file that has just been created. If that fails, it is deleted.
    pub fn begin(file: File, path: PathBuf, unwritten: u64, start: &[u8]) -> io::Result<Self> {
        let (mut bytes, mut place) = (block::file_header_with(unwritten), Place::default());
        place.append(&mut bytes, block::START, 0, start);
        let made = file.write_all_at(&bytes, 0).and_then(|()| file.metadata());
        let made = made.inspect_err(|_| drop(fs::remove_file(&path)))?;
        let (end, is_remote) = (Spot { offset: bytes.len() as u64, place }, file::is_remote(&file));
        Ok(Self {
            path,
            file,
            identity: (made.dev(), made.ino()),
            after_start: end,
            end,
            has_events: false,
            beats: Vec::new(),
            cannot_cut: false,
            is_remote,
        })
    }

    pub fn length(&self) -> u64 {
        self.end.offset
    }

    /// Appends a block. If that fails, the file is as it was.
    pub fn append(&mut self, kind: u32, events: u64, payload: &[u8]) -> io::Result<()> {
        self.check_descriptor()?;
        if kind == block::STATUS && self.replace_beats(payload) {
            return Ok(());
        }
        let (spot, (bytes, end)) = (self.end, encode(self.end, kind, events, payload));
        self.file.write_all_at(&bytes, spot.offset).inspect_err(|_| drop(self.file.set_len(spot.offset)))?;
        self.end = end;
        self.has_events |= kind == block::EVENTS;
        if kind != block::STATUS || self.beats.len() > MAX_BEATS {
            self.beats.clear();
        }
        self.beats.extend((kind == block::STATUS).then_some(spot));
        Ok(())
    }

    /// Puts a heartbeat in the place of all but the first of a long run. It is written before the rest is cut off, so
    /// that the file's last whole heartbeat is never an old one.
    fn replace_beats(&mut self, payload: &[u8]) -> bool {
        let [_, second, _, .., last] = self.beats[..] else { return false };
        let run_bytes = self.end.offset - second.offset;
        let is_long = self.beats.len() >= MAX_BEATS || run_bytes >= MAX_BEAT_BYTES;
        if !is_long || run_bytes > MAX_REWRITTEN_BYTES || self.cannot_cut {
            return false;
        }
        let (bytes, end) = encode(second, block::STATUS, 0, payload);
        if end.offset > last.offset || self.file.write_all_at(&bytes, second.offset).is_err() {
            return false;
        }
        self.cannot_cut = self.file.set_len(end.offset).is_err();
        if !self.cannot_cut {
            self.end = end;
            self.beats.truncate(2);
        }
        !self.cannot_cut
    }

    /// Frees the room of everything but the block that says whose trace this is.
    pub fn cut_to_start(&mut self) -> io::Result<()> {
        self.check_descriptor()?;
        self.file.set_len(self.after_start.offset)?;
        (self.end, self.beats, self.has_events) = (self.after_start, Vec::new(), false);
        Ok(())
    }

    /// Ask before each rename or removal: the path may lead to another process's file by now.
    pub fn is_at_its_path(&self) -> bool {
        file::is_at(self.identity, &self.path)
    }

    /// Where the file is, if it has gone to another folder under the same name.
    pub fn moved_to(&self) -> Option<PathBuf> {
        let now = (!self.is_at_its_path()).then(|| file::current_path(&self.file))??;
        (now.file_name() == self.path.file_name() && file::is_at(self.identity, &now)).then_some(now)
    }

    /// Lets other hosts see what has been written. A network filesystem would keep it to itself for half a minute.
    pub fn publish(&self) {
        if self.is_remote {
            file::start_writeback(&self.file);
        }
    }

    pub fn set_unwritten(&mut self, events: u64) {
        let _ =
            self.check_descriptor().and_then(|()| self.file.write_all_at(&events.to_le_bytes(), block::UNWRITTEN_AT));
    }

    /// On an old kernel we share the host's descriptors, and it may have closed ours and reused the number.
    fn check_descriptor(&mut self) -> io::Result<()> {
        let identity = self.identity;
        let ours = |file: &File| file.metadata().ok().filter(|now| (now.dev(), now.ino()) == identity);
        match ours(&self.file) {
            Some(now) if now.nlink() == 0 => {
                // Whoever deleted it may have wanted the room.
                let _ = self.file.set_len(0);
                Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted"))
            }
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

    pub fn close(self) {
        // A file that has been deleted or renamed over is still ours to close, and takes up room until then.
        if !self.file.metadata().is_ok_and(|now| (now.dev(), now.ino()) == self.identity) {
            std::mem::forget(self.file);
        }
    }

    pub fn delete(self) {
        let (path, identity) = (self.moved_to().unwrap_or_else(|| self.path.clone()), self.identity);
        // A network filesystem keeps a file that is deleted while open, under another name.
        let is_ours = file::is_at(identity, &path);
        self.close();
        if is_ours {
            let _ = fs::remove_file(path);
        }
    }
}

/// A block for this spot, and the spot after it.
fn encode(Spot { offset, mut place }: Spot, kind: u32, events: u64, payload: &[u8]) -> (Vec<u8>, Spot) {
    let mut bytes = Vec::with_capacity(payload.len() + 64);
    place.append(&mut bytes, kind, events, payload);
    let end = Spot { offset: offset + bytes.len() as u64, place };
    (bytes, end)
}
