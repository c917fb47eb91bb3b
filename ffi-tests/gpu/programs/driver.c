/* Driver-API programs whose every call is known. They run on a GPU and on the simulator alike. */
#include "driver.h"

#include <signal.h>
#include <time.h>

#include "listen.h"

static unsigned host[WORDS];

static CUdeviceptr upload(void) {
    CUdeviceptr data;
    for (unsigned i = 0; i < WORDS; i++) host[i] = i;
    OK(cuMemAlloc(&data, BYTES));
    OK(cuMemcpyHtoD(data, host, BYTES));
    return data;
}

static void download(CUdeviceptr data) {
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(host, data, BYTES));
    OK(cuMemFree(data));
    tell_digest(host, BYTES);
}

/* Each way to launch, and copies, fills, waits and allocations of several kinds. */
static void calls(void) {
    start();
    CUdeviceptr data = upload(), pooled;
    CUstream first = new_stream(CU_STREAM_DEFAULT), second = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent done = new_event(CU_EVENT_DISABLE_TIMING);
    for (unsigned i = 0; i < 50; i++) OK(launch_mix(data, i, NULL));
    /* A per-thread default stream is ordered with no other. */
    OK(cuEventRecord(done, NULL));
    OK(cuStreamWaitEvent(first, done, 0));
    for (unsigned i = 0; i < 50; i++) OK(launch_mix(data, i, first));

    unsigned value = 7;
    void *arguments[] = {&data, &value};
    CUlaunchConfig config = {WORDS / THREADS, 1, 1, THREADS, 1, 1, 0, first, NULL, 0};
    OK(cuLaunchKernelEx(&config, mix, arguments, NULL));
    OK(cuLaunchCooperativeKernel(mix, WORDS / THREADS, 1, 1, THREADS, 1, 1, 0, first, arguments));
    struct { CUdeviceptr data; unsigned value; } packed = {data, 9};
    size_t size = sizeof packed.data + sizeof packed.value;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(mix, WORDS / THREADS, 1, 1, THREADS, 1, 1, 0, first, NULL, extra));

    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadFromFile(&library, kernels_file(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, library, "empty"));
    OK(launch((CUfunction)kernel, first));

    void *pinned;
    OK(cuMemAllocHost(&pinned, BYTES));
    OK(cuEventRecord(done, first));
    OK(cuStreamWaitEvent(second, done, 0));
    OK(cuMemAllocAsync(&pooled, BYTES, second));
    OK(cuMemsetD32Async(pooled, 5, WORDS, second));
    OK(cuMemcpyDtoDAsync(data, pooled, BYTES / 2, second));
    OK(cuMemcpyDtoHAsync(pinned, data, BYTES, second));
    OK(cuMemFreeAsync(pooled, second));
    OK(cuEventSynchronize(done));
    OK(cuStreamSynchronize(second));
    OK(cuMemFreeHost(pinned));
    download(data);

    tell("kernel:mix", 103);
    tell("kernel:empty", 1);
    tell("calls:launch", 104);
    tell("calls:memcpy", 4);
    tell("calls:memset", 1);
    tell("calls:wait", 3);
    tell("calls:alloc", 3);
    tell("calls:free", 3);
    tell("memcpy_bytes:h2d", BYTES);
    tell("memcpy_bytes:d2h", 2 * BYTES);
    tell("memcpy_bytes:d2d", BYTES / 2);
}

/* A captured graph with memory nodes, and one that is built node by node and then updated. */
static void graphs(void) {
    start();
    CUdeviceptr data = upload(), scratch;
    CUstream stream = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CUgraphExec captured, built;
    OK(launch_mix(data, 1, stream));
    OK(launch(empty, other));

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (unsigned i = 0; i < 3; i++) OK(launch_mix(data, i, stream));
    /* Meanwhile gputap's thread collects the times of the work before, which must not spoil the capture. */
    OK(launch(empty, other));
    usleep(500000);
    OK(cuMemAllocAsync(&scratch, BYTES, stream));
    OK(launch_mix(scratch, 0, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&captured, graph, 0));
    OK(cuGraphDestroy(graph));
    for (int i = 0; i < 5; i++) OK(cuGraphLaunch(captured, stream));

    unsigned value = 11;
    void *arguments[] = {&data, &value};
    CUDA_KERNEL_NODE_PARAMS params = {.func = mix, .kernelParams = arguments};
    params.gridDimX = WORDS / THREADS;
    params.blockDimX = THREADS;
    params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1;
    CUgraphNode head, tail;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode(&head, graph, NULL, 0, &params));
    OK(cuGraphAddKernelNode(&tail, graph, &head, 1, &params));
    OK(cuGraphInstantiateWithFlags(&built, graph, 0));
    OK(cuGraphLaunch(built, stream));
    OK(cuStreamSynchronize(stream));
    params.func = empty;
    params.kernelParams = NULL;
    OK(cuGraphExecKernelNodeSetParams(built, tail, &params));
    OK(cuGraphLaunch(built, stream));
    download(data);

    tell("kernel:mix", 1 + 5 * 4 + 2 + 1);
    tell("kernel:empty", 2 + 1);
    tell("calls:launch", 3 + 4);
    tell("calls:graph_launch", 7);
}

/* Kernels of a known length, one stream at a time, and then an exit with no delay. */
static void spins(void) {
    start();
    CUstream streams[] = {NULL, new_stream(CU_STREAM_NON_BLOCKING)};
    OK(launch(empty, NULL));
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 25; i++) OK(launch(spin, streams[round % 2]));
        OK(cuStreamSynchronize(streams[round % 2]));
    }
    tell("kernel:spin", 100);
}

/* Dies with device times that have had two seconds to reach the trace, and calls that have had none. */
static void killed(void) {
    start();
    CUdeviceptr data = upload();
    for (unsigned i = 0; i < 300; i++) OK(launch_mix(data, i, NULL));
    OK(cuCtxSynchronize());
    sleep(2);
    for (int i = 0; i < 50; i++) OK(launch(empty, NULL));
    raise(SIGKILL);
}

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    long long difference = *(const long long *)left - *(const long long *)right;
    return (difference > 0) - (difference < 0);
}

/* The host's time for a launch, in batches that are too short to fill the driver's queue. */
static void cost(void) {
    enum { BATCHES = 101, LAUNCHES = 200 };
    long long each[BATCHES];
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int batch = 0; batch < BATCHES; batch++) {
        long long begin = now_ns();
        for (int i = 0; i < LAUNCHES; i++) OK(launch(empty, stream));
        each[batch] = (now_ns() - begin) / LAUNCHES;
        OK(cuStreamSynchronize(stream));
    }
    qsort(each, BATCHES, sizeof *each, ascending);
    tell("launch_ns", each[BATCHES / 2]);
    tell("kernel:empty", BATCHES * LAUNCHES);
}

static void work(void) {
    CUdeviceptr data = upload();
    for (unsigned i = 0; i < 20; i++) OK(launch_mix(data, i, NULL));
    download(data);
}

static void attach(void) {
    start();
    listen_to(work, 20);
}

int main(int argc, char **argv) {
    const struct scenario all[] = {SCENARIO(calls),  SCENARIO(graphs), SCENARIO(spins),
                                   SCENARIO(killed), SCENARIO(cost),   SCENARIO(attach)};
    return RUN_SCENARIO(argc, argv, all);
}
