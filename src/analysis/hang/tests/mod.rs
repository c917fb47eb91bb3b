mod doubt;
mod model;
mod roster;

use self::model::*;
use super::*;
use crate::event::{Collective, CollectiveKind::*};

const DOWN: [(Condition, Cause); 4] = [
    (Condition::Dead(None), Cause::Died),
    (Condition::Frozen, Cause::Frozen),
    (Condition::FrozenOrDead, Cause::FrozenOrDead),
    (Condition::Exited, Cause::Exited),
];

/// A program of these lines that ends with all ranks meeting, with the fault at one of the lines that `fits`.
fn planted(seed: u64, lines: &[Line], planted: Planted, fits: fn(Line) -> bool) -> Model {
    let mut random = fastrand::Rng::with_seed(seed);
    let (rows, columns) = (random.usize(3..5), random.usize(3..5));
    let mut program: Vec<_> = lines.iter().chain(lines).chain(lines).copied().collect();
    random.shuffle(&mut program);
    let places: Vec<_> = (0..program.len()).filter(|&index| fits(program[index])).collect();
    program.extend([if lines.contains(&Line::Graph) { Line::Graph } else { Line::Collective(0) }, Line::Wait]);
    let fault = (planted, random.usize(..rows * columns), random.choice(places).unwrap());
    Model { rows, columns, program, fault, marks: true }
}

const TRAINING: [Line; 7] = [
    Line::Kernel,
    Line::Kernel,
    Line::Collective(0),
    Line::Collective(1),
    Line::Collective(2),
    Line::Shift,
    Line::Wait,
];
const SERVING: [Line; 3] = [Line::Kernel, Line::Graph, Line::Wait];

fn verdict(members: &[Member]) -> Verdict {
    judge(members, members[0].world_size, AFTER)
}

/// There is one fault, and all the other ranks wait for its one culprit.
fn assert_found(model: &Model, causes: &[Cause]) {
    let Verdict { outcome, faults, groups, .. } = verdict(&model.members());
    let (culprit, context) = (model.fault.1, format!("{model:?}\n{:?}", summary(&model.members())));
    assert_eq!((outcome, faults.len()), (Outcome::Hang, 1), "{context}");
    assert!(causes.contains(&faults[0].cause) && faults[0].culprits == [culprit], "{context}");
    assert_eq!(faults[0].waiting.len(), model.ranks() - 1, "{context}");
    assert_eq!((groups[0].role, &groups[0].members[..]), (Role::AtFault, &[culprit][..]));
    assert!(groups[1..].iter().all(|group| group.role == Role::Waiting));
}

fn is_collective(line: Line) -> bool {
    matches!(line, Line::Collective(_))
}

#[test]
fn an_endless_kernel_is_found_through_any_chain_of_waits() {
    for seed in 0..100 {
        for lines in [&TRAINING[..], &SERVING] {
            assert_found(&planted(seed, lines, Planted::EndlessKernel, |line| line == Line::Kernel), &[Cause::Kernel]);
        }
    }
}

#[test]
fn a_rank_that_stops_anywhere_is_found_with_or_without_marks() {
    for seed in 0..40 {
        for (lines, running) in [(&TRAINING[..], Cause::NeverEntered), (&SERVING, Cause::HostCode)] {
            for (condition, cause) in DOWN.into_iter().chain([(Condition::Running, running)]) {
                let model = planted(seed, lines, Planted::Stops(condition), |_| true);
                assert_found(&model, &[cause]);
                assert_found(&Model { marks: false, ..model }, &[cause]);
            }
        }
    }
}

#[test]
fn another_collective_or_size_is_found_with_or_without_marks() {
    for seed in 0..100 {
        for fault in [Planted::OtherKind, Planted::OtherSize] {
            let model = planted(seed, &TRAINING, fault, is_collective);
            assert_found(&model, &[Cause::Mismatch]);
            assert_found(&Model { marks: false, ..model }, &[Cause::Mismatch]);
        }
    }
}

#[test]
fn nobody_else_is_blamed_when_traces_are_missing_or_streams_are_not_followed() {
    for seed in 0..300 {
        let (fault, fits): (_, fn(Line) -> bool) = match seed % 4 {
            0 => (Planted::EndlessKernel, |line| line == Line::Kernel),
            1 => (Planted::OtherSize, is_collective),
            2 => (Planted::Stops(Condition::Frozen), |_| true),
            _ => (Planted::Stops(Condition::Running), |_| true),
        };
        let (mut model, mut random) = (planted(seed, &TRAINING, fault, fits), fastrand::Rng::with_seed(!seed));
        model.marks = random.bool();
        let mut members = model.members();
        members.retain(|_| random.usize(..6) > 0);
        let verdict = verdict(&members);
        assert_eq!(verdict.missing.len(), model.ranks() - members.len());
        assert!(matches!(verdict.outcome, Outcome::Hang | Outcome::CannotTell), "{model:?}");
        for &index in verdict.faults.iter().flat_map(|fault| &fault.culprits) {
            assert_eq!(members[index].rank, Some(model.fault.1 as u32), "{model:?}\n{:?}", summary(&members));
        }
    }
}

fn stopped(condition: Condition) -> Vec<Member> {
    let program = vec![Line::Collective(0), Line::Wait, Line::Collective(0), Line::Wait];
    Model { rows: 2, columns: 2, program, fault: (Planted::Stops(condition), 1, 2), marks: true }.members()
}

fn summary(members: &[Member]) -> (Outcome, Vec<(Cause, Vec<usize>)>) {
    let verdict = verdict(members);
    (verdict.outcome, verdict.faults.into_iter().map(|fault| (fault.cause, fault.culprits)).collect())
}

#[test]
fn waiting_for_a_rank_that_still_works_is_no_hang() {
    let mut members = stopped(Condition::Running);
    members[1].quiet_ns = SECOND;
    assert_eq!(summary(&members).0, Outcome::Hang, "calls that give the device no work are no progress");
    members[1].devices.as_mut().unwrap().quiet_ns = SECOND;
    assert_eq!(summary(&members), (Outcome::Working, vec![(Cause::Slow, vec![1])]));
}

#[test]
fn a_wait_that_a_later_heartbeat_shows_to_be_over_is_looked_at_again() {
    let mut members = stopped(Condition::Running);
    let dead = stopped(Condition::Dead(None));
    assert!(!verdict(&dead).may_be_stale(&dead, AFTER));
    (members[1].quiet_ns, members[1].seats[0].entered) = (0, 2);
    assert_eq!(summary(&members).0, Outcome::CannotTell);
    assert!(verdict(&members).may_be_stale(&members, AFTER));
}

#[test]
fn a_standstill_shorter_than_the_limit_is_no_hang() {
    for condition in [Condition::Running, Condition::Frozen, Condition::Dead(None)] {
        assert_eq!(judge(&stopped(condition), Some(4), 100 * SECOND).outcome, Outcome::Working);
    }
}

#[test]
fn a_job_with_nothing_to_do_is_idle_with_or_without_marks() {
    for marks in [true, false] {
        let program = TRAINING.to_vec();
        let members = Model { rows: 2, columns: 2, program, fault: (Planted::EndlessKernel, 0, 99), marks }.members();
        assert_eq!(summary(&members), (Outcome::Idle, vec![]));
    }
}

#[test]
fn a_rank_that_went_down_before_its_file_named_a_communicator_is_found() {
    let mut members = stopped(Condition::FrozenOrDead);
    members[1].seats.clear();
    assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::FrozenOrDead, vec![1])]));
}

#[test]
fn a_rank_that_does_not_record_is_not_blamed() {
    let verdict = verdict(&stopped(Condition::Paused));
    assert_eq!((verdict.outcome, verdict.groups[0].role), (Outcome::CannotTell, Role::Suspect));
}

#[test]
fn the_culprit_is_still_found_after_all_were_killed() {
    for (first, cause) in [(Condition::Running, Cause::NeverEntered), (Condition::Dead(None), Cause::Died)] {
        let mut members = stopped(first);
        members.iter_mut().for_each(|member| member.condition = Condition::Dead(None));
        assert_eq!(summary(&members), (Outcome::Hang, vec![(cause, vec![1])]));
        assert!(verdict(&members).over);
    }
}

#[test]
fn two_ranks_that_disagree_are_both_only_suspects() {
    let program = vec![Line::Collective(0), Line::Wait];
    let members = Model { rows: 1, columns: 2, program, fault: (Planted::OtherSize, 1, 0), marks: true }.members();
    assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::Mismatch, vec![])]));
    assert!(verdict(&members).groups.iter().all(|group| group.role == Role::Suspect));
}

#[test]
fn a_rank_that_takes_two_communicators_in_the_other_order_is_outvoted() {
    let member = |place: u32| {
        let call = Collective { kind: AllReduce, sequence: 1, ..Collective::default() };
        let step =
            |key, age_ns| Step { age_ns, doing: Doing::Exchange(Exchange { key, place, call }), ..Step::default() };
        let [first, second] = if place == 2 { [2, 1] } else { [1, 2] };
        let steps = [step(first, 3 * AFTER), step(second, 2 * AFTER)];
        let seat = |step: &Step| {
            let (key, latest) = (step.exchange().unwrap().key, vec![step.clone()]);
            Seat { key, place, size: 4, entered: 1, latest, ..Seat::default() }
        };
        let candidates = steps[..1].to_vec();
        let queue = Queue { confirmed: true, reached: true, stood_ns: AFTER, candidates, ..Queue::default() };
        let devices = Some(Devices { quiet_ns: AFTER, graphs_finished: 0, unfinished: vec![queue] });
        Member {
            rank: Some(place),
            quiet_ns: AFTER,
            devices,
            seats: steps.iter().map(seat).collect(),
            ..Member::default()
        }
    };
    assert_eq!(summary(&[0, 1, 2, 3].map(member)), (Outcome::Hang, vec![(Cause::Mismatch, vec![2])]));
}

#[test]
fn ranks_that_wait_alike_in_different_communicators_make_one_group() {
    let program = vec![Line::Collective(1), Line::Collective(2), Line::Wait];
    let model = Model { rows: 3, columns: 4, program, fault: (Planted::Stops(Condition::Running), 0, 0), marks: true };
    let groups: Vec<_> = verdict(&model.members()).groups.into_iter().map(|group| group.members).collect();
    assert_eq!(groups, [vec![0], (4..12).collect(), vec![1, 2, 3]]);
}
