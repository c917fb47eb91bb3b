//! The calls by which a runtime reports its own events. None of them needs CUDA.

use std::ffi::{CStr, CString};

use super::arguments::{self, coded, optional_text};
use super::events::*;
use super::status::*;
use crate::dispatch::ledger::{self, Allocation, Key};
use crate::dispatch::{self, Span};
use crate::event::*;
use crate::listener::{Arguments, Details};
use crate::os::clock;
use crate::os::thread::per_thread;
use crate::recorder::{known_names, stacks};
use crate::{demand, preload};

/// CUDA allows 32,764 bytes of arguments.
const MAX_ARGUMENTS: u32 = 1 << 15;
/// How deep blocking calls can nest on a thread. More is a runtime that forgets to complete them.
const MAX_OPEN_CALLS: usize = 64;

/// A call as it was reported.
struct Reported<'a> {
    call: Call,
    begin: u64,
    end: u64,
    details: Details<'a>,
}

/// Reads the fields that the structs of all calls have.
macro_rules! reported {
    ($from:ident, $default_api:literal, $op:expr, { $($details:tt)* }) => {{
        // SAFETY: the field is null or a C string.
        let api = unsafe { optional_text($from.api) }.unwrap_or($default_api);
        let call = call(api, $from.device, $from.stream, $from.correlation_id, $from.status, $op)?;
        let details = Details { api, $($details)*, ..Details::NONE };
        Reported { call, begin: $from.begin_ns, end: $from.end_ns, details }
    }};
}

fn call(api: &CStr, device: i32, stream: u64, correlation: u64, status: i32, op: Op) -> Outcome<Call> {
    preload::load_plugins();
    let correlation = if correlation == 0 { dispatch::new_correlation() } else { Correlation(correlation) };
    let (api, device, stream) = (name_id(api), checked_device(device)?, Stream(stream));
    Ok(Call { api, device, stream, correlation, status, captured: false, continues: false, op })
}

fn checked_device(ordinal: i32) -> Outcome<Option<Device>> {
    match Device::from_ordinal(ordinal) {
        None if ordinal != GPUTAP_NO_DEVICE => Err(invalid(format!("{ordinal} is no device's ordinal"))),
        device => Ok(device),
    }
}

fn name_id(name: &CStr) -> NameId {
    if demand::now().any() { known_names::id(name) } else { NameId::NONE }
}

/// A kernel's name as listeners get it.
fn readable(name: &CStr) -> std::borrow::Cow<'_, CStr> {
    let mangled = name.to_str().ok().filter(|name| name.starts_with("_Z") && demand::now().of(demand::Sink::Listeners));
    mangled.and_then(|name| CString::new(demangle(name).as_bytes()).ok()).map_or(name.into(), Into::into)
}

fn checked_times(begin: u64, end: u64) -> Outcome<(Nanos, Nanos)> {
    if end < begin { Err(invalid("end_ns is before begin_ns")) } else { Ok((Nanos(begin), Nanos(end))) }
}

/// The id goes where the caller asked, if it did.
unsafe fn give(call: &Call, place: *mut u64) -> Outcome {
    // SAFETY: the caller passes null or a place for the id.
    unsafe { arguments::optional_out(place, "correlation_id") }?.map(|place| place.write(call.correlation.0));
    Ok(())
}

impl Reported<'_> {
    unsafe fn publish(self, correlation_id: *mut u64) -> Outcome {
        let end = if self.end == 0 { clock::now().0 } else { self.end };
        let (begin, end) = checked_times(if self.begin == 0 { end } else { self.begin }, end)?;
        // SAFETY: the caller's promise.
        unsafe { give(&self.call, correlation_id) }?;
        dispatch::publish(begin, end, What::Call(self.call), &self.details);
        Ok(())
    }

    unsafe fn open(self, correlation_id: *mut u64) -> Outcome {
        if correlation_id.is_null() && self.call.correlation.0 >= GPUTAP_FIRST_CORRELATION_ID {
            return Err(invalid("correlation_id is null, and the call has no id of the runtime's to be completed by"));
        }
        if with_open_calls(|open| open.len()) == MAX_OPEN_CALLS {
            return Err(Error(
                GPUTAP_ERROR_LIMIT,
                format!("{MAX_OPEN_CALLS} calls on this thread are not yet complete"),
            ));
        }
        // SAFETY: the caller's promise.
        unsafe { give(&self.call, correlation_id) }?;
        let Details { api, handle, source, destination, .. } = self.details;
        let span = Span::begin(Call { status: 0, ..self.call }, &self.details);
        let details = Details { handle, source, destination, ..Details::NONE };
        with_open_calls(|open| open.push((span, api.to_owned(), details)));
        Ok(())
    }
}

per_thread!(fn with_open_calls(Vec<(Span, CString, Details<'static>)>));

/// Reports a kernel launch that has been made. A time that is 0 means now.
///
/// Here and below, `correlation_id` is null or receives the call's id: the struct's, or a new one if that is 0.
/// Report only what gputap does not see by itself, or it counts twice. What is reported from inside a callback is
/// recorded, and is not delivered to listeners.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportLaunch(launch: *const GputapLaunch, correlation_id: *mut u64) -> GputapStatus {
    boundary!(gputapReportLaunch(launch, correlation_id), {
        // SAFETY: the caller passes its struct, with a C string and with `arg_count` of each array.
        let (launch, name, arguments) = unsafe {
            let launch = arguments::read(launch)?;
            let arguments = match launch.arg_count {
                0 => Arguments::Unknown,
                count if count > MAX_ARGUMENTS || launch.args.is_null() || launch.arg_sizes.is_null() => {
                    return Err(invalid(format!(
                        "arg_count is {count}, which is too many, or args or arg_sizes is null"
                    )));
                }
                count => Arguments::Separate {
                    addresses: launch.args,
                    sizes: std::slice::from_raw_parts(launch.arg_sizes, count as usize),
                },
            };
            let name = arguments::text(launch.kernel_name, "kernel_name")?;
            (launch, name, arguments)
        };
        preload::load_plugins();
        let (grid, block, shared_bytes) = (launch.block_dims, launch.thread_dims, launch.shared_memory_bytes);
        let (op, name) = (Op::Launch(Kernel { name: name_id(name), grid, block, shared_bytes }), readable(name));
        let reported = reported!(launch, c"launch", op, { name: &name, handle: launch.kernel, arguments });
        // SAFETY: the caller passes null or a place for the id.
        unsafe { reported.publish(correlation_id) }
    })
}

unsafe fn copy<'a>(copy: *const GputapMemcpy, synchronous: bool) -> Outcome<Reported<'a>> {
    // SAFETY: the caller passes its struct.
    let copy = unsafe { arguments::read(copy) }?;
    let direction = coded(copy.direction, Direction::from_code, "GputapMemcpyDirection")?;
    let op = Op::Copy(Transfer { direction, bytes: copy.size, synchronous, pageable: copy.pageable != 0 });
    Ok(reported!(copy, c"memcpy", op, { source: copy.source, destination: copy.destination }))
}

/// Reports an asynchronous copy that has been submitted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportMemcpy(copy: *const GputapMemcpy, correlation_id: *mut u64) -> GputapStatus {
    // SAFETY: the caller passes its struct, and null or a place for the id.
    boundary!(gputapReportMemcpy(copy, correlation_id), { unsafe { self::copy(copy, false)?.publish(correlation_id) } })
}

/// Reports a fill that has been submitted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportMemset(fill: *const GputapMemset, correlation_id: *mut u64) -> GputapStatus {
    boundary!(gputapReportMemset(fill, correlation_id), {
        // SAFETY: the caller passes its struct.
        let fill = unsafe { arguments::read(fill) }?;
        let reported = reported!(fill, c"memset", Op::Fill { bytes: fill.size }, { destination: fill.destination });
        // SAFETY: the caller passes null or a place for the id.
        unsafe { reported.publish(correlation_id) }
    })
}

/// Reports that a synchronous copy begins now. The struct's times and status are not read.
/// `gputapReportComplete` must follow on the same thread. Until then the trace shows the call as open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportMemcpyBegin(copy: *const GputapMemcpy, correlation_id: *mut u64) -> GputapStatus {
    boundary!(gputapReportMemcpyBegin(copy, correlation_id), {
        // SAFETY: the caller passes its struct, and null or a place for the id.
        unsafe { self::copy(copy, true)?.open(correlation_id) }
    })
}

/// Reports that the host begins to wait now, in the same way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportWaitBegin(wait: *const GputapWait, correlation_id: *mut u64) -> GputapStatus {
    boundary!(gputapReportWaitBegin(wait, correlation_id), {
        // SAFETY: the caller passes its struct.
        let wait = unsafe { arguments::read(wait) }?;
        let op = Op::Wait(coded(wait.target, WaitFor::from_code, "GputapWaitTarget")?);
        let reported = reported!(wait, c"wait", op, { handle: wait.handle });
        // SAFETY: the caller passes null or a place for the id.
        unsafe { reported.open(correlation_id) }
    })
}

/// Reports that a copy or a wait which began on this thread has returned `status`.
#[unsafe(no_mangle)]
pub extern "C" fn gputapReportComplete(correlation_id: u64, status: i32) -> GputapStatus {
    boundary!(gputapReportComplete(correlation_id, status), {
        let found = with_open_calls(|open| {
            open.iter()
                .rposition(|(span, ..)| span.call.correlation.0 == correlation_id)
                .map(|index| open.remove(index))
        });
        let unknown =
            || Error(GPUTAP_ERROR_NOT_FOUND, format!("no call with id {correlation_id} is open on this thread"));
        let (span, api, details) = found.ok_or_else(unknown)?;
        span.finish(status, &Details { api: &api, ..details });
        Ok(())
    })
}

/// Reports when the device ran an operation. Any thread may do so, at any time after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportDeviceWork(work: *const GputapDeviceWork) -> GputapStatus {
    boundary!(gputapReportDeviceWork(work), {
        // SAFETY: the caller passes its struct, with null or a C string.
        let (name, done) = unsafe { arguments::read(work).map(|done| (optional_text(done.kernel_name), done))? };
        preload::load_plugins();
        let work = match done.kind {
            GPUTAP_WORK_KERNEL => Work::Kernel(Kernel {
                name: name_id(name.ok_or_else(|| invalid("kernel_name is null"))?),
                ..Kernel::default()
            }),
            GPUTAP_WORK_MEMCPY => {
                let direction = coded(done.direction, Direction::from_code, "GputapMemcpyDirection")?;
                Work::Copy(Transfer { direction, bytes: done.size, ..Transfer::default() })
            }
            GPUTAP_WORK_MEMSET => Work::Fill { bytes: done.size },
            GPUTAP_WORK_GRAPH => Work::Graph(GraphId(0)),
            kind => return Err(invalid(format!("{kind} is no GputapWorkKind"))),
        };
        let device = checked_device(done.device)?.ok_or_else(|| invalid("device work needs a device"))?;
        if done.begin_ns == 0 {
            return Err(invalid("begin_ns is 0"));
        }
        let (begin, end) = checked_times(done.begin_ns, done.end_ns)?;
        let work =
            DeviceWork { device, stream: Stream(done.stream), correlation: Correlation(done.correlation_id), work };
        dispatch::publish(
            begin,
            end,
            What::Device(work),
            &Details { name: &readable(name.unwrap_or_default()), ..Details::NONE },
        );
        Ok(())
    })
}

/// Reports an allocation: its address, size, stream, device and kind. gputap works out the totals and the time.
/// Segments and blocks change the totals alone, and every other kind also counts as a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportAllocation(record: *const GputapMemoryRecord) -> GputapStatus {
    boundary!(gputapReportAllocation(record), {
        // SAFETY: the caller passes its struct.
        let record = unsafe { arguments::read(record) }?;
        if record.size < 0 {
            return Err(invalid("size is negative; report a free with gputapReportFree"));
        }
        let allocation = memory_call(&record, c"allocate", |kind| Op::Alloc { kind, bytes: record.size as u64 })?;
        // A framework makes thousands of these in a step. Their stacks are deep and alike, and the operator says more.
        let is_operators = allocation.kind == MemoryKind::Block && super::ranges::is_inside_an_operator();
        let stack = if is_operators && !stacks::were_asked_for() { StackId::NONE } else { stacks::here() };
        ledger::allocate_from(allocation, stack);
        Ok(())
    })
}

/// Reports a free, with the address, device and kind that the allocation had. The size is not read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportFree(record: *const GputapMemoryRecord) -> GputapStatus {
    boundary!(gputapReportFree(record), {
        // SAFETY: the caller passes its struct.
        let freed = memory_call(&unsafe { arguments::read(record) }?, c"free", |kind| Op::Free { kind })?;
        match ledger::ticket(freed.key) {
            Some(ticket) => ledger::free(ticket, None),
            None => ledger::free_unknown(freed),
        }
        Ok(())
    })
}

/// Reports an allocation that found no memory: the size that was asked for, with its stream, device and kind.
/// `gputap memory` shows who held the memory at that moment. It changes no total, and only the trace has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gputapReportOutOfMemory(record: *const GputapMemoryRecord) -> GputapStatus {
    boundary!(gputapReportOutOfMemory(record), {
        // SAFETY: the caller passes its struct.
        let record = unsafe { arguments::read(record) }?;
        if record.size < 0 {
            return Err(invalid("size is negative"));
        }
        ledger::refuse(allocation(&record)?);
        Ok(())
    })
}

fn allocation(record: &GputapMemoryRecord) -> Outcome<Allocation> {
    let kind = coded(record.kind, MemoryKind::from_code, "GputapMemoryKind")?;
    let device = checked_device(record.device)?.filter(|_| kind != MemoryKind::Pinned);
    let (key, stream) = (Key::Reported(device, kind, record.address), Stream(record.stream));
    Ok(Allocation { key, device, stream, kind, bytes: record.size as u64, context: 0 })
}

fn memory_call(record: &GputapMemoryRecord, api: &CStr, op: impl FnOnce(MemoryKind) -> Op) -> Outcome<Allocation> {
    preload::load_plugins();
    let allocation = allocation(record)?;
    if !matches!(allocation.kind, MemoryKind::Segment | MemoryKind::Block) {
        let (call, now) = (call(api, record.device, record.stream, 0, 0, op(allocation.kind))?, clock::now());
        dispatch::publish(now, now, What::Call(call), &Details { api, ..Details::NONE });
    }
    Ok(allocation)
}
