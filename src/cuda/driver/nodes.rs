//! Reads what a graph's nodes do. Asking the driver works alike for graphs that were captured and that were built.

use std::mem::MaybeUninit;

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS_v2_st, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraphNodeParams, CUgraphNodeType::*,
};

use super::{Handle, Pointer, SUCCESS, Status, api, copy, field, kernels, virtual_memory};
use crate::event::{Device, NameId, Transfer};
use crate::format::meta::Defined;
use crate::recorder::definitions;

/// The first version of the struct ends before `kern`.
pub type KernelNode = CUDA_KERNEL_NODE_PARAMS_v2_st;

const KERNEL: u32 = CU_GRAPH_NODE_TYPE_KERNEL as u32;
const MEMCPY: u32 = CU_GRAPH_NODE_TYPE_MEMCPY as u32;
const MEMSET: u32 = CU_GRAPH_NODE_TYPE_MEMSET as u32;
const CHILD: u32 = CU_GRAPH_NODE_TYPE_GRAPH as u32;
const ALLOC: u32 = CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32;
const FREE: u32 = CU_GRAPH_NODE_TYPE_MEM_FREE as u32;
const CONDITIONAL: u32 = CU_GRAPH_NODE_TYPE_CONDITIONAL as u32;

/// One thing that a node does. A child graph's node does many, and most other kinds of node do none.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Kernel(NameId),
    Copy(Transfer),
    Fill(u64),
    Memory(MemoryStep),
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryStep {
    Allocate { address: Pointer, bytes: u64, device: Option<Device> },
    Free(Pointer),
}

/// Each node of a graph, in the order in which they were added, with what it does.
pub fn of_graph(graph: Handle) -> Vec<(Handle, Vec<Step>)> {
    // SAFETY: the driver has just accepted this graph, and `nodes` has room for `count`.
    unsafe {
        let mut count = api::ask(|count| api::cuGraphGetNodes(graph, std::ptr::null_mut(), count)).unwrap_or(0);
        let mut nodes = vec![0; count];
        if count == 0 || api::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count) != SUCCESS {
            return Vec::new();
        }
        nodes.into_iter().take(count).map(|node| (node, of_node(node).unwrap_or_else(unreadable))).collect()
    }
}

fn unreadable() -> Vec<Step> {
    let note = "a graph has conditional or unreadable nodes, whose work shows only with CUPTI's device timing";
    definitions::define(Defined::Note(note.into()));
    Vec::new()
}

/// Fetches a node's parameters and reads them.
unsafe fn with<P>(
    query: unsafe fn(Handle, *mut P) -> Status,
    node: Handle,
    read: impl FnOnce(*const P) -> Vec<Step>,
) -> Option<Vec<Step>> {
    let mut params = MaybeUninit::<P>::zeroed();
    // SAFETY: the node is of the kind that `query` is for.
    (unsafe { query(node, params.as_mut_ptr()) } == SUCCESS).then(|| read(params.as_ptr()))
}

unsafe fn of_node(node: Handle) -> Option<Vec<Step>> {
    // SAFETY: each query suits the node's kind, and each reader gets what that query wrote.
    unsafe {
        match api::ask(|kind| api::cuGraphNodeGetType(node, kind))? {
            KERNEL => [api::cuGraphKernelNodeGetParams_v2, api::cuGraphKernelNodeGetParams]
                .into_iter()
                .find_map(|query| with(query, node, |params| kernel(params, true))),
            MEMCPY => with(api::cuGraphMemcpyNodeGetParams, node, |params| copy(params)),
            MEMSET => with(api::cuGraphMemsetNodeGetParams, node, |params| fill(params)),
            CHILD => with(api::cuGraphChildGraphNodeGetGraph, node, |graph| child(*graph)),
            ALLOC => with(api::cuGraphMemAllocNodeGetParams, node, |params| {
                let device = virtual_memory::device_at(&raw const (*params).poolProps.location);
                vec![Step::Memory(MemoryStep::Allocate {
                    address: field!(params.dptr),
                    bytes: field!(params.bytesize) as u64,
                    device,
                })]
            }),
            FREE => {
                with(api::cuGraphMemFreeNodeGetParams, node, |address| vec![Step::Memory(MemoryStep::Free(*address))])
            }
            CONDITIONAL => None,
            _ => Some(Vec::new()),
        }
    }
}

pub unsafe fn kernel(params: *const KernelNode, has_kern: bool) -> Vec<Step> {
    // SAFETY: the driver has accepted or written the parameters.
    let handle = unsafe {
        match field!(params.func as Handle) {
            0 if has_kern => field!(params.kern as Handle),
            function => function,
        }
    };
    vec![Step::Kernel(kernels::name(handle))]
}

pub unsafe fn copy(params: *const CUDA_MEMCPY3D) -> Vec<Step> {
    // SAFETY: the driver has accepted or written the parameters.
    vec![Step::Copy(unsafe { copy::of_3d(params) }.transfer)]
}

pub unsafe fn fill(params: *const CUDA_MEMSET_NODE_PARAMS) -> Vec<Step> {
    // SAFETY: the driver has accepted or written the parameters.
    vec![Step::Fill(copy::volume(unsafe {
        [field!(params.elementSize) as usize, field!(params.width), field!(params.height)]
    }))]
}

pub fn child(graph: Handle) -> Vec<Step> {
    of_graph(graph).into_iter().flat_map(|(_, steps)| steps).collect()
}

pub unsafe fn of_any_kind(params: *const CUgraphNodeParams) -> Vec<Step> {
    // SAFETY: the driver has accepted the parameters, whose type says which member is set. Each member starts as the
    // older struct of its kind does.
    unsafe {
        let member = &raw const (*params).__bindgen_anon_1;
        match field!(params.type_ as u32) {
            KERNEL => kernel(member.cast(), true),
            MEMCPY => copy(&raw const (*member).memcpy.copyParams),
            MEMSET => fill(member.cast()),
            CHILD => child(field!(member.graph.graph as Handle)),
            _ => Vec::new(),
        }
    }
}
