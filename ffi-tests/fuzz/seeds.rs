//! First inputs: small jobs that are made up here, and thinned copies of the public traces.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use prost::Message as _;

use super::files::{self, PROCESS, RECORDS};
use super::wire::{Message, Value};
use crate::event::*;
use crate::format::block::{CARRY, DEFINITIONS, EVENTS, SNAPSHOT, START, STATUS};
use crate::format::calibration::{Calibration, Knot};
use crate::format::carry::{Carry, Held, KernelSum};
use crate::format::meta::{self, Defined, Definition, Definitions, Name, Start};
use crate::format::record::{Record, Subject};
use crate::format::request::{self, Request};
use crate::format::ring::{Ring, Slot};
use crate::format::snapshot::{Seen, Snapshot};
use crate::format::status::{self, Status, Totals, Words};

const NAMES: [&str; 5] = ["cuLaunchKernel", "_Z4gemmIfEvPT_i", "step", "ncclDevKernel_AllReduce", "load batch"];
const MILLISECOND: u64 = 1_000_000;

fn names() -> Vec<Name> {
    (1..).zip(NAMES).map(|(id, text)| Name { id, text: text.into() }).collect()
}

fn communicator(rank: u32) -> Communicator {
    Communicator { id: 1, key: 9, rank, size: 2, device: Some(0), name: "world".into(), ..Default::default() }
}

fn start(rank: u32) -> Vec<u8> {
    let (host, run_id, command) = ("host".into(), files::RUN_ID.into(), vec!["train".into()]);
    let identity = Identity { host, run_id, command, pid: rank + 1, wall_offset_ns: 1, ..Identity::default() };
    let identity = Identity { rank: Some(rank), world_size: Some(2), recording_since: 1, ..identity };
    Start { identity, ring_path: files::RING_NAME.into(), ring_token: files::TOKEN }.encode_to_vec()
}

fn definitions(rank: u32) -> Vec<u8> {
    let others = [
        Defined::Graph(meta::Graph { id: 1, kernels: vec![2, 4], copies: vec![1, 64], fills: vec![8] }),
        Defined::Device(meta::Device { name: "GPU".into(), memory_bytes: 1 << 30, ..Default::default() }),
        Defined::Driver(meta::Driver { version: Some(13020), simulated: true }),
        Defined::Note("note".into()),
        Defined::Timing(meta::Timing { since: 1, mode: 1, reason: "asked".into() }),
        Defined::Stack(meta::Stack { id: 1, frames: vec![1, 4096] }),
        Defined::Binary(meta::NumberedBinary { id: 1, binary: Binary { path: "train".into(), ..Binary::default() } }),
        Defined::Communicator(communicator(rank)),
        Defined::Pause(meta::Pause { since: 90 * MILLISECOND, until: 91 * MILLISECOND }),
    ];
    let list = names().into_iter().map(Defined::Name).chain(others).map(|it| Definition { defined: Some(it) });
    Definitions { list: list.collect(), end: 0 }.encode_to_vec()
}

fn event(at: u64, ns: u64, what: What) -> Event {
    Event { thread: Thread(1), begin: Nanos(at), end: Nanos(at + ns), what }
}

fn call(at: u64, op: Op) -> Event {
    let (api, device, stream, correlation) = (NameId(1), Some(Device(0)), Stream(1), Correlation(at));
    event(
        at,
        900,
        What::Call(Call { api, device, stream, correlation, status: 0, captured: false, continues: false, op }),
    )
}

fn kernel(name: u32) -> Kernel {
    Kernel { name: NameId(name), grid: [2; 3], block: [4; 3], shared_bytes: 8 }
}

fn collective(sequence: u64) -> Op {
    let (communicator, kind) = (CommunicatorId(1), CollectiveKind::AllReduce);
    Op::Collective(Collective { communicator, kind, sequence, count: 8, data_type: 7, ..Collective::default() })
}

fn memory(at: u64, kind: MemoryKind, bytes: i64) -> Event {
    let (device, stream, address, stack) = (Some(Device(0)), Stream(1), Address(4096), StackId(1));
    let (allocated, reserved) = (bytes.max(0) as u64, 128);
    event(
        at,
        0,
        What::Memory(MemoryChange { device, stream, kind, address, bytes, allocated, reserved, stack, refused: 0 }),
    )
}

fn range(at: u64, ns: u64, edge: Edge, name: u32) -> Event {
    event(at, ns, What::Range(Range { edge, name: NameId(name), id: 1, ..Range::default() }))
}

/// One step of a program that does everything once.
fn step(index: u64) -> Vec<Event> {
    let at = |moment: u64| index * MILLISECOND + moment * 1000;
    let (copy, kind) =
        (Transfer { direction: Direction::HostToDevice, bytes: 64, ..Transfer::default() }, MemoryKind::Block);
    let mut events = vec![range(at(1), 0, Edge::Push, 3), range(at(1), 500, Edge::Whole, 5), memory(at(2), kind, 64)];
    let operations = [
        (Op::Launch(kernel(2)), Some(Work::Kernel(kernel(2)))),
        (Op::Copy(copy), Some(Work::Copy(copy))),
        (Op::Fill { bytes: 8 }, Some(Work::Fill { bytes: 8 })),
        (Op::GraphLaunch(GraphId(1)), Some(Work::Graph(GraphId(1)))),
        (collective(index + 1), Some(Work::Kernel(kernel(4)))),
        (Op::Alloc { kind, bytes: 64 }, None),
        (Op::Wait(WaitFor::Stream), None),
    ];
    for (at, (op, work)) in (1..).map(|place| at(place * 100)).zip(operations) {
        let done = |work| DeviceWork { device: Device(0), stream: Stream(1), correlation: Correlation(at), work };
        events.extend(
            [call(at, op)].into_iter().chain(work.map(|work| event(at + 2000, 20_000, What::Device(done(work))))),
        );
    }
    events.extend([memory(at(800), kind, -64), range(at(900), 0, Edge::Pop, 0)]);
    events
}

fn words(event: Event) -> Words {
    Words { words: Record::of(&event).to_words() }
}

fn records(events: Vec<Event>) -> Message {
    let label = Record::label(Subject::Thread(Thread(1)), Ticks(1), b"main").to_words();
    let all = events.into_iter().map(|event| words(event).words).chain([label]);
    Message(all.map(|words| (1, Value::Bytes(Message::of_numbers(words).encode()))).collect())
}

fn totals() -> Totals {
    let device =
        status::DeviceTotals { device: Some(0), launches: 3, busy_ns: Some(9), h2d_bytes: 64, ..Default::default() };
    Totals { since: 1, last_call_at: 5, last_work_at: 6, devices: vec![device] }
}

fn heartbeat(rank: u32, at: u64, state: u32) -> Vec<u8> {
    let entered = u64::from(rank) + 1;
    let latest = vec![words(call(100, collective(entered)))];
    let candidates = [latest.clone(), vec![words(call(200, Op::Launch(kernel(4))))]].concat();
    let stream = status::StreamProgress {
        stream: 1,
        operations: 2,
        confirmed: true,
        since: 1,
        candidates,
        ..Default::default()
    };
    let samples = vec![status::BusySamples { device: 0, looks: 4, busy: 2 }];
    let streams =
        status::Streams { checked_at: at, advanced_at: 1, unfinished: vec![stream], samples, ..Default::default() };
    let (communicator, peers) =
        (communicator(rank), vec![status::PeerProgress { peer: 1 - rank, sent: 1, received: 1 }]);
    let communicators =
        vec![status::CommunicatorProgress { communicator, entered, latest, peers, ended: false, captured: true }];
    let (open_calls, totals, streams) =
        (vec![words(call(300, Op::Wait(WaitFor::Stream)))], Some(totals()), Some(streams));
    Status { at, state, dropped: 1, open_calls, totals, streams, communicators, names: names(), ..Status::default() }
        .encode_to_vec()
}

fn beginning(rank: u32) -> Message {
    Message::default().add(START, start(rank)).add(DEFINITIONS, definitions(rank)).clone()
}

pub fn traces() -> Vec<Vec<u8>> {
    let whole = |rank, steps| {
        let (events, end) =
            (records((0..steps).flat_map(step).collect()), heartbeat(rank, steps * MILLISECOND, status::FINISHED));
        beginning(rank).add(RECORDS, events.encode()).add(STATUS, end).clone()
    };
    let carry = Carry {
        since: MILLISECOND,
        totals: totals(),
        kernels: vec![KernelSum { name: 2, launches: 3, timed: 3, total_ns: 9 }],
        graphs: [(1, 1)].into(),
        positions: [(0, 6)].into(),
        dropped: 1,
        records: vec![words(range(1, 0, Edge::Start, 5))],
        held: vec![Held { words: words(memory(2, MemoryKind::Device, 128)).words, ..Held::default() }],
        owners: vec![words(range(1, 0, Edge::Push, 3))],
    };
    vec![
        whole(0, 1).encode(),
        whole(0, 5).encode(),
        whole(0, 1).add(PROCESS, whole(1, 1).encode()).encode(),
        beginning(0).add(CARRY, carry.encode_to_vec()).add(RECORDS, records(step(1)).encode()).encode(),
        beginning(0).add(EVENTS, files::batch(&records(step(0))).finish()).encode(),
    ]
}

fn add_ring(input: &mut Message) -> &mut Message {
    let memory = Vec::from_iter((0..files::RING_LENGTH).map(|_| AtomicU64::new(0)));
    let ring = Ring::create(&memory, files::TOKEN).expect("the ring is large enough");
    ring.set_calibration(&Calibration::new(Knot { ticks: 1, nanos: 1 }, Knot { ticks: 900, nanos: 300 }));
    ring.mirror_definitions(&definitions(0), 0);
    let mut cursors = [0, 1].map(|lane| ring.cursor(lane));
    step(2).iter().zip(0..).for_each(|(event, index)| cursors[index % 2].push(&ring, &Record::of(event)));
    cursors[0].push(&ring, &Record::label(Subject::Lost(1), Ticks(5), b"why"));
    cursors[0].open_call(Slot::Call, 600, &Record::of(&call(1, Op::Wait(WaitFor::Context))));
    let memory: Vec<_> = memory.iter().map(|word| word.load(Relaxed)).collect();
    for (index, words) in memory.chunks(8).enumerate().filter(|(_, words)| words.iter().any(|&word| word != 0)) {
        input.add(files::RING_WORDS, Message::of_numbers([&[index as u64 * 8], words].concat()).encode());
    }
    input
}

pub fn rings() -> Vec<Vec<u8>> {
    let mut written = beginning(0);
    written
        .add(EVENTS, files::batch(&records(step(0))).finish())
        .add(STATUS, heartbeat(0, MILLISECOND, status::RUNNING));
    vec![add_ring(Message::default().add(START, start(0))).encode(), add_ring(&mut written).encode()]
}

pub fn jobs() -> Vec<Vec<u8>> {
    let process = |rank, condition| {
        let snapshot =
            Snapshot { taken_at: 1, running: true, seen: Some(Seen { condition, signal: None, silent_ns: 9 }) };
        let (beat, later) = (heartbeat(rank, 20 * MILLISECOND, status::RUNNING), records(step(20)).encode());
        beginning(rank).add(STATUS, beat).add(RECORDS, later).add(SNAPSHOT, snapshot.encode_to_vec()).clone()
    };
    let request = Request { token: files::TOKEN, id: 1, action: request::TIME, window_ns: 9, mode: 1 };
    let note = format!(r#"{{"beat":1,"processes":{{"{}":{{"killed":9}}}}}}"#, files::TOKEN);
    let mut dead = beginning(0);
    dead.add(STATUS, heartbeat(0, MILLISECOND, status::RECOVERED)).add(files::RUN_NOTE, note);
    dead.add(files::REQUEST, request.encode_to_vec()).add(files::TEXT, "1.5 GiB").add(files::TEXT, "10min");
    dead.add(files::TEXT, "640").add(files::TEXT, "RANK=1\nWORLD_SIZE=2\nMASTER_PORT=29500\nSLURM_PROCID=0");
    dead.add(files::TEXT, "7 (a) b) S 1 7 7 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 5000 0");
    let pairs = (1..=7).map(|condition| process(0, condition).add(PROCESS, process(1, 1).encode()).encode());
    pairs.chain([dead.encode(), add_ring(&mut process(0, 6)).encode()]).collect()
}

fn public(name: &str) -> Vec<u8> {
    let path = PathBuf::from(env::var_os("GPUTAP_SHARED").unwrap_or("../shared".into())).join("traces").join(name);
    fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}; set GPUTAP_SHARED", path.display()))
}

/// Of each trace, the first two events of each category and phase, and the members that say who ran it.
pub fn kineto() -> Vec<Vec<u8>> {
    let thinned = |name: &str| {
        let mut text = Vec::new();
        std::io::copy(&mut GzDecoder::new(&public(&format!("{name}.json.gz"))[..]), &mut text).unwrap();
        let (mut trace, mut counts) = (serde_json::from_slice::<serde_json::Value>(&text).unwrap(), HashMap::new());
        trace["traceEvents"].as_array_mut().unwrap().retain(|event| {
            let count =
                counts.entry([&event["cat"], &event["ph"]].map(|it| it.as_str().map(str::to_owned))).or_insert(0);
            *count += 1;
            *count <= 2
        });
        trace["deviceProperties"].as_array_mut().into_iter().for_each(|devices| devices.truncate(1));
        serde_json::to_vec(&trace).unwrap()
    };
    let mut seeds =
        ["event-sync-streams", "no-gpu", "vllm-graph-rocm", "bert-h100", "two-ranks/rank-0"].map(thinned).to_vec();
    let launch = r#"{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":1,"tid":1,"ts":1.5,"dur":2,"args":{"correlation":1}}"#;
    let kernel = r#"{"ph":"X","cat":"kernel","name":"k\u00e9\ud83d\ude00","ts":4e0,"dur":2,"args":{"correlation":1,"device":0,"stream":7}}"#;
    let memory = r#"{"ph":"i","name":"[memory]","pid":1,"tid":1,"ts":2,"args":{"Device Type":1,"Device Id":0,"Addr":64,"Bytes":8,"Total Allocated":8,"Total Reserved":16}}"#;
    let (small, mut packed) =
        (format!("[{launch},{kernel},{memory}]"), GzEncoder::new(Vec::new(), Compression::none()));
    packed.write_all(small.as_bytes()).unwrap();
    seeds.extend([small.into_bytes(), packed.finish().unwrap()]);
    seeds
}

/// Each plane of the public XSpace by itself and all together, with two events of each line and the names they use.
pub fn xspaces() -> Vec<Vec<u8>> {
    const LINES: u32 = 3;
    const LINE_EVENTS: u32 = 4;
    const EVENT_NAMES: u32 = 4;
    const STAT_NAMES: u32 = 5;
    let parse = |bytes: &[u8]| Message::parse(bytes).expect("it is a message");
    let thinned = |plane: &[u8]| {
        let (plane, mut used) = (parse(plane), Vec::new());
        let mut thin = Message(
            plane.0.iter().filter(|(tag, _)| ![LINES, EVENT_NAMES, STAT_NAMES].contains(tag)).cloned().collect(),
        );
        for mut line in plane.bytes_of(LINES).take(3).map(parse) {
            let mut count = 0..;
            line.0.retain(|(tag, _)| *tag != LINE_EVENTS || count.next() < Some(2));
            for event in line.bytes_of(LINE_EVENTS).map(parse) {
                used.extend(event.numbers().first().map(|&id| (EVENT_NAMES, id)));
                used.extend(event.bytes_of(4).flat_map(|stat| parse(stat).numbers()).map(|id| (STAT_NAMES, id)));
            }
            thin.add(LINES, line.encode());
        }
        for table in [EVENT_NAMES, STAT_NAMES] {
            let is_used = |entry: &&[u8]| parse(entry).numbers().first().is_some_and(|&id| used.contains(&(table, id)));
            plane.bytes_of(table).filter(is_used).for_each(|entry| _ = thin.add(table, entry));
        }
        Message::default().add(1, thin.encode()).encode()
    };
    let mut seeds: Vec<_> = parse(&public("tensorflow-gpu.xplane.pb")).bytes_of(1).map(thinned).collect();
    seeds.push(seeds.concat());
    seeds
}
