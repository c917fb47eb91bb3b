//! Finds out how each trace's process is now: from this machine, from its `gputap run`, or by whether its file grows.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use super::published::{self, Published, State};
use crate::analysis::hang::Condition;
use crate::analysis::live::heartbeat;
use crate::format::reader::life::{Life, Machine};
use crate::format::reader::tail::Tail;
use crate::format::snapshot::Seen;
use crate::format::status::{FINISHED, RECOVERED};

/// Two heartbeats. A process whose last is older is looked at again.
const FRESH: Duration = Duration::from_millis(1500);
/// Four heartbeats. A process that writes none in this time does not run, whatever the hosts' clocks say.
const PATIENCE: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// Most of the time goes to waiting for a network filesystem.
const THREADS: usize = 16;

/// In the order of their numbers in a snapshot.
const CONDITIONS: [Condition; 7] = {
    use Condition::*;
    [Running, Paused, Mute, Frozen, FrozenOrDead, Dead(None), Exited]
};

/// Which heartbeat will do for a process that is alive on this machine. Of any other, only the next does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heartbeat {
    Recent,
    Next,
}

pub struct Sight {
    pub tail: Tail,
    pub condition: Condition,
    /// Since its last heartbeat.
    pub silent_ns: u64,
}

impl Sight {
    pub fn for_snapshot(&self) -> Seen {
        let (plain, signal) = match self.condition {
            Condition::Dead(signal) => (Condition::Dead(None), signal),
            other => (other, None),
        };
        let condition = CONDITIONS.iter().position(|&one| one == plain).map_or(0, |index| index as u32 + 1);
        Seen { condition, signal, silent_ns: self.silent_ns }
    }
}

/// It takes up to [`PATIENCE`] if some process is silent and nothing says why.
pub fn look(paths: &[PathBuf], wanted: Heartbeat) -> Vec<io::Result<Sight>> {
    let machine = Machine::look();
    let mut watches = in_parallel(paths.iter().collect(), |path| Watch::begin(path, &machine, wanted));
    let began = Instant::now();
    while watches.iter().flatten().any(|watch| watch.condition.is_none()) {
        thread::sleep(BETWEEN_LOOKS);
        let (machine, waited) = (Machine::look(), began.elapsed());
        let unsettled = watches.iter_mut().flatten().filter(|watch| watch.condition.is_none());
        in_parallel(unsettled.collect(), |watch| watch.look_again(&machine, waited));
    }
    watches.into_iter().map(|watch| watch.map(Watch::end)).collect()
}

pub fn in_parallel<T: Send, R: Send>(mut items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let share = items.len().div_ceil(THREADS).max(THREADS);
    let run = |part: Vec<T>| part.into_iter().map(&work).collect::<Vec<_>>();
    thread::scope(|scope| {
        let mut others = Vec::new();
        while items.len() > share {
            let part = items.split_off(items.len() - share);
            others.push(scope.spawn(|| run(part)));
        }
        let mut results = run(items);
        for other in others.into_iter().rev() {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}

struct Watch {
    tail: Tail,
    condition: Option<Condition>,
    waited: Duration,
    /// What its run's note counted at the first look.
    first_beat: Option<u64>,
    wanted: Heartbeat,
}

impl Watch {
    fn begin(path: &Path, machine: &Machine, wanted: Heartbeat) -> io::Result<Self> {
        let mut watch =
            Self { tail: Tail::read(path)?, condition: None, waited: Duration::ZERO, first_beat: None, wanted };
        watch.condition = watch.settle(machine, false);
        Ok(watch)
    }

    fn look_again(&mut self, machine: &Machine, waited: Duration) {
        let later = Tail::read(&self.tail.path).ok().filter(|later| later.start == self.tail.start);
        let later = later.filter(|later| heartbeat(later).0 >= heartbeat(&self.tail).0);
        let has_beaten = later.as_ref().is_some_and(|later| heartbeat(later).0 > heartbeat(&self.tail).0);
        if let Some(later) = later {
            self.tail = later;
        }
        self.waited = waited;
        self.condition = self.settle(machine, has_beaten);
    }

    fn settle(&mut self, machine: &Machine, has_beaten: bool) -> Option<Condition> {
        if let Some(seen) = self.seen() {
            return Some(match CONDITIONS.get((seen.condition as usize).wrapping_sub(1)) {
                Some(Condition::Dead(_)) => Condition::Dead(seen.signal),
                known => known.copied().unwrap_or(Condition::FrozenOrDead),
            });
        }
        let state = self.tail.latest().map(|status| status.state);
        if state == Some(FINISHED) {
            return Some(Condition::Exited);
        }
        let is_paused = self.tail.status.as_ref().is_some_and(|status| status.paused_since != 0);
        let running = if is_paused { Condition::Paused } else { Condition::Running };
        let life = if state == Some(RECOVERED) { Life::Dead } else { machine.life(&self.tail.start) };
        let (is_fresh, is_late) = (self.silent_ns() < FRESH.as_nanos() as u64, self.waited >= PATIENCE);
        match life {
            Life::Dead => return Some(self.dead()),
            Life::Alive if is_fresh && self.wanted == Heartbeat::Recent => return Some(running),
            _ if has_beaten => return Some(running),
            Life::Alive => return is_late.then_some(Condition::Mute),
            // A tracer such as strace stops it all the time, for moments.
            Life::Stopped => return (!is_fresh).then_some(Condition::Frozen),
            Life::Unknown => {}
        }
        match self.published() {
            Some((_, state)) if state != State::Stopped => Some(self.dead()),
            Some((beat, State::Stopped)) if *self.first_beat.get_or_insert(beat) != beat && self.waited >= FRESH => {
                Some(Condition::Frozen)
            }
            _ => is_late.then_some(Condition::FrozenOrDead),
        }
    }

    fn seen(&self) -> Option<Seen> {
        self.tail.snapshot.as_ref()?.seen
    }

    fn published(&self) -> Option<(u64, State)> {
        let note: Published =
            published::read(&published::path(self.tail.path.parent()?, &self.tail.start.identity.run_id)?)?;
        Some((note.beat, *note.processes.get(&self.tail.start.ring_token)?))
    }

    fn dead(&self) -> Condition {
        match self.published() {
            Some((_, State::Killed(signal))) => Condition::Dead(Some(signal)),
            Some((_, State::Exited(0))) => Condition::Exited,
            _ => Condition::Dead(None),
        }
    }

    /// By our wall clock and its, but no less than we have seen for ourselves.
    fn silent_ns(&self) -> u64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_nanos() as i128);
        (now - heartbeat(&self.tail).1).clamp(self.waited.as_nanos() as i128, u64::MAX.into()) as u64
    }

    fn end(self) -> Sight {
        let condition = self.condition.unwrap_or(Condition::FrozenOrDead);
        let silent_ns = match condition {
            Condition::Running | Condition::Paused => 0,
            _ => self.seen().map_or(self.silent_ns(), |seen| seen.silent_ns),
        };
        Sight { tail: self.tail, condition, silent_ns }
    }
}
