//! Executable graphs: instantiation, updates and launches. The nodes run one at a time, in the launch's stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::log::Line;
use crate::observer::{Change, Detail, Notice};
use crate::prelude::*;
use crate::work::{Origin, Point, Work};
use crate::{context, graph, state};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;

/// `CUgraphExecUpdateResult`.
const UPDATED: u32 = 0;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;
const PARAMETERS_CHANGED: u32 = 5;

pub struct Exec {
    /// Its own clone of the graph.
    pub graph: Handle,
    source_id: u32,
    flags: u64,
    /// The clone's nodes in running order, with child graphs unfolded.
    order: Arc<[Handle]>,
    /// The clone of each node of the program's graph.
    clones: BTreeMap<Handle, Handle>,
    /// The end of its latest launch, which the next one waits for.
    done: Point,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instantiation {
    flags: u64,
    upload_stream: Handle,
    failed_node: Handle,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Update {
    result: u32,
    node: Handle,
    from_node: Handle,
}

/// The log's word for a node, if the log lists such nodes.
fn class(work: &Work) -> Option<&'static str> {
    match work {
        Work::Kernel(_) => Some("launch"),
        Work::Copy(_) => Some("memcpy"),
        Work::Fill(_) => Some("memset"),
        Work::Alloc { .. } => Some("alloc"),
        Work::Free(_) => Some("free"),
        _ => None,
    }
}

impl Call {
    /// Appends a graph's nodes so that each follows those it depends on. Fails on a cycle.
    fn unfold(&self, graph: Handle, order: &mut Vec<Handle>) -> Result {
        let (mut waiting, mut placed) = (self.graphs.get(graph)?.nodes.clone(), BTreeSet::new());
        while !waiting.is_empty() {
            let is_ready = |node: &mut Handle| {
                self.nodes[*node].after.iter().all(|before| placed.contains(before)) && placed.insert(*node)
            };
            let ready: Vec<_> = waiting.extract_if(.., is_ready).collect();
            valid(!ready.is_empty())?;
            for node in ready {
                order.push(node);
                if let Work::Child(child) = *self.nodes[node].work {
                    self.unfold(child, order)?;
                }
            }
        }
        Ok(())
    }

    fn instantiate(&mut self, out: Out<Handle>, source: Handle, flags: u64) -> Result {
        self.unfold(source, &mut Vec::new())?;
        valid(flags < 16 && !out.is_null())?;
        let source_id = self.graphs[source].id;
        let is_first = self.execs.iter().all(|(_, exec)| exec.source_id != source_id);
        require(is_first || !self.has_memory_nodes(source)?, NOT_SUPPORTED)?;
        let (graph, mut order) = (self.clone_graph(source, true)?, Vec::new());
        // A real driver makes a second, hidden graph, which takes an id.
        state::next(&mut self.ids.graph);
        self.unfold(graph, &mut order)?;
        let clones = order.iter().map(|node| (self.nodes[*node].original, *node)).collect();
        let exec =
            self.execs.insert(Exec { graph, source_id, flags, order: order.into(), clones, done: Point::default() });
        self.note(|line| line.value("graph", exec));
        let (change, context) = (Change::ExecCreated, context::current());
        self.notify(Notice { change, context, graph: source, exec, ..Notice::default() });
        out.set(exec)
    }

    fn clone_in(&self, exec: Handle, node: Handle) -> Result<Handle> {
        self.execs.get(exec)?.clones.get(&node).copied().ok_or(INVALID_VALUE)
    }

    pub fn set_in_exec(&mut self, exec: Handle, node: Handle, work: Work) -> Result {
        let (clone, mut changes) = (self.clone_in(exec, node)?, Vec::new());
        self.plan_node(clone, &Arc::new(work), &mut changes).map_err(|_| INVALID_VALUE)?;
        changes.into_iter().for_each(|(node, work)| self.nodes[node].work = work);
        Ok(())
    }

    /// Lists the changes that give a node of an executable graph new work, or says why it cannot take it.
    fn plan_node(&self, node: Handle, new: &Arc<Work>, changes: &mut Changes) -> Planned {
        let refused = |result| Err(Update { result, ..Update::default() });
        match (&*self.nodes[node].work, &**new) {
            (Work::Child(old), Work::Child(new)) => return self.plan_graph(*old, *new, changes),
            (old, new) if old.node_type() != new.node_type() => return refused(NODE_TYPE_CHANGED),
            (Work::Copy(old), Work::Copy(new)) if old.direction() != new.direction() => {
                return refused(PARAMETERS_CHANGED);
            }
            _ => changes.push((node, new.clone())),
        }
        Ok(())
    }

    /// Nodes are paired in the order in which they were made.
    fn plan_graph(&self, old: Handle, new: Handle, changes: &mut Changes) -> Planned {
        let changed = Update { result: TOPOLOGY_CHANGED, ..Update::default() };
        let (old, new) = (&self.graphs[old].nodes, &self.graphs.get(new).map_err(|_| changed)?.nodes);
        let pairs: BTreeMap<_, _> = new.iter().zip(old).collect();
        if old.len() != new.len() {
            return Err(changed);
        }
        new.iter().zip(old).try_for_each(|(&node, &old)| {
            if !self.nodes[node].after.iter().map(|before| pairs[before]).eq(&self.nodes[old].after) {
                return Err(Update { node, ..changed });
            }
            self.plan_node(old, &self.nodes[node].work, changes).map_err(|update| Update { node, ..update })
        })
    }

    fn update(&mut self, exec: Handle, graph: Handle) -> Result<Update> {
        let mut changes = Vec::new();
        self.graphs.get(graph)?;
        if let Err(refusal) = self.plan_graph(self.execs.get(exec)?.graph, graph, &mut changes) {
            return Ok(refusal);
        }
        changes.into_iter().for_each(|(node, work)| self.nodes[node].work = work);
        Ok(Update { result: UPDATED, ..Update::default() })
    }

    /// Checks that a launch's allocations can be made, and gives those left from the last one that must go first.
    fn stale_allocations(&self, exec: &Exec) -> Result<Vec<u64>> {
        let mut stale = Vec::new();
        for node in exec.order.iter() {
            let Work::Alloc { address, bytes, device } = *self.nodes[*node].work else { continue };
            match self.memory.at(address) {
                Some(_) => valid(exec.flags & AUTO_FREE_ON_LAUNCH != 0).map(|()| stale.push(address))?,
                None => self.check_room(Some(device), bytes)?,
            }
        }
        Ok(stale)
    }

    /// Runs one node, and logs it as an object of its own.
    fn run_node(&mut self, stream: Handle, work: &Work, origin: Origin) -> (Point, Point) {
        let launch = self.line.take();
        if let Some(class) = launch.as_ref().and(class(work)) {
            let line = self.line.insert(Line::default());
            line.text("class", class);
            line.value("node_id", origin.node_id);
            line.work(work);
        }
        let (start, end) = self.execute(stream, work, origin);
        self.note(|line| line.times(work, start.known(), end.known()));
        let node = std::mem::replace(&mut self.line, launch);
        self.note(|line| line.ran.get_or_insert_default().extend(node));
        (start, end)
    }

    fn launch_graph(&mut self, exec: Handle, stream: Handle) -> Result {
        let found = self.execs.get(exec)?;
        let (graph, order, done, stale) =
            (found.graph, found.order.clone(), found.done, self.stale_allocations(found)?);
        self.note(|line| line.value("graph", exec));
        self.refuse_in_capture(stream)?;
        self.use_stream(stream)?;
        self.extend(stream, done);
        let whole = Origin { graph_id: self.graphs[graph].id, node_id: 0 };
        let (start, mut end) = self.run_node(stream, &Work::Empty, whole);
        for address in stale {
            self.run_node(stream, &Work::Free(address), whole);
        }
        let mut first = None;
        for node in order.iter() {
            let node = &self.nodes[*node];
            if node.enabled {
                let (work, node_id) = (node.work.clone(), graph::tools_id(&self.graphs[node.graph], node));
                let times = self.run_node(stream, &work, Origin { node_id, ..whole });
                (first, end) = (first.or(Some(times.0)), times.1);
            }
        }
        let start = first.unwrap_or(start);
        self.note(|line| line.value("graph_id", whole.graph_id));
        self.note(|line| line.span(start.known(), end.known()));
        self.announce_between(stream, Detail::Graph, [start, end], whole, None);
        self.execs[exec].done = self.streams[stream].done;
        self.wait_for_room(stream, end);
        Ok(())
    }
}

type Changes = Vec<(Handle, Arc<Work>)>;
type Planned = std::result::Result<(), Update>;

api! { c;
    10000 fn cuGraphInstantiate(out: Out<Handle>, graph: Handle, failed: Out<Handle>, log: Out<u8>, room: usize) {
        failed.offer(0);
        if room > 0 {
            log.offer(0);
        }
        c.instantiate(out, graph, 0)
    }
    11000 fn cuGraphInstantiate_v2(out: Out<Handle>, graph: Handle, failed: Out<Handle>, log: Out<u8>, room: usize) {
        Call::cuGraphInstantiate(c, out, graph, failed, log, room)
    }
    11040 fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) {
        valid(flags & UPLOAD == 0).and_then(|()| c.instantiate(out, graph, flags))
    }
    12000 fn cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz (
        out: Out<Handle>, graph: Handle, parameters: Out<Instantiation>,
    ) {
        let given = parameters.get()?;
        let outcome = c.instantiate(out, graph, given.flags);
        parameters.set(Instantiation { failed_node: 0, result: outcome.is_err().into(), ..given }).and(outcome)
    }
    10000 fn cuGraphExecDestroy(exec: Handle) {
        c.execs.get(exec)?;
        c.notify(Notice { change: Change::ExecDestroying, exec, ..Notice::default() });
        c.execs.remove(exec).map(|exec| c.destroy_graph(exec.graph))
    }
    10000 fn cuGraphLaunch | cuGraphLaunch_ptsz (exec: Handle, stream: Handle) as graph_launch {
        c.stream(stream).and_then(|stream| c.launch_graph(exec, stream))
    }
    11010 fn cuGraphUpload | cuGraphUpload_ptsz (exec: Handle, stream: Handle) {
        c.stream(stream).and(c.execs.get(exec)).map(drop)
    }
    10020 fn cuGraphExecUpdate(exec: Handle, graph: Handle, node: Out<Handle>, result: Out<u32>) {
        let update = c.update(exec, graph)?;
        node.offer(update.node);
        result.offer(update.result);
        require(update.result == UPDATED, GRAPH_EXEC_UPDATE_FAILURE)
    }
    12000 fn cuGraphExecUpdate_v2(exec: Handle, graph: Handle, out: Out<Update>) {
        let update = out.check().and_then(|_| c.update(exec, graph))?;
        out.set(update).and(require(update.result == UPDATED, GRAPH_EXEC_UPDATE_FAILURE))
    }
    11060 fn cuGraphNodeSetEnabled(exec: Handle, node: Handle, enabled: u32) {
        let clone = c.clone_in(exec, node)?;
        valid(matches!(*c.nodes[clone].work, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_)))?;
        c.nodes[clone].enabled = enabled != 0;
        Ok(())
    }
    11060 fn cuGraphNodeGetEnabled(exec: Handle, node: Handle, out: Out<u32>) {
        out.set(c.nodes[c.clone_in(exec, node)?].enabled.into())
    }
    12000 fn cuGraphExecGetFlags(exec: Handle, out: Out<u64>) {
        out.set(c.execs.get(exec)?.flags & !UPLOAD)
    }
    13010 fn cuGraphExecGetId(exec: Handle, out: Out<u32>) {
        out.set(c.graphs[c.execs.get(exec)?.graph].id)
    }
}
