//! Memory recorders: queues of allocation records that a consumer drains.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::arguments::{self, growable};
use super::events::{GputapHandle, GputapMemoryRecord};
use super::sources::{GputapSources, attach};
use super::status::*;
use crate::cuda::Attachment;
use crate::dispatch::ledger;
use crate::dispatch::queue::Queue;
use crate::event::{Device, MemoryChange, Nanos};

const DEFAULT_CAPACITY: usize = 1 << 16;

static ATTACHMENTS: Mutex<BTreeMap<GputapHandle, Attachment>> = Mutex::new(BTreeMap::new());

#[repr(C)]
pub struct GputapMemoryRecorderOptions {
    pub struct_size: usize,
    /// How many records can wait. When that many do, new ones are dropped and counted. 0 means 65,536.
    pub capacity: usize,
    pub sources: GputapSources,
    pub reserved: u32,
}
growable!(GputapMemoryRecorderOptions, capacity);

/// Makes a memory recorder, switched off. `options` may be null. Each recorder has a queue of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapCreateMemoryRecorder(
    options: *const GputapMemoryRecorderOptions,
    recorder: *mut GputapHandle,
) -> GputapStatus {
    boundary!(gputapCreateMemoryRecorder(options, recorder), {
        // SAFETY: the caller passes null or its struct, and a place for the handle.
        let (options, recorder) =
            unsafe { (arguments::read_or_default(options)?, arguments::out(recorder, "recorder")?) };
        let (attachment, handle) = (attach(options.sources, false)?, crate::listener::new_handle());
        let queue = Queue::new(if options.capacity == 0 { DEFAULT_CAPACITY } else { options.capacity });
        ATTACHMENTS.lock().insert(handle, attachment);
        ledger::with_queues(|queues| queues.insert(handle, queue));
        recorder.write(handle);
        Ok(())
    })
}

/// Switches the recorder on or off. Totals are followed either way, and records that wait can still be taken.
#[unsafe(no_mangle)]
pub extern "C" fn gputapSetMemoryRecorderEnabled(recorder: GputapHandle, enabled: bool) -> GputapStatus {
    boundary!(gputapSetMemoryRecorderEnabled(recorder, enabled), {
        with_queue(recorder, |queue| queue.enabled = enabled)
    })
}

/// Takes the oldest record, or returns `GPUTAP_EMPTY`. Set `record->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapPopMemoryRecord(
    recorder: GputapHandle,
    record: *mut GputapMemoryRecord,
) -> GputapStatus {
    boundary!(gputapPopMemoryRecord(recorder, record), {
        let oldest = || {
            let (at, change) =
                with_queue(recorder, Queue::pop)?.ok_or(Error(GPUTAP_EMPTY, "no record waits".into()))?;
            Ok(memory_record(at, &change))
        };
        // SAFETY: the caller passes its struct.
        unsafe { arguments::fill(record, oldest) }
    })
}

/// Says whether no record waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapIsMemoryRecorderEmpty(recorder: GputapHandle, empty: *mut bool) -> GputapStatus {
    boundary!(gputapIsMemoryRecorderEmpty(recorder, empty), {
        // SAFETY: the caller passes a place for the answer.
        unsafe { arguments::out(empty, "empty") }?.write(with_queue(recorder, |queue| queue.is_empty())?);
        Ok(())
    })
}

/// Says how many records found the queue full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapGetDroppedMemoryRecords(recorder: GputapHandle, dropped: *mut u64) -> GputapStatus {
    boundary!(gputapGetDroppedMemoryRecords(recorder, dropped), {
        // SAFETY: the caller passes a place for the answer.
        unsafe { arguments::out(dropped, "dropped") }?.write(with_queue(recorder, |queue| queue.dropped)?);
        Ok(())
    })
}

/// Frees the recorder and the records that wait in it.
#[unsafe(no_mangle)]
pub extern "C" fn gputapDestroyMemoryRecorder(recorder: GputapHandle) -> GputapStatus {
    boundary!(gputapDestroyMemoryRecorder(recorder), {
        ledger::with_queues(|queues| queues.remove(&recorder)).ok_or_else(|| unknown("memory recorder", recorder))?;
        let _attachment = ATTACHMENTS.lock().remove(&recorder);
        Ok(())
    })
}

fn with_queue<T>(recorder: GputapHandle, work: impl FnOnce(&mut Queue) -> T) -> Outcome<T> {
    ledger::with_queues(|queues| queues.get_mut(&recorder).map(work))
        .ok_or_else(|| unknown("memory recorder", recorder))
}

pub(super) fn memory_record(at: Nanos, change: &MemoryChange) -> GputapMemoryRecord {
    GputapMemoryRecord {
        struct_size: size_of::<GputapMemoryRecord>(),
        address: change.address.0,
        size: change.bytes,
        total_allocated: change.allocated,
        total_reserved: change.reserved,
        timestamp_ns: at.0,
        stream: change.stream.0,
        device: Device::ordinal(change.device),
        kind: change.kind as i32,
    }
}
