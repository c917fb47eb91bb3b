//! Pairs each piece of device work with the call that caused it, whichever comes first.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::survey::{IDS_PER_GROUP, Members, Survey, can_cause_work, group_of};
use crate::event::{Call, Correlation, DeviceWork, Event, Nanos, What};

/// Device work whose times can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    pub begin: Nanos,
    pub end: Nanos,
    pub work: DeviceWork,
}

impl Timed {
    /// CUPTI gives zero or reversed times for work that it failed to time.
    #[inline]
    pub fn of(event: &Event) -> Option<Self> {
        let What::Device(work) = event.what else { return None };
        (Nanos(0) < event.begin && event.begin <= event.end).then_some(Self {
            begin: event.begin,
            end: event.end,
            work,
        })
    }

    pub fn duration_ns(&self) -> u64 {
        self.end.since(self.begin)
    }
}

/// Feed it the events that its survey had, in the same order. `Origin` is what the user keeps of each call.
pub struct Join<Origin> {
    /// Here `earliest` is over each epoch and all later ones, and `groups` has those that are not open yet.
    survey: Survey,
    events: u64,
    next_straggler: usize,
    open: FxHashMap<u64, Group<Origin>>,
}

struct Group<Origin> {
    to_come: Members,
    origins: Origins<Origin>,
    /// The work whose call may still come.
    waiting: FxHashMap<Correlation, Vec<Timed>>,
}

/// The calls of one group, by their ids.
struct Origins<Origin> {
    /// For each id, 0 or its place in `all`, counted from 1.
    places: Box<[u16; IDS_PER_GROUP as usize]>,
    all: Vec<Origin>,
}

impl<Origin> Origins<Origin> {
    fn for_calls(calls: u32) -> Self {
        Self { places: Box::new([0; _]), all: Vec::with_capacity(u64::from(calls).min(IDS_PER_GROUP) as usize) }
    }

    #[inline]
    fn get(&self, id: Correlation) -> Option<&Origin> {
        self.all.get(usize::from(self.places[(id.0 % IDS_PER_GROUP) as usize]).wrapping_sub(1))
    }

    /// The first call with an id keeps it.
    #[inline]
    fn add(&mut self, id: Correlation, origin: impl FnOnce() -> Origin) {
        let place = &mut self.places[(id.0 % IDS_PER_GROUP) as usize];
        if *place == 0 {
            self.all.push(origin());
            *place = self.all.len() as u16;
        }
    }
}

impl<Origin: Copy> Join<Origin> {
    pub fn new(mut survey: Survey) -> Self {
        survey.store_recent();
        survey.groups.retain(|_, members| members.calls > 0 && members.work > 0);
        for epoch in (1..survey.earliest.len()).rev() {
            survey.earliest[epoch - 1] = survey.earliest[epoch - 1].min(survey.earliest[epoch]);
        }
        Self { survey, events: 0, next_straggler: 0, open: FxHashMap::default() }
    }

    /// Gives `take` the work that this event completes, each piece once. Now and then it returns a moment such that
    /// all the work that began earlier has been given.
    #[inline]
    pub fn add(
        &mut self,
        event: &Event,
        origin: impl FnOnce(&Call) -> Origin,
        mut take: impl FnMut(Timed, Option<Origin>),
    ) -> Option<Nanos> {
        if self.events == 0 {
            for index in 0..self.survey.stragglers.len() {
                self.add_work(self.survey.stragglers[index].1, &mut take);
            }
        }
        if let What::Call(call) = &event.what {
            if can_cause_work(call) {
                self.add_call(call, origin, &mut take);
            }
        } else if self.survey.stragglers.get(self.next_straggler).is_some_and(|&(place, _)| place == self.events) {
            self.next_straggler += 1;
        } else if let Some(timed) = Timed::of(event) {
            self.add_work(timed, &mut take);
        }
        self.events += 1;
        (self.events & (self.survey.events_per_epoch - 1) == 0).then(|| self.settled())
    }

    /// Gives `take` whatever still waits, which is nothing unless the trace changed between the passes.
    pub fn finish(self, mut take: impl FnMut(Timed, Option<Origin>)) {
        self.open
            .into_values()
            .flat_map(|group| group.waiting.into_values().flatten())
            .for_each(|timed| take(timed, None));
    }

    fn settled(&self) -> Nanos {
        let unread = self.survey.earliest.get((self.events / self.survey.events_per_epoch) as usize).copied();
        let waiting = self.open.values().flat_map(|group| group.waiting.values().flatten()).map(|timed| timed.begin);
        waiting.fold(unread.unwrap_or(Nanos(0)), Nanos::min)
    }

    #[inline]
    fn group(&mut self, key: u64) -> Option<&mut Group<Origin>> {
        match self.open.entry(key) {
            Entry::Occupied(group) => Some(group.into_mut()),
            Entry::Vacant(place) => {
                let to_come = self.survey.groups.remove(&key)?;
                let origins = Origins::for_calls(to_come.calls);
                Some(place.insert(Group { to_come, origins, waiting: FxHashMap::default() }))
            }
        }
    }

    #[inline]
    fn add_call(
        &mut self,
        call: &Call,
        origin: impl FnOnce(&Call) -> Origin,
        take: &mut impl FnMut(Timed, Option<Origin>),
    ) {
        let key = group_of(call.correlation);
        let Some(group) = self.group(key) else { return };
        group.origins.add(call.correlation, || origin(call));
        group.to_come.calls = group.to_come.calls.saturating_sub(1);
        if !group.waiting.is_empty() {
            let origin = group.origins.get(call.correlation).copied();
            group.waiting.remove(&call.correlation).into_iter().flatten().for_each(|timed| take(timed, origin));
            if group.to_come.calls == 0 {
                group.waiting.drain().flat_map(|(_, work)| work).for_each(|timed| take(timed, None));
            }
        }
        if group.is_done() {
            self.open.remove(&key);
        }
    }

    #[inline]
    fn add_work(&mut self, timed: Timed, take: &mut impl FnMut(Timed, Option<Origin>)) {
        let (correlation, key) = (timed.work.correlation, group_of(timed.work.correlation));
        let Some(group) = self.group(key) else { return take(timed, None) };
        group.to_come.work = group.to_come.work.saturating_sub(1);
        match group.origins.get(correlation) {
            None if group.to_come.calls > 0 && correlation != Correlation::NONE => {
                group.waiting.entry(correlation).or_default().push(timed);
            }
            origin => take(timed, origin.copied()),
        }
        if group.is_done() {
            self.open.remove(&key);
        }
    }

    /// How many calls and pieces of work are being kept.
    #[cfg(test)]
    pub(super) fn held(&self) -> usize {
        self.open.values().map(|group| group.origins.all.len() + group.waiting.values().flatten().count()).sum()
    }
}

impl<Origin> Group<Origin> {
    fn is_done(&self) -> bool {
        self.to_come.work == 0 && self.waiting.is_empty()
    }
}
