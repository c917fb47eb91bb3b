//! Contexts, primary and explicit, and each thread's stack of current ones.

use std::cell::Cell;

use crate::observer::{Change, Notice, WaitKind};
use crate::prelude::*;
use crate::state::{self, State};
use crate::work::Point;
use crate::{device, stream};

#[derive(Default)]
pub struct Context {
    pub id: u32,
    pub device: usize,
    flags: u32,
    /// False for a primary context that was reset or released: it keeps its handle, as on a real driver.
    active: bool,
    /// The users that `cuCtxAttach` has added to its creator.
    attached: u32,
    pub legacy: Handle,
    /// The default stream of each thread that has used its own.
    pub per_thread: Vec<(usize, Handle)>,
    /// The end of all work, and of the work on the legacy and blocking streams.
    pub done: Point,
    pub blocking_done: Point,
    pub peers: Vec<Handle>,
    /// An injected error that every later call repeats.
    pub fault: Option<Error>,
    limits: [u64; 7],
}

const STACK_DEPTH: usize = 64;
const FLAGS: u32 = 0xff;

// Nothing here has a destructor, so calls from `atexit` and from thread teardown work.
thread_local! {
    static STACK: [Cell<Handle>; STACK_DEPTH] = const { [const { Cell::new(0) }; STACK_DEPTH] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The calling thread's context, or 0.
pub fn current() -> Handle {
    DEPTH.get().checked_sub(1).map_or(0, |top| STACK.with(|stack| stack[top].get()))
}

fn push(context: Handle) -> Result {
    STACK.with(|stack| stack.get(DEPTH.get()).map(|slot| slot.set(context))).ok_or(OUT_OF_MEMORY)?;
    DEPTH.set(DEPTH.get() + 1);
    Ok(())
}

fn pop() {
    DEPTH.set(DEPTH.get().saturating_sub(1));
}

impl State {
    /// The current context, if it can be used.
    pub fn context(&self) -> Result<Handle> {
        require(current() != 0, INVALID_CONTEXT)?;
        self.usable(current()).map(|_| current())
    }

    pub fn usable(&self, context: Handle) -> Result<&Context> {
        let found = self.contexts.get(context).ok().filter(|found| found.active).ok_or(CONTEXT_IS_DESTROYED)?;
        found.fault.map_or(Ok(found), Err)
    }

    /// A context given as an argument, where null means the current one.
    pub fn context_or_current(&self, context: Handle) -> Result<Handle> {
        if context == 0 {
            return self.context();
        }
        self.contexts.get(context)?;
        self.usable(context).map(|_| context)
    }

    pub fn current_device(&self) -> Result<usize> {
        Ok(self.contexts[self.context()?].device)
    }
}

impl Call {
    fn activate(&mut self, context: Handle, device: usize, flags: u32) {
        let id = state::next(&mut self.ids.context);
        let legacy = self.add_stream(context, true, 0);
        let limits = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];
        self.contexts[context] = Context { id, device, flags, legacy, limits, active: true, ..Context::default() };
        self.notify(Notice { change: Change::ContextCreated, context, ..Notice::default() });
    }

    /// Frees all that a context owns. Pools, virtual memory and graphs belong to no context.
    fn deactivate(&mut self, context: Handle) {
        if !self.contexts[context].active {
            return;
        }
        self.notify(Notice { change: Change::ContextDestroying, context, ..Notice::default() });
        for module in self.modules.find_all(|module| module.context == context) {
            let _ = self.unload(module);
        }
        for stream in self.streams.find_all(|stream| stream.context == context && stream.kind == stream::Kind::Created)
        {
            let _ = self.destroy_stream(stream);
        }
        self.streams.remove_all(|stream| stream.context == context);
        self.captures.retain(|capture| capture.context != context);
        self.events.remove_all(|event| event.context == context);
        self.arrays.remove_all(|array| array.context == context);
        self.mipmaps.remove_all(|mipmap| mipmap.context == context);
        self.memory.remove_context(context);
        if let Ok(found) = self.contexts.get_mut(context) {
            found.active = false;
        }
    }

    fn synchronize(&mut self, context: Handle) -> Result {
        self.refuse_context_in_capture(context)?;
        let Context { done, legacy, device, .. } = self.contexts[context];
        self.note(|line| line.value("device", device));
        self.block(done, legacy, WaitKind::Context, 0);
        self.notify(Notice { change: Change::ContextSynchronized, context, ..Notice::default() });
        Ok(())
    }
}

api! { c;
    3020 fn cuCtxCreate_v2(out: Out<Handle>, flags: u32, device: i32) {
        let device = device::ordinal(device)?;
        valid(flags <= FLAGS && !out.is_null())?;
        let context = c.contexts.insert(Context::default());
        push(context)?;
        c.activate(context, device, flags);
        out.set(context)
    }
    11040 fn cuCtxCreate_v3(out: Out<Handle>, _affinity: usize, count: i32, flags: u32, device: i32) {
        require(count == 0, NOT_SUPPORTED)?;
        Call::cuCtxCreate_v2(c, out, flags, device)
    }
    12050 fn cuCtxCreate_v4(out: Out<Handle>, _parameters: usize, flags: u32, device: i32) {
        Call::cuCtxCreate_v2(c, out, flags, device)
    }
    4000 fn cuCtxDestroy_v2(context: Handle) {
        valid(context != 0)?;
        require(c.devices[c.contexts.get(context)?.device].primary != context, INVALID_CONTEXT)?;
        c.deactivate(context);
        if current() == context {
            pop();
        }
        c.contexts.remove(context).map(drop)
    }
    2000 fn cuCtxDestroy(context: Handle) {
        Call::cuCtxDestroy_v2(c, context)
    }
    2000 fn cuCtxAttach(out: Out<Handle>, flags: u32) {
        valid(flags == 0)?;
        let context = c.context()?;
        out.set(context)?;
        c.contexts[context].attached += 1;
        Ok(())
    }
    2000 fn cuCtxDetach(context: Handle) {
        require(context != 0 && context == current(), INVALID_CONTEXT)?;
        let found = c.contexts.get_mut(context)?;
        let Some(left) = found.attached.checked_sub(1) else { return Call::cuCtxDestroy_v2(c, context) };
        found.attached = left;
        Ok(())
    }
    7000 fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) {
        let device = device::ordinal(device)?;
        out.check()?;
        if c.devices[device].primary == 0 {
            c.devices[device].primary = c.contexts.insert(Context::default());
        }
        c.devices[device].primary_users += 1;
        let device::Device { primary, primary_flags, .. } = c.devices[device];
        if !c.contexts[primary].active {
            c.activate(primary, device, primary_flags);
        }
        out.set(primary)
    }
    11000 fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let found = &mut c.devices[device::ordinal(device)?];
        found.primary_users = found.primary_users.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if found.primary_users == 0 { Call::cuDevicePrimaryCtxReset_v2(c, device) } else { Ok(()) }
    }
    7000 fn cuDevicePrimaryCtxRelease(device: i32) {
        Call::cuDevicePrimaryCtxRelease_v2(c, device)
    }
    11000 fn cuDevicePrimaryCtxReset_v2(device: i32) {
        let primary = c.devices[device::ordinal(device)?].primary;
        if primary != 0 {
            c.deactivate(primary);
        }
        Ok(())
    }
    7000 fn cuDevicePrimaryCtxReset(device: i32) {
        Call::cuDevicePrimaryCtxReset_v2(c, device)
    }
    11000 fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) {
        valid(flags <= FLAGS)?;
        c.devices[device::ordinal(device)?].primary_flags = flags;
        Ok(())
    }
    7000 fn cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) {
        Call::cuDevicePrimaryCtxSetFlags_v2(c, device, flags)
    }
    7000 fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let device = &c.devices[device::ordinal(device)?];
        flags.set(device.primary_flags)?;
        active.set(c.contexts.get(device.primary).is_ok_and(|context| context.active).into())
    }
    4000 fn cuCtxPushCurrent_v2(context: Handle) {
        c.contexts.get(context).and_then(|_| push(context))
    }
    4000 fn cuCtxPopCurrent_v2(out: Out<Handle>) {
        require(current() != 0, INVALID_CONTEXT)?;
        out.offer(current());
        pop();
        Ok(())
    }
    4000 fn cuCtxSetCurrent(context: Handle) {
        require(context == 0 || c.contexts.get(context).is_ok(), INVALID_CONTEXT)?;
        pop();
        if context == 0 { Ok(()) } else { push(context) }
    }
    4000 fn cuCtxGetCurrent(out: Out<Handle>) {
        out.set(current())
    }
    2000 fn cuCtxGetDevice(out: Out<i32>) {
        Call::cuCtxGetDevice_v2(c, out, 0)
    }
    13000 fn cuCtxGetDevice_v2(out: Out<i32>, context: Handle) {
        out.set(c.contexts.get(if context == 0 { current() } else { context })?.device as i32)
    }
    12000 fn cuCtxGetId(context: Handle, out: Out<u64>) {
        out.set(c.contexts[c.context_or_current(context)?].id.into())
    }
    7000 fn cuCtxGetFlags(out: Out<u32>) {
        out.set(c.contexts[c.context()?].flags)
    }
    3020 fn cuCtxGetApiVersion(context: Handle, out: Out<u32>) {
        c.context_or_current(context).and_then(|_| out.set(3020))
    }
    3010 fn cuCtxGetLimit(out: Out<u64>, limit: u32) {
        out.set(*c.contexts[c.context()?].limits.get(limit as usize).ok_or(UNSUPPORTED_LIMIT)?)
    }
    3010 fn cuCtxSetLimit(limit: u32, value: u64) {
        let context = c.context()?;
        *c.contexts[context].limits.get_mut(limit as usize).ok_or(UNSUPPORTED_LIMIT)? = value;
        Ok(())
    }
    5050 fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        c.context()?;
        least.offer(0);
        greatest.offer(stream::GREATEST_PRIORITY);
        Ok(())
    }
    2000 fn cuCtxSynchronize() as wait {
        Call::cuCtxSynchronize_v2(c, 0)
    }
    13000 fn cuCtxSynchronize_v2(context: Handle) as wait {
        c.context_or_current(context).and_then(|context| c.synchronize(context))
    }
    4000 fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) {
        let context = c.context()?;
        valid(flags == 0)?;
        require(c.contexts.get(peer)?.device != c.contexts[context].device, INVALID_DEVICE)?;
        require(!c.contexts[context].peers.contains(&peer), PEER_ACCESS_ALREADY_ENABLED)?;
        c.contexts[context].peers.push(peer);
        Ok(())
    }
    4000 fn cuCtxDisablePeerAccess(peer: Handle) {
        let context = c.context()?;
        c.contexts[context].peers.extract_if(.., |known| *known == peer).next().map(drop).ok_or(PEER_ACCESS_NOT_ENABLED)
    }
}
