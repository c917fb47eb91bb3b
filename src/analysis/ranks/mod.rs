//! Compares the ranks of a job. `part` takes each process's collectives from its events, `meetings` matches them across
//! ranks, `clocks` aligns the hosts by them, and `waiting` tells who waited for whom.

mod clocks;
mod meetings;
mod part;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::clocks::Clock;
use self::meetings::{Attendance, Meetings};
use self::part::Channel;
pub use self::part::{Collector, Part};
use super::durations::median;
use super::names;
use super::units::{count, counted, percent, time};
use crate::event::{CollectiveKind, CommunicatorId, Identity, Process};

/// A process's latest collectives are compared, up to this many.
const MOST_STAYS: usize = 1 << 16;
/// And fewer in a large job, so that all of them together are about this many.
const MOST_STAYS_IN_ALL: usize = 1 << 22;

/// Collectives of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveRow {
    /// None for kernels that no traced call launched, whose kind comes from their names.
    pub communicator: Option<CommunicatorId>,
    pub kind: CollectiveKind,
    pub count: u64,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub process: &'a Process,
    pub part: &'a Part,
    pub imported: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RankRow {
    pub identity: Identity,
    /// How many of its collectives were compared.
    pub collectives: u64,
    pub came_last: u64,
    pub waiting_ns: Option<u64>,
    /// From its first compared collective until everyone had come to its last.
    pub span_ns: Option<u64>,
    pub straggles: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// In the members' order.
    pub ranks: Vec<RankRow>,
    pub clocks: Vec<Clock>,
    pub meetings: u64,
    pub simulated: bool,
    /// A rank came when its kernel began. Otherwise, when its host made the call.
    pub by_device_times: bool,
    /// Which kinds of evidence matched the meetings.
    pub by_calls: bool,
    pub by_kernel_names: bool,
    pub verdict: String,
    pub warnings: Vec<String>,
}

impl CollectiveRow {
    pub fn word(&self) -> &'static str {
        if self.communicator.is_none() && self.kind == CollectiveKind::Send { "send_receive" } else { self.kind.word() }
    }

    /// It is safe to print.
    pub fn title(&self, process: &Process) -> String {
        let Some(id) = self.communicator else { return format!("{}, known only by its kernels' names", self.word()) };
        let Some(it) = process.communicators.get(&id) else { return self.word().into() };
        let name = if it.name.is_empty() { format!("communicator {}", it.id) } else { names::range(&it.name) };
        format!("{} on {name} ({})", self.word(), counted(it.size.into(), "rank", "ranks"))
    }
}

impl Part {
    /// Keeps the memory for a job of this many processes bounded.
    pub fn thin(&mut self, processes: usize) {
        let excess = self.stays.len().saturating_sub(MOST_STAYS_IN_ALL / processes.max(1));
        if excess > 0 {
            (self.stays, self.cut) = (self.stays.split_off(excess), true);
        }
    }
}

/// For each item, the first of those that it shares a tie with, directly or through others.
fn groups<Tie: Hash + Eq>(items: impl IntoIterator<Item = Vec<Tie>>) -> Vec<usize> {
    fn root(parents: &[usize], mut item: usize) -> usize {
        while parents[item] != item {
            item = parents[item];
        }
        item
    }
    let (mut parents, mut holders) = (Vec::new(), FxHashMap::default());
    for (item, ties) in items.into_iter().enumerate() {
        parents.push(item);
        for tie in ties {
            let [one, other] = [item, *holders.entry(tie).or_insert(item)].map(|item| root(&parents, item));
            parents[one.max(other)] = one.min(other);
        }
    }
    (0..parents.len()).map(|item| root(&parents, item)).collect()
}

/// For each process, the first of its run. Each host of a job has a `gputap run` of its own, and those count as one run
/// if they share a communicator, or a launcher's name that no two attempts at the job have used.
pub fn runs(members: &[Member]) -> Vec<usize> {
    #[derive(Hash, PartialEq, Eq)]
    enum Tie<'a> {
        Run(&'a str),
        Communicator(u64),
        Name(&'a str),
    }
    let (mut holders, mut reused) = (FxHashMap::default(), FxHashSet::from_iter([""]));
    for Identity { job, rank, run_id, .. } in members.iter().map(|member| &member.process.identity) {
        if *holders.entry((job, rank)).or_insert(run_id) != run_id {
            reused.insert(job);
        }
    }
    groups(members.iter().map(|Member { process, part, .. }| {
        let name = Some(&*process.identity.job).filter(|job| !reused.contains(job)).map(Tie::Name);
        keys(process, part).map(Tie::Communicator).chain(name).chain([Tie::Run(&process.identity.run_id)]).collect()
    }))
}

/// The keys of the communicators that the process has used. A forked child has only heard of its parent's.
fn keys<'a>(process: &'a Process, part: &'a Part) -> impl Iterator<Item = u64> + 'a {
    let used = part.rows.iter().filter_map(|row| process.communicators.get(&row.communicator?));
    used.map(|communicator| communicator.key).filter(|&key| key != 0)
}

/// The jobs among the processes of one run. Those that share a communicator are one, and so are all that have none.
pub fn jobs(members: &[Member]) -> Vec<Job> {
    let members: Vec<_> = members.iter().filter(|member| !member.part.rows.is_empty()).collect();
    let ties = |member: &&Member| {
        Some(keys(member.process, member.part).collect::<Vec<_>>()).filter(|keys| !keys.is_empty()).unwrap_or(vec![0])
    };
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    groups(members.iter().map(ties))
        .into_iter()
        .zip(&members)
        .for_each(|(job, member)| jobs.entry(job).or_default().push(**member));
    jobs.values().filter(|members| members.len() > 1).map(|members| judge(members)).collect()
}

fn judge(members: &[Member]) -> Job {
    let meetings = Meetings::of(members);
    let clocks = clocks::align(members, &meetings);
    let on_devices = meetings.iter().filter(|meeting| !meeting[0].stay.kind.is_on_hosts());
    let all_are = |timed, meeting: &[Attendance]| meeting.iter().all(|it| it.stay.timed == timed);
    let by_device_times = on_devices.clone().any(|meeting| all_are(true, meeting));
    let compared = on_devices.filter(|meeting| all_are(by_device_times, meeting));
    let is_by_name = |meeting: &[Attendance]| matches!(meeting[0].stay.channel, Channel::Stream(_));
    let [by_calls, by_kernel_names] =
        [false, true].map(|by_name| compared.clone().any(|meeting| is_by_name(meeting) == by_name));
    let waiting = waiting::measure(members, compared, &clocks);
    let (stragglers, warnings) = (waiting.stragglers(), warnings(members, &meetings, &clocks));
    let mut job = Job {
        ranks: waiting.rows,
        clocks,
        meetings: waiting.meetings,
        simulated: members.iter().any(|member| member.process.simulated),
        by_device_times,
        by_calls,
        by_kernel_names,
        verdict: String::new(),
        warnings,
    };
    job.verdict = job.blame(&stragglers);
    job
}

fn warnings(members: &[Member], meetings: &Meetings, clocks: &[Clock]) -> Vec<String> {
    let size = members.iter().filter_map(|member| member.process.identity.world_size).max().unwrap_or(0) as usize;
    let adrift = clocks.iter().filter(|clock| clock.uncertainty_ns.is_none()).count();
    let warnings = [
        (members.len() < size).then(|| format!("only {} of the job's {size} ranks are compared", members.len())),
        members.iter().any(|member| member.part.cut).then(|| "only the latest collectives are compared".into()),
        meetings.unmatched_kernels.then(|| {
            "some of NCCL's kernels are not compared: they have only their order to go by, and the traces are not in step".into()
        }),
        (adrift > 0).then(|| format!("no collective ties {adrift} of the {} clocks to the first, so they are taken as they are", clocks.len())),
    ];
    warnings.into_iter().flatten().collect()
}

impl RankRow {
    pub fn title(&self) -> String {
        self.identity.rank.map_or(format!("process {}", self.identity.pid), |rank| format!("rank {rank}"))
    }
}

impl Job {
    /// Marks the stragglers, unless a wrong clock could explain them, and returns the verdict.
    fn blame(&mut self, stragglers: &[usize]) -> String {
        const MOST_NAMED: usize = 8;
        let others =
            || (0..self.ranks.len()).filter(|member| !stragglers.contains(member)).map(|member| &self.ranks[member]);
        let typical = |figure: fn(&RankRow) -> Option<u64>| median(others().filter_map(figure)).unwrap_or(0);
        let (waiting_ns, span_ns) = (typical(|row| row.waiting_ns), typical(|row| row.span_ns));
        let Some(&first) = stragglers.first() else {
            return match self.meetings {
                0 => "No collective can be compared across the ranks.".into(),
                _ => format!(
                    "No rank stands out as a straggler. The typical one waits for others {} of the time.",
                    percent(waiting_ns, span_ns)
                ),
            };
        };
        let mut names: Vec<_> = stragglers.iter().take(MOST_NAMED).map(|&member| self.ranks[member].title()).collect();
        names.extend((stragglers.len() > MOST_NAMED).then(|| format!("{} more", stragglers.len() - MOST_NAMED)));
        let (names, row) = (names.join(", "), &self.ranks[first]);
        // A rank on the same host that does wait is a witness that needs no clock.
        let has_witness =
            |clock: &Clock| clock.members.contains(&first) && clock.members.iter().any(|it| !stragglers.contains(it));
        let doubt_ns = self.clocks.iter().map(|clock| clock.uncertainty_ns.unwrap_or(u64::MAX)).max().unwrap_or(0);
        if !self.by_device_times
            && !self.clocks.iter().any(has_witness)
            && doubt_ns >= waiting_ns / row.came_last.max(1)
        {
            return format!(
                "Cannot tell: it looks as if the others wait for {names}, but the clocks may be wrong by as much. Device timing would tell."
            );
        }
        let verdict = format!(
            "{} {names}. The typical other rank waits {}, {} of the time, and {} waits {}. It came last to {} of its {}.",
            if stragglers.len() == 1 { "The straggler is" } else { "The stragglers are" },
            time(waiting_ns),
            percent(waiting_ns, span_ns),
            row.title(),
            time(row.waiting_ns.unwrap_or(0)),
            count(row.came_last),
            counted(row.collectives, "collective", "collectives"),
        );
        stragglers.iter().for_each(|&member| self.ranks[member].straggles = true);
        verdict
    }
}
