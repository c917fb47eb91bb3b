//! Gives each member its part in the verdict, and puts those together that behave alike.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::member::*;
use super::{Cause, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    AtFault,
    /// It may be at fault.
    Suspect,
    Waiting,
    Working,
    /// It has no part in any wait, and does no work.
    Apart,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub role: Role,
    pub members: Vec<usize>,
}

pub fn of(members: &[Member], faults: &[Fault], after_ns: u64) -> Vec<Group> {
    let mut roles: Vec<_> =
        members.iter().map(|one| if one.works(after_ns) { Role::Working } else { Role::Apart }).collect();
    for fault in faults {
        let mut give =
            |indices: &[usize], role| indices.iter().for_each(|&index| roles[index] = roles[index].min(role));
        give(&fault.waiting, Role::Waiting);
        match fault.cause {
            Cause::Slow => {}
            _ if fault.culprits.is_empty() => fault.sides.iter().for_each(|side| give(&side.0, Role::Suspect)),
            _ => give(&fault.culprits, if fault.certain { Role::AtFault } else { Role::Suspect }),
        }
    }
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, (member, role)) in members.iter().zip(roles).enumerate() {
        let stand = (role != Role::Working).then(|| stand(member));
        alike.entry((role, member.condition, stand)).or_default().push(index);
    }
    let mut groups: Vec<_> = alike.into_iter().map(|((role, ..), members)| Group { role, members }).collect();
    groups.sort_by_key(|group| (group.role, std::cmp::Reverse(group.members.len()), group.members[0]));
    groups
}

/// Where a member stands, without what always differs between ranks: times, handles, and which of many like
/// communicators or peers it is.
fn stand(member: &Member) -> impl Ord {
    let likeness = |step: &'_ Step| match &step.doing {
        Doing::Exchange(exchange @ Exchange { call, .. }) => {
            let seat = member.seat_of(exchange).map(|seat| (&seat.name, seat.size));
            let root = if call.kind.is_point_to_point() { 0 } else { call.peer };
            format!("{:?}", (call.kind, call.sequence, call.count, call.data_type, call.reduction, root, seat))
        }
        Doing::Graph(kernels) => format!("{} {kernels:?}", member.graph_number()),
        other => format!("{} {other:?}", step.api),
    };
    let queue = |queue: &Queue| (queue.confirmed, queue.reached, queue.candidates.iter().map(likeness).collect());
    let calls: BTreeSet<_> = member.open_calls.iter().map(likeness).collect();
    let queues: BTreeSet<(_, _, BTreeSet<_>)> = member.queues().iter().map(queue).collect();
    (member.devices.is_some(), calls, queues)
}
