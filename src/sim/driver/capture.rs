//! Stream capture, and the rules on what may be called while it lasts.

use std::cell::Cell;

use crate::prelude::*;
use crate::work::Work;
use crate::{os, state};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

const NOT_CAPTURING: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;

pub struct Capture {
    pub id: u32,
    pub context: Handle,
    graph: Handle,
    /// False when the program brought the graph.
    owns_graph: bool,
    origin: Handle,
    mode: u32,
    thread: usize,
    invalid: bool,
}

/// A place in a capture: the nodes that the next one will depend on.
#[derive(Clone)]
pub struct Position {
    pub capture: u32,
    after: Vec<Handle>,
}

thread_local! {
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

impl Call {
    /// Invalidates the captures that a call offends, and fails with `error` if there is any.
    pub fn invalidate(&mut self, offended: impl Fn(&Capture) -> bool, error: Error) -> Result {
        let offended = self.captures.iter_mut().filter(|capture| offended(capture));
        let mut outcome = Ok(());
        offended.for_each(|capture| (capture.invalid, outcome) = (true, Err(error)));
        outcome
    }

    pub fn invalidate_capture_of(&mut self, stream: Handle, error: Error) -> Result {
        let id = self.streams[stream].capture.as_ref().map(|position| position.capture);
        self.invalidate(|capture| Some(capture.id) == id, error)
    }

    /// For calls that cannot be captured.
    pub fn refuse_in_capture(&mut self, stream: Handle) -> Result {
        self.invalidate_capture_of(stream, STREAM_CAPTURE_UNSUPPORTED)
    }

    pub fn refuse_context_in_capture(&mut self, context: Handle) -> Result {
        self.invalidate(|capture| capture.context == context, STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For the calls that NVIDIA terms potentially unsafe, which the capture modes govern.
    pub fn unsafe_during_capture(&mut self) -> Result {
        let (mode, thread) = (THREAD_MODE.get(), os::thread());
        let offended = |capture: &Capture| match capture.thread == thread {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        };
        self.invalidate(offended, STREAM_CAPTURE_UNSUPPORTED)
    }

    /// The captures that a stream would implicitly wait for: those of the blocking streams, if it is the legacy one.
    fn implicit_captures(&self, stream: Handle) -> Vec<u32> {
        let context = self.streams[stream].context;
        if self.captures.is_empty() || self.contexts[context].legacy != stream {
            return Vec::new();
        }
        let blocking = self.streams.iter().filter(|(_, other)| other.context == context && other.blocking);
        blocking.filter_map(|(_, other)| Some(other.capture.as_ref()?.capture)).collect()
    }

    /// Checks that a stream that is not capturing can be used.
    pub fn use_stream(&mut self, stream: Handle) -> Result {
        let implicit = self.implicit_captures(stream);
        self.invalidate(|capture| implicit.contains(&capture.id), STREAM_CAPTURE_IMPLICIT)
    }

    fn live_capture(&self, id: u32) -> Result<&Capture> {
        self.captures.iter().find(|capture| capture.id == id && !capture.invalid).ok_or(STREAM_CAPTURE_INVALIDATED)
    }

    fn capture_status(&self, stream: Handle) -> Result<u32> {
        require(self.implicit_captures(stream).is_empty(), STREAM_CAPTURE_IMPLICIT)?;
        let capture = self.streams[stream].capture.as_ref().map(|position| self.live_capture(position.capture));
        Ok(capture.map_or(NOT_CAPTURING, |live| live.map_or(INVALIDATED, |_| ACTIVE)))
    }

    /// Where a capturing stream stands. The call counts as captured.
    pub fn position(&mut self, stream: Handle) -> Result<Position> {
        let position = self.streams[stream].capture.clone().ok_or(ILLEGAL_STATE)?;
        self.note(|line| line.captured = true);
        self.live_capture(position.capture).map(|_| position)
    }

    pub fn capture(&mut self, stream: Handle, work: Work) -> Result {
        let Position { capture, after } = self.position(stream)?;
        let node = self.add_node(self.live_capture(capture)?.graph, &after, work)?;
        self.streams.get_mut(stream)?.capture = Some(Position { capture, after: vec![node] });
        Ok(())
    }

    /// Makes a stream wait for a captured event, which draws it into that capture.
    pub fn join(&mut self, stream: Handle, mut event: Position) -> Result {
        valid(self.captures.iter().any(|capture| capture.id == event.capture))?;
        self.live_capture(event.capture)?;
        if self.contexts[self.streams[stream].context].legacy == stream {
            return self.invalidate(|capture| capture.id == event.capture, STREAM_CAPTURE_IMPLICIT);
        }
        if let Some(own) = self.streams[stream].capture.clone() {
            let both = [own.capture, event.capture];
            self.invalidate(|capture| both[0] != both[1] && both.contains(&capture.id), STREAM_CAPTURE_MERGE)?;
            event.after.retain(|node| !own.after.contains(node));
            event.after.splice(..0, own.after);
        }
        self.note(|line| line.captured = true);
        self.streams[stream].capture = Some(event);
        Ok(())
    }

    fn begin_capture(&mut self, stream: Handle, mode: u32, graph: Option<Handle>, after: &[Handle]) -> Result {
        let stream = self.stream(stream)?;
        let context = self.streams[stream].context;
        valid(mode <= RELAXED)?;
        require(self.contexts[context].legacy != stream, STREAM_CAPTURE_UNSUPPORTED)?;
        require(self.streams[stream].capture.is_none(), ILLEGAL_STATE)?;
        let (owns_graph, graph) = (graph.is_none(), graph.unwrap_or_else(|| self.add_graph()));
        let (id, thread) = (state::next(&mut self.ids.capture), os::thread());
        self.captures.push(Capture { id, context, graph, owns_graph, origin: stream, mode, thread, invalid: false });
        self.streams.get_mut(stream)?.capture = Some(Position { capture: id, after: after.to_vec() });
        Ok(())
    }

    /// Takes every stream out of a capture. Gives the graph, or why there is none.
    fn finish_capture(&mut self, index: usize) -> Result<Handle> {
        let capture = self.captures.remove(index);
        let (mut joined, mut all) = (Vec::new(), Vec::new());
        for stream in self.streams.find_all(|stream| stream.capture.as_ref().is_some_and(|at| at.capture == capture.id))
        {
            let after = self.streams[stream].capture.take().map_or(Vec::new(), |position| position.after);
            if stream == capture.origin { &mut joined } else { &mut all }.extend(after);
        }
        let joined = self.with_ancestors(joined);
        let outcome = require(!capture.invalid, STREAM_CAPTURE_INVALIDATED)
            .and(require(all.iter().all(|node| joined.contains(node)), STREAM_CAPTURE_UNJOINED));
        if outcome.is_err() && capture.owns_graph {
            self.destroy_graph(capture.graph);
        }
        outcome.map(|()| capture.graph)
    }

    /// For a stream that is being destroyed.
    pub fn abandon_capture(&mut self, stream: Handle) {
        if let Some(index) = self.captures.iter().position(|capture| capture.origin == stream) {
            self.captures[index].invalid = true;
            let _ = self.finish_capture(index);
        }
    }
}

api! { c;
    10000 fn cuStreamBeginCapture | cuStreamBeginCapture_ptsz (stream: Handle) {
        c.begin_capture(stream, GLOBAL, None, &[])
    }
    10010 fn cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz (stream: Handle, mode: u32) {
        c.begin_capture(stream, mode, None, &[])
    }
    12030 fn cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz (
        stream: Handle, graph: Handle, after: In<Handle>, _edges: usize, count: usize, mode: u32,
    ) {
        c.check_nodes(graph, after.slice(count)?)?;
        c.begin_capture(stream, mode, Some(graph), after.slice(count)?)
    }
    10000 fn cuStreamEndCapture | cuStreamEndCapture_ptsz (stream: Handle, out: Out<Handle>) {
        let stream = c.stream(stream)?;
        out.offer(0);
        require(c.streams[stream].capture.is_some(), ILLEGAL_STATE)?;
        let Some(index) = c.captures.iter().position(|capture| capture.origin == stream) else {
            return c.invalidate_capture_of(stream, STREAM_CAPTURE_UNMATCHED);
        };
        let capture = &mut c.captures[index];
        let wrong_thread = capture.mode != RELAXED && capture.thread != os::thread();
        capture.invalid |= wrong_thread;
        let graph = c.finish_capture(index);
        require(!wrong_thread, STREAM_CAPTURE_WRONG_THREAD)?;
        out.offer(graph?);
        Ok(())
    }
    10010 fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) {
        valid(mode.get()? <= RELAXED)?;
        mode.set(THREAD_MODE.replace(mode.get()?))
    }
    10000 fn cuStreamIsCapturing | cuStreamIsCapturing_ptsz (stream: Handle, out: Out<u32>) {
        c.stream(stream).and_then(|stream| out.set(c.capture_status(stream)?))
    }
    10010 fn cuStreamGetCaptureInfo | cuStreamGetCaptureInfo_ptsz (stream: Handle, status: Out<u32>, id: Out<u64>) {
        Call::cuStreamGetCaptureInfo_v2(c, stream, status, id, Out::null(), Out::null(), Out::null())
    }
    11030 fn cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2_ptsz (
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, after: Out<*const Handle>,
        count: Out<usize>,
    ) {
        let stream = c.stream(stream)?;
        status.set(c.capture_status(stream)?)?;
        if let Some(position) = &c.streams[stream].capture && let Ok(capture) = c.live_capture(position.capture) {
            id.offer(capture.id.into());
            graph.offer(capture.graph);
            after.offer(position.after.as_ptr());
            count.offer(position.after.len());
        }
        Ok(())
    }
    12030 fn cuStreamGetCaptureInfo_v3 | cuStreamGetCaptureInfo_v3_ptsz (
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, after: Out<*const Handle>,
        edges: Out<*const u64>, count: Out<usize>,
    ) {
        static PLAIN_EDGES: [u64; 4096] = [0; 4096];
        edges.offer(PLAIN_EDGES.as_ptr());
        Call::cuStreamGetCaptureInfo_v2(c, stream, status, id, graph, after, count)
    }
    11030 fn cuStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies_ptsz (
        stream: Handle, nodes: In<Handle>, count: usize, replace: u32,
    ) {
        let stream = c.stream(stream)?;
        let (mut position, nodes) = (c.position(stream)?, nodes.slice(count)?);
        valid(replace <= 1)?;
        c.check_nodes(c.live_capture(position.capture)?.graph, nodes)?;
        position.after.retain(|node| replace == 0 && !nodes.contains(node));
        position.after.extend(nodes);
        c.streams[stream].capture = Some(position);
        Ok(())
    }
    12030 fn cuStreamUpdateCaptureDependencies_v2 | cuStreamUpdateCaptureDependencies_v2_ptsz (
        stream: Handle, nodes: In<Handle>, _edges: usize, count: usize, replace: u32,
    ) {
        Call::cuStreamUpdateCaptureDependencies(c, stream, nodes, count, replace)
    }
}
