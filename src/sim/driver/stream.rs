//! Streams: the legacy one, the per-thread ones and those that the program makes.

use std::collections::VecDeque;

use crate::capture::Position;
use crate::observer::{Change, Notice, WaitKind};
use crate::prelude::*;
use crate::work::Point;
use crate::{os, state};

pub const LEGACY: Handle = 1;
pub const PER_THREAD: Handle = 2;
pub const GREATEST_PRIORITY: i32 = -5;
const NON_BLOCKING: u32 = 1;

#[derive(Default, PartialEq)]
pub enum Kind {
    #[default]
    Default,
    Created,
}

#[derive(Default)]
pub struct Stream {
    pub id: u32,
    pub context: Handle,
    pub kind: Kind,
    /// Whether it and the legacy stream wait for each other.
    pub blocking: bool,
    priority: i32,
    pub done: Point,
    /// When each of the latest operations ends.
    pub queue: VecDeque<Point>,
    pub capture: Option<Position>,
}

impl Call {
    pub fn add_stream(&mut self, context: Handle, blocking: bool, priority: i32) -> Handle {
        let id = state::next(&mut self.ids.stream);
        self.streams.insert(Stream { id, context, blocking, priority, ..Stream::default() })
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        let context = self.streams.get(stream)?.context;
        self.notify(Notice { change: Change::StreamDestroying, context, stream, ..Notice::default() });
        self.abandon_capture(stream);
        self.streams.remove(stream).map(drop)
    }

    /// Resolves a stream argument to its entry in the table, and logs it.
    pub fn stream(&mut self, given: Handle) -> Result<Handle> {
        let named = match given {
            0 if self.per_thread => PER_THREAD,
            0 => LEGACY,
            other => other,
        };
        self.note(|line| line.value("stream", if named == LEGACY { 0 } else { named }));
        let stream = match named {
            LEGACY => self.contexts[self.context()?].legacy,
            PER_THREAD => self.per_thread_stream()?,
            handle => handle,
        };
        let device = self.usable(self.streams.get(stream)?.context)?.device;
        self.note(|line| line.value("device", device));
        Ok(stream)
    }

    fn per_thread_stream(&mut self) -> Result<Handle> {
        let (context, thread) = (self.context()?, os::thread());
        if let Some((_, stream)) = self.contexts[context].per_thread.iter().find(|(owner, _)| *owner == thread) {
            return Ok(*stream);
        }
        let stream = self.add_stream(context, true, 0);
        self.contexts[context].per_thread.push((thread, stream));
        Ok(stream)
    }

    pub fn device_of(&self, stream: Handle) -> usize {
        self.contexts[self.streams[stream].context].device
    }

    /// Waits for a stream, or with `poll` fails if that would block.
    fn settle(&mut self, given: Handle, poll: bool) -> Result {
        let stream = self.stream(given)?;
        self.refuse_in_capture(stream)?;
        self.use_stream(stream)?;
        self.unsafe_during_capture()?;
        let (point, context) = (self.tail(stream), self.streams[stream].context);
        require(!poll || self.reached(point), NOT_READY)?;
        self.block(point, stream, WaitKind::Stream, 0);
        self.notify(Notice { change: Change::StreamSynchronized, context, stream, ..Notice::default() });
        Ok(())
    }
}

api! { c;
    2000 fn cuStreamCreate(out: Out<Handle>, flags: u32) {
        Call::cuStreamCreateWithPriority(c, out, flags, 0)
    }
    5050 fn cuStreamCreateWithPriority(out: Out<Handle>, flags: u32, priority: i32) {
        let context = c.context()?;
        valid(flags <= NON_BLOCKING && !out.is_null())?;
        let stream = c.add_stream(context, flags != NON_BLOCKING, priority.clamp(GREATEST_PRIORITY, 0));
        c.streams[stream].kind = Kind::Created;
        c.note(|line| line.value("stream", stream));
        c.notify(Notice { change: Change::StreamCreated, context, stream, ..Notice::default() });
        out.set(stream)
    }
    4000 fn cuStreamDestroy_v2(stream: Handle) {
        c.note(|line| line.value("stream", stream));
        require(c.streams.get(stream)?.kind == Kind::Created, INVALID_HANDLE)?;
        c.destroy_stream(stream)
    }
    2000 fn cuStreamDestroy(stream: Handle) {
        Call::cuStreamDestroy_v2(c, stream)
    }
    2000 fn cuStreamSynchronize | cuStreamSynchronize_ptsz (stream: Handle) as wait {
        c.settle(stream, false)
    }
    2000 fn cuStreamQuery | cuStreamQuery_ptsz (stream: Handle) {
        c.settle(stream, true)
    }
    9020 fn cuStreamGetCtx | cuStreamGetCtx_ptsz (stream: Handle, out: Out<Handle>) {
        c.stream(stream).and_then(|stream| out.set(c.streams[stream].context))
    }
    12050 fn cuStreamGetCtx_v2 | cuStreamGetCtx_v2_ptsz (stream: Handle, out: Out<Handle>, green: Out<Handle>) {
        green.offer(0);
        Call::cuStreamGetCtx(c, stream, out)
    }
    12040 fn cuStreamGetGreenCtx(stream: Handle, out: Out<Handle>) {
        c.stream(stream).and_then(|_| out.set(0))
    }
    12080 fn cuStreamGetDevice | cuStreamGetDevice_ptsz (stream: Handle, out: Out<i32>) {
        c.stream(stream).and_then(|stream| out.set(c.device_of(stream) as i32))
    }
    5050 fn cuStreamGetFlags | cuStreamGetFlags_ptsz (stream: Handle, out: Out<u32>) {
        c.stream(stream).and_then(|stream| out.set(if c.streams[stream].blocking { 0 } else { NON_BLOCKING }))
    }
    5050 fn cuStreamGetPriority | cuStreamGetPriority_ptsz (stream: Handle, out: Out<i32>) {
        c.stream(stream).and_then(|stream| out.set(c.streams[stream].priority))
    }
    12000 fn cuStreamGetId | cuStreamGetId_ptsz (stream: Handle, out: Out<u64>) {
        c.stream(stream).and_then(|stream| out.set(c.streams[stream].id.into()))
    }
}
