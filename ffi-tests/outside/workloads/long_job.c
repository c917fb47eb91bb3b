/* long_job BOARD THREADS PAUSE_US: trains until it is told to stop, with that pause after each step.

   Each launch's grid holds its number on its thread, that thread, and a hash of both, so a trace shows by itself
   whether an event is torn, doubled or missing. BOARD is a file of words that the job shares with its test. */

#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

enum { RUN, REST, STOP };
enum { MOST_THREADS = 4, LAUNCHES_PER_STEP = 100 };

static struct {
    _Atomic uint64_t order;
    /* How many launches have returned on each thread. */
    _Atomic uint64_t launched[MOST_THREADS];
} *board;

static CUcontext context;
static CUfunction kernel;
static unsigned pause_us;

__attribute__((noinline)) static CUdeviceptr load_weights(void) {
    CUdeviceptr weights;
    nvtxRangePushA("start-up");
    OK(cuMemAlloc(&weights, 64 << 20));
    nvtxRangePop();
    return weights;
}

__attribute__((noinline)) static CUdeviceptr make_cache(size_t bytes) {
    CUdeviceptr cache;
    OK(cuMemAlloc(&cache, bytes));
    return cache;
}

static void step(uint64_t thread, CUstream stream) {
    CUdeviceptr scratch;
    nvtxRangePushA("step");
    OK(cuMemAlloc(&scratch, 4096));
    for (int i = 0; i < LAUNCHES_PER_STEP; i++) {
        uint64_t number = board->launched[thread] + 1;
        unsigned hash = (number * 40503 + thread * 977) % 65521 + 1;
        OK(cuLaunchKernel(kernel, number, thread + 1, hash, 1, 1, 1, 0, stream, NULL, NULL));
        board->launched[thread] = number;
    }
    OK(cuStreamSynchronize(stream));
    OK(cuMemFree(scratch));
    nvtxRangePop();
}

static void *train(void *thread) {
    OK(cuCtxSetCurrent(context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    nvtxRangePushA("training");
    for (uint64_t order; (order = board->order) != STOP;) {
        if (order == RUN) step((uintptr_t)thread, stream);
        if (order == REST || pause_us) usleep(order == REST ? 1000 : pause_us);
    }
    nvtxRangePop();
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 4 && atoi(argv[2]) <= MOST_THREADS);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    CHECK(board != MAP_FAILED);
    pause_us = atoi(argv[3]);
    context = use_device(0);
    OK(launch(load_kernel(GEMM), NULL));
    kernel = load_kernel(IDLE);
    load_weights();
    OK(cuMemFree(make_cache(512 << 20)));
    CUdeviceptr cache = make_cache(16 << 20);
    nvtxRangeId_t job = nvtxRangeStartA("the job");

    pthread_t threads[MOST_THREADS];
    for (intptr_t i = 0; i < atoi(argv[2]); i++) OK(pthread_create(&threads[i], NULL, train, (void *)i));
    for (int i = 0; i < atoi(argv[2]); i++) OK(pthread_join(threads[i], NULL));
    OK(cuMemFree(cache));
    nvtxRangeEnd(job);
    return 0;
}
