//! Holds any number of records, and gives them back last first.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use crate::import::temporary_file_failed;

const BLOCK_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Backwards {
    recent: Vec<Vec<u8>>,
    recent_bytes: usize,
    /// Blocks that are each reversed already, and the length of each.
    spilled: Option<(File, Vec<usize>)>,
}

impl Backwards {
    pub fn push(&mut self, record: Vec<u8>) -> io::Result<()> {
        self.recent_bytes += record.len();
        self.recent.push(record);
        if self.recent_bytes < BLOCK_BYTES {
            return Ok(());
        }
        let block = self.take_block();
        let (file, lengths) = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert((tempfile::tempfile().map_err(temporary_file_failed)?, Vec::new())),
        };
        lengths.push(block.len());
        file.write_all(&block).map_err(temporary_file_failed)
    }

    pub fn drain_into(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut block = self.take_block();
        out.write_all(&block)?;
        let Some((file, lengths)) = self.spilled.take() else { return Ok(()) };
        let mut offset: u64 = lengths.iter().map(|&length| length as u64).sum();
        lengths.into_iter().rev().try_for_each(|length| {
            offset -= length as u64;
            block.resize(length, 0);
            file.read_exact_at(&mut block, offset)?;
            out.write_all(&block)
        })
    }

    fn take_block(&mut self) -> Vec<u8> {
        self.recent_bytes = 0;
        self.recent.reverse();
        std::mem::take(&mut self.recent).concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_last_first_across_blocks() {
        let records: Vec<_> = (0..=255).map(|byte| vec![byte; BLOCK_BYTES / 100 + usize::from(byte)]).collect();
        let (mut held, mut out) = (Backwards::default(), Vec::new());
        records.iter().for_each(|record| held.push(record.clone()).unwrap());
        assert_eq!(held.spilled.as_ref().map(|(_, lengths)| lengths.len()), Some(2));
        held.drain_into(&mut out).unwrap();
        assert!(out == records.into_iter().rev().collect::<Vec<_>>().concat());
    }
}
