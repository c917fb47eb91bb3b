//! Who held the memory: at its peak, at the end and when it ran out, and whose share keeps growing.
//!
//! Its memory grows with the live allocations and their owners. The changes are put in order in a temporary file.

mod changes;
mod holdings;
mod symbols;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;

pub use self::symbols::Place;
use crate::event::*;
use crate::import::Trace;

/// The points of a chart.
pub const CHART_POINTS: usize = 60;

pub struct Memory {
    pub process: Process,
    /// The trace's first moment and its last.
    pub span: (Nanos, Nanos),
    /// Each device's, and then pinned host memory.
    pub pools: Vec<Pool>,
    /// The innermost call first, without the frames of CUDA's own libraries.
    pub stacks: HashMap<StackId, Vec<Place>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// What an allocator handed out. It is there only if one reports.
    Allocated,
    /// What the process took from the driver.
    Reserved,
}

/// One device's memory at one level.
pub struct Pool {
    /// None for pinned host memory.
    pub device: Option<Device>,
    pub level: Level,
    /// The most in each of [`CHART_POINTS`] equal parts of the span.
    pub chart: Vec<u64>,
    pub peak: Moment,
    pub end: Moment,
    /// The last one. An allocator often survives the earlier ones by emptying its cache.
    pub failure: Option<Failure>,
    /// What grew the most comes first.
    pub growth: Vec<Growth>,
    /// Growth is per step. Otherwise the trace has too few steps, and it is per second.
    pub has_steps: bool,
}

/// Who made an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub stack: StackId,
    /// The innermost range that the program had named, without any step's number.
    pub range: NameId,
    /// The outermost operator of a framework's.
    pub operator: NameId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub at: Nanos,
    pub total: u64,
    /// The largest first.
    pub holdings: Vec<Holding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub owner: Owner,
    pub bytes: u64,
    pub count: u64,
}

pub struct Failure {
    pub asked: u64,
    pub by: Owner,
    /// How many failed in all.
    pub count: u64,
    pub moment: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    pub owner: Owner,
    /// For each step, or each second.
    pub rate: u64,
    /// From the end of the first step, or part of the span, to the end of the last.
    pub bytes: u64,
}

impl Moment {
    /// The part of the total whose allocations are not in the trace.
    pub fn unexplained(&self) -> u64 {
        self.holdings.iter().fold(self.total, |rest, holding| rest.saturating_sub(holding.bytes))
    }

    pub fn by_stack(&self) -> Vec<Holding> {
        self.merged(|owner| Owner { stack: owner.stack, ..Owner::default() })
    }

    pub fn by_range(&self) -> Vec<Holding> {
        self.merged(|owner| Owner { stack: StackId::NONE, ..owner })
    }

    fn merged(&self, key: impl Fn(Owner) -> Owner) -> Vec<Holding> {
        holdings::sum(self.holdings.iter().map(|holding| Holding { owner: key(holding.owner), ..*holding }))
    }
}

pub fn analyze(trace: &Trace) -> io::Result<Memory> {
    let changes = changes::collect(trace)?;
    let pools = holdings::pools(&changes)?;
    Ok(Memory { process: changes.process, span: changes.span, pools, stacks: changes.stacks })
}
