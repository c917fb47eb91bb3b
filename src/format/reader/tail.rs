//! Reads who a process is and what it was last doing from the two ends of its file, however long the file is.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use prost::Message;

use crate::event::{Event, NameId, What};
use crate::format::batch::Packed;
use crate::format::block::{self, Block, Blocks, FILE_HEADER_BYTES};
use crate::format::meta::{Defined, Definitions, Start};
use crate::format::record::{self, Decoded, OwnIds};
use crate::format::recover::{Progress, RingCopy};
use crate::format::status::{Status, Words};

/// How much of the end is searched, in turn. The last is more than a second of events and a whole ring.
const WINDOWS: [u64; 5] = [32 << 10, 256 << 10, 2 << 20, 16 << 20, 64 << 20];
/// How much of the beginning is searched for names that the status does not carry.
const NAMES_WITHIN: u64 = 32 << 20;
/// A first block is no longer than this.
const START_WITHIN: [u64; 2] = [8 << 10, 1 << 20];

/// The two ends of one trace file. Its records keep the process's own ids.
pub struct Tail {
    pub path: PathBuf,
    pub start: Start,
    /// The last status that the process wrote itself, or None if it has written none.
    pub status: Option<Status>,
    /// A later one that was made from the ring, and so has only the first four fields.
    pub from_ring: Option<Status>,
    /// The calls that returned after `status`, by their end. Empty until [`Tail::catch_up`].
    pub later_calls: Vec<Event>,
    names: HashMap<u32, String>,
    /// It stays the same file if another is renamed over it.
    file: File,
    /// Where the search began that found `status`.
    searched_from: u64,
}

impl Tail {
    /// A half-written or damaged end is no error: the last whole status counts.
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = crate::os::file::open_plain(&std::fs::canonicalize(path)?, false)?;
        let mut start = None;
        for limit in START_WITHIN {
            if start.is_none() {
                start = super::read_start(part(&file, 0, limit)?)?;
            }
        }
        let start = start.ok_or(io::Error::new(io::ErrorKind::InvalidData, "its first block is cut off or damaged"))?;
        let (path, names, later_calls) = (path.into(), HashMap::new(), Vec::new());
        let mut tail = Self { path, start, status: None, from_ring: None, later_calls, names, file, searched_from: 0 };
        for window in WINDOWS {
            // Asked each time, since the file may have been cut back.
            let from = tail.file.metadata()?.len().saturating_sub(window).max(FILE_HEADER_BYTES as u64);
            (tail.searched_from, tail.from_ring) = (from, None);
            tail.read_end(window, &mut |_| {})?;
            if tail.status.is_some() || from == FILE_HEADER_BYTES as u64 {
                break;
            }
        }
        Ok(tail)
    }

    /// The latest status of either kind, for its state and its open calls.
    pub fn latest(&self) -> Option<&Status> {
        self.from_ring.as_ref().or(self.status.as_ref())
    }

    /// The call in one of a status's records.
    pub fn call(record: &Words) -> Option<Event> {
        call_in(&record.words)
    }

    /// The text of a name that a status or a later call refers to.
    pub fn name(&self, id: NameId) -> &str {
        self.names.get(&id.0).map_or(if id == NameId::NONE { "" } else { "(name lost)" }, String::as_str)
    }

    /// Adds what a process did after its last status, from the file and from the ring. It copies the whole ring and
    /// may read far into the file for names, so it is for a process that no longer writes.
    pub fn catch_up(&mut self) -> io::Result<()> {
        let ring = RingCopy::find(&self.path, &self.start);
        let (mut progress, mut calls, mut names) = (Progress::default(), Vec::new(), HashMap::new());
        let known_until = self.status.as_ref().map_or(0, |status| status.at);
        let mut see = |block: &Block| {
            names.extend(names_in(block));
            if let Some(batch) = Packed::open(block.payload).filter(|_| block.kind == block::EVENTS) {
                batch.for_each(|words| calls.extend(call_in(words).filter(|call| call.end.0 > known_until)));
            }
        };
        self.read_end(WINDOWS[WINDOWS.len() - 1], &mut |block| {
            progress.advance(block);
            see(block);
        })?;
        let rest = ring.map_or(Vec::new(), |ring| ring.blocks(&progress));
        let mut blocks = Blocks::new(&rest[..]);
        while let Some(block) = blocks.next()? {
            see(&block);
            if block.kind == block::STATUS {
                self.from_ring = Status::decode(block.payload).ok();
            }
        }
        calls.retain(|call| self.status.as_ref().is_none_or(|status| call.end.0 > status.at));
        calls.sort_by_key(|call| call.end);
        self.names.extend(names);
        self.later_calls = calls;
        self.find_names()
    }

    fn read_end(&mut self, limit: u64, see: &mut impl FnMut(&Block)) -> io::Result<()> {
        let mut blocks = Blocks::new(part(&self.file, self.searched_from, limit)?);
        // Decoding only the last saves most of the time.
        let mut payloads = Vec::new();
        while let Some(block) = blocks.next()? {
            see(&block);
            if block.kind == block::STATUS {
                payloads.push(block.payload.to_vec());
            }
        }
        self.from_ring = None;
        for status in payloads.iter().rev().filter_map(|payload| Status::decode(&payload[..]).ok()) {
            if status.totals.is_some() {
                self.names.extend(status.names.iter().map(|name| (name.id, name.text.clone())));
                self.status = Some(status);
                break;
            }
            self.from_ring.get_or_insert(status);
        }
        Ok(())
    }

    fn find_names(&mut self) -> io::Result<()> {
        let open = self.from_ring.iter().flat_map(|status| &status.open_calls).filter_map(Self::call);
        let mut wanted = BTreeSet::new();
        for event in open.chain(self.later_calls.iter().copied()) {
            if let What::Call(call) = event.what {
                wanted.insert(call.api.0);
                if let crate::event::Op::Launch(kernel) = call.op {
                    wanted.insert(kernel.name.0);
                }
            }
        }
        wanted.retain(|id| *id != 0 && !self.names.contains_key(id));
        let mut blocks = Blocks::new(part(&self.file, FILE_HEADER_BYTES as u64, NAMES_WITHIN)?);
        while !wanted.is_empty()
            && let Some(block) = blocks.next()?
        {
            self.names.extend(names_in(&block).filter(|(id, _)| wanted.remove(id)));
        }
        Ok(())
    }
}

fn part(mut file: &File, from: u64, limit: u64) -> io::Result<impl Read> {
    file.seek(SeekFrom::Start(from))?;
    Ok(file.take(limit))
}

fn call_in(words: &[u64]) -> Option<Event> {
    match record::decode(words, &mut OwnIds) {
        Decoded::Event(event @ Event { what: What::Call(_), .. }) => Some(event),
        _ => None,
    }
}

fn names_in(block: &Block) -> impl Iterator<Item = (u32, String)> + use<> {
    let read = (block.kind == block::DEFINITIONS).then(|| Definitions::decode(block.payload).ok()).flatten();
    read.into_iter().flat_map(|read| read.list).filter_map(|definition| match definition.defined {
        Some(Defined::Name(name)) => Some((name.id, name.text)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::*;
    use crate::format::batch::Batch;
    use crate::format::block::Place;
    use crate::format::meta::{Definition, Name};
    use crate::format::record::Record;
    use crate::format::status::{RECOVERED, Totals};

    struct Trace(Vec<u8>, Place);

    impl Trace {
        fn new() -> Self {
            let mut trace = Self(block::file_header(), Place::default());
            let start = Start { identity: Identity { pid: 7, ..Identity::default() }, ..Start::default() };
            trace.add(block::START, &start.encode_to_vec());
            trace
        }

        fn add(&mut self, kind: u32, payload: &[u8]) -> usize {
            self.1.append(&mut self.0, kind, 0, payload);
            self.0.len()
        }

        fn status(&mut self, at: u64) -> usize {
            self.add(
                block::STATUS,
                &Status { at, totals: Some(Totals::default()), ..Status::default() }.encode_to_vec(),
            )
        }

        fn read(&self, length: usize) -> io::Result<Tail> {
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(file.path(), &self.0[..length])?;
            Tail::read(file.path())
        }
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_last_whole_status() {
        let mut trace = Trace::new();
        let started = trace.0.len();
        let ends = [1, 2, 3].map(|at| (trace.add(block::EVENTS, &[0xf7; 20]), trace.status(at)).1);
        for length in 0..=trace.0.len() {
            let whole = ends.iter().filter(|&&end| end <= length).count() as u64;
            let read = trace.read(length).ok().map(|tail| tail.status.map_or(0, |status| status.at));
            assert_eq!(read, (length >= started).then_some(whole), "cut at {length}");
        }
    }

    #[test]
    fn calls_after_the_last_full_status_get_their_names_from_the_beginning() {
        let mut trace = Trace::new();
        let list = vec![Definition { defined: Some(Defined::Name(Name { id: 5, text: "cuMemsetD8".into() })) }];
        trace.add(block::DEFINITIONS, &Definitions { list, end: 0 }.encode_to_vec());
        trace.add(99, &vec![0; 400 << 10]);
        trace.status(100);
        let mut batch = Batch::default();
        for at in [Nanos(90), Nanos(110)] {
            let (stream, correlation, op) = (Stream(1), Correlation(at.0), Op::Fill { bytes: 1 });
            let (api, device) = (NameId(5), None);
            let call = Call { api, device, stream, correlation, status: 0, captured: false, continues: false, op };
            batch
                .push(&Record::of(&Event { thread: Thread(1), begin: at, end: at, what: What::Call(call) }).to_words());
        }
        trace.add(block::EVENTS, &batch.finish());
        trace.add(99, &vec![0; 100 << 10]);
        let end = trace.add(block::STATUS, &Status { at: 120, state: RECOVERED, ..Status::default() }.encode_to_vec());

        let mut tail = trace.read(end).unwrap();
        assert_eq!((tail.status.as_ref().unwrap().at, tail.latest().unwrap().state), (100, RECOVERED));
        tail.catch_up().unwrap();
        assert_eq!(tail.later_calls.iter().map(|call| call.end.0).collect::<Vec<_>>(), [110]);
        assert_eq!((tail.name(NameId(5)), tail.latest().unwrap().at), ("cuMemsetD8", 120));
    }
}
