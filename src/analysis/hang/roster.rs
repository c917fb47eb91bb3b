//! Picks the processes of one attempt at one job out of all that a folder holds, and settles who has which rank.

use std::collections::{BTreeMap, HashSet};

use super::{Condition, Member};

/// Where a process came from. The times are on its host's wall clock, and count only where nothing else tells.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub job: String,
    pub run_id: String,
    pub started: i128,
    /// It has given a device work.
    pub works: bool,
    /// Its job is the one that was asked about.
    pub wanted: bool,
}

#[derive(Debug, Default)]
pub struct Roster {
    /// By rank.
    pub members: Vec<Member>,
    pub world_size: Option<u32>,
    /// How many processes were left out because they ended in an earlier run, or run in another job.
    pub earlier: usize,
    pub foreign: usize,
}

type Entry = (Origin, Member);

/// The job is the latest that still runs, or else the latest.
pub fn select(all: Vec<Entry>) -> Roster {
    let weight = |(origin, member): &&Entry| {
        let (in_job, alive) = (member.is_in_job(), member.condition.is_alive());
        (origin.wanted, in_job && alive, alive, in_job, !member.seats.is_empty(), origin.started)
    };
    let Some(anchor) = all.iter().max_by_key(weight) else { return Roster::default() };
    let (job, is_over) = (anchor.0.job.clone(), !anchor.1.condition.is_alive());
    let anchors_keys: HashSet<_> = keys(&anchor.1).collect();
    let (linked, strangers) = links(&all, anchor);
    let is_its_job = |origin: &Origin| origin.job == job && !strangers.contains(origin.run_id.as_str());
    let is_core = |(origin, member): &&Entry| {
        keys(member).any(|key| linked.contains(&key))
            || is_its_job(origin) && member.condition.is_alive() && !is_rival(member, &anchor.1, &anchors_keys)
            || is_over && origin.started == anchor.0.started
    };
    let core: Vec<_> = all.iter().filter(is_core).collect();
    let core_keys: HashSet<_> = core.iter().flat_map(|entry| keys(&entry.1)).collect();
    let began = core.iter().map(|entry| entry.0.started).min().unwrap_or(0);
    let belongs = |(origin, member): &Entry| {
        keys(member).any(|key| core_keys.contains(&key))
            || is_its_job(origin)
                && (member.condition.is_alive() || member.heard_at >= began)
                && !is_rival(member, &anchor.1, &anchors_keys)
    };
    let kept: Vec<_> = all.iter().map(belongs).collect();

    let (mut roster, mut entries) = (Roster::default(), Vec::new());
    for (entry, kept) in all.into_iter().zip(kept) {
        match kept {
            true => entries.push(entry),
            false if entry.1.condition.is_alive() => roster.foreign += 1,
            false => roster.earlier += 1,
        }
    }
    roster.world_size = settle_ranks(&mut entries);
    entries.sort_by_key(|(origin, member)| (member.rank.is_none(), member.rank, origin.started));
    roster.members = entries.into_iter().map(|(_, member)| member).collect();
    roster
}

/// The communicators that lead to the anchor, and the runs that are of other jobs although no launcher says so.
///
/// Each rank may have a run of its own. So a run is a stranger only if it has communicators and none leads to the anchor.
fn links<'a>(all: &'a [Entry], anchor: &Entry) -> (HashSet<u64>, HashSet<&'a str>) {
    let mut linked: HashSet<_> = keys(&anchor.1).collect();
    let (mut runs, mut rest) = (HashSet::from([anchor.0.run_id.as_str()]), Vec::from_iter(all));
    loop {
        let found: Vec<_> = rest.extract_if(.., |entry| keys(&entry.1).any(|key| linked.contains(&key))).collect();
        if found.is_empty() {
            break;
        }
        linked.extend(found.iter().flat_map(|entry| keys(&entry.1)));
        runs.extend(found.iter().map(|entry| entry.0.run_id.as_str()));
    }
    let is_stranger = |(origin, member): &&Entry| {
        origin.job.is_empty()
            && member.rank.is_none()
            && keys(member).next().is_some()
            && !runs.contains(&*origin.run_id)
    };
    (linked, rest.into_iter().filter(is_stranger).map(|entry| entry.0.run_id.as_str()).collect())
}

fn keys(member: &Member) -> impl Iterator<Item = u64> {
    member.seats.iter().map(|seat| seat.key).filter(|&key| key != 0)
}

/// The largest communicator, and of those the first.
fn world(member: &Member) -> Option<&super::Seat> {
    member.seats.iter().rev().filter(|seat| seat.key != 0).max_by_key(|seat| seat.size)
}

/// Two communicators that each hold every rank, with no process in both, are of two attempts.
fn is_rival(member: &Member, anchor: &Member, anchors_keys: &HashSet<u64>) -> bool {
    let holds_all = |member: &Member| world(member).is_some_and(|seat| Some(seat.size) == member.world_size);
    holds_all(member) && holds_all(anchor) && !keys(member).any(|key| anchors_keys.contains(&key))
}

/// Leaves each rank with one process, and returns how many ranks there should be.
fn settle_ranks(entries: &mut [Entry]) -> Option<u32> {
    // One task of Slurm's may start several workers, which all inherit its number. Then their communicator knows better.
    let mut seen = HashSet::new();
    let mut seated = entries.iter().filter_map(|(_, member)| Some((member.rank, world(member)?.key)));
    let mut world_size = entries.iter().filter_map(|(_, member)| member.world_size).max();
    if seated.any(|(rank, key)| rank.is_none() || !seen.insert((rank, key))) {
        let largest = entries.iter().filter_map(|(_, member)| world(member)).max_by_key(|seat| seat.size);
        let (key, size) = largest.map(|seat| (seat.key, seat.size)).unwrap_or_default();
        let mut is_one_each = true;
        for (_, member) in entries.iter_mut() {
            let places: Vec<_> = member.seats.iter().filter(|seat| seat.key == key).map(|seat| seat.place).collect();
            member.rank = if let [place] = places[..] { Some(place) } else { None };
            is_one_each &= places.len() <= 1;
        }
        world_size = is_one_each.then_some(size);
    }
    let mut claims: BTreeMap<u32, Vec<&mut Entry>> = BTreeMap::new();
    for entry in entries {
        if let Some(rank) = entry.1.rank {
            claims.entry(rank).or_default().push(entry);
        }
    }
    for mut claimants in claims.into_values() {
        // A worker starts after the process whose variables it inherits.
        claimants.sort_by_key(|(origin, member)| {
            (member.seats.is_empty(), !origin.works, member.condition == Condition::Exited, origin.started)
        });
        for (_, member) in claimants.into_iter().skip(1) {
            (member.rank, member.helper) = (None, true);
        }
    }
    world_size
}
