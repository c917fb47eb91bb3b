//! Reads one process's trace file, with whatever its ring still holds, as a stream of events.

mod assemble;
mod edge;
pub mod life;
mod pauses;
pub mod still;
pub mod tail;
mod window;

use std::io::{self, Read};
use std::path::Path;

use self::assemble::Assembler;
use super::block::Blocks;
pub use super::opening::{is_trace, read_header, read_start};
use super::recover::RingCopy;
use crate::event::{Ending, Event, Process};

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
        // A call that comes during the exit returns once it is written, so this block's calls never returned.
        None if assembler.process.ending == Ending::Finished && blocks.ends_in_a_stopped_write() => {}
        None if trailing_bytes > 0 => {
            assembler.process.ending = Ending::CutOff;
            assembler.warn(format!("the file's last {trailing_bytes} bytes are cut off or damaged, and were not read"));
        }
        None => {}
    }
    Ok(assembler.finish(unwritten, visit))
}
