//! Executable graphs: what each would run now, and their launches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::call::{self, Place};
use super::nodes::{self, MemoryStep, Step};
use super::{Function, Handle, SUCCESS, Status, on_success};
use crate::demand;
use crate::dispatch::ledger::{self, Allocation, Key};
use crate::event::{Graph, GraphId, MemoryKind, Op};
use crate::listener::Details;
use crate::os::fork::ForkMutex;
use crate::recorder::definitions;

pub(super) struct Exec {
    /// Whether each node is enabled, and what it does.
    nodes: Vec<(bool, Vec<Step>)>,
    /// Nodes go by their handles in the graph that was instantiated, also after an update.
    indices: HashMap<Handle, usize>,
    /// No update can change these.
    memory: Arc<[MemoryStep]>,
    /// None after a change, until the next launch.
    id: Option<GraphId>,
}

pub(super) static EXECS: ForkMutex<BTreeMap<Handle, Exec>> = ForkMutex::new(BTreeMap::new());

impl Exec {
    fn new(graph: Handle) -> Self {
        let (handles, steps): (Vec<_>, Vec<_>) = nodes::of_graph(graph).into_iter().unzip();
        let memory = steps
            .iter()
            .flatten()
            .filter_map(|step| if let Step::Memory(step) = step { Some(*step) } else { None })
            .collect();
        let nodes = steps.into_iter().map(|steps| (true, steps)).collect();
        Self { nodes, indices: handles.into_iter().zip(0..).collect(), memory, id: None }
    }

    fn id(&mut self) -> GraphId {
        *self.id.get_or_insert_with(|| {
            let mut graph = Graph::default();
            for step in self.nodes.iter().filter(|(enabled, _)| *enabled).flat_map(|(_, steps)| steps) {
                match *step {
                    Step::Kernel(name) => graph.kernels.push(name),
                    Step::Copy(transfer) => graph.copies.push(transfer),
                    Step::Fill(bytes) => graph.fills.push(bytes),
                    Step::Memory(_) => {}
                }
            }
            definitions::graph(&graph)
        })
    }
}

pub unsafe fn instantiate(made: *const Handle, graph: Handle) -> impl FnOnce(Status) {
    on_success(move || {
        let exec = Exec::new(graph);
        // SAFETY: the driver has written the handle.
        EXECS.lock().insert(unsafe { made.read() }, exec);
    })
}

/// The new graph has the same shape, so its nodes pair with the old ones in order. A disabled node stays disabled.
pub fn update(handle: Handle, graph: Handle) -> impl FnOnce(Status) {
    on_success(move || {
        let mut updated = Exec::new(graph);
        let mut execs = EXECS.lock();
        if let Some(old) = execs.remove(&handle).filter(|old| old.nodes.len() == updated.nodes.len()) {
            updated.nodes.iter_mut().zip(old.nodes).for_each(|(node, old)| node.0 = old.0);
            updated.indices = old.indices;
        }
        execs.insert(handle, updated);
    })
}

/// `change` returns whether the node is now different.
fn change_node(exec: Handle, node: Handle, change: impl FnOnce(&mut (bool, Vec<Step>)) -> bool) {
    if let Some(exec) = EXECS.lock().get_mut(&exec)
        && let Some(&index) = exec.indices.get(&node)
        && change(&mut exec.nodes[index])
    {
        exec.id = None;
    }
}

pub fn set(exec: Handle, node: Handle, read: impl FnOnce() -> Vec<Step>) -> impl FnOnce(Status) {
    on_success(move || {
        let steps = read();
        change_node(exec, node, |node| std::mem::replace(&mut node.1, steps) != node.1);
    })
}

pub fn enable(exec: Handle, node: Handle, enabled: bool) -> impl FnOnce(Status) {
    on_success(move || change_node(exec, node, |node| std::mem::replace(&mut node.0, enabled) != enabled))
}

pub fn destroy(handle: Handle) -> impl FnOnce(Status) {
    // It goes first, since another thread can be given this very handle before the call has returned to us.
    let exec = EXECS.lock().remove(&handle);
    move |status| EXECS.lock().extend(exec.filter(|_| status != SUCCESS).map(|exec| (handle, exec)))
}

pub fn launch(function: &'static Function, handle: Handle, stream: Handle) -> impl FnOnce(Status) {
    let wanted = demand::now().any();
    let known =
        EXECS.lock().get_mut(&handle).map(|exec| (if wanted { exec.id() } else { GraphId(0) }, exec.memory.clone()));
    let (id, memory) = known.unzip();
    let place = Place::of_stream(function, stream);
    let exit =
        call::simple(function, place, Op::GraphLaunch(id.unwrap_or_default()), Details { handle, ..Details::NONE });
    move |status| {
        exit(status);
        for &step in memory.iter().filter(|_| status == SUCCESS && !place.captured).flat_map(|steps| steps.iter()) {
            match step {
                MemoryStep::Allocate { address, bytes, device } => {
                    let (key, kind) = (Key::Pointer(address), MemoryKind::Pool);
                    ledger::allocate(Allocation { key, device, stream: place.stream, kind, bytes, context: 0 });
                }
                MemoryStep::Free(address) => {
                    ledger::ticket(Key::Pointer(address))
                        .into_iter()
                        .for_each(|ticket| ledger::free(ticket, Some(place.stream)));
                }
            }
        }
    }
}
