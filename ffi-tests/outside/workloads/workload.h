/* What the C workloads share: checks that exit on failure, a module of kernels, and the simulator's controls. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(expected, expression) expect_equal((long long)(expected), (long long)(expression), #expression, __LINE__)
#define OK(call) EXPECT(0, call)
#define FAILS(error, call) EXPECT(CUDA_ERROR_##error, call)
#define CHECK(condition) EXPECT(1, !!(condition))

static inline void expect_equal(long long expected, long long got, const char *text, int line) {
    if (got != expected) {
        fprintf(stderr, "line %d: %s gave %lld, not %lld\n", line, text, got, expected);
        exit(1);
    }
}

/* gemm(float*, int), scale(float*, char, double) and an unmangled kernel with no parameters. */
#define GEMM "_Z4gemmPfi"
#define SCALE "_Z5scalePfcd"
#define IDLE "idle"
static const char KERNELS_PTX[] __attribute__((unused)) =
    ".version 7.8\n.target sm_80\n.address_size 64\n"
    ".visible .entry " GEMM "(.param .u64 data, .param .u32 count) { ret; }\n"
    ".visible .entry " SCALE "(.param .u64 data, .param .u8 mode, .param .f64 factor) { ret; }\n"
    ".visible .entry " IDLE "() { ret; }\n";

static inline void *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return symbol;
}

/* These three exist on the simulator alone. */
static inline void sim_set(const char *variable, const char *value) {
    OK(((CUresult (*)(const char *, const char *))driver_symbol("gputapSimSet"))(variable, value));
}

static inline void sim_advance(uint64_t ns) { OK(((CUresult (*)(uint64_t))driver_symbol("gputapSimAdvance"))(ns)); }

static inline void sim_launch_unseen(CUfunction function, CUstream stream) {
    OK(((CUresult (*)(CUfunction, CUstream))driver_symbol("gputapSimLaunchUnseen"))(function, stream));
}

/* Makes a device's primary context current. */
static inline CUcontext use_device(CUdevice device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

static inline CUfunction load_kernel(const char *name) {
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, KERNELS_PTX));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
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

/* Launches any of the kernels above as a grid of 4x2x1 blocks of 32x1x3 threads, with zeros for arguments. */
static inline CUresult launch(CUfunction function, CUstream stream) {
    uint64_t zero = 0;
    void *arguments[] = {&zero, &zero, &zero};
    return cuLaunchKernel(function, 4, 2, 1, 32, 1, 3, 0, stream, arguments, NULL);
}

struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(function) {#function, function}
#define RUN_SCENARIO(argc, argv, all) run_scenario(argc, argv, all, sizeof(all) / sizeof(*(all)))

/* Runs the scenario that the first argument names. */
static inline int run_scenario(int argc, char **argv, const struct scenario *all, size_t count) {
    for (size_t i = 0; argc > 1 && i < count; i++) {
        if (!strcmp(argv[1], all[i].name)) {
            all[i].run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s SCENARIO\n", argv[0]);
    return 2;
}

#endif
