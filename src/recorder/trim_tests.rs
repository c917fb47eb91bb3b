//! Random programs through a real recording that is trimmed, against a plain replay of all that they did.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::recording::Recording;
use super::{Keep, Settings, definitions};
use crate::event::*;
use crate::format::record::Record;
use crate::format::ring::Cursor;
use crate::format::{reader, snapshot};
use crate::os::clock;

const THREADS: usize = 3;
/// The names of ranges, which travel as text, and of kernels.
const NAMES: [&str; 4] = ["a", "bb", "a rather longer name than the others", "d"];

struct Program {
    recording: &'static Recording,
    lanes: Vec<Cursor<'static>>,
    rng: Rng,
    /// With an index into `NAMES` in the place of each name's id.
    events: Vec<Event>,
    depths: [usize; THREADS],
    started: Vec<u64>,
    live: BTreeMap<u64, i64>,
}

impl Program {
    fn act(&mut self) {
        let (rng, last) = (&mut self.rng, self.events.last().map_or(Nanos(0), |event| event.end));
        let (thread, name) = (rng.usize(..THREADS), NameId(rng.u32(..NAMES.len() as u32)));
        let end = std::iter::repeat_with(clock::now).find(|&now| now > last).unwrap();
        let (stream, correlation) = (Stream(7), Correlation(self.events.len() as u64 + 1));
        let kernel = Kernel { name, grid: [rng.u32(..); 3], ..Kernel::default() };
        let range = |edge, id| What::Range(Range { edge, id, ..Range::default() });
        let what = match rng.u8(..8) {
            0 if self.depths[thread] < 4 => {
                self.depths[thread] += 1;
                let kind = if rng.bool() { RangeKind::User } else { RangeKind::Operator };
                What::Range(Range { edge: Edge::Push, kind, name, ..Range::default() })
            }
            1 if self.depths[thread] > 0 => {
                self.depths[thread] -= 1;
                range(Edge::Pop, 0)
            }
            2 if rng.bool() && !self.started.is_empty() => {
                range(Edge::End, self.started.swap_remove(rng.usize(..self.started.len())))
            }
            2 => {
                self.started.push(correlation.0);
                What::Range(Range { edge: Edge::Start, id: correlation.0, name, ..Range::default() })
            }
            3 | 4 => {
                let address = rng.u64(1..30);
                let bytes = self.live.remove(&address).map_or(rng.i64(1..1000), |bytes| -bytes);
                self.live.extend((bytes > 0).then_some((address, bytes)));
                let (device, kind, address) = (Some(Device(0)), MemoryKind::Device, Address(address));
                let (reserved, stack) = (self.live.values().sum::<i64>() as u64, StackId(rng.u32(..9)));
                let allocated = reserved;
                What::Memory(MemoryChange {
                    device,
                    stream,
                    kind,
                    address,
                    bytes,
                    allocated,
                    reserved,
                    stack,
                    refused: 0,
                })
            }
            5 => What::Device(DeviceWork { device: Device(0), stream, correlation, work: Work::Kernel(kernel) }),
            _ => {
                let (api, device, op) = (NameId::NONE, Some(Device(0)), Op::Launch(kernel));
                What::Call(Call { api, device, stream, correlation, status: 0, captured: false, continues: false, op })
            }
        };
        let lasted = if matches!(what, What::Call(_) | What::Device(_)) { rng.u64(..50_000) } else { 0 };
        let event = Event { thread: Thread(thread as u32 + 1), begin: Nanos(end.0 - lasted), end, what };
        self.events.push(event);
        let text = NAMES[name.0 as usize];
        let record = match what {
            What::Range(Range { edge: Edge::Push | Edge::Start, .. }) => {
                Record::of(&renamed(event, |_| NameId::NONE)).with_text(text.as_bytes())
            }
            _ => Record::of(&renamed(event, |_| definitions::name(text))),
        };
        self.recording.push(Some(&mut self.lanes[thread]), &record);
    }
}

fn renamed(mut event: Event, rename: impl Fn(NameId) -> NameId) -> Event {
    match &mut event.what {
        What::Call(Call { op: Op::Launch(Kernel { name, .. }), .. })
        | What::Device(DeviceWork { work: Work::Kernel(Kernel { name, .. }), .. })
        | What::Range(Range { edge: Edge::Push | Edge::Start, name, .. }) => *name = rename(*name),
        _ => {}
    }
    event
}

/// Whole ranges and all other events, cut to what follows `since`.
fn joined(events: &[Event], since: Nanos, until: Nanos) -> Vec<Event> {
    let mut open = OpenRanges::default();
    let mut all: Vec<_> = events.iter().filter_map(|event| open.join(event)).collect();
    all.extend(open.close_all(until));
    all.retain(|event| event.end > since);
    all.iter_mut().for_each(|event| event.begin = event.begin.max(since));
    all.sort_by_cached_key(|event| (event.end, (event.end == until).then(|| format!("{event:?}"))));
    all
}

/// Each allocation that was live at `since`, with the names of its range and its operator.
fn live_at(events: &[Event], since: Nanos) -> Vec<(MemoryChange, &'static str, &'static str)> {
    let (mut live, mut open) = (BTreeMap::new(), BTreeMap::<Thread, Vec<Range>>::new());
    for event in events.iter().take_while(|event| event.end <= since) {
        let open = open.entry(event.thread).or_default();
        let name = |range: Option<&Range>| range.map_or("", |range| NAMES[range.name.0 as usize]);
        match event.what {
            What::Range(range) if range.edge == Edge::Push => open.push(range),
            What::Range(range) if range.edge == Edge::Pop => drop(open.pop()),
            What::Memory(change) if change.bytes < 0 => drop(live.remove(&change.address)),
            What::Memory(change) => {
                let range = name(open.iter().rfind(|range| range.kind == RangeKind::User));
                let operator = name(open.iter().find(|range| range.kind == RangeKind::Operator));
                live.insert(change.address, (change, range, operator));
            }
            _ => {}
        }
    }
    live.into_values().collect()
}

/// Returns whether the trace had been trimmed.
fn check(all: &[Event], read: impl FnOnce(&mut dyn FnMut(&Event, &Process)) -> Process) -> bool {
    let mut events = Vec::new();
    let process = read(&mut |event, process| {
        let index = |name| NAMES.iter().position(|&text| text == process.names.get(name)).unwrap();
        events.push(renamed(*event, |name| NameId(index(name) as u32)));
    });
    assert_eq!((process.dropped, &process.warnings[..]), (0, &[][..]));
    let (since, until) = (process.window.as_ref().map_or(Nanos(0), |window| window.since), Nanos(u64::MAX));
    assert!(joined(&events, Nanos(0), until).iter().filter(|it| it.thread != Thread(0)).eq(&joined(all, since, until)));
    let Some(window) = &process.window else { return false };

    let name = |name| process.names.get(name);
    let mut held: Vec<_> = window.held.iter().map(|it| (it.change, name(it.range), name(it.operator))).collect();
    held.sort_by_key(|(change, ..)| change.address);
    assert_eq!(held, live_at(all, since));
    let reserved = |event: &Event| if let What::Memory(change) = event.what { Some(change.reserved) } else { None };
    let at_edge = events.iter().filter(|event| event.thread == Thread(0)).find_map(reserved);
    assert_eq!(at_edge.unwrap_or(0), held.iter().map(|(change, ..)| change.bytes as u64).sum::<u64>());

    let (run, mut sums) = (&window.whole_run, BTreeMap::<_, (u64, u64, u64)>::new());
    for event in all {
        match event.what {
            What::Call(Call { op: Op::Launch(kernel), .. }) => {
                sums.entry(NAMES[kernel.name.0 as usize]).or_default().0 += 1;
            }
            What::Device(DeviceWork { work: Work::Kernel(kernel), .. }) => {
                let sum = sums.entry(NAMES[kernel.name.0 as usize]).or_default();
                (sum.1, sum.2) = (sum.1 + 1, sum.2 + event.end.since(event.begin));
            }
            _ => {}
        }
    }
    assert_eq!(run.launches, sums.values().map(|sum| sum.0).sum::<u64>());
    assert_eq!(run.peaks.get(&Device(0)).copied(), all.iter().filter_map(reserved).max());
    sums.values_mut().for_each(|sum| sum.0 = sum.0.max(sum.1));
    assert_eq!(sums, run.kernels.iter().map(|&(id, count, timed, ns)| (name(id), (count, timed, ns))).collect());
    true
}

/// Returns how many of the looks at the trace found it trimmed.
fn record_and_check(seed: u64, keep: Option<Keep>) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let (trace, ring_folder) = (folder.path().join("trace"), folder.path().join("rings"));
    let settings = Settings { folder: trace.clone(), ring_folder, keep, ..Settings::default() };
    // Only the process's own recording has new names in its ring, so this one must begin with them all.
    NAMES.iter().for_each(|name| _ = definitions::name(name));
    let recording = Recording::start(settings, false).unwrap();
    let (lanes, rng) = ((0..THREADS).map(|_| recording.take_lane().unwrap()).collect(), Rng::with_seed(seed));
    let (events, depths, started, live) = Default::default();
    let mut program = Program { recording, lanes, rng, events, depths, started, live };
    recording.flush().unwrap();
    let path = std::fs::read_dir(&trace).unwrap().next().unwrap().unwrap().path();
    let mut trimmed = 0;
    for round in 0..8 {
        // A long burst fills several blocks, so the file is cut between one thread's events and another's.
        let count = if round == seed % 8 { 6000 } else { program.rng.usize(1..300) };
        (0..count).for_each(|_| program.act());
        // The writer works meanwhile, and may trim.
        let mut copy = Vec::new();
        snapshot::copy(&path, None, &mut copy).unwrap();
        check(&program.events, |visit| reader::read_stream(&copy[..], visit).unwrap());
        recording.flush().unwrap();
        trimmed += usize::from(check(&program.events, |visit| reader::read(&path, visit).unwrap()));
    }
    recording.stop().unwrap();
    check(&program.events, |visit| reader::read(&path, visit).unwrap());
    assert_eq!(std::fs::read_dir(&trace).unwrap().count(), 1);
    trimmed
}

#[test]
fn a_trimmed_trace_has_its_windows_events_and_what_was_live_and_open_before_them() {
    // It is trimmed before each block.
    (0..8).for_each(|seed| assert!(record_and_check(seed, Some(Keep::Time(Duration::ZERO))) >= 6, "seed {seed}"));
}

#[test]
fn a_trace_that_is_shorter_than_its_window_is_whole() {
    for (seed, keep) in [(5, None), (6, Some(Keep::Bytes(1 << 30))), (7, Some(Keep::Time(Duration::from_secs(3600))))] {
        assert_eq!(record_and_check(seed, keep), 0);
    }
}
