//! Goes through a trace for an exporter: whole ranges, each slice on its track, and each piece of work with its call.

use std::io;
use std::ops;

use rustc_hash::FxHashMap;

use super::describe::Context;
use super::tracks::{Owner, Track, Tracks};
use crate::analysis::{Join, Survey, Timed};
use crate::event::*;
use crate::import::Trace;

/// A format that is written event by event, one process after another.
pub trait Exporter {
    fn begin_process(&mut self, context: &mut Context, trace: &Trace) -> io::Result<()>;

    /// Comes before the track's first slice.
    fn track(&mut self, _context: &mut Context, _track: Track) -> io::Result<()> {
        Ok(())
    }

    fn slice(&mut self, context: &mut Context, slice: &Slice) -> io::Result<()>;

    fn memory(&mut self, context: &mut Context, event: &Event, change: &MemoryChange) -> io::Result<()>;

    /// Work whose record has no valid times, and so no place on a timeline.
    fn untimed(&mut self, _context: &mut Context, _work: &DeviceWork) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()>;
}

/// A call, a whole range, a mark or a piece of device work.
pub struct Slice {
    pub event: Event,
    pub track: Track,
    /// A call that had not returned when the trace ends.
    pub unfinished: bool,
    /// Each flow leads from a call to one piece of its work. They count up from 1 through the file.
    pub flows: ops::Range<u64>,
    /// For device work: its call, which has been given before.
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy)]
pub struct Cause {
    pub track: usize,
    pub begin: Nanos,
    kernel: NameId,
    first_flow: u64,
}

/// Marks and the further copies of a batch take no time of their own.
pub fn is_moment(event: &Event) -> bool {
    matches!(event.what, What::Range(Range { edge: Edge::Mark, .. }) | What::Call(Call { continues: true, .. }))
}

/// What a file says of all its processes.
#[derive(Default)]
pub struct Heading {
    /// Times count from here, since viewers read them as floats. It counts from 1970.
    pub start_ns: i128,
    pub rank: u32,
    pub simulated: bool,
    pub processes: usize,
    /// What the report says of each job.
    pub verdicts: Vec<String>,
    pub warnings: Vec<String>,
    /// This many of the first warnings are about no one process.
    pub folder_warnings: usize,
}

/// A trace that has been read once, which tells what to say about it before its events.
pub struct Prepared {
    trace: Trace,
    survey: Survey,
    fanout: Fanout,
    pub process: Process,
    /// When its earliest event began.
    first_seen: Option<Nanos>,
}

/// How many pieces of timed work carry each correlation id, in about a bit for each id.
#[derive(Default)]
struct Fanout {
    seen: FxHashMap<u64, u64>,
    beyond_first: FxHashMap<Correlation, u64>,
}

impl Fanout {
    fn add(&mut self, id: Correlation) {
        let (word, bit) = (self.seen.entry(id.0 / 64).or_default(), 1 << (id.0 % 64));
        if *word & bit != 0 {
            *self.beyond_first.entry(id).or_default() += 1;
        }
        *word |= bit;
    }

    fn count(&self, id: Correlation) -> u64 {
        let first = self.seen.get(&(id.0 / 64)).map_or(0, |word| word >> (id.0 % 64) & 1);
        first + self.beyond_first.get(&id).unwrap_or(&0)
    }

    /// A number below `count` that no other piece of work with this id has had.
    fn take(&mut self, id: Correlation) -> u64 {
        self.beyond_first.get_mut(&id).map_or(0, |left| std::mem::replace(left, left.saturating_sub(1)))
    }
}

impl Prepared {
    pub fn new(trace: Trace) -> io::Result<Self> {
        let (mut survey, mut fanout, mut first) = (Survey::default(), Fanout::default(), None::<Nanos>);
        let process = trace.replay(|event, _| {
            survey.add(event);
            match Timed::of(event) {
                Some(timed) => fanout.add(timed.work.correlation),
                None if matches!(event.what, What::Device(_)) => return,
                None => {}
            }
            first = Some(first.map_or(event.begin, |first| first.min(event.begin)));
        })?;
        let first_seen = process.open_calls.iter().map(|open| open.since).chain(first).min();
        Ok(Self { trace, survey, fanout, process, first_seen })
    }

    /// When its earliest event began, since 1970. A filter does not move this, so times stay those of the report.
    pub fn start_ns(&self) -> Option<i128> {
        self.trace
            .origin()
            .or(self.first_seen)
            .map(|first| i128::from(first.0) + i128::from(self.process.identity.wall_offset_ns))
    }
}

/// Feeds one exporter the processes of one file.
pub struct Walk<'a> {
    exporter: &'a mut dyn Exporter,
    context: Context,
    tracks: usize,
    flows: u64,
}

struct ProcessWalk<'a, 'b> {
    file: &'a mut Walk<'b>,
    lanes: Tracks,
    indices: FxHashMap<(Owner, usize), usize>,
    fanout: Fanout,
    join: Join<Cause>,
    open: OpenRanges,
}

impl<'a> Walk<'a> {
    pub fn new(exporter: &'a mut dyn Exporter, heading: &Heading) -> Self {
        Self { exporter, context: Context::new(heading.start_ns), tracks: 0, flows: 0 }
    }

    pub fn add(&mut self, Prepared { trace, survey, fanout, process, first_seen }: Prepared) -> io::Result<()> {
        self.context.enter(process, first_seen);
        self.exporter.begin_process(&mut self.context, &trace)?;
        let (lanes, indices, open) = Default::default();
        let mut walk = ProcessWalk { file: self, lanes, indices, fanout, join: Join::new(survey), open };
        let mut written = Ok(());
        let Process { open_calls, last_seen, .. } = trace.replay(|event, _| {
            if written.is_ok() {
                written = walk.event(event);
            }
        })?;
        written?;
        for OpenCall { thread, since, call } in open_calls {
            let slice =
                walk.place(Event { thread, begin: since, end: last_seen.max(since), what: What::Call(call) })?;
            walk.give(&Slice { unfinished: true, ..slice })?;
        }
        // The innermost first, as if each had been closed.
        let unclosed = std::mem::take(&mut walk.open).close_all(last_seen);
        unclosed.into_iter().rev().try_for_each(|event| walk.place(event).and_then(|slice| walk.give(&slice)))
    }
}

impl ProcessWalk<'_, '_> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Walk { exporter, context, .. } = self.file;
        let whole = match &event.what {
            What::Memory(change) => exporter.memory(context, event, change).map(|()| None)?,
            What::Device(work) if Timed::of(event).is_none() => exporter.untimed(context, work).map(|()| None)?,
            What::Device(_) => None,
            What::Call(_) | What::Range(_) => self.open.join(event),
        };
        let mut slice = whole.map(|whole| self.place(whole)).transpose()?;
        let (track, first_flow) = (slice.as_ref().map_or(0, |slice| slice.track.index), self.file.flows + 1);
        let cause = |call: &Call| {
            self.file.flows += self.fanout.count(call.correlation);
            let kernel = if let Op::Launch(kernel) = call.op { kernel.name } else { NameId::NONE };
            Cause { track, begin: event.begin, kernel, first_flow }
        };
        let mut ready = Vec::new();
        self.join.add(event, cause, |timed, cause| ready.push((timed, cause)));
        if let Some(slice) = &mut slice {
            slice.flows = first_flow..self.file.flows + 1;
            self.give(slice)?;
        }
        ready.into_iter().try_for_each(|(timed, cause)| self.work(timed, cause))
    }

    fn work(&mut self, Timed { begin, end, mut work }: Timed, cause: Option<Cause>) -> io::Result<()> {
        // A timed event knows only that some kernel ran.
        if let (Work::Kernel(kernel @ Kernel { name: NameId::NONE, .. }), Some(cause)) = (&mut work.work, cause) {
            kernel.name = cause.kernel;
        }
        let flow = cause.map(|cause| cause.first_flow + self.fanout.take(work.correlation));
        let slice = self.place(Event { thread: Thread(0), begin, end, what: What::Device(work) })?;
        self.give(&Slice { cause, flows: flow.map_or(0..0, |flow| flow..flow + 1), ..slice })
    }

    fn place(&mut self, event: Event) -> io::Result<Slice> {
        let owner = match event.what {
            What::Device(work) => Owner::Stream(work.device, work.stream),
            _ => Owner::Thread(event.thread),
        };
        let lane = if is_moment(&event) { 0 } else { self.lanes.place(owner, event.begin, event.end) };
        let track = Track { index: *self.indices.entry((owner, lane)).or_insert(self.file.tracks), owner, lane };
        if track.index == self.file.tracks {
            self.file.tracks += 1;
            self.file.exporter.track(&mut self.file.context, track)?;
        }
        Ok(Slice { event, track, unfinished: false, flows: 0..0, cause: None })
    }

    fn give(&mut self, slice: &Slice) -> io::Result<()> {
        self.file.exporter.slice(&mut self.file.context, slice)
    }
}
