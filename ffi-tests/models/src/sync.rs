//! Loom's atomics behind the standard library's interface: they can be statics, and their orderings can be weakened.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::panic::Location;
use std::path::Path;
pub use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock};

/// The place in the source whose ordering counts as `Relaxed`, or [`EVERY_PLACE`].
pub static WEAKENED: OnceLock<String> = OnceLock::new();
pub const EVERY_PLACE: &str = "all";
static ORDERED: Mutex<BTreeSet<&Location>> = Mutex::new(BTreeSet::new());

fn place(location: &Location) -> String {
    format!("{}:{}", Path::new(location.file()).file_name().unwrap().display(), location.line())
}

/// Each place that has asked for more than `Relaxed` so far.
pub fn ordered_places() -> Vec<String> {
    ORDERED.lock().unwrap().iter().map(|location| place(location)).collect()
}

#[track_caller]
fn in_force(order: Ordering) -> Ordering {
    let caller = Location::caller();
    if order == Ordering::Relaxed {
        return order;
    }
    ORDERED.lock().unwrap().insert(caller);
    let is_weakened = WEAKENED.get().is_some_and(|weakened| weakened == EVERY_PLACE || *weakened == place(caller));
    if is_weakened { Ordering::Relaxed } else { order }
}

#[track_caller]
pub fn fence(order: Ordering) {
    if in_force(order) != Ordering::Relaxed {
        loom::sync::atomic::fence(order);
    }
}

macro_rules! modify {
    ($word:ty: $($method:ident)*) => {$(
        #[track_caller]
        pub fn $method(&self, value: $word, order: Ordering) -> $word {
            self.atomic().$method(value, in_force(order))
        }
    )*};
}

macro_rules! atomic {
    ($name:ident, $word:ty) => {
        #[derive(Debug)]
        pub struct $name {
            initial: $word,
            atomic: RefCell<Option<loom::sync::atomic::$name>>,
            data: RefCell<Option<loom::cell::UnsafeCell<()>>>,
        }

        // SAFETY: loom runs all its threads on one thread of the system.
        unsafe impl Sync for $name {}

        #[allow(dead_code)]
        impl $name {
            pub const fn new(initial: $word) -> Self {
                Self { initial, atomic: RefCell::new(None), data: RefCell::new(None) }
            }

            /// Every execution begins with this, before it has threads.
            pub fn reset(&self) {
                self.atomic.replace(Some(loom::sync::atomic::$name::new(self.initial)));
            }

            /// From now on a store that races with another access fails the model. Loom would not see it otherwise,
            /// since it never lets a load read a store that it schedules later.
            pub fn forbid_races(&self) {
                self.data.replace(Some(loom::cell::UnsafeCell::new(())));
            }

            fn atomic(&self) -> std::cell::Ref<'_, loom::sync::atomic::$name> {
                std::cell::Ref::map(self.atomic.borrow(), |atomic| atomic.as_ref().expect("the model resets it"))
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $word {
                self.data.borrow().iter().for_each(|data| data.with(|_| ()));
                self.atomic().load(in_force(order))
            }

            #[track_caller]
            pub fn store(&self, value: $word, order: Ordering) {
                self.data.borrow().iter().for_each(|data| data.with_mut(|_| ()));
                self.atomic().store(value, in_force(order));
            }

            modify!($word: swap fetch_add fetch_sub fetch_and fetch_or);

            #[track_caller]
            pub fn compare_exchange(&self, old: $word, new: $word, set: Ordering, get: Ordering) -> Result<$word, $word> {
                self.atomic().compare_exchange(old, new, in_force(set), in_force(get))
            }

            #[track_caller]
            pub fn fetch_update(&self, set: Ordering, get: Ordering, change: impl FnMut($word) -> Option<$word>) -> Result<$word, $word> {
                self.atomic().fetch_update(in_force(set), in_force(get), change)
            }

            #[track_caller]
            pub fn try_update(&self, set: Ordering, get: Ordering, change: impl FnMut($word) -> Option<$word>) -> Result<$word, $word> {
                self.fetch_update(set, get, change)
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

pub struct AtomicPtr<T>(pub AtomicU64, PhantomData<fn(T)>);

impl<T> AtomicPtr<T> {
    pub const fn new(null: *mut T) -> Self {
        assert!(null.is_null());
        Self(AtomicU64::new(0), PhantomData)
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> *mut T {
        self.0.load(order) as *mut T
    }

    #[track_caller]
    pub fn store(&self, pointer: *mut T, order: Ordering) {
        self.0.store(pointer as u64, order);
    }
}

/// A `Cell` for each of loom's threads.
pub struct Local<T: 'static>(pub &'static loom::thread::LocalKey<Cell<T>>);

impl<T: Copy> Local<T> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

macro_rules! local_cell {
    ($(#[$comment:meta])* static $name:ident: Cell<$value:ty> = const $initial:block $(;)?) => {
        static $name: crate::sync::Local<$value> = {
    loom::thread_local!(static KEY: Cell<$value> = $initial);
            crate::sync::Local(&KEY)
        };
    };
}
