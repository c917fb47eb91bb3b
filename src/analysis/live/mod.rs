//! What the processes of a job are doing now, from the status blocks at the ends of their files.

pub mod find;
mod rates;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

pub use self::rates::{Busy, DeviceFigures};
use crate::event::{Identity, Nanos, Op, What, demangle};
use crate::format::reader::life::{Life, Machine};
use crate::format::reader::tail::Tail;
use crate::format::status::{self, Status};
use crate::os::clock;

/// A heartbeat comes every second. This leaves room for a slow filesystem, and for hosts' clocks that differ a little.
const SILENT_AFTER_NS: u64 = 10_000_000_000;
/// A heartbeat also catches calls that are merely under way.
const BLOCKS_AFTER_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Dead,
    /// It exists, and is stopped or writes no heartbeat.
    Frozen,
    /// It writes no heartbeat, and this machine cannot tell whether it exists.
    Silent,
    Paused,
    Running,
    Finished,
}

impl State {
    pub const ALL: [Self; 6] = [Self::Running, Self::Paused, Self::Frozen, Self::Silent, Self::Dead, Self::Finished];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Frozen => "frozen",
            Self::Silent => "silent",
            Self::Paused => "paused",
            Self::Running => "running",
            Self::Finished => "finished",
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Dead | Self::Finished)
    }
}

/// One process at its latest heartbeat.
pub struct Figures {
    pub file: PathBuf,
    pub identity: Identity,
    pub token: u64,
    pub state: State,
    pub status: Status,
    /// The time over which the rates were taken, if two heartbeats have been seen.
    pub interval_ns: Option<u64>,
    pub devices: Vec<DeviceFigures>,
    /// The longest first.
    pub blocking: Vec<Blocking>,
}

#[derive(Clone, Serialize)]
pub struct Blocking {
    pub name: String,
    pub kernel: Option<String>,
    pub thread: u32,
    pub device: Option<u16>,
    pub open_ns: u64,
}

impl Figures {
    /// Since 1970, by the clock of the process's host.
    pub fn wall_ns(&self, moment: u64) -> i128 {
        i128::from(moment) + i128::from(self.status.wall_offset_ns.unwrap_or(self.identity.wall_offset_ns))
    }
}

/// Remembers each process's earlier heartbeat between looks.
#[derive(Default)]
pub struct Watcher {
    seen: HashMap<u64, Seen>,
}

struct Seen {
    tail: Tail,
    earlier: Option<Status>,
    /// When we saw a new heartbeat come, on our own clock.
    beat_at: Option<Nanos>,
    caught_up: bool,
}

impl Watcher {
    /// The processes of the latest run among `tails`, by rank.
    pub fn look(&mut self, tails: Vec<Tail>) -> Vec<Figures> {
        let (machine, mut before, mut all) = (Machine::look(), std::mem::take(&mut self.seen), Vec::new());
        for tail in tails {
            let token = tail.start.ring_token;
            // A copy of a file tells of the same process.
            if self.seen.contains_key(&token) {
                continue;
            }
            let mut seen = match before.remove(&token) {
                None => Seen { tail, earlier: None, beat_at: None, caught_up: false },
                Some(seen) if beat_of(&seen.tail) >= beat_of(&tail) => seen,
                Some(seen) => Seen { tail, earlier: seen.tail.status, beat_at: Some(clock::now()), caught_up: false },
            };
            all.push(seen.figures(&machine));
            self.seen.insert(token, seen);
        }
        keep_latest_run(&mut all);
        leave_out_ended_helpers(&mut all);
        all.sort_by_cached_key(|it| (it.identity.rank.is_none(), it.identity.rank, it.file.clone()));
        all
    }
}

fn beat_of(tail: &Tail) -> u64 {
    tail.status.as_ref().map_or(tail.start.identity.recording_since, |status| status.at)
}

impl Seen {
    fn figures(&mut self, machine: &Machine) -> Figures {
        let (identity, status) = (self.tail.start.identity.clone(), self.tail.status.clone().unwrap_or_default());
        let (now, beat) = (clock::now(), beat_of(&self.tail));
        let silent_ns = self.beat_at.map(|at| now.since(at)).unwrap_or_else(|| {
            let offset = i128::from(status.wall_offset_ns.unwrap_or(identity.wall_offset_ns));
            let ahead = if machine.shares_clock(&identity) { 0 } else { offset - i128::from(clock::wall_offset_ns()) };
            (i128::from(now.0) - i128::from(beat) - ahead).clamp(0, u64::MAX.into()) as u64
        });
        let state = match self.tail.latest().map_or(status::RUNNING, |latest| latest.state) {
            status::FINISHED => State::Finished,
            status::RECOVERED => State::Dead,
            _ => match (machine.life(&self.tail.start), silent_ns > SILENT_AFTER_NS) {
                (Life::Dead, _) => State::Dead,
                (Life::Stopped, _) | (Life::Alive, true) => State::Frozen,
                (Life::Unknown, true) => State::Silent,
                _ if status.paused_since != 0 => State::Paused,
                _ => State::Running,
            },
        };
        // Only the ring knows the call that a frozen process stopped in.
        if state == State::Frozen && !std::mem::replace(&mut self.caught_up, true) {
            let _ = self.tail.catch_up();
        }
        let earlier = self.earlier.as_ref().filter(|earlier| state == State::Running && earlier.paused_since == 0);
        let blocking = match state {
            State::Frozen => self.blocking(self.tail.latest(), now),
            State::Dead | State::Finished => Vec::new(),
            _ => self.blocking(Some(&status), Nanos(status.at)),
        };
        Figures {
            file: self.tail.path.clone(),
            token: self.tail.start.ring_token,
            interval_ns: earlier.map(|earlier| status.at.saturating_sub(earlier.at)),
            devices: rates::devices(earlier, &status),
            identity,
            state,
            status,
            blocking,
        }
    }

    fn blocking(&self, status: Option<&Status>, now: Nanos) -> Vec<Blocking> {
        let open = status.into_iter().flat_map(|status| &status.open_calls).filter_map(Tail::call);
        let describe = |event: crate::event::Event| {
            let What::Call(call) = event.what else { return None };
            let kernel = if let Op::Launch(kernel) = call.op { Some(self.tail.name(kernel.name)) } else { None };
            Some(Blocking {
                name: self.tail.name(call.api).into(),
                kernel: kernel.map(|name| demangle(name).into()),
                thread: event.thread.0,
                device: call.device.map(|device| device.0),
                open_ns: now.since(event.begin),
            })
        };
        let mut calls: Vec<_> = open.filter_map(describe).filter(|call| call.open_ns >= BLOCKS_AFTER_NS).collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.open_ns));
        calls
    }
}

/// A worker that ran no kernel for a rank or a parent, and has ended, is no trouble. Python's end by `_exit`, which
/// looks like a death.
fn leave_out_ended_helpers(all: &mut Vec<Figures>) {
    let may_be_one = |it: &Figures| {
        let mut devices = it.status.totals.iter().flat_map(|totals| &totals.devices);
        let works = devices.any(|device| device.launches > 0 || device.graph_launches > 0);
        matches!(it.state, State::Dead | State::Finished) && !works && it.status.communicators.is_empty()
    };
    let place = |it: &Figures, pid: u32| (it.identity.boot_id.clone(), it.identity.pid_namespace, pid);
    let others = all.iter().filter(|it| !may_be_one(it));
    let (ranks, parents): (HashSet<_>, HashSet<_>) =
        others.map(|it| (it.identity.rank, place(it, it.identity.pid))).unzip();
    all.retain(|it| {
        let has_a_master = it.identity.rank.is_some() && ranks.contains(&it.identity.rank);
        !(may_be_one(it) && (has_a_master || parents.contains(&place(it, it.identity.parent_pid))))
    });
}

/// Keeps the processes that are there now, or else the last to be heard of, with those that ran beside them.
fn keep_latest_run(all: &mut Vec<Figures>) {
    let heard = |it: &Figures| it.wall_ns(it.status.at.max(it.identity.recording_since));
    let exists = |it: &&Figures| matches!(it.state, State::Running | State::Paused | State::Frozen);
    let mut latest: Vec<_> = all.iter().filter(exists).collect();
    if latest.is_empty() {
        latest.extend(all.iter().max_by_key(|it| heard(it)));
    }
    let since = latest.iter().map(|it| it.wall_ns(it.identity.recording_since)).min().unwrap_or(0);
    let runs: HashSet<_> = latest.iter().map(|it| it.identity.run_id.clone()).collect();
    all.retain(|it| heard(it) >= since || !it.identity.run_id.is_empty() && runs.contains(&it.identity.run_id));
}
