//! What Kineto's categories and names mean, in the spelling of 2021 and of today, for CUDA and for ROCm.

use crate::event::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Category {
    Kernel,
    Copy,
    Fill,
    Call,
    Range(RangeKind),
}

pub fn category(name: &[u8]) -> Option<Category> {
    Some(match name {
        b"kernel" | b"Kernel" => Category::Kernel,
        b"gpu_memcpy" | b"Memcpy" => Category::Copy,
        b"gpu_memset" | b"Memset" => Category::Fill,
        b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Category::Call,
        b"cpu_op" | b"Operator" => Category::Range(RangeKind::Operator),
        b"user_annotation" => Category::Range(RangeKind::User),
        b"python_function" => Category::Range(RangeKind::Function),
        _ => return None,
    })
}

/// The class of a function such as `cudaMemcpyAsync`, `cuLaunchKernelEx` or `hipExtModuleLaunchKernel`.
pub fn operation(function: &str) -> Op {
    let has = |part: &str| function.contains(part);
    let kind = match () {
        () if has("Host") => MemoryKind::Pinned,
        () if has("Managed") => MemoryKind::Managed,
        () if has("Async") => MemoryKind::Pool,
        () if has("Array") => MemoryKind::Array,
        () if has("MemCreate") || has("MemRelease") => MemoryKind::Virtual,
        () => MemoryKind::Device,
    };
    match () {
        () if has("GraphLaunch") => Op::GraphLaunch(GraphId::default()),
        // These build a graph, or ask about something, and only sound like work.
        () if has("Graph") || has("Get") => Op::Other,
        () if has("Launch") && !has("HostFunc") => Op::Launch(Kernel::default()),
        () if has("Memcpy") => Op::Copy(Transfer { synchronous: !has("Async"), ..Transfer::default() }),
        () if has("Memset") => Op::Fill { bytes: 0 },
        () if has("StreamSynchronize") => Op::Wait(WaitFor::Stream),
        () if has("EventSynchronize") => Op::Wait(WaitFor::Event),
        () if has("Synchronize") => Op::Wait(WaitFor::Context),
        () if has("Malloc") || has("Alloc") || has("MemCreate") => Op::Alloc { kind, bytes: 0 },
        () if (has("Free") && !has("AddressFree")) || has("MemRelease") => Op::Free { kind },
        () => Op::Other,
    }
}

/// What a name such as `Memcpy HtoD (Pageable -> Device)` says. An array is device memory.
pub fn transfer(name: &str, bytes: u64) -> Transfer {
    const DIRECTIONS: [(&[&str], Direction); 5] = [
        (&["HtoD", "HtoA", "HostToDevice"], Direction::HostToDevice),
        (&["DtoH", "AtoH", "DeviceToHost"], Direction::DeviceToHost),
        (&["DtoD", "DtoA", "AtoD", "AtoA", "DeviceToDevice"], Direction::DeviceToDevice),
        (&["PtoP"], Direction::Peer),
        (&["HtoH"], Direction::HostToHost),
    ];
    let named = DIRECTIONS.iter().find(|(spellings, _)| spellings.iter().any(|spelling| name.contains(spelling)));
    let direction = named.map_or(Direction::Unknown, |&(_, direction)| direction);
    Transfer { direction, bytes, synchronous: false, pageable: name.contains("Pageable") }
}
