//! Turns the end of a trace into the state that the verdict is made from.

use std::collections::BTreeMap;

use super::look::Sight;
use crate::analysis::hang::roster::Origin;
use crate::analysis::hang::*;
use crate::analysis::live::{has_launched, heartbeat, is_unseen_since_pause};
use crate::event::*;
use crate::format::reader::tail::Tail;
use crate::format::status::{CommunicatorProgress, DeviceTotals, Status, StreamProgress, Words};

/// An answer of the driver's that is older than this, at the heartbeat, confirms nothing.
const ANSWER_LASTS_NS: u64 = 2_000_000_000;
const MOST_CANDIDATES: usize = 32;
const MOST_LATEST: usize = 64;

pub fn of(Sight { mut tail, condition, silent_ns }: Sight, after_ns: u64) -> (Origin, Member) {
    if condition.is_down() || condition == Condition::Mute {
        // If the file has gone since, what was read of it is still true.
        let _ = tail.catch_up();
    }
    let (beat, beat_on_wall) = heartbeat(&tail);
    let mut status = tail.status.take().unwrap_or_default();
    add_communicators(&mut status.communicators, std::mem::take(&mut tail.later_communicators));
    let open =
        tail.from_ring.as_ref().filter(|_| condition != Condition::Running).unwrap_or(&status).open_calls.clone();
    let later = std::mem::take(&mut tail.later_calls);
    let begun = open.iter().filter_map(Tail::call).map(|call| call.begin.0);
    let end = later.iter().map(|call| call.end.0).chain(begun).fold(beat, u64::max);

    let (identity, totals) = (tail.start.identity.clone(), status.totals.clone().unwrap_or_default());
    let advanced_at = status.streams.as_ref().map_or(0, |streams| streams.advanced_at).max(totals.last_work_at);
    let called_at = later.last().map_or(totals.last_call_at, |call| call.end.0);
    let seen_since = identity.recording_since.max(status.resumed_at);
    let resumed = condition == Condition::Running && is_unseen_since_pause(&status);
    let mut reading = Reading { tail, status: &status, end, after_ns, graphs: BTreeMap::new() };
    let mut member = Member {
        rank: identity.rank,
        world_size: identity.world_size,
        host: identity.host,
        pid: identity.pid,
        helper: false,
        condition: if resumed { Condition::Paused } else { condition },
        resumed,
        was_paused: status.paused_since != 0 || status.resumed_at != 0,
        heard_at: beat_on_wall + i128::from(end - beat),
        silent_ns: silent_ns.saturating_sub(end - beat),
        quiet_ns: end.saturating_sub(called_at.max(advanced_at).max(seen_since)),
        open_calls: reading.steps(&open),
        devices: status.streams.as_ref().map(|streams| Devices {
            quiet_ns: end.saturating_sub(advanced_at.max(seen_since)),
            graphs_finished: streams.graphs_finished,
            unfinished: streams.unfinished.iter().map(|stream| reading.queue(stream, streams.checked_at)).collect(),
        }),
        graphs_launched: totals.devices.iter().fold(0, |sum, device| sum.saturating_add(device.graph_launches)),
        seats: status.communicators.iter().map(|progress| reading.seat(progress)).collect(),
    };
    // Streams are followed from their first operation on. Before that, nothing can be unfinished.
    let has_submitted = |it: &DeviceTotals| [it.launches, it.graph_launches, it.copies, it.fills] != [0; 4];
    if member.devices.is_none() && !totals.devices.iter().any(has_submitted) && !member.was_paused {
        member.devices = Some(Devices { quiet_ns: member.quiet_ns, ..Devices::default() });
    }
    reading.add_later(&later, &mut member);
    // A call that the heartbeat saw open may have returned since.
    let has_returned = |open: &Step| {
        later
            .iter()
            .any(|call| call.thread.0 == open.thread && end.saturating_sub(call.begin.0).abs_diff(open.age_ns) < 1000)
    };
    if reading.tail.from_ring.is_none() {
        member.open_calls.retain(|open| !has_returned(open));
    }
    if condition == Condition::Exited {
        member.devices.iter_mut().for_each(|devices| devices.unfinished.clear());
    }
    let started = i128::from(identity.recording_since) + i128::from(identity.wall_offset_ns);
    let works = has_launched(&status);
    (Origin { job: identity.job, run_id: identity.run_id, started, works, wanted: false }, member)
}

/// Ids count up, so one that is older than the heartbeat's and not among them has ended.
fn add_communicators(known: &mut Vec<CommunicatorProgress>, later: Vec<Communicator>) {
    let newest = known.iter().map(|progress| progress.communicator.id).max();
    for communicator in later {
        match known.iter_mut().find(|progress| progress.communicator.id == communicator.id) {
            Some(progress) => progress.communicator = communicator,
            None if Some(communicator.id) > newest => {
                known.push(CommunicatorProgress { communicator, ..Default::default() })
            }
            None => {}
        }
    }
}

struct Reading<'a> {
    tail: Tail,
    status: &'a Status,
    /// The last moment at which the process is known to have run.
    end: u64,
    after_ns: u64,
    graphs: BTreeMap<GraphId, Vec<String>>,
}

impl Reading<'_> {
    fn steps(&mut self, records: &[Words]) -> Vec<Step> {
        records.iter().filter_map(Tail::call).filter_map(|event| self.step(&event)).collect()
    }

    fn step(&mut self, event: &Event) -> Option<Step> {
        let What::Call(call) = event.what else { return None };
        let age_ns = self.end.saturating_sub(event.begin.0);
        let doing = match call.op {
            Op::Launch(kernel) => Doing::Kernel(demangle(self.tail.name(kernel.name)).into()),
            // Its kernels are far back in the file, so they are looked up only for a graph that stands still.
            Op::GraphLaunch(graph) if age_ns >= nearly(self.after_ns) => Doing::Graph(self.kernels_of(graph)),
            Op::GraphLaunch(_) => Doing::Graph(Vec::new()),
            Op::Collective(call) => {
                let (key, place) = self.communicator(call.communicator).map_or((0, 0), |one| (one.key, one.rank));
                Doing::Exchange(Exchange { key, place, call })
            }
            Op::Wait(_) => Doing::Wait,
            _ => Doing::Other,
        };
        Some(Step { api: self.tail.name(call.api).into(), thread: event.thread.0, age_ns, doing })
    }

    fn kernels_of(&mut self, graph: GraphId) -> Vec<String> {
        let tail = &mut self.tail;
        let find = || {
            let kernels = if graph.0 == 0 { Vec::new() } else { tail.kernels_of(graph).unwrap_or_default() };
            kernels.into_iter().map(|name| demangle(tail.name(name)).into()).collect()
        };
        self.graphs.entry(graph).or_insert_with(find).clone()
    }

    fn communicator(&self, id: CommunicatorId) -> Option<&Communicator> {
        self.status.communicators.iter().map(|progress| &progress.communicator).find(|one| one.id == id.0)
    }

    fn queue(&mut self, stream: &StreamProgress, checked_at: u64) -> Queue {
        let confirmed = stream.confirmed && self.status.at.saturating_sub(checked_at) < ANSWER_LASTS_NS;
        Queue {
            device: stream.device,
            stream: stream.stream,
            operations: stream.operations,
            confirmed,
            reached: stream.reached,
            stood_ns: if confirmed { checked_at } else { self.end }.saturating_sub(stream.since),
            candidates: self.steps(&stream.candidates),
        }
    }

    fn seat(&mut self, progress: &CommunicatorProgress) -> Seat {
        Seat {
            key: progress.communicator.key,
            place: progress.communicator.rank,
            size: progress.communicator.size,
            name: progress.communicator.name.clone(),
            entered: progress.entered,
            latest: self.steps(&progress.latest),
            peers: progress.peers.iter().map(|peer| (peer.peer, (peer.sent, peer.received))).collect(),
            ended: progress.ended,
            captured: progress.captured,
        }
    }

    /// Brings the communicators and the streams of a process that no longer writes up to its last call.
    fn add_later(&mut self, later: &[Event], member: &mut Member) {
        for event in later {
            let What::Call(call) = event.what else { continue };
            if !call.took_effect() {
                continue;
            }
            member.graphs_launched =
                member.graphs_launched.saturating_add(matches!(call.op, Op::GraphLaunch(_)).into());
            if let Op::Collective(_) = call.op {
                self.step(event).into_iter().for_each(|step| enter(step, &mut member.seats));
            }
            let (Some(devices), Some(Device(device))) = (&mut member.devices, call.device) else { continue };
            let (device, queues) = (u32::from(device), &mut devices.unfinished);
            let is_its = |queue: &Queue| queue.device == device && queue.stream == call.stream.0;
            match call.op {
                Op::Wait(WaitFor::Stream) => queues.retain(|queue| !is_its(queue)),
                Op::Copy(Transfer { synchronous: true, direction: Direction::DeviceToHost, .. }) => {
                    queues.retain(|queue| !is_its(queue));
                }
                Op::Wait(WaitFor::Context) => queues.retain(|queue| queue.device != device),
                Op::Collective(Collective { kind: CollectiveKind::Create | CollectiveKind::Split, .. }) => {}
                Op::Launch(_) | Op::GraphLaunch(_) | Op::Copy(_) | Op::Fill { .. } | Op::Collective(_) => {
                    let stood_ns = self.end.saturating_sub(event.begin.0);
                    let index = queues.iter().position(is_its).unwrap_or_else(|| {
                        queues.push(Queue { device, stream: call.stream.0, stood_ns, ..Queue::default() });
                        queues.len() - 1
                    });
                    let queue = &mut queues[index];
                    // Nobody has asked the driver about these, so any of them may be the oldest that is unfinished.
                    if !queue.confirmed && queue.candidates.len() < MOST_CANDIDATES {
                        queue.candidates.extend(self.step(event));
                    }
                    queue.operations = queue.operations.saturating_add(1);
                }
                _ => {}
            }
        }
    }
}

fn enter(step: Step, seats: &mut [Seat]) {
    let Some(Exchange { key, place, call }) = step.exchange() else { return };
    let Some(seat) = seats.iter_mut().find(|seat| (seat.key, seat.place) == (key, place)) else { return };
    let count = match call.kind {
        CollectiveKind::Send => &mut seat.peers.entry(call.peer as u32).or_default().0,
        CollectiveKind::Receive => &mut seat.peers.entry(call.peer as u32).or_default().1,
        _ => &mut seat.entered,
    };
    *count = call.sequence.max(*count);
    if seat.latest.len() >= MOST_LATEST {
        seat.latest.remove(0);
    }
    seat.latest.push(step);
}
