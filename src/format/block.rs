//! The trace file: a header, then checksummed blocks. Numbers are little-endian.
//!
//! ```text
//! file    magic "GPUTAP\r\n" (8 bytes) | version (4) | 0 (4) | events that could not be written (8) | block ...
//! block   marker (4) | kind (4) | sequence (8) | events in earlier blocks (8) | payload's length (4)
//!         | payload's CRC-32 (4) | CRC-32 of all before it (4) | payload
//! ```
//!
//! The count in the header is overwritten in place, which still works on a full disk. The marker lets a reader find the
//! next block after damage, and the two counters tell it how much it missed. Readers skip kinds that they do not know.

pub const MAGIC: &[u8; 8] = b"GPUTAP\r\n";
pub const VERSION: u32 = 1;
pub const UNWRITTEN_AT: u64 = 16;
pub const FILE_HEADER_BYTES: usize = 24;

const MARKER: &[u8; 4] = b"\xf7GT\xb1";
const BLOCK_HEADER_BYTES: usize = 36;
/// A longer payload is damage.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;

/// The payload is a [`meta::Start`](super::meta::Start).
pub const START: u32 = 1;
/// The payload is a [`meta::Definitions`](super::meta::Definitions).
pub const DEFINITIONS: u32 = 2;
/// The payload is a [`batch`](super::batch).
pub const EVENTS: u32 = 3;
/// The payload is a [`Status`](super::status::Status).
pub const STATUS: u32 = 4;
/// The payload is a `Carry`, in `carry.rs`.
pub const CARRY: u32 = 5;
/// The payload is a `Snapshot`, in `snapshot.rs`.
pub const SNAPSHOT: u32 = 6;

#[cfg(test)]
pub fn file_header() -> Vec<u8> {
    file_header_with(0)
}

pub fn file_header_with(unwritten: u64) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4], &unwritten.to_le_bytes()].concat()
}

/// Where the next block stands in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub sequence: u64,
    pub events_before: u64,
}

impl Place {
    /// Appends a block that holds `events` events to `out`, and moves past it.
    pub fn append(&mut self, out: &mut Vec<u8>, kind: u32, events: u64, payload: &[u8]) {
        let start = out.len();
        out.extend(MARKER);
        out.extend(kind.to_le_bytes());
        out.extend(self.sequence.to_le_bytes());
        out.extend(self.events_before.to_le_bytes());
        out.extend((payload.len() as u32).to_le_bytes());
        out.extend(crc32fast::hash(payload).to_le_bytes());
        out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
        out.extend(payload);
        *self =
            Place { sequence: self.sequence.wrapping_add(1), events_before: self.events_before.wrapping_add(events) };
    }
}

pub use reading::{Block, Blocks};

mod reading {
    use std::io::{self, Read};

    use super::*;

    const READ_BYTES: usize = 256 << 10;
    /// Every size of page is a multiple of it.
    const PAGE_BYTES: u64 = 4096;

    pub struct Block<'a> {
        pub kind: u32,
        pub place: Place,
        pub payload: &'a [u8],
        /// The damaged bytes between the previous block and this one.
        pub skipped: u64,
    }

    /// The intact blocks of a stream that starts after the file's header.
    pub struct Blocks<R> {
        source: R,
        buffer: Vec<u8>,
        at: usize,
        skipped: u64,
        /// The bytes that the source has given.
        taken: u64,
        /// The last block is followed by a true header, with only part of its payload.
        lacks_payload: bool,
    }

    impl<R: Read> Blocks<R> {
        pub fn new(source: R) -> Self {
            Self { source, buffer: Vec::new(), at: 0, skipped: 0, taken: 0, lacks_payload: false }
        }

        /// After the last block, the bytes that followed it.
        pub fn trailing_bytes(&self) -> u64 {
            self.skipped + (self.buffer.len() - self.at) as u64
        }

        /// Whether those bytes begin a block and stop between two pages, where the kernel stops the write of a thread
        /// whose process is ending.
        pub fn ends_in_a_stopped_write(&self) -> bool {
            let rest = &self.buffer[self.at..];
            let lacks_header = self.skipped == 0 && rest.iter().zip(MARKER).all(|(byte, marker)| byte == marker);
            (lacks_header || self.lacks_payload) && (FILE_HEADER_BYTES as u64 + self.taken).is_multiple_of(PAGE_BYTES)
        }

        pub fn next(&mut self) -> io::Result<Option<Block<'_>>> {
            while self.have(BLOCK_HEADER_BYTES)? {
                let header = &self.buffer[self.at..][..BLOCK_HEADER_BYTES];
                let number =
                    |at: usize, bytes: usize| header[at..at + bytes].iter().rfold(0, |n, &b| n << 8 | u64::from(b));
                let mut skip = header[1..].iter().position(|&byte| byte == MARKER[0]).map_or(header.len(), |at| at + 1);
                if header.starts_with(MARKER) && u64::from(crc32fast::hash(&header[..32])) == number(32, 4) {
                    let (kind, length, checksum) = (number(4, 4) as u32, number(24, 4) as usize, number(28, 4) as u32);
                    let place = Place { sequence: number(8, 8), events_before: number(16, 8) };
                    if length <= MAX_PAYLOAD_BYTES && self.have(BLOCK_HEADER_BYTES + length)? {
                        let start = self.at + BLOCK_HEADER_BYTES;
                        if crc32fast::hash(&self.buffer[start..start + length]) == checksum {
                            (self.at, self.lacks_payload) = (start + length, false);
                            let skipped = std::mem::take(&mut self.skipped);
                            return Ok(Some(Block { kind, place, payload: &self.buffer[start..self.at], skipped }));
                        }
                        // Searching a bad payload for blocks could cost a checksum of it for each false header inside.
                        skip = BLOCK_HEADER_BYTES + length;
                    } else if self.skipped == 0 {
                        self.lacks_payload = length <= MAX_PAYLOAD_BYTES;
                    }
                }
                self.at += skip;
                self.skipped += skip as u64;
            }
            Ok(None)
        }

        /// Whether `bytes` more can be had.
        fn have(&mut self, bytes: usize) -> io::Result<bool> {
            if self.buffer.len() - self.at < bytes {
                if self.at >= self.buffer.len() / 2 {
                    self.buffer.drain(..std::mem::take(&mut self.at));
                }
                let wanted = (self.at + bytes - self.buffer.len()).max(READ_BYTES);
                self.taken += self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? as u64;
            }
            Ok(self.buffer.len() - self.at >= bytes)
        }
    }
}
