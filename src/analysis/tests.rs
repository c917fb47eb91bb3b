//! The counting rules by example, and the streamed figures against a model that looks at every nanosecond.

use super::*;
use crate::import::{Counting, Filter};

fn call(thread: u32, (begin, end): (u64, u64), correlation: u64, op: Op) -> Event {
    let (api, device, correlation) = (NameId::NONE, Some(Device(0)), Correlation(correlation));
    let call = Call { api, device, stream: Stream(0), correlation, status: 0, captured: false, continues: false, op };
    Event { thread: Thread(thread), begin: Nanos(begin), end: Nanos(end), what: What::Call(call) }
}

fn changed(mut event: Event, change: impl FnOnce(&mut Call)) -> Event {
    let What::Call(call) = &mut event.what else { panic!("not a call") };
    change(call);
    event
}

fn work(device: u16, (begin, end): (u64, u64), correlation: u64, work: Work) -> Event {
    let done = DeviceWork { device: Device(device), stream: Stream(0), correlation: Correlation(correlation), work };
    Event { thread: Thread(0), begin: Nanos(begin), end: Nanos(end), what: What::Device(done) }
}

fn range(thread: u32, (begin, end): (u64, u64), edge: Edge, name: NameId, id: u64) -> Event {
    let what = What::Range(Range { edge, name, id, ..Range::default() });
    Event { thread: Thread(thread), begin: Nanos(begin), end: Nanos(end), what }
}

fn kernel(name: NameId) -> Kernel {
    Kernel { name, ..Kernel::default() }
}

fn copy(direction: Direction, bytes: u64) -> Transfer {
    Transfer { direction, bytes, ..Transfer::default() }
}

fn summary(process: Process, events: &[Event]) -> Summary {
    summarize(&Trace::of(process, events, Counting::Calls)).unwrap()
}

#[test]
fn every_call_counts_and_only_work_that_ran_does() {
    let mut process = Process::default();
    let (gemm, hidden) = (process.names.intern("_Z4gemmPfi"), process.names.intern("hidden"));
    let graph = Graph { kernels: vec![gemm, gemm], copies: vec![copy(Direction::Peer, 5)], fills: vec![8] };
    process.graphs.insert(GraphId(1), graph);
    let (launch, upload) = (Op::Launch(kernel(gemm)), Op::Copy(copy(Direction::HostToDevice, 100)));
    let events = [
        work(0, (50, 57), 1, Work::Kernel(kernel(NameId::NONE))),
        call(1, (1, 2), 1, launch),
        changed(call(1, (2, 3), 2, launch), |call| call.status = 701),
        changed(call(1, (3, 4), 3, launch), |call| call.captured = true),
        call(1, (4, 5), 4, upload),
        changed(call(1, (4, 5), 4, upload), |call| call.continues = true),
        call(1, (5, 6), 5, Op::GraphLaunch(GraphId(1))),
        call(1, (6, 7), 6, Op::GraphLaunch(GraphId(1))),
        call(1, (7, 8), 7, Op::GraphLaunch(GraphId(0))),
        work(0, (60, 70), 5, Work::Graph(GraphId(1))),
        work(0, (70, 73), 0, Work::Kernel(kernel(hidden))),
        work(0, (0, 0), 6, Work::Graph(GraphId(1))),
    ];
    let summary = summary(process, &events);
    assert_eq!(summary.calls.map(|spent| spent.count).all(), [3, 3, 1, 0, 0, 0, 0]);
    assert_eq!((summary.captured_calls, summary.failures[0].status, summary.failures.len()), (1, 701, 1));
    let kernels: Vec<_> = summary.kernels.iter().map(|row| (&*row.name, row.ran.count, row.ran.total_ns)).collect();
    assert_eq!(kernels, [("gemm(float*, int)", 5, Some(7)), ("hidden", 1, Some(3))]);
    assert_eq!(
        [Direction::HostToDevice, Direction::DeviceToDevice].map(|way| summary.copied_bytes(way)),
        [Some(200), Some(10)]
    );
    let [device] = summary.devices[..] else { panic!("{:?}", summary.devices) };
    assert_eq!((device.kernels, device.memcpys, device.memsets), (6, 4, 2));
    assert_eq!(device.usage, Some(Usage { busy_ns: 20, submitted_ns: 3, ..Usage::default() }));
    assert!(summary.warnings[0].contains("1 launched graphs") && summary.warnings[1].contains("1 device records"));
}

#[test]
fn what_the_trace_does_not_tell_is_unknown() {
    let summary = summary(Process::default(), &[call(1, (1, 2), 1, Op::Launch(kernel(NameId::NONE)))]);
    assert_eq!(summary.devices, [DeviceRow { kernels: 1, ..DeviceRow::default() }]);
    assert_eq!((summary.kernels[0].ran.total_ns, summary.peak_pinned_bytes), (None, None));
}

#[test]
fn pinned_memory_stays_out_of_a_devices_peak() {
    let memory = |device: Option<u16>, kind, allocated, reserved| {
        let (device, stream, address) = (device.map(Device), Stream(0), Address(0));
        let what = What::Memory(MemoryChange {
            device,
            stream,
            kind,
            address,
            bytes: 1,
            allocated,
            reserved,
            stack: StackId::NONE,
            refused: 0,
        });
        Event { thread: Thread(1), begin: Nanos(1), end: Nanos(1), what }
    };
    let events = [
        memory(Some(1), MemoryKind::Block, 10, 64),
        memory(None, MemoryKind::Pinned, 900, 900),
        memory(Some(1), MemoryKind::Block, 30, 32),
    ];
    let summary = summary(Process::default(), &events);
    let peaks: Vec<_> = summary.devices.iter().map(|row| (row.peak_allocated_bytes, row.peak_reserved_bytes)).collect();
    assert_eq!((peaks, summary.peak_pinned_bytes), (vec![(Some(30), Some(64))], Some(900)));
}

#[test]
fn work_belongs_to_the_ranges_that_were_open_on_its_launching_thread() {
    let mut process = Process { last_seen: Nanos(500), ..Process::default() };
    let [step, layer, whole, started, idle] =
        ["step", "layer", "whole", "started", "idle"].map(|name| process.names.intern(name));
    let launch = |thread, at, id| call(thread, (at, at + 1), id, Op::Launch(Kernel::default()));
    let ran = |id: u64, ns| work(0, (100 * id, 100 * id + ns), id, Work::Kernel(Kernel::default()));
    let edge = |thread, at, edge, name, id| range(thread, (at, at), edge, name, id);
    let events = [
        edge(2, 19, Edge::End, NameId::NONE, 9),
        ran(2, 2),
        edge(1, 10, Edge::Push, step, 0),
        launch(1, 11, 1),
        edge(1, 12, Edge::Start, started, 9),
        edge(1, 13, Edge::Push, layer, 0),
        edge(1, 13, Edge::Push, layer, 0),
        launch(1, 14, 2),
        launch(2, 14, 3),
        range(2, (13, 16), Edge::Whole, whole, 0),
        range(2, (16, 18), Edge::Whole, idle, 0),
        edge(1, 17, Edge::Pop, NameId::NONE, 0),
        edge(1, 18, Edge::Pop, NameId::NONE, 0),
        launch(1, 20, 4),
        ran(1, 1),
        ran(4, 8),
        ran(3, 4),
    ];
    let summary = summary(process, &events);
    let rows: Vec<_> = summary.ranges.iter().map(|row| (&*row.name, row.count, row.host_ns, row.device_ns)).collect();
    let expected =
        [("step", 1, 490, Some(11)), ("layer", 2, 9, Some(2)), ("started", 1, 7, Some(2)), ("whole", 1, 3, Some(4))];
    assert_eq!((&rows[..4], rows[4]), (&expected[..], ("idle", 1, 2, None)));
}

/// Each operation as its begin, its end and the begin of its call.
fn model(operations: &[(u64, u64, Option<u64>)]) -> Option<Usage> {
    let mut usage = Usage::default();
    for moment in operations.iter().map(|op| op.0).min()?..operations.iter().map(|op| op.1).max()? {
        let busy = operations.iter().any(|op| (op.0..op.1).contains(&moment));
        let next = operations.iter().filter(|op| op.0 > moment).min_by_key(|op| (op.0, op.2.unwrap_or(u64::MAX)));
        *match next.and_then(|op| op.2) {
            _ if busy => &mut usage.busy_ns,
            Some(called) if moment < called => &mut usage.host_late_ns,
            Some(_) => &mut usage.submitted_ns,
            None => &mut usage.unknown_ns,
        } += 1;
    }
    Some(usage)
}

#[test]
fn the_idle_split_is_exact_in_any_order_of_events() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut events, mut operations, mut now) = (Vec::new(), [Vec::new(), Vec::new()], 10);
        let id_step = [1, 100, 1 << 40][random.usize(..3)];
        for id in (1..random.u64(2..150)).map(|index| index * id_step) {
            now += random.u64(..12);
            let (id, recorded) = if random.u8(..20) == 0 { (0, false) } else { (id, random.u8(..8) > 0) };
            events.extend(recorded.then(|| call(1, (now, now + 1), id, Op::GraphLaunch(GraphId(0)))));
            for _ in 0..random.u8(..3) {
                // Clocks disagree a little, so work can seem to begin before its call.
                let (device, begin) = (random.u16(..2), now + random.u64(..20) - 2);
                let end = begin + random.u64(..9);
                events.push(work(device, (begin, end), id, Work::Kernel(Kernel::default())));
                operations[usize::from(device)].push((begin, end, recorded.then_some(now)));
            }
        }
        let disorder = [1, 10, 1000][random.usize(..3)];
        let mut places = 0..;
        events.sort_by_cached_key(|_| places.next().unwrap() + random.u64(..disorder));
        let trace = Trace::of(Process::default(), &events, Counting::DeviceRecords);
        let summary = summarize_with(&trace, Survey::with_epochs_of(1 << random.u8(..4))).unwrap();
        for (device, operations) in (0..).map(Device).zip(&operations) {
            let row = summary.devices.iter().find(|row| row.device == device).copied().unwrap_or_default();
            assert_eq!((row.usage, row.kernels), (model(operations), operations.len() as u64), "seed {seed}");
        }
        let total_ns: u64 = operations.iter().flatten().map(|op| op.1 - op.0).sum();
        assert_eq!(summary.kernels.iter().filter_map(|row| row.ran.total_ns).sum::<u64>(), total_ns, "seed {seed}");
    }
}

#[test]
fn little_is_kept_although_one_kernel_runs_all_along_and_most_calls_get_no_times() {
    let ran = |id: u64, times| work(0, times, id, Work::Kernel(Kernel::default()));
    let mut events = Vec::new();
    for id in 1..60_000 {
        events.push(call(1, (id * 10, id * 10 + 1), id, Op::Launch(Kernel::default())));
        events.extend((id > 100 && id % 3 == 0).then(|| ran(id - 50, (id * 10, id * 10 + 5))));
    }
    events.push(ran(1, (11, 600_000)));
    let mut survey = Survey::with_epochs_of(16);
    events.iter().for_each(|event| survey.add(event));
    let (mut join, mut joined) = (Join::new(survey), 0);
    for event in &events[..events.len() - 100] {
        if let Some(settled) = join.add(event, |_| (), |_, origin| joined += usize::from(origin.is_some())) {
            assert!(join.held() < 2000 && event.begin.since(settled) < 2000, "{} are held at {event:?}", join.held());
        }
    }
    assert!(joined > 19_000);
}

#[test]
fn work_that_no_call_accounts_for_is_counted_and_a_peer_copy_counts_once() {
    let mut process = Process::default();
    let (node, orphan) = (process.names.intern("node"), process.names.intern("orphan"));
    let peer = copy(Direction::Peer, 64);
    let events = [
        call(1, (1, 2), 1, Op::GraphLaunch(GraphId(0))),
        call(1, (2, 3), 2, Op::GraphLaunch(GraphId(7))),
        call(1, (3, 4), 3, Op::Copy(peer)),
        work(0, (10, 12), 1, Work::Kernel(kernel(node))),
        work(0, (12, 14), 1, Work::Kernel(kernel(node))),
        work(0, (14, 16), 2, Work::Kernel(kernel(node))),
        work(0, (16, 19), 3, Work::Copy(peer)),
        work(1, (19, 23), 3, Work::Copy(peer)),
        work(0, (30, 31), 4, Work::Kernel(kernel(orphan))),
    ];
    let summary = summary(process, &events);
    let kernels: Vec<_> = summary.kernels.iter().map(|row| (&*row.name, row.ran.count, row.ran.timed)).collect();
    assert_eq!((kernels, summary.devices[0].kernels), (vec![("node", 3, 3), ("orphan", 1, 1)], 4));
    let [row] = summary.copies[..] else { panic!("{:?}", summary.copies) };
    assert_eq!((row.ran, row.bytes, row.timed_bytes), (Ran { count: 1, timed: 1, total_ns: Some(7) }, 64, 64));
    assert_eq!(summary.warnings, [""; 0]);
}

/// Steps of launches, waits, allocations and pauses of every size, on a device that keeps its queue.
fn random_program(random: &mut fastrand::Rng) -> Trace {
    let mut process = Process::default();
    let names = ["step", "load batch", "think", "gemm", "ncclKernel"].map(|name| process.names.intern(name));
    let (mut events, mut now, mut free_at, mut ids) = (Vec::new(), 1, 0, 1..);
    let scales = [(); 2].map(|()| 10u64.pow(random.u32(3..7)));
    for _ in 0..random.u8(1..12) {
        let step_begin = now;
        for id in ids.by_ref().take(random.usize(1..60)) {
            let (begin, pause_ns) = (now, random.u64(1..scales[0]));
            now += 1000;
            match random.u8(..12) {
                0 | 1 => {
                    now += pause_ns;
                    events.push(range(1, (begin, now), Edge::Whole, names[random.usize(1..3)], 0));
                }
                choice @ 2..=4 => {
                    let kind = MemoryKind::Device;
                    let ops = [Op::Wait(WaitFor::Stream), Op::Free { kind }, Op::Alloc { kind, bytes: 1 }];
                    now = now.max(free_at);
                    events.push(call(1, (begin, now), id, ops[usize::from(choice) - 2]));
                }
                _ => {
                    let (launched, start) = (kernel(names[random.usize(3..5)]), now.max(free_at) + pause_ns / 20);
                    free_at = start + random.u64(1..scales[1]);
                    events.push(call(1, (begin, now), id, Op::Launch(launched)));
                    events.push(work(0, (start, free_at), id, Work::Kernel(launched)));
                }
            }
        }
        events.push(range(1, (step_begin, now), Edge::Whole, names[0], 0));
    }
    process.last_seen = Nanos(now.max(free_at));
    Trace::of(process, &events, Counting::Calls)
}

#[test]
fn findings_and_steps_never_claim_more_time_than_there_was() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let summary = summarize(&random_program(&mut fastrand::Rng::with_seed(seed))).unwrap();
        let Some(usage) = summary.devices.first().and_then(|row| row.usage) else { continue };
        let of_gaps = |it: &&Finding| !matches!(it.kind, FindingKind::ExposedCommunication | FindingKind::SlowSteps);
        let claimed_ns: u64 = summary.findings.iter().filter(of_gaps).map(|finding| finding.at_stake_ns).sum();
        assert!(claimed_ns <= usage.idle_ns(), "seed {seed}");
        assert!(summary.findings.is_sorted_by_key(|finding| std::cmp::Reverse(finding.at_stake_ns)), "seed {seed}");
        if !summary.steps.is_empty() {
            let sum = |part: fn(&StepRow) -> Option<u64>| summary.steps.iter().filter_map(part).sum::<u64>();
            assert_eq!([sum(|it| it.device_ns), sum(|it| it.idle_ns)], [usage.busy_ns, usage.idle_ns()], "seed {seed}");
        }
        seen.extend(summary.findings.iter().map(|finding| finding.kind));
    }
    assert!(seen.len() >= 6, "the programs gave only {seen:?}");
}

#[test]
fn what_comes_before_any_moment_and_what_comes_after_add_up_to_the_whole() {
    for seed in 0..100 {
        let totals = |filter: Filter| {
            let trace = random_program(&mut fastrand::Rng::with_seed(seed)).filtered(&filter).unwrap();
            let Summary { calls, kernels, .. } = summarize(&trace).unwrap();
            let sum = |part: fn(&KernelRow) -> u64| kernels.iter().map(part).sum();
            [calls.launch.count, calls.wait.count, sum(|row| row.ran.count), sum(|row| row.ran.total_ns.unwrap())]
        };
        let cut_ns = Some(1 << (10 + seed % 16));
        let early = totals(Filter { to_ns: cut_ns, ..Filter::default() });
        let late = totals(Filter { from_ns: cut_ns, ..Filter::default() });
        assert_eq!(std::array::from_fn(|index| early[index] + late[index]), totals(Filter::default()), "seed {seed}");
    }
}

#[test]
fn a_short_burst_in_a_long_run_is_not_called_gpu_bound() {
    let ran = work(0, (1000, 101_000), 0, Work::Kernel(Kernel::default()));
    let verdict = |last_seen| summary(Process { last_seen: Nanos(last_seen), ..Process::default() }, &[ran]).verdict;
    assert!(verdict(101_000)[1].contains("GPU-bound"));
    assert_eq!(
        verdict(1_001_000)[1..],
        ["That is only 10% of the 1.00 ms traced: before and after it, the GPU had no work."]
    );
}

#[test]
fn counts_bytes_and_the_times_of_ranges_are_those_of_a_plain_count() {
    for seed in 0..200 {
        let (mut random, mut process) = (fastrand::Rng::with_seed(seed), Process::default());
        let names = ["a", "b", "c"].map(|name| process.names.intern(name));
        let graph =
            Graph { kernels: vec![names[0]; 2], copies: vec![copy(Direction::DeviceToHost, 5)], fills: vec![1] };
        process.graphs.insert(GraphId(1), graph);
        let (mut events, mut open) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut sums = BTreeMap::<String, u64>::new();
        let mut add = |key: &str, amount: u64| *sums.entry(key.into()).or_default() += amount;
        let last = random.u64(2..200);
        process.last_seen = Nanos(last * 100);
        for (id, now) in (1..last).map(|id| (id, id * 100)) {
            let (thread, name, bytes) = (random.u32(..2), random.usize(..3), random.u64(1..1000));
            let (stack, upload) = (&mut open[thread as usize], copy(Direction::HostToDevice, bytes));
            let (op, done, parts): (_, _, &[_]) = match random.u8(..6) {
                0 => {
                    events.push(range(thread, (now, now), Edge::Push, names[name], 0));
                    stack.push((name, now));
                    continue;
                }
                1 => {
                    let Some((name, begin)) = stack.pop() else { continue };
                    events.push(range(thread, (now, now), Edge::Pop, NameId::NONE, 0));
                    add(&format!("host in {name}"), now - begin);
                    continue;
                }
                2 => (Op::Launch(kernel(names[0])), Work::Kernel(kernel(names[0])), &[("kernels", 1)]),
                3 => (Op::Copy(upload), Work::Copy(upload), &[("copies", 1), ("up", bytes)]),
                4 => (Op::Fill { bytes }, Work::Fill { bytes }, &[("fills", 1)]),
                _ => {
                    let parts = &[("kernels", 2), ("copies", 1), ("down", 5), ("fills", 1)];
                    (Op::GraphLaunch(GraphId(1)), Work::Graph(GraphId(1)), parts)
                }
            };
            let (host_ns, device_ns, fate) = (random.u64(1..90), random.u64(1..500), random.u8(..8));
            let made = call(thread, (now, now + host_ns), id, op);
            events.push(changed(made, |call| (call.status, call.captured) = ((fate == 0).into(), fate == 1)));
            add("calls", 1);
            add("host", host_ns);
            match fate {
                0 => add("failed", 1),
                1 => add("captured", 1),
                _ => parts.iter().for_each(|&(key, amount)| add(key, amount)),
            }
            if fate > 2 {
                events.push(work(0, (now + 50, now + 50 + device_ns), id, done));
                let inside = (0..3).filter(|&name| stack.iter().any(|open| open.0 == name));
                inside.for_each(|name| add(&format!("device in {name}"), device_ns));
            }
        }
        open.concat().into_iter().for_each(|(name, begin)| add(&format!("host in {name}"), last * 100 - begin));

        let summary = summary(process, &events);
        let (calls, device) = (summary.calls.all(), summary.devices.first().copied().unwrap_or_default());
        let totals = [
            ("calls", calls.iter().map(|spent| spent.count).sum()),
            ("host", calls.iter().map(|spent| spent.host_ns).sum()),
            ("failed", summary.failures.iter().map(|failure| failure.count).sum()),
            ("captured", summary.captured_calls),
            ("kernels", device.kernels),
            ("copies", device.memcpys),
            ("fills", device.memsets),
            ("up", summary.copied_bytes(Direction::HostToDevice).unwrap()),
            ("down", summary.copied_bytes(Direction::DeviceToHost).unwrap()),
        ];
        let of_ranges = summary.ranges.iter().flat_map(|row| {
            let name = row.name.as_bytes()[0] - b'a';
            [(format!("host in {name}"), row.host_ns), (format!("device in {name}"), row.device_ns.unwrap_or(0))]
        });
        let reported = totals.map(|(key, sum)| (key.to_owned(), sum)).into_iter().chain(of_ranges);
        assert_eq!(BTreeMap::from_iter(reported.filter(|(_, sum)| *sum > 0)), sums, "seed {seed}");
        assert_eq!(summary.kernels.iter().map(|row| row.ran.count).sum::<u64>(), device.kernels, "seed {seed}");
    }
}

#[test]
fn a_wait_that_has_not_returned_leads_the_verdict_and_counts_as_waiting() {
    let mut process = Process { last_seen: Nanos(10_000_000_000), ..Process::default() };
    let api = process.names.intern("cuStreamSynchronize");
    let What::Call(wait) = call(1, (0, 0), 2, Op::Wait(WaitFor::Stream)).what else { panic!("not a call") };
    process.open_calls.push(OpenCall { thread: Thread(1), since: Nanos(2_000_000_000), call: Call { api, ..wait } });
    let verdict = summary(process, &[call(1, (0, 5), 1, Op::Launch(kernel(NameId::NONE)))]).verdict;
    assert!(verdict[0].contains("inside cuStreamSynchronize for 8.00 s"), "{verdict:?}");
    assert!(verdict[2].contains("waited for the GPU for 80% of 10.0 s"), "{verdict:?}");
}
