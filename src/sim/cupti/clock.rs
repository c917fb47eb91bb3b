//! CUPTI's timestamps: by its own clock, or by one that a client has registered.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::observer::Driver;
use crate::pointers::Out;
use crate::state;
use crate::status::*;

/// How far ahead of `CLOCK_REALTIME` the clock starts, so that a client that takes one for the other is found out.
const HEAD_START_NS: u64 = 37_000_000_000;

/// Drifts as device 0 does.
#[derive(Default)]
pub struct Own {
    since: u64,
    reading: u64,
    drift: f64,
}

impl Own {
    pub fn new(driver: &Driver) -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        Self { since: (driver.now)(), reading: wall + HEAD_START_NS, drift: driver.drift_ppm * 1e-6 }
    }

    fn at(&self, time: u64) -> u64 {
        let elapsed = time.wrapping_sub(self.since) as i64;
        self.reading.wrapping_add_signed(elapsed + (elapsed as f64 * self.drift) as i64)
    }
}

type Callback = extern "C" fn() -> u64;

/// A client's clock, in units of its choosing, and one reading of it.
#[derive(Clone, Copy)]
pub struct Foreign {
    callback: Callback,
    pub time: u64,
    reading: u64,
}

impl Foreign {
    /// Takes the tightest of a few readings, since the thread may be preempted in any one.
    fn read(callback: Callback) -> Self {
        let tries = (0..3).map(|_| (state::now(), callback(), state::now()));
        let (before, reading, after) = tries.min_by_key(|(before, _, after)| after - before).unwrap_or_default();
        Self { callback, time: before.midpoint(after), reading }
    }
}

/// Turns times on the driver's timeline into timestamps. A client's clock is interpolated between two readings.
pub fn converter(foreign: Option<Foreign>) -> impl Fn(u64) -> u64 {
    let readings = foreign.map(|first| (first, Foreign::read(first.callback)));
    move |time| {
        let Some((first, last)) = readings else { return state::shared().own_clock.at(time) };
        let since_first = |value: u64, first: u64| i128::from(value) - i128::from(first);
        let ticks = since_first(time, first.time) * since_first(last.reading, first.reading);
        first.reading.wrapping_add_signed((ticks / since_first(last.time, first.time).max(1)) as i64)
    }
}

api! { quiet;
    fn cuptiGetTimestamp(out: Out<u64>) {
        let foreign = state::lock().clock;
        out.set(foreign.map_or_else(|| state::shared().own_clock.at(state::now()), |clock| (clock.callback)()))
    }
}

api! { logged;
    fn cuptiActivityRegisterTimestampCallback(callback: Option<Callback>) {
        let clock = Foreign::read(callback.ok_or(INVALID_PARAMETER)?);
        state::lock().clock = Some(clock);
        Ok(())
    }
}
