//! A recording's file, and under `--keep` the hidden one that will take its place.
//!
//! ```text
//! file   | head | window 1 | window 2 |
//! next              | head | window 2 |      once it holds a window it is renamed over the file, and another begins
//! ```
//!
//! Each block goes to both, so nothing is ever copied, and the path always leads to a whole trace.
//!
//! When room runs out, the oldest events give way: the next file takes its place early, or the file starts afresh.

mod file;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use prost::Message;

use self::file::TraceFile;
use super::keep::Keep;
use super::{definitions, leftovers};
use crate::event::Nanos;
use crate::format::carry::Carry;
use crate::format::meta::{Defined, Definition, Definitions, Start};
use crate::format::{TRACE_EXTENSION, block, next_path};
use crate::os;

pub const DEFINITION_BYTES_PER_BLOCK: usize = 1 << 20;
/// What a file may grow by between two looks at its length: a block of events, and a few heartbeats.
const MARGIN_BYTES: u64 = 400 << 10;
/// A silence counts as at most this part of a time window, so that it cannot push out what came before it.
const SILENCE_SHARE: u32 = 8;
/// How long to wait after a next file could not be written.
const RETRY: Duration = Duration::from_secs(2);

const SHORT_OF_ROOM: &str = "the disk had too little room, so at times the trace held less than --keep asks for";
const DELETED: &str = "the trace's file was deleted, so for a time it held less than --keep asks for";

pub struct Output {
    file: TraceFile,
    next: Option<TraceFile>,
    keep: Option<Keep>,
    window: Window,
    /// The payloads that each file begins with.
    start: Vec<u8>,
    note: Option<Vec<u8>>,
    status: Option<Vec<u8>>,
    pub unwritten: u64,
    /// The ring's drops that no status block could tell of. The header counts them too, for as long as that lasts.
    untold: u64,
    /// The file was cut to make room for a fresh one, which is yet to come. It takes no blocks, since it has no names.
    is_cut: bool,
    restart_failed: Option<Instant>,
}

/// The stretch of events that the newer of the two files began with.
#[derive(Default)]
struct Window {
    head_bytes: u64,
    active: Duration,
    last_events: Option<Instant>,
    failed: Option<Instant>,
    /// Room is short, so a next file begins once the file is this long, whatever `--keep` says.
    next_due_at: Option<u64>,
}

impl Output {
    /// `note` is a warning that belongs to this recording alone.
    pub fn create(folder: &Path, start: &Start, note: Option<String>, keep: Option<Keep>) -> io::Result<Self> {
        os::folder::create(folder)?;
        if keep.is_some() {
            leftovers::clear_next_files(folder);
        }
        let (file, path) = os::file::create_unique(folder, &os::process::file_stem(), TRACE_EXTENSION)?;
        let start = start.encode_to_vec();
        let mut file = TraceFile::begin(file, path, 0, &start)?;
        let note =
            note.map(|note| Definitions { list: vec![Definition { defined: Some(Defined::Note(note)) }], end: 0 });
        let note = note.map(|note| note.encode_to_vec());
        note.iter().for_each(|note| drop(file.append(block::DEFINITIONS, 0, note)));
        Ok(Self {
            file,
            next: None,
            keep,
            window: Window::default(),
            start,
            note,
            status: None,
            unwritten: 0,
            untold: 0,
            is_cut: false,
            restart_failed: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Appends a block. If that fails, neither file has it.
    pub fn append(&mut self, kind: u32, events: u64, payload: &[u8]) -> io::Result<()> {
        if self.is_cut {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut written = self.file.append(kind, events, payload);
        let way_out = match (&written, &mut self.next) {
            (Ok(()), Some(next)) => match next.append(kind, events, payload) {
                Ok(()) => None,
                Err(error) if is_out_of_room(&error) => Some(SHORT_OF_ROOM),
                Err(error) => {
                    self.fail(&error);
                    None
                }
            },
            (Err(error), Some(_)) if is_out_of_room(error) => Some(SHORT_OF_ROOM),
            (Err(error), Some(_)) if error.kind() == io::ErrorKind::NotFound => Some(DELETED),
            _ => None,
        };
        if let Some(warning) = way_out {
            match self.promote() {
                Ok(()) => {
                    warn(warning);
                    self.window.next_due_at = Some(0);
                    written = self.file.append(kind, events, payload);
                }
                Err(error) => self.fail(&error),
            }
        }
        written?;
        match (kind, self.keep) {
            (block::EVENTS, Some(Keep::Time(time))) => {
                let since_last = self.window.last_events.replace(Instant::now()).map(|last| last.elapsed());
                self.window.active +=
                    since_last.unwrap_or_default().min((time / SILENCE_SHARE).max(super::writer::ROUND));
            }
            (block::STATUS, _) => {
                self.status = Some(payload.into());
                self.file.publish();
                if self.file.cannot_cut {
                    warn(
                        "the trace's filesystem cannot truncate files, so heartbeats add up while the process is quiet",
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn count_unwritten(&mut self, events: u64) {
        self.unwritten += events;
        let missing = self.unwritten + self.untold;
        self.next.iter_mut().chain([&mut self.file]).for_each(|file| file.set_unwritten(missing));
    }

    pub fn count_untold(&mut self, drops: u64) {
        if std::mem::replace(&mut self.untold, drops) != drops {
            self.count_unwritten(0);
        }
    }

    /// Whether it is time to [`trim`](Self::trim). Ask before each block of events.
    pub fn holds_a_window(&self) -> bool {
        let length = self.next.as_ref().unwrap_or(&self.file).length();
        let is_full = match self.keep {
            None => false,
            Some(Keep::Time(time)) => self.window.active >= time,
            // The file holds two windows and the next file one. A large head must not leave the events no room.
            Some(Keep::Bytes(bytes)) => length + MARGIN_BYTES >= bytes / 3 && length >= 2 * self.window.head_bytes,
        };
        let is_due = self.keep.is_some() && self.window.next_due_at.is_some_and(|due| length >= due);
        (is_full || is_due) && !self.is_cut && self.window.failed.is_none_or(|failed| failed.elapsed() >= RETRY)
    }

    /// Puts the next file in the file's place and begins another, with the definitions up to `definitions_end`.
    pub fn trim(&mut self, definitions_end: usize, carry: &Carry) {
        match self.promote().and_then(|()| self.begin_next(definitions_end, carry)) {
            Ok(head_bytes) => self.begin_window(head_bytes, None),
            Err(error) => self.fail(&error),
        }
    }

    /// Whether to [`restart`](Self::restart) after this error of [`append`](Self::append).
    pub fn can_restart(&self, error: &io::Error) -> bool {
        is_out_of_room(error)
            && (self.file.has_events || self.is_cut)
            && self.restart_failed.is_none_or(|failed| failed.elapsed() >= RETRY)
    }

    /// Trims every event so far, for a file that has no room to grow and no next file. Returns whether that worked.
    pub fn restart(&mut self, definitions_end: usize, carry: &Carry) -> bool {
        let room = self.file.length();
        let mut begun = self.begin_next(definitions_end, carry);
        if begun.as_ref().is_err_and(is_out_of_room) {
            self.drop_next();
            begun = self.file.cut_to_start().and_then(|()| {
                self.is_cut = true;
                self.begin_next(definitions_end, carry)
            });
        }
        let done = begun.and_then(|head_bytes| self.promote().map(|()| head_bytes));
        match &done {
            Ok(head_bytes) => {
                warn(SHORT_OF_ROOM);
                self.is_cut = false;
                self.begin_window(*head_bytes, Some(room / 3));
            }
            Err(error) => self.fail(error),
        }
        self.restart_failed = done.is_err().then(Instant::now);
        done.is_ok()
    }

    fn begin_window(&mut self, head_bytes: u64, next_due_at: Option<u64>) {
        self.window = Window { head_bytes, next_due_at, last_events: self.window.last_events, ..Window::default() };
    }

    /// A folder that is renamed takes the recording with it, and leaves its old name to others.
    fn follow_folder(&mut self) {
        if let Some(moved) = self.next.as_ref().unwrap_or(&self.file).moved_to() {
            for file in self.next.iter_mut().chain([&mut self.file]) {
                file.path = moved.with_file_name(file.path.file_name().unwrap_or_default());
            }
        }
    }

    /// Puts the next file, if there is one, in the file's place.
    fn promote(&mut self) -> io::Result<()> {
        self.follow_folder();
        let Some(next) = &mut self.next else { return Ok(()) };
        next.publish();
        if !next.is_at_its_path() {
            return Err(io::Error::other("its next file was moved or deleted"));
        }
        let is_vacant = || fs::symlink_metadata(&self.file.path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        if !self.file.is_at_its_path() && !is_vacant() {
            return Err(io::Error::other("another file has taken its name"));
        }
        fs::rename(&next.path, &self.file.path)?;
        next.path = self.file.path.clone();
        self.next.take().into_iter().for_each(|next| std::mem::replace(&mut self.file, next).close());
        Ok(())
    }

    fn begin_next(&mut self, definitions_end: usize, carry: &Carry) -> io::Result<u64> {
        self.follow_folder();
        if !self.file.is_at_its_path() {
            return Err(io::Error::other("it was renamed or deleted"));
        }
        // The name is ours, since the file's is. Whatever is there has no trace to replace, and a link is not followed.
        let path = next_path(&self.file.path);
        let _ = fs::remove_file(&path);
        let next = TraceFile::begin(os::file::create_private(&path)?, path, self.unwritten, &self.start)?;
        let next = self.next.insert(next);
        self.note.iter().try_for_each(|note| next.append(block::DEFINITIONS, 0, note))?;
        let mut written = definitions::forget(Nanos(carry.since), definitions_end);
        while written < definitions_end {
            let stretch = definitions::log_from(written, DEFINITION_BYTES_PER_BLOCK.min(definitions_end - written));
            // A later recording has taken the log over.
            if stretch.is_empty() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            written += stretch.len();
            next.append(block::DEFINITIONS, 0, &Definitions::payload(&stretch, written as u64))?;
        }
        next.append(block::CARRY, 0, &carry.encode_to_vec())?;
        self.status.iter().try_for_each(|status| next.append(block::STATUS, 0, status))?;
        if matches!(self.keep, Some(Keep::Bytes(bytes)) if 2 * next.length() + MARGIN_BYTES > bytes / 3) {
            warn("names and live allocations alone are too large for the size that --keep asks for, so it is exceeded");
        }
        Ok(next.length())
    }

    /// The file goes on growing, and trimming is tried again.
    fn fail(&mut self, error: &io::Error) {
        self.drop_next();
        self.window.failed = Some(Instant::now());
        warn(&format!("the trace could not always be trimmed, so it grew past what --keep asks for: {error}"));
    }

    fn drop_next(&mut self) {
        self.next.take().into_iter().for_each(TraceFile::delete);
    }

    /// The recording is ending, and no file is to be left but the trace.
    pub fn stop_trimming(&mut self) {
        self.keep = None;
        self.follow_folder();
        if self.next.is_some() && !self.file.is_at_its_path() {
            let _ = self.promote();
        }
        self.drop_next();
    }

    pub fn close(self) {
        self.file.close();
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

fn warn(warning: &str) {
    definitions::define(Defined::Note(warning.into()));
}
