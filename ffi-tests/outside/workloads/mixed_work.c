/* Work that a tracer can get wrong: two devices, staged and direct peer copies, a graph, and a launch that passes no
 * hook and no callback. It builds against CUDA 12 and 13. */
#include "workload.h"

int main(void) {
    CUdeviceptr near, far;
    char host[256] = {0};
    CUcontext second = use_device(1);
    OK(cuMemAlloc(&far, 256));
    OK(launch(load_kernel(SCALE), 0));
    OK(cuCtxSynchronize());

    CUcontext first = use_device(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemAlloc(&near, 256));
    OK(cuMemcpyHtoD(near, host, 256));
    OK(cuMemcpyPeerAsync(far, second, near, first, 100, stream));
    OK(cuCtxEnablePeerAccess(second, 0));
    OK(cuMemcpyPeerAsync(far, second, near, first, 200, stream));
    sim_launch_unseen(load_kernel(IDLE), stream);

    CUgraph graph;
    CUgraphExec exec;
    CUfunction gemm = load_kernel(GEMM);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch(gemm, stream));
    OK(cuMemsetD32Async(near, 3, 8, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
    return 0;
}
