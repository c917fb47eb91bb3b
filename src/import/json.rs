//! A streaming JSON scanner that can go on after damage, which parsers that keep to the standard cannot.
//!
//! A [`Scanner`] reads one value from memory, without copying. [`Stream`] gives it more bytes until the value is whole.

use std::borrow::Cow;
use std::io::{self, Read};

use memchr::{memchr, memchr2};

pub const MAX_DEPTH: u32 = 128;
/// The most that one event, or one value beside the events, may take.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;
/// How far a string's true end is looked for, and how far past a quote to judge it.
const MAX_MENDED_BYTES: usize = 64 << 10;
const LOOK_AHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The bytes ran out.
    Short,
    Malformed,
    TooDeep,
}

pub type Scanned<T> = Result<T, Stop>;

pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u32,
    in_array: bool,
    /// A quote ends a string only if what follows could follow a string there.
    mending: bool,
}

impl<'a> Scanner<'a> {
    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Scanned<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Short)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Takes `byte` if it is next.
    #[inline]
    pub fn take(&mut self, byte: u8) -> Scanned<bool> {
        let next = self.peek()? == byte;
        self.at += usize::from(next);
        Ok(next)
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Scanned<()> {
        if self.take(byte)? { Ok(()) } else { Err(Stop::Malformed) }
    }

    /// A key and its colon.
    #[inline]
    pub fn key(&mut self) -> Scanned<&'a [u8]> {
        self.expect(b'"')?;
        let key = self.rest_of_string()?;
        self.expect(b':').map(|()| key)
    }

    #[inline]
    fn rest_of_string(&mut self) -> Scanned<&'a [u8]> {
        let start = self.at;
        loop {
            let rest = self.bytes.get(self.at..).ok_or(Stop::Short)?;
            self.at += memchr2(b'"', b'\\', rest).ok_or(Stop::Short)? + 1;
            if self.bytes[self.at - 1] == b'"' {
                return Ok(&self.bytes[start..self.at - 1]);
            }
            self.at += 1;
        }
    }

    #[cold]
    fn rest_of_mended_string(&mut self) -> Scanned<&'a [u8]> {
        let start = self.at;
        let reach = &self.bytes[..self.bytes.len().min(start + MAX_MENDED_BYTES)];
        let not_found = if reach.len() < self.bytes.len() { Stop::Malformed } else { Stop::Short };
        loop {
            self.at += memchr(b'"', &reach[self.at..]).ok_or(not_found)? + 1;
            let ahead = &self.bytes[self.at..self.bytes.len().min(self.at + LOOK_AHEAD_BYTES)];
            match Scanner::new(ahead, false).could_follow_value(self.in_array) {
                Ok(true) => return Ok(&self.bytes[start..self.at - 1]),
                Err(Stop::Short) if ahead.len() < LOOK_AHEAD_BYTES => return Err(Stop::Short),
                _ => {}
            }
        }
    }

    fn could_follow_value(mut self, in_array: bool) -> Scanned<bool> {
        if self.take(if in_array { b']' } else { b'}' })? {
            return Ok(b",]}".contains(&self.peek()?));
        }
        Ok(self.take(b',')? && (in_array || self.key().map(|_| true)?))
    }

    /// The text of a string, number or bare word, with its escapes. An array or object is skipped, and gives nothing.
    #[inline]
    pub fn scalar(&mut self) -> Scanned<&'a [u8]> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                if self.mending { self.rest_of_mended_string() } else { self.rest_of_string() }
            }
            b'{' => self.object(|scanner, _| scanner.skip()).map(|()| &[][..]),
            b'[' => self.array(Self::skip).map(|()| &[][..]),
            _ => {
                // Kineto has written `inf` and `nan`.
                let rest = &self.bytes[self.at..];
                let ends = |byte: &u8| !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
                let length = rest.iter().position(ends).ok_or(Stop::Short)?;
                self.at += length;
                if length == 0 { Err(Stop::Malformed) } else { Ok(&rest[..length]) }
            }
        }
    }

    #[inline]
    pub fn skip(&mut self) -> Scanned<()> {
        self.scalar().map(drop)
    }

    /// Has `member` read the value of each key. Anything but an object is skipped.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &'a [u8]) -> Scanned<()>) -> Scanned<()> {
        self.list(*b"{}", |scanner| scanner.key().and_then(|key| member(scanner, key)))
    }

    /// Has `element` read each element. Anything but an array is skipped.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Scanned<()>) -> Scanned<()> {
        self.list(*b"[]", element)
    }

    #[inline]
    fn list(&mut self, [open, close]: [u8; 2], mut item: impl FnMut(&mut Self) -> Scanned<()>) -> Scanned<()> {
        if !self.take(open)? {
            return self.skip();
        }
        if self.depth == MAX_DEPTH {
            return Err(Stop::TooDeep);
        }
        let outer = (self.depth, self.in_array);
        (self.depth, self.in_array) = (self.depth + 1, open == b'[');
        while !self.take(close)? {
            item(self)?;
            if !self.take(b',')? {
                self.expect(close)?;
                break;
            }
        }
        (self.depth, self.in_array) = outer;
        Ok(())
    }

    fn new(bytes: &'a [u8], mending: bool) -> Self {
        Self { bytes, at: 0, depth: 0, in_array: false, mending }
    }
}

pub struct Stream<R> {
    source: R,
    buffer: Vec<u8>,
    at: usize,
    /// Where the buffer starts in the source.
    start: u64,
}

impl<R: Read> Stream<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), at: 0, start: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.start + self.at as u64
    }

    /// Runs `read`, again with more bytes if it needs them, and moves past what it took if it succeeds.
    /// It gives `Short` only at the end of the source, and never `TooDeep`: passing a limit is an error.
    #[inline]
    pub fn scan<T>(
        &mut self,
        mending: bool,
        mut read: impl FnMut(&mut Scanner) -> Scanned<T>,
    ) -> io::Result<Scanned<T>> {
        loop {
            let mut scanner = Scanner::new(&self.buffer[self.at..], mending);
            match read(&mut scanner) {
                Ok(value) => {
                    self.at += scanner.at;
                    return Ok(Ok(value));
                }
                Err(Stop::TooDeep) => return Err(self.refuse(format!("is nested more than {MAX_DEPTH} levels deep"))),
                Err(Stop::Short) if self.fill()? => {}
                stop => return Ok(stop),
            }
        }
    }

    /// Moves past the next `needle`, or to the end if there is none.
    pub fn skip_past(&mut self, needle: &[u8]) -> io::Result<bool> {
        loop {
            if let Some(found) = memchr::memmem::find(&self.buffer[self.at..], needle) {
                self.at += found + needle.len();
                return Ok(true);
            }
            self.at = self.at.max((self.buffer.len() + 1).saturating_sub(needle.len()));
            if !self.fill()? {
                return Ok(false);
            }
        }
    }

    pub fn refuse(&self, why: String) -> io::Error {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("the value at byte {} {why}, which is the limit", self.offset()),
        )
    }

    #[cold]
    fn fill(&mut self) -> io::Result<bool> {
        self.start += self.buffer.drain(..std::mem::take(&mut self.at)).len() as u64;
        if self.buffer.len() >= MAX_VALUE_BYTES {
            return Err(self.refuse(format!("is longer than {} MiB", MAX_VALUE_BYTES >> 20)));
        }
        let wanted = self.buffer.len().max(READ_BYTES).min(MAX_VALUE_BYTES - self.buffer.len());
        self.buffer.reserve(wanted);
        Ok(self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? > 0)
    }
}

/// A string's text, and whether it was valid. Bytes that are not UTF-8 are replaced, and bad escapes stay as they are.
pub fn text(raw: &[u8]) -> (Cow<'_, str>, bool) {
    let text = str::from_utf8(raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::Borrowed);
    let valid = matches!(text, Cow::Borrowed(_));
    if memchr(b'\\', raw).is_none() {
        return (text, valid);
    }
    match serde_json::from_str(&format!("\"{text}\"")) {
        Ok(unescaped) => (Cow::Owned(unescaped), valid),
        Err(_) => (text, false),
    }
}

/// A decimal number times ten to the `scale`, rounded to a whole one. A float would lose a timestamp's nanoseconds.
pub fn decimal(raw: &[u8], scale: i32) -> Option<i128> {
    let raw = raw.trim_ascii();
    let negative = raw.first() == Some(&b'-');
    let raw = &raw[usize::from(matches!(raw.first(), Some(b'-' | b'+')))..];
    let (mut digits, mut exponent, mut any, mut fraction) = (0i128, scale, false, false);
    for (index, &byte) in raw.iter().enumerate() {
        match byte {
            b'0'..=b'9' if digits < 10i128.pow(30) => {
                (digits, any) = (digits * 10 + i128::from(byte - b'0'), true);
                exponent -= i32::from(fraction);
            }
            b'0'..=b'9' if fraction => {}
            b'.' if !fraction => fraction = true,
            b'e' | b'E' => {
                exponent = exponent.checked_add(str::from_utf8(&raw[index + 1..]).ok()?.parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    let size = match (exponent, 10i128.checked_pow(exponent.unsigned_abs())) {
        (0, _) => digits,
        (1.., power) => digits.checked_mul(power?)?,
        (_, power) => power.map_or(0, |power| (digits + power / 2) / power),
    };
    any.then_some(if negative { -size } else { size })
}

/// A whole number in any spelling: `7`, `"7"`, `7.0` or `0x7`.
pub fn integer<T: TryFrom<i128>>(raw: &[u8]) -> Option<T> {
    let number = match raw.strip_prefix(b"0x") {
        Some(hex) => i128::from_str_radix(str::from_utf8(hex).ok()?, 16).ok(),
        None => decimal(raw, 0),
    };
    number?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_every_digit() {
        let nanos = |text: &str| decimal(text.as_bytes(), 3);
        assert_eq!(nanos("1682725898079484.123"), Some(1_682_725_898_079_484_123));
        assert_eq!(nanos("1.419247332972313e12"), Some(1_419_247_332_972_313));
        assert_eq!([nanos("22.51"), nanos("-2"), nanos("0.0005"), nanos("1e-99")], [22510, -2000, 1, 0].map(Some));
        for bad in ["", "-", ".", "nan", "null", "1e99", "1.2.3", "1,5", "1e", &"9".repeat(50)] {
            assert_eq!(nanos(bad), None, "{bad}");
        }
        assert_eq!([b"0x10", b"16.0", b" 16 "].map(|raw| integer::<u8>(raw)), [Some(16); 3]);
        assert_eq!(integer::<u8>(b"256"), None);
    }

    #[test]
    fn text_is_unescaped_and_its_damage_is_noticed() {
        assert_eq!(text(br#"a\"\u00e9\ud83d\ude00"#), ("a\"é😀".into(), true));
        assert_eq!(text(br"C:\dir"), (r"C:\dir".into(), false));
        assert_eq!(text(b"a\xffb"), ("a\u{fffd}b".into(), false));
    }
}
