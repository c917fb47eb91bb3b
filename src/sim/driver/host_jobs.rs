//! The driver's own thread, which runs host functions when their streams reach them, and the copies held behind them.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::copy::Transfer;
use crate::fill::Fill;
use crate::prelude::*;
use crate::settings::NEVER;
use crate::{state, work::Work};

pub type HostFn = extern "C" fn(data: usize);
type StreamCallback = extern "C" fn(stream: Handle, status: u32, data: usize);

#[derive(Clone, Copy)]
pub enum HostFunction {
    Plain(HostFn, usize),
    Callback(StreamCallback, Handle, usize),
}

pub enum Job {
    Host(HostFunction),
    Copy(Box<Transfer>),
    Fill(Fill),
}

/// A job's time and serial number. A job never has a lower key than one it depends on.
pub type JobKey = (u64, u64);

#[derive(Default)]
pub struct Jobs {
    waiting: BTreeMap<JobKey, Job>,
    running: Option<JobKey>,
    added: u64,
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Host functions may not call CUDA.
pub fn inside_host_function() -> bool {
    IS_WORKER.get()
}

impl Jobs {
    pub fn done_through(&self, key: JobKey) -> bool {
        self.running.iter().chain(self.waiting.keys().next()).all(|first| *first > key)
    }

    pub fn add(&mut self, time: u64, job: Job) -> JobKey {
        if self.added == 0 {
            std::thread::Builder::new().name("cuda-sim".into()).spawn(serve).expect("the driver's thread starts");
        }
        self.added += 1;
        self.waiting.insert((time, self.added), job);
        state::shared().changed.notify_all();
        (time, self.added)
    }
}

fn serve() {
    IS_WORKER.set(true);
    let mut c = Call::begin(false);
    loop {
        let due = c.jobs.waiting.keys().next().map_or(NEVER, |(time, _)| *time);
        let Some((key, job)) = (due <= state::now()).then(|| c.jobs.waiting.pop_first()).flatten() else {
            c.pause(due);
            continue;
        };
        c.jobs.running = Some(key);
        match job {
            Job::Host(HostFunction::Plain(function, data)) => c.unlocked(|| function(data)),
            Job::Host(HostFunction::Callback(function, stream, data)) => c.unlocked(|| function(stream, 0, data)),
            Job::Copy(transfer) => c.memory.copy(&transfer),
            Job::Fill(fill) => c.memory.fill(&fill),
        }
        c.jobs.running = None;
        state::shared().changed.notify_all();
    }
}

api! { c;
    10000 fn cuLaunchHostFunc | cuLaunchHostFunc_ptsz (stream: Handle, function: Option<HostFn>, data: usize) {
        let stream = c.stream(stream)?;
        c.submit(stream, Work::Host(HostFunction::Plain(function.ok_or(INVALID_VALUE)?, data)))
    }
    13010 fn cuLaunchHostFunc_v2 | cuLaunchHostFunc_v2_ptsz (
        stream: Handle, function: Option<HostFn>, data: usize, sync_mode: u32,
    ) {
        valid(sync_mode <= 1)?;
        Call::cuLaunchHostFunc(c, stream, function, data)
    }
    5000 fn cuStreamAddCallback | cuStreamAddCallback_ptsz (
        given: Handle, function: Option<StreamCallback>, data: usize, flags: u32,
    ) {
        let stream = c.stream(given)?;
        valid(flags == 0)?;
        c.refuse_in_capture(stream)?;
        c.submit(stream, Work::Host(HostFunction::Callback(function.ok_or(INVALID_VALUE)?, given, data)))
    }
}
