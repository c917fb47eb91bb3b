//! Copies and fills, in all their shapes.

use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUDA_MEMCPY3D_PEER, CUmemcpy3DOperand,
};
use cudarc::driver::sys::{
    CUmemcpy3DOperandType as OperandType, CUmemorytype as MemoryType, CUpointer_attribute as Attribute,
};

use super::call::{self, Place, Row};
use super::{Function, Handle, Pointer, Status, api, arrays, contexts, field};
use crate::event::{Device, Direction, Op, Transfer};
use crate::listener::Details;

const HOST: u32 = MemoryType::CU_MEMORYTYPE_HOST as u32;
const ARRAY: u32 = MemoryType::CU_MEMORYTYPE_ARRAY as u32;
const UNIFIED: u32 = MemoryType::CU_MEMORYTYPE_UNIFIED as u32;

/// One end of a copy, as far as the call says what it is.
#[derive(Clone, Copy)]
pub enum Side {
    Host(Pointer),
    /// A device's address, or an array.
    Gpu(u64),
    /// The same, in a named context.
    Within(Handle, u64),
    /// The driver tells by the address.
    Any(Pointer),
}

enum Location {
    Host { pageable: bool },
    Gpu(Option<Device>),
}

impl Side {
    fn address(self) -> u64 {
        let (Side::Host(address) | Side::Gpu(address) | Side::Within(_, address) | Side::Any(address)) = self;
        address
    }

    #[inline(always)]
    fn locate(self) -> Location {
        match self {
            Side::Gpu(_) => Location::Gpu(None),
            Side::Within(context, _) => Location::Gpu(contexts::device_of(context)),
            Side::Host(pointer) => Location::Host { pageable: memory_at(pointer).0 == 0 },
            Side::Any(pointer) => match memory_at(pointer) {
                (kind @ (0 | HOST), _) => Location::Host { pageable: kind == 0 },
                (_, ordinal) => Location::Gpu(Device::from_ordinal(ordinal)),
            },
        }
    }
}

/// The device that holds an address, which is None for the host, if the driver knows the address.
pub fn home_of(pointer: Pointer) -> Option<Option<Device>> {
    match memory_at(pointer) {
        (0, _) => None,
        (HOST, _) => Some(None),
        (_, ordinal) => contexts::device(ordinal).map(Some),
    }
}

/// The kind of memory at an address, which is 0 for memory that the driver does not know, and its device.
fn memory_at(pointer: Pointer) -> (u32, i32) {
    let (mut kind, mut ordinal) = (0u32, -1i32);
    let asked =
        [Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE as u32, Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32];
    // SAFETY: each attribute has a place of its size, and any address may be asked about.
    unsafe {
        api::cuPointerGetAttributes(
            2,
            asked.as_ptr(),
            [(&raw mut kind).cast(), (&raw mut ordinal).cast()].as_ptr(),
            pointer,
        )
    };
    (kind, ordinal)
}

#[derive(Clone, Copy, Default)]
pub struct Move {
    pub transfer: Transfer,
    source: u64,
    destination: u64,
}

impl Move {
    #[inline(always)]
    fn new(from: Side, to: Side, extent: [usize; 3]) -> Self {
        let (direction, pageable) = match (from.locate(), to.locate()) {
            (Location::Host { pageable }, Location::Gpu(_)) => (Direction::HostToDevice, pageable),
            (Location::Gpu(_), Location::Host { pageable }) => (Direction::DeviceToHost, pageable),
            (Location::Host { pageable: from }, Location::Host { pageable: to }) => (Direction::HostToHost, from || to),
            (Location::Gpu(Some(from)), Location::Gpu(Some(to))) if from != to => (Direction::Peer, false),
            (Location::Gpu(_), Location::Gpu(_)) => (Direction::DeviceToDevice, false),
        };
        let transfer = Transfer { direction, bytes: volume(extent), synchronous: false, pageable };
        Self { transfer, source: from.address(), destination: to.address() }
    }

    fn details(&self, function: &'static Function) -> Details<'static> {
        Details { api: function.name, source: self.source, destination: self.destination, ..Details::NONE }
    }
}

pub fn volume(extent: [usize; 3]) -> u64 {
    extent.into_iter().fold(1, |bytes, factor| bytes.saturating_mul(factor as u64))
}

/// With no stream it is a synchronous call, though one between devices does not wait for the copy.
#[inline(always)]
pub fn one(function: &'static Function, mut copy: Move, stream: Option<Handle>) -> impl Row {
    let involves_host =
        matches!(copy.transfer.direction, Direction::HostToDevice | Direction::DeviceToHost | Direction::HostToHost);
    copy.transfer.synchronous = stream.is_none() && involves_host;
    call::plan(
        function,
        Place::of_stream(function, stream.unwrap_or(0)),
        Op::Copy(copy.transfer),
        copy.details(function),
    )
}

#[inline(always)]
pub fn linear(function: &'static Function, from: Side, to: Side, bytes: usize, stream: Option<Handle>) -> impl Row {
    one(function, Move::new(from, to, [bytes, 1, 1]), stream)
}

#[inline(always)]
pub fn fill(function: &'static Function, destination: Pointer, extent: [usize; 3], stream: Handle) -> impl Row {
    let op = Op::Fill { bytes: volume(extent) };
    call::plan(function, Place::of_stream(function, stream), op, Details { destination, ..Details::NONE })
}

/// The two ends of a 2D or 3D copy, whose structs name their fields alike. `$gpu` makes a device's end.
macro_rules! sides {
    ($shape:ident, $gpu_from:expr, $gpu_to:expr) => {
        (sides!(@one $shape srcMemoryType srcHost srcDevice srcArray $gpu_from), sides!(@one $shape dstMemoryType dstHost dstDevice dstArray $gpu_to))
    };
    (@one $shape:ident $kind:ident $host:ident $device:ident $array:ident $gpu:expr) => {
        match field!($shape.$kind as u32) {
            HOST => Side::Host(field!($shape.$host as u64)),
            UNIFIED => Side::Any(field!($shape.$device)),
            ARRAY => $gpu(field!($shape.$array as u64)),
            _ => $gpu(field!($shape.$device)),
        }
    };
}

pub unsafe fn of_2d(shape: *const CUDA_MEMCPY2D) -> Move {
    if shape.is_null() {
        return Move::default();
    }
    // SAFETY: the pointer is the program's.
    unsafe {
        let (from, to) = sides!(shape, Side::Gpu, Side::Gpu);
        Move::new(from, to, [field!(shape.WidthInBytes), field!(shape.Height), 1])
    }
}

pub unsafe fn of_3d(shape: *const CUDA_MEMCPY3D) -> Move {
    if shape.is_null() {
        return Move::default();
    }
    // SAFETY: the pointer is the program's.
    unsafe {
        let (from, to) = sides!(shape, Side::Gpu, Side::Gpu);
        Move::new(from, to, [field!(shape.WidthInBytes), field!(shape.Height), field!(shape.Depth)])
    }
}

pub unsafe fn of_3d_peer(shape: *const CUDA_MEMCPY3D_PEER) -> Move {
    if shape.is_null() {
        return Move::default();
    }
    // SAFETY: the pointer is the program's.
    unsafe {
        let within = |context| move |address| Side::Within(context, address);
        let (from, to) =
            sides!(shape, within(field!(shape.srcContext as Handle)), within(field!(shape.dstContext as Handle)));
        Move::new(from, to, [field!(shape.WidthInBytes), field!(shape.Height), field!(shape.Depth)])
    }
}

/// A batch is one call. Its arrays are read past their first entry only once the driver has accepted their length.
fn batch(
    function: &'static Function,
    count: usize,
    stream: Handle,
    nth: impl Fn(usize) -> Move,
) -> impl FnOnce(Status) {
    let first = if count == 0 { Move::default() } else { nth(0) };
    let entered = call::enter(function, Place::of_stream(function, stream), Op::Copy(first.transfer), &Details::NONE);
    move |status| {
        let finished = entered.exit(status, &first.details(function));
        for copy in (1..count).take_while(|_| status == super::SUCCESS).map(nth) {
            finished.add(Op::Copy(copy.transfer), &copy.details(function));
        }
    }
}

pub unsafe fn linear_batch(
    function: &'static Function,
    from: *const Pointer,
    to: *const Pointer,
    sizes: *const usize,
    count: usize,
    stream: Handle,
) -> impl FnOnce(Status) {
    let count = if from.is_null() || to.is_null() || sizes.is_null() { 0 } else { count };
    // SAFETY: each of the program's arrays has `count` entries.
    let nth = move |index| unsafe {
        Move::new(Side::Any(*from.add(index)), Side::Any(*to.add(index)), [*sizes.add(index), 1, 1])
    };
    batch(function, count, stream, nth)
}

pub unsafe fn batch_3d(
    function: &'static Function,
    list: *const CUDA_MEMCPY3D_BATCH_OP,
    count: usize,
    stream: Handle,
) -> impl FnOnce(Status) {
    // SAFETY: the program's list has `count` entries, and an operand's type says which member of its union is set.
    let nth = move |index| unsafe {
        let side = |operand: *const CUmemcpy3DOperand| match field!(operand.type_ as u32) {
            kind if kind == OperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY as u32 => {
                Side::Gpu(field!(operand.op.array.array as u64))
            }
            _ => Side::Any(field!(operand.op.ptr.ptr)),
        };
        let op = list.add(index);
        let (from, to) = (side(&raw const (*op).src), side(&raw const (*op).dst));
        // The width counts an array's elements, if there is an array.
        let element = [from, to]
            .into_iter()
            .find_map(|side| if let Side::Gpu(array) = side { arrays::element_bytes_of(array) } else { None });
        let width = field!(op.extent.width).saturating_mul(element.unwrap_or(1));
        Move::new(from, to, [width, field!(op.extent.height), field!(op.extent.depth)])
    };
    batch(function, if list.is_null() { 0 } else { count }, stream, nth)
}
