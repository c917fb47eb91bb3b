//! CUPTI's activity records: the buffers that it fills, and the way from a record to device work on the host's clock.

use std::collections::{BTreeSet, HashMap};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::cupti::sys::CUpti_ActivityFlag;

use super::callbacks::{self, Cause};
use super::library::{self, Cupti};
use super::records::{self, KINDS, Raw};
use crate::cuda::driver::contexts;
use crate::cuda::timing::{self, DeviceClock, Done, Submitted};
use crate::event::*;
use crate::os::{self, clock, lock};

const FORCED: u32 = CUpti_ActivityFlag::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32;
/// CUPTI returns a buffer only when all the work in it is done, so a kill loses the times in the buffers that it holds.
/// Each is sized to fill in about this long at the rate of the last.
const FILL_NS: u64 = 100_000_000;
const MIN_BUFFER_BYTES: u64 = 4 << 10;
const MAX_BUFFER_BYTES: u64 = 1 << 20;
/// The most records that wait for the timing thread, which a listener can hold up.
const MAX_WAITING: usize = 1 << 20;
/// Added to CUPTI's number for a stream whose handle we never saw.
const UNKNOWN_STREAMS: u64 = 1000;

/// The buffers that CUPTI holds. It returns a buffer to whoever registered last, so one may be somebody else's.
static LENT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static WAITING: Mutex<Vec<Raw>> = Mutex::new(Vec::new());
static DROPPED: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" fn requested(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    static LAST_AT: AtomicU64 = AtomicU64::new(0);
    static LAST_BYTES: AtomicU64 = AtomicU64::new(0);
    let (now, last) = (clock::now().0, LAST_BYTES.load(Relaxed));
    let elapsed = now.saturating_sub(LAST_AT.swap(now, Relaxed)).max(FILL_NS / 2);
    let bytes = (last * FILL_NS / elapsed).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES) / 8 * 8;
    LAST_BYTES.store(bytes, Relaxed);
    // Declining has crashed some versions, so there is always a buffer.
    let words = Box::into_raw(vec![0u64; bytes as usize / 8].into_boxed_slice());
    lock(&LENT).insert(words.addr());
    // SAFETY: CUPTI gives a place for each answer.
    unsafe { (*buffer, *size, *most_records) = (words.cast(), bytes as usize, 0) };
}

unsafe extern "C" fn completed(context: u64, stream: u32, buffer: *mut u8, size: usize, valid: usize) {
    let Some(cupti) = library::loaded().filter(|_| lock(&LENT).remove(&buffer.addr())) else { return };
    let _ = os::keeping_errno(|| {
        catch_unwind(|| {
            let (mut record, mut read) = (ptr::null(), Vec::new());
            // SAFETY: the buffer is one of `requested`'s, which CUPTI has filled and now gives up.
            unsafe {
                while valid > 0 && (cupti.cuptiActivityGetNextRecord)(buffer, valid, &mut record) == 0 {
                    read.extend(records::read(record));
                }
                drop(Box::from_raw(ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), size / 8)));
            }
            count_dropped(cupti, context, stream);
            let mut waiting = lock(&WAITING);
            match waiting.len() {
                MAX_WAITING.. => _ = DROPPED.fetch_add(read.len() as u64, Relaxed),
                _ => waiting.append(&mut read),
            }
            if waiting.len() > timing::HURRY_AT {
                timing::hurry();
            }
        })
    });
}

fn count_dropped(cupti: &Cupti, context: u64, stream: u32) {
    let mut dropped = 0;
    // SAFETY: the answer has a place.
    unsafe { (cupti.cuptiActivityGetNumDroppedRecords)(context, stream, &mut dropped) };
    DROPPED.fetch_add(dropped as u64, Relaxed);
}

pub struct Activity {
    cupti: &'static Cupti,
    clock: DeviceClock,
    /// The handle behind CUPTI's numbers for a context and a stream, as learnt from calls.
    streams: HashMap<(u32, u32), Stream>,
}

/// This moment on CUPTI's clock and on the host's.
fn reading(cupti: &Cupti) -> (u64, Nanos) {
    let theirs = || {
        let mut time = 0;
        // SAFETY: the answer has a place.
        unsafe { (cupti.cuptiGetTimestamp)(&mut time) };
        time
    };
    let (host, theirs) = clock::together(|| clock::now().0, theirs);
    (theirs, Nanos(host))
}

impl Activity {
    pub fn start(cupti: &'static Cupti) -> Result<Self, String> {
        // SAFETY: the callbacks last for ever.
        cupti.check("cuptiActivityRegisterCallbacks", unsafe {
            (cupti.cuptiActivityRegisterCallbacks)(requested, completed)
        })?;
        let (theirs, host) = reading(cupti);
        let activity = Self { cupti, clock: DeviceClock::new(theirs, host), streams: HashMap::new() };
        // SAFETY: the call takes any number.
        let enable = |kind| cupti.check("cuptiActivityEnable", unsafe { (cupti.cuptiActivityEnable)(kind) });
        match KINDS.into_iter().try_for_each(enable) {
            Ok(()) => Ok(activity),
            Err(why) => {
                activity.stop(&mut Vec::new());
                Err(why)
            }
        }
    }

    pub fn stop(mut self, done: &mut Vec<Done>) {
        // SAFETY: the call takes any number.
        KINDS.into_iter().for_each(|kind| _ = unsafe { (self.cupti.cuptiActivityDisable)(kind) });
        self.collect(done);
        self.collect_by_force(false, done);
        callbacks::forget_calls();
    }

    pub fn collect(&mut self, done: &mut Vec<Done>) {
        let untimed = self.flush(0, done);
        timing::count_lost(untimed + DROPPED.swap(0, Relaxed), "CUPTI dropped their device times, or gave none");
    }

    /// Gets every buffer back. What has not run yet comes with no times, which is a loss only if timing `goes_on`.
    pub fn collect_by_force(&mut self, goes_on: bool, done: &mut Vec<Done>) {
        let unfinished = self.flush(FORCED, done);
        timing::count_lost(
            if goes_on { unfinished } else { 0 },
            "they were still running when a profile took its device times",
        );
    }

    /// Returns how many records had no times.
    fn flush(&mut self, flags: u32, done: &mut Vec<Done>) -> u64 {
        // SAFETY: the call takes only flags.
        unsafe { (self.cupti.cuptiActivityFlushAll)(flags) };
        count_dropped(self.cupti, 0, 0);
        let mut records = std::mem::take(&mut *lock(&WAITING));
        let (theirs, host) = reading(self.cupti);
        self.clock.add(theirs, host);
        records.sort_by_key(|raw| raw.start);
        let mut untimed = 0;
        for raw in records {
            match callbacks::call_of(raw.correlation) {
                Some(Cause::Untraced) => {}
                _ if raw.start == 0 || raw.end < raw.start => untimed += 1,
                Some(Cause::Traced(call)) => done.extend(self.convert(raw, Some(call))),
                None => done.extend(self.convert(raw, None)),
            }
        }
        untimed
    }

    fn convert(&mut self, raw: Raw, call: Option<Submitted>) -> Option<Done> {
        if let Some(call) = call.filter(|call| call.has_one_record()) {
            self.streams.insert((raw.context, raw.stream), call.stream);
        }
        let known = || self.streams.get(&(raw.context, raw.stream)).copied();
        let stream =
            call.map(|call| call.stream).or_else(known).unwrap_or(Stream(UNKNOWN_STREAMS + u64::from(raw.stream)));
        let work = match (raw.work, call.map(|call| call.work)) {
            // A peer copy with no direct path comes as its two halves, which pass through the host.
            (Work::Copy(half), Some(Work::Copy(Transfer { direction: direction @ Direction::Peer, .. }))) => {
                Work::Copy(Transfer { direction, ..half })
            }
            (work, _) => work,
        };
        let (begin, end) = self.clock.on_host(raw.start, raw.end - raw.start, call.map(|call| call.at));
        let (device, correlation) =
            (contexts::device(raw.device as i32)?, call.map_or(Correlation::NONE, |call| call.correlation));
        Some(Done { begin, end, work: DeviceWork { device, stream, correlation, work } })
    }
}
