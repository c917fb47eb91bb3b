// The few declarations of CUDA's driver API that the harnesses use, so that they build without NVIDIA's headers.

#ifndef DRIVER_H
#define DRIVER_H

#include "check.h"

typedef unsigned long long CUdeviceptr;

#ifdef __cplusplus
extern "C" {
#endif
int cuInit(unsigned flags);
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **args, void **extra);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **exec, void *graph, unsigned long long flags);
int cuGraphLaunch(void *exec, void *stream);
int cuEventCreate(void **event, unsigned flags);
int cuEventRecord(void *event, void *stream);
int cuEventSynchronize(void *event);
int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
int cuMemFree_v2(CUdeviceptr address);
int cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes);
int cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes);
int cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, void *stream);
int cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, void *stream);
// The simulator's own.
int gputapSimSet(const char *variable, const char *value);
int gputapSimAdvance(uint64_t ns);
#ifdef __cplusplus
}
#endif

#define GEMM "_Z4gemmPfi"
#define GEMM_PTX \
    ".version 7.8\n.target sm_80\n.address_size 64\n.visible .entry " GEMM "(.param .u64 a, .param .u32 n) { ret; }\n"

// A device's context, made current, with a stream and the kernel gemm(float*, int).
struct gpu {
    void *context, *stream, *gemm;
};

static inline struct gpu open_gpu(int device) {
    struct gpu gpu;
    void *module;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&gpu.context, device));
    OK(cuCtxSetCurrent(gpu.context));
    OK(cuStreamCreate(&gpu.stream, 1));
    OK(cuModuleLoadData(&module, GEMM_PTX));
    OK(cuModuleGetFunction(&gpu.gemm, module, GEMM));
    return gpu;
}

// 4x2x1 blocks of 32x1x3 threads.
static inline int launch_gemm(const struct gpu *gpu, CUdeviceptr data, int count) {
    void *args[] = {&data, &count};
    return cuLaunchKernel(gpu->gemm, 4, 2, 1, 32, 1, 3, 128, gpu->stream, args, NULL);
}

#endif
