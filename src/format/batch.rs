//! The payload of an events block: many records in a few bytes each. Every number is a LEB128 varint.
//!
//! ```text
//! payload   records | lanes | (lane, position) for each | length of times | times | length of fields | LZ4(fields)
//! times     for each record: zigzag(begin - the previous record's end), zigzag(end - begin)
//! fields    for each record: kind (1 byte) | mask | zigzag(word - that word in the previous record of this kind) for
//!           each bit of the mask | the words from the 16th on, as they are
//! ```
//!
//! Times are noise that no compressor shrinks, so they stay apart from the fields, which repeat with the program's
//! loop. The mask leaves out words 1 and 2, the times. A lane's position says how much of the ring this block covers,
//! so that recovery adds each record once. Each block stands alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use prost::encoding::encode_varint;

use super::calibration::Calibration;
use super::record::{self, IN_NANOS, KINDS};
use super::ring::{CHUNK_WORDS, Stretch};
use super::varints::Varints;

/// The words that are coded as differences.
const DIFFERENCED: usize = 15;

type Previous = [[u64; DIFFERENCED]; KINDS];

/// Collects records for one block.
pub struct Batch {
    records: u64,
    positions: BTreeMap<usize, u64>,
    times: Varints,
    fields: Varints,
    last_end: u64,
    previous: Box<Previous>,
}

impl Default for Batch {
    fn default() -> Self {
        let previous = Box::new([[0; DIFFERENCED]; KINDS]);
        Self {
            records: 0,
            positions: BTreeMap::new(),
            times: Varints::default(),
            fields: Varints::default(),
            last_end: 0,
            previous,
        }
    }
}

impl Batch {
    /// Adds the records of a stretch of the ring, and shows each to `see` with its times in nanoseconds.
    pub fn add(&mut self, stretch: &Stretch, calibration: &mut Calibration, mut see: impl FnMut(&[u64])) {
        self.positions.insert(stretch.lane, stretch.end);
        let mut copy = [0; CHUNK_WORDS];
        copy.iter_mut().zip(stretch.words).for_each(|(copy, word)| *copy = word.load(Relaxed));
        let mut words = &mut copy[..stretch.words.len()];
        while let Some(length @ 3..) = words.first().copied().map(record::length)
            && let Some(record) = words.split_off_mut(..length)
        {
            if record[0] & IN_NANOS == 0 {
                let begin = calibration.nanos(record[1]);
                (record[0], record[1], record[2]) =
                    (record[0] | IN_NANOS, begin, calibration.nanos(record[2]).max(begin));
            }
            self.push(record);
            see(record);
        }
    }

    /// Adds a record whose times are nanoseconds.
    #[inline]
    pub fn push(&mut self, record: &[u64]) {
        let (head, begin, end) = (record[0], record[1], record[2]);
        self.times.append(|times| {
            times.put(zigzag(begin.wrapping_sub(self.last_end)));
            times.put(zigzag(end.wrapping_sub(begin)));
        });
        self.last_end = end;
        self.records += 1;

        let previous = &mut self.previous[record::kind(head)];
        let mut differences = [0; DIFFERENCED + 1];
        differences[0] = head.wrapping_sub(std::mem::replace(&mut previous[0], head));
        let mut mask = u64::from(differences[0] != 0);
        for index in 3..record.len().min(DIFFERENCED) {
            differences[index] = record[index].wrapping_sub(std::mem::replace(&mut previous[index], record[index]));
            mask |= u64::from(differences[index] != 0) << (index - 2);
        }
        self.fields.append(|fields| {
            fields.put(record::kind(head) as u64);
            fields.put(mask);
            changed_words(mask).for_each(|index| fields.put(zigzag(differences[index % differences.len()])));
        });
        for word in record.iter().skip(DIFFERENCED) {
            self.fields.append(|fields| fields.put_bytes(*word, 8));
        }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn finish(self) -> Vec<u8> {
        let (times, fields) = (self.times.bytes(), self.fields.bytes());
        let mut payload = Vec::with_capacity(times.len() + fields.len() / 4 + 64);
        let positions = self.positions.iter().flat_map(|(&lane, &position)| [lane as u64, position]);
        let numbers = [self.records, self.positions.len() as u64].into_iter().chain(positions);
        numbers.chain([times.len() as u64]).for_each(|number| encode_varint(number, &mut payload));
        payload.extend(times);
        encode_varint(fields.len() as u64, &mut payload);
        payload.extend(lz4_flex::block::compress(fields));
        payload
    }
}

fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ ((difference as i64) >> 63) as u64
}

#[inline(always)]
fn changed_words(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = std::num::NonZeroU64::new(mask)?.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(if bit == 0 { 0 } else { bit + 2 })
    })
}

pub use reading::Packed;

mod reading {
    use super::*;
    use crate::format::varints::take;

    /// LZ4 cannot shrink anything by more than this.
    const MAX_RATIO: usize = 256;

    /// A batch as a block holds it. `None` from any method means that the payload is malformed.
    pub struct Packed<'a> {
        pub records: u64,
        /// Each lane with the position that the batch takes it to.
        pub positions: Vec<(u64, u64)>,
        rest: &'a [u8],
    }

    impl<'a> Packed<'a> {
        pub fn open(mut payload: &'a [u8]) -> Option<Self> {
            let (records, lanes) = (take(&mut payload)?, take(&mut payload)?);
            let positions =
                (0..lanes).map(|_| Some((take(&mut payload)?, take(&mut payload)?))).collect::<Option<_>>()?;
            Some(Self { records, positions, rest: payload })
        }

        pub fn for_each(&self, mut visit: impl FnMut(&[u64])) -> Option<()> {
            let mut rest = self.rest;
            let times_length = take(&mut rest)? as usize;
            let (mut times, mut rest) = rest.split_at_checked(times_length)?;
            let limit = (rest.len() * MAX_RATIO).min(crate::format::block::MAX_PAYLOAD_BYTES);
            let fields_length = take(&mut rest).filter(|&length| length <= limit as u64)?;
            let fields = lz4_flex::block::decompress(rest, fields_length as usize).ok()?;
            let (mut fields, mut previous) = (&fields[..], [[0; DIFFERENCED]; KINDS]);
            let (mut last_end, mut long) = (0u64, Vec::new());
            for _ in 0..self.records {
                let words: &mut [u64; DIFFERENCED] = previous.get_mut(usize::from(*fields.split_off_first()?))?;
                for index in changed_words(take(&mut fields)?) {
                    let word = words.get_mut(index)?;
                    *word = word.wrapping_add(unzigzag(take(&mut fields)?));
                }
                words[1] = last_end.wrapping_add(unzigzag(take(&mut times)?));
                last_end = words[1].wrapping_add(unzigzag(take(&mut times)?));
                words[2] = last_end;
                let length = record::length(words[0]);
                if length <= DIFFERENCED {
                    visit(&words[..length]);
                } else {
                    let tail = fields.split_off(..(length - DIFFERENCED) * 8)?.as_chunks().0;
                    long.clear();
                    long.extend(words.iter().copied().chain(tail.iter().map(|bytes| u64::from_le_bytes(*bytes))));
                    visit(&long);
                }
            }
            Some(())
        }
    }

    fn unzigzag(coded: u64) -> u64 {
        coded >> 1 ^ (coded & 1).wrapping_neg()
    }
}
