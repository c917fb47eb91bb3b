//! The activity API: what is switched on, and the exports that control it and read its buffers.

use std::collections::BTreeMap;

use crate::buffers::{self, Complete, Flush, Request};
use crate::callbacks::{self, DRIVER_API, RUNTIME_API};
use crate::pointers::{In, Out};
use crate::status::*;
use crate::{os, records, state};

const FLUSH_FORCED: u32 = 1;
const ZEROED_BUFFERS: u32 = 5;
const PINNED_BUFFERS: u32 = 8;
const BUFFER_PER_THREAD: u32 = 9;
const LAST_ATTRIBUTE: u32 = 10;

#[derive(Default)]
pub struct Activity {
    /// One bit for each kind.
    kinds: u64,
    /// Driver calls that are switched on or off apart from their kind.
    calls: BTreeMap<u32, bool>,
    attributes: BTreeMap<u32, usize>,
    pub system_thread_ids: bool,
}

impl Activity {
    pub fn is_on(&self, kind: u32) -> bool {
        self.kinds >> kind & 1 != 0
    }

    pub fn traces_call(&self, id: u32) -> bool {
        id != 0 && self.calls.get(&id).copied().unwrap_or(self.is_on(records::DRIVER))
    }

    fn attribute(&self, attribute: u32) -> usize {
        let default = match attribute {
            0 | 1 => 3_200_000,
            2 | 4 => 250,
            BUFFER_PER_THREAD => state::is_13().into(),
            _ => 0,
        };
        self.attributes.get(&attribute).copied().unwrap_or(default)
    }

    pub fn buffer_per_thread(&self) -> bool {
        self.attribute(BUFFER_PER_THREAD) != 0
    }
}

/// Kinds for which the simulator makes no records can be switched on too, and give none.
fn switch(kind: u32, on: bool) -> Result {
    require((1..if state::is_13() { 60 } else { 55 }).contains(&kind), INVALID_KIND)?;
    let activity = &mut state::lock().activity;
    let kinds = activity.kinds & !(1 << kind) | u64::from(on) << kind;
    let both_kernels = 1 << records::KERNEL | 1 << records::CONCURRENT_KERNEL;
    require(kinds & both_kernels != both_kernels, NOT_COMPATIBLE)?;
    activity.kinds = kinds;
    if kind == records::DRIVER {
        activity.calls.clear();
    }
    Ok(())
}

fn flush(flags: u32) -> Result {
    require(state::lock().buffers.client.is_some(), INVALID_OPERATION)?;
    buffers::flush(if flags & FLUSH_FORCED != 0 { Flush::Forced } else { Flush::Default });
    Ok(())
}

/// Whether an attribute is one byte rather than a `size_t`, once the caller's room for it is checked.
fn is_byte(attribute: u32, room: Out<usize>) -> Result<bool> {
    let is_byte = [ZEROED_BUFFERS, PINNED_BUFFERS, BUFFER_PER_THREAD].contains(&attribute);
    let size = if is_byte { 1 } else { size_of::<usize>() };
    valid(attribute <= LAST_ATTRIBUTE).and(require(room.get()? >= size, PARAMETER_SIZE_NOT_SUFFICIENT))?;
    room.set(size).map(|()| is_byte)
}

fn external_stack<T>(kind: u32, body: impl FnOnce(&mut Vec<u64>) -> T) -> Result<T> {
    valid((1..=5).contains(&kind))?;
    Ok(body(state::lock().external_ids.entry((os::thread(), kind)).or_default()))
}

api! { logged;
    fn cuptiActivityEnable(kind: u32) {
        switch(kind, true)
    }
    fn cuptiActivityDisable(kind: u32) {
        switch(kind, false)
    }
    fn cuptiActivityEnableDriverApi(id: u32, on: u8) {
        valid(callbacks::ids_of(DRIVER_API)?.contains(&id))?;
        state::lock().activity.calls.insert(id, on != 0);
        Ok(())
    }
    fn cuptiActivityEnableRuntimeApi(id: u32, _on: u8) {
        valid(callbacks::ids_of(RUNTIME_API)?.contains(&id))
    }
    fn cuptiActivityRegisterCallbacks(request: Option<Request>, complete: Option<Complete>) {
        state::lock().buffers.client = Some(request.zip(complete).ok_or(INVALID_PARAMETER)?);
        Ok(())
    }
    fn cuptiActivityFlushAll(flags: u32) {
        flush(flags)
    }
    fn cuptiActivityFlush(_context: u64, _stream: u32, flags: u32) {
        flush(flags)
    }
    fn cuptiActivityFlushPeriod(ms: u32) {
        state::lock().buffers.period_ms = ms;
        Ok(())
    }
    fn cuptiActivitySetAttribute(attribute: u32, room: Out<usize>, value: In<usize>) {
        let value = if is_byte(attribute, room)? { value.cast::<u8>().get()?.into() } else { value.get()? };
        state::lock().activity.attributes.insert(attribute, value);
        Ok(())
    }
    fn cuptiSetThreadIdType(kind: u32) {
        require(kind <= 1, NOT_SUPPORTED).map(|()| state::lock().activity.system_thread_ids = kind == 1)
    }
    fn cuptiActivityConfigureUnifiedMemoryCounter(counters: In<u8>, _count: u32) {
        valid(!counters.is_null()).and(Err(UM_PROFILING_NOT_SUPPORTED))
    }
    fn cuptiActivityEnableHWTrace(on: u8) {
        require(on == 0, NOT_SUPPORTED)
    }
    fn cuptiFinalize() {
        state::lock().activity = Activity::default();
        buffers::flush(Flush::Forced);
        let mut state = state::lock();
        (state.subscriber, state.clock, state.buffers.client) = (None, None, None);
        Ok(())
    }
}

api! { quiet;
    fn cuptiActivityGetAttribute(attribute: u32, room: Out<usize>, out: Out<usize>) {
        let value = state::lock().activity.attribute(attribute);
        if is_byte(attribute, room)? { out.cast().set(value as u8) } else { out.set(value) }
    }
    fn cuptiGetThreadIdType(out: Out<u32>) {
        out.set(state::lock().activity.system_thread_ids.into())
    }
    fn cuptiActivityGetNumDroppedRecords(_context: u64, _stream: u32, out: Out<usize>) {
        out.check()?.set(std::mem::take(&mut state::lock().buffers.dropped))
    }
    fn cuptiActivityGetNextRecord(buffer: In<u8>, length: usize, record: Out<usize>) {
        valid(!buffer.is_null())?;
        let bytes = buffer.slice(length)?;
        let size_at = |offset: usize| {
            let kind = bytes.get(offset..).and_then(<[u8]>::first_chunk).ok_or(MAX_LIMIT_REACHED)?;
            records::size_of_kind(u32::from_ne_bytes(*kind)).ok_or(INVALID_KIND)
        };
        let offset = match record.get()? {
            0 => 0,
            last => {
                let offset = last.wrapping_sub(bytes.as_ptr() as usize);
                size_at(offset)? + offset
            }
        };
        require(offset + size_at(offset)? <= length, MAX_LIMIT_REACHED)?;
        record.set(bytes.as_ptr() as usize + offset)
    }
    fn cuptiActivityPushExternalCorrelationId(kind: u32, id: u64) {
        external_stack(kind, |stack| stack.push(id))
    }
    fn cuptiActivityPopExternalCorrelationId(kind: u32, out: Out<u64>) {
        external_stack(kind, Vec::pop)?.map(|id| out.offer(id)).ok_or(QUEUE_EMPTY)
    }
}
