//! Reads what a trace file opens with: its header and its first block.

use std::io::{self, Read};

use prost::Message;

use super::block::{self, Blocks, FILE_HEADER_BYTES};
use super::meta::Start;

/// Whether a file that starts with these bytes is one of ours.
pub fn is_trace(first_bytes: &[u8]) -> bool {
    first_bytes.starts_with(block::MAGIC)
}

/// The first block of a trace file, if it is intact.
pub fn read_start(mut source: impl Read) -> io::Result<Option<Start>> {
    read_header(&mut source)?;
    let mut blocks = Blocks::new(source);
    Ok(blocks.next()?.filter(|first| first.kind == block::START).and_then(|first| Start::decode(first.payload).ok()))
}

/// Checks the file's header, and returns its count of events that could not be written.
pub fn read_header(source: &mut impl Read) -> io::Result<u64> {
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
