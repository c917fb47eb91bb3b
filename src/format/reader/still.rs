//! A trace file and its ring as they were at one moment, whatever their process does to them meanwhile.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::read_start;
use crate::format::meta::Start;
use crate::format::recover::RingCopy;
use crate::format::status::MAX_REWRITTEN_BYTES;

/// The writer cuts heartbeats back seconds apart, so the second try nearly always succeeds.
const TRIES: usize = 8;

pub struct Still<R> {
    pub start: Option<Start>,
    /// Whatever had left it is in `bytes`, unless it has been trimmed away.
    pub ring: Option<RingCopy>,
    /// The file, from its header on.
    pub bytes: R,
}

pub fn take(path: &Path) -> io::Result<Still<impl Read + use<>>> {
    let mut file = File::open(path)?;
    let start = read_start(&file)?;
    let ring = start.as_ref().and_then(|start| RingCopy::find(path, start));
    // Trimming may have put another file at the path, and only that one has what left the ring since.
    if let Ok(again) = File::open(path)
        && read_start(&again).is_ok_and(|its| its == start)
    {
        file = again;
    }
    let (settled, end) = read_end(&file)?;
    file.rewind()?;
    Ok(Still { start, ring, bytes: file.take(settled).chain(io::Cursor::new(end)) })
}

/// The length of the part that the writer will not change, and the bytes after it.
fn read_end(file: &File) -> io::Result<(u64, Vec<u8>)> {
    let mut tries = 0;
    loop {
        tries += 1;
        let length = file.metadata()?.len();
        let settled = length.saturating_sub(MAX_REWRITTEN_BYTES);
        let read = || {
            let mut bytes = vec![0; (length - settled) as usize];
            file.read_exact_at(&mut bytes, settled).map(|()| bytes)
        };
        match read().and_then(|first| Ok((first == read()?, first))) {
            Ok((same, end)) if same || tries == TRIES => return Ok((settled, end)),
            Err(error) if tries == TRIES => return Err(error),
            _ => {}
        }
    }
}
