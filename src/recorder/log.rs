//! The log of definitions, as the file and the ring get it. It only grows, but for what has passed: the changes of
//! timing, the pauses and the communicators that a trimmed trace no longer reaches back to.

use std::collections::BTreeMap;

use prost::Message;

use crate::event::Nanos;
use crate::format::meta::{Defined, Definition, Definitions};

/// The log is searched for what has passed each time it has got this many such definitions.
const PASSING_PER_SEARCH: usize = 256;
/// So many of the first communicators stay for good, since a process's rank may come from them.
const LASTING_COMMUNICATORS: u32 = 256;

#[derive(Default)]
pub struct Log {
    pub bytes: Vec<u8>,
    /// The offset of the first byte. It rises by what is forgotten, so that later offsets stay as they were.
    pub start: usize,
    passing: usize,
    /// When each communicator that is still in the log ended.
    ended: BTreeMap<u32, Nanos>,
}

pub fn encode(defined: Defined) -> Vec<u8> {
    Definitions { list: vec![Definition { defined: Some(defined) }], end: 0 }.encode_to_vec()
}

/// Each definition is a one-byte tag, a length and that many bytes.
fn entries(mut log: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut rest = log.get(1..)?;
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        log.split_off(..log.len() - rest.len() + length)
    })
}

impl Log {
    /// For a change of timing, either end of a pause, or a communicator.
    pub fn append_passing(&mut self, encoded: &[u8]) {
        self.bytes.extend(encoded);
        self.passing += 1;
    }

    pub fn end_communicator(&mut self, id: u32, at: Nanos) {
        self.ended.extend((id > LASTING_COMMUNICATORS).then_some((id, at)));
    }

    /// What follows `offset`, cut at a definition's end once it is `limit` bytes long.
    pub fn from(&self, offset: usize, limit: usize) -> Vec<u8> {
        let rest = offset.checked_sub(self.start).and_then(|at| self.bytes.get(at..)).unwrap_or_default();
        let (mut stretch, mut entries) = (Vec::new(), entries(rest));
        while stretch.len() < limit
            && let Some(entry) = entries.next()
        {
            stretch.extend(entry);
        }
        stretch
    }

    /// Of the definitions up to the offset `end`, forgets those that were over by `moment`.
    pub fn forget(&mut self, moment: Nanos, end: usize) {
        let Some(length) = end.checked_sub(self.start).filter(|&length| length <= self.bytes.len()) else { return };
        if self.passing < PASSING_PER_SEARCH {
            return;
        }
        let decoded = || {
            let decode = |entry| Definitions::decode(entry).ok()?.list.pop()?.defined;
            entries(&self.bytes[..length]).map(move |entry| (entry, decode(entry)))
        };
        // The timing that held at the moment stays, and so does a pause that had not ended.
        let (mut timing_since, mut resumed_at) = (0, 0);
        for (_, defined) in decoded() {
            match defined {
                Some(Defined::Timing(timing)) if timing.since <= moment.0 => timing_since = timing.since,
                Some(Defined::Pause(pause)) if (1..=moment.0).contains(&pause.until) => resumed_at = pause.until,
                _ => {}
            }
        }
        let stays = |defined: &Option<Defined>| match defined {
            Some(Defined::Timing(timing)) => timing.since >= timing_since,
            Some(Defined::Pause(pause)) => pause.since >= resumed_at,
            Some(Defined::Communicator(one)) => self.ended.get(&one.id).is_none_or(|&at| at > moment),
            _ => true,
        };
        let kept = decoded().filter(|(_, defined)| stays(defined)).flat_map(|(entry, _)| entry);
        let bytes: Vec<_> = kept.chain(&self.bytes[length..]).copied().collect();
        (self.start, self.bytes, self.passing) = (self.start + self.bytes.len() - bytes.len(), bytes, 0);
        self.ended.retain(|_, at| *at > moment);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Communicator;
    use crate::format::meta::{Name, Pause, Timing};

    #[test]
    fn of_the_communicators_that_have_ended_the_first_and_the_latest_stay() {
        let mut log = Log::default();
        for id in 1..2000 {
            log.append_passing(&encode(Defined::Communicator(Communicator { id, ..Communicator::default() })));
            if id != 500 {
                log.end_communicator(id, Nanos(id.into()));
            }
        }
        log.forget(Nanos(1990), log.bytes.len());
        let id = |it: Definition| if let Some(Defined::Communicator(one)) = it.defined { one.id } else { 0 };
        let left = Definitions::decode(&log.bytes[..]).unwrap().list.into_iter().map(id);
        assert!(left.eq((1..=256).chain([500]).chain(1991..2000)) && log.ended.len() == 9);
    }

    #[test]
    fn weeks_of_pauses_and_timing_windows_do_not_add_up() {
        let (mut log, mut end) = (Log::default(), 0);
        let name = |id| Defined::Name(Name { id, text: "a kernel".into() });
        let timing = |since| Defined::Timing(Timing { since, mode: 1, reason: "it was asked for".into() });
        let pause = |since, until| Defined::Pause(Pause { since, until });
        log.bytes.extend(encode(name(1)));
        for now in (10..200_000).step_by(10) {
            let written = log.start + log.bytes.len();
            let new = [timing(now), pause(now + 2, 0), pause(now + 2, now + 8)].map(encode);
            new.iter().for_each(|encoded| log.append_passing(encoded));
            log.forget(Nanos(now.saturating_sub(15)), written);
            assert_eq!(log.from(written, usize::MAX), new.concat());
            assert!(log.bytes.len() < 10_000);
            end = written;
        }
        log.passing = PASSING_PER_SEARCH;
        log.forget(Nanos(199_975), end);
        let left = Definitions::decode(&log.from(log.start, usize::MAX)[..]).unwrap().list;
        let recent = [199_970, 199_980, 199_990].map(|at| [timing(at), pause(at + 2, 0), pause(at + 2, at + 8)]);
        assert!(left.into_iter().filter_map(|it| it.defined).eq([name(1)].into_iter().chain(recent.concat())));
        assert_eq!(log.from(log.start, 1), encode(name(1)));
    }
}
