//! Reads who a process is and what it was last doing from the two ends of its file, however long the file is.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use prost::Message;

use crate::event::{Call, Communicator, Event, GraphId, NameId, Op, What};
use crate::format::batch::Packed;
use crate::format::block::{self, Block, Blocks, FILE_HEADER_BYTES};
use crate::format::meta::{Defined, Definitions, Start};
use crate::format::record::{self, Decoded, OwnIds};
use crate::format::recover::{Progress, RingCopy};
use crate::format::snapshot::Snapshot;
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
    /// The last block, if the file is a snapshot.
    pub snapshot: Option<Snapshot>,
    /// The calls that returned after `status`, by their end. Empty until [`Tail::catch_up`].
    pub later_calls: Vec<Event>,
    /// The communicators that were made or completed near the end, in order. Empty until then too.
    pub later_communicators: Vec<Communicator>,
    names: HashMap<u32, String>,
}

/// Enough of a status to tell which is the latest, which the last in the file need not be while the writer cuts back.
#[derive(Message)]
struct Beat {
    #[prost(uint64, tag = "1")]
    at: u64,
    #[prost(bytes = "vec", optional, tag = "6")]
    totals: Option<Vec<u8>>,
}

impl Tail {
    /// A half-written or damaged end is no error: the last whole status counts. No file stays open.
    pub fn read(path: &Path) -> io::Result<Self> {
        Ok(Self::read_from(&open(path)?, path)?.0)
    }

    /// Also returns where the search began that found the status.
    fn read_from(file: &File, path: &Path) -> io::Result<(Self, u64)> {
        let mut start = None;
        for limit in START_WITHIN {
            if start.is_none() {
                start = super::read_start(part(file, 0, limit)?)?;
            }
        }
        let start = start.ok_or(io::Error::new(io::ErrorKind::InvalidData, "its first block is cut off or damaged"))?;
        let (status, from_ring, snapshot, later_calls, later_communicators, names) = Default::default();
        let (mut tail, mut from) = (
            Self { path: path.into(), start, status, from_ring, snapshot, later_calls, later_communicators, names },
            0,
        );
        for window in WINDOWS {
            // Asked each time, since the file may have been cut back.
            from = file.metadata()?.len().saturating_sub(window).max(FILE_HEADER_BYTES as u64);
            tail.read_end(part(file, from, window)?)?;
            if tail.status.is_some() || from == FILE_HEADER_BYTES as u64 {
                break;
            }
        }
        Ok((tail, from))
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
        let file = open(&self.path)?;
        let (mut tail, from) = Self::read_from(&file, &self.path)?;
        let (mut progress, known_until) = (Progress::default(), tail.status.as_ref().map_or(0, |status| status.at));
        let mut see = |block: &Block| {
            for defined in definitions_in(block) {
                match defined {
                    Defined::Communicator(one) => tail.later_communicators.push(one),
                    other => tail.names.extend(name_in(other)),
                }
            }
            if let Some(batch) = (block.kind == block::EVENTS).then(|| Packed::open(block.payload)).flatten() {
                batch.for_each(|words| tail.later_calls.extend(call_in(words).filter(|call| call.end.0 > known_until)));
            }
        };
        let mut blocks = Blocks::new(part(&file, from, WINDOWS[WINDOWS.len() - 1])?);
        while let Some(block) = blocks.next()? {
            if !progress.has_passed(&block) {
                see(&block);
            }
            progress.advance(&block);
        }
        let rest = ring.map_or(Vec::new(), |ring| ring.blocks(&progress));
        let mut blocks = Blocks::new(&rest[..]);
        while let Some(block) = blocks.next()? {
            see(&block);
            if block.kind == block::STATUS {
                tail.from_ring = Status::decode(block.payload).ok();
            }
        }
        tail.later_calls.sort_by_key(|call| call.end);
        *self = tail;
        let open = self.from_ring.iter().flat_map(|status| &status.open_calls).filter_map(Self::call);
        let names = open.chain(self.later_calls.iter().copied()).flat_map(|event| match event.what {
            What::Call(Call { api, op: Op::Launch(kernel), .. }) => [api, kernel.name],
            What::Call(call) => [call.api; 2],
            _ => [NameId::NONE; 2],
        });
        self.find_names(names.collect())
    }

    /// The kernels of a graph, each once, with their names made known to [`Tail::name`].
    pub fn kernels_of(&mut self, graph: GraphId) -> io::Result<Vec<NameId>> {
        let mut kernels = Vec::new();
        self.search_definitions(|defined| match defined {
            Defined::Graph(found) if found.id == graph.0 => (kernels = found.kernels, true).1,
            _ => false,
        })?;
        let mut seen = BTreeSet::new();
        let kernels = kernels.into_iter().map(NameId).filter(|&name| seen.insert(name)).collect();
        self.find_names(seen).map(|()| kernels)
    }

    fn read_end(&mut self, end: impl Read) -> io::Result<()> {
        let (mut blocks, mut latest, mut payload) = (Blocks::new(end), 0, None);
        while let Some(block) = blocks.next()? {
            match block.kind {
                block::STATUS => match Beat::decode(block.payload) {
                    Ok(Beat { totals: None, .. }) => self.from_ring = Status::decode(block.payload).ok(),
                    Ok(Beat { at, .. }) if at >= latest => {
                        (latest, payload, self.from_ring) = (at, Some(block.payload.to_vec()), None);
                    }
                    _ => {}
                },
                block::SNAPSHOT => self.snapshot = Snapshot::decode(block.payload).ok(),
                _ => {}
            }
        }
        self.status = payload.and_then(|payload| Status::decode(&payload[..]).ok());
        self.names =
            self.status.iter().flat_map(|status| &status.names).map(|name| (name.id, name.text.clone())).collect();
        Ok(())
    }

    fn find_names(&mut self, mut wanted: BTreeSet<NameId>) -> io::Result<()> {
        wanted.retain(|id| *id != NameId::NONE && !self.names.contains_key(&id.0));
        let mut found = Vec::new();
        if !wanted.is_empty() {
            self.search_definitions(|defined| {
                found.extend(name_in(defined).filter(|(id, _)| wanted.remove(&NameId(*id))));
                wanted.is_empty()
            })?;
        }
        self.names.extend(found);
        Ok(())
    }

    /// Goes through the definitions near the file's beginning until `is_done`.
    fn search_definitions(&self, mut is_done: impl FnMut(Defined) -> bool) -> io::Result<()> {
        let file = open(&self.path)?;
        let mut blocks = Blocks::new(part(&file, FILE_HEADER_BYTES as u64, NAMES_WITHIN)?);
        while blocks.next()?.is_some_and(|block| !definitions_in(&block).any(&mut is_done)) {}
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    crate::os::file::open_plain(&std::fs::canonicalize(path)?, false)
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

fn definitions_in(block: &Block) -> impl Iterator<Item = Defined> + use<> {
    let read = (block.kind == block::DEFINITIONS).then(|| Definitions::decode(block.payload).ok()).flatten();
    read.into_iter().flat_map(|read| read.list).filter_map(|definition| definition.defined)
}

fn name_in(defined: Defined) -> Option<(u32, String)> {
    if let Defined::Name(name) = defined { Some((name.id, name.text)) } else { None }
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

    struct Trace(Vec<u8>, Place, tempfile::NamedTempFile);

    impl Trace {
        fn new() -> Self {
            let mut trace = Self(block::file_header(), Place::default(), tempfile::NamedTempFile::new().unwrap());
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
            std::fs::write(&self.2, &self.0[..length])?;
            Tail::read(self.2.path())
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
    fn an_older_heartbeat_that_is_yet_to_be_cut_off_does_not_count() {
        let mut trace = Trace::new();
        let end = [9, 2, 3].map(|at| trace.status(at))[2];
        assert_eq!(trace.read(end).unwrap().status.unwrap().at, 9);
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
