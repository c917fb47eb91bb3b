//! The functions of nccl.h. Each is also there with a `p` in front, as in the real library.

use std::ffi::c_char;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::communicator::{Communicator, NO_COLOR, find, find_ready, hash};
use crate::group::{self, Split};
use crate::kernel::{Kind, Operation, TYPES};
use crate::{IN_PROGRESS, INVALID_ARGUMENT, Result, driver, valid};

const VERSION: i32 = 23207;
const REDUCTIONS: u32 = 5;

type Id = [u64; 16];
type Out<'a, T> = Option<&'a mut T>;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId(Id);

/// The start of `ncclConfig_t`.
#[repr(C)]
struct Config {
    header: [u64; 2],
    blocking: i32,
}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            #[unsafe(export_name = concat!("p", stringify!($name)))]
            extern "C" fn twin($($argument: $type),*) -> u32 {
                let body = || -> Result { $body };
                body().err().unwrap_or(0)
            }
            twin($($argument),*)
        }
    )*};
}

fn set<T>(out: Out<T>, value: T) -> Result {
    out.map(|out| *out = value).ok_or(INVALID_ARGUMENT)
}

fn new_token() -> u64 {
    RandomState::new().hash_one((std::process::id(), crate::os::monotonic()))
}

fn create(made: Out<usize>, size: i32, id: &Id, rank: i32, config: Option<&Config>) -> Result {
    let (made, blocking) = (made.ok_or(INVALID_ARGUMENT)?, config.is_none_or(|config| config.blocking != 0));
    let communicator = Communicator::new(hash(id), rank, size, driver::current_device()?, blocking)?;
    *made = communicator.handle();
    group::add(|group| group.joins.push(communicator))
}

fn submit(
    kind: Kind,
    (count, data_type): (u64, u32),
    reduction: u32,
    peer: Option<i32>,
    comm: usize,
    stream: usize,
) -> Result {
    let communicator = find_ready(comm)?;
    valid((data_type as usize) < TYPES.len() && reduction < REDUCTIONS)?;
    valid(peer.is_none_or(|peer| (0..communicator.size as i32).contains(&peer)))?;
    let operation = Operation { kind, count, data_type, reduction, peer: peer.unwrap_or(-1), stream };
    // A collective of nothing is skipped.
    group::add(|group| {
        if count != 0 || matches!(kind, Kind::Send | Kind::Recv) {
            group.push(communicator, operation);
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(result: u32) -> *const c_char {
    let texts = [c"no error", c"CUDA error", c"system error", c"internal error", c"invalid argument", c"invalid usage"];
    let other = if result == IN_PROGRESS { c"in progress" } else { c"unknown result code" };
    texts.get(result as usize).unwrap_or(&other).as_ptr()
}

api! {
    fn ncclGetVersion(version: Out<i32>) { set(version, VERSION) }
    fn ncclGetUniqueId(id: Out<[u8; 128]>) {
        let token = new_token().to_ne_bytes();
        set(id, std::array::from_fn(|index| token.get(index).copied().unwrap_or(0)))
    }

    fn ncclCommInitRank(made: Out<usize>, size: i32, id: UniqueId, rank: i32) { create(made, size, &id.0, rank, None) }
    fn ncclCommInitRankConfig(made: Out<usize>, size: i32, id: UniqueId, rank: i32, config: Option<&Config>) {
        create(made, size, &id.0, rank, config)
    }
    fn ncclCommInitRankScalable(made: Out<usize>, size: i32, rank: i32, count: i32, ids: *const Id, config: Option<&Config>) {
        valid(count > 0 && !ids.is_null())?;
        // SAFETY: the program passes at least one id.
        create(made, size, &unsafe { ids.read_unaligned() }, rank, config)
    }
    fn ncclCommInitAll(made: *mut usize, size: i32, devices: *const i32) {
        valid(!made.is_null() && size > 0)?;
        let token = new_token();
        // SAFETY: both lists have `size` places, and the second may be null.
        let all: Result<Vec<_>> = (0..size).map(|rank| unsafe {
            let device = if devices.is_null() { rank } else { *devices.add(rank as usize) };
            Communicator::new(token, rank, size, device, true).inspect(|one| *made.add(rank as usize) = one.handle())
        }).collect();
        all.and_then(|all| group::add(|group| group.joins.extend(all)))
    }
    fn ncclCommSplit(comm: usize, color: i32, key: i32, made: Option<&'static AtomicUsize>, config: Option<&Config>) {
        let (parent, made) = (find_ready(comm)?, made.ok_or(INVALID_ARGUMENT)?);
        valid(color >= NO_COLOR)?;
        made.store(0, Release);
        let blocking = config.map_or(parent.blocking, |config| config.blocking != 0);
        group::add(|group| group.splits.push(Split { parent, meeting: parent.ask_to_split(color, key), blocking, made }))
    }
    fn ncclCommFinalize(comm: usize) { find_ready(comm).map(Communicator::drain) }
    fn ncclCommDestroy(comm: usize) {
        if comm == 0 { Ok(()) } else { find_ready(comm).inspect(|found| found.drain()).map(Communicator::end) }
    }
    fn ncclCommAbort(comm: usize) { if comm == 0 { Ok(()) } else { find(comm).map(Communicator::end) } }
    fn ncclCommGetAsyncError(comm: usize, error: Out<u32>) {
        let found = find(comm)?;
        set(error, if found.ready.load(Acquire) { found.error.load(Acquire) } else { IN_PROGRESS })
    }
    fn ncclCommCount(comm: usize, size: Out<i32>) { set(size, find_ready(comm)?.size as i32) }
    fn ncclCommUserRank(comm: usize, rank: Out<i32>) { set(rank, find_ready(comm)?.rank as i32) }
    fn ncclCommCuDevice(comm: usize, device: Out<i32>) { set(device, find_ready(comm)?.device) }

    fn ncclGroupStart() { group::start(); Ok(()) }
    fn ncclGroupEnd() { group::end() }
    fn ncclGroupSimulateEnd(_info: usize) { group::discard() }

    fn ncclAllReduce(_from: usize, _to: usize, count: u64, of: u32, op: u32, comm: usize, stream: usize) {
        submit(Kind::AllReduce, (count, of), op, None, comm, stream)
    }
    fn ncclReduceScatter(_from: usize, _to: usize, count: u64, of: u32, op: u32, comm: usize, stream: usize) {
        submit(Kind::ReduceScatter, (count, of), op, None, comm, stream)
    }
    fn ncclReduce(_from: usize, _to: usize, count: u64, of: u32, op: u32, root: i32, comm: usize, stream: usize) {
        submit(Kind::Reduce, (count, of), op, Some(root), comm, stream)
    }
    fn ncclBcast(_data: usize, count: u64, of: u32, root: i32, comm: usize, stream: usize) {
        submit(Kind::Broadcast, (count, of), 0, Some(root), comm, stream)
    }
    fn ncclBroadcast(_from: usize, _to: usize, count: u64, of: u32, root: i32, comm: usize, stream: usize) {
        submit(Kind::Broadcast, (count, of), 0, Some(root), comm, stream)
    }
    fn ncclAllGather(_from: usize, _to: usize, count: u64, of: u32, comm: usize, stream: usize) {
        submit(Kind::AllGather, (count, of), 0, None, comm, stream)
    }
    fn ncclAlltoAll(_from: usize, _to: usize, count: u64, of: u32, comm: usize, stream: usize) {
        submit(Kind::AlltoAll, (count, of), 0, None, comm, stream)
    }
    fn ncclGather(_from: usize, _to: usize, count: u64, of: u32, root: i32, comm: usize, stream: usize) {
        submit(Kind::Gather, (count, of), 0, Some(root), comm, stream)
    }
    fn ncclScatter(_from: usize, _to: usize, count: u64, of: u32, root: i32, comm: usize, stream: usize) {
        submit(Kind::Scatter, (count, of), 0, Some(root), comm, stream)
    }
    fn ncclSend(_from: usize, count: u64, of: u32, peer: i32, comm: usize, stream: usize) {
        submit(Kind::Send, (count, of), 0, Some(peer), comm, stream)
    }
    fn ncclRecv(_to: usize, count: u64, of: u32, peer: i32, comm: usize, stream: usize) {
        submit(Kind::Recv, (count, of), 0, Some(peer), comm, stream)
    }
}
