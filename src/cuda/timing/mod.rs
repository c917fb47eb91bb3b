//! Device timing, as a traced call meets it, and the way from finished work to the sinks.

mod device_clock;
pub mod events;

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

pub use device_clock::DeviceClock;

pub use super::holder::hurry;
use crate::demand::{self, Sink};
use crate::dispatch;
use crate::event::*;
use crate::listener::Details;
use crate::os::clock;
use crate::os::fork::{ForkMutex, HeldAcrossFork};
use crate::recorder::{self, definitions};

/// With this many operations waiting, the timing thread does not wait for its next round.
pub const HURRY_AT: usize = 4096;

/// Beside the [`TimingMode`]s: the next traced call settles the mode.
const UNSETTLED: u8 = 3;

static MODE: AtomicU8 = AtomicU8::new(TimingMode::Off as u8);

pub fn set_mode(mode: TimingMode) {
    MODE.store(mode as u8, Ordering::Release);
}

pub fn start_at_next_call() {
    let _ = MODE.compare_exchange(TimingMode::Off as u8, UNSETTLED, Ordering::AcqRel, Ordering::Relaxed);
}

/// Whether calls need [`before`] and [`after`]. A call with a device shows that the driver is up, so timing can start.
#[inline(always)]
pub fn is_on(device: Option<Device>) -> bool {
    match MODE.load(Ordering::Acquire) {
        0 => false,
        UNSETTLED => device.is_some() && settle(),
        _ => true,
    }
}

#[inline(always)]
pub fn is_off() -> bool {
    MODE.load(Ordering::Acquire) == TimingMode::Off as u8
}

pub fn is_running() -> bool {
    ![TimingMode::Off as u8, UNSETTLED].contains(&MODE.load(Ordering::Acquire))
}

#[cold]
fn settle() -> bool {
    super::holder::take_times();
    is_running()
}

/// Work that a call has asked the device for.
#[derive(Clone, Copy)]
pub struct Submitted {
    pub at: Nanos,
    pub correlation: Correlation,
    pub stream: Stream,
    pub work: Work,
}

impl Submitted {
    /// Graphs, batches and some copies have several of CUPTI's records.
    pub fn has_one_record(&self) -> bool {
        matches!(self.work, Work::Kernel(_) | Work::Fill { .. })
    }
}

thread_local!(static SUBMITTING: Cell<Option<Submitted>> = const { Cell::new(None) });

/// What the call that this thread is in has asked for, while CUPTI times work.
pub fn submitting() -> Option<Submitted> {
    SUBMITTING.get()
}

/// Comes just before the driver's call.
#[inline(never)]
pub fn before(call: Call) {
    let work = match call.op {
        Op::Launch(kernel) => Work::Kernel(kernel),
        Op::GraphLaunch(graph) => Work::Graph(graph),
        Op::Copy(transfer) => Work::Copy(transfer),
        Op::Fill { bytes } => Work::Fill { bytes },
        Op::Wait(_) | Op::Alloc { .. } | Op::Free { .. } | Op::Collective(_) | Op::Other => return,
    };
    let submitted = Submitted { at: clock::now(), correlation: call.correlation, stream: call.stream, work };
    match MODE.load(Ordering::Acquire) {
        _ if call.captured => {}
        mode if mode == TimingMode::Cupti as u8 => SUBMITTING.set(Some(submitted)),
        mode if mode == TimingMode::Events as u8 => events::before(submitted),
        _ => {}
    }
}

/// Comes just after it.
#[inline(never)]
pub fn after(status: i32) {
    SUBMITTING.set(None);
    events::after(status == 0);
}

/// Work that has finished, on the host's clock.
pub struct Done {
    pub begin: Nanos,
    pub end: Nanos,
    pub work: DeviceWork,
}

pub fn count_lost(count: u64, why: &str) {
    if count > 0 {
        LOST.fetch_add(count, Ordering::Relaxed);
        recorder::count_lost(count, why);
    }
}

static LOST: AtomicU64 = AtomicU64::new(0);
static PUBLISHED: AtomicU64 = AtomicU64::new(0);
static WHY_OFF: ForkMutex<Option<String>> = ForkMutex::new(None);
pub static LOCK: &dyn HeldAcrossFork = &WHY_OFF;

/// How many operations have lost their device times so far.
pub fn lost() -> u64 {
    LOST.load(Ordering::Relaxed)
}

pub fn published() -> u64 {
    PUBLISHED.load(Ordering::Relaxed)
}

pub fn note_mode(mode: TimingMode, reason: &str) {
    *WHY_OFF.lock() = (mode == TimingMode::Off).then(|| reason.into());
}

/// Why there are no device times, if they were last asked for in vain.
pub fn why_off() -> Option<String> {
    WHY_OFF.lock().clone()
}

#[derive(Default)]
pub struct Publisher {
    /// Kernels' names as listeners get them.
    readable: HashMap<NameId, CString>,
}

impl Publisher {
    pub fn publish(&mut self, done: Vec<Done>) {
        for Done { begin, end, work } in done {
            let name = match work.work {
                Work::Kernel(Kernel { name, .. }) if demand::now().of(Sink::Listeners) => {
                    let readable = || CString::new(demangle(&definitions::text(name)).as_bytes()).unwrap_or_default();
                    self.readable.entry(name).or_insert_with(readable).as_c_str()
                }
                _ => c"",
            };
            dispatch::publish(begin, end, What::Device(work), &Details { name, ..Details::NONE });
            PUBLISHED.fetch_add(1, Ordering::Relaxed);
        }
    }
}
