/* Calls every form of launch, copy, fill, wait, allocation and free in CUDA 13.2, and frees all that it allocates.
 *
 * Usage: every_call link|dlsym|getproc. Built with -DNOT_LINKED it needs no -lcuda, and takes only the last two. */

/* This makes cuda.h declare each function under its exported name, the older and the per-thread forms included. */
#define __CUDA_API_VERSION_INTERNAL
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "workload.h"

static const char *way;

/* The version at which cuGetProcAddress gives an export that a later one has replaced. */
static int version_of(const char *name) {
    static const struct {
        const char *name;
        int version;
    } replaced[] = {{"cuCtxSynchronize", 12090},
                    {"cuMemcpyBatchAsync", 12090},
                    {"cuMemcpyBatchAsync_ptsz", 12090},
                    {"cuMemcpy3DBatchAsync", 12090},
                    {"cuMemcpy3DBatchAsync_ptsz", 12090},
                    {"cuMemHostRegister", 4000}};
    for (size_t i = 0; i < sizeof replaced / sizeof *replaced; i++)
        if (!strcmp(name, replaced[i].name)) return replaced[i].version;
    return 13020;
}

static void *resolve(const char *name, void *linked) {
    if (!strcmp(way, "link")) return linked;
    if (!strcmp(way, "dlsym")) return driver_symbol(name);
    char base[64];
    snprintf(base, sizeof base, "%.*s", (int)strcspn(name, "_"), name);
    cuuint64_t flags = strstr(name, "_pt") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    __typeof__(cuGetProcAddress_v2) *look_up = driver_symbol("cuGetProcAddress_v2");
    void *found;
    OK(look_up(base, &found, version_of(name), flags, NULL));
    CHECK(found);
    return found;
}

#ifdef NOT_LINKED
#define LINKED(name) NULL
#else
#define LINKED(name) (void *)name
#endif

#define CALL(name, ...) \
    expect_equal(0, ((__typeof__(name) *)resolve(#name, LINKED(name)))(__VA_ARGS__), #name, __LINE__)
#define SYNC(name, ...) (CALL(name, __VA_ARGS__), CALL(name##_ptds, __VA_ARGS__))
/* S stands for the stream: one of the program's own, then 0 in the per-thread form. */
#define ASYNC(name, ...) (S = stream, CALL(name, __VA_ARGS__), S = 0, CALL(name##_ptsz, __VA_ARGS__))

enum { BYTES = 1 << 16 };
static CUcontext context, peer_context;
static CUstream stream, S;
static CUdeviceptr first, second, peer;
static CUarray row, other_row, volume;
static char pageable[BYTES], *pinned;
static CUfunction gemm;

static void launches(void) {
    CUmodule module;
    CALL(cuModuleLoadData, &module, KERNELS_PTX);
    CALL(cuModuleGetFunction, &gemm, module, GEMM);
    int count = 7;
    void *arguments[] = {&first, &count};
    CALL(cuLaunchKernel, gemm, 1, 2, 3, 4, 5, 6, 0, 0, arguments, NULL);
    ASYNC(cuLaunchKernel, gemm, 8, 4, 2, 64, 2, 1, 256, S, arguments, NULL);
    ASYNC(cuLaunchCooperativeKernel, gemm, 3, 1, 1, 32, 1, 1, 0, S, arguments);

    CUlibrary library;
    CUkernel scale;
    CALL(cuLibraryLoadData, &library, KERNELS_PTX, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuLibraryGetKernel, &scale, library, SCALE);
    struct {
        CUdeviceptr data;
        char mode;
        double factor;
    } packed = {second, 'x', 1.5};
    size_t size = sizeof packed;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    ASYNC(cuLaunchKernelEx, &(CUlaunchConfig){5, 6, 7, 8, 2, 4, 0, S, NULL, 0}, (CUfunction)scale, NULL, extra);

    CALL(cuFuncSetBlockShape, gemm, 16, 2, 1);
    CALL(cuParamSetv, gemm, 0, &first, sizeof first);
    CALL(cuParamSeti, gemm, 8, 7);
    CALL(cuParamSetSize, gemm, 12);
    CALL(cuLaunch, gemm);
    CALL(cuLaunchGrid, gemm, 3, 5);
    CALL(cuLaunchGridAsync, gemm, 7, 9, stream);

    CUgraph graph;
    CUgraphNode node;
    CUgraphExec exec;
    CUDA_KERNEL_NODE_PARAMS kernel = {gemm, 2, 3, 4, 32, 1, 1, 0, arguments, NULL, NULL, NULL};
    CALL(cuGraphCreate, &graph, 0);
    CALL(cuGraphAddKernelNode_v2, &node, graph, NULL, 0, &kernel);
    CALL(cuGraphInstantiateWithFlags, &exec, graph, 0);
    ASYNC(cuGraphLaunch, exec, S);
}

static void linear_copies(void) {
    SYNC(cuMemcpy, first, (CUdeviceptr)pageable, 101);
    SYNC(cuMemcpy, (CUdeviceptr)pinned, first, 102);
    ASYNC(cuMemcpyAsync, second, first, 103, S);
    ASYNC(cuMemcpyAsync, first, (CUdeviceptr)pinned, 104, S);
    SYNC(cuMemcpyHtoD_v2, first, pageable, 201);
    SYNC(cuMemcpyDtoH_v2, pageable, first, 202);
    SYNC(cuMemcpyDtoD_v2, second, first, 203);
    ASYNC(cuMemcpyHtoDAsync_v2, first, pinned, 204, S);
    ASYNC(cuMemcpyDtoHAsync_v2, pinned, first, 205, S);
    ASYNC(cuMemcpyDtoDAsync_v2, second, first, 206, S);
    SYNC(cuMemcpyPeer, peer, peer_context, first, context, 301);
    ASYNC(cuMemcpyPeerAsync, first, context, peer, peer_context, 302, S);
    SYNC(cuMemcpyHtoA_v2, row, 4, pageable, 404);
    SYNC(cuMemcpyAtoH_v2, pageable, row, 8, 408);
    SYNC(cuMemcpyDtoA_v2, row, 0, first, 412);
    SYNC(cuMemcpyAtoD_v2, first, row, 0, 416);
    SYNC(cuMemcpyAtoA_v2, other_row, 4, row, 8, 420);
    ASYNC(cuMemcpyHtoAAsync_v2, row, 0, pinned, 424, S);
    ASYNC(cuMemcpyAtoHAsync_v2, pinned, row, 0, 428, S);
}

static void strided_copies(void) {
    CUDA_MEMCPY2D up = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pinned, .srcPitch = 64,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = first, .dstPitch = 512,
                        .WidthInBytes = 48, .Height = 5};
    CUDA_MEMCPY2D down = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = first, .srcPitch = 512,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = (CUdeviceptr)pinned, .dstPitch = 64,
                          .WidthInBytes = 33, .Height = 7};
    SYNC(cuMemcpy2D_v2, &up);
    SYNC(cuMemcpy2DUnaligned_v2, &down);
    ASYNC(cuMemcpy2DAsync_v2, &down, S);

    CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pinned, .srcPitch = 64, .srcHeight = 8,
                         .dstMemoryType = CU_MEMORYTYPE_ARRAY, .dstArray = volume,
                         .WidthInBytes = 32, .Height = 3, .Depth = 2};
    SYNC(cuMemcpy3D_v2, &box);
    ASYNC(cuMemcpy3DAsync_v2, &box, S);

    CUDA_MEMCPY3D_PEER across = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = first, .srcContext = context,
                                 .srcPitch = 64, .srcHeight = 8,
                                 .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = peer, .dstContext = peer_context,
                                 .dstPitch = 32, .dstHeight = 4, .WidthInBytes = 20, .Height = 3, .Depth = 5};
    SYNC(cuMemcpy3DPeer, &across);
    ASYNC(cuMemcpy3DPeerAsync, &across, S);
}

static void batch_copies(void) {
    CUdeviceptr to[] = {first, (CUdeviceptr)pinned + 4096, second + 4096};
    CUdeviceptr from[] = {(CUdeviceptr)pinned, second, first + 4096};
    size_t sizes[] = {501, 502, 503}, start = 0, failed;
    CUmemcpyAttributes in_order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    ASYNC(cuMemcpyBatchAsync, to, from, sizes, 3, &in_order, &start, 1, &failed, S);
    ASYNC(cuMemcpyBatchAsync_v2, to, from, sizes, 3, &in_order, &start, 1, S);
    ASYNC(cuMemcpyWithAttributesAsync, first, (CUdeviceptr)pinned, 504, &in_order, S);

    CUmemcpy3DOperand host = {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = (CUdeviceptr)pinned};
    CUmemcpy3DOperand device = {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = first};
    CUmemcpy3DOperand array = {.type = CU_MEMCPY_OPERAND_TYPE_ARRAY, .op.array.array = volume};
    /* An extent counts bytes between pointers, and elements where there is an array. */
    CUDA_MEMCPY3D_BATCH_OP boxes[] = {{host, device, {11, 3, 2}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 0},
                                      {array, device, {5, 3, 2}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 0}};
    boxes[1].dst.op.ptr.ptr = second;
    ASYNC(cuMemcpy3DBatchAsync, 2, boxes, &failed, 0, S);
    ASYNC(cuMemcpy3DBatchAsync_v2, 2, boxes, 0, S);
    ASYNC(cuMemcpy3DWithAttributesAsync, boxes, 0, S);
}

static void fills(void) {
    SYNC(cuMemsetD8_v2, first, 0x11, 61);
    SYNC(cuMemsetD16_v2, first, 0x1122, 62);
    SYNC(cuMemsetD32_v2, first, 0x11223344, 63);
    SYNC(cuMemsetD2D8_v2, first, 512, 0x11, 64, 2);
    SYNC(cuMemsetD2D16_v2, first, 512, 0x1122, 65, 3);
    SYNC(cuMemsetD2D32_v2, first, 512, 0x11223344, 66, 4);
    ASYNC(cuMemsetD8Async, first, 0x11, 71, S);
    ASYNC(cuMemsetD16Async, first, 0x1122, 72, S);
    ASYNC(cuMemsetD32Async, first, 0x11223344, 73, S);
    ASYNC(cuMemsetD2D8Async, first, 512, 0x11, 74, 2, S);
    ASYNC(cuMemsetD2D16Async, first, 512, 0x1122, 75, 3, S);
    ASYNC(cuMemsetD2D32Async, first, 512, 0x11223344, 76, 4, S);
}

static void waits(void) {
    CUevent event;
    CALL(cuEventCreate, &event, 0);
    ASYNC(cuEventRecord, event, S);
    ASYNC(cuStreamWaitEvent, S, event, 0);
    CALL(cuEventSynchronize, event);
    ASYNC(cuStreamSynchronize, S);
    CALL(cuCtxSynchronize, );
    CALL(cuCtxSynchronize_v2, context);
    CALL(cuEventDestroy_v2, event);
}

static void allocations(void) {
    CUdeviceptr address, other;
    size_t pitch;
    CALL(cuMemAllocPitch_v2, &address, &pitch, 100, 3, 4);
    CALL(cuMemAllocManaged, &other, 3000, CU_MEM_ATTACH_GLOBAL);
    CALL(cuMemFree_v2, address);
    CALL(cuMemFree_v2, other);

    void *host;
    CALL(cuMemHostAlloc, &host, 5000, CU_MEMHOSTALLOC_PORTABLE);
    CALL(cuMemFreeHost, host);
    CALL(cuMemHostRegister, pageable, 4096, 0);
    CALL(cuMemHostUnregister, pageable);
    CALL(cuMemHostRegister_v2, pageable, 8192, 0);
    CALL(cuMemHostUnregister, pageable);

    CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
    CUmemoryPool pool;
    CALL(cuMemPoolCreate, &pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here});
    CALL(cuMemAllocAsync, &address, 6000, stream);
    CALL(cuMemAllocFromPoolAsync, &other, 7000, pool, stream);
    CALL(cuMemFreeAsync, address, stream);
    CALL(cuMemFreeAsync, other, stream);
    CALL(cuMemAllocAsync_ptsz, &address, 6001, 0);
    CALL(cuMemAllocFromPoolAsync_ptsz, &other, 7001, pool, 0);
    CALL(cuMemFreeAsync_ptsz, address, 0);
    CALL(cuMemFreeAsync_ptsz, other, 0);
    CALL(cuMemPoolDestroy, pool);

    size_t size = 2 << 20;
    CUmemGenericAllocationHandle physical;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
    CALL(cuMemCreate, &physical, size, &properties, 0);
    CALL(cuMemAddressReserve, &address, size, 0, 0, 0);
    CALL(cuMemMap, address, size, 0, physical, 0);
    CALL(cuMemSetAccess, address, size, &(CUmemAccessDesc){here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
    CALL(cuMemUnmap, address, size);
    CALL(cuMemRelease, physical);
    CALL(cuMemAddressFree, address, size);

    CUmipmappedArray mipmap;
    CALL(cuMipmappedArrayCreate, &mipmap, &(CUDA_ARRAY3D_DESCRIPTOR){16, 16, 0, CU_AD_FORMAT_FLOAT, 1, 0}, 3);
    CALL(cuMipmappedArrayDestroy, mipmap);
}

int main(int argc, char **argv) {
    way = argc == 2 ? argv[1] : "";
    if (strcmp(way, "dlsym") && strcmp(way, "getproc") && (strcmp(way, "link") || !resolve("", LINKED(cuInit)))) {
        fprintf(stderr, "usage: every_call link|dlsym|getproc\n");
        return 2;
    }
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &peer_context, 1);
    CALL(cuCtxSetCurrent, peer_context);
    CALL(cuMemAlloc_v2, &peer, BYTES / 2);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc_v2, &first, BYTES);
    CALL(cuMemAlloc_v2, &second, BYTES * 2);
    CALL(cuMemAllocHost_v2, (void **)&pinned, BYTES);
    CALL(cuArrayCreate_v2, &row, &(CUDA_ARRAY_DESCRIPTOR){256, 0, CU_AD_FORMAT_FLOAT, 1});
    CALL(cuArrayCreate_v2, &other_row, &(CUDA_ARRAY_DESCRIPTOR){128, 0, CU_AD_FORMAT_FLOAT, 1});
    CALL(cuArray3DCreate_v2, &volume, &(CUDA_ARRAY3D_DESCRIPTOR){16, 8, 4, CU_AD_FORMAT_FLOAT, 1, 0});

    launches();
    linear_copies();
    strided_copies();
    batch_copies();
    fills();
    allocations();
    waits();

    CALL(cuArrayDestroy, row);
    CALL(cuArrayDestroy, other_row);
    CALL(cuArrayDestroy, volume);
    CALL(cuMemFreeHost, pinned);
    CALL(cuMemFree_v2, first);
    CALL(cuMemFree_v2, second);
    CALL(cuMemFree_v2, peer);
    return 0;
}
