//! Copies one process's file and ring into a file that needs neither, and the block that ends such a copy.

use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use super::block::{self, Block, Blocks};
use super::meta::Start;
use super::reader::{self, still};
use super::recover::Progress;
use super::status::{self, Status};

/// A process whose ring is out of sight counts as running if its heartbeat is no older, by the two hosts' clocks.
const FRESH_NS: i128 = 30_000_000_000;

/// The last block of a snapshot. The tags are part of the format.
#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    /// When it was taken, in nanoseconds since 1970 on the host that took it.
    #[prost(uint64, tag = "1")]
    pub taken_at: u64,
    /// The process held its ring, though it may have been frozen, or else its heartbeat was fresh.
    #[prost(bool, tag = "2")]
    pub running: bool,
    #[prost(message, optional, tag = "3")]
    pub seen: Option<Seen>,
}

/// What only the host and the moment could tell of the process, so that a hang can be judged later and elsewhere.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Seen {
    /// From 1: running, paused, alive and not writing, frozen, frozen or dead, dead, exited.
    #[prost(uint32, tag = "1")]
    pub condition: u32,
    /// The signal that killed it.
    #[prost(int32, optional, tag = "2")]
    pub signal: Option<i32>,
    /// For how long it had not been heard from.
    #[prost(uint64, tag = "3")]
    pub silent_ns: u64,
}

/// Writes the copy, and returns its last block. The process's own last status stays, and the ring's comes after it.
pub fn copy(path: &Path, seen: Option<Seen>, out: impl Write) -> io::Result<Snapshot> {
    let still::Still { start, ring, mut bytes } = still::take(path)?;
    let taken_at = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
    let mut copy = Copy { out, start, progress: Progress::default(), status: Vec::new(), earlier: None };
    copy.out.write_all(&block::file_header_with(reader::read_header(&mut bytes)?))?;
    // A block that was being written is left out. The ring has it, where there is one.
    copy.add_all(Blocks::new(bytes))?;
    if let Some(ring) = &ring {
        copy.add_all(Blocks::new(&ring.blocks(&copy.progress)[..]))?;
    }
    if let Some(earlier) = copy.earlier {
        return Ok(earlier);
    }
    let is_fresh = |status: Status| {
        let beat = status.wall_offset_ns.map(|offset| i128::from(status.at) + i128::from(offset));
        status.state == status::RUNNING && beat.is_some_and(|beat| i128::from(taken_at) - beat < FRESH_NS)
    };
    let running = ring.map_or_else(|| Status::decode(&copy.status[..]).is_ok_and(is_fresh), |ring| ring.alive);
    let snapshot = Snapshot { taken_at, running, seen };
    let (place, payload) = (copy.progress.next, &snapshot.encode_to_vec());
    copy.add(&Block { kind: block::SNAPSHOT, place, payload, skipped: 0 })?;
    Ok(snapshot)
}

struct Copy<W> {
    out: W,
    start: Option<Start>,
    progress: Progress,
    /// The payload of the latest status.
    status: Vec<u8>,
    /// The original is a snapshot itself.
    earlier: Option<Snapshot>,
}

impl<W: Write> Copy<W> {
    fn add_all(&mut self, mut blocks: Blocks<impl io::Read>) -> io::Result<()> {
        while let Some(block) = blocks.next()? {
            self.add(&block)?;
        }
        Ok(())
    }

    /// Blocks keep their places, so a reader of the copy still counts those that damage took.
    fn add(&mut self, block: &Block) -> io::Result<()> {
        self.progress.advance(block);
        let mut replaced = None;
        match block.kind {
            block::START => {
                replaced = self.start.take().map(|start| Start { ring_path: Vec::new(), ..start }.encode_to_vec())
            }
            block::STATUS => self.status = block.payload.to_vec(),
            block::SNAPSHOT => self.earlier = Snapshot::decode(block.payload).ok(),
            _ => {}
        }
        let (mut bytes, mut place) = (Vec::new(), block.place);
        place.append(&mut bytes, block.kind, 0, replaced.as_deref().unwrap_or(block.payload));
        self.out.write_all(&bytes)
    }
}
