/* Programs that progress marks must not disturb, and hangs that they must explain. */
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *destroy_streams_and_contexts(void *unused) {
    for (double end = seconds() + 1; seconds() < end;) {
        CUcontext context;
        OK(cuCtxCreate(&context, NULL, 0, 1));
        CUfunction gemm = load_kernel(GEMM);
        for (int i = 0; i < 4; i++) {
            CUstream stream = new_stream(i % 2);
            for (int j = 0; j < 11; j++) OK(launch(gemm, stream));
            OK(launch(gemm, CU_STREAM_PER_THREAD));
            usleep(300);
            if (i) OK(cuStreamDestroy(stream));
        }
        OK(cuCtxDestroy(context));
        usleep(2000);
    }
    return unused;
}

/* A capture fails if anybody asks about its streams, or about an event in the default mode. */
static void churn(void) {
    use_device(0);
    CUfunction gemm = load_kernel(GEMM);
    CUstream stream = new_stream(0), side = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent fork = new_event(CU_EVENT_DISABLE_TIMING), join = new_event(CU_EVENT_DISABLE_TIMING);
    pthread_t other;
    OK(pthread_create(&other, NULL, destroy_streams_and_contexts, NULL));
    OK(pthread_join(other, NULL));
    for (double end = seconds() + 1; seconds() < end;) {
        CUgraph graph;
        for (int i = 0; i < 3; i++) OK(launch(gemm, i ? stream : NULL) || launch(gemm, side));
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(cuEventRecord(fork, stream) || cuStreamWaitEvent(side, fork, 0));
        OK(launch(gemm, side) || launch(gemm, stream));
        usleep(20000);
        OK(cuEventRecord(join, side) || cuStreamWaitEvent(stream, join, 0));
        OK(cuStreamEndCapture(stream, &graph));
        size_t nodes = 0;
        OK(cuGraphGetNodes(graph, NULL, &nodes));
        EXPECT(2, nodes);
        OK(cuGraphDestroy(graph));
    }
}

/* cuda.h hides these, or deprecates them. */
static CUresult old(const char *name, void *argument) {
    return ((CUresult (*)(void *, unsigned))driver_symbol(name))(argument, 0);
}

/* Each ends while its last launch is still to be asked about, and then leaves time for the question. */
static void old_endings(void) {
    OK(cuInit(0));
    for (int way = 0; way < 8; way++) {
        CUcontext context;
        CUdeviceptr memory;
        OK(cuCtxCreate(&context, NULL, 0, 0) || cuMemAlloc(&memory, 1 << 20));
        CUfunction gemm = load_kernel(GEMM);
        CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
        if (way % 4 == 3) {
            OK(launch(gemm, stream) || old("cuCtxAttach", &context) || old("cuCtxDetach", context));
            OK(cuMemAlloc(&memory, 1 << 20));
        }
        OK(launch(gemm, stream) || cuStreamSynchronize(stream));
        OK(way % 4 ? old(way % 4 == 1 ? "cuCtxDestroy" : "cuCtxDetach", context) : old("cuStreamDestroy", stream));
        usleep(120000);
        if (way % 4 == 0) OK(cuCtxDestroy(context));
    }
}

static void burst(void) {
    use_device(0);
    CUfunction gemm = load_kernel(GEMM);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < 200; i++) OK(launch(gemm, stream));
    OK(cuStreamSynchronize(stream));
}

static void dependent_launches(void) {
    use_device(0);
    CUfunction idle = load_kernel(IDLE);
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, new_stream(CU_STREAM_NON_BLOCKING), &early, 1};
    for (int i = 0; i < 100; i++) {
        OK(cuLaunchKernelEx(&config, idle, NULL, NULL));
        usleep(200);
    }
}

/* The kernel `scale` never ends. `idle`, on another stream, is older than anything that waits for it there. */
static CUstream get_stuck(CUstream stream) {
    CUfunction gemm = load_kernel(GEMM), scale = load_kernel(SCALE), idle = load_kernel(IDLE);
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
    for (int i = 0; i < 3000; i++) OK(launch(gemm, stream));
    OK(launch(idle, other) || launch(scale, stream));
    OK(cuEventRecord(event, stream) || cuStreamWaitEvent(other, event, 0));
    for (int i = 0; i < 100; i++) OK(launch(gemm, stream) || launch(gemm, other));
    puts("stuck");
    fflush(stdout);
    return other;
}

static void stuck_in_a_wait(void) {
    use_device(0);
    OK(cuStreamSynchronize(get_stuck(NULL)));
}

static void stuck_on_the_threads_own_stream(void) {
    use_device(0);
    get_stuck(CU_STREAM_PER_THREAD);
    OK(cuCtxSynchronize());
}

static void stuck_on_a_destroyed_stream(void) {
    use_device(0);
    CUstream stream = new_stream(0);
    get_stuck(stream);
    OK(cuStreamDestroy(stream));
    OK(launch(load_kernel(IDLE), new_stream(CU_STREAM_NON_BLOCKING)));
    OK(cuCtxSynchronize());
}

static void stuck_and_polling(void) {
    use_device(0);
    CUstream other = get_stuck(new_stream(CU_STREAM_NON_BLOCKING));
    while (cuStreamQuery(other) == CUDA_ERROR_NOT_READY) usleep(1000);
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {
        SCENARIO(churn),
        SCENARIO(old_endings),
        SCENARIO(burst),
        SCENARIO(dependent_launches),
        SCENARIO(stuck_in_a_wait),
        SCENARIO(stuck_on_the_threads_own_stream),
        SCENARIO(stuck_on_a_destroyed_stream),
        SCENARIO(stuck_and_polling),
    };
    return RUN_SCENARIO(argc, argv, all);
}
