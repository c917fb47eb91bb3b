//! A small XSpace, written field by field: what it means, and that no damage to it makes the reader fail.

use prost::encoding::encode_varint;

use super::*;
use crate::event::*;

fn number(tag: u64, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    [tag << 3, value].into_iter().for_each(|word| encode_varint(word, &mut field));
    field
}

fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    [tag << 3 | 2, value.as_ref().len() as u64].into_iter().for_each(|word| encode_varint(word, &mut field));
    [&field, value.as_ref()].concat()
}

fn event(name: u64, offset_ps: u64, duration_ps: u64, stats: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let stats = stats.iter().flat_map(|(id, value)| bytes(4, [number(1, *id), value.clone()].concat())).collect();
    bytes(4, [number(1, name), number(2, offset_ps), number(3, duration_ps), stats].concat())
}

/// Events and stats are numbered from 1 in the order of these tables. A line's name comes after its events.
fn plane(name: &str, lines: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let table = |tag, names: &[&[u8]]| -> Vec<u8> {
        let entry = |(id, name)| bytes(tag, [number(1, id), bytes(2, bytes(2, name))].concat());
        (1..).zip(names).flat_map(entry).collect()
    };
    let line = |(id, (name, events)): (u64, &(&str, Vec<u8>))| {
        bytes(3, [number(1, id), events.clone(), bytes(2, name), number(3, 1000), number(99, 1)].concat())
    };
    let events = table(4, &[b"gemm\xff", b"MemcpyH2D", b"train", b"cuStreamSynchronize"]);
    let stats = table(5, &[b"correlation_id", b"kernel_details", b"memcpy_details", b"step_num", b"grid:4,2,1"]);
    bytes(1, [bytes(2, name), (1..).zip(lines).flat_map(line).collect(), events, stats].concat())
}

fn space() -> Vec<u8> {
    let kernel = |at| event(1, at, 2_000, &[(1, number(3, 7)), (2, number(7, 5))]);
    let copy = event(2, 20_000, 5_500, &[(3, bytes(5, "kind_src:pageable kind_dst:device size:112 async:1"))]);
    let host = [event(3, 0, 30_000, &[(4, number(4, 9))]), kernel(1_000), event(4, 4_000, 9_000, &[(1, number(4, 8))])];
    let device = [("Stream #1", [kernel(10_000), copy].concat()), ("XLA Ops", kernel(10_000))];
    let tpu = plane("/device:TPU:0", &[("XLA Ops", kernel(0))]);
    [bytes(4, "node-7"), plane("/device:GPU:3", &device), plane("/host:CPU", &[("main", host.concat())]), tpu].concat()
}

fn events(data: &[u8]) -> (Vec<Event>, Process) {
    let ((spool, process), mut events) = (read(data).unwrap(), Vec::new());
    spool.replay(|event| events.push(*event)).unwrap();
    (events, process)
}

#[test]
fn streams_calls_and_steps_are_read_and_derived_lines_are_not() {
    assert!(is_xspace(&space()) && !is_xspace(b"\n{\"traceEvents\": []}") && !is_xspace(b"\n\x04\n\x02ab"));
    let (events, process) = events(&space());
    let origin = events.iter().map(|event| event.begin).min().unwrap();
    let times: Vec<_> = events.iter().map(|event| (event.begin.since(origin), event.end.since(origin))).collect();
    assert_eq!(times, [(1, 3), (10, 12), (4, 13), (20, 25), (0, 30)]);
    assert_eq!(origin.0 as i64 + process.identity.wall_offset_ns, 1000);
    let [What::Call(launch), What::Device(ran), What::Call(wait), What::Device(copied), What::Range(step)] =
        events.iter().map(|event| event.what).collect::<Vec<_>>()[..]
    else {
        panic!("{events:?}")
    };
    let kernel = Kernel { name: process.names.find("gemm\u{fffd}").unwrap(), grid: [4, 2, 1], ..Kernel::default() };
    assert_eq!((launch.op, ran.work, ran.device), (Op::Launch(kernel), Work::Kernel(kernel), Device(3)));
    assert_eq!((launch.correlation, wait.op), (ran.correlation, Op::Wait(WaitFor::Stream)));
    let upload = Transfer { direction: Direction::HostToDevice, bytes: 112, synchronous: false, pageable: true };
    assert_eq!(
        (copied.work, step.kind, process.names.get(step.name)),
        (Work::Copy(upload), RangeKind::Step, "train 9")
    );
    assert!(process.identity.host == "node-7" && process.warnings[0].contains("/device:TPU:0"));
}

#[test]
fn our_own_profile_keeps_its_graphs_and_its_pinned_memory() {
    let (device, stream, work) = (Device(0), Stream(1), Work::Graph(GraphId::default()));
    let graph = What::Device(DeviceWork { device, stream, correlation: Correlation::NONE, work });
    let pinned = What::Memory(MemoryChange {
        device: None,
        stream: Stream::DEFAULT,
        kind: MemoryKind::Pinned,
        address: Address(64),
        bytes: 8,
        allocated: 8,
        reserved: 8,
        stack: StackId::NONE,
        refused: 0,
    });
    let given = [pinned, graph].map(|what| Event { thread: Thread(1), begin: Nanos(5), end: Nanos(9), what });
    let (read, _) = events(&crate::export::xspace::encode(&Process::default(), &given, Nanos(0)));
    let [change, What::Device(ran)] = read.iter().map(|event| event.what).collect::<Vec<_>>()[..] else {
        panic!("{read:?}")
    };
    assert_eq!((change, ran.work), (pinned, work));
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_planes_and_says_so() {
    let data = space();
    let cut: Vec<_> = (0..data.len()).map(|length| events(&data[..length])).collect();
    assert!(cut.is_sorted_by_key(|(events, _)| events.len()));
    let unnoticed = cut.iter().filter(|(_, process)| !process.warnings.iter().any(|it| it.contains("cut off")));
    assert_eq!(unnoticed.map(|(events, _)| events.len()).collect::<Vec<_>>(), [0, 0, 2, 5], "between the fields");
}

#[test]
fn random_damage_gives_no_more_events_than_there_were() {
    for seed in 0..2000 {
        let (mut random, mut data) = (fastrand::Rng::with_seed(seed), space());
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..data.len());
            data[at] = random.u8(..);
        }
        match read(&data[..]) {
            Ok(_) => assert!(events(&data).0.len() <= 6, "seed {seed}"),
            Err(error) => assert!(error.to_string().contains("the limit"), "seed {seed}: {error}"),
        }
    }
}
