//! Collectives whose kernel is still to come. A communicator that does not block launches it from a thread of NCCL's,
//! before or after the call has returned.

use std::collections::VecDeque;

use super::MOST_CANDIDATES;
use crate::event::*;

/// Calls for which no kernel ever comes must not pile up.
const MOST_BATCHES: usize = 256;

/// The calls of each communicator, the oldest first.
pub struct Parked(VecDeque<(CommunicatorId, Vec<Call>)>);

/// That of a call which a kernel is to run now.
fn communicator(call: &Call) -> Option<CommunicatorId> {
    let Op::Collective(collective) = call.op else { return None };
    (!call.captured && !collective.kind.is_on_hosts()).then_some(collective.communicator)
}

impl Parked {
    pub const NONE: Self = Self(VecDeque::new());

    /// NCCL takes a communicator's next calls only when it has launched the last, so these replace any that are left.
    pub fn add(&mut self, calls: &[Call]) {
        self.withdraw(calls);
        for (id, call) in calls.iter().filter_map(|call| Some((communicator(call)?, *call))) {
            match self.0.iter_mut().rfind(|(known, _)| *known == id) {
                Some((_, batch)) => batch.push(call),
                None => self.0.push_back((id, vec![call])),
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MOST_BATCHES));
    }

    /// No other thread will launch anything for these calls' communicators.
    pub fn withdraw(&mut self, calls: &[Call]) {
        self.0.retain(|(id, _)| !calls.iter().any(|call| communicator(call) == Some(*id)));
    }

    pub fn end(&mut self, communicator: CommunicatorId) {
        self.0.retain(|(id, _)| *id != communicator);
    }

    /// The calls that this launch runs. NCCL launches on one of their streams.
    pub fn take(&mut self, launch: &Call) -> Vec<Call> {
        let is_there = |call: &Call| call.stream == launch.stream && call.device == launch.device;
        let index = self.0.iter().position(|(_, batch)| batch.iter().any(is_there));
        let mut calls = index.and_then(|index| self.0.remove(index)).map_or(Vec::new(), |(_, batch)| batch);
        calls.truncate(MOST_CANDIDATES - 1);
        calls
    }
}
