//! The parameters of each kind of graph node: adding a node, reading it, and changing it.

use std::sync::Arc;

use crate::copy_strided::Copy3D;
use crate::fill::Fill;
use crate::host_jobs::{HostFn, HostFunction};
use crate::launch::{Extra, Geometry, Pointers};
use crate::pool::{self, Location, PoolProperties};
use crate::prelude::*;
use crate::work::Work;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelV1 {
    function: Handle,
    geometry: Geometry,
    pointers: Pointers,
    extra: Extra,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2` and `_v3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelV2 {
    first: KernelV1,
    /// Used when the function is null.
    kernel: Handle,
    context: Handle,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memset {
    address: u64,
    pitch: u64,
    value: u32,
    element: u32,
    width: u64,
    height: u64,
}

/// `CUDA_HOST_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Host {
    function: Option<HostFn>,
    data: usize,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Allocation {
    properties: PoolProperties,
    access: usize,
    access_count: usize,
    bytes: u64,
    address: u64,
}

/// `CUgraphNodeParams` is a type, then at this offset the struct for that type.
const TAGGED_BODY: usize = 16;
/// Where `CUDA_MEMCPY_NODE_PARAMS` has its copy.
const COPY_IN_BODY: usize = 16;

fn host(Host { function, data }: Host) -> Result<Work> {
    Ok(Work::Host(HostFunction::Plain(function.ok_or(INVALID_VALUE)?, data)))
}

impl Call {
    fn kernel_v1(&self, KernelV1 { function, geometry, pointers, extra }: KernelV1) -> Result<Work> {
        self.checked_launch(function, geometry, (pointers, extra), true).map(Work::Kernel)
    }

    fn kernel_v2(&self, KernelV2 { first, kernel, .. }: KernelV2) -> Result<Work> {
        self.kernel_v1(KernelV1 { function: if first.function == 0 { kernel } else { first.function }, ..first })
    }

    fn memcpy(&self, copy: Copy3D) -> Result<Work> {
        let transfer = self.strided(copy)?;
        valid(transfer.bytes() > 0).map(|()| Work::Copy(Box::new(transfer)))
    }

    fn memset(&self, Memset { address, pitch, value, element, width, height }: Memset) -> Result<Work> {
        self.checked_fill(Fill { element, ..Fill::new(address, value, pitch, width, height) }).map(Work::Fill)
    }

    fn with_event(&self, work: fn(Handle) -> Work, event: Handle) -> Result<Work> {
        self.events.get(event).map(|_| work(event))
    }

    fn allocation(&mut self, place: Out<Allocation>) -> Result<Work> {
        let allocation @ Allocation { properties, bytes, .. } = place.get()?;
        let device = properties.location.device()?.ok_or(INVALID_VALUE)?;
        valid(properties.kind == pool::PINNED && bytes > 0)?;
        let address = self.memory.plan_graph_allocation(bytes, device)?;
        place.set(Allocation { address, ..allocation }).map(|()| Work::Alloc { address, bytes, device })
    }

    fn tagged(&mut self, tagged: Out<u32>) -> Result<Work> {
        let body = tagged.check()?.field::<u8>(TAGGED_BODY);
        match tagged.get()? {
            0 => self.kernel_v2(body.cast().get()?),
            1 => self.memcpy(body.field(COPY_IN_BODY).get()?),
            2 => self.memset(body.cast().get()?),
            3 => host(body.cast().get()?),
            4 => body.cast().get().map(Work::Child),
            5 => Ok(Work::Empty),
            6 => self.with_event(Work::WaitEvent, body.cast().get()?),
            7 => self.with_event(Work::RecordEvent, body.cast().get()?),
            10 => self.allocation(body.cast()),
            11 => body.cast().get().and_then(|address| self.graph_allocation(address).map(|()| Work::Free(address))),
            8 | 9 | 12 | 13 => Err(NOT_SUPPORTED),
            _ => Err(INVALID_VALUE),
        }
    }

    fn add(&mut self, out: Out<Handle>, graph: Handle, after: &[Handle], work: Work) -> Result {
        out.check()?.set(self.add_node(graph, after, work)?)
    }

    fn set(&mut self, node: Handle, work: Work) -> Result {
        valid(self.nodes.get(node)?.work.node_type() == work.node_type() && !work.is_memory())?;
        let work = Arc::new(self.adopt(work)?);
        if let Work::Child(old) = *std::mem::replace(&mut self.nodes[node].work, work) {
            self.destroy_graph(old);
        }
        Ok(())
    }

    fn read_kernel(&mut self, node: Handle) -> Result<KernelV2> {
        let found = self.nodes.get_mut(node)?;
        let Work::Kernel(launch) = &*found.work else { return Err(INVALID_VALUE) };
        let start = launch.arguments.as_ptr() as usize;
        found.argument_pointers.clear();
        found.argument_pointers.extend(launch.kernel.parameters.iter().map(|range| start + range.start));
        let geometry = Geometry { grid: launch.grid, block: launch.block, shared: launch.shared };
        let pointers = In::lend(&found.argument_pointers).cast();
        let first = KernelV1 { function: launch.function, geometry, pointers, extra: In::null() };
        Ok(KernelV2 { first, kernel: 0, context: 0 })
    }

    /// Writes a node's parameters, as the struct of its type, if it is of the type that is expected.
    fn read<T: Copy>(&mut self, node: Handle, expected: u32, out: Out<T>) -> Result {
        let work = self.nodes.get(node)?.work.clone();
        valid(work.node_type() == expected)?;
        match *work {
            Work::Kernel(_) => out.cast().set(self.read_kernel(node)?),
            Work::Copy(ref transfer) => out.cast().set(self.describe_copy(transfer)),
            Work::Fill(Fill { address, pitch, value, element, width, height, .. }) => {
                out.cast().set(Memset { address, pitch, value, element, width, height })
            }
            Work::Host(HostFunction::Plain(function, data)) => out.cast().set(Host { function: Some(function), data }),
            Work::Child(handle) | Work::WaitEvent(handle) | Work::RecordEvent(handle) | Work::Free(handle) => {
                out.cast().set(handle)
            }
            Work::Alloc { address, bytes, device } => {
                let location = Location { kind: 1, id: device as i32 };
                let properties = PoolProperties { kind: pool::PINNED, location, ..PoolProperties::default() };
                out.cast().set(Allocation { properties, bytes, address, ..Allocation::default() })
            }
            Work::Host(HostFunction::Callback(..)) | Work::Empty => Ok(()),
        }
    }
}

api! { c;
    10000 fn cuGraphAddKernelNode(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: In<KernelV1>,
    ) {
        c.add(out, graph, after.slice(count)?, c.kernel_v1(given.get()?)?)
    }
    10000 fn cuGraphKernelNodeGetParams(node: Handle, out: Out<KernelV1>) {
        out.set(c.read_kernel(node)?.first)
    }
    10000 fn cuGraphKernelNodeSetParams(node: Handle, given: In<KernelV1>) {
        c.set(node, c.kernel_v1(given.get()?)?)
    }
    10010 fn cuGraphExecKernelNodeSetParams(exec: Handle, node: Handle, given: In<KernelV1>) {
        c.set_in_exec(exec, node, c.kernel_v1(given.get()?)?)
    }
    12000 fn cuGraphAddKernelNode_v2(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: In<KernelV2>,
    ) {
        c.add(out, graph, after.slice(count)?, c.kernel_v2(given.get()?)?)
    }
    12000 fn cuGraphKernelNodeGetParams_v2(node: Handle, out: Out<KernelV2>) {
        c.read(node, 0, out)
    }
    12000 fn cuGraphKernelNodeSetParams_v2(node: Handle, given: In<KernelV2>) {
        c.set(node, c.kernel_v2(given.get()?)?)
    }
    12000 fn cuGraphExecKernelNodeSetParams_v2(exec: Handle, node: Handle, given: In<KernelV2>) {
        c.set_in_exec(exec, node, c.kernel_v2(given.get()?)?)
    }
    10000 fn cuGraphAddMemcpyNode(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: In<Copy3D>, _context: Handle,
    ) {
        c.add(out, graph, after.slice(count)?, c.memcpy(given.get()?)?)
    }
    10000 fn cuGraphMemcpyNodeGetParams(node: Handle, out: Out<Copy3D>) {
        c.read(node, 1, out)
    }
    10000 fn cuGraphMemcpyNodeSetParams(node: Handle, given: In<Copy3D>) {
        c.set(node, c.memcpy(given.get()?)?)
    }
    10020 fn cuGraphExecMemcpyNodeSetParams(exec: Handle, node: Handle, given: In<Copy3D>, _context: Handle) {
        c.set_in_exec(exec, node, c.memcpy(given.get()?)?)
    }
    10000 fn cuGraphAddMemsetNode(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: In<Memset>, _context: Handle,
    ) {
        c.add(out, graph, after.slice(count)?, c.memset(given.get()?)?)
    }
    10000 fn cuGraphMemsetNodeGetParams(node: Handle, out: Out<Memset>) {
        c.read(node, 2, out)
    }
    10000 fn cuGraphMemsetNodeSetParams(node: Handle, given: In<Memset>) {
        c.set(node, c.memset(given.get()?)?)
    }
    10020 fn cuGraphExecMemsetNodeSetParams(exec: Handle, node: Handle, given: In<Memset>, _context: Handle) {
        c.set_in_exec(exec, node, c.memset(given.get()?)?)
    }
    10000 fn cuGraphAddHostNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: In<Host>) {
        c.add(out, graph, after.slice(count)?, host(given.get()?)?)
    }
    10000 fn cuGraphHostNodeGetParams(node: Handle, out: Out<Host>) {
        c.read(node, 3, out)
    }
    10000 fn cuGraphHostNodeSetParams(node: Handle, given: In<Host>) {
        c.set(node, host(given.get()?)?)
    }
    10020 fn cuGraphExecHostNodeSetParams(exec: Handle, node: Handle, given: In<Host>) {
        c.set_in_exec(exec, node, host(given.get()?)?)
    }
    11010 fn cuGraphAddEventWaitNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle) {
        c.add(out, graph, after.slice(count)?, c.with_event(Work::WaitEvent, event)?)
    }
    11010 fn cuGraphEventWaitNodeGetEvent(node: Handle, out: Out<Handle>) {
        c.read(node, 6, out)
    }
    11010 fn cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle) {
        c.set(node, c.with_event(Work::WaitEvent, event)?)
    }
    11010 fn cuGraphExecEventWaitNodeSetEvent(exec: Handle, node: Handle, event: Handle) {
        c.set_in_exec(exec, node, c.with_event(Work::WaitEvent, event)?)
    }
    11010 fn cuGraphAddEventRecordNode(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle,
    ) {
        c.add(out, graph, after.slice(count)?, c.with_event(Work::RecordEvent, event)?)
    }
    11010 fn cuGraphEventRecordNodeGetEvent(node: Handle, out: Out<Handle>) {
        c.read(node, 7, out)
    }
    11010 fn cuGraphEventRecordNodeSetEvent(node: Handle, event: Handle) {
        c.set(node, c.with_event(Work::RecordEvent, event)?)
    }
    11010 fn cuGraphExecEventRecordNodeSetEvent(exec: Handle, node: Handle, event: Handle) {
        c.set_in_exec(exec, node, c.with_event(Work::RecordEvent, event)?)
    }
    10000 fn cuGraphAddEmptyNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        c.add(out, graph, after.slice(count)?, Work::Empty)
    }
    10000 fn cuGraphAddChildGraphNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle) {
        c.add(out, graph, after.slice(count)?, Work::Child(child))
    }
    10000 fn cuGraphChildGraphNodeGetGraph(node: Handle, out: Out<Handle>) {
        c.read(node, 4, out)
    }
    11010 fn cuGraphExecChildGraphNodeSetParams(exec: Handle, node: Handle, child: Handle) {
        c.set_in_exec(exec, node, Work::Child(child))
    }
    11040 fn cuGraphAddMemAllocNode(
        out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: Out<Allocation>,
    ) {
        let work = c.allocation(given)?;
        c.add(out, graph, after.slice(count)?, work)
    }
    11040 fn cuGraphMemAllocNodeGetParams(node: Handle, out: Out<Allocation>) {
        c.read(node, 10, out)
    }
    11040 fn cuGraphAddMemFreeNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: u64) {
        c.graph_allocation(address)?;
        c.add(out, graph, after.slice(count)?, Work::Free(address))
    }
    11040 fn cuGraphMemFreeNodeGetParams(node: Handle, out: Out<u64>) {
        c.read(node, 11, out)
    }
    12020 fn cuGraphAddNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, given: Out<u32>) {
        let work = c.tagged(given)?;
        c.add(out, graph, after.slice(count)?, work)
    }
    12030 fn cuGraphAddNode_v2(
        out: Out<Handle>, graph: Handle, after: In<Handle>, _edges: usize, count: usize, given: Out<u32>,
    ) {
        Call::cuGraphAddNode(c, out, graph, after, count, given)
    }
    12020 fn cuGraphNodeSetParams(node: Handle, given: Out<u32>) {
        valid(!c.nodes.get(node)?.work.is_memory())?;
        c.tagged(given).and_then(|work| c.set(node, work))
    }
    12020 fn cuGraphExecNodeSetParams(exec: Handle, node: Handle, given: Out<u32>) {
        valid(!c.nodes.get(node)?.work.is_memory())?;
        c.tagged(given).and_then(|work| c.set_in_exec(exec, node, work))
    }
    13020 fn cuGraphNodeGetParams(node: Handle, out: Out<u32>) {
        let node_type = c.nodes.get(node)?.work.node_type();
        out.cast().set([0u8; 256]).and(out.set(node_type))?;
        c.read(node, node_type, out.field::<u8>(TAGGED_BODY + if node_type == 1 { COPY_IN_BODY } else { 0 }))
    }
}
