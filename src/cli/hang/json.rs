//! The verdict as JSON. These keys are public, and `docs/hang.md` defines them: add to them, and never change one.

use serde_json::{Value, json};

use super::Judged;
use crate::analysis::hang::*;
use crate::analysis::live::State;
use crate::cli::report::json::known;

pub fn of(judged: &Judged) -> Value {
    let verdict = &judged.verdict;
    let groups = verdict.groups.iter().map(|group| json!({"role": group.role, "processes": group.members}));
    json!({
        "verdict": verdict.outcome,
        "summary": judged.headline(),
        "after_ns": judged.after_ns(),
        "simulated": judged.simulated,
        "warnings": judged.warnings,
        "missing_ranks": verdict.missing,
        "faults": verdict.faults.iter().map(|one| fault(judged, one)).collect::<Value>(),
        "groups": groups.collect::<Value>(),
        "processes": judged.members.iter().map(process).collect::<Value>(),
    })
}

fn fault(judged: &Judged, fault: &Fault) -> Value {
    let ranks =
        fault.culprits.iter().filter_map(|&index| judged.members[index].rank).chain(fault.absent.iter().copied());
    let sides =
        fault.sides.iter().map(|(members, call)| json!({"processes": members, "call": call.as_ref().map(step)}));
    let (meeting, call) = fault.meeting.as_ref().map(|(meeting, call)| (meeting, call.as_ref())).unzip();
    json!({
        "cause": fault.cause,
        "certain": fault.certain,
        "summary": judged.sentence(fault),
        "culprits": fault.culprits,
        "culprit_ranks": ranks.collect::<Value>(),
        "waiting": fault.waiting,
        "call": call.flatten().map(step),
        "graph_launch": if let Some(Meeting::Graph { number, .. }) = meeting { Some(number) } else { None },
        "sides": sides.collect::<Value>(),
    })
}

fn process(member: &Member) -> Value {
    let (state, signal) = match member.condition {
        Condition::Running => (State::Running, None),
        Condition::Paused if member.resumed => (State::Resumed, None),
        Condition::Paused => (State::Paused, None),
        Condition::Mute => (State::Mute, None),
        Condition::Frozen => (State::Frozen, None),
        Condition::FrozenOrDead => (State::Silent, None),
        Condition::Dead(signal) => (State::Dead, signal),
        Condition::Exited => (State::Finished, None),
    };
    let stream = |queue: &Queue| {
        json!({
            "device": queue.device,
            "stream": queue.stream,
            "unfinished": queue.operations,
            "confirmed": queue.confirmed,
            "reached": queue.reached,
            "stood_ns": queue.stood_ns,
            "candidates": queue.candidates.iter().map(step).collect::<Value>(),
        })
    };
    let communicator = |seat: &Seat| {
        let (rank, size) = (seat.size != 0).then_some((seat.place, seat.size)).unzip();
        json!({"key": key(seat.key), "name": known(&seat.name), "rank": rank, "size": size, "entered": seat.entered})
    };
    json!({
        "rank": member.rank,
        "host": member.host,
        "pid": member.pid,
        "state": state.name(),
        "signal": signal,
        "heard_at_ns": i64::try_from(member.heard_at).ok(),
        "silent_ns": member.silent_ns,
        "quiet_ns": member.quiet_ns,
        "graph_launches": member.graphs_launched,
        "open_calls": member.open_calls.iter().map(step).collect::<Value>(),
        "streams": member.devices.as_ref().map(|devices| devices.unfinished.iter().map(stream).collect::<Value>()),
        "communicators": member.seats.iter().map(communicator).collect::<Value>(),
    })
}

fn step(step: &Step) -> Value {
    let kernels = match &step.doing {
        Doing::Kernel(name) => std::slice::from_ref(name),
        Doing::Graph(names) => names,
        _ => &[],
    };
    let collective = step.exchange().map(|Exchange { key: communicator, call, .. }| {
        let moves = !call.kind.is_on_hosts();
        json!({
            "communicator": key(communicator),
            "sequence": moves.then_some(call.sequence),
            "count": moves.then_some(call.count),
            "type": call.type_name(),
            "reduction": call.reduction_name(),
            "peer": (call.peer >= 0).then_some(call.peer),
        })
    });
    json!({"name": step.api, "thread": step.thread, "age_ns": step.age_ns, "kernels": kernels, "collective": collective})
}

/// As text, since many readers of JSON round numbers of 64 bits.
fn key(key: u64) -> Option<String> {
    (key != 0).then(|| format!("{key:016x}"))
}
