//! Every function of NCCL's that gputap intercepts. The hooks, the shim's exports and the check against nccl.h are all
//! made from this table. A row has the export, its parameters, and what the call asks for.

#[rustfmt::skip]
macro_rules! nccl_functions { ($make:ident) => { $make! {
    ncclAllReduce (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, comm: Comm, stream: Handle) => work(AllReduce, n, of, op, -1, comm, stream);
    ncclBroadcast (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle) => work(Broadcast, n, of, 0, root, comm, stream);
    ncclBcast (_data: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle) => work(Broadcast, n, of, 0, root, comm, stream);
    ncclReduce (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, root: i32, comm: Comm, stream: Handle) => work(Reduce, n, of, op, root, comm, stream);
    ncclAllGather (_from: Opaque, _to: Opaque, n: usize, of: i32, comm: Comm, stream: Handle) => work(AllGather, n, of, 0, -1, comm, stream);
    ncclReduceScatter (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, comm: Comm, stream: Handle) => work(ReduceScatter, n, of, op, -1, comm, stream);
    ncclAlltoAll (_from: Opaque, _to: Opaque, n: usize, of: i32, comm: Comm, stream: Handle) => work(AllToAll, n, of, 0, -1, comm, stream);
    ncclGather (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle) => work(Gather, n, of, 0, root, comm, stream);
    ncclScatter (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle) => work(Scatter, n, of, 0, root, comm, stream);
    ncclSend (_from: Opaque, n: usize, of: i32, peer: i32, comm: Comm, stream: Handle) => work(CollectiveKind::Send, n, of, 0, peer, comm, stream);
    ncclRecv (_to: Opaque, n: usize, of: i32, peer: i32, comm: Comm, stream: Handle) => work(Receive, n, of, 0, peer, comm, stream);

    ncclAllReduceConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, comm: Comm, stream: Handle, _config: Opaque) => work(AllReduce, n, of, op, -1, comm, stream);
    ncclBroadcastConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle, _config: Opaque) => work(Broadcast, n, of, 0, root, comm, stream);
    ncclReduceConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, root: i32, comm: Comm, stream: Handle, _config: Opaque) => work(Reduce, n, of, op, root, comm, stream);
    ncclAllGatherConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, comm: Comm, stream: Handle, _config: Opaque) => work(AllGather, n, of, 0, -1, comm, stream);
    ncclReduceScatterConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, op: i32, comm: Comm, stream: Handle, _config: Opaque) => work(ReduceScatter, n, of, op, -1, comm, stream);
    ncclAlltoAllConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, comm: Comm, stream: Handle, _config: Opaque) => work(AllToAll, n, of, 0, -1, comm, stream);
    ncclGatherConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle, _config: Opaque) => work(Gather, n, of, 0, root, comm, stream);
    ncclScatterConfig (_from: Opaque, _to: Opaque, n: usize, of: i32, root: i32, comm: Comm, stream: Handle, _config: Opaque) => work(Scatter, n, of, 0, root, comm, stream);

    ncclGroupStart () => Request::GroupStart;
    ncclGroupEnd () => Request::GroupEnd { runs: true };
    ncclGroupSimulateEnd (_info: Opaque) => Request::GroupEnd { runs: false };

    ncclCommInitRank (made: Made, size: i32, id: UniqueId, rank: i32) => create(made, size, rank, &id, std::ptr::null());
    ncclCommInitRankConfig (made: Made, size: i32, id: UniqueId, rank: i32, config: *const Config) => create(made, size, rank, &id, config);
    ncclCommInitRankScalable (made: Made, size: i32, rank: i32, count: i32, ids: *const UniqueId, config: *const Config) => create(made, size, rank, if count > 0 { ids } else { std::ptr::null() }, config);
    ncclCommInitAll (made: Made, size: i32, _devices: Opaque) => create_all(made, size);
    ncclCommSplit (comm: Comm, color: i32, _key: i32, made: Made, config: *const Config) => Request::Split { parent: comm, color, made, name: name_in(config) };
    ncclCommShrink (comm: Comm, excluded: *const i32, count: i32, made: Made, config: *const Config, _flags: i32) => shrink(comm, excluded, count, made, config);
    ncclCommGrow (_comm: Comm, size: i32, _id: Opaque, rank: i32, made: Made, config: *const Config) => Request::Grow { size, rank, made, name: name_in(config) };
    ncclCommDestroy (comm: Comm) => Request::End(comm);
    ncclCommAbort (comm: Comm) => Request::End(comm);

    // These can block, so they show as calls.
    ncclCommFinalize (_comm: Comm) => Request::Other;
    ncclCommRevoke (_comm: Comm, _flags: i32) => Request::Other;
    ncclCommSuspend (_comm: Comm, _flags: i32) => Request::Other;
    ncclCommResume (_comm: Comm) => Request::Other;
    ncclCommWindowRegister (_comm: Comm, _data: Opaque, _n: usize, _made: Opaque, _flags: i32) => Request::Other;
} } }
pub(crate) use nccl_functions;
