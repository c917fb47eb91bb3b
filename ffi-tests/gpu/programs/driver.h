/* What the driver-API programs share: a context on device 0, and the kernels of kernels.ptx. */
#ifndef DRIVER_H
#define DRIVER_H

#include <cuda.h>

#include "common.h"

enum { WORDS = 4096, BYTES = WORDS * 4, THREADS = 256 };

static CUcontext context;
static CUfunction empty, mix, spin, linger;

static inline const char *kernels_file(void) {
    const char *path = getenv("CHECK_KERNELS");
    return path ? path : "kernels.ptx";
}

static inline void start(void) {
    CUmodule module;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoad(&module, kernels_file()));
    OK(cuModuleGetFunction(&empty, module, "empty"));
    OK(cuModuleGetFunction(&mix, module, "mix"));
    OK(cuModuleGetFunction(&spin, module, "spin"));
    OK(cuModuleGetFunction(&linger, module, "linger"));
}

static inline CUstream new_stream(unsigned flags) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent new_event(unsigned flags) {
    CUevent event;
    OK(cuEventCreate(&event, flags));
    return event;
}

/* Launches one thread of a kernel that has no parameters. */
static inline CUresult launch(CUfunction kernel, CUstream stream) {
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static inline CUresult launch_mix(CUdeviceptr data, unsigned value, CUstream stream) {
    void *arguments[] = {&data, &value};
    return cuLaunchKernel(mix, WORDS / THREADS, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL);
}

#endif
