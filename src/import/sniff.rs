//! Tells what a file is from its first bytes, looking through gzip.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::{no_trace, too_short, xspace};
use crate::format::reader;

const HEAD_BYTES: u64 = 4096;
const GZIP: &[u8] = b"\x1f\x8b";
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// First bytes, and what a file that has them seems to be.
const OTHERS: &[(&[u8], &str)] = &[
    (b"\xff\xfe", "UTF-16 text; convert it to UTF-8"),
    (b"\xfe\xff", "UTF-16 text; convert it to UTF-8"),
    (b"{\0", "UTF-16 text; convert it to UTF-8"),
    (b"\x7fELF", "a program or a library; `gputap run -- PROGRAM` records a trace"),
    (b"#!", "a script; `gputap run -- PROGRAM` records a trace"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it first"),
    (b"\xfd7zXZ", "compressed with xz; decompress it first"),
    (b"BZh", "compressed with bzip2; decompress it first"),
    (GZIP, "gzipped twice; decompress it once"),
    (b"SQLite format 3", "an SQLite database, such as Nsight Systems exports"),
    (b"NVIDIA Tegra Profiler Report", "an Nsight Systems report"),
    (b"PAR1", "a Parquet file"),
    (b"\x89PNG", "a picture"),
    (b"%PDF", "a PDF document"),
    (b"\x80\x04", "a Python pickle, such as PyTorch's memory snapshot"),
    (b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file"),
    (b"<", "HTML or XML"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Native,
    Json,
    XSpace,
}

/// A file's bytes, decompressed and without a byte-order mark. Damaged gzip data reads as the end of the file.
pub struct Content {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read>,
    gzipped: bool,
    damage: Option<io::Error>,
}

impl Content {
    pub fn open(file: impl Read + 'static) -> io::Result<Self> {
        let mut content = Self::with_head(Box::new(file), false)?;
        if content.head.get_ref().starts_with(GZIP) {
            content = Self::with_head(Box::new(MultiGzDecoder::new(content)), true)?;
        }
        if content.head.get_ref().starts_with(UTF8_BOM) {
            content.head.get_mut().drain(..UTF8_BOM.len());
        }
        Ok(content)
    }

    fn with_head(rest: Box<dyn Read>, gzipped: bool) -> io::Result<Self> {
        let (mut content, mut head) = (Self { head: Cursor::default(), rest, gzipped, damage: None }, Vec::new());
        content.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Self { head: Cursor::new(head), ..content })
    }

    pub fn is_gzipped(&self) -> bool {
        self.gzipped
    }

    /// After the last read, a warning if the data ended early.
    pub fn damage(&self) -> Option<String> {
        self.damage.as_ref().map(|error| format!("the gzip data is cut off or damaged ({error})"))
    }

    pub fn format(&self) -> io::Result<Format> {
        let head = &self.head.get_ref()[..];
        let text = head.trim_ascii_start();
        if reader::is_trace(head) {
            return Ok(Format::Native);
        }
        if xspace::is_xspace(head) {
            return Ok(Format::XSpace);
        }
        let seems = match OTHERS.iter().find(|(start, _)| text.starts_with(start)) {
            Some((_, seems)) => seems,
            None if matches!(text.first(), Some(b'{' | b'[')) => return Ok(Format::Json),
            None if text.is_empty() && head.len() as u64 >= HEAD_BYTES - 3 => return Ok(Format::Json),
            None if text.is_empty() => return Err(self.damage().map_or(too_short("is empty"), io::Error::other)),
            None if head.get(257..262) == Some(b"ustar") => "a tar archive; unpack it first",
            None if head.starts_with(b"GPUTAP") => {
                "a gputap file that is cut off, or was changed by a copy in text mode"
            }
            None if head.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace()) => {
                let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
                let start: String = String::from_utf8_lossy(first_line).chars().take(40).collect();
                &format!("plain text, which begins \"{start}\"")
            }
            None if head[0] == b'\n' => "a protocol buffer, such as RunMetadata or a Perfetto trace",
            None => "binary data of an unknown kind",
        };
        Err(no_trace(format_args!("seems to be {seems}")))
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head.read(buffer)? {
            0 if self.damage.is_none() => match self.rest.read(buffer) {
                Err(error) if self.gzipped && error.raw_os_error().is_none() => {
                    self.damage = Some(error);
                    Ok(0)
                }
                read => read,
            },
            from_head => Ok(from_head),
        }
    }
}
