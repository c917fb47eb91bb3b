//! The registered listeners. Telling them takes no lock, so a callback can block, register or unregister.
//!
//! Each slot has one word of state: a flag that it is open, and a count of the threads inside. Unregistering closes the
//! slot, after which nobody enters, and the listener is dropped once the last thread has left.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::Duration;

use super::{Details, Listener, Phase};
use crate::demand::{self, Sink, Untraced};
use crate::event::Event;
use crate::os::thread;

pub const MAX_LISTENERS: usize = 64;
const OPEN: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(pub u64);

#[repr(align(64))]
struct Slot {
    state: AtomicU64,
    id: AtomicU64,
    listener: AtomicPtr<Box<dyn Listener>>,
}

static SLOTS: [Slot; MAX_LISTENERS] =
    [const { Slot { state: AtomicU64::new(0), id: AtomicU64::new(0), listener: AtomicPtr::new(ptr::null_mut()) } }; _];
/// One bit for each slot that is in use.
static TAKEN: AtomicU64 = AtomicU64::new(0);
static LAST_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The slot whose callback this thread is in.
    static CALLING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A thread's stay in a slot, which keeps the listener alive.
struct Visit(usize);

impl Visit {
    fn enter(index: usize) -> Option<Self> {
        let entered =
            SLOTS[index].state.fetch_update(Acquire, Relaxed, |state| (state & OPEN != 0).then_some(state + 1));
        entered.ok().map(|_| Self(index))
    }

    fn slot(&self) -> &Slot {
        &SLOTS[self.0]
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.slot().state.fetch_sub(1, AcqRel) == 1 {
            let listener = self.slot().listener.load(Relaxed);
            TAKEN.fetch_and(!(1 << self.0), Release);
            publish_demand();
            let _untraced = Untraced::enter();
            // SAFETY: the slot is closed and we were the last inside, so the box that `register` made is ours.
            drop(unsafe { Box::from_raw(listener) });
        }
    }
}

fn publish_demand() {
    // Another thread may change the slots between our look and our store, so look again afterwards.
    loop {
        let wanted = TAKEN.fetch_or(0, AcqRel) != 0;
        demand::set(Sink::Listeners, wanted);
        if (TAKEN.fetch_or(0, AcqRel) != 0) == wanted {
            return;
        }
    }
}

/// A number for a listener, or for anything else that C holds a handle to, so that no handle passes for another's.
pub fn new_handle() -> u64 {
    LAST_ID.fetch_add(1, Relaxed) + 1
}

/// Gives the listener back if every slot is taken.
pub fn register<L: Listener + 'static>(listener: L) -> Result<ListenerId, L> {
    let first_free = |taken: u64| (taken != u64::MAX).then(|| taken | 1 << taken.trailing_ones());
    let Ok(taken) = TAKEN.fetch_update(AcqRel, Relaxed, first_free) else { return Err(listener) };
    let (slot, id) = (&SLOTS[taken.trailing_ones() as usize], new_handle());
    slot.listener.store(Box::into_raw(Box::new(Box::new(listener))), Relaxed);
    slot.id.store(id, Relaxed);
    slot.state.store(OPEN, Release);
    publish_demand();
    Ok(ListenerId(id))
}

/// Waits for the listener's running callbacks and drops it. Inside any callback, where waiting could deadlock, it
/// leaves the dropping to the last of them. Returns false if there is no such listener.
pub fn unregister(id: ListenerId) -> bool {
    let has_id = |slot: &Slot| slot.id.load(Relaxed) == id.0;
    let Some(visit) = SLOTS.iter().position(has_id).and_then(Visit::enter) else { return false };
    if !has_id(visit.slot()) || visit.slot().state.fetch_and(!OPEN, AcqRel) & OPEN == 0 {
        return false;
    }
    while CALLING.get().is_none() && visit.slot().state.load(Acquire) > 1 {
        thread::nap(Duration::from_micros(50));
    }
    true
}

/// A set of listeners. One that registers later is not in it, even if it takes the slot of one that is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Audience {
    slots: u64,
    last_id: u64,
}

impl Audience {
    pub fn everyone() -> Self {
        Self { last_id: LAST_ID.load(Relaxed), slots: TAKEN.load(Relaxed) }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.slots == 0
    }
}

/// Tells the audience, and returns those who heard. What a callback itself causes is told to nobody.
pub fn notify(audience: Audience, phase: Phase, event: &Event, details: &Details) -> Audience {
    let mut heard = Audience { slots: 0, ..audience };
    if CALLING.get().is_some() {
        return heard;
    }
    let (_untraced, mut slots) = (Untraced::enter(), audience.slots);
    while slots != 0 {
        let index = slots.trailing_zeros() as usize;
        slots &= slots - 1;
        if let Some(visit) = Visit::enter(index).filter(|visit| visit.slot().id.load(Relaxed) <= audience.last_id) {
            CALLING.set(Some(index));
            // SAFETY: the visit keeps the listener alive.
            let listener = unsafe { &*visit.slot().listener.load(Relaxed) };
            let call = std::panic::AssertUnwindSafe(|| listener.notify(phase, event, details));
            let _ = thread::uncancelled(|| std::panic::catch_unwind(call));
            CALLING.set(None);
            heard.slots |= 1 << index;
        }
    }
    heard
}

pub fn is_outside_callbacks() -> bool {
    CALLING.get().is_none()
}

/// The parent's other threads do not exist here, so they are inside no callback.
pub fn in_forked_child() {
    for (index, slot) in SLOTS.iter().enumerate() {
        slot.state.store(slot.state.load(Relaxed) & OPEN | u64::from(CALLING.get() == Some(index)), Relaxed);
    }
}
