//! A job in small: ranks in a grid run one program, each on one stream, until nothing can move.

use std::collections::BTreeMap;

use super::super::*;
use crate::event::{Collective, CollectiveKind::*};

pub const SECOND: u64 = 1_000_000_000;
pub const AFTER: u64 = 10 * SECOND;
const STOOD: u64 = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    Kernel,
    /// Among all ranks, those of a row, or those of a column.
    Collective(usize),
    /// A group that sends to the next rank and receives from the one before.
    Shift,
    /// It holds a collective among all ranks.
    Graph,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    EndlessKernel,
    /// The host stops before the line, and is then in this condition.
    Stops(Condition),
    OtherKind,
    OtherSize,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub rows: usize,
    pub columns: usize,
    pub program: Vec<Line>,
    /// What is wrong with which rank, at which line.
    pub fault: (Planted, usize, usize),
    pub marks: bool,
}

impl Model {
    pub fn ranks(&self) -> usize {
        self.rows * self.columns
    }

    /// The key and the ranks of one of a rank's three communicators.
    pub fn communicator(&self, rank: usize, family: usize) -> (u64, Vec<usize>) {
        let colour = |rank: usize| [0, rank / self.columns, rank % self.columns][family];
        let key = (1 + family + 3 * colour(rank)) as u64;
        (key, (0..self.ranks()).filter(|&other| colour(other) == colour(rank)).collect())
    }

    fn neighbours(&self, rank: usize) -> [usize; 2] {
        [(rank + 1) % self.ranks(), (rank + self.ranks() - 1) % self.ranks()]
    }

    /// How many lines each rank's host has finished, and how many its device.
    fn run(&self) -> (Vec<usize>, Vec<usize>) {
        let (planted, culprit, faulty) = self.fault;
        let (mut hosts, mut devices) = (vec![0; self.ranks()], vec![0; self.ranks()]);
        loop {
            let before = (hosts.clone(), devices.clone());
            for rank in 0..self.ranks() {
                let (host, at) = (hosts[rank], devices[rank]);
                let stops = matches!(planted, Planted::Stops(_)) && (rank, host) == (culprit, faulty);
                let may_go = self.program.get(host).is_some_and(|&line| line != Line::Wait || at == host);
                hosts[rank] += usize::from(may_go && !stops);
                let parties = match self.program.get(at) {
                    Some(&Line::Collective(family)) => self.communicator(rank, family).1,
                    Some(Line::Graph) => self.communicator(rank, 0).1,
                    Some(Line::Shift) => [&self.neighbours(rank)[..], &[rank]].concat(),
                    _ => vec![rank],
                };
                let spoilt = at == faulty && parties.contains(&culprit);
                devices[rank] +=
                    usize::from(!spoilt && parties.iter().all(|&one| devices[one] >= at && hosts[one] > at));
            }
            if before == (hosts.clone(), devices.clone()) {
                return before;
            }
        }
    }

    fn steps(&self, rank: usize, index: usize) -> Vec<Step> {
        let line = self.program[index];
        let sequence = self.program[..=index].iter().filter(|&&other| other == line).count() as u64;
        let planted = Some(self.fault.0).filter(|_| (rank, index) == (self.fault.1, self.fault.2));
        let exchange = |family, kind, peer| {
            let (key, ranks) = self.communicator(rank, family);
            let count = if planted == Some(Planted::OtherSize) { 512 } else { 1024 };
            let call = Collective { kind, sequence, count, data_type: 7, peer, ..Collective::default() };
            Doing::Exchange(Exchange { key, place: ranks.binary_search(&rank).unwrap() as u32, call })
        };
        let [next, previous] = self.neighbours(rank).map(|rank| rank as i32);
        let doings = match line {
            Line::Kernel => vec![Doing::Kernel(format!("kernel{index}"))],
            Line::Collective(family) if planted == Some(Planted::OtherKind) => vec![exchange(family, AllGather, -1)],
            Line::Collective(family) => vec![exchange(family, AllReduce, -1)],
            Line::Shift => vec![exchange(0, Send, next), exchange(0, Receive, previous)],
            Line::Graph => vec![Doing::Graph(vec!["cross_device_reduce".into()])],
            Line::Wait => vec![Doing::Wait],
        };
        let age_ns = STOOD + (self.program.len() - index) as u64;
        doings.into_iter().map(|doing| Step { api: "call".into(), thread: 1, age_ns, doing }).collect()
    }

    pub fn members(&self) -> Vec<Member> {
        let (hosts, devices) = self.run();
        (0..self.ranks()).map(|rank| self.member(rank, hosts[rank], devices[rank])).collect()
    }

    fn member(&self, rank: usize, host: usize, device: usize) -> Member {
        let count = |wanted, until: usize| self.program[..until].iter().filter(|&&line| line == wanted).count() as u64;
        let seat = |family| {
            let ((key, ranks), mut peers) = (self.communicator(rank, family), BTreeMap::<_, (u64, u64)>::new());
            if family == 0 {
                let [next, previous] = self.neighbours(rank).map(|rank| rank as u32);
                peers.entry(next).or_default().0 = count(Line::Shift, host);
                peers.entry(previous).or_default().1 = count(Line::Shift, host);
            }
            let all = (0..host).flat_map(|index| self.steps(rank, index));
            let latest = all.filter(|step| step.exchange().is_some_and(|exchange| exchange.key == key)).collect();
            let (place, size) = (ranks.binary_search(&rank).unwrap() as u32, ranks.len() as u32);
            // With marks, a graph is to be found although its collective is not NCCL's.
            let captured = family == 0 && !self.marks && self.program.contains(&Line::Graph);
            let entered = count(Line::Collective(family), host);
            Seat { key, place, size, entered, latest, peers, captured, ..Seat::default() }
        };
        let condition = match self.fault {
            (Planted::Stops(condition), culprit, _) if culprit == rank => Some(condition),
            _ => None,
        };
        let queue = (device < host).then(|| Queue {
            operations: (host - device) as u64,
            confirmed: true,
            reached: true,
            stood_ns: STOOD,
            candidates: self.steps(rank, device),
            ..Queue::default()
        });
        let graphs_finished = count(Line::Graph, device);
        let is_waiting = self.program.get(host) == Some(&Line::Wait) && condition.is_none();
        let mut member = Member {
            rank: Some(rank as u32),
            world_size: Some(self.ranks() as u32),
            condition: condition.unwrap_or_default(),
            quiet_ns: STOOD,
            open_calls: if is_waiting { self.steps(rank, host) } else { Vec::new() },
            devices: self.marks.then(|| Devices {
                quiet_ns: STOOD,
                graphs_finished,
                unfinished: Vec::from_iter(queue),
            }),
            graphs_launched: count(Line::Graph, host),
            seats: (0..3).map(seat).collect(),
            ..Member::default()
        };
        if member.condition != Condition::Running {
            // It was last heard from as it stopped, before it could see its last lines finish.
            (member.silent_ns, member.quiet_ns) = (STOOD, 0);
            if let Some(devices) = &mut member.devices {
                let last = (0..host).rfind(|&index| self.program[index] != Line::Wait).filter(|&last| last + 1 == host);
                let queue = last.map(|last| Queue { candidates: self.steps(rank, last), ..Queue::default() });
                (devices.quiet_ns, devices.unfinished) =
                    (0, Vec::from_iter(queue.filter(|_| member.condition.is_down())));
            }
        }
        member
    }
}
