//! What the host has asked of each communicator, for the status block. It is kept apart from the ring, so it stays
//! true through dropped records and pauses.

use std::collections::{BTreeMap, VecDeque};

use super::definitions;
use crate::event::*;
use crate::format::meta::Defined;
use crate::format::record::Record;
use crate::format::status::{CommunicatorProgress, PeerProgress, Words};
use crate::os::fork::ForkMutex;
use crate::os::{self, clock};

/// The calls that a quiet process shows for each communicator.
const LATEST: usize = 16;
const QUIET_NS: u64 = 500_000_000;
/// A job may make and end communicators for ever.
const MOST_ENDED: usize = 16;

#[derive(Default)]
struct Entry {
    communicator: Communicator,
    entered: u64,
    captured: bool,
    latest: VecDeque<Event>,
    peers: BTreeMap<u32, PeerProgress>,
}

pub struct Communicators {
    all: BTreeMap<CommunicatorId, Entry>,
    ended: VecDeque<CommunicatorId>,
    last_entry: Nanos,
}

const NONE: Communicators = Communicators { all: BTreeMap::new(), ended: VecDeque::new(), last_entry: Nanos(0) };

/// No other lock is taken while it is held.
pub(super) static COMMUNICATORS: ForkMutex<Communicators> = ForkMutex::new(NONE);

impl Entry {
    fn set(&mut self, collective: &Collective, sequence: u64) {
        let peer = collective.peer as u32;
        let none = PeerProgress { peer, sent: 0, received: 0 };
        match collective.kind {
            CollectiveKind::Create => {}
            CollectiveKind::Send | CollectiveKind::Receive if peer >= self.communicator.size => {}
            CollectiveKind::Send => self.peers.entry(peer).or_insert(none).sent = sequence,
            CollectiveKind::Receive => self.peers.entry(peer).or_insert(none).received = sequence,
            _ => self.entered = sequence,
        }
    }
}

/// Says what is known of a communicator, in the trace and in the status.
pub fn define(communicator: Communicator) {
    definitions::define(Defined::Communicator(communicator.clone()));
    let id = CommunicatorId(communicator.id);
    COMMUNICATORS.lock().all.entry(id).or_default().communicator = communicator;
}

/// These calls are about to be submitted.
pub fn enter(calls: &[Call]) {
    let (thread, now, mut state) = (os::thread::id(), clock::now(), COMMUNICATORS.lock());
    for &call in calls {
        let Op::Collective(collective) = &call.op else { continue };
        state.last_entry = now;
        let Some(entry) = state.all.get_mut(&collective.communicator) else { continue };
        entry.set(collective, collective.sequence);
        entry.captured |= call.captured;
        if entry.latest.len() == LATEST {
            entry.latest.pop_front();
        }
        entry.latest.push_back(Event { thread, begin: now, end: now, what: What::Call(call) });
    }
}

/// The call was refused after all.
pub fn retract(call: &Call) {
    let (Op::Collective(collective), mut state) = (&call.op, COMMUNICATORS.lock()) else { return };
    let Some(entry) = state.all.get_mut(&collective.communicator) else { return };
    if entry.latest.pop_back_if(|last| last.what == What::Call(*call)).is_some() || entry.latest.is_empty() {
        entry.set(collective, collective.sequence.saturating_sub(1));
    }
}

pub fn end(id: CommunicatorId) {
    definitions::end_communicator(id.0, clock::now());
    let Communicators { all, ended, .. } = &mut *COMMUNICATORS.lock();
    ended.push_back(id);
    if let Some(oldest) = (ended.len() > MOST_ENDED).then(|| ended.pop_front()).flatten() {
        all.remove(&oldest);
    }
}

pub fn forget() {
    *COMMUNICATORS.lock() = NONE;
}

/// A process that is finishing counts as quiet.
pub(super) fn progress(finishing: bool) -> Vec<CommunicatorProgress> {
    let state = COMMUNICATORS.lock();
    let shown = if finishing || clock::now().0.saturating_sub(state.last_entry.0) >= QUIET_NS { LATEST } else { 1 };
    let words = |event: &Event| Words { words: Record::of(event).to_words() };
    let describe = |(id, entry): (_, &Entry)| CommunicatorProgress {
        communicator: entry.communicator.clone(),
        entered: entry.entered,
        latest: entry.latest.iter().skip(entry.latest.len().saturating_sub(shown)).map(words).collect(),
        peers: entry.peers.values().cloned().collect(),
        ended: state.ended.contains(id),
        captured: entry.captured,
    };
    state.all.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::record::{self, Decoded, OwnIds};

    #[test]
    fn the_status_has_the_counts_and_the_latest_calls_that_were_not_refused() {
        let communicator = CommunicatorId(1 << 20);
        let call = |kind, sequence, peer| Call {
            api: NameId::NONE,
            device: None,
            stream: Stream::DEFAULT,
            correlation: Correlation(sequence),
            status: 0,
            captured: false,
            continues: false,
            op: Op::Collective(Collective { communicator, kind, sequence, peer, ..Collective::default() }),
        };
        let ours = Communicator { id: communicator.0, size: 4, ..Communicator::default() };
        COMMUNICATORS.lock().all.insert(communicator, Entry { communicator: ours.clone(), ..Entry::default() });
        (1..=40).for_each(|sequence| enter(&[call(CollectiveKind::AllReduce, sequence, -1)]));
        let refused = call(CollectiveKind::Gather, 41, 9);
        enter(&[call(CollectiveKind::Send, 7, 3), call(CollectiveKind::Receive, 2, 3), refused]);
        retract(&refused);
        end(communicator);

        let shown = || progress(true).into_iter().find(|progress| progress.communicator == ours);
        let CommunicatorProgress { entered, latest, peers, ended, .. } = shown().unwrap();
        assert_eq!((entered, peers, ended), (40, vec![PeerProgress { peer: 3, sent: 7, received: 2 }], true));
        let sequence = |words: &Words| match record::decode(&words.words, &mut OwnIds) {
            Decoded::Event(Event { what: What::Call(call), .. }) => call.correlation.0,
            _ => 0,
        };
        assert!(latest.iter().map(sequence).eq((28..=40).chain([7, 2])));
        (1..=MOST_ENDED as u32).for_each(|later| end(CommunicatorId(communicator.0 + later)));
        assert!(shown().is_none());
    }
}
