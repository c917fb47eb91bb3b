//! From a ring to a file and back, on random events. The process-wide recorder is tested from C.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use prost::Message;

use crate::event::*;
use crate::format::batch::Batch;
use crate::format::block::{self, Place};
use crate::format::calibration::{Calibration, Knot};
use crate::format::meta::{self, Defined, Definition, Definitions, Start};
use crate::format::reader::read_stream;
use crate::format::record::Record;
use crate::format::ring::Ring;
use crate::format::{fold, snapshot, status};

const NAMES: u32 = 5;

fn number(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u32(0..64)
}

fn random_event(rng: &mut Rng, thread: u32) -> Event {
    let (name, device) = (NameId(rng.u32(0..=NAMES)), Device(rng.u16(..u16::MAX)));
    let (stream, correlation, bytes) = (Stream(number(rng)), Correlation(number(rng)), number(rng));
    let mut dims = || [(); 3].map(|()| number(rng) as u32);
    let kernel = Kernel { name, grid: dims(), block: dims(), shared_bytes: rng.u32(..) };
    let direction = Direction::from_code(rng.u64(0..6)).unwrap();
    let transfer = Transfer { direction, bytes, synchronous: rng.bool(), pageable: rng.bool() };
    let (kind, graph) = (MemoryKind::from_code(rng.u64(0..8)).unwrap(), GraphId(rng.u32(..)));
    let some_device = rng.bool().then_some(device);
    let what = match rng.u8(0..4) {
        0 => {
            let wait = Op::Wait(WaitFor::from_code(rng.u64(0..3)).unwrap());
            let work = [Op::Launch(kernel), Op::GraphLaunch(graph), Op::Copy(transfer), Op::Fill { bytes }];
            let collective = Op::Collective(Collective {
                communicator: CommunicatorId(rng.u32(..)),
                kind: CollectiveKind::from_code(rng.u64(0..13)).unwrap(),
                sequence: number(rng),
                count: bytes,
                data_type: rng.u8(..),
                reduction: rng.u8(..),
                peer: rng.i32(..),
                grouped: rng.bool(),
            });
            let others = [wait, Op::Alloc { kind, bytes }, Op::Free { kind }, collective, Op::Other];
            let op = rng.choice([&work[..], &others].concat()).unwrap();
            let (status, captured, continues) = (rng.i32(..), rng.bool(), rng.bool());
            What::Call(Call { api: name, device: some_device, stream, correlation, status, captured, continues, op })
        }
        1 => {
            let work =
                rng.choice([Work::Kernel(kernel), Work::Copy(transfer), Work::Fill { bytes }, Work::Graph(graph)]);
            What::Device(DeviceWork { device, stream, correlation, work: work.unwrap() })
        }
        2 => {
            let (address, allocated, reserved) = (Address(number(rng)), number(rng), number(rng));
            What::Memory(MemoryChange {
                device: some_device,
                stream,
                kind,
                address,
                bytes: rng.i64(..),
                allocated,
                reserved,
                stack: StackId(rng.u32(..)),
                refused: number(rng),
            })
        }
        _ => {
            let (edge, kind) = (Edge::from_code(rng.u64(0..6)).unwrap(), RangeKind::from_code(rng.u64(0..4)).unwrap());
            What::Range(Range { edge, kind, name, domain: NameId(rng.u32(0..=NAMES)), id: number(rng) })
        }
    };
    Event { thread: Thread(thread), begin: Nanos(number(rng)), end: Nanos(number(rng)), what }
}

/// A file that is written as the writer thread writes one.
struct File {
    bytes: Vec<u8>,
    place: Place,
}

impl File {
    fn new() -> Self {
        Self::starting(&Start::default())
    }

    fn starting(start: &Start) -> Self {
        let mut file = Self { bytes: block::file_header(), place: Place::default() };
        file.append(block::START, 0, &start.encode_to_vec());
        let name = |id| Definition { defined: Some(Defined::Name(meta::Name { id, text: format!("name {id}") })) };
        file.append(
            block::DEFINITIONS,
            0,
            &Definitions { list: (1..=NAMES).map(name).collect(), end: 0 }.encode_to_vec(),
        );
        file
    }

    fn append(&mut self, kind: u32, events: u64, payload: &[u8]) {
        self.place.append(&mut self.bytes, kind, events, payload);
    }

    fn drain(&mut self, ring: &Ring, state: u32) {
        let mut calibration = Calibration::new(Knot::default(), Knot { ticks: 1, nanos: 1 });
        for stretches in ring.pending(|_| 0).chunks(3) {
            let mut batch = Batch::default();
            stretches.iter().for_each(|stretch| batch.add(stretch, &mut calibration, |_| {}));
            self.append(block::EVENTS, batch.records(), &batch.finish());
            stretches.iter().for_each(|stretch| ring.release(stretch));
        }
        self.append(block::STATUS, 0, &ring.status(0, state, &mut calibration).encode_to_vec());
    }
}

fn memory(bytes: usize) -> Vec<AtomicU64> {
    (0..bytes / 8).map(|_| AtomicU64::new(0)).collect()
}

fn read(bytes: &[u8]) -> (Vec<Event>, Process) {
    let mut events = Vec::new();
    let process = read_stream(bytes, |event, _| events.push(*event)).unwrap();
    (events, process)
}

fn by_thread(events: &[Event]) -> BTreeMap<Thread, Vec<Event>> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    events.iter().for_each(|event| threads.entry(event.thread).or_default().push(*event));
    threads
}

fn random_trace(rng: &mut Rng, count: usize) -> (Vec<Event>, Vec<u8>) {
    let (words, mut file) = (memory(256 << 10), File::new());
    let ring = Ring::create(&words, 1).unwrap();
    let mut cursors: Vec<_> = (0..4).map(|lane| ring.cursor(lane)).collect();
    let mut events = Vec::new();
    for index in 0..count {
        let lane = rng.usize(0..4);
        events.push(random_event(rng, lane as u32 + 1));
        cursors[lane].push(&ring, &Record::of(&events[index]));
        if rng.u32(0..300) == 0 || ring.is_filling() && rng.u32(0..50) == 0 {
            file.drain(&ring, status::RUNNING);
        }
    }
    file.drain(&ring, status::FINISHED);
    (events, file.bytes)
}

#[test]
fn every_event_comes_back_in_its_threads_order() {
    for seed in 0..8 {
        let (events, bytes) = random_trace(&mut Rng::with_seed(seed), 6000);
        let (read, process) = read(&bytes);
        assert!(by_thread(&read) == by_thread(&events), "seed {seed}");
        assert_eq!((process.dropped, process.ending, process.warnings), (0, Ending::Finished, vec![]));
    }
}

#[test]
fn events_with_no_status_after_them_are_a_cut_unless_the_process_was_exiting() {
    for (state, ending) in [(status::RUNNING, Ending::CutOff), (status::FINISHED, Ending::Finished)] {
        let (mut file, mut batch) = (File::new(), Batch::default());
        file.append(block::STATUS, 0, &status::Status { state, ..Default::default() }.encode_to_vec());
        batch.push(&Record::of(&random_event(&mut Rng::with_seed(1), 1)).to_words());
        file.append(block::EVENTS, 1, &batch.finish());
        let (events, process) = read(&file.bytes);
        assert_eq!((events.len(), process.ending), (1, ending));
    }
}

#[test]
fn a_write_that_the_exit_stopped_between_two_pages_is_no_damage() {
    const PAGE: usize = 4096;
    const UNKNOWN_KIND: u32 = 99;
    let ending_of = |state, written: usize, length: usize, damaged: bool| {
        let (mut file, mut empty) = (File::new(), Vec::new());
        Place::default().append(&mut empty, UNKNOWN_KIND, 0, &[]);
        file.append(block::STATUS, 0, &status::Status { state, ..Default::default() }.encode_to_vec());
        file.append(UNKNOWN_KIND, 0, &vec![0; length - written - file.bytes.len() - empty.len()]);
        file.append(block::EVENTS, 1, &[7; 3 * PAGE]);
        file.bytes[length - written] ^= u8::from(damaged);
        let process = read(&file.bytes[..length]).1;
        (process.ending, process.warnings.len())
    };
    for written in [1, 35, 36, 215, 2 * PAGE] {
        assert_eq!(ending_of(status::FINISHED, written, 3 * PAGE, false), (Ending::Finished, 0), "{written}");
        assert_eq!(ending_of(status::FINISHED, written, 3 * PAGE + 1, false), (Ending::CutOff, 1), "{written}");
        assert_eq!(ending_of(status::FINISHED, written, 3 * PAGE, true), (Ending::CutOff, 1), "{written}");
        assert_eq!(ending_of(status::RUNNING, written, 3 * PAGE, false), (Ending::CutOff, 1), "{written}");
    }
}

#[test]
fn a_ranges_text_comes_back_at_every_length() {
    let (words, mut file) = (memory(1 << 20), File::new());
    let ring = Ring::create(&words, 1).unwrap();
    let (mut cursor, text) = (ring.cursor(0), "0123456789abcdefg".repeat(300));
    let lengths: Vec<usize> = (0..200).chain([4095, 4096, 5000]).collect();
    let event = Event { thread: Thread(1), begin: Nanos(1), end: Nanos(1), what: What::Range(Range::default()) };
    lengths.iter().for_each(|&length| cursor.push(&ring, &Record::of(&event).with_text(&text.as_bytes()[..length])));
    file.drain(&ring, status::FINISHED);
    let (events, process) = read(&file.bytes);
    let name = |event: &Event| if let What::Range(range) = event.what { process.names.get(range.name) } else { "?" };
    assert!(events.iter().map(name).eq(lengths.iter().map(|&length| &text[..length.min(4096)])));
}

#[test]
fn a_full_ring_counts_what_it_drops_and_then_goes_on() {
    let (words, mut file, mut rng) = (memory(128 << 10), File::new(), Rng::with_seed(1));
    let ring = Ring::create(&words, 1).unwrap();
    let mut cursor = ring.cursor(0);
    (0..5000).for_each(|_| cursor.push(&ring, &Record::of(&random_event(&mut rng, 1))));
    file.drain(&ring, status::RUNNING);
    let last = random_event(&mut rng, 1);
    cursor.push(&ring, &Record::of(&last));
    file.drain(&ring, status::FINISHED);
    let (events, process) = read(&file.bytes);
    assert!(process.dropped > 0 && process.warnings[0].contains("dropped"));
    assert_eq!((events.len() as u64 + process.dropped, events.last()), (5001, Some(&last)));
}

#[test]
fn threads_that_race_the_writer_lose_nothing_uncounted() {
    const EACH: u64 = 60_000;
    let (words, mut file) = (memory(256 << 10), File::new());
    let ring = Ring::create(&words, 1).unwrap();
    std::thread::scope(|scope| {
        let produce = |lane: usize| {
            let mut cursor = ring.cursor(lane);
            for id in 0..EACH {
                let what = What::Range(Range { id, ..Range::default() });
                cursor.push(
                    &ring,
                    &Record::of(&Event { thread: Thread(lane as u32), begin: Nanos(id), end: Nanos(id), what }),
                );
            }
        };
        let producers: Vec<_> = (0..3).map(|lane| scope.spawn(move || produce(lane))).collect();
        while !producers.iter().all(|producer| producer.is_finished()) {
            file.drain(&ring, status::RUNNING);
        }
    });
    file.drain(&ring, status::FINISHED);
    let (events, process) = read(&file.bytes);
    assert_eq!(events.len() as u64 + process.dropped, 3 * EACH);
    assert!(events.iter().all(|event| matches!(event.what, What::Range(range) if range.id == event.begin.0)), "torn");
    assert!(by_thread(&events).values().all(|events| events.is_sorted_by(|a, b| a.begin < b.begin)), "doubled");
}

#[test]
fn damage_costs_only_the_blocks_that_it_hits_and_is_counted() {
    let mut rng = Rng::with_seed(2);
    let (events, bytes) = random_trace(&mut rng, 2000);
    for _ in 0..100 {
        let (mut damaged, at) = (bytes.clone(), rng.usize(300..bytes.len() - 100));
        damaged[at] ^= 1 << rng.u8(0..8);
        let (kept, process) = read(&damaged);
        assert_eq!(kept.len() as u64 + process.dropped, 2000, "damage at {at}");
        assert!(kept.len() > 1400 && process.warnings[0].contains("damaged: 1 blocks"), "{:?}", process.warnings);
    }
    let whole = read(&bytes).0;
    assert_eq!(whole.len(), events.len());
    for _ in 0..100 {
        let (kept, process) = read(&bytes[..rng.usize(block::FILE_HEADER_BYTES..bytes.len())]);
        assert!(whole.starts_with(&kept) && process.ending == Ending::CutOff);
    }
}

#[test]
fn a_block_copied_twice_does_not_cost_a_snapshot_or_a_fold_the_rings_events() {
    let (folder, words, mut rng) = (tempfile::tempdir().unwrap(), memory(256 << 10), Rng::with_seed(1));
    let (path, ring_path) = (folder.path().join("one.gputap"), folder.path().join("one.ring"));
    let start = Start { ring_path: b"one.ring".into(), ring_token: 1, ..Start::default() };
    let (ring, mut file) = (Ring::create(&words, 1).unwrap(), File::starting(&start));
    let (mut first, mut cursor) = (Vec::new(), ring.cursor(0));
    Place::default().append(&mut first, block::START, 0, &start.encode_to_vec());

    let events: Vec<_> = (0..20).map(|_| random_event(&mut rng, 1)).collect();
    events[..10].iter().for_each(|event| cursor.push(&ring, &Record::of(event)));
    file.drain(&ring, status::RUNNING);
    events[10..].iter().for_each(|event| cursor.push(&ring, &Record::of(event)));
    fs::write(&path, [file.bytes, first].concat()).unwrap();
    fs::write(&ring_path, words.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).collect::<Vec<_>>()).unwrap();

    let mut copy = Vec::new();
    snapshot::copy(&path, None, &mut copy).unwrap();
    assert_eq!(read(&copy).0, events);
    fold::fold_ring(&path).unwrap();
    assert!(!ring_path.exists());
    assert_eq!(read(&fs::read(&path).unwrap()).0, events);
}

#[test]
fn a_file_that_is_no_trace_or_is_from_a_newer_format_says_so() {
    let error = |bytes: &[u8]| read_stream(bytes, |_, _| {}).unwrap_err().to_string();
    let mut newer = File::new().bytes;
    newer[8] = 2;
    assert!(error(&newer).contains("format 2") && error(&newer).contains("newer gputap"));
    assert!(
        error(&newer[..12]).contains("cut off")
            && error(b"").contains("empty")
            && error(b"{}").contains("not a gputap")
    );
}

#[test]
fn definitions_that_the_file_lacks_survive_in_the_ring_as_it_wraps() {
    let (words, mut rng) = (memory(128 << 10), Rng::with_seed(3));
    let ring = Ring::create(&words, 1).unwrap();
    let (mut log, mut in_file) = (Vec::new(), 0);
    for _ in 0..300 {
        log.extend((0..rng.usize(..3000)).map(|_| rng.u8(..)).collect::<Vec<_>>());
        if ring.mirror_definitions(&log[in_file / 2..], in_file / 2) {
            assert!(ring.pending_definitions(in_file as u64) == (log[in_file..].to_vec(), log.len() as u64));
        } else {
            assert!(log.len() - in_file > 8192);
            in_file = log.len();
            ring.release_definitions(in_file as u64);
        }
    }
    assert!(in_file > 100_000);
}

#[test]
fn an_open_call_that_is_newer_than_the_definitions_has_its_name() {
    let (mut file, api) = (File::new(), NameId(NAMES + 1));
    let (stream, correlation, op) = (Stream::DEFAULT, Correlation(1), Op::Wait(WaitFor::Stream));
    let call = Call { api, device: None, stream, correlation, status: 0, captured: false, continues: false, op };
    let what = What::Call(call);
    let words = Record::of(&Event { thread: Thread(1), begin: Nanos(1), end: Nanos(1), what }).to_words();
    let names = vec![meta::Name { id: api.0, text: "new".into() }];
    let beat = status::Status { open_calls: vec![status::Words { words }], names, ..status::Status::default() };
    file.append(block::STATUS, 0, &beat.encode_to_vec());
    let (_, process) = read(&file.bytes);
    assert_eq!(process.names.get(process.open_calls[0].call.api), "new");
    assert_eq!(process.warnings, [""; 0]);
}
