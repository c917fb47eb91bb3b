//! Turns an input into the files of a job, with true checksums, so that the fuzzer's changes reach what lies behind them.
//!
//! An input is a protocol buffer. A field whose tag is a kind of block is such a block's payload. The other tags follow.

use std::fs;
use std::path::{Path, PathBuf};

use super::wire::{Message, Value};
use crate::format::batch::Batch;
use crate::format::block::{self, Place};
use crate::format::{RUN_EXTENSION, reader, record, request};

/// Messages of numbers, each the words of a record, which make one batch.
pub const RECORDS: u32 = 10;
/// Bytes that go into the file as they are.
const DAMAGE: u32 = 11;
/// Numbers that set the next block's place, and the header's count.
const SEQUENCE: u32 = 12;
const EVENTS_BEFORE: u32 = 13;
const UNWRITTEN: u32 = 14;
/// A message of numbers: an index into the ring, and the words from there on.
pub const RING_WORDS: u32 = 15;
/// The fields of another process's file.
pub const PROCESS: u32 = 16;
pub const RUN_NOTE: u32 = 17;
pub const REQUEST: u32 = 18;
pub const TEXT: u32 = 19;

pub const FOLDER: &str = "job";
pub const RING_NAME: &str = "process.ring";
pub const RING_LENGTH: usize = 5000;
pub const RUN_ID: &str = "abc";
pub const TOKEN: u64 = 7;
const MOST_PROCESSES: usize = 4;

pub fn sealed(input: &[u8]) -> Vec<u8> {
    let Some(message) = Message::parse(input) else { return [&block::MAGIC[..], input].concat() };
    let (mut blocks, mut place, mut unwritten) = (Vec::new(), Place::default(), 0);
    for field in message.0 {
        match field {
            (kind @ ..RECORDS, Value::Bytes(payload)) => place.append(&mut blocks, kind, 0, &payload),
            (RECORDS, Value::Bytes(records)) => {
                let batch = batch(&Message::parse(&records).unwrap_or_default());
                place.append(&mut blocks, block::EVENTS, batch.records(), &batch.finish());
            }
            (DAMAGE, Value::Bytes(bytes)) => blocks.extend(bytes),
            (SEQUENCE, Value::Number(number)) => place.sequence = number,
            (EVENTS_BEFORE, Value::Number(number)) => place.events_before = number,
            (UNWRITTEN, Value::Number(number)) => unwritten = number,
            _ => {}
        }
    }
    [block::file_header_with(unwritten), blocks].concat()
}

pub fn batch(records: &Message) -> Batch {
    let mut batch = Batch::default();
    for mut words in records.bytes_of(1).filter_map(Message::parse).map(|words| words.numbers()) {
        words.resize(words.len().clamp(3, record::MAX_WORDS), 0);
        words[0] = words[0] & !(record::MAX_WORDS as u64) | words.len() as u64;
        batch.push(&words);
    }
    batch
}

/// Returns the trace files, or None if one names a file outside the scratch folder, which the commands would open.
pub fn write(input: &[u8]) -> Option<Vec<PathBuf>> {
    let (folder, message) = (Path::new(FOLDER), Message::parse(input).unwrap_or_default());
    let mut ring = Vec::new();
    for numbers in message.bytes_of(RING_WORDS).filter_map(Message::parse).map(|stretch| stretch.numbers()) {
        let Some((&at, words)) = numbers.split_first() else { continue };
        ring.resize(RING_LENGTH, [0; 8]);
        ring.iter_mut().skip(at as usize).zip(words).for_each(|(bytes, word)| *bytes = word.to_ne_bytes());
    }
    let small = [
        (folder.join(RING_NAME), (!ring.is_empty()).then(|| ring.as_flattened())),
        (folder.join(RUN_ID).with_extension(RUN_EXTENSION), message.bytes_of(RUN_NOTE).next()),
        (request::path(folder, TOKEN), message.bytes_of(REQUEST).next()),
    ];
    small.into_iter().for_each(|(path, bytes)| bytes.into_iter().for_each(|bytes| fs::write(&path, bytes).unwrap()));

    let trace = |(index, input): (usize, &[u8])| {
        let (path, bytes) = (folder.join(format!("{index}.gputap")), sealed(input));
        fs::write(&path, &bytes).unwrap();
        let start = reader::read_start(&bytes[..]).ok().flatten();
        start.is_none_or(|start| !start.ring_path.contains(&b'/')).then_some(())?;
        let binaries = reader::read(&path, |_, _| {}).unwrap_or_default().binaries;
        binaries.values().all(|binary| !binary.path.contains(&b'/')).then_some(path)
    };
    [input].into_iter().chain(message.bytes_of(PROCESS)).take(MOST_PROCESSES).enumerate().map(trace).collect()
}
