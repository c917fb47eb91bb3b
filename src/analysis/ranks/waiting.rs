//! How long each rank waited for the others, and who they waited for.

use super::meetings::{Attendance, binds_all};
use super::{Clock, Member, RankRow};
use crate::event::Nanos;

/// A straggler costs the others at least this part of their time.
const LEAST_COST: f64 = 0.05;

pub struct Waiting {
    pub rows: Vec<RankRow>,
    pub meetings: u64,
    /// Each member's waiting as a part of its time, without its one longest wait, which is no habit.
    habits: Vec<f64>,
}

/// How long after each of them the last one came.
fn waits(meeting: &[Attendance], members: &[Member], offsets: &[i128]) -> Vec<u64> {
    let stayed =
        |it: &Attendance| it.stay.end.filter(|_| it.stay.timed).map_or(u64::MAX, |end| end.since(it.stay.begin));
    if meeting[0].stay.timed && binds_all(meeting[0].stay.kind) {
        // The kernels end together, so the shortest is that of the last to come, whatever the clocks say.
        let shortest = meeting.iter().map(stayed).min().unwrap_or(0);
        return meeting.iter().map(|it| stayed(it) - shortest).collect();
    }
    let came = |it: &Attendance| members[it.member].since_1970(it.stay.begin) + offsets[it.member];
    let last = meeting.iter().map(came).max().unwrap_or(0);
    meeting.iter().map(|it| u64::try_from(last - came(it)).unwrap_or(u64::MAX).min(stayed(it))).collect()
}

/// The length of the union, since a rank can wait on several streams at once. They are in order.
fn covered<'a>(waits: impl Iterator<Item = &'a (Nanos, u64)>) -> u64 {
    let (mut sum, mut reached) = (0, 0);
    for &(Nanos(begin), ns) in waits {
        let end = begin.saturating_add(ns);
        (sum, reached) = (sum + end.saturating_sub(begin.max(reached)), end.max(reached));
    }
    sum
}

pub fn measure<'a>(
    members: &[Member],
    meetings: impl Iterator<Item = &'a [Attendance<'a>]>,
    clocks: &[Clock],
) -> Waiting {
    let mut offsets = vec![0; members.len()];
    clocks.iter().for_each(|clock| clock.members.iter().for_each(|&member| offsets[member] = clock.offset_ns.into()));
    let mut rows: Vec<_> = members
        .iter()
        .map(|member| RankRow { identity: member.process.identity.clone(), ..RankRow::default() })
        .collect();
    let (mut waited, mut count) = (vec![Vec::new(); members.len()], 0);
    for meeting in meetings {
        count += 1;
        let waits = waits(meeting, members, &offsets);
        let most = waits.iter().copied().max().unwrap_or(0);
        for (it, &ns) in meeting.iter().zip(&waits) {
            let row = &mut rows[it.member];
            row.collectives += 1;
            row.came_last += u64::from(ns == 0 && most > 0);
            waited[it.member].push((it.stay.begin, ns));
        }
    }
    let mut habits = Vec::new();
    for (row, mut waits) in rows.iter_mut().zip(waited) {
        waits.sort_unstable();
        let end = waits.iter().map(|&(Nanos(begin), ns)| begin.saturating_add(ns)).max();
        row.span_ns = waits.first().zip(end).map(|(first, end)| Nanos(end).since(first.0));
        row.waiting_ns = row.span_ns.map(|_| covered(waits.iter()));
        let longest = waits.iter().max_by_key(|(_, ns)| *ns);
        let habit = covered(waits.iter().filter(|&wait| Some(wait) != longest));
        let once = row.waiting_ns.unwrap_or(0) - habit;
        habits.push(habit as f64 / (row.span_ns.unwrap_or(0) - once).max(1) as f64);
    }
    Waiting { rows, meetings: count, habits }
}

impl Waiting {
    /// Those who wait far less than the typical rank, the least first. Going by who comes last would also blame the
    /// ranks that a straggler has held up in another communicator.
    pub fn stragglers(&self) -> Vec<usize> {
        let mut judged: Vec<_> = (0..self.rows.len()).filter(|&member| self.rows[member].collectives > 1).collect();
        judged.sort_by(|&one, &other| self.habits[one].total_cmp(&self.habits[other]));
        let [Some(least), Some(typical)] =
            [0, judged.len() / 2].map(|place| judged.get(place).map(|&it| self.habits[it]))
        else {
            return Vec::new();
        };
        let stands_out = typical - least >= LEAST_COST && least <= typical / 2.0;
        judged.retain(|&member| stands_out && self.habits[member] < least + (typical - least) / 3.0);
        judged
    }
}
