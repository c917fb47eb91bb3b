//! Marks against a model of streams that wait for each other, stopped by one kernel that never ends.

use fastrand::Rng;

use super::*;
use crate::format::record::{self, Decoded, OwnIds};
use crate::format::status::{StreamProgress, Words};

enum Step {
    Work { id: u64, stuck: bool },
    Event(u64),
    Wait,
}

/// Streams whose steps each start once all that they depend on has finished.
#[derive(Default)]
struct Model {
    /// Each step's stream, and whether it finishes.
    steps: Vec<(usize, Step, bool)>,
    progress: Option<Progress>,
    now: u64,
}

const ORDERS: [Order; 5] = [Order::Legacy, Order::Blocking, Order::Blocking, Order::Free, Order::Free];

fn key(stream: usize) -> Key {
    Key { context: 1, stream: Stream(stream as u64 * 16), instance: 0 }
}

impl Model {
    fn is_clear(&self, stream: usize) -> bool {
        self.steps.iter().rfind(|step| step.0 == stream).is_none_or(|step| step.2)
    }

    fn enqueue(&mut self, stream: usize, step: Step, can_finish: bool) {
        let is_ordered = |other: usize| {
            other == stream
                || ORDERS[other] != ORDERS[stream] && ![ORDERS[other], ORDERS[stream]].contains(&Order::Free)
        };
        let finishes = can_finish && (0..ORDERS.len()).all(|other| !is_ordered(other) || self.is_clear(other));
        self.steps.push((stream, step, finishes));
    }

    fn progress(&mut self) -> &mut Progress {
        self.progress.get_or_insert_with(Progress::new)
    }

    fn mark(&mut self, stream: usize, position: u64, opens: bool) {
        let (event, at) = (self.steps.len() as u64, Nanos(self.now));
        self.enqueue(stream, Step::Event(event), true);
        self.progress().add_mark(key(stream), Mark { position, opens, at, event });
    }

    fn launch(&mut self, stream: usize, id: u64, stuck: bool, need: Need) {
        let now = Nanos(self.now);
        self.progress().follow(key(stream), Track::new(Device(0), ORDERS[stream], true, now));
        if let Some(position) = self.progress().opening(key(stream), need, now).unwrap() {
            self.mark(stream, position, true);
        }
        self.enqueue(stream, Step::Work { id, stuck }, !stuck);
        let call = Call {
            api: NameId::NONE,
            device: Some(Device(0)),
            stream: key(stream).stream,
            correlation: Correlation(id),
            status: 0,
            captured: false,
            continues: false,
            op: Op::GraphLaunch(GraphId(1)),
        };
        self.progress().submit(key(stream), now, Thread(1), call);
    }

    fn wait_for(&mut self, stream: usize, other: usize) {
        if let Some(position) = self.progress().closing(key(stream)) {
            self.mark(stream, position, false);
        }
        self.progress().stream_waits(key(stream));
        self.enqueue(stream, Step::Wait, self.is_clear(other));
    }

    fn look(&mut self) {
        let now = Nanos(self.now);
        for question in self.progress().questions() {
            let has_finished = |mark: &Mark| matches!(self.steps[mark.event as usize], (_, Step::Event(event), true) if event == mark.event);
            let passed = question.marks.partition_point(has_finished);
            let busy = passed < question.marks.len() || !self.is_clear(question.key.stream.0 as usize / 16);
            let answer = Answer { passed: question.marks[..passed].last().copied(), idle: !busy, busy };
            self.progress().learn(&question, answer, now);
        }
        self.progress().checked(now);
    }
}

fn ids(stream: &StreamProgress) -> Vec<u64> {
    let id = |words: &Words| match record::decode(&words.words, &mut OwnIds) {
        Decoded::Event(Event { what: What::Call(call), .. }) => call.correlation.0,
        other => panic!("{other:?}"),
    };
    stream.candidates.iter().map(id).collect()
}

#[test]
fn each_streams_oldest_unfinished_operation_is_among_its_few_candidates() {
    let mut found = 0;
    for seed in 0..1000 {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model { now: 1 << 30, ..Model::default() });
        let (stuck, pace, stickiness) = (rng.u64(1..200), 1 << rng.u32(1..20), rng.u8(1..30));
        let mut stream = 0;
        for id in 1..=200 {
            model.now += rng.u64(1..pace);
            if rng.u8(..stickiness) == 0 {
                stream = rng.usize(..ORDERS.len());
            }
            match rng.u8(..30) {
                0 => model.look(),
                1 | 2 => model.wait_for(stream, rng.usize(..ORDERS.len())),
                _ => {}
            }
            model.launch(stream, id, id == stuck, if rng.u8(..20) == 0 { Need::Apart } else { Need::Usual });
        }
        model.look();
        model.look();

        let streams = model.progress().streams().unwrap();
        let unfinished = |stream| {
            let works = model.steps.iter().filter(move |step| step.0 == stream && !step.2);
            works.filter_map(|step| if let Step::Work { id, stuck } = step.1 { Some((id, stuck)) } else { None })
        };
        for stream in 0..ORDERS.len() {
            let told = streams.unfinished.iter().find(|told| told.stream == key(stream).stream.0);
            let Some((oldest, is_stuck)) = unfinished(stream).next() else {
                assert!(told.is_none(), "seed {seed}: stream {stream} has finished, but {:?} is blamed", told.map(ids));
                continue;
            };
            let told = told.unwrap();
            assert!(
                told.confirmed && ids(told).contains(&oldest) && ids(told).len() <= 9,
                "seed {seed}: {oldest} {told:?} {:?}",
                ids(told)
            );
            assert!(is_stuck || !told.reached, "seed {seed}: stream {stream} only waits, and is said to be running");
            found += u32::from(told.reached);
        }
        let left: usize = (0..ORDERS.len()).map(|stream| unfinished(stream).count()).sum();
        assert_eq!(streams.graphs_submitted, 200);
        assert!((200 - streams.graphs_finished as usize).abs_diff(left) < 16, "seed {seed}");
    }
    assert!(found > 950, "the stuck kernel's stream was said to be running in {found} of 1000 hangs");
}

#[test]
fn marks_are_sparse_at_full_rate_and_exact_at_a_slow_one() {
    let marks_in_8000 = |pace| {
        let mut model = Model { now: 1 << 30, ..Model::default() };
        for id in 0..8000 {
            model.now += pace;
            model.launch(3, id, false, Need::Usual);
        }
        model.steps.len() - 8000
    };
    assert!((1000..1100).contains(&marks_in_8000(100)));
    assert_eq!(marks_in_8000(100_000), 8000);
}
