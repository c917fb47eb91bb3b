//! Times that depend on other processes. A kernel of the simulated NCCL ends when its peers have come, so its end and
//! all that follows it are unknown at submission. Each such moment has a number, and a thread settles them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::host_jobs::{HostFunction, Job, JobKey};
use crate::image::Kernel;
use crate::launch::Launch;
use crate::observer::Operation;
use crate::prelude::*;
use crate::settings::NEVER;
use crate::work::Point;
use crate::{call, state};

/// Gives the end of a kernel that has started, or 0 while it waits. `plan` is the kernel's argument, and `run` is 0 at
/// first and NCCL's to use. Times are `CLOCK_MONOTONIC`. It runs under the driver's lock.
pub type Meet = extern "C" fn(plan: u64, run: &mut u64, start: u64) -> u64;

pub static MEET: OnceLock<Meet> = OnceLock::new();

/// The thread looks less often the longer nothing happens.
const PAUSES_NS: [u64; 2] = [100_000, 10_000_000];

pub enum Moment {
    Later(Point, Point),
    Meeting { start: Point, plan: u64, run: u64 },
    Host { start: Point, function: HostFunction, job: Option<JobKey> },
}

/// An operation that CUPTI hears of once its times are known. The kernel keeps its name alive.
struct Untold(Operation, [Point; 2], #[expect(dead_code)] Option<Arc<Kernel>>);

// SAFETY: its only pointer is the name of the kernel that it holds.
unsafe impl Send for Untold {}

struct Table {
    /// By number, from 1.
    times: Vec<Option<u64>>,
    open: BTreeMap<usize, Moment>,
    untold: Vec<Untold>,
}

/// It is taken only under the driver's lock.
fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table { times: Vec::new(), open: BTreeMap::new(), untold: Vec::new() });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Table {
    fn time(&self, point: Point) -> Option<u64> {
        let Some(index) = point.moment.checked_sub(1) else { return Some(point.time) };
        Some(self.times[index]?.saturating_add(point.delay).max(point.time))
    }

    fn settle(&self, c: &mut Call, moment: &mut Moment) -> Option<u64> {
        match moment {
            Moment::Later(first, second) => Some(self.time(*first)?.max(self.time(*second)?)),
            Moment::Meeting { start, plan, run } => {
                let time = self.time(*start).filter(|time| *time <= state::now() && c.jobs.done_through(start.job))?;
                let skipped = state::SKIPPED.load(Relaxed);
                let end = MEET.get()?(*plan, run, time.saturating_sub(skipped));
                (end != 0).then(|| end + skipped)
            }
            Moment::Host { start, function, job } => {
                let time = self.time(*start)?;
                let job = *job.get_or_insert_with(|| c.jobs.add(time, Job::Host(*function)));
                c.jobs.done_through(job).then_some(time)
            }
        }
    }
}

pub fn time(point: Point) -> Option<u64> {
    if point.moment == 0 { Some(point.time) } else { table().time(point) }
}

/// The point at a new moment, which is not before `floor`.
pub fn add(floor: Point, moment: Moment) -> Point {
    let mut table = table();
    if table.times.is_empty() {
        std::thread::Builder::new().name("cuda-sim-peers".into()).spawn(serve).expect("the driver's thread starts");
    }
    table.times.push(None);
    let number = table.times.len();
    if !matches!(moment, Moment::Later(..)) {
        state::shared().changed.notify_all();
    }
    table.open.insert(number, moment);
    Point { moment: number, delay: 0, ..floor }
}

pub fn tell_later(operation: Operation, span: [Point; 2], kernel: Option<Arc<Kernel>>) {
    table().untold.push(Untold(operation, span, kernel));
}

/// The argument of a kernel that waits for other processes.
pub fn plan(launch: &Launch) -> Option<u64> {
    Some(u64::from_ne_bytes(*launch.arguments.first_chunk().filter(|_| meets(&launch.kernel))?))
}

pub fn meets(kernel: &Kernel) -> bool {
    MEET.get().is_some() && kernel.text().contains("ncclDevKernel")
}

fn serve() {
    let (mut c, mut pause) = (Call::begin(false), PAUSES_NS[0]);
    loop {
        let mut table = table();
        let mut open = std::mem::take(&mut table.open);
        let before = open.len();
        // A moment depends only on those with lower numbers.
        open.retain(|number, moment| {
            table.times[number - 1] = table.settle(&mut c, moment);
            table.times[number - 1].is_none()
        });
        pause = if open.len() < before { PAUSES_NS[0] } else { (pause + pause / 4).min(PAUSES_NS[1]) };
        if open.len() < before {
            let mut untold = std::mem::take(&mut table.untold);
            untold.retain(|Untold(operation, [start, end], _)| {
                let told = table.time(*start).zip(table.time(*end)).zip(call::OBSERVER.get());
                told.map(|((start, end), to)| (to.operation)(&Operation { start, end, ..*operation })).is_none()
            });
            table.untold = untold;
            state::shared().changed.notify_all();
        }
        let until = if open.is_empty() { NEVER } else { state::now() + pause };
        pause = if open.is_empty() { PAUSES_NS[0] } else { pause };
        table.open = open;
        drop(table);
        c.pause(until);
    }
}
