//! Turns what a ring still holds into the blocks that its writer would have written.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use prost::Message;

use super::batch::{Batch, Packed};
use super::block::{self, Block, Place};
use super::carry::Carry;
use super::meta::{Definitions, Start};
use super::ring::Ring;
use super::status;
use crate::os;

/// No ring that we make is larger.
const MAX_RING_BYTES: u64 = 1 << 30;
const STRETCHES_PER_BLOCK: usize = 64;

/// How far a trace file has got, as learnt from its blocks.
#[derive(Debug, Default)]
pub struct Progress {
    pub next: Place,
    positions: HashMap<u64, u64>,
    definitions_end: u64,
}

impl Progress {
    /// Whether the block's place is taken, as in files that were joined or a block that was copied twice.
    pub fn has_passed(&self, block: &Block) -> bool {
        block.place.sequence < self.next.sequence
    }

    /// Never goes back, or a reader would skip the ring's blocks as repeats.
    pub fn advance(&mut self, block: &Block) {
        if self.has_passed(block) {
            return;
        }
        let mut events = 0;
        match block.kind {
            block::EVENTS => {
                if let Some(batch) = Packed::open(block.payload) {
                    events = batch.records;
                    self.positions.extend(batch.positions);
                }
            }
            block::DEFINITIONS => {
                self.definitions_end = Definitions::decode(block.payload).map_or(self.definitions_end, |read| read.end);
            }
            block::CARRY => self.positions.extend(Carry::decode(block.payload).unwrap_or_default().positions),
            _ => {}
        }
        let Place { sequence, events_before } = block.place;
        self.next = Place { sequence: sequence.wrapping_add(1), events_before: events_before.wrapping_add(events) };
    }
}

/// A copy of a process's ring. Take it before reading the file: what leaves the ring meanwhile is then in the file.
pub struct RingCopy {
    pub path: PathBuf,
    /// The process still has the ring mapped.
    pub alive: bool,
    words: Vec<AtomicU64>,
    token: u64,
}

impl RingCopy {
    /// Looks where the process made its ring, and beside the trace in case both were moved.
    pub fn find(trace: &Path, start: &Start) -> Option<Self> {
        let made = Path::new(OsStr::from_bytes(&start.ring_path));
        let beside = trace.with_file_name(made.file_name()?);
        [made.to_owned(), beside].into_iter().find_map(|path| Self::take(path, start.ring_token).ok().flatten())
    }

    fn take(path: PathBuf, token: u64) -> io::Result<Option<Self>> {
        let file = os::file::open_plain(&path, false)?;
        let length = file.metadata()?.len();
        if length > MAX_RING_BYTES || path.extension() != Some(OsStr::new(super::RING_EXTENSION)) {
            return Ok(None);
        }
        let alive = !os::file::try_lock(&file, false);
        let whole =
            || Ok::<Vec<_>, io::Error>(read_words(&file, length as usize / 8)?.into_iter().map(Into::into).collect());
        let mut words = whole()?;
        let Some(control) = Ring::open(&words, token).map(|ring| ring.control_words()) else { return Ok(None) };
        if alive {
            let before = read_words(&file, control)?;
            words = whole()?;
            let after = read_words(&file, control)?;
            let Some(ring) = Ring::open(&words, token).filter(|ring| ring.control_words() == control) else {
                return Ok(None);
            };
            ring.settle(&before, &after);
        }
        Ok(Some(Self { path, alive, words, token }))
    }

    /// The blocks that continue a file which has got as far as `progress`.
    pub fn blocks(&self, progress: &Progress) -> Vec<u8> {
        let (mut out, mut place) = (Vec::new(), progress.next);
        let Some(ring) = Ring::open(&self.words, self.token) else { return out };
        let (definitions, end) = ring.pending_definitions(progress.definitions_end);
        if !definitions.is_empty() {
            place.append(&mut out, block::DEFINITIONS, 0, &Definitions::payload(&definitions, end));
        }
        let mut calibration = ring.calibration();
        let in_file = |lane| progress.positions.get(&(lane as u64)).copied().unwrap_or(0);
        ring.close_overtaken_calls(in_file);
        let pending = ring.pending(in_file);
        for stretches in pending.chunks(STRETCHES_PER_BLOCK) {
            let mut batch = Batch::default();
            stretches.iter().for_each(|stretch| batch.add(stretch, &mut calibration, |_| {}));
            place.append(&mut out, block::EVENTS, batch.records(), &batch.finish());
        }
        let (at, state) = match self.alive {
            true => (os::clock::now().0, status::RUNNING),
            false => (calibration.ends()[1].nanos, status::RECOVERED),
        };
        place.append(&mut out, block::STATUS, 0, &ring.status(at, state, &mut calibration).encode_to_vec());
        out
    }
}

fn read_words(file: &File, count: usize) -> io::Result<Vec<u64>> {
    let (mut words, mut piece) = (Vec::with_capacity(count), vec![0; 256 << 10]);
    while words.len() < count {
        let bytes = &mut piece[..((count - words.len()) * 8).min(256 << 10)];
        file.read_exact_at(bytes, words.len() as u64 * 8)?;
        words.extend(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
    }
    Ok(words)
}
