//! Packs the timeline's events into the page, as blocks of varints that are deflated and then in base64.
//!
//! | First number | Then |
//! |---|---|
//! | a [`Category`] | track, begin, duration, name, details, number of flows and, if there are any, the first flow |
//! | `TEXT` | a length, and that many bytes. Texts are numbered from 0 as they come |
//! | `MEMORY` | chart, time, allocated, reserved |
//!
//! A time or a flow is the change from the previous one, in zigzag. `page/events.js` is the reader.

use std::io::{self, Write};
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::encoding::encode_varint;

use crate::export::describe::Category;

const TEXT: u64 = 8;
const MEMORY: u64 = 9;
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Records {
    block: Vec<u8>,
    texts: u64,
    time: u64,
    flow: u64,
}

impl Records {
    /// Returns the text's number.
    pub fn text(&mut self, text: &str) -> u64 {
        self.numbers([TEXT, text.len() as u64]);
        self.block.extend(text.as_bytes());
        self.texts += 1;
        self.texts - 1
    }

    pub fn slice(&mut self, category: Category, track: usize, time: Range<u64>, texts: [u64; 2], flows: Range<u64>) {
        let (begin, length) = (change(&mut self.time, time.start), time.end.saturating_sub(time.start));
        self.numbers([category as u64, track as u64, begin, length, texts[0], texts[1], flows.end - flows.start]);
        if !flows.is_empty() {
            encode_varint(change(&mut self.flow, flows.start), &mut self.block);
        }
    }

    pub fn memory(&mut self, chart: usize, time: u64, allocated: u64, reserved: u64) {
        let time = change(&mut self.time, time);
        self.numbers([MEMORY, chart as u64, time, allocated, reserved]);
    }

    pub fn write_if_full(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.block.len() < BLOCK_BYTES { Ok(()) } else { self.write(out) }
    }

    pub fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&std::mem::take(&mut self.block))?;
        let letters = BASE64_STANDARD.encode(packed.finish()?);
        writeln!(out, "<script class=\"records\" type=\"application/octet-stream\">{letters}</script>")
    }

    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        numbers.into_iter().for_each(|number| encode_varint(number, &mut self.block));
    }
}

fn change(previous: &mut u64, next: u64) -> u64 {
    let change = next.wrapping_sub(std::mem::replace(previous, next)) as i64;
    ((change << 1) ^ (change >> 63)) as u64
}
