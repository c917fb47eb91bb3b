//! Gives each slice a track. Perfetto drops slices that partly overlap on one, so a thread or stream may need several.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt::{self, Display};

use crate::analysis::Timed;
use crate::event::*;

/// No real process or thread has an id from here on.
const FIRST_MADE_UP_ID: u32 = 1 << 24;
/// Streams that go by small numbers keep them. Handles are numbered from here.
const FIRST_HANDLE_NUMBER: u32 = 1000;
const MAX_LANES: usize = 256;
/// A range that begins among a lane's forgotten slices gets another lane.
const REMEMBERED_SLICES: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct Place {
    pid: u32,
    tid: u32,
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\"pid\":{},\"tid\":{}", self.pid, self.tid)
    }
}

/// A viewer shows each device as a process, and processes of different hosts can share a pid.
#[derive(Default)]
pub struct Pids(HashSet<u32>);

impl Pids {
    fn claim(&mut self, wanted: u32) -> u32 {
        let made_up = FIRST_MADE_UP_ID + self.0.len() as u32..;
        [wanted].into_iter().chain(made_up).find(|&pid| self.0.insert(pid)).unwrap_or(wanted)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Thread(Thread),
    Stream(Device, Stream),
}

/// The tracks of one process.
pub struct Tracks {
    pub host_pid: u32,
    device_pids: BTreeMap<Device, u32>,
    stream_numbers: HashMap<Stream, u32>,
    lanes: BTreeMap<Owner, Vec<Lane>>,
    extra_lanes: u32,
}

struct Lane {
    place: Place,
    /// The outermost slices, in order. The first also stands for all that are forgotten.
    taken: VecDeque<(Nanos, Nanos)>,
}

impl Tracks {
    pub fn new(pids: &mut Pids, pid: u32) -> Self {
        let (device_pids, stream_numbers, lanes) = Default::default();
        Self { host_pid: pids.claim(pid), device_pids, stream_numbers, lanes, extra_lanes: 0 }
    }

    pub fn device_pid(&mut self, pids: &mut Pids, device: Device) -> u32 {
        *self.device_pids.entry(device).or_insert_with(|| pids.claim(device.0.into()))
    }

    /// Never 0, which HolisticTraceAnalysis does not take for a stream.
    pub fn stream_number(&mut self, stream: Stream) -> u32 {
        match u32::try_from(stream.0) {
            Ok(small @ 1..FIRST_HANDLE_NUMBER) => small,
            _ => {
                let next = FIRST_HANDLE_NUMBER + self.stream_numbers.len() as u32;
                *self.stream_numbers.entry(stream).or_insert(next)
            }
        }
    }

    pub fn of_thread(&mut self, thread: Thread) -> Place {
        let place = Place { pid: self.host_pid, tid: thread.0 };
        self.lanes.entry(Owner::Thread(thread)).or_insert_with(|| vec![Lane { place, taken: VecDeque::new() }]);
        place
    }

    pub fn on_host(&mut self, thread: Thread, begin: Nanos, end: Nanos) -> Place {
        self.place(Owner::Thread(thread), Place { pid: self.host_pid, tid: thread.0 }, begin, end)
    }

    pub fn on_device(&mut self, pids: &mut Pids, Timed { begin, end, work }: &Timed) -> Place {
        let first = Place { pid: self.device_pid(pids, work.device), tid: self.stream_number(work.stream) };
        self.place(Owner::Stream(work.device, work.stream), first, *begin, *end)
    }

    fn place(&mut self, owner: Owner, first: Place, begin: Nanos, end: Nanos) -> Place {
        let lanes = self.lanes.entry(owner).or_default();
        let may_enclose = matches!(owner, Owner::Thread(_));
        if let Some(place) = lanes.iter_mut().find_map(|lane| lane.take(begin, end, may_enclose).then_some(lane.place))
        {
            return place;
        }
        if lanes.len() < MAX_LANES {
            self.extra_lanes += u32::from(!lanes.is_empty());
            let tid = if lanes.is_empty() { first.tid } else { FIRST_MADE_UP_ID + self.extra_lanes };
            lanes.push(Lane { place: Place { tid, ..first }, taken: [(begin, end)].into() });
        }
        lanes[lanes.len() - 1].place
    }

    /// The kind, place and text of each name that a viewer shows.
    pub fn labels(&self, process: &Process) -> Vec<(&'static str, Place, String)> {
        let identity = &process.identity;
        let mut who = identity.rank.map_or(format!("process {}", identity.pid), |rank| format!("rank {rank}"));
        who.extend(process.simulated.then_some(", simulated"));
        let program = identity.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("Host");
        let mut labels = vec![("process_name", Place { pid: self.host_pid, tid: 0 }, format!("{program} ({who})"))];
        for (device, &pid) in &self.device_pids {
            let name = format!("GPU {} {}", device.0, process.devices.get(device).map_or("", |info| &info.name));
            labels.push(("process_name", Place { pid, tid: 0 }, format!("{} ({who})", name.trim_end())));
        }
        for (owner, lanes) in &self.lanes {
            let name = match owner {
                Owner::Thread(thread) => {
                    process.thread_names.get(thread).cloned().unwrap_or(format!("thread {}", thread.0))
                }
                Owner::Stream(_, stream) => process.stream_names.get(stream).cloned().unwrap_or(match *stream {
                    Stream::DEFAULT => "default stream".into(),
                    Stream(number) if number < FIRST_HANDLE_NUMBER.into() => format!("stream {number}"),
                    Stream(handle) => format!("stream {handle:#x}"),
                }),
            };
            let label = |index| if index == 0 { name.clone() } else { format!("{name} (overlapping)") };
            labels.extend(lanes.iter().enumerate().map(|(index, lane)| ("thread_name", lane.place, label(index))));
        }
        labels
    }
}

impl Lane {
    /// Takes the slice if it overlaps none here, or may enclose those that it does.
    fn take(&mut self, begin: Nanos, end: Nanos, may_enclose: bool) -> bool {
        let from = self.taken.partition_point(|slice| slice.1 <= begin);
        let to = self.taken.partition_point(|slice| slice.0 < end).max(from);
        if from < to && !(may_enclose && begin <= self.taken[from].0 && self.taken[to - 1].1 <= end) {
            return false;
        }
        self.taken.drain(from..to);
        self.taken.insert(from, (begin, end));
        if self.taken.len() > REMEMBERED_SLICES {
            self.taken[1].0 = self.taken[0].0;
            self.taken.pop_front();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_on_one_track_nest_or_are_apart() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut tracks = Tracks::new(&mut Pids::default(), 1);
        let mut placed = Vec::new();
        for _ in 0..1500 {
            let (begin, length) = (random.u64(..20_000), random.u64(..100));
            placed.push((tracks.on_host(Thread(5), Nanos(begin), Nanos(begin + length)).tid, begin, begin + length));
        }
        for &(tid, begin, end) in &placed {
            assert!(!placed.iter().any(|other| other.0 == tid && begin < other.1 && other.1 < end && end < other.2));
        }
    }

    #[test]
    fn a_range_stays_with_its_calls_however_many_they_are() {
        let mut tracks = Tracks::new(&mut Pids::default(), 1);
        let calls = (1..100_000).map(|index| (index * 10, index * 10 + 5));
        for (begin, end) in calls.chain([(7, 2_000_000)]) {
            assert_eq!(tracks.on_host(Thread(5), Nanos(begin), Nanos(end)).tid, 5);
        }
    }
}
