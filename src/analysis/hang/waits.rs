//! The graph of who waits for whom, and what is wrong at each place where the waits end.

use std::collections::BTreeMap;

use super::meetings::{self, Job, Meeting, Obstacle};
use super::member::*;
use super::{Cause, Fault, Side, nearly, sinks};
use crate::event::CollectiveKind;

/// Processes that end together were last heard from up to a heartbeat apart.
const HEARTBEAT_NS: u64 = 750_000_000;

/// Its first nodes are the members, and the rest are the meetings.
pub struct Waits<'a> {
    job: Job<'a>,
    over: bool,
    meetings: Vec<(Meeting, Obstacle)>,
    edges: Vec<Vec<usize>>,
    backwards: Vec<Vec<usize>>,
}

impl<'a> Waits<'a> {
    pub fn of(job: Job<'a>, over: bool) -> Self {
        let count = job.members.len();
        let at: Vec<_> = (0..count).map(|index| job.meetings_of(index)).collect();
        let (mut nodes, mut meetings, mut edges) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (index, seen) in at.iter().enumerate() {
            let possible = if seen.is_empty() { job.possible_meetings_of(index) } else { Vec::new() };
            let mut node = |&meeting: &Meeting| {
                *nodes.entry(meeting).or_insert_with(|| {
                    meetings.push((meeting, job.obstacle(meeting, &at)));
                    count + meetings.len() - 1
                })
            };
            let mut targets: Vec<_> = seen.iter().chain(&possible).map(&mut node).collect();
            let explains = |node: &usize| {
                let obstacle: &Obstacle = &meetings[node - count].1;
                obstacle.members.iter().any(|&other| other != index) || !obstacle.disagreement.is_empty()
            };
            if seen.is_empty() || targets.iter().any(explains) {
                targets.retain(explains);
            }
            edges.push(targets);
        }
        edges.extend(meetings.iter().map(|(_, obstacle)| obstacle.members.clone()));
        let mut backwards = vec![Vec::new(); edges.len()];
        for (node, targets) in edges.iter().enumerate() {
            targets.iter().for_each(|&target| backwards[target].push(node));
        }
        // A meeting that nobody stands at was only a possibility.
        for node in (count..edges.len()).filter(|&node| backwards[node].is_empty()).collect::<Vec<_>>() {
            std::mem::take(&mut edges[node])
                .into_iter()
                .for_each(|target| backwards[target].retain(|&one| one != node));
        }
        Self { job, over, meetings, edges, backwards }
    }

    pub fn faults(&self, missing: &[u32]) -> Vec<Fault> {
        // Sinks with one cause make one fault, so that a host's eight dead ranks are told of once.
        let mut found: BTreeMap<_, (Fault, Vec<usize>)> = BTreeMap::new();
        for sink in sinks::sinks(&self.edges) {
            let Some(fault) = self.fault_at(&sink, missing) else { continue };
            let apart = (!fault.sides.is_empty()).then(|| fault.meeting.as_ref().map(|meeting| meeting.0));
            let (merged, nodes) = found.entry((fault.cause, apart)).or_insert((fault.clone(), Vec::new()));
            if !nodes.is_empty() {
                merged.culprits.extend(fault.culprits);
                if merged.meeting.is_none() {
                    (merged.meeting, merged.nearest) = (fault.meeting, fault.nearest);
                }
                merged.certain |= fault.certain;
            }
            nodes.extend(sink);
        }
        found.into_values().filter_map(|(fault, nodes)| self.with_waiting(fault, nodes)).collect()
    }

    fn with_waiting(&self, mut fault: Fault, nodes: Vec<usize>) -> Option<Fault> {
        let Job { members, after_ns, .. } = self.job;
        fault.culprits.sort_unstable();
        fault.culprits.dedup();
        let reaches = sinks::reachable(&self.backwards, nodes);
        fault.waiting = (0..members.len())
            .filter(|index| reaches[*index] && fault.culprits.binary_search(index).is_err())
            .collect();
        fault.nearest.retain(|index| fault.waiting.binary_search(index).is_ok());
        let at_rest = |&index: &usize| !members[index].was_working(after_ns);
        let involved = || fault.waiting.iter().chain(&fault.culprits);
        let stands_by = |&index: &usize| members[index].stands_by(after_ns);
        let is_proven =
            fault.certain || fault.cause.is_down() || fault.cause == Cause::Mismatch && fault.meeting.is_some();
        fault.unawaited =
            !is_proven && involved().any(stands_by) && involved().all(|it| stands_by(it) || !self.job.stalled[*it]);
        // What the driver has not confirmed may have finished. Of one that no longer runs, no more will be learnt.
        let is_sure = |&index: &usize| {
            members[index].condition != Condition::Running || self.job.stuck[index].iter().any(|queue| queue.confirmed)
        };
        fault.certain |= match fault.cause {
            _ if fault.unawaited => false,
            Cause::Slow | Cause::Unseen => false,
            Cause::Mismatch => true,
            // One that works may have set them free since they last wrote.
            Cause::Unknown if members.iter().any(|member| member.is_in_job() && member.works(after_ns)) => false,
            Cause::Kernel => fault.culprits.iter().any(|index| at_rest(index) && is_sure(index)),
            cause if cause.is_down() => !fault.waiting.is_empty(),
            _ => fault.waiting.iter().chain(&fault.culprits).any(at_rest),
        };
        (fault.cause != Cause::Slow || !fault.waiting.is_empty()).then_some(fault)
    }

    fn fault_at(&self, sink: &[usize], missing: &[u32]) -> Option<Fault> {
        let count = self.job.members.len();
        let (members, nodes): (Vec<usize>, Vec<usize>) = sink.iter().partition(|&&node| node < count);
        let fault = |cause, culprits: Vec<usize>, node: Option<usize>| {
            let meeting = node.map(|node| &self.meetings[node - count]);
            let unseen = meeting.map_or(0, |meeting| meeting.1.unseen);
            let meeting = meeting.map(|&(meeting, _)| (meeting, self.job.call_at(meeting).cloned()));
            let (absent, waiting, sides) = Default::default();
            let nearest = node.map_or(Vec::new(), |node| self.backwards[node].clone());
            Fault {
                cause,
                culprits,
                absent,
                waiting,
                nearest,
                meeting,
                sides,
                unseen,
                certain: false,
                unawaited: false,
            }
        };
        match (&members[..], &nodes[..]) {
            (&[index], _) => {
                // A later meeting also lacks those who stand at the earlier.
                let order = |&node: &usize| {
                    let (meeting, obstacle) = &self.meetings[node - count];
                    (obstacle.parties.saturating_sub(self.backwards[node].len()), *meeting)
                };
                let earliest = self.backwards[index].iter().copied().min_by_key(order);
                let (cause, certain) = self.cause_in(index, earliest.map(|node| self.meetings[node - count].0))?;
                let culprits = if cause == Cause::Unknown { Vec::new() } else { vec![index] };
                Some(Fault { certain, ..fault(cause, culprits, earliest) })
            }
            ([], &[node]) if self.backwards[node].is_empty() => None,
            ([], &[node]) => Some(match &self.meetings[node - count] {
                (_, Obstacle { disagreement, .. }) if !disagreement.is_empty() => {
                    let calls = disagreement.iter().map(|(index, step)| (*index, Some(step.clone())));
                    let (sides, culprits) = sides(calls, |step| step.exchange().map(meetings::terms));
                    let called = disagreement[0].1.exchange().map(|call| (Meeting::of(call), None));
                    Fault { sides, meeting: called, ..fault(Cause::Mismatch, culprits, Some(node)) }
                }
                (Meeting::OnHost { kind: CollectiveKind::Create, .. }, obstacle)
                    if obstacle.unseen > 0 && obstacle.unseen == missing.len() =>
                {
                    Fault { absent: missing.into(), ..fault(Cause::NeverEntered, Vec::new(), Some(node)) }
                }
                // Nobody else has a part in it.
                (Meeting::Graph { .. }, Obstacle { unseen: 0, parties: 0 | 1, .. })
                    if self.backwards[node].len() == 1 =>
                {
                    fault(Cause::Kernel, self.backwards[node].clone(), None)
                }
                _ => fault(Cause::Unknown, Vec::new(), Some(node)),
            }),
            _ => {
                let call = |index: usize| {
                    let node = self.edges[index].first()?;
                    self.job.call_of(index, self.meetings[node - count].0).cloned()
                };
                let calls = members.iter().map(|&index| (index, call(index)));
                let (sides, culprits) = sides(calls, |step| step.exchange().map(Meeting::of));
                Some(Fault { sides, ..fault(Cause::Mismatch, culprits, None) })
            }
        }
    }

    /// It may compare two hosts' clocks, so the margin is wide.
    fn fell_silent_first(&self, index: usize) -> bool {
        let Job { members, after_ns, .. } = self.job;
        let mut waiting = self.backwards[index].iter().flat_map(|&node| &self.backwards[node]);
        let margin_ns = nearly(after_ns).max(HEARTBEAT_NS);
        waiting.any(|&other| members[index].silent_ns.saturating_sub(members[other].silent_ns) > margin_ns)
    }

    /// What is wrong with a member that waits for nobody, and whether that is a hang even if nobody waits for it.
    fn cause_in(&self, index: usize, awaited: Option<Meeting>) -> Option<(Cause, bool)> {
        let Job { members, after_ns, .. } = self.job;
        let (member, stalled) = (&members[index], self.job.stalled[index]);
        // Calls that give the device nothing, as a loop that polls makes them, do not bring it nearer to the others.
        let only_calls = member.condition == Condition::Running
            && member.devices.as_ref().is_some_and(|it| it.quiet_ns >= after_ns && it.unfinished.is_empty());
        let working = member.was_working(after_ns) && !only_calls;
        // If all have been killed since, one that had long stood still by then did not stop for that reason.
        // Nor did one that worked for as long as those who waited for it lived.
        let outlived = self.over
            && member.condition.is_down()
            && if working { awaited.is_some() && !self.fell_silent_first(index) } else { stalled || awaited.is_some() };
        let unasked = || {
            let runs = |other: &&Member| other.condition == Condition::Running && !other.helper;
            let mut others = members.iter().filter(runs).peekable();
            member.silent_ns >= after_ns
                && member.is_in_job()
                && (member.seats.is_empty() || member.seats.iter().any(|seat| !seat.ended))
                && others.peek().is_some()
                && others.all(|other| !other.was_working(after_ns))
        };
        let found = |cause, certain| (certain || awaited.is_some()).then_some((cause, certain));
        match if outlived { Condition::Running } else { member.condition } {
            Condition::Frozen => found(Cause::Frozen, member.silent_ns >= after_ns && !member.helper),
            // Python's multiprocessing ends its workers with `_exit`, so only a signal proves that this end was a bad one.
            Condition::Dead(signal) if unasked() => Some((Cause::Died, signal.is_some())),
            Condition::Dead(_) => found(Cause::Died, false),
            Condition::FrozenOrDead if unasked() => Some((Cause::FrozenOrDead, false)),
            Condition::FrozenOrDead => found(Cause::FrozenOrDead, members.len() == 1 && member.silent_ns >= after_ns),
            Condition::Exited => found(Cause::Exited, false),
            Condition::Paused | Condition::Mute => found(Cause::Unseen, false),
            Condition::Running if working && awaited.is_some_and(|it| self.job.is_behind_own_work(index, it)) => {
                Some((Cause::Kernel, true))
            }
            Condition::Running
                if !working && self.edges[index].is_empty() && member.may_wait_for_unseen_work(after_ns) =>
            {
                Some((Cause::Unseen, false))
            }
            Condition::Running if !self.job.stuck[index].is_empty() && self.edges[index].is_empty() => {
                Some((if working && awaited.is_some() { Cause::Slow } else { Cause::Kernel }, false))
            }
            Condition::Running if working => found(Cause::Slow, false),
            Condition::Running if stalled && self.edges[index].is_empty() => {
                let alone = self.job.stalled.iter().filter(|&&stalled| stalled).take(2).count() == 1;
                // Unless its streams are followed, it may stand in a collective that everybody has entered.
                let has_peers = member.seats.iter().any(|seat| seat.size > 1) || member.world_size > Some(1);
                let is_own = (alone || awaited.is_some()) && (member.devices.is_some() || !has_peers);
                Some((if is_own { Cause::BlockedCall } else { Cause::Unknown }, false))
            }
            Condition::Running => found(
                if awaited.and_then(Meeting::key).is_some() { Cause::NeverEntered } else { Cause::HostCode },
                false,
            ),
        }
    }
}

/// Sorts members by what they called. If more than half agree, the others are at fault.
fn sides<K: Ord>(
    calls: impl Iterator<Item = (usize, Option<Step>)>,
    key: impl Fn(&Step) -> Option<K>,
) -> (Vec<Side>, Vec<usize>) {
    let mut sides = BTreeMap::new();
    for (index, step) in calls {
        sides.entry(step.as_ref().and_then(&key)).or_insert((Vec::new(), step)).0.push(index);
    }
    let mut sides: Vec<Side> = sides.into_values().collect();
    sides.iter_mut().for_each(|side| side.0.sort_unstable());
    sides.sort_by_key(|side| (std::cmp::Reverse(side.0.len()), side.0[0]));
    let others: Vec<_> = sides.iter().skip(1).flat_map(|side| side.0.iter().copied()).collect();
    let outvoted = sides.first().is_some_and(|largest| largest.0.len() > others.len());
    (sides, if outvoted { others } else { Vec::new() })
}
