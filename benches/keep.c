/* A job for keep.py: it allocates its weights, and then makes as many launches as its argument says, in steps that
   each have a range and an allocation. After each hundredth part it prints a line and waits for one. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "gputap.h"

/* The driver's functions, declared here so that the benchmark needs no CUDA toolkit. */
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuMemAlloc_v2(unsigned long long *address, size_t bytes);
int cuMemFree_v2(unsigned long long address);
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **arguments, void **extra);

#define OK(call) ((call) ? (fprintf(stderr, "%s failed\n", #call), exit(1)) : (void)0)

enum { PARTS = 100, LAUNCHES_PER_STEP = 500 };

__attribute__((noinline)) static void load_weights(void) {
    unsigned long long weights;
    OK(gputapPushRange("start-up", GPUTAP_RANGE_USER));
    OK(cuMemAlloc_v2(&weights, 64 << 20));
    OK(gputapPopRange());
}

static void step(void *kernel, long long number, long long launches) {
    char name[32];
    unsigned long long scratch;
    snprintf(name, sizeof name, "step %lld", number);
    OK(gputapPushRange(name, GPUTAP_RANGE_STEP));
    OK(cuMemAlloc_v2(&scratch, 4096));
    for (unsigned i = 0; i < launches; i++) OK(cuLaunchKernel(kernel, 1 + i % 7, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL));
    OK(cuCtxSynchronize());
    OK(cuMemFree_v2(scratch));
    OK(gputapPopRange());
}

int main(int argc, char **argv) {
    void *context, *module, *kernel;
    long long launches = argc > 1 ? atoll(argv[1]) : 0, done = 0, steps = 0;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, ".version 7.8\n.target sm_80\n.visible .entry work() { ret; }\n"));
    OK(cuModuleGetFunction(&kernel, module, "work"));
    load_weights();
    for (int part = 1; part <= PARTS; part++) {
        for (long long left; (left = launches * part / PARTS - done) > 0;) {
            long long count = left < LAUNCHES_PER_STEP ? left : LAUNCHES_PER_STEP;
            step(kernel, steps++, count);
            done += count;
        }
        OK(puts("part") < 0 || fflush(stdout) || getchar() == EOF);
    }
    return 0;
}
