//! Jobs that look like one thing and are another.

use super::*;

const LONG: u64 = 6 * AFTER;
const NCCL: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

fn stands_at(doing: Doing) -> Queue {
    let candidates = vec![Step { age_ns: LONG, doing, ..Step::default() }];
    Queue { operations: 1, confirmed: true, reached: true, stood_ns: LONG, candidates, ..Queue::default() }
}

fn devices(member: &mut Member) -> &mut Devices {
    member.devices.as_mut().unwrap()
}

/// A rank of a job of four, which has finished so many graph launches and does nothing. Ranks 0-1 and 2-3 are pairs.
fn resting(rank: u32, graphs: u64, captured: bool) -> Member {
    let pair = Seat { key: 2 + u64::from(rank / 2), place: rank % 2, size: 2, captured, ..Seat::default() };
    Member {
        rank: Some(rank),
        world_size: Some(4),
        quiet_ns: LONG,
        devices: Some(Devices { quiet_ns: LONG, graphs_finished: graphs, unfinished: Vec::new() }),
        graphs_launched: graphs,
        seats: vec![Seat { key: 1, place: rank, size: 4, ..Seat::default() }, pair],
        ..Member::default()
    }
}

fn job(graphs: [u64; 4], captured: bool) -> Vec<Member> {
    (0..4).map(|rank| resting(rank, graphs[rank as usize], captured)).collect()
}

fn block(member: &mut Member) {
    member.open_calls.push(Step { age_ns: LONG, doing: Doing::Wait, ..Step::default() });
}

fn set_to_work(member: &mut Member) {
    (member.quiet_ns, devices(member).quiet_ns) = (0, 0);
}

fn wait_at_graph(member: &mut Member, kernel: &str) {
    devices(member).unfinished.push(stands_at(Doing::Graph(vec!["gemm".into(), kernel.into()])));
    member.graphs_launched += 1;
    block(member);
}

#[test]
fn a_graph_with_no_collective_is_the_ranks_own_work_whatever_the_others_do() {
    let others: [fn(&mut Member); 3] = [|_| {}, set_to_work, |member| member.condition = Condition::Exited];
    for (change, graphs) in others.into_iter().flat_map(|change| [3, 9, 20].map(|graphs| (change, graphs))) {
        let mut members = job([9, graphs, graphs, graphs], graphs == 9);
        wait_at_graph(&mut members[0], "endless");
        members[1..].iter_mut().for_each(change);
        assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::Kernel, vec![0])]));
    }
}

#[test]
fn graph_launches_are_not_compared_with_another_replicas() {
    for (captured, kernel) in [(true, NCCL), (false, NCCL), (false, "one_shot_all_reduce_kernel")] {
        for (graphs, busy) in [(3, false), (3, true), (9, false), (20, false)] {
            let mut members = job([9, 9, graphs, graphs], captured);
            wait_at_graph(&mut members[0], kernel);
            members[2..].iter_mut().filter(|_| busy).for_each(set_to_work);
            assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::HostCode, vec![1])]), "{kernel} {graphs}");
        }
    }
}

#[test]
fn a_rank_that_is_out_of_step_is_blamed_only_if_the_graph_needs_it() {
    for (captured, fault) in [(true, (Cause::HostCode, vec![1])), (false, (Cause::Unknown, vec![]))] {
        let mut members = job([9, 5, 3, 3], captured);
        wait_at_graph(&mut members[0], NCCL);
        assert_eq!(summary(&members), (Outcome::Hang, vec![fault]));
    }
}

#[test]
fn without_marks_graphs_are_compared_only_where_a_collective_was_captured() {
    for (captured, fault) in [(true, (Cause::HostCode, vec![1])), (false, (Cause::Unknown, vec![]))] {
        let mut members = job([9, 9, 3, 3], captured);
        wait_at_graph(&mut members[0], NCCL);
        members.iter_mut().for_each(|member| member.devices = None);
        assert_eq!(summary(&members).1, [fault]);
    }
}

#[test]
fn an_endless_kernel_before_a_collective_is_found_while_another_stream_works() {
    let program = vec![Line::Kernel, Line::Collective(0), Line::Wait];
    let mut members =
        Model { rows: 1, columns: 3, program, fault: (Planted::EndlessKernel, 0, 0), marks: true }.members();
    members[0].open_calls.clear();
    set_to_work(&mut members[0]);
    assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::Kernel, vec![0])]));
    assert!(members[0].endless_queue(AFTER).is_some());

    // The collective may as well be at the end of a long queue that moves.
    let moving = Queue { stood_ns: 0, ..members[0].queues()[0].clone() };
    devices(&mut members[0]).unfinished.push(moving);
    assert_eq!(summary(&members), (Outcome::Working, vec![(Cause::Slow, vec![0])]));
}

#[test]
fn a_kernel_that_the_driver_has_not_confirmed_is_no_certain_hang() {
    let mut members = job([0; 4], false);
    devices(&mut members[0]).unfinished.push(Queue { confirmed: false, ..stands_at(Doing::Kernel("gemm".into())) });
    block(&mut members[0]);
    assert_eq!(summary(&members), (Outcome::CannotTell, vec![(Cause::Kernel, vec![0])]));
    assert!(verdict(&members).may_be_stale(&members, AFTER));
}

#[test]
fn a_receive_that_no_call_waits_for_is_no_certain_hang() {
    let post = |member: &mut Member, peer: u32| {
        let call = Collective { kind: Receive, sequence: 1, peer: peer as i32, ..Collective::default() };
        let receive = Doing::Exchange(Exchange { key: 1, place: member.seats[0].place, call });
        member.seats[0].peers.insert(peer, (0, 1));
        devices(member).unfinished.push(stands_at(receive));
    };
    let mut members = job([0; 4], false);
    post(&mut members[1], 0);
    assert_eq!(summary(&members), (Outcome::CannotTell, vec![(Cause::NeverEntered, vec![0])]));
    let mut mutual = members.clone();
    post(&mut mutual[0], 1);
    assert_eq!(summary(&mutual).0, Outcome::CannotTell);
    for mut members in [members, mutual] {
        block(&mut members[1]);
        assert_eq!(summary(&members).0, Outcome::Hang);
    }
}

#[test]
fn a_kernel_that_work_has_run_beside_is_a_hang_only_if_a_call_waits() {
    let mut members = job([0; 4], false);
    devices(&mut members[0]).unfinished.push(stands_at(Doing::Kernel("persistent".into())));
    assert_eq!(summary(&members).0, Outcome::Hang, "nothing has run beside it");
    devices(&mut members[0]).quiet_ns = LONG - 3 * SECOND;
    assert_eq!(summary(&members), (Outcome::CannotTell, vec![(Cause::Kernel, vec![0])]));
    block(&mut members[0]);
    assert_eq!(summary(&members).0, Outcome::Hang);
}

#[test]
fn a_slow_rank_that_is_killed_with_the_others_did_not_die_first() {
    let mut members = stopped(Condition::Running);
    set_to_work(&mut members[1]);
    members.iter_mut().for_each(|member| (member.condition, member.silent_ns) = (Condition::Dead(None), LONG));
    members[1].silent_ns += SECOND;
    assert_eq!(summary(&members), (Outcome::Ended, vec![(Cause::Slow, vec![1])]));
    members[1].silent_ns += AFTER;
    assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::Died, vec![1])]));
}

#[test]
fn ranks_that_have_waited_for_nearly_the_limit_are_not_said_to_work() {
    for seed in 0..100 {
        let model = planted(seed, &TRAINING, Planted::EndlessKernel, |line| line == Line::Kernel);
        let (mut members, mut random) = (model.members(), fastrand::Rng::with_seed(!seed));
        for (_, member) in members.iter_mut().enumerate().filter(|it| it.0 != model.fault.1 && random.bool()) {
            let age_ns = AFTER - SECOND;
            (member.quiet_ns, devices(member).quiet_ns) = (age_ns, age_ns);
            member.open_calls.iter_mut().for_each(|call| call.age_ns = age_ns);
            devices(member).unfinished.iter_mut().for_each(|queue| queue.stood_ns = age_ns);
        }
        assert_eq!(summary(&members), (Outcome::Hang, vec![(Cause::Kernel, vec![model.fault.1])]), "{model:?}");
        assert!(verdict(&members).groups[1..].iter().all(|group| group.role == Role::Waiting));
    }
}
