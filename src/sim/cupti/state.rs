//! Everything that CUPTI knows, and its link to the driver.
//!
//! The driver announces operations under its own lock, so this lock is never held while calling the driver or the
//! program.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::observer::{Driver, Observer};
use crate::{activity, buffers, callbacks, clock, os, watch};

/// `GPUTAP_SIM_CUPTI`.
#[derive(Default)]
pub struct Settings {
    first_id: u32,
    /// Every this many device records, one is dropped, and one loses its times. Zero for never.
    pub drop_every: u32,
    pub zero_every: u32,
}

impl Settings {
    fn parse(text: &str) -> Option<Self> {
        let mut settings = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (name, value) = item.split_once('=')?;
            *match name {
                "first_id" => &mut settings.first_id,
                "drop_every" => &mut settings.drop_every,
                "zero_every" => &mut settings.zero_every,
                _ => return None,
            } = value.parse().ok()?;
        }
        Some(settings)
    }

    fn from_environment() -> Self {
        let text = std::env::var("GPUTAP_SIM_CUPTI").unwrap_or_default();
        Self::parse(&text).unwrap_or_else(|| {
            os::complain(&format!("ignoring GPUTAP_SIM_CUPTI={text}: expected first_id=N,drop_every=N,zero_every=N"));
            Self::default()
        })
    }
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub subscriber: Option<callbacks::Subscriber>,
    pub subscriptions: usize,
    pub activity: activity::Activity,
    pub buffers: buffers::Buffers,
    pub clock: Option<clock::Foreign>,
    /// Records point at kernel names, which therefore outlive their modules.
    pub names: BTreeSet<CString>,
    /// The stack of external ids of each thread and kind.
    pub external_ids: BTreeMap<(usize, u32), Vec<u64>>,
    pub device_records: u64,
    next_id: u32,
}

impl State {
    /// Ids are 32 bits and wrap. Zero is skipped, since the driver takes it for none.
    pub fn new_correlation(&mut self) -> u32 {
        let id = self.next_id.max(1);
        self.next_id = id.wrapping_add(1);
        id
    }
}

pub struct Shared {
    /// None if the `libcuda.so.1` in this process is not the simulator.
    pub driver: Option<Driver>,
    pub own_clock: clock::Own,
    /// Held while buffers are handed back, so that a flush ends after the worker's deliveries do.
    pub delivery: Mutex<()>,
    state: Mutex<State>,
}

fn attach() -> Option<Driver> {
    let attach = os::symbol(c"libcuda.so.1", c"gputapSimAttach")?;
    // SAFETY: this is its signature in the driver's `control.rs`.
    let attach: extern "C" fn(&'static Observer) -> Driver = unsafe { std::mem::transmute(attach) };
    Some(attach(&watch::OBSERVER))
}

pub fn shared() -> &'static Shared {
    static SHARED: os::PerProcess<Shared> = os::PerProcess::new();
    extern "C" fn abandon() {
        SHARED.abandon();
    }
    SHARED.get(abandon, || {
        let (driver, settings) = (attach(), Settings::from_environment());
        let own_clock = driver.as_ref().map_or_else(clock::Own::default, clock::Own::new);
        let state = Mutex::new(State { next_id: settings.first_id, settings, ..State::default() });
        Shared { driver, own_clock, delivery: Mutex::new(()), state }
    })
}

pub fn driver() -> &'static Driver {
    shared().driver.as_ref().expect("no export runs without a driver")
}

/// The present, on the driver's timeline.
pub fn now() -> u64 {
    (driver().now)()
}

/// Whether the layouts and ids are those of CUPTI 13.2 rather than 12.9.
pub fn is_13() -> bool {
    driver().version >= 13000
}

pub fn lock() -> MutexGuard<'static, State> {
    shared().state.lock().unwrap_or_else(PoisonError::into_inner)
}
