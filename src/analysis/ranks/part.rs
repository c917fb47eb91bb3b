//! One process's part in its job: its collectives, and when it came to each and left it.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CollectiveRow, MOST_STAYS};
use crate::analysis::{KernelRow, Span, Timed};
use crate::event::*;

/// What ranks meet in, named so that it is the same for each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    Collectives {
        key: u64,
    },
    Pair {
        key: u64,
        from: u32,
        to: u32,
    },
    /// The kernels that no traced call accounts for, on the process's nth stream that has any.
    Stream(u32),
}

/// One rank's side of one meeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stay {
    pub channel: Channel,
    pub sequence: u64,
    pub kind: CollectiveKind,
    /// `begin` and `end` are its kernel's. Otherwise they are its call's begin, and the earliest time by which the host
    /// knew it to be over.
    pub timed: bool,
    pub begin: Nanos,
    pub end: Option<Nanos>,
}

#[derive(Clone, Debug, Default)]
pub struct Part {
    pub rows: Vec<CollectiveRow>,
    /// About oldest first.
    pub stays: Vec<Stay>,
    /// Older ones were left out.
    pub cut: bool,
    /// The trace has every kernel since some moment that all ranks share, so kernels can be matched by their order.
    pub whole: bool,
}

/// A launch of one of NCCL's kernels, or its run.
#[derive(Clone, Copy)]
struct Seen {
    correlation: Correlation,
    place: (Option<Device>, Stream),
    kind: CollectiveKind,
    span: Span,
}

/// The latest of some things, and how many came before them on each stream.
#[derive(Default)]
struct Latest {
    kept: VecDeque<Seen>,
    earlier: FxHashMap<(Option<Device>, Stream), u64>,
}

impl Latest {
    fn push(&mut self, seen: Seen) {
        if let Some(old) = (self.kept.len() == MOST_STAYS).then(|| self.kept.pop_front()).flatten() {
            *self.earlier.entry(old.place).or_default() += u64::from(!old.kind.is_point_to_point());
        }
        self.kept.push_back(seen);
    }
}

#[derive(Default)]
struct OfThread {
    /// The launches that the thread's next call of NCCL's may turn out to enclose.
    launches: Vec<Seen>,
    grouped: Vec<(Call, Collective)>,
}

struct Submitted {
    stay: Stay,
    kernel: Correlation,
}

#[derive(Default)]
pub struct Collector {
    kinds: Vec<Option<Option<CollectiveKind>>>,
    threads: FxHashMap<Thread, OfThread>,
    rows: BTreeMap<(CommunicatorId, CollectiveKind), (u64, Option<u64>)>,
    /// The launches inside traced calls, by their kernel's kind.
    enclosed: BTreeMap<CollectiveKind, u64>,
    submitted: VecDeque<Submitted>,
    forgotten: usize,
    /// The places in `submitted` of the stays that no wait has covered yet.
    unfinished: FxHashMap<(Option<Device>, Stream), Vec<usize>>,
    creating: FxHashMap<CommunicatorId, usize>,
    loose_launches: Latest,
    runs: Latest,
}

impl Collector {
    #[inline]
    pub fn add(&mut self, event: &Event, process: &Process) {
        match &event.what {
            What::Call(call) => match call.op {
                Op::Launch(kernel) if call.took_effect() => {
                    if let Some(kind) = self.kind(kernel.name, process) {
                        let span = Span { begin: event.begin, end: event.end };
                        let seen =
                            Seen { correlation: call.correlation, place: (call.device, call.stream), kind, span };
                        self.add_launch(event.thread, seen);
                    }
                }
                Op::Collective(collective) if call.status == 0 => self.add_collective(event, call, collective, process),
                Op::Wait(what) if !self.unfinished.is_empty() && call.status == 0 => self.add_wait(event, call, what),
                Op::Other if process.names.get(call.api).starts_with("ncclGroup") => {
                    let calls = std::mem::take(&mut self.threads.entry(event.thread).or_default().grouped);
                    if call.status == 0 && process.names.get(call.api) == "ncclGroupEnd" {
                        self.submit(event, &calls, process);
                    }
                }
                _ => {}
            },
            What::Device(DeviceWork { work: Work::Kernel(kernel), .. }) => {
                if let Some((kind, Timed { begin, end, work })) = self.kind(kernel.name, process).zip(Timed::of(event))
                {
                    let (place, span) = ((Some(work.device), work.stream), Span { begin, end });
                    self.runs.push(Seen { correlation: work.correlation, place, kind, span });
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn kind(&mut self, name: NameId, process: &Process) -> Option<CollectiveKind> {
        let index = name.0 as usize;
        if self.kinds.len() <= index {
            self.kinds.resize(index + 1, None);
        }
        *self.kinds[index].get_or_insert_with(|| CollectiveKind::of_kernel(process.names.get(name)))
    }

    fn add_launch(&mut self, thread: Thread, seen: Seen) {
        /// More than any one call launches.
        const MOST_INSIDE: usize = 1 << 10;
        let launches = &mut self.threads.entry(thread).or_default().launches;
        if launches.len() == 2 * MOST_INSIDE {
            launches.drain(..MOST_INSIDE).for_each(|old| self.loose_launches.push(old));
        }
        launches.push(seen);
    }

    fn add_collective(&mut self, event: &Event, call: &Call, collective: Collective, process: &Process) {
        if let Some(creation) = self.creating.remove(&collective.communicator) {
            // A creation may return early, but its communicator cannot be used before it is over.
            self.finish_stay(creation, event.begin);
        }
        match collective.grouped {
            true => self.threads.entry(event.thread).or_default().grouped.push((*call, collective)),
            false => self.submit(event, &[(*call, collective)], process),
        }
    }

    /// `event` is the call that submits these.
    fn submit(&mut self, event: &Event, calls: &[(Call, Collective)], process: &Process) {
        let mut inside = std::mem::take(&mut self.threads.entry(event.thread).or_default().launches);
        inside.extract_if(.., |launch| launch.span.begin < event.begin).for_each(|old| self.loose_launches.push(old));
        inside.iter().for_each(|launch| *self.enclosed.entry(launch.kind).or_default() += 1);
        for (call, collective) in calls.iter().filter(|(call, _)| !call.captured) {
            let Collective { communicator, kind, sequence, peer, .. } = *collective;
            let (count, bytes) = self.rows.entry((communicator, kind)).or_insert((0, Some(0)));
            *count += 1;
            *bytes = bytes.zip(collective.bytes()).map(|(sum, more)| sum.saturating_add(more));

            let known = process.communicators.get(&communicator).filter(|known| known.key != 0);
            // NCCL skips a collective of nothing, so nobody meets in it.
            let Some(&Communicator { key, rank, .. }) = known.filter(|_| collective.count != 0 || kind.is_on_hosts())
            else {
                continue;
            };
            let channel = match kind {
                CollectiveKind::Send => Channel::Pair { key, from: rank, to: peer as u32 },
                CollectiveKind::Receive => Channel::Pair { key, from: peer as u32, to: rank },
                _ => Channel::Collectives { key },
            };
            let only = |is_its: &dyn Fn(&&Seen) -> bool| {
                let mut found = inside.iter().filter(is_its);
                found.next().filter(|_| found.next().is_none()).map(|launch| launch.correlation)
            };
            let kernel = only(&|launch| launch.place == (call.device, call.stream))
                .or_else(|| only(&|launch| launch.place.0 == call.device))
                .filter(|_| !kind.is_on_hosts());
            let place = self.forgotten + self.submitted.len();
            match kind {
                CollectiveKind::Create => drop(self.creating.insert(communicator, place)),
                CollectiveKind::Split => {}
                _ => {
                    let unfinished = self.unfinished.entry((call.device, call.stream)).or_default();
                    if unfinished.len() == 2 * MOST_STAYS {
                        unfinished.drain(..MOST_STAYS);
                    }
                    unfinished.push(place);
                }
            }
            if self.submitted.len() == MOST_STAYS {
                self.submitted.pop_front();
                self.forgotten += 1;
            }
            let stay = Stay { channel, sequence, kind, timed: false, begin: event.begin, end: None };
            self.submitted.push_back(Submitted { stay, kernel: kernel.unwrap_or(Correlation::NONE) });
        }
    }

    fn add_wait(&mut self, event: &Event, call: &Call, what: WaitFor) {
        let covered = |&(device, stream): &(Option<Device>, Stream)| {
            device == call.device && (what == WaitFor::Context || what == WaitFor::Stream && stream == call.stream)
        };
        let places: Vec<_> =
            self.unfinished.extract_if(|place, _| covered(place)).flat_map(|(_, places)| places).collect();
        for place in places {
            let submitted = place.checked_sub(self.forgotten).and_then(|index| self.submitted.get(index));
            if submitted.is_some_and(|submitted| submitted.stay.begin <= event.begin) {
                self.finish_stay(place, event.end);
            }
        }
    }

    fn finish_stay(&mut self, place: usize, end: Nanos) {
        if let Some(submitted) = place.checked_sub(self.forgotten).and_then(|index| self.submitted.get_mut(index)) {
            submitted.stay.end = Some(end);
        }
    }

    /// `kernels` has every kernel that ran, those of graphs included.
    pub fn finish(mut self, process: &Process, kernels: &[KernelRow], filtered: bool) -> Part {
        for thread in std::mem::take(&mut self.threads).into_values() {
            thread.launches.into_iter().for_each(|launch| self.loose_launches.push(launch));
        }
        let row = |(&(communicator, kind), &(count, bytes)): (&(_, CollectiveKind), &(_, Option<u64>))| CollectiveRow {
            communicator: Some(communicator),
            kind,
            count,
            bytes: bytes.filter(|_| !kind.is_on_hosts()),
        };
        let mut rows: Vec<_> = self.rows.iter().map(row).collect();
        let mut by_name = BTreeMap::<_, u64>::new();
        for (kind, row) in kernels.iter().filter_map(|row| Some((CollectiveKind::of_kernel(&row.name)?, row))) {
            *by_name.entry(kind).or_default() += row.ran.count;
        }
        rows.extend(by_name.into_iter().filter_map(|(kind, all)| {
            let count = all.saturating_sub(self.enclosed.get(&kind).copied().unwrap_or(0));
            (count > 0).then_some(CollectiveRow { communicator: None, kind, count, bytes: None })
        }));

        let ran: FxHashMap<_, _> = self.runs.kept.iter().map(|run| (run.correlation, run.span)).collect();
        let with_times = |Submitted { stay, kernel }: &Submitted| match ran.get(kernel) {
            Some(span) if *kernel != Correlation::NONE => {
                Stay { timed: true, begin: span.begin, end: Some(span.end), ..*stay }
            }
            _ => *stay,
        };
        let mut stays: Vec<_> = self.submitted.iter().map(with_times).collect();
        let cut = self.forgotten > 0 || !self.runs.earlier.is_empty() || !self.loose_launches.earlier.is_empty();
        let whole = !filtered && process.dropped == 0 && process.window.is_none() && process.pauses.is_empty();
        // Of the runs that were let go, it is not known which had a call.
        if rows.iter().any(|row| row.communicator.is_none()) && (stays.is_empty() || !cut) {
            let timed = !self.runs.kept.is_empty();
            let accounted: FxHashSet<_> = self.submitted.iter().map(|submitted| submitted.kernel).collect();
            self.runs.kept.retain(|run| run.correlation == Correlation::NONE || !accounted.contains(&run.correlation));
            stays.extend(by_order(if timed { self.runs } else { self.loose_launches }, timed));
        }
        stays.sort_by_key(|stay| stay.begin);
        Part { rows, stays, cut, whole }
    }
}

/// Nothing tells who is at the other end of a send, so those are left out.
fn by_order(Latest { mut kept, earlier }: Latest, timed: bool) -> Vec<Stay> {
    kept.make_contiguous().sort_by_key(|seen| seen.span.begin);
    let mut streams = FxHashMap::default();
    let stay = |Seen { place, kind, span, .. }| {
        let next = (streams.len() as u32, earlier.get(&place).copied().unwrap_or(0));
        let (stream, count) = streams.entry(place).or_insert(next);
        *count += 1;
        Stay {
            channel: Channel::Stream(*stream),
            sequence: *count,
            kind,
            timed,
            begin: span.begin,
            end: timed.then_some(span.end),
        }
    };
    kept.into_iter().filter(|seen| !seen.kind.is_point_to_point()).map(stay).collect()
}
