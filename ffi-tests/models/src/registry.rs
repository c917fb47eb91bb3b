//! Listeners that come and go while other threads tell them of events.

use std::cell::Cell;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::product::demand::{self, Sink};
use crate::product::event::Event;
use crate::product::registry::{self, Audience, ListenerId, unregister};
use crate::product::{Details, Listener, Phase};

/// What became of a listener. Loom does not see the plain cells, so they add no ordering of their own.
#[derive(Default)]
struct Fate {
    /// What its owner prepares and frees. Loom fails the model unless both are ordered against every callback.
    user_data: UnsafeCell<()>,
    id: Cell<Option<ListenerId>>,
    leaves_when_told: bool,
    calls: Cell<u32>,
    drops: Cell<u32>,
    unregistrations: Cell<u32>,
}

impl Fate {
    fn unregister(&self) -> bool {
        let found = self.id.get().is_some_and(unregister);
        self.unregistrations.update(|count| count + u32::from(found));
        found
    }

    fn check_gone(&self) {
        assert_eq!((self.unregistrations.get(), self.drops.get()), (1, 1));
    }
}

struct Probe(Rc<Fate>);

impl Listener for Probe {
    fn notify(&self, _: Phase, _: &Event, _: &Details) {
        let fate = self.0.clone();
        fate.user_data.with(|_| fate.calls.update(|count| count + 1));
        if fate.leaves_when_told {
            fate.unregister();
        }
        fate.user_data.with(|_| assert_eq!(fate.drops.get(), 0, "it was dropped before its callback ended"));
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.user_data.with_mut(|_| self.0.drops.update(|count| count + 1));
    }
}

fn register(fate: Fate) -> Rc<Fate> {
    let fate = Rc::new(fate);
    fate.id.set(Some(registry::register(Probe(fate.clone())).ok().expect("a slot is free")));
    fate
}

fn tell(audience: Audience) -> Audience {
    registry::notify(audience, Phase, &Event, &Details)
}

fn is_wanted() -> bool {
    demand::now().of(Sink::Listeners)
}

pub fn no_callback_runs_before_register_or_after_unregister() {
    registry::reset();
    let caller = thread::spawn(|| u32::from(!tell(Audience::everyone()).is_empty()));
    let fate = register(Fate::default());
    assert!(fate.unregister());
    fate.check_gone();
    let calls = fate.user_data.with_mut(|_| fate.calls.get());
    let heard = caller.join().unwrap();
    assert_eq!([fate.calls.get(), heard], [calls; 2]);
    assert!(!is_wanted());
}

pub fn a_listener_unregisters_itself_on_two_threads() {
    registry::reset();
    let fate = register(Fate { leaves_when_told: true, ..Fate::default() });
    let other = thread::spawn(|| tell(Audience::everyone()));
    tell(Audience::everyone());
    other.join().unwrap();
    fate.check_gone();
    assert!(!is_wanted() && Audience::everyone().is_empty());
}

pub fn a_listener_and_its_owner_both_unregister_it() {
    registry::reset();
    let fate = register(Fate { leaves_when_told: true, ..Fate::default() });
    let caller = thread::spawn(|| tell(Audience::everyone()));
    if fate.unregister() {
        fate.check_gone();
    }
    caller.join().unwrap();
    fate.check_gone();
}

/// A call that began before, and an id from before, must not reach the slot's next listener.
pub fn a_slots_next_listener_is_not_taken_for_its_last() {
    registry::reset();
    let (last, audience) = (register(Fate::default()), Audience::everyone());
    let stale = last.clone();
    let latecomer = thread::spawn(move || (tell(audience), stale.unregister()));
    last.unregister();
    let next = register(Fate::default());
    latecomer.join().unwrap();
    last.check_gone();
    assert_eq!((next.calls.get(), next.drops.get(), is_wanted()), (0, 0, true));
    tell(Audience::everyone());
    assert!(next.calls.get() == 1 && next.unregister());
}

pub fn events_stay_wanted_when_one_comes_as_another_goes() {
    registry::reset();
    let going = register(Fate::default());
    let newcomer = thread::spawn(|| register(Fate::default()));
    assert!(going.unregister());
    let coming = newcomer.join().unwrap();
    going.check_gone();
    assert!(is_wanted() && coming.unregister() && !is_wanted());
    coming.check_gone();
}
