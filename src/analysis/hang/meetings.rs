//! Who waits for whom. A rank waits at a *meeting*, such as one collective, and a meeting waits for the ranks that keep
//! it from ending. Going through meetings keeps the edges as few as the ranks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::circles::{Circles, REST};
use super::member::*;
use crate::event::CollectiveKind::{self, Create, Receive, Send};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Meeting {
    Collective {
        key: u64,
        sequence: u64,
    },
    /// One that is not counted: the creation of a communicator, or a split.
    OnHost {
        key: u64,
        kind: CollectiveKind,
    },
    Transfer {
        key: u64,
        from: u32,
        to: u32,
        sequence: u64,
    },
    /// A graph makes no call of NCCL's, so launches are compared by their number, within one of the [`Circles`].
    Graph {
        circle: usize,
        number: u64,
    },
    /// A collective's kernel whose call was not seen.
    Kernel,
}

impl Meeting {
    pub fn of(Exchange { key, place, call }: Exchange) -> Self {
        let (peer, sequence) = (call.peer as u32, call.sequence);
        match call.kind {
            _ if key == 0 => Self::Kernel,
            Send => Self::Transfer { key, from: place, to: peer, sequence },
            Receive => Self::Transfer { key, from: peer, to: place, sequence },
            kind if sequence == 0 => Self::OnHost { key, kind },
            _ => Self::Collective { key, sequence },
        }
    }

    pub fn key(self) -> Option<u64> {
        match self {
            Self::Collective { key, .. } | Self::OnHost { key, .. } | Self::Transfer { key, .. } => Some(key),
            Self::Graph { .. } | Self::Kernel => None,
        }
    }
}

/// What keeps a meeting from ending. Members are given by their index.
#[derive(Debug, Default)]
pub struct Obstacle {
    pub members: Vec<usize>,
    /// The calls of the parties, if they do not agree.
    pub disagreement: Vec<(usize, Step)>,
    /// How many parties have a trace, and how many have none.
    pub parties: usize,
    pub unseen: usize,
}

/// Whether a member, with this seat, keeps a meeting from ending.
type Test<'a> = &'a dyn Fn(usize, &Seat) -> bool;

pub struct Job<'a> {
    pub members: &'a [Member],
    pub after_ns: u64,
    world_size: Option<u32>,
    some_run: bool,
    circles: Circles,
    pub stuck: Vec<Vec<&'a Queue>>,
    pub stalled: Vec<bool>,
    seats: HashMap<u64, BTreeMap<u32, (usize, &'a Seat)>>,
    /// Every call that is known, with its member, once for each place.
    calls: BTreeMap<Meeting, BTreeMap<u32, (usize, &'a Step)>>,
    /// For each communicator, the fewest collectives that a party has entered, and the first that they disagree on.
    marks: HashMap<u64, (u64, Option<u64>)>,
}

impl<'a> Job<'a> {
    pub fn new(members: &'a [Member], world_size: Option<u32>, after_ns: u64) -> Self {
        let stalled: Vec<_> = members.iter().map(|member| member.was_stalled(after_ns)).collect();
        let stuck = members.iter().map(|member| member.stuck_queues(after_ns)).collect();
        let (seats, calls, marks) = Default::default();
        let some_run = members.iter().any(|member| member.condition == Condition::Running);
        let circles = Circles::new(members);
        let mut job = Self { members, after_ns, world_size, some_run, circles, stuck, stalled, seats, calls, marks };
        for (index, member) in members.iter().enumerate() {
            for seat in member.seats.iter().filter(|seat| seat.key != 0) {
                job.seats.entry(seat.key).or_default().insert(seat.place, (index, seat));
                let fewest = &mut job.marks.entry(seat.key).or_insert((u64::MAX, None)).0;
                *fewest = seat.entered.min(*fewest);
            }
            let queued = member.queues().iter().flat_map(|queue| &queue.candidates);
            for step in member.seats.iter().flat_map(|seat| &seat.latest).chain(queued).chain(&member.open_calls) {
                if let Some(exchange) = step.exchange().filter(|exchange| exchange.key != 0) {
                    job.calls.entry(Meeting::of(exchange)).or_default().insert(exchange.place, (index, step));
                }
            }
        }
        for &meeting in job.calls.keys() {
            if let Meeting::Collective { key, sequence } = meeting
                && !job.disagreement(meeting).is_empty()
            {
                job.marks.entry(key).or_default().1.get_or_insert(sequence);
            }
        }
        job
    }

    /// One party's call, to describe the meeting by.
    pub fn call_at(&self, meeting: Meeting) -> Option<&'a Step> {
        self.calls.get(&meeting)?.values().next().map(|&(_, step)| step)
    }

    pub fn call_of(&self, index: usize, meeting: Meeting) -> Option<&'a Step> {
        let own = self.members[index].seats.iter().filter(|seat| Some(seat.key) == meeting.key());
        own.filter_map(|seat| self.calls.get(&meeting)?.get(&seat.place)).map(|&(_, step)| step).next()
    }

    /// The meetings that a member is seen to stand at.
    pub fn meetings_of(&self, index: usize) -> BTreeSet<Meeting> {
        let (member, stuck) = (&self.members[index], &self.stuck[index]);
        if !self.stalled[index] || stuck.iter().any(|queue| queue.is_own_work()) {
            return BTreeSet::new();
        }
        let mut meetings = BTreeSet::new();
        for queue in stuck {
            match queue.exchanges().next() {
                Some(_) => meetings.extend(queue.exchanges().map(Meeting::of)),
                None if queue.is_at_shared_graph() => drop(meetings.insert(self.graph(index, member.graph_number()))),
                None => drop(meetings.insert(Meeting::Kernel)),
            }
        }
        // A call that submits to a full stream blocks too, and then the stream says more.
        let open = member.blocked_calls(self.after_ns).filter_map(Step::exchange);
        meetings
            .extend(open.filter(|Exchange { call, .. }| stuck.is_empty() || call.kind.is_on_hosts()).map(Meeting::of));
        meetings
    }

    /// Where no stream tells, the meetings that a quiet member may stand at, going by what its host has asked for.
    pub fn possible_meetings_of(&self, index: usize) -> Vec<Meeting> {
        let member = &self.members[index];
        let unseen = member.devices.is_none() && member.quiet_ns >= self.after_ns;
        let blocked = self.stalled[index] && self.stuck[index].is_empty();
        // A communicator that does not block is waited for by polling, with no call open.
        let is_unmade = |seat: &&Seat| {
            let lacks_some = self.seats.get(&seat.key).is_some_and(|seats| seats.len() < seat.size as usize);
            lacks_some && seat.entered == 0 && !seat.ended && member.quiet_ns >= self.after_ns
        };
        let unmade = member.seats.iter().filter(is_unmade).map(|seat| Meeting::OnHost { key: seat.key, kind: Create });
        let mut meetings: Vec<_> = unmade.collect();
        if !(blocked || unseen && member.condition == Condition::Running) {
            return meetings;
        }
        for seat in member.seats.iter().filter(|seat| seat.key != 0 && !seat.ended) {
            let (key, place) = (seat.key, seat.place);
            let sequence = seat.entered.min(self.marks[&key].0.saturating_add(1));
            meetings.extend((sequence > 0).then_some(Meeting::Collective { key, sequence }));
            for (&peer, &(sent, received)) in &seat.peers {
                meetings.extend((sent > 0).then_some(Meeting::Transfer { key, from: place, to: peer, sequence: sent }));
                let sequence = received;
                meetings.extend((received > 0).then_some(Meeting::Transfer { key, from: peer, to: place, sequence }));
            }
        }
        if blocked && unseen && member.graphs_launched > 0 && self.circles.of[index] != REST {
            meetings.push(self.graph(index, member.graphs_launched));
        }
        meetings
    }

    fn graph(&self, index: usize, number: u64) -> Meeting {
        Meeting::Graph { circle: self.circles.of[index], number }
    }

    pub fn obstacle(&self, meeting: Meeting, at: &[BTreeSet<Meeting>]) -> Obstacle {
        let Some(key) = meeting.key() else { return self.unnamed_obstacle(meeting, at) };
        let Some(seats) = self.seats.get(&key) else { return Obstacle::default() };
        let size = seats.values().map(|(_, seat)| seat.size as usize).max().unwrap_or(0);
        let (parties, expected): (Vec<_>, _) = match meeting {
            Meeting::Transfer { from, to, .. } => ([from, to].iter().filter_map(|end| seats.get(end)).collect(), 2),
            _ => (seats.values().collect(), size),
        };
        let unseen = expected.saturating_sub(parties.len());
        let mut obstacle = Obstacle { parties: parties.len(), unseen, ..Obstacle::default() };
        // After a mismatch, one side may have gone on to the next collective.
        obstacle.disagreement = self.disagreement(match (meeting, self.marks[&key].1) {
            (Meeting::Collective { sequence, .. }, Some(first)) if first <= sequence => {
                Meeting::Collective { key, sequence: first }
            }
            _ => meeting,
        });
        if !obstacle.disagreement.is_empty() {
            return obstacle;
        }
        let is_down = |index: usize| self.members[index].condition.is_down();
        // In falling order of certainty. One that went down after it had long waited itself is hardly the cause.
        let tests: [Test; 3] = [
            &|index, seat| !self.has_entered(seat, meeting) || is_down(index) && !self.stalled[index],
            &|index, seat| !at[index].contains(&meeting) && self.is_held_up(index, seat, meeting, &at[index]),
            &|index, _| is_down(index) && self.some_run,
        ];
        for test in tests {
            if obstacle.members.is_empty() {
                obstacle.members.extend(parties.iter().filter(|(index, seat)| test(*index, seat)).map(|party| party.0));
            }
        }
        // Who has not joined a communicator has no seat in it, and nor has one that went down before its file said so.
        // If it is to hold the whole job, that tells who it is.
        let (holds_all, is_creation) =
            (self.world_size == Some(size as u32), matches!(meeting, Meeting::OnHost { kind: Create, .. }));
        if unseen > 0 && (holds_all && is_creation || obstacle.members.is_empty() && (holds_all || self.some_run)) {
            let joined: BTreeSet<_> = seats.values().map(|party| party.0).collect();
            let absent = |&index: &usize| {
                let is_cut_off = is_down(index) && !self.stalled[index];
                self.members[index].rank.is_some()
                    && !joined.contains(&index)
                    && (holds_all && is_creation || is_cut_off)
            };
            obstacle.members.extend((0..self.members.len()).filter(absent));
        }
        obstacle
    }

    fn has_entered(&self, seat: &Seat, meeting: Meeting) -> bool {
        let counts = |peer| seat.peers.get(&peer).copied().unwrap_or_default();
        match meeting {
            Meeting::Collective { sequence, .. } => seat.entered >= sequence,
            Meeting::Transfer { from, to, sequence, .. } if seat.place == from => counts(to).0 >= sequence,
            Meeting::Transfer { from, sequence, .. } => counts(from).1 >= sequence,
            Meeting::OnHost { kind: Create, .. } => true,
            _ => self.calls.get(&meeting).is_some_and(|calls| calls.contains_key(&seat.place)),
        }
    }

    /// Whether a member that has made its call is yet to run it, because its device is at something earlier.
    fn is_held_up(&self, index: usize, seat: &Seat, meeting: Meeting, at: &BTreeSet<Meeting>) -> bool {
        let is_past = at.iter().any(|&other| {
            matches!((other, meeting), (Meeting::Collective { .. }, Meeting::Collective { .. }))
                && other.key() == meeting.key()
                && other > meeting
        });
        !is_past && !matches!(meeting, Meeting::OnHost { .. }) && !self.queues_before(index, seat, meeting).is_empty()
    }

    /// The streams that stand at a member's call for a meeting, or at something older.
    fn queues_before(&self, index: usize, seat: &Seat, meeting: Meeting) -> Vec<&'a Queue> {
        let called_ns = self.calls.get(&meeting).and_then(|calls| calls.get(&seat.place)).map(|call| call.1.age_ns);
        let is_before = |queue: &&Queue| {
            queue.exchanges().any(|exchange| Meeting::of(exchange) == meeting)
                || queue.candidates.first().is_some_and(|first| called_ns.is_none_or(|age| first.age_ns >= age))
        };
        self.members[index].queues().iter().filter(is_before).collect()
    }

    /// Whether a member has made its call, which sits behind an operation of its own that does not end. What its other
    /// streams do then brings the meeting no nearer.
    pub fn is_behind_own_work(&self, index: usize, meeting: Meeting) -> bool {
        let is_behind = |seat: &Seat| {
            let queues = self.queues_before(index, seat, meeting);
            queues.iter().all(|queue| queue.confirmed && queue.stood_ns >= self.after_ns)
                && queues.iter().any(|queue| queue.is_own_work())
                && queues.iter().any(|queue| queue.operations > 1 || !queue.is_own_work())
        };
        let mut own = self.members[index].seats.iter().filter(|seat| Some(seat.key) == meeting.key());
        !matches!(meeting, Meeting::OnHost { .. }) && own.any(|seat| self.has_entered(seat, meeting) && is_behind(seat))
    }

    /// With no communicator to go by, any rank of the job may be a party, or for a graph any of its circle.
    fn unnamed_obstacle(&self, meeting: Meeting, at: &[BTreeSet<Meeting>]) -> Obstacle {
        let circle = if let Meeting::Graph { circle, .. } = meeting { Some(circle) } else { None };
        let takes_part = |&index: &usize| {
            let member = &self.members[index];
            // A process with no rank may be the one that only hands out the work.
            (member.is_in_job() || !member.helper && member.graphs_launched > 0)
                && circle.is_none_or(|circle| circle == self.circles.of[index])
        };
        let parties: Vec<_> = (0..self.members.len()).filter(takes_part).collect();
        let communicators = circle.and_then(|circle| self.circles.communicators.get(&circle));
        let mut members = match meeting {
            Meeting::Graph { number, .. } => {
                self.behind_graph(&parties, number, communicators.is_some_and(|all| all.len() == 1), at)
            }
            _ => {
                parties.iter().copied().filter(|&it| at[it].is_empty() && self.members[it].devices.is_some()).collect()
            }
        };
        members.extend(parties.iter().filter(|&&it| self.members[it].condition.is_down() && !self.stalled[it]));
        members.sort_unstable();
        members.dedup();
        let ranks = self.members.iter().filter(|member| member.rank.is_some()).count();
        let unseen = match communicators {
            Some(all) => all.values().copied().max().unwrap_or(0),
            None => (self.world_size.unwrap_or(0) as usize).saturating_sub(ranks),
        };
        Obstacle { members, disagreement: Vec::new(), parties: parties.len(), unseen }
    }

    /// Those that have yet to reach a graph launch. Unless all are `known` to be needed for it, it leaves out those that
    /// look like strangers to it.
    fn behind_graph(&self, parties: &[usize], wanted: u64, known: bool, at: &[BTreeSet<Meeting>]) -> Vec<usize> {
        let is_behind = |&index: &usize| {
            let member = &self.members[index];
            // The launch before has ended somewhere, so every party has made that one.
            let is_in_step = known || member.graphs_launched.saturating_add(1) >= wanted;
            match at[index].iter().any(|one| matches!(one, Meeting::Graph { .. })) {
                true => is_in_step && member.graph_number() < wanted,
                false if member.devices.is_none() => member.graphs_launched < wanted,
                false => is_in_step && member.graph_number() <= wanted && at[index].is_empty(),
            }
        };
        let behind: BTreeSet<_> = parties.iter().copied().filter(is_behind).collect();
        // A whole communicator that is behind may be another replica, which has nothing to do.
        let is_whole = |seats: &&BTreeMap<u32, (usize, &Seat)>| {
            let mut all = seats.values().map(|party| party.0);
            let first = all.clone().next();
            !known && all.clone().any(|index| Some(index) != first) && all.all(|index| behind.contains(&index))
        };
        let apart: BTreeSet<_> =
            self.seats.values().filter(is_whole).flat_map(|it| it.values().map(|it| it.0)).collect();
        behind.difference(&apart).copied().collect()
    }

    fn disagreement(&self, meeting: Meeting) -> Vec<(usize, Step)> {
        let calls = || self.calls.get(&meeting).into_iter().flat_map(BTreeMap::values);
        let terms: BTreeSet<_> = calls().filter_map(|(_, step)| step.exchange()).map(terms).collect();
        if terms.len() > 1 { calls().map(|&(index, step)| (index, step.clone())).collect() } else { Vec::new() }
    }
}

/// What the parties of one meeting have to agree on. What only moves data may call the same bytes by another type.
pub fn terms(Exchange { call, .. }: Exchange) -> (CollectiveKind, u64, u8, u8, i32) {
    use CollectiveKind::*;
    let bytes = call.bytes().unwrap_or(call.count);
    match call.kind {
        Send | Receive => (Send, bytes, 0, 0, 0),
        Create | Split => (call.kind, 0, 0, 0, 0),
        // The numbers from 5 on are handles of a program's own reductions, which differ from rank to rank.
        AllReduce | Reduce | ReduceScatter => (call.kind, call.count, call.data_type, call.reduction.min(5), call.peer),
        kind => (kind, bytes, 0, 0, call.peer),
    }
}
