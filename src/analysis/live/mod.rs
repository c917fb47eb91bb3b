//! What the processes of a job are doing now, from the status blocks at the ends of their files.

pub mod find;
mod heartbeat;
mod rates;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

pub use self::heartbeat::{has_launched, heartbeat, is_unseen_since_pause};
pub use self::rates::{Busy, DeviceFigures};
use crate::event::{Identity, Nanos, Op, What, demangle};
use crate::format::reader::life::{Life, Machine};
use crate::format::reader::tail::Tail;
use crate::format::status::{self, Status};
use crate::os::clock;

/// A heartbeat comes every second. This leaves room for a slow filesystem, and for hosts' clocks that differ a little.
const SILENT_AFTER_NS: i128 = 10_000_000_000;
/// A heartbeat also catches calls that are merely under way.
const BLOCKS_AFTER_NS: u64 = 1_000_000;

/// The more troubled come first. `gputap hang` has the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Dead,
    /// A signal, a debugger or its cgroup has stopped it.
    Frozen,
    /// It writes no heartbeat, and this machine cannot tell whether it exists.
    Silent,
    /// It exists, and writes no heartbeat.
    Mute,
    /// It may be in a call that began during a pause.
    Resumed,
    Paused,
    Running,
    Finished,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Paused,
        Self::Resumed,
        Self::Mute,
        Self::Frozen,
        Self::Silent,
        Self::Dead,
        Self::Finished,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Frozen => "frozen",
            Self::Silent => "frozen_or_dead",
            Self::Mute => "not_writing",
            Self::Resumed => "resumed",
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
    /// When that was written, in nanoseconds since 1970 by its host.
    pub heard_at: i128,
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
    pub age_ns: u64,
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
    /// The processes of the runs that go on, or else of the latest, among `tails`, by rank.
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
                Some(seen) if heartbeat(&seen.tail).0 >= heartbeat(&tail).0 => seen,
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

impl Seen {
    fn figures(&mut self, machine: &Machine) -> Figures {
        let (identity, status) = (self.tail.start.identity.clone(), self.tail.status.clone().unwrap_or_default());
        let (now, (beat, heard_at)) = (clock::now(), heartbeat(&self.tail));
        let silent_ns = match self.beat_at {
            Some(at) => now.since(at).into(),
            None if machine.shares_clock(&identity) => i128::from(now.0) - i128::from(beat),
            None => i128::from(now.0) + i128::from(clock::wall_offset_ns()) - heard_at,
        };
        let state = match self.tail.latest().map_or(status::RUNNING, |latest| latest.state) {
            status::FINISHED => State::Finished,
            status::RECOVERED => State::Dead,
            _ => match (machine.life(&self.tail.start), silent_ns > SILENT_AFTER_NS) {
                (Life::Dead, _) => State::Dead,
                (Life::Stopped, _) => State::Frozen,
                (Life::Alive, true) => State::Mute,
                (Life::Unknown, true) => State::Silent,
                _ if status.paused_since != 0 => State::Paused,
                _ if is_unseen_since_pause(&status) => State::Resumed,
                _ => State::Running,
            },
        };
        // Only the ring knows the call that a frozen process stopped in.
        if matches!(state, State::Frozen | State::Mute) && !std::mem::replace(&mut self.caught_up, true) {
            let _ = self.tail.catch_up();
        }
        let earlier = self.earlier.as_ref().filter(|earlier| state == State::Running && earlier.paused_since == 0);
        let blocking = match state {
            State::Frozen | State::Mute => self.blocking(self.tail.latest(), now),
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
            heard_at,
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
                age_ns: now.since(event.begin),
            })
        };
        let mut calls: Vec<_> = open.filter_map(describe).filter(|call| call.age_ns >= BLOCKS_AFTER_NS).collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.age_ns));
        calls
    }
}

/// A worker of a rank or of a parent is no trouble if it ran no kernel and has ended. Python's workers end by `_exit`,
/// which looks like a death.
fn leave_out_ended_helpers(all: &mut Vec<Figures>) {
    let may_be_one =
        |it: &Figures| it.state.has_ended() && !has_launched(&it.status) && it.status.communicators.is_empty();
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
    let exists = |it: &&Figures| !it.state.has_ended() && it.state != State::Silent;
    let mut latest: Vec<_> = all.iter().filter(exists).collect();
    if latest.is_empty() {
        latest.extend(all.iter().max_by_key(|it| it.heard_at));
    }
    let began = |it: &&Figures| it.heard_at - i128::from(it.status.at.saturating_sub(it.identity.recording_since));
    let since = latest.iter().map(began).min().unwrap_or(0);
    let runs: HashSet<_> = latest.iter().map(|it| it.identity.run_id.clone()).collect();
    all.retain(|it| it.heard_at >= since || !it.identity.run_id.is_empty() && runs.contains(&it.identity.run_id));
}
