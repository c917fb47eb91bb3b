/* One process that works, rests or waits as its input tells it, a letter at a time. */
#include <poll.h>
#include <unistd.h>

#include "workload.h"

static int has_input(void) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0); }

int main(void) {
    use_device(0);
    CUfunction gemm = load_kernel(GEMM), scale = load_kernel(SCALE), idle = load_kernel(IDLE);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING), side = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CUgraphExec executable;
    OK(launch(gemm, stream) || cuStreamSynchronize(stream));
    for (char order; read(0, &order, 1) == 1;) {
        switch (order) {
        case 'w': /* Works until the next order. */
            while (!has_input()) OK(launch(gemm, stream) || cuStreamSynchronize(stream) || usleep(20000));
            break;
        case 'q': /* Waits for a long queue. */
            for (int i = 0; i < 2000; i++) OK(launch(gemm, stream));
            OK(cuStreamSynchronize(stream));
            break;
        case 'k': /* Launches the other kernel on a stream of its own. */
            OK(launch(scale, side));
            break;
        case 'i': /* Launches a third kernel there. */
            OK(launch(idle, side));
            break;
        case 'n': /* Does one step of work. */
            OK(launch(gemm, stream) || cuStreamSynchronize(stream));
            break;
        case 'p': /* Says that it has come this far. */
            dprintf(1, "here\n");
            break;
        case 'g': /* Replays a graph that has it. */
            OK(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_GLOBAL) || launch(gemm, side) || launch(scale, side));
            OK(cuStreamEndCapture(side, &graph) || cuGraphInstantiate(&executable, graph, 0));
            OK(cuGraphLaunch(executable, side));
            break;
        case 's': /* Waits for it. */
            OK(cuStreamSynchronize(side));
            break;
        case 'a': /* Lets an hour pass on the device. */
            sim_advance(3600000000000);
            break;
        }
    }
    return 7;
}
