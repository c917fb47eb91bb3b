//! Graphs as structure: nodes, edges, clones, and questions about them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::observer::{Change, Notice};
use crate::prelude::*;
use crate::state;
use crate::work::Work;

#[derive(Default)]
pub struct Graph {
    pub id: u32,
    pub nodes: Vec<Handle>,
    nodes_made: u32,
    /// Whether a node or an executable graph owns it, rather than the program.
    pub owned: bool,
}

pub struct Node {
    pub graph: Handle,
    local_id: u32,
    pub work: Arc<Work>,
    pub after: Vec<Handle>,
    /// The node that it was cloned from, or 0.
    pub original: Handle,
    pub enabled: bool,
    /// The `kernelParams` that a query gave out.
    pub argument_pointers: Vec<usize>,
}

/// The id by which CUPTI knows a node.
pub fn tools_id(graph: &Graph, node: &Node) -> u64 {
    u64::from(graph.id) << 32 | u64::from(node.local_id)
}

impl Work {
    /// As `CUgraphNodeType`.
    pub fn node_type(&self) -> u32 {
        match self {
            Self::Kernel(_) => 0,
            Self::Copy(_) => 1,
            Self::Fill(_) => 2,
            Self::Host(_) => 3,
            Self::Child(_) => 4,
            Self::Empty => 5,
            Self::WaitEvent(_) => 6,
            Self::RecordEvent(_) => 7,
            Self::Alloc { .. } => 10,
            Self::Free(_) => 11,
        }
    }

    pub fn is_memory(&self) -> bool {
        matches!(self, Self::Alloc { .. } | Self::Free(_))
    }
}

impl Call {
    pub fn add_graph(&mut self) -> Handle {
        let id = state::next(&mut self.ids.graph);
        let graph = self.graphs.insert(Graph { id, ..Graph::default() });
        self.notify(Notice { change: Change::GraphCreated, graph, ..Notice::default() });
        graph
    }

    /// Checks that nodes are distinct and in a graph.
    pub fn check_nodes(&self, graph: Handle, nodes: &[Handle]) -> Result {
        self.graphs.get(graph)?;
        valid(nodes.len() < 2 || nodes.iter().collect::<BTreeSet<_>>().len() == nodes.len())?;
        nodes.iter().try_for_each(|node| valid(self.nodes.get(*node)?.graph == graph))
    }

    /// A child graph in `work` is cloned.
    pub fn add_node(&mut self, graph: Handle, after: &[Handle], work: Work) -> Result<Handle> {
        self.check_nodes(graph, after)?;
        let work = Arc::new(self.adopt(work)?);
        let (local_id, node_type, after) = (self.graphs[graph].nodes_made, work.node_type(), after.to_vec());
        let node = Node { graph, local_id, work, after, original: 0, enabled: true, argument_pointers: Vec::new() };
        let node = self.nodes.insert(node);
        self.graphs[graph].nodes_made += 1;
        self.graphs[graph].nodes.push(node);
        self.notify(Notice { change: Change::NodeCreated, graph, node, node_type, ..Notice::default() });
        Ok(node)
    }

    pub fn adopt(&mut self, work: Work) -> Result<Work> {
        let Work::Child(graph) = work else { return Ok(work) };
        require(!self.has_memory_nodes(graph)?, NOT_SUPPORTED)?;
        self.clone_graph(graph, true).map(Work::Child)
    }

    pub fn has_memory_nodes(&self, graph: Handle) -> Result<bool> {
        Ok(self.graphs.get(graph)?.nodes.iter().any(|node| self.nodes[*node].work.is_memory()))
    }

    /// Checks that some graph's node allocates at an address.
    pub fn graph_allocation(&self, address: u64) -> Result {
        valid(self.memory.is_planned(address))
    }

    fn allocates_at(&self, wanted: u64) -> bool {
        self.nodes.iter().any(|(_, node)| matches!(*node.work, Work::Alloc { address, .. } if address == wanted))
    }

    pub fn clone_graph(&mut self, original_graph: Handle, owned: bool) -> Result<Handle> {
        let originals = self.graphs.get(original_graph)?.nodes.clone();
        let (graph, mut clones) = (self.add_graph(), BTreeMap::new());
        self.graphs[graph].owned = owned;
        for &original_node in &originals {
            let node = self.add_node(graph, &[], Work::clone(&self.nodes[original_node].work))?;
            self.nodes[node].original = original_node;
            clones.insert(original_node, node);
            let change = Change::NodeCloned;
            self.notify(Notice { change, graph, node, original_graph, original_node, ..Notice::default() });
        }
        for original in originals {
            self.nodes[clones[&original]].after = self.nodes[original].after.iter().map(|node| clones[node]).collect();
        }
        Ok(graph)
    }

    pub fn destroy_graph(&mut self, graph: Handle) {
        self.notify(Notice { change: Change::GraphDestroying, graph, ..Notice::default() });
        for node in self.graphs.get(graph).map_or(Vec::new(), |graph| graph.nodes.clone()) {
            self.destroy_node(graph, node);
        }
        let _ = self.graphs.remove(graph);
    }

    fn destroy_node(&mut self, graph: Handle, node: Handle) {
        self.notify(Notice { change: Change::NodeDestroying, graph, node, ..Notice::default() });
        match self.nodes.remove(node).as_ref().map(|node| &*node.work) {
            Ok(&Work::Child(child)) => self.destroy_graph(child),
            Ok(&Work::Alloc { address, .. }) if !self.allocates_at(address) => self.memory.forget_plan(address),
            _ => {}
        }
    }

    pub fn with_ancestors(&self, mut pending: Vec<Handle>) -> BTreeSet<Handle> {
        let mut found = BTreeSet::new();
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(self.nodes.get(node).iter().flat_map(|node| &node.after));
            }
        }
        found
    }

    fn edges(&self, graph: Handle) -> Result<(Vec<Handle>, Vec<Handle>)> {
        let nodes = self.graphs.get(graph)?.nodes.iter();
        Ok(nodes.flat_map(|to| self.nodes[*to].after.iter().map(|from| (*from, *to))).unzip())
    }

    fn change_edges(&mut self, graph: Handle, from: &[Handle], to: &[Handle], add: bool) -> Result {
        for (&from, &to) in from.iter().zip(to) {
            self.check_nodes(graph, &[from, to])?;
            let after = &mut self.nodes[to].after;
            valid(after.contains(&from) != add)?;
            if add { after.push(from) } else { after.retain(|node| *node != from) }
        }
        Ok(())
    }
}

/// Every edge here is of the default kind, whose `CUgraphEdgeData` is all zeros.
fn plain_edges(out: Out<u64>, count: Out<usize>) -> Result {
    (0..count.get()?).filter(|_| !out.is_null()).try_for_each(|index| out.set_at(index, 0))
}

api! { c;
    10000 fn cuGraphCreate(out: Out<Handle>, flags: u32) {
        valid(flags == 0)?;
        out.check()?.set(c.add_graph())
    }
    10000 fn cuGraphDestroy(graph: Handle) {
        valid(!c.graphs.get(graph)?.owned).map(|()| c.destroy_graph(graph))
    }
    10000 fn cuGraphClone(out: Out<Handle>, original_graph: Handle) {
        require(!c.has_memory_nodes(original_graph)?, NOT_SUPPORTED)?;
        let graph = out.check().and_then(|_| c.clone_graph(original_graph, false))?;
        c.notify(Notice { change: Change::GraphCloned, graph, original_graph, ..Notice::default() });
        out.set(graph)
    }
    10000 fn cuGraphNodeFindInClone(out: Out<Handle>, original: Handle, clone: Handle) {
        c.nodes.get(original)?;
        let found = c.graphs.get(clone)?.nodes.iter().find(|node| c.nodes[**node].original == original);
        out.set(*found.ok_or(INVALID_VALUE)?)
    }
    10000 fn cuGraphDestroyNode(node: Handle) {
        let graph = c.nodes.get(node)?.graph;
        require(!c.has_memory_nodes(graph)?, NOT_SUPPORTED)?;
        c.graphs[graph].nodes.retain(|other| *other != node);
        for other in c.graphs[graph].nodes.clone() {
            c.nodes[other].after.retain(|before| *before != node);
        }
        c.destroy_node(graph, node);
        Ok(())
    }
    10000 fn cuGraphAddDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) {
        c.change_edges(graph, from.slice(count)?, to.slice(count)?, true)
    }
    12030 fn cuGraphAddDependencies_v2(graph: Handle, from: In<Handle>, to: In<Handle>, _edges: usize, count: usize) {
        Call::cuGraphAddDependencies(c, graph, from, to, count)
    }
    10000 fn cuGraphRemoveDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) {
        c.change_edges(graph, from.slice(count)?, to.slice(count)?, false)
    }
    12030 fn cuGraphRemoveDependencies_v2(
        graph: Handle, from: In<Handle>, to: In<Handle>, _edges: usize, count: usize,
    ) {
        Call::cuGraphRemoveDependencies(c, graph, from, to, count)
    }
    10000 fn cuGraphGetNodes(graph: Handle, out: Out<Handle>, count: Out<usize>) {
        out.list(count, &c.graphs.get(graph)?.nodes)
    }
    10000 fn cuGraphGetRootNodes(graph: Handle, out: Out<Handle>, count: Out<usize>) {
        let nodes = c.graphs.get(graph)?.nodes.iter().copied();
        out.list(count, &nodes.filter(|node| c.nodes[*node].after.is_empty()).collect::<Vec<_>>())
    }
    10000 fn cuGraphGetEdges(graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) {
        let (edges, room) = (c.edges(graph)?, count.get()?);
        valid(from.is_null() == to.is_null())?;
        from.list(count, &edges.0)?;
        count.set(room).and_then(|()| to.list(count, &edges.1))
    }
    12030 fn cuGraphGetEdges_v2(graph: Handle, from: Out<Handle>, to: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        plain_edges(edges, count)?;
        Call::cuGraphGetEdges(c, graph, from, to, count)
    }
    10000 fn cuGraphNodeGetDependencies(node: Handle, out: Out<Handle>, count: Out<usize>) {
        out.list(count, &c.nodes.get(node)?.after)
    }
    12030 fn cuGraphNodeGetDependencies_v2(node: Handle, out: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        plain_edges(edges, count)?;
        Call::cuGraphNodeGetDependencies(c, node, out, count)
    }
    10000 fn cuGraphNodeGetDependentNodes(node: Handle, out: Out<Handle>, count: Out<usize>) {
        let others = c.graphs[c.nodes.get(node)?.graph].nodes.iter().copied();
        out.list(count, &others.filter(|other| c.nodes[*other].after.contains(&node)).collect::<Vec<_>>())
    }
    12030 fn cuGraphNodeGetDependentNodes_v2(node: Handle, out: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        plain_edges(edges, count)?;
        Call::cuGraphNodeGetDependentNodes(c, node, out, count)
    }
    10000 fn cuGraphNodeGetType(node: Handle, out: Out<u32>) {
        out.set(c.nodes.get(node)?.work.node_type())
    }
    13010 fn cuGraphNodeGetContainingGraph(node: Handle, out: Out<Handle>) {
        out.set(c.nodes.get(node)?.graph)
    }
    13010 fn cuGraphNodeGetLocalId(node: Handle, out: Out<u32>) {
        out.set(c.nodes.get(node)?.local_id)
    }
    13010 fn cuGraphNodeGetToolsId(node: Handle, out: Out<u64>) {
        c.nodes.get(node).and_then(|node| out.set(tools_id(&c.graphs[node.graph], node)))
    }
    13010 fn cuGraphGetId(graph: Handle, out: Out<u32>) {
        out.set(c.graphs.get(graph)?.id)
    }
}
