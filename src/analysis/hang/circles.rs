//! Tells which processes launch their graphs together: those that share a communicator whose collectives were captured.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::member::*;
use super::sinks;

/// The circle of all those in whose communicators nothing was captured.
pub const REST: usize = usize::MAX;

pub struct Circles {
    /// For each member, the index of the first member of its circle, or [`REST`].
    pub of: Vec<usize>,
    /// For each circle, its communicators, with how many of their places have no trace.
    pub communicators: HashMap<usize, BTreeMap<u64, usize>>,
}

impl Circles {
    pub fn new(members: &[Member]) -> Self {
        let seats =
            || members.iter().enumerate().flat_map(|(index, it)| it.seats.iter().map(move |seat| (index, seat)));
        let is_shared = |seat: &Seat| seat.captured && seat.key != 0 && seat.size > 1;
        let keys: BTreeSet<_> = seats().filter(|(_, seat)| is_shared(seat)).map(|(_, seat)| seat.key).collect();
        let (mut edges, mut parties) = (vec![Vec::new(); members.len()], BTreeMap::new());
        for (index, seat) in seats().filter(|(_, seat)| keys.contains(&seat.key)) {
            let (first, unseen) = parties.entry(seat.key).or_insert((index, seat.size as usize));
            *unseen = unseen.saturating_sub(1);
            edges[*first].push(index);
            edges[index].push(*first);
        }
        let mut circles = Self { of: vec![REST; members.len()], communicators: HashMap::new() };
        // Every edge goes both ways, so each connected part is a sink.
        for circle in sinks::sinks(&edges).into_iter().filter(|circle| !edges[circle[0]].is_empty()) {
            let first = circle.iter().copied().min().unwrap_or(REST);
            circle.into_iter().for_each(|index| circles.of[index] = first);
        }
        for (key, (first, unseen)) in parties {
            circles.communicators.entry(circles.of[first]).or_default().insert(key, unseen);
        }
        circles
    }
}
