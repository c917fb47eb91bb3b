//! The product's own ring, registry and demand, as build.rs hands them over, among stand-ins for their neighbours.

#![allow(dead_code)]

pub mod demand {
    include!(concat!(env!("OUT_DIR"), "/demand.rs"));

    pub fn reset() {
        WANTED.reset();
    }
}

pub mod registry {
    include!(concat!(env!("OUT_DIR"), "/registry.rs"));

    pub fn reset() {
        let slots = SLOTS.iter().flat_map(|slot| [&slot.state, &slot.id, &slot.listener.0]);
        slots.chain([&TAKEN, &LAST_ID]).for_each(AtomicU64::reset);
        demand::reset();
    }
}

pub mod ring {
    include!(concat!(env!("OUT_DIR"), "/ring.rs"));

    impl Ring<'_> {
        pub fn forbid_races_in_chunks(&self) {
            self.chunks.iter().flatten().for_each(AtomicU64::forbid_races);
        }

        pub fn free_chunks(&self) -> [usize; 2] {
            let unowned = self.owners.iter().filter(|owner| owner.load(Relaxed) == 0).count();
            [unowned, self.header[header::FREE_CHUNKS].load(Relaxed) as usize]
        }
    }
}

#[path = "../../../src/format/calibration.rs"]
pub mod calibration;

/// Records are far shorter than real ones, since each word multiplies the executions.
pub mod record {
    pub const MAX_FIELDS: usize = 4;
    pub const IN_NANOS: u64 = 1 << 23;

    pub fn length(head: u64) -> usize {
        head as usize & 0xff
    }

    /// Its first word is its length, and every other is `value`.
    pub struct Record {
        pub length: usize,
        pub value: u64,
    }

    impl Record {
        pub fn words(&self) -> usize {
            self.length
        }

        pub fn write(&self, mut store: impl FnMut(usize, u64)) {
            (0..self.length).for_each(|index| store(index, if index == 0 { self.length as u64 } else { self.value }));
        }
    }
}

pub mod status {
    #[derive(Default)]
    pub struct Status {
        pub at: u64,
        pub state: u32,
        pub dropped: u64,
        pub open_calls: Vec<Words>,
        pub others: (),
    }

    pub struct Words {
        pub words: Vec<u64>,
    }
}

pub mod os {
    pub mod arch {
        pub fn prepare_to_write<T>(_: *const T) {}
    }

    pub mod thread {
        pub fn nap(_: std::time::Duration) {
            loom::thread::yield_now();
        }

        pub fn uncancelled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
    }
}

pub mod event {
    pub struct Event;
}

#[derive(Clone, Copy)]
pub struct Phase;
pub struct Details;

pub trait Listener {
    fn notify(&self, phase: Phase, event: &event::Event, details: &Details);
}
