use super::super::roster::{Origin, Roster, select};
use super::super::*;

/// One attempt at a job of four ranks that lasts 10 ns, with the pids from `started` on.
fn attempt(job: &str, key: u64, started: i128, condition: Condition) -> Vec<(Origin, Member)> {
    let rank = |place: u32| {
        let seats = Vec::from_iter((key != 0).then(|| Seat { key, place, size: 4, ..Seat::default() }));
        let (rank, world_size, pid, heard_at) = (Some(place), Some(4), started as u32 + place, started + 10);
        let member = Member { rank, world_size, pid, condition, heard_at, seats, ..Member::default() };
        (Origin { job: job.into(), started, works: true, ..Origin::default() }, member)
    };
    (0..4).map(rank).collect()
}

fn pids(roster: &Roster) -> Vec<u32> {
    roster.members.iter().map(|member| member.pid).collect()
}

#[test]
fn an_earlier_run_does_not_stand_in_for_a_missing_rank() {
    use Condition::*;
    for (earlier, later) in [(Exited, Running), (FrozenOrDead, Running), (Dead(None), Dead(None))] {
        for (name, keys) in [("same", [1, 2]), ("same", [0, 0]), ("other", [0, 0])] {
            let mut all = [attempt(name, keys[0], 100, earlier), attempt("same", keys[1], 200, later)].concat();
            all.remove(6);
            let roster = select(all);
            assert_eq!((pids(&roster), roster.earlier, roster.world_size), (vec![200, 201, 203], 4, Some(4)));
        }
    }
}

#[test]
fn a_dead_rank_whose_clock_is_far_behind_belongs_by_its_communicator() {
    let mut all = attempt("job", 1, 200, Condition::Running);
    all[2] = attempt("job", 1, 100, Condition::Dead(None)).remove(2);
    assert_eq!(pids(&select(all)), [200, 201, 102, 203]);
}

#[test]
fn of_two_living_jobs_the_one_asked_about_is_judged_and_else_the_later() {
    let mut all = [attempt("a", 1, 100, Condition::Running), attempt("b", 2, 200, Condition::Running)].concat();
    assert_eq!(pids(&select(all.clone()))[0], 200);
    all[1].0.wanted = true;
    let roster = select(all);
    assert_eq!((pids(&roster), roster.foreign), (vec![100, 101, 102, 103], 4));
}

#[test]
fn a_worker_that_inherits_a_rank_is_not_that_rank() {
    let mut all = attempt("job", 1, 100, Condition::Running);
    let (origin, worker) = attempt("job", 0, 105, Condition::Dead(None)).remove(2);
    all.push((Origin { works: false, ..origin }, worker));
    let roster = select(all);
    assert_eq!((pids(&roster), roster.members[4].helper), (vec![100, 101, 102, 103, 107], true));
}

#[test]
fn workers_with_no_rank_or_all_with_the_same_take_their_places_in_the_communicator() {
    for rank in [None, Some(0)] {
        let mut all = attempt("job", 1, 100, Condition::Running);
        all.iter_mut().for_each(|(_, member)| (member.rank, member.world_size) = (rank, rank.map(|_| 1)));
        let roster = select(all);
        assert_eq!(roster.members.iter().filter_map(|member| member.rank).collect::<Vec<_>>(), [0, 1, 2, 3]);
        assert_eq!(roster.world_size, Some(4));
    }
}

#[test]
fn with_no_launcher_runs_are_one_job_only_if_communicators_join_them() {
    let process = |pid: u32, run_id: &str, keys: &[u64]| {
        let seats = keys.iter().map(|&key| Seat { key, place: pid % 2, size: 2, ..Seat::default() }).collect();
        let origin = Origin { run_id: run_id.into(), started: pid.into(), ..Origin::default() };
        (origin, Member { pid, seats, ..Member::default() })
    };
    let server = |pid, run, key| [process(pid, run, &[]), process(pid + 1, run, &[key]), process(pid + 2, run, &[key])];
    let sorted = |roster: &Roster| Vec::from_iter(BTreeSet::from_iter(pids(roster)));
    let roster = select([server(10, "aa", 1), server(20, "bb", 2)].concat());
    assert_eq!((sorted(&roster), roster.foreign), (vec![20, 21, 22], 3));

    // A pipeline in which each stage has a run of its own, and knows only its neighbours.
    let stages = (1..=6).map(|pid| process(pid, &pid.to_string(), &[pid.into(), u64::from(pid) + 1]));
    assert_eq!(sorted(&select(stages.collect())), [1, 2, 3, 4, 5, 6]);
}
