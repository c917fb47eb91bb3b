//! A memory recorder's queue: bounded, first in, first out.

use std::collections::VecDeque;

use crate::event::{MemoryChange, Nanos};

#[derive(Debug)]
pub struct Queue {
    pub enabled: bool,
    /// The records that found the queue full.
    pub dropped: u64,
    capacity: usize,
    records: VecDeque<(Nanos, MemoryChange)>,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { enabled: false, dropped: 0, capacity, records: VecDeque::new() }
    }

    pub(super) fn offer(&mut self, at: Nanos, change: MemoryChange) {
        if !self.enabled {
            return;
        }
        if self.records.len() < self.capacity && self.records.try_reserve(1).is_ok() {
            self.records.push_back((at, change));
        } else {
            self.dropped += 1;
        }
    }

    pub fn pop(&mut self) -> Option<(Nanos, MemoryChange)> {
        self.records.pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}
