/* CUDA graphs: the ways to build, change and launch one, and the documented rules of stream capture. */
#include <pthread.h>

#include "workload.h"

static CUstream stream, side;
static CUfunction gemm, scale, idle;
static CUdeviceptr memory;
static CUgraph graph;

static void begin(void) { OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

static CUgraphExec instantiate(CUgraph source, unsigned long long flags) {
    CUgraphExec exec;
    OK(cuGraphInstantiate(&exec, source, flags));
    return exec;
}

static void fork_to_side(void) {
    CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
    OK(cuEventRecord(event, stream));
    OK(cuStreamWaitEvent(side, event, 0));
}

/* Runs gemm, scale, a fill and a copy, three times. */
static void captured(void) {
    char *pinned;
    size_t count;
    CUevent join = new_event(CU_EVENT_DISABLE_TIMING);
    OK(cuMemAllocHost((void **)&pinned, 64));
    begin();
    OK(launch(gemm, stream));
    fork_to_side();
    OK(launch(scale, side));
    OK(cuMemsetD8Async(memory, 7, 64, stream));
    OK(cuEventRecord(join, side));
    OK(cuStreamWaitEvent(stream, join, 0));
    OK(cuMemcpyDtoHAsync(pinned, memory, 64, stream));
    OK(cuStreamEndCapture(stream, &graph));
    EXPECT(0, pinned[63]);
    OK(cuGraphGetEdges(graph, NULL, NULL, NULL, &count));
    EXPECT(4, count);

    CUgraphExec exec = instantiate(graph, 0);
    OK(cuGraphDestroy(graph));
    for (int i = 0; i < 3; i++) OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
    EXPECT(7, pinned[63]);
    OK(cuGraphExecDestroy(exec));
}

static CUgraphNode add_kernel(CUgraph to, CUfunction function) {
    uint64_t value = 9;
    CUgraphNode node;
    CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_KERNEL};
    parameters.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){function, 1, 1, 1, 8, 1, 1, 0, (void *[]){&value, &value, &value},
                                                     NULL, NULL, NULL};
    OK(cuGraphAddNode(&node, to, NULL, NULL, 0, &parameters));
    return node;
}

/* Runs idle and gemm; then idle and scale; then idle alone; then, updated as a whole, idle and gemm. */
static void built_and_updated(void) {
    CUgraph child, clone;
    CUgraphNode nested;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphCreate(&child, 0));
    add_kernel(child, idle);
    CUgraphNode node = add_kernel(graph, gemm);
    OK(cuGraphAddChildGraphNode(&nested, graph, NULL, 0, child));
    OK(cuGraphDestroy(child));
    OK(cuGraphAddDependencies(graph, &nested, &node, NULL, 1));
    CUgraphExec exec = instantiate(graph, 0), cyclic;
    OK(cuGraphLaunch(exec, stream));

    CUDA_KERNEL_NODE_PARAMS kernel;
    OK(cuGraphKernelNodeGetParams(node, &kernel));
    CHECK(kernel.func == gemm && kernel.blockDimX == 8 && *(int *)kernel.kernelParams[1] == 9);
    kernel.func = scale;
    kernel.kernelParams = (void *[]){&memory, &memory, &memory};
    OK(cuGraphExecKernelNodeSetParams(exec, node, &kernel));
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphNodeSetEnabled(exec, node, 0));
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphNodeSetEnabled(exec, node, 1));

    CUgraphExecUpdateResultInfo result;
    OK(cuGraphClone(&clone, graph));
    OK(cuGraphExecUpdate(exec, clone, &result));
    add_kernel(clone, scale);
    FAILS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(exec, clone, &result));
    EXPECT(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, result.result);
    OK(cuGraphLaunch(exec, stream));

    OK(cuGraphAddDependencies(graph, &node, &nested, NULL, 1));
    FAILS(INVALID_VALUE, cuGraphInstantiate(&cyclic, graph, 0));
    OK(cuStreamSynchronize(stream));
}

/* Each launch allocates 1000 bytes that it frees, and 300 that it leaves. */
static void memory_nodes(void) {
    CUdeviceptr scratch, kept;
    begin();
    OK(cuMemAllocAsync(&scratch, 1000, stream));
    OK(cuMemAllocAsync(&kept, 300, stream));
    OK(cuMemsetD8Async(scratch, 5, 1000, stream));
    OK(cuMemcpyDtoDAsync(kept, scratch, 300, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));

    char value;
    CUgraphExec exec = instantiate(graph, 0);
    OK(cuGraphLaunch(exec, stream));
    FAILS(INVALID_VALUE, cuGraphLaunch(exec, stream));
    OK(cuMemcpyDtoH(&value, kept + 299, 1));
    EXPECT(5, value);
    OK(cuMemFree(kept));
    OK(cuGraphExecDestroy(exec));

    exec = instantiate(graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
}

static void expect_invalidated(void) {
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    EXPECT(CU_STREAM_CAPTURE_STATUS_INVALIDATED, status);
    FAILS(STREAM_CAPTURE_INVALIDATED, launch(idle, stream));
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
    CHECK(!graph);
}

#define BREAKS_CAPTURE(error, call) (begin(), FAILS(error, call), expect_invalidated())

static void capture_rules(void) {
    CUevent before = new_event(0), inside = new_event(0);
    CUdeviceptr more;
    OK(cuEventRecord(before, side));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture(0, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(ILLEGAL_STATE, cuStreamEndCapture(stream, &graph));
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, cuStreamQuery(stream));
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&more, 1));
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, cuEventQuery(before));
    BREAKS_CAPTURE(STREAM_CAPTURE_IMPLICIT, launch(idle, 0));
    BREAKS_CAPTURE(STREAM_CAPTURE_IMPLICIT, cuEventRecord(inside, 0));
    BREAKS_CAPTURE(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(stream, before, 0));
    BREAKS_CAPTURE(CAPTURED_EVENT, (OK(cuEventRecord(inside, stream)), cuEventQuery(inside)));
    BREAKS_CAPTURE(STREAM_CAPTURE_UNMATCHED, (fork_to_side(), cuStreamEndCapture(side, &graph)));

    begin();
    FAILS(ILLEGAL_STATE, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    fork_to_side();
    OK(launch(idle, side));
    FAILS(STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(stream, &graph));

    OK(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(inside, side));
    BREAKS_CAPTURE(STREAM_CAPTURE_MERGE, cuStreamWaitEvent(stream, inside, 0));
}

static CUevent finished;

static void *query(void *relaxed) {
    CUstreamCaptureMode mode = relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    return (void *)cuEventQuery(finished);
}

static void *end_capture(void *out) { return (void *)cuStreamEndCapture(stream, out); }

static intptr_t on_another_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, body, argument));
    OK(pthread_join(thread, &result));
    return (intptr_t)result;
}

static void capture_modes(void) {
    finished = new_event(0);
    BREAKS_CAPTURE(STREAM_CAPTURE_UNSUPPORTED, on_another_thread(query, NULL));
    begin();
    OK(on_another_thread(query, "relaxed"));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    OK(on_another_thread(query, NULL));
    FAILS(STREAM_CAPTURE_WRONG_THREAD, on_another_thread(end_capture, &graph));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuEventQuery(finished));
    OK(on_another_thread(end_capture, &graph));
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {
        SCENARIO(captured),      SCENARIO(built_and_updated), SCENARIO(memory_nodes),
        SCENARIO(capture_rules), SCENARIO(capture_modes),
    };
    use_device(0);
    stream = new_stream(0), side = new_stream(CU_STREAM_NON_BLOCKING);
    gemm = load_kernel(GEMM), scale = load_kernel(SCALE), idle = load_kernel(IDLE);
    OK(cuMemAlloc(&memory, 64));
    return RUN_SCENARIO(argc, argv, all);
}
