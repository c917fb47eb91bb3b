//! Every driver function that gputap intercepts. The hooks, the shim's exports, CUPTI's callbacks and the coverage
//! test are all made from this table, so tracing one more function is one row.
//!
//! A row has the CUDA version that brought this signature, the export, its per-thread form if it has one, the
//! parameters, and a call that runs before the driver's and returns what to do with the driver's status.
//! Rows under `when_wanted` cost nothing while nobody listens. Those under `always` keep totals, names and graphs true.

#[rustfmt::skip]
macro_rules! driver_functions { ($make:ident) => { $make! { f;

when_wanted {
    4000 cuLaunchKernel cuLaunchKernel_ptsz (kernel: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle, params: Params, extra: Params)
        => launch::kernel(f, kernel, [gx, gy, gz], [bx, by, bz], shared, stream, params, extra);
    9000 cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz (kernel: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle, params: Params)
        => launch::kernel(f, kernel, [gx, gy, gz], [bx, by, bz], shared, stream, params, std::ptr::null());
    11060 cuLaunchKernelEx cuLaunchKernelEx_ptsz (config: *const CUlaunchConfig, kernel: Handle, params: Params, extra: Params)
        => launch::configured(f, config, kernel, params, extra);
    2000 cuLaunch (kernel: Handle) => launch::ancient(f, kernel, 1, 1, 0);
    2000 cuLaunchGrid (kernel: Handle, gx: i32, gy: i32) => launch::ancient(f, kernel, gx, gy, 0);
    2000 cuLaunchGridAsync (kernel: Handle, gx: i32, gy: i32, stream: Handle) => launch::ancient(f, kernel, gx, gy, stream);
    10000 cuLaunchHostFunc cuLaunchHostFunc_ptsz (stream: Handle, _function: Opaque, _data: Opaque) => launch::host_function(f, stream);
    13010 cuLaunchHostFunc_v2 cuLaunchHostFunc_v2_ptsz (stream: Handle, _function: Opaque, _data: Opaque, _mode: u32) => launch::host_function(f, stream);

    2000 cuStreamSynchronize cuStreamSynchronize_ptsz (stream: Handle) => wait::stream(f, stream);
    2000 cuEventSynchronize (event: Handle) => wait::event(f, event);
    2000 cuCtxSynchronize () => wait::context(f, 0);
    13000 cuCtxSynchronize_v2 (context: Handle) => wait::context(f, context);

    3020 cuStreamWaitEvent cuStreamWaitEvent_ptsz (stream: Handle, _event: Handle, _flags: u32) => streams::waits(f, stream);
    11070 cuStreamWaitValue32_v2 cuStreamWaitValue32_v2_ptsz (stream: Handle, _address: Pointer, _value: u32, _flags: u32) => streams::waits(f, stream);
    11070 cuStreamWaitValue64_v2 cuStreamWaitValue64_v2_ptsz (stream: Handle, _address: Pointer, _value: u64, _flags: u32) => streams::waits(f, stream);
    11070 cuStreamBatchMemOp_v2 cuStreamBatchMemOp_v2_ptsz (stream: Handle, _count: u32, _list: Opaque, _flags: u32) => streams::waits(f, stream);

    4000 cuMemcpy cuMemcpy_ptds (to: Pointer, from: Pointer, n: usize) => copy::linear(f, Any(from), Any(to), n, None);
    4000 cuMemcpyAsync cuMemcpyAsync_ptsz (to: Pointer, from: Pointer, n: usize, stream: Handle) => copy::linear(f, Any(from), Any(to), n, Some(stream));
    13020 cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz (to: Pointer, from: Pointer, n: usize, _attributes: Opaque, stream: Handle)
        => copy::linear(f, Any(from), Any(to), n, Some(stream));
    3020 cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds (to: Pointer, from: Pointer, n: usize) => copy::linear(f, Host(from), Gpu(to), n, None);
    3020 cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds (to: Pointer, from: Pointer, n: usize) => copy::linear(f, Gpu(from), Host(to), n, None);
    3020 cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds (to: Pointer, from: Pointer, n: usize) => copy::linear(f, Gpu(from), Gpu(to), n, None);
    3020 cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz (to: Pointer, from: Pointer, n: usize, stream: Handle) => copy::linear(f, Host(from), Gpu(to), n, Some(stream));
    3020 cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz (to: Pointer, from: Pointer, n: usize, stream: Handle) => copy::linear(f, Gpu(from), Host(to), n, Some(stream));
    3020 cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz (to: Pointer, from: Pointer, n: usize, stream: Handle) => copy::linear(f, Gpu(from), Gpu(to), n, Some(stream));
    3020 cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds (to: Handle, _at: usize, from: Pointer, n: usize) => copy::linear(f, Gpu(from), Gpu(to), n, None);
    3020 cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds (to: Pointer, from: Handle, _at: usize, n: usize) => copy::linear(f, Gpu(from), Gpu(to), n, None);
    3020 cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds (to: Handle, _at: usize, from: Pointer, n: usize) => copy::linear(f, Host(from), Gpu(to), n, None);
    3020 cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds (to: Pointer, from: Handle, _at: usize, n: usize) => copy::linear(f, Gpu(from), Host(to), n, None);
    3020 cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds (to: Handle, _to_at: usize, from: Handle, _from_at: usize, n: usize) => copy::linear(f, Gpu(from), Gpu(to), n, None);
    3020 cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz (to: Handle, _at: usize, from: Pointer, n: usize, stream: Handle) => copy::linear(f, Host(from), Gpu(to), n, Some(stream));
    3020 cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz (to: Pointer, from: Handle, _at: usize, n: usize, stream: Handle) => copy::linear(f, Gpu(from), Host(to), n, Some(stream));
    4000 cuMemcpyPeer cuMemcpyPeer_ptds (to: Pointer, to_context: Handle, from: Pointer, from_context: Handle, n: usize)
        => copy::linear(f, Within(from_context, from), Within(to_context, to), n, None);
    4000 cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz (to: Pointer, to_context: Handle, from: Pointer, from_context: Handle, n: usize, stream: Handle)
        => copy::linear(f, Within(from_context, from), Within(to_context, to), n, Some(stream));
    3020 cuMemcpy2D_v2 cuMemcpy2D_v2_ptds (shape: *const CUDA_MEMCPY2D) => copy::one(f, copy::of_2d(shape), None);
    3020 cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds (shape: *const CUDA_MEMCPY2D) => copy::one(f, copy::of_2d(shape), None);
    3020 cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz (shape: *const CUDA_MEMCPY2D, stream: Handle) => copy::one(f, copy::of_2d(shape), Some(stream));
    3020 cuMemcpy3D_v2 cuMemcpy3D_v2_ptds (shape: *const CUDA_MEMCPY3D) => copy::one(f, copy::of_3d(shape), None);
    3020 cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz (shape: *const CUDA_MEMCPY3D, stream: Handle) => copy::one(f, copy::of_3d(shape), Some(stream));
    4000 cuMemcpy3DPeer cuMemcpy3DPeer_ptds (shape: *const CUDA_MEMCPY3D_PEER) => copy::one(f, copy::of_3d_peer(shape), None);
    4000 cuMemcpy3DPeerAsync cuMemcpy3DPeerAsync_ptsz (shape: *const CUDA_MEMCPY3D_PEER, stream: Handle) => copy::one(f, copy::of_3d_peer(shape), Some(stream));
    12080 cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz (to: *const Pointer, from: *const Pointer, sizes: *const usize, count: usize, _attributes: Opaque, _indices: Opaque, _n: usize, _failed: Opaque, stream: Handle)
        => copy::linear_batch(f, from, to, sizes, count, stream);
    13000 cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz (to: *const Pointer, from: *const Pointer, sizes: *const usize, count: usize, _attributes: Opaque, _indices: Opaque, _n: usize, stream: Handle)
        => copy::linear_batch(f, from, to, sizes, count, stream);
    12080 cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz (count: usize, list: *const CUDA_MEMCPY3D_BATCH_OP, _failed: Opaque, _flags: u64, stream: Handle) => copy::batch_3d(f, list, count, stream);
    13000 cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz (count: usize, list: *const CUDA_MEMCPY3D_BATCH_OP, _flags: u64, stream: Handle) => copy::batch_3d(f, list, count, stream);
    13020 cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz (list: *const CUDA_MEMCPY3D_BATCH_OP, _flags: u64, stream: Handle) => copy::batch_3d(f, list, 1, stream);

    3020 cuMemsetD8_v2 cuMemsetD8_v2_ptds (to: Pointer, _value: u8, n: usize) => copy::fill(f, to, [1, n, 1], 0);
    3020 cuMemsetD16_v2 cuMemsetD16_v2_ptds (to: Pointer, _value: u16, n: usize) => copy::fill(f, to, [2, n, 1], 0);
    3020 cuMemsetD32_v2 cuMemsetD32_v2_ptds (to: Pointer, _value: u32, n: usize) => copy::fill(f, to, [4, n, 1], 0);
    3020 cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds (to: Pointer, _pitch: usize, _value: u8, n: usize, rows: usize) => copy::fill(f, to, [1, n, rows], 0);
    3020 cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds (to: Pointer, _pitch: usize, _value: u16, n: usize, rows: usize) => copy::fill(f, to, [2, n, rows], 0);
    3020 cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds (to: Pointer, _pitch: usize, _value: u32, n: usize, rows: usize) => copy::fill(f, to, [4, n, rows], 0);
    3020 cuMemsetD8Async cuMemsetD8Async_ptsz (to: Pointer, _value: u8, n: usize, stream: Handle) => copy::fill(f, to, [1, n, 1], stream);
    3020 cuMemsetD16Async cuMemsetD16Async_ptsz (to: Pointer, _value: u16, n: usize, stream: Handle) => copy::fill(f, to, [2, n, 1], stream);
    3020 cuMemsetD32Async cuMemsetD32Async_ptsz (to: Pointer, _value: u32, n: usize, stream: Handle) => copy::fill(f, to, [4, n, 1], stream);
    3020 cuMemsetD2D8Async cuMemsetD2D8Async_ptsz (to: Pointer, _pitch: usize, _value: u8, n: usize, rows: usize, stream: Handle) => copy::fill(f, to, [1, n, rows], stream);
    3020 cuMemsetD2D16Async cuMemsetD2D16Async_ptsz (to: Pointer, _pitch: usize, _value: u16, n: usize, rows: usize, stream: Handle) => copy::fill(f, to, [2, n, rows], stream);
    3020 cuMemsetD2D32Async cuMemsetD2D32Async_ptsz (to: Pointer, _pitch: usize, _value: u32, n: usize, rows: usize, stream: Handle) => copy::fill(f, to, [4, n, rows], stream);
}

always {
    11030 cuGetProcAddress (name: Text, found: *mut usize, version: i32, flags: u64) => lookup::entry_point(name, found, version, flags);
    12000 cuGetProcAddress_v2 (name: Text, found: *mut usize, version: i32, flags: u64, _result: Opaque) => lookup::entry_point(name, found, version, flags);

    3020 cuMemAlloc_v2 (made: Made, n: usize) => memory::allocate(f, MemoryKind::Device, made, n);
    3020 cuMemAllocPitch_v2 (made: Made, pitch: *const usize, width: usize, rows: usize, _element: u32) => memory::allocate_pitched(f, made, pitch, width, rows);
    6000 cuMemAllocManaged (made: Made, n: usize, _flags: u32) => memory::allocate(f, MemoryKind::Managed, made, n);
    3020 cuMemAllocHost_v2 (made: Made, n: usize) => memory::allocate(f, MemoryKind::Pinned, made, n);
    2020 cuMemHostAlloc (made: Made, n: usize, _flags: u32) => memory::allocate(f, MemoryKind::Pinned, made, n);
    4000 cuMemHostRegister (address: Pointer, n: usize, _flags: u32) => memory::register(f, address, n);
    6050 cuMemHostRegister_v2 (address: Pointer, n: usize, _flags: u32) => memory::register(f, address, n);
    11020 cuMemAllocAsync cuMemAllocAsync_ptsz (made: Made, n: usize, stream: Handle) => memory::allocate_in_order(f, made, n, stream);
    11020 cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz (made: Made, n: usize, _pool: Handle, stream: Handle) => memory::allocate_in_order(f, made, n, stream);
    3020 cuArrayCreate_v2 (made: Made, shape: *const CUDA_ARRAY_DESCRIPTOR) => memory::allocate(f, MemoryKind::Array, made, arrays::bytes_2d(shape));
    3020 cuArray3DCreate_v2 (made: Made, shape: *const CUDA_ARRAY3D_DESCRIPTOR) => memory::allocate(f, MemoryKind::Array, made, arrays::bytes_3d(shape, 1));
    5000 cuMipmappedArrayCreate (made: Made, shape: *const CUDA_ARRAY3D_DESCRIPTOR, levels: u32) => memory::allocate(f, MemoryKind::Array, made, arrays::bytes_3d(shape, levels));
    3020 cuMemFree_v2 (address: Pointer) => memory::free(f, MemoryKind::Device, address, None);
    2000 cuMemFreeHost (address: Pointer) => memory::free(f, MemoryKind::Pinned, address, None);
    4000 cuMemHostUnregister (address: Pointer) => memory::free(f, MemoryKind::Pinned, address, None);
    11020 cuMemFreeAsync cuMemFreeAsync_ptsz (address: Pointer, stream: Handle) => memory::free(f, MemoryKind::Pool, address, Some(stream));
    2000 cuArrayDestroy (array: Handle) => memory::free(f, MemoryKind::Array, array, None);
    5000 cuMipmappedArrayDestroy (array: Handle) => memory::free(f, MemoryKind::Array, array, None);

    10020 cuMemCreate (made: Made, n: usize, properties: *const CUmemAllocationProp, _flags: u64) => virtual_memory::create(f, made, n, properties);
    10020 cuMemRelease (handle: Handle) => virtual_memory::release(f, handle);
    11000 cuMemRetainAllocationHandle (made: Made, _address: Pointer) => virtual_memory::retain(made);
    10020 cuMemMap (address: Pointer, _n: usize, _offset: usize, handle: Handle, _flags: u64) => virtual_memory::map(address, handle);
    10020 cuMemUnmap (address: Pointer, n: usize) => virtual_memory::unmap(address, n);

    2000 cuCtxDestroy (context: Handle) => contexts::destroy(context);
    4000 cuCtxDestroy_v2 (context: Handle) => contexts::destroy(context);
    2000 cuCtxDetach (context: Handle) => contexts::detach(context);
    12040 cuGreenCtxDestroy (green: Handle) => contexts::destroy_green(green);
    7000 cuDevicePrimaryCtxRetain (made: Made, device: i32) => contexts::retain_primary(made, device);
    7000 cuDevicePrimaryCtxRelease (device: i32) => contexts::release_primary(device, false);
    11000 cuDevicePrimaryCtxRelease_v2 (device: i32) => contexts::release_primary(device, false);
    7000 cuDevicePrimaryCtxReset (device: i32) => contexts::release_primary(device, true);
    11000 cuDevicePrimaryCtxReset_v2 (device: i32) => contexts::release_primary(device, true);
    2000 cuStreamDestroy (stream: Handle) => streams::destroy(stream);
    4000 cuStreamDestroy_v2 (stream: Handle) => streams::destroy(stream);
    10000 cuStreamBeginCapture cuStreamBeginCapture_ptsz (_stream: Handle) => streams::begin_capture();
    10010 cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz (_stream: Handle, _mode: u32) => streams::begin_capture();
    12030 cuStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph_ptsz (_stream: Handle, _graph: Handle, _after: Opaque, _edges: Opaque, _n: usize, _mode: u32) => streams::begin_capture();
    10000 cuStreamEndCapture cuStreamEndCapture_ptsz (stream: Handle, _graph: Opaque) => streams::end_capture(f, stream);

    2000 cuModuleGetFunction (made: Made, module: Handle, name: Text) => kernels::look_up(made, module, name);
    12000 cuLibraryGetKernel (made: Made, library: Handle, name: Text) => kernels::look_up(made, library, name);
    12000 cuKernelGetFunction (made: Made, kernel: Handle) => kernels::alias(made, kernel);
    2000 cuModuleUnload (module: Handle) => kernels::unload(module);
    12000 cuLibraryUnload (library: Handle) => kernels::unload(library);

    10000 cuGraphLaunch cuGraphLaunch_ptsz (exec: Handle, stream: Handle) => graphs::launch(f, exec, stream);
    10000 cuGraphInstantiate (made: Made, graph: Handle, _failed: Opaque, _log: Opaque, _n: usize) => graphs::instantiate(made, graph);
    11000 cuGraphInstantiate_v2 (made: Made, graph: Handle, _failed: Opaque, _log: Opaque, _n: usize) => graphs::instantiate(made, graph);
    11040 cuGraphInstantiateWithFlags (made: Made, graph: Handle, _flags: u64) => graphs::instantiate(made, graph);
    12000 cuGraphInstantiateWithParams cuGraphInstantiateWithParams_ptsz (made: Made, graph: Handle, _params: Opaque) => graphs::instantiate(made, graph);
    10020 cuGraphExecUpdate (exec: Handle, graph: Handle, _failed: Opaque, _result: Opaque) => graphs::update(exec, graph);
    12000 cuGraphExecUpdate_v2 (exec: Handle, graph: Handle, _result: Opaque) => graphs::update(exec, graph);
    10010 cuGraphExecKernelNodeSetParams (exec: Handle, node: Handle, params: *const KernelNode) => graphs::set(exec, node, move || nodes::kernel(params, false));
    12000 cuGraphExecKernelNodeSetParams_v2 (exec: Handle, node: Handle, params: *const KernelNode) => graphs::set(exec, node, move || nodes::kernel(params, true));
    10020 cuGraphExecMemcpyNodeSetParams (exec: Handle, node: Handle, params: *const CUDA_MEMCPY3D, _context: Handle) => graphs::set(exec, node, move || nodes::copy(params));
    10020 cuGraphExecMemsetNodeSetParams (exec: Handle, node: Handle, params: *const CUDA_MEMSET_NODE_PARAMS, _context: Handle) => graphs::set(exec, node, move || nodes::fill(params));
    11010 cuGraphExecChildGraphNodeSetParams (exec: Handle, node: Handle, child: Handle) => graphs::set(exec, node, move || nodes::child(child));
    12020 cuGraphExecNodeSetParams (exec: Handle, node: Handle, params: *const CUgraphNodeParams) => graphs::set(exec, node, move || nodes::of_any_kind(params));
    11060 cuGraphNodeSetEnabled (exec: Handle, node: Handle, enabled: u32) => graphs::enable(exec, node, enabled != 0);
    10000 cuGraphExecDestroy (exec: Handle) => graphs::destroy(exec);

    // Not the driver's, but CUPTI's: whichever of these a profiler calls first, it has to find CUPTI free.
    0 cuptiSubscribe (_subscriber: Opaque, _callback: Opaque, _data: Opaque) => rival_subscribes();
    0 cuptiSubscribe_v2 (_subscriber: Opaque, _callback: Opaque, _data: Opaque, _params: Opaque) => rival_subscribes();
    0 cuptiUnsubscribe (_subscriber: Opaque) => on_success(|| crate::cuda::holder::note_subscriber(false));
    0 cuptiActivityRegisterCallbacks (_requested: Opaque, _completed: Opaque) => rival();
    0 cuptiActivityRegisterTimestampCallback (_clock: Opaque) => rival();
    0 cuptiActivitySetAttribute (_attribute: u32, _size: Opaque, _value: Opaque) => rival();
    0 cuptiActivityEnable (_kind: u32) => rival();
    0 cuptiActivityEnableAndDump (_kind: u32) => rival();
    0 cuptiActivityEnableContext (_context: Handle, _kind: u32) => rival();
    0 cuptiActivityEnableHWTrace (_enable: u8) => rival();
    0 cuptiFinalize () => rival();
}

} } }
pub(crate) use driver_functions;
