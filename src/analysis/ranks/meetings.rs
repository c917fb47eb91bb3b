//! Finds the stays that belong together, one from each rank.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Member;
use super::part::{Channel, Stay};
use crate::event::{CollectiveKind, Nanos};

/// A stay, and the index of its member.
#[derive(Clone, Copy)]
pub struct Attendance<'a> {
    pub member: usize,
    pub stay: &'a Stay,
}

#[derive(Default)]
pub struct Meetings<'a> {
    attendances: Vec<Attendance<'a>>,
    /// Some kernels had only their order to go by, and that did not agree between the ranks.
    pub unmatched_kernels: bool,
}

fn together(one: &Attendance, other: &Attendance) -> bool {
    (one.stay.channel, one.stay.sequence) == (other.stay.channel, other.stay.sequence)
}

impl<'a> Meetings<'a> {
    /// Keeps those at which every member that the trace has is seen.
    pub fn of(members: &[Member<'a>]) -> Self {
        let mut sizes = FxHashMap::<u64, usize>::default();
        for communicator in members.iter().flat_map(|member| member.process.communicators.values()) {
            *sizes.entry(communicator.key).or_default() += 1;
        }
        let of_member =
            |(member, it): (usize, &Member<'a>)| it.part.stays.iter().map(move |stay| Attendance { member, stay });
        let mut all: Vec<_> = members.iter().enumerate().flat_map(of_member).collect();
        all.sort_unstable_by_key(|it| (it.stay.channel, it.stay.sequence, it.member));

        let is_complete = |meeting: &[Attendance]| {
            meeting.len() > 1
                && meeting.len()
                    == match meeting[0].stay.channel {
                        Channel::Collectives { key } => sizes.get(&key).copied().unwrap_or(0),
                        Channel::Pair { .. } => 2,
                        Channel::Stream(_) => members.len(),
                    }
        };
        let agrees = |meeting: &[Attendance]| {
            let kind = meeting[0].stay.kind;
            kind.is_point_to_point() || meeting.iter().all(|it| it.stay.kind == kind)
        };
        let ranks: FxHashSet<_> = members.iter().filter_map(|member| member.process.identity.rank).collect();
        let in_step = ranks.len() == members.len() && members.iter().all(|member| member.part.whole);
        let mut astray = FxHashSet::default();
        for meeting in all.chunk_by(together).filter(|meeting| matches!(meeting[0].stay.channel, Channel::Stream(_))) {
            // A profile starts where each rank's program says, so only equal counts show that they are in step.
            let may_end_apart = members.iter().all(|member| !member.imported);
            if !in_step || !agrees(meeting) || !is_complete(meeting) && !may_end_apart {
                astray.insert(meeting[0].stay.channel);
            }
        }
        let counts = |meeting: &&[Attendance]| {
            is_complete(meeting) && agrees(meeting) && !astray.contains(&meeting[0].stay.channel)
        };
        Self {
            attendances: all.chunk_by(together).filter(counts).flatten().copied().collect(),
            unmatched_kernels: !astray.is_empty(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Attendance<'a>]> + Clone {
        self.attendances.chunk_by(together)
    }
}

/// Whether no rank can leave before every rank has come. A root, or a sender, may.
pub fn binds_all(kind: CollectiveKind) -> bool {
    use CollectiveKind::*;
    matches!(kind, AllReduce | AllGather | ReduceScatter | AllToAll | Create)
}

impl Member<'_> {
    /// On its host's wall clock.
    pub fn since_1970(&self, moment: Nanos) -> i128 {
        i128::from(moment.0) + i128::from(self.process.identity.wall_offset_ns)
    }
}
