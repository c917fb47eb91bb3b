//! Reads one process's trace file, with whatever its ring still holds, as a stream of events.

mod assemble;
pub mod life;
mod pauses;
pub mod still;
pub mod tail;
mod window;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use prost::Message;

use self::assemble::Assembler;
use super::block::{self, Blocks, FILE_HEADER_BYTES};
use super::meta::Start;
use super::recover::{Progress, RingCopy};
use crate::event::{Ending, Event, Process};
use crate::os;

/// Whether a file that starts with these bytes is one of ours.
pub fn is_trace(first_bytes: &[u8]) -> bool {
    first_bytes.starts_with(block::MAGIC)
}

/// Gives `visit` every event, and returns all else that is known of the process. Damage is no error: the intact
/// blocks are read, and the process's warnings say what is missing.
pub fn read(path: &Path, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
    let still = still::take(path)?;
    assemble(still.bytes, still.ring, &mut visit)
}

/// As [`read`], for a trace that is no plain file, such as a gzipped one. No ring is looked for.
pub fn read_stream(source: impl Read, mut visit: impl FnMut(&Event, &Process)) -> io::Result<Process> {
    assemble(source, None, &mut visit)
}

fn assemble(
    mut source: impl Read,
    ring: Option<RingCopy>,
    visit: &mut impl FnMut(&Event, &Process),
) -> io::Result<Process> {
    let unwritten = read_header(&mut source)?;
    let mut assembler = Assembler::default();
    let mut blocks = Blocks::new(source);
    while let Some(block) = blocks.next()? {
        assembler.add(&block, visit);
    }
    let trailing_bytes = blocks.trailing_bytes();
    match ring {
        // A write that was under way is no damage, since the ring still has all of it.
        Some(ring) => {
            let rest = ring.blocks(&assembler.progress);
            let mut blocks = Blocks::new(&rest[..]);
            while let Some(block) = blocks.next()? {
                assembler.add(&block, visit);
            }
            if ring.alive {
                assembler.process.ending = Ending::Running;
            }
        }
        None if trailing_bytes > 0 => {
            assembler.process.ending = Ending::CutOff;
            assembler.warn(format!("the file's last {trailing_bytes} bytes are cut off or damaged, and were not read"));
        }
        None => {}
    }
    Ok(assembler.finish(unwritten, visit))
}

/// Appends a dead process's ring to its file and deletes the ring, so that the file stands alone.
/// Returns false if the process is alive and still has its ring.
pub fn fold_ring(path: &Path) -> io::Result<bool> {
    let mut file = os::file::open_plain(path, true)?;
    // Another `gputap` is at it.
    if !os::file::try_lock(&file, true) {
        return Ok(true);
    }
    let Some(ring) = find_ring(path, &mut file)? else { return Ok(true) };
    if ring.alive {
        return Ok(false);
    }
    file.seek(SeekFrom::Start(FILE_HEADER_BYTES as u64))?;
    let (mut progress, mut blocks) = (Progress::default(), Blocks::new(&file));
    while let Some(block) = blocks.next()? {
        progress.advance(&block);
    }
    let intact = file.metadata()?.len().saturating_sub(blocks.trailing_bytes());
    file.set_len(intact)?;
    os::thread::without_write_signals(|| file.write_all_at(&ring.blocks(&progress), intact))?;
    std::fs::remove_file(&ring.path)?;
    Ok(true)
}

/// The first block of a trace file, if it is intact.
pub fn read_start(mut source: impl Read) -> io::Result<Option<Start>> {
    read_header(&mut source)?;
    let mut blocks = Blocks::new(source);
    Ok(blocks.next()?.filter(|first| first.kind == block::START).and_then(|first| Start::decode(first.payload).ok()))
}

fn find_ring(path: &Path, file: &mut File) -> io::Result<Option<RingCopy>> {
    Ok(read_start(file)?.and_then(|start| RingCopy::find(path, &start)))
}

/// Checks the file's header, and returns its count of events that could not be written.
pub(super) fn read_header(source: &mut impl Read) -> io::Result<u64> {
    let invalid = |message: String| Err(io::Error::new(io::ErrorKind::InvalidData, message));
    let mut header = Vec::new();
    source.take(FILE_HEADER_BYTES as u64).read_to_end(&mut header)?;
    let ([_, version, unwritten], true) =
        (header.as_chunks::<8>().0.try_into().unwrap_or([[0; 8]; 3]), is_trace(&header))
    else {
        return invalid(if header.is_empty() { "it is empty" } else { "it is not a gputap trace" }.into());
    };
    match u64::from_le_bytes(version) as u32 {
        _ if header.len() < FILE_HEADER_BYTES => invalid("it is cut off inside its header".into()),
        block::VERSION => Ok(u64::from_le_bytes(unwritten)),
        version => invalid(format!(
            "it has trace format {version}, and this gputap reads format {}: install a newer gputap",
            block::VERSION
        )),
    }
}
