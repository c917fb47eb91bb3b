//! Events: marks in a stream's work, to wait for and to time.

use crate::capture::Position;
use crate::observer::{Detail, WaitKind};
use crate::prelude::*;
use crate::state;
use crate::work::{Origin, Point, Work};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// In a capture, makes a record or a wait a node of the graph rather than an edge.
const EXTERNAL: u32 = 1;

pub enum Mark {
    Never,
    At(Point),
    Captured(Position),
}

pub struct Event {
    id: u32,
    pub context: Handle,
    timed: bool,
    pub mark: Mark,
}

impl Event {
    pub fn point(&self) -> Point {
        if let Mark::At(point) = self.mark { point } else { Point::default() }
    }
}

impl Call {
    /// Where an event stands, for a call that asks from the host.
    fn observe(&mut self, event: Handle) -> Result<Point> {
        self.usable(self.events.get(event)?.context)?;
        if let Mark::Captured(Position { capture, .. }) = self.events[event].mark {
            return Err(self.invalidate(|found| found.id == capture, CAPTURED_EVENT).err().unwrap_or(INVALID_VALUE));
        }
        Ok(self.events[event].point())
    }

    fn settle_event(&mut self, event: Handle, poll: bool) -> Result {
        self.note(|line| line.value("event", event));
        let point = self.observe(event)?;
        self.unsafe_during_capture()?;
        require(!poll || self.reached(point), NOT_READY)?;
        let Event { id, context, .. } = self.events[event];
        self.block(point, self.contexts[context].legacy, WaitKind::Event, id);
        Ok(())
    }
}

api! { c;
    2000 fn cuEventCreate(out: Out<Handle>, flags: u32) {
        let context = c.context()?;
        valid(flags < 8 && (flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0) && !out.is_null())?;
        let (id, timed) = (state::next(&mut c.ids.event), flags & DISABLE_TIMING == 0);
        let event = c.events.insert(Event { id, context, timed, mark: Mark::Never });
        c.note(|line| line.value("event", event));
        c.note(|line| line.value("timed", timed));
        out.set(event)
    }
    4000 fn cuEventDestroy_v2(event: Handle) {
        c.note(|line| line.value("event", event));
        c.events.remove(event).map(drop)
    }
    2000 fn cuEventRecord | cuEventRecord_ptsz (event: Handle, stream: Handle) {
        Call::cuEventRecordWithFlags(c, event, stream, 0)
    }
    11010 fn cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz (event: Handle, stream: Handle, flags: u32) {
        let stream = c.stream(stream)?;
        valid(flags <= EXTERNAL)?;
        require(c.events.get(event)?.context == c.streams[stream].context, INVALID_HANDLE)?;
        match (c.streams[stream].capture.is_some(), flags) {
            (false, EXTERNAL) => Err(ILLEGAL_STATE),
            (true, 0) => {
                c.note(|line| line.value("event", event));
                c.events[event].mark = Mark::Captured(c.position(stream)?);
                Ok(())
            }
            _ => c.submit(stream, Work::RecordEvent(event)),
        }
    }
    3020 fn cuStreamWaitEvent | cuStreamWaitEvent_ptsz (stream: Handle, event: Handle, flags: u32) {
        let stream = c.stream(stream)?;
        valid(flags <= EXTERNAL)?;
        let Event { id, mark, .. } = c.events.get(event)?;
        let kind = Detail::Wait { kind: WaitKind::StreamForEvent, event_id: *id };
        match (mark, c.streams[stream].capture.is_some(), flags) {
            (_, true, EXTERNAL) => c.submit(stream, Work::WaitEvent(event)),
            (_, false, EXTERNAL) => Err(ILLEGAL_STATE),
            (Mark::Captured(position), ..) => c.join(stream, position.clone()),
            (Mark::Never, true, _) => c.position(stream).map(drop),
            (Mark::At(_), true, _) => c.invalidate_capture_of(stream, STREAM_CAPTURE_ISOLATION),
            (_, false, _) => {
                c.announce(stream, kind, (state::now(), state::now()), Origin::default());
                c.submit(stream, Work::WaitEvent(event))
            }
        }
    }
    2000 fn cuEventQuery(event: Handle) {
        c.settle_event(event, true)
    }
    2000 fn cuEventSynchronize(event: Handle) as wait {
        c.settle_event(event, false)
    }
    2000 fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) {
        out.check()?;
        let points = [c.observe(start)?, c.observe(end)?];
        let (start, end) = (&c.events[start], &c.events[end]);
        let is_timed = |event: &Event| event.timed && matches!(event.mark, Mark::At(_));
        require(is_timed(start) && is_timed(end) && start.context == end.context, INVALID_HANDLE)?;
        require(points.iter().all(|point| c.reached(*point)), NOT_READY)?;
        let [from, to] = points.map(|point| c.device_clock(c.contexts[start.context].device, point.known()) as i64);
        out.set(((to - from) as f64 / 1e6) as f32)
    }
    12080 fn cuEventElapsedTime_v2(out: Out<f32>, start: Handle, end: Handle) {
        Call::cuEventElapsedTime(c, out, start, end)
    }
}
