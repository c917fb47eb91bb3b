//! Made-up jobs, whose true waits and clocks are known.

use super::part::Stay;
use super::*;
use crate::event::{Communicator, Nanos};

const MS: u64 = 1_000_000;

struct Plan {
    ranks: usize,
    per_host: usize,
    slow: Vec<usize>,
    /// It is slow in the first step alone.
    once: bool,
    timed: bool,
    drift_ppm: u64,
}

const PLAN: Plan = Plan { ranks: 8, per_host: 2, slow: Vec::new(), once: false, timed: true, drift_ppm: 0 };

struct Made {
    processes: Vec<(Process, Part)>,
    waits: Vec<u64>,
    /// How far each host's clock is ahead, at the start and at the end.
    errors: Vec<[i64; 2]>,
}

/// In each step a rank computes, meets its neighbour, meets all, and meets all again.
fn make(plan: &Plan, random: &mut fastrand::Rng) -> Made {
    let errors: Vec<_> = (0..plan.ranks / plan.per_host).map(|_| random.i64(-5_000_000_000..5_000_000_000)).collect();
    let drift = |rank: usize, time: u64| (rank / plan.per_host % 2) as u64 * time * plan.drift_ppm / 1_000_000;
    let process = |rank: usize| {
        let (host, mut process) = (rank / plan.per_host, Process::default());
        process.identity = Identity {
            host: format!("host{host}"),
            rank: Some(rank as u32),
            wall_offset_ns: errors[host],
            ..Identity::default()
        };
        for (id, key) in [(1, 1), (2, 2 + rank as u64 / 2)] {
            process.communicators.insert(CommunicatorId(id), Communicator { id, key, ..Communicator::default() });
        }
        let row = CollectiveRow {
            communicator: Some(CommunicatorId(1)),
            kind: CollectiveKind::AllReduce,
            count: 1,
            bytes: None,
        };
        (process, Part { rows: vec![row], ..Part::default() })
    };
    let mut processes: Vec<_> = (0..plan.ranks).map(process).collect();
    let (mut now, mut waits) = (vec![MS; plan.ranks], vec![0; plan.ranks]);
    for step in 0..40 {
        for (rank, now) in now.iter_mut().enumerate() {
            let extra = if !plan.slow.contains(&rank) {
                0
            } else if plan.once {
                u64::from(step == 0) * 500
            } else {
                4
            };
            *now += random.u64(10 * MS..11 * MS) + extra * MS;
        }
        for (size, sequence) in [(2, step + 1), (plan.ranks, 2 * step + 1), (plan.ranks, 2 * step + 2)] {
            for first in (0..plan.ranks).step_by(size) {
                let last = *now[first..first + size].iter().max().unwrap();
                let channel = Channel::Collectives { key: if size == 2 { 2 + first as u64 / 2 } else { 1 } };
                for rank in first..first + size {
                    let end = last + random.u64(20_000..25_000);
                    let [begin, left] = [now[rank], end].map(|time| Nanos(time + drift(rank, time)));
                    let (kind, timed) = (CollectiveKind::AllReduce, plan.timed);
                    processes[rank].1.stays.push(Stay { channel, sequence, kind, timed, begin, end: Some(left) });
                    (waits[rank], now[rank]) = (waits[rank] + last - now[rank], end);
                }
            }
        }
    }
    let at_both_ends = |(host, &error): (usize, &i64)| [error, error + drift(host * plan.per_host, now[0]) as i64];
    Made { processes, waits, errors: errors.iter().enumerate().map(at_both_ends).collect() }
}

fn members(processes: &[(Process, Part)]) -> Vec<Member<'_>> {
    processes.iter().map(|(process, part)| Member { process, part, imported: false }).collect()
}

fn only_job(made: &Made) -> Job {
    <[Job; 1]>::try_from(jobs(&members(&made.processes))).unwrap().into_iter().next().unwrap()
}

fn stragglers(job: &Job) -> Vec<usize> {
    (0..job.ranks.len()).filter(|&rank| job.ranks[rank].straggles).collect()
}

#[test]
fn the_slow_ranks_are_named_and_not_the_neighbours_that_they_hold_up() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let mut slow = random.choose_multiple(0..8, round % 3);
        slow.sort_unstable();
        let plan = Plan { slow, timed: round % 2 == 0, per_host: 1 << random.u32(0..4), ..PLAN };
        let made = make(&plan, &mut random);
        let job = only_job(&made);
        assert_eq!(stragglers(&job), plan.slow, "{}", job.verdict);
        for (row, &truth) in job.ranks.iter().zip(&made.waits) {
            assert!(row.waiting_ns.unwrap().abs_diff(truth) < 120 * 10_000, "{row:?} waited {truth}");
        }
    }
}

#[test]
fn a_rank_that_is_late_once_is_no_straggler() {
    let job = only_job(&make(&Plan { slow: vec![3], once: true, ..PLAN }, &mut fastrand::Rng::with_seed(2)));
    assert!(stragglers(&job).is_empty() && job.ranks[0].waiting_ns > Some(490 * MS), "{}", job.verdict);
}

#[test]
fn the_true_offset_is_within_the_uncertainty_even_when_clocks_drift() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..40 {
        let plan = Plan { slow: vec![random.usize(0..8)], timed: round % 2 == 0, drift_ppm: round / 20 * 1000, ..PLAN };
        let made = make(&plan, &mut random);
        for (clock, error) in only_job(&made).clocks.iter().zip(&made.errors) {
            let doubt = clock.uncertainty_ns.unwrap();
            assert!(doubt < if plan.drift_ppm == 0 { 30_000 } else { 400_000 }, "{clock:?}");
            // The first meeting is a step after the start.
            let slack = 15 * plan.drift_ppm;
            assert!(
                error.iter().all(|error| (made.errors[0][0] - error).abs_diff(clock.offset_ns) <= doubt + slack),
                "{clock:?} {error:?}"
            );
        }
    }
}

#[test]
fn host_times_on_clocks_that_nothing_aligns_blame_nobody() {
    let mut made = make(&Plan { per_host: 1, timed: false, ..PLAN }, &mut fastrand::Rng::with_seed(4));
    for (rank, (process, part)) in made.processes.iter_mut().enumerate() {
        process.identity.wall_offset_ns = if rank == 5 { 3 * MS as i64 } else { 0 };
        part.stays.iter_mut().for_each(|stay| stay.end = None);
    }
    let job = only_job(&made);
    assert!(stragglers(&job).is_empty() && job.verdict.starts_with("Cannot tell"), "{}", job.verdict);
    assert!(job.clocks[1..].iter().all(|clock| clock.uncertainty_ns.is_none()) && job.warnings.len() == 1);
}

#[test]
fn a_meeting_that_one_trace_has_lost_is_left_out() {
    let mut made = make(&Plan { slow: vec![1], ..PLAN }, &mut fastrand::Rng::with_seed(5));
    made.processes[1].1.stays.drain(..30);
    let job = only_job(&made);
    assert_eq!((job.meetings, stragglers(&job)), (40 * 6 - 30, vec![1]));
}

#[test]
fn hosts_are_one_run_by_their_launchers_name_unless_two_attempts_share_it() {
    let runs_of = |all: &[(&str, &str, u32)]| {
        let process = |&(run, job, rank): &(&str, &str, u32)| {
            let identity = Identity { run_id: run.into(), job: job.into(), rank: Some(rank), ..Identity::default() };
            (Process { identity, ..Process::default() }, Part::default())
        };
        runs(&members(&all.iter().map(process).collect::<Vec<_>>()))
    };
    assert_eq!(
        runs_of(&[("a", "7:0", 0), ("b", "7:0", 1), ("c", "8:0", 0), ("c", "", 1), ("d", "", 2)]),
        [0, 0, 2, 2, 4]
    );
    assert_eq!(runs_of(&[("a", "node:29500", 0), ("b", "node:29500", 0)]), [0, 1]);
}
