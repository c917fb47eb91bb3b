//! What the driver tells CUPTI, turned into callbacks and activity records.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use crate::callbacks::{self, DRIVER_API, RESOURCE, SYNCHRONIZE};
use crate::observer::{ApiCall, Change, CopyEnd, Detail, MemoryKind, Notice, Observer, Operation};
use crate::records::{self, Record};
use crate::state::{self, State};
use crate::{buffers, ids, os};

pub static OBSERVER: Observer = Observer { enter, exit, notice, operation };

/// Places in `ApiCall::kept`.
const CALLBACK_ID: usize = 0;
const START: usize = 1;
const CLIENT_DATA: usize = 2;

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    is_exit: u32,
    name: *const c_char,
    arguments: *const c_void,
    status: *mut u32,
    symbol: *const c_char,
    context: u64,
    context_id: u32,
    client_data: *mut u64,
    correlation: u32,
}

/// `CUpti_ResourceData`, whose first two fields are also `CUpti_SynchronizeData`.
#[repr(C)]
struct ResourceData {
    context: u64,
    stream: u64,
    descriptor: *const c_void,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
struct ModuleData {
    id: u32,
    length: usize,
    image: usize,
}

/// `CUpti_GraphData`.
#[repr(C)]
struct GraphData {
    graph: u64,
    original_graph: u64,
    node: u64,
    original_node: u64,
    node_type: u32,
    dependency: u64,
    exec: u64,
}

fn call_back(call: &mut ApiCall, is_exit: bool) {
    let ApiCall { name, arguments, symbol, context, context_id, correlation, .. } = *call;
    let (status, client_data) = (&raw mut call.status, &raw mut call.kept[CLIENT_DATA]);
    let is_exit = is_exit.into();
    let data = CallbackData { is_exit, name, arguments, status, symbol, context, context_id, client_data, correlation };
    callbacks::deliver(DRIVER_API, call.kept[CALLBACK_ID] as u32, &data);
}

extern "C" fn enter(call: &mut ApiCall) {
    // SAFETY: the driver passes the terminated name of an export.
    call.kept[CALLBACK_ID] = ids::id_of(unsafe { CStr::from_ptr(call.name) }).unwrap_or(0).into();
    call.correlation = state::lock().new_correlation();
    call_back(call, false);
    call.kept[START] = state::now();
}

extern "C" fn exit(call: &mut ApiCall) {
    let (id, times, thread) = (call.kept[CALLBACK_ID] as u32, (call.kept[START], state::now()), os::thread());
    let mut state = state::lock();
    if state.activity.traces_call(id) {
        if state.activity.is_on(records::EXTERNAL_CORRELATION) {
            let stacks = state.external_ids.iter().filter(|((owner, _), _)| *owner == thread);
            let tops = stacks.filter_map(|((_, kind), stack)| Some((*kind, *stack.last()?)));
            for (kind, external) in tops.collect::<Vec<_>>() {
                state.add(Record::external(kind, external, call.correlation));
            }
        }
        let thread = if state.activity.system_thread_ids { os::system_thread() } else { thread as u32 };
        state.add(Record::call(id, times, thread, call.correlation, call.status));
    }
    drop(state);
    buffers::place_waiting(Some(thread));
    call_back(call, true);
}

extern "C" fn notice(notice: &Notice) {
    let Notice { context, stream, graph, node, node_type, original_graph, original_node, exec, .. } = *notice;
    let module = ModuleData { id: notice.module_id, length: notice.image[1], image: notice.image[0] };
    let graph = GraphData { graph, original_graph, node, original_node, node_type, dependency: 0, exec };
    let (module, graph) = ((&raw const module).cast(), (&raw const graph).cast());
    let (domain, id, descriptor) = match notice.change {
        Change::ContextCreated => (RESOURCE, 1, null()),
        Change::ContextDestroying => (RESOURCE, 2, null()),
        Change::StreamCreated => (RESOURCE, 3, null()),
        Change::StreamDestroying => (RESOURCE, 4, null()),
        // On a real card this one comes with no data at all.
        Change::Initialized => return callbacks::deliver(RESOURCE, 5, null::<ResourceData>()),
        Change::ModuleLoaded => (RESOURCE, 6, module),
        Change::ModuleUnloading => (RESOURCE, 7, module),
        Change::GraphCreated => (RESOURCE, 9, graph),
        Change::GraphDestroying => (RESOURCE, 10, graph),
        Change::GraphCloned => (RESOURCE, 11, graph),
        Change::NodeCreated => (RESOURCE, 13, graph),
        Change::NodeDestroying => (RESOURCE, 14, graph),
        Change::ExecCreated => (RESOURCE, 18, graph),
        Change::ExecDestroying => (RESOURCE, 19, graph),
        Change::NodeCloned => (RESOURCE, 20, graph),
        Change::StreamSynchronized => (SYNCHRONIZE, 1, null()),
        Change::ContextSynchronized => (SYNCHRONIZE, 2, null()),
    };
    callbacks::deliver(domain, id, &ResourceData { context, stream, descriptor });
}

extern "C" fn operation(operation: &Operation) {
    let (mut state, mut operation) = (state::lock(), *operation);
    if operation.correlation == 0 {
        operation.correlation = state.new_correlation();
    }
    // A graph that is traced as a whole gives no records for its nodes.
    if operation.node_id != 0 && state.activity.is_on(records::GRAPH_TRACE) {
        return;
    }
    match operation.detail {
        Detail::Copy { from, to, bytes, asynchronous, staged: true } => {
            let middle = if operation.end == u64::MAX { u64::MAX } else { operation.start.midpoint(operation.end) };
            let half = |end: CopyEnd, to_host: bool, start, stop| {
                let host = CopyEnd { kind: MemoryKind::Pinned, ..end };
                let (from, to) = if to_host { (end, host) } else { (host, end) };
                let detail = Detail::Copy { from, to, bytes, asynchronous, staged: false };
                Operation { detail, start, end: stop, device: end.device, context_id: end.context_id, ..operation }
            };
            state.add_operation(half(from, true, operation.start, middle));
            state.add_operation(half(to, false, middle, operation.end));
        }
        _ => state.add_operation(operation),
    }
}

impl State {
    fn add_operation(&mut self, mut operation: Operation) {
        let kind = records::kind_of(&operation.detail, self.activity.is_on(records::KERNEL));
        if !self.activity.is_on(kind) {
            return;
        }
        if let Detail::Kernel { name, .. } = &mut operation.detail {
            // SAFETY: the driver passes the terminated name of a kernel that it holds.
            let given = unsafe { CStr::from_ptr(*name) };
            if !self.names.contains(given) {
                self.names.insert(given.into());
            }
            *name = self.names.get(given).map_or(null(), |kept| kept.as_ptr());
        }
        let mut record = Record::operation(kind, &operation, self.device_records + 1);
        if kind != records::SYNCHRONIZATION {
            self.device_records += 1;
            if self.device_records.is_multiple_of(self.settings.drop_every.into()) {
                self.buffers.dropped += 1;
                return;
            }
            record.times_lost = self.device_records.is_multiple_of(self.settings.zero_every.into());
        }
        self.add(record);
    }
}
