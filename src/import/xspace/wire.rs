//! Walks the fields of protocol buffers that are too large to hold, leaving the small ones to `prost`.

use std::io::{self, BufReader, Read, Write};

/// The limit on one event, or one entry of a plane's tables.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

pub enum Value {
    Number(u64),
    /// This many bytes follow, and must be read or skipped.
    Bytes(u64),
}

pub struct Wire<R> {
    source: BufReader<R>,
    pub offset: u64,
}

fn malformed() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Whether the error is the data's end or damage to it, so that what came before is still good.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

impl<R: Read> Wire<R> {
    pub fn new(source: R) -> Self {
        Self { source: BufReader::with_capacity(256 << 10, source), offset: 0 }
    }

    pub fn number(&mut self) -> io::Result<u64> {
        let (mut number, mut byte) = (0, [0]);
        for shift in (0..64).step_by(7) {
            self.source.read_exact(&mut byte)?;
            self.offset += 1;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// The next field of the message that ends at `end`, or with the data if that is `None`.
    pub fn field(&mut self, end: Option<u64>) -> io::Result<Option<(u64, Value)>> {
        let start = self.offset;
        if end == Some(start) {
            return Ok(None);
        }
        let key = match self.number() {
            Err(error) if end.is_none() && self.offset == start && is_damage(&error) => return Ok(None),
            key => key?,
        };
        let (value, length) = match (key >> 3, key & 7) {
            (1.., 0) => (Value::Number(self.number()?), 0),
            (1.., 1) => (Value::Bytes(8), 8),
            (1.., 2) => self.number().map(|length| (Value::Bytes(length), length))?,
            (1.., 5) => (Value::Bytes(4), 4),
            _ => return Err(malformed()),
        };
        match self.offset.checked_add(length) {
            Some(after) if end.is_none_or(|end| after <= end) => Ok(Some((key >> 3, value))),
            _ => Err(malformed()),
        }
    }

    fn copy(&mut self, length: u64, to: &mut impl Write) -> io::Result<()> {
        let copied = io::copy(&mut self.source.by_ref().take(length), to)?;
        self.offset += copied;
        if copied == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    pub fn skip(&mut self, value: Value) -> io::Result<()> {
        if let Value::Bytes(length) = value { self.copy(length, &mut io::sink()) } else { Ok(()) }
    }

    pub fn bytes<'a>(&mut self, length: u64, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        if length > MAX_MESSAGE_BYTES {
            let why = format!("the field at byte {} is longer than 64 MiB, which is the limit", self.offset);
            return Err(io::Error::other(why));
        }
        buffer.resize(length as usize, 0);
        self.source.read_exact(buffer)?;
        self.offset += length;
        Ok(buffer)
    }
}
