//! Judges whether a job hangs, and who is at fault, from the last known state of each of its processes.
//!
//! The waits form a graph. Fault lies only where they end: at a process that waits for nobody, at a collective whose
//! parties disagree, or in a circle.

mod circles;
mod groups;
mod meetings;
mod member;
pub mod roster;
mod sinks;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::groups::{Group, Role};
use self::meetings::Job;
pub use self::meetings::Meeting;
pub use self::member::*;
use self::waits::Waits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Hang,
    CannotTell,
    Working,
    Idle,
    Ended,
}

/// The more telling come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Died,
    Frozen,
    FrozenOrDead,
    /// The parties called different collectives, or wait for each other in different ones.
    Mismatch,
    /// An operation on the device does not end.
    Kernel,
    Exited,
    /// It runs, and has not made the call that the others are in.
    NeverEntered,
    /// It runs and does nothing, while others stand at a graph or at a collective's kernel.
    HostCode,
    /// A call does not return, and no stream explains it.
    BlockedCall,
    /// Nothing that was seen explains the wait.
    Unknown,
    /// It does not record now, or waits for work that a pause has hidden.
    Unseen,
    /// It is waited for, and still works.
    Slow,
}

impl Cause {
    fn is_down(self) -> bool {
        matches!(self, Self::Died | Self::Frozen | Self::FrozenOrDead)
    }
}

/// Some members, and the call that they all made, if it was recorded.
pub type Side = (Vec<usize>, Option<Step>);

/// Members are given by their index.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    /// Empty if nobody can be singled out.
    pub culprits: Vec<usize>,
    /// Ranks that are at fault and have no trace.
    pub absent: Vec<u32>,
    /// Those that are held up by it, at first hand or through others.
    pub waiting: Vec<usize>,
    /// Those of them that stand at `meeting` itself.
    pub nearest: Vec<usize>,
    /// Where they wait, with one party's call if that is known.
    pub meeting: Option<(Meeting, Option<Step>)>,
    /// For a mismatch, who called what, the largest side first.
    pub sides: Vec<Side>,
    /// How many of the meeting's parties have no trace.
    pub unseen: usize,
    /// Whether it is a hang by itself.
    pub certain: bool,
    /// No call is blocked by it, and what stands still may be meant to.
    pub unawaited: bool,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    pub faults: Vec<Fault>,
    /// Every member is in one. Those at fault come first.
    pub groups: Vec<Group>,
    /// The ranks of the job that have no trace.
    pub missing: Vec<u32>,
    /// No process runs any more, so the verdict is about the job's last moments.
    pub over: bool,
}

impl Verdict {
    /// Heartbeats are a while apart, so one may still show a wait that another shows to be over, or a rest that
    /// has ended. And the first after a stop counts the stop into every wait. This says whether the verdict could stem
    /// from either.
    pub fn may_be_stale(&self, members: &[Member], after_ns: u64) -> bool {
        let is_by_ages = |fault: &Fault| fault.cause != Cause::Slow && !fault.cause.is_down();
        self.faults.iter().any(|fault| fault.cause != Cause::Slow)
            && (members.iter().any(|member| member.works(after_ns)) || self.faults.iter().any(is_by_ages))
    }
}

/// More ranks than this are taken for a wrong variable.
const MOST_RANKS: u32 = 1 << 20;

/// Once a job hangs, a standstill of this length is enough to count among those who wait.
pub fn nearly(after_ns: u64) -> u64 {
    after_ns.div_ceil(2)
}

/// A hang is no progress for `after_ns`.
pub fn judge(members: &[Member], world_size: Option<u32>, after_ns: u64) -> Verdict {
    let ranks: BTreeSet<_> = members.iter().filter_map(|member| member.rank).collect();
    let world_size = world_size.filter(|&size| size <= MOST_RANKS);
    let missing: Vec<_> = (0..world_size.unwrap_or(0)).filter(|rank| !ranks.contains(rank)).collect();
    let over = !members.iter().any(|member| member.condition.is_alive());
    let faults_after = |after_ns| Waits::of(Job::new(members, world_size, after_ns), over).faults(&missing);
    let mut faults = faults_after(after_ns);
    if faults.iter().any(|fault| fault.certain) {
        add_latecomers(&mut faults, &faults_after(nearly(after_ns)));
    }
    // Those whose wait nothing explains are most likely held up by what explains the others'.
    if faults.iter().any(|fault| fault.certain && fault.cause < Cause::Unknown) {
        let unexplained: Vec<_> = faults.extract_if(.., |fault| fault.cause == Cause::Unknown).collect();
        if let Some(first) = faults.iter_mut().find(|fault| fault.certain) {
            let all = first.waiting.iter().chain(unexplained.iter().flat_map(|fault| &fault.waiting));
            first.waiting = all.copied().collect::<BTreeSet<_>>().into_iter().collect();
        }
    }
    faults.sort_by_key(|fault| (!fault.certain, fault.cause));

    let own = || members.iter().filter(|member| !member.helper);
    let outcome = if faults.iter().any(|fault| fault.certain) {
        Outcome::Hang
    } else if faults.iter().any(|fault| fault.cause != Cause::Slow) {
        Outcome::CannotTell
    } else if own().any(|member| member.works(after_ns)) {
        Outcome::Working
    } else if own().all(|member| matches!(member.condition, Condition::Exited | Condition::Dead(_))) {
        Outcome::Ended
    } else if own().any(|member| matches!(member.condition, Condition::Paused | Condition::Mute))
        || own().all(|member| member.condition != Condition::Running)
    {
        Outcome::CannotTell
    } else {
        Outcome::Idle
    };
    Verdict { outcome, groups: groups::of(members, &faults, after_ns), faults, missing, over }
}

/// Ranks reach a standstill one after the other, so at first some have waited for a little less than the limit.
fn add_latecomers(faults: &mut Vec<Fault>, sooner: &[Fault]) {
    let mut waiting = BTreeSet::<usize>::new();
    for fault in faults.iter_mut().filter(|fault| fault.certain) {
        let is_same = |other: &&Fault| {
            (other.cause, &other.culprits) == (fault.cause, &fault.culprits)
                && fault.waiting.iter().all(|index| other.waiting.binary_search(index).is_ok())
        };
        if let Some(same) = sooner.iter().find(is_same) {
            *fault = Fault { certain: true, unawaited: false, ..same.clone() };
        }
        waiting.extend(&fault.waiting);
    }
    faults.retain_mut(|fault| {
        fault.culprits.retain(|index| fault.cause != Cause::Slow || !waiting.contains(index));
        fault.cause != Cause::Slow || !fault.culprits.is_empty()
    });
}
