//! Questions about CUPTI itself, and the ids by which its records know the driver's objects.

use std::ffi::c_char;

use crate::observer::{Identity, Object};
use crate::pointers::Out;
use crate::state;
use crate::status::{self, *};

fn identify(object: Object, handle: u64, error: Error) -> Result<Identity> {
    let mut identity = Identity::default();
    require((state::driver().identify)(object, handle, &mut identity), error).map(|()| identity)
}

fn stream_id(context: u64, stream: u64, per_thread: bool, out: Out<u32>) -> Result {
    const PER_THREAD: u64 = 2;
    let stream = identify(Object::Stream, if stream == 0 && per_thread { PER_THREAD } else { stream }, INVALID_STREAM)?;
    require(context == 0 || context == stream.context, INVALID_STREAM)?;
    out.set(stream.id as u32)
}

fn describe(code: u32, out: Out<*const c_char>) -> Result {
    let name = status::name(code);
    out.set(name.unwrap_or(c"<unknown>").as_ptr()).and(valid(name.is_some()))
}

api! { quiet;
    fn cuptiGetVersion(out: Out<u32>) {
        out.set(if state::is_13() { 130_202 } else { 28 })
    }
    fn cuptiGetResultString(code: u32, out: Out<*const c_char>) {
        describe(code, out)
    }
    fn cuptiGetErrorMessage(code: u32, out: Out<*const c_char>) {
        describe(code, out)
    }
    fn cuptiGetDeviceId(context: u64, out: Out<u32>) {
        out.set(identify(Object::Context, context, INVALID_CONTEXT)?.device)
    }
    fn cuptiGetContextId(context: u64, out: Out<u32>) {
        require(context != 0, INVALID_CONTEXT)?;
        out.set(identify(Object::Context, context, INVALID_CONTEXT)?.id as u32)
    }
    fn cuptiGetStreamId(context: u64, stream: u64, out: Out<u32>) {
        stream_id(context, stream, false, out)
    }
    fn cuptiGetStreamIdEx(context: u64, stream: u64, per_thread: u8, out: Out<u32>) {
        stream_id(context, stream, per_thread != 0, out)
    }
    fn cuptiGetGraphId(graph: u64, out: Out<u32>) {
        // XLA passes executable graphs here too.
        let exec = |error| identify(Object::GraphExec, graph, error);
        out.set(identify(Object::Graph, graph, INVALID_PARAMETER).or_else(exec)?.id as u32)
    }
    fn cuptiGetGraphExecId(exec: u64, out: Out<u32>) {
        out.set(identify(Object::GraphExec, exec, INVALID_PARAMETER)?.id as u32)
    }
    fn cuptiGetGraphNodeId(node: u64, out: Out<u64>) {
        out.set(identify(Object::GraphNode, node, INVALID_PARAMETER)?.id)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetLastError() -> u32 {
    LAST_ERROR.replace(0)
}
