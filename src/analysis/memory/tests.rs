//! Holdings against a plain model, on random programs whose threads' records arrive out of order.

use fastrand::Rng;

use super::*;
use crate::import::Counting;

struct Program {
    process: Process,
    events: Vec<Event>,
    now: u64,
    total: u64,
}

impl Program {
    fn new() -> Self {
        Self { process: Process::default(), events: Vec::new(), now: 0, total: 0 }
    }

    fn add(&mut self, thread: u32, what: What) {
        self.now += 1000;
        self.process.last_seen = Nanos(self.now);
        self.events.push(Event { thread: Thread(thread), begin: Nanos(self.now), end: Nanos(self.now), what });
    }

    fn change(&mut self, thread: u32, address: u64, bytes: i64) {
        self.total = self.total.saturating_add_signed(bytes);
        let (device, stream, kind, address) = (Some(Device(0)), Stream(0), MemoryKind::Device, Address(address));
        let (allocated, reserved, stack) = (self.total, self.total, StackId::NONE);
        self.add(
            thread,
            What::Memory(MemoryChange { device, stream, kind, address, bytes, allocated, reserved, stack, refused: 0 }),
        );
    }

    fn within(&mut self, thread: u32, name: &str, kind: RangeKind, work: impl FnOnce(&mut Self)) {
        let name = self.process.names.intern(name);
        self.add(thread, What::Range(Range { edge: Edge::Push, kind, name, ..Range::default() }));
        work(self);
        self.add(thread, What::Range(Range { edge: Edge::Pop, ..Range::default() }));
    }

    fn analyze(mut self) -> Memory {
        self.events.sort_by_key(|event| event.thread);
        analyze(&Trace::of(self.process, &self.events, Counting::Calls)).unwrap()
    }
}

fn named(memory: &Memory, holdings: Vec<Holding>) -> Vec<(String, u64)> {
    let names = &memory.process.names;
    let name = |owner: Owner| format!("{}/{}", names.get(owner.range), names.get(owner.operator));
    let mut named: Vec<_> = holdings.iter().map(|holding| (name(holding.owner), holding.bytes)).collect();
    named.sort();
    named
}

#[test]
fn the_holders_at_the_peak_and_the_end_are_those_of_a_plain_replay() {
    for seed in 0..50 {
        let (mut rng, mut program) = (Rng::with_seed(seed), Program::new());
        let (mut live, mut peak) = (Vec::<(u64, String, u64)>::new(), (0, Vec::new()));
        for _ in 0..300 {
            let (thread, address, bytes) = (rng.u32(1..4), rng.u64(1..40), rng.u64(1..1000));
            if let Some(index) = live.iter().position(|held| held.0 == address) {
                program.change(thread, address, -(live.swap_remove(index).2 as i64));
                continue;
            }
            let (range, operator) = (format!("range {}", rng.char('a'..'d')), format!("op {}", rng.char('a'..'d')));
            program.within(thread, "outer", RangeKind::User, |program| {
                program.within(thread, &range, RangeKind::User, |program| {
                    program.within(thread, &operator, RangeKind::Operator, |program| {
                        program.within(thread, "empty", RangeKind::Operator, |program| {
                            program.change(thread, address, bytes as i64)
                        });
                    });
                });
            });
            live.push((address, format!("{range}/{operator}"), bytes));
            if program.total > peak.0 {
                peak = (program.total, live.clone());
            }
        }
        let memory = program.analyze();
        let pool = &memory.pools[0];
        for (moment, held) in [(&pool.peak, peak.1), (&pool.end, live)] {
            let mut expected = std::collections::BTreeMap::new();
            held.into_iter().for_each(|(_, name, bytes)| *expected.entry(name).or_insert(0) += bytes);
            assert_eq!(named(&memory, moment.by_range()), Vec::from_iter(expected), "seed {seed}");
            assert_eq!(moment.unexplained(), 0);
        }
        assert_eq!((pool.peak.total, pool.chart.iter().max()), (peak.0, Some(&peak.0)));
    }
}

#[test]
fn only_what_grows_with_every_step_is_growth() {
    let mut program = Program::new();
    for step in 0..10 {
        program.within(1, &format!("step {step}"), RangeKind::Step, |program| {
            program.change(1, 1000 + step, 7);
            program.within(1, "scratch", RangeKind::User, |program| program.change(1, 1, 5000));
            program.within(1, "cache", RangeKind::User, |program| {
                (0..2).filter(|&at| step == at).for_each(|at| program.change(1, 2 + at, 900))
            });
            program.change(1, 1, -5000);
        });
    }
    let memory = program.analyze();
    let [Growth { owner, rate: 7, bytes: 63 }] = memory.pools[0].growth[..] else {
        panic!("{:?}", memory.pools[0].growth)
    };
    assert!(memory.pools[0].has_steps && memory.process.names.get(owner.range) == "step");
}
