//! One process of a job, as it was when it was last heard from. Every age counts back from that moment on the
//! process's own clock, so no two hosts' clocks are ever compared.

use crate::event::{Collective, CollectiveKind};

/// Other work has run beside a kernel if some finished this much later than the kernel began.
const BESIDE_NS: u64 = 1_000_000_000;
/// In a kernel's name, without case or underscores, these suggest that it waits for other ranks.
const SIGNS_OF_PEERS: [&str; 8] =
    ["allreduce", "allgather", "reducescatter", "alltoall", "deepep", "nvshmem", "mscclpp", "(name lost)"];

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub rank: Option<u32>,
    /// As its launcher has it.
    pub world_size: Option<u32>,
    pub host: String,
    pub pid: u32,
    /// It has inherited a rank from the process that really is that rank, as a data loader's worker does.
    pub helper: bool,
    pub condition: Condition,
    /// It counts as paused although its pause is over, since it may still be in a call that began unseen.
    pub resumed: bool,
    /// Its recording has been paused, so its streams may hold work that was not seen.
    pub was_paused: bool,
    /// When it was last heard from, in nanoseconds since 1970 by its host.
    pub heard_at: i128,
    /// How long ago that was. 0 while it runs.
    pub silent_ns: u64,
    /// Since a call returned or an operation finished.
    pub quiet_ns: u64,
    pub open_calls: Vec<Step>,
    /// None unless its streams are followed.
    pub devices: Option<Devices>,
    pub graphs_launched: u64,
    pub seats: Vec<Seat>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    #[default]
    Running,
    /// It runs, and its recording is paused.
    Paused,
    /// It is alive, and its trace does not grow.
    Mute,
    Frozen,
    FrozenOrDead,
    /// With the signal that killed it, if that is known.
    Dead(Option<i32>),
    /// It ended in good order, or stopped recording.
    Exited,
}

#[derive(Clone, Debug, Default)]
pub struct Devices {
    /// Since an operation finished.
    pub quiet_ns: u64,
    pub graphs_finished: u64,
    pub unfinished: Vec<Queue>,
}

/// A stream with operations that are not known to have finished.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub device: u32,
    pub stream: u64,
    pub operations: u64,
    /// The driver has just said that it is not done.
    pub confirmed: bool,
    /// It waits for no other stream.
    pub reached: bool,
    pub stood_ns: u64,
    pub candidates: Vec<Step>,
}

/// A call, or the operation that it submitted.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub api: String,
    pub thread: u32,
    pub age_ns: u64,
    pub doing: Doing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Doing {
    /// By its demangled name.
    Kernel(String),
    /// With the names of its kernels, each once.
    Graph(Vec<String>),
    Exchange(Exchange),
    Wait,
    #[default]
    Other,
}

/// A collective, a send or a receive, as one of its parties called it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exchange {
    /// The communicator's, or 0 if that is unknown.
    pub key: u64,
    /// The caller's place in it.
    pub place: u32,
    pub call: Collective,
}

/// A process's place in one communicator.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub key: u64,
    pub place: u32,
    pub size: u32,
    pub name: String,
    pub entered: u64,
    pub latest: Vec<Step>,
    /// For each peer's place: how many sends went to it, and how many receives were asked of it.
    pub peers: std::collections::BTreeMap<u32, (u64, u64)>,
    pub ended: bool,
    /// A graph has captured one of its calls.
    pub captured: bool,
}

impl Condition {
    /// It was well the last time that it wrote, and is not now.
    pub fn is_down(self) -> bool {
        matches!(self, Self::Frozen | Self::FrozenOrDead | Self::Dead(_))
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Mute | Self::Frozen)
    }
}

impl Step {
    pub fn exchange(&self) -> Option<Exchange> {
        if let Doing::Exchange(exchange) = self.doing { Some(exchange) } else { None }
    }

    pub fn is_collective_kernel(&self) -> bool {
        matches!(&self.doing, Doing::Kernel(name) if spins(name))
    }

    /// Whether it is a graph that may need other ranks, as one with unknown kernels may.
    fn is_shared_graph(&self) -> bool {
        let may_spin = |name: &String| {
            let plain = name.to_lowercase().replace('_', "");
            spins(name) || SIGNS_OF_PEERS.iter().any(|sign| plain.contains(sign))
        };
        matches!(&self.doing, Doing::Graph(kernels) if kernels.is_empty() || kernels.iter().any(may_spin))
    }
}

/// Whether a kernel spins until the other ranks run theirs: NCCL's, or vLLM's own all-reduce.
fn spins(kernel: &str) -> bool {
    CollectiveKind::of_kernel(kernel).is_some() || kernel.contains("cross_device_reduce")
}

impl Queue {
    pub fn exchanges(&self) -> impl Iterator<Item = Exchange> {
        self.candidates.iter().filter_map(Step::exchange)
    }

    pub fn is_at_shared_graph(&self) -> bool {
        self.candidates.iter().any(Step::is_shared_graph)
    }

    /// Whether nothing that it may be running needs another rank.
    pub fn is_own_work(&self) -> bool {
        !self.is_at_shared_graph()
            && !self.candidates.iter().any(|step| step.exchange().is_some() || step.is_collective_kernel())
    }
}

impl Member {
    pub fn queues(&self) -> &[Queue] {
        self.devices.as_ref().map_or(&[], |devices| &devices.unfinished)
    }

    pub fn seat_of(&self, exchange: &Exchange) -> Option<&Seat> {
        self.seats.iter().find(|seat| exchange.key != 0 && (seat.key, seat.place) == (exchange.key, exchange.place))
    }

    /// Calls that return onto a stream which stands still are no progress.
    pub fn was_working(&self, after_ns: u64) -> bool {
        let stands = self.queues().iter().any(|queue| queue.confirmed && queue.stood_ns >= after_ns);
        self.devices.as_ref().filter(|_| stands).map_or(self.quiet_ns, |devices| devices.quiet_ns) < after_ns
    }

    pub fn works(&self, after_ns: u64) -> bool {
        self.condition == Condition::Running && self.was_working(after_ns)
    }

    /// While the devices work, a long wait for them is only a long queue.
    pub fn blocked_calls(&self, after_ns: u64) -> impl Iterator<Item = &Step> {
        let working = self.was_working(after_ns);
        let on_host = |call: &Step| call.exchange().is_some_and(|exchange| exchange.call.kind.is_on_hosts());
        self.open_calls.iter().filter(move |call| call.age_ns >= after_ns && (!working || on_host(call)))
    }

    /// The streams that stand still, leaving out those that only wait for one of the others.
    pub fn stuck_queues(&self, after_ns: u64) -> Vec<&Queue> {
        let standing = || self.queues().iter().filter(|queue| queue.stood_ns >= after_ns);
        let mut stuck: Vec<_> = standing().filter(|queue| queue.confirmed && queue.reached).collect();
        if stuck.is_empty() && !self.was_working(after_ns) {
            stuck.extend(standing().filter(|queue| queue.confirmed));
            if stuck.is_empty() && self.blocked_calls(after_ns).any(|call| call.doing == Doing::Wait) {
                stuck.extend(standing());
            }
        }
        // A kernel that nobody waits for, and beside which other work goes on, holds nothing up.
        if self.was_working(after_ns) && self.open_calls.iter().all(|call| call.age_ns < after_ns) {
            stuck.retain(|queue| !queue.is_own_work());
        }
        // A kernel beside which the process went on working for long may be meant to run for ever.
        let quiet_ns = self.devices.as_ref().map_or(0, |devices| devices.quiet_ns);
        let persists = |queue: &Queue| queue.is_own_work() && queue.stood_ns.saturating_sub(quiet_ns) >= after_ns;
        if !stuck.iter().all(|queue| persists(queue)) {
            stuck.retain(|queue| !persists(queue));
        }
        stuck
    }

    /// The stream to name if an operation of its own does not end.
    pub fn endless_queue(&self, after_ns: u64) -> Option<&Queue> {
        let stuck = self.stuck_queues(after_ns);
        let standing = self.queues().iter().filter(|it| it.confirmed && it.stood_ns >= after_ns && it.is_own_work());
        let own = stuck.iter().copied().find(|queue| queue.is_own_work());
        own.or(standing.max_by_key(|queue| (queue.reached, queue.operations))).or(stuck.first().copied())
    }

    /// Whether no call is blocked, and all that stands still may be meant to: a receive that was posted in advance, or a
    /// kernel that other work has run beside.
    pub fn stands_by(&self, after_ns: u64) -> bool {
        let quiet_ns = self.devices.as_ref().map_or(0, |devices| devices.quiet_ns);
        let may_stand = |queue: &&Queue| match queue.exchanges().next() {
            Some(_) => queue.exchanges().all(|exchange| exchange.call.kind == CollectiveKind::Receive),
            None => queue.is_own_work() && queue.stood_ns.saturating_sub(quiet_ns) >= BESIDE_NS,
        };
        let stuck = self.stuck_queues(after_ns);
        self.open_calls.iter().all(|call| call.age_ns < after_ns) && !stuck.is_empty() && stuck.iter().all(may_stand)
    }

    /// Whether what it waits for may be the work of a pause, as no stream stands at an operation that was seen.
    pub fn may_wait_for_unseen_work(&self, after_ns: u64) -> bool {
        let stuck = self.stuck_queues(after_ns);
        let waits = !stuck.is_empty() || self.blocked_calls(after_ns).any(|call| call.doing == Doing::Wait);
        self.was_paused && self.devices.is_some() && waits && !stuck.iter().any(|queue| queue.reached)
    }

    /// Whether some call or stream of it had stood still for this long.
    pub fn was_stalled(&self, after_ns: u64) -> bool {
        !matches!(self.condition, Condition::Paused | Condition::Exited)
            && (self.blocked_calls(after_ns).next().is_some() || !self.stuck_queues(after_ns).is_empty())
    }

    /// Whether this process alone gives a reason to look at the whole job.
    pub fn is_suspect(&self, after_ns: u64) -> bool {
        let unseen = self.devices.is_none() && !self.seats.is_empty() && self.quiet_ns >= after_ns;
        match self.condition {
            Condition::Running => self.was_stalled(after_ns) || unseen,
            Condition::Frozen | Condition::Mute => self.silent_ns >= after_ns,
            Condition::Paused => self.resumed && self.quiet_ns >= after_ns,
            _ => false,
        }
    }

    pub fn is_in_job(&self) -> bool {
        !self.helper && (self.rank.is_some() || !self.seats.is_empty())
    }

    /// Which graph launch it stands at, counted from 1.
    pub fn graph_number(&self) -> u64 {
        self.devices.as_ref().map_or(self.graphs_launched, |devices| devices.graphs_finished.saturating_add(1))
    }
}
