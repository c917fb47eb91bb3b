/* Programs whose work has known device times. Usage: timing SCENARIO
 *
 * `idle` is a long kernel that holds a stream while the rest is queued behind it. The time of what is queued then does
 * not depend on how fast the host was. */

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "workload.h"

struct gpu {
    CUcontext context;
    CUfunction idle, gemm, scale;
    CUstream streams[2];
    CUdeviceptr memory;
};

enum { BYTES = 8 << 20 };
static char *pinned;

static struct gpu open_gpu(int ordinal) {
    struct gpu gpu = {.context = use_device(ordinal)};
    gpu.idle = load_kernel(IDLE), gpu.gemm = load_kernel(GEMM), gpu.scale = load_kernel(SCALE);
    for (int i = 0; i < 2; i++) gpu.streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemAlloc(&gpu.memory, BYTES));
    if (!pinned) OK(cuMemAllocHost((void **)&pinned, BYTES));
    return gpu;
}

static void queue_work(struct gpu *gpu, CUstream stream) {
    OK(cuCtxSetCurrent(gpu->context));
    OK(launch(gpu->idle, stream));
    for (int i = 0; i < 5; i++) OK(launch(i % 2 ? gpu->scale : gpu->gemm, stream));
    OK(cuMemcpyHtoDAsync(gpu->memory, pinned, BYTES, stream));
    OK(cuMemsetD8Async(gpu->memory, 0, BYTES, stream));
}

static void rounds(int count, uint64_t advance_ns) {
    struct gpu gpus[2] = {open_gpu(0), open_gpu(1)};
    for (int round = 0; round < count; round++) {
        for (int i = 0; i < 4; i++) queue_work(&gpus[i / 2], gpus[i / 2].streams[i % 2]);
        queue_work(&gpus[0], round % 2 ? CU_STREAM_PER_THREAD : NULL);
        for (int i = 0; i < 2; i++) OK(cuCtxSetCurrent(gpus[i].context) || cuCtxSynchronize());
        if (advance_ns) {
            OK(((int (*)(void))dlsym(RTLD_DEFAULT, "gputapFlush"))());
            sim_advance(advance_ns);
        }
    }
}

static void two_devices(void) { rounds(8, 0); }
static void an_hour(void) { rounds(12, 300000000000); }

static void thousands_in_flight(void) {
    struct gpu gpu = open_gpu(0);
    for (int i = 0; i < 2; i++) OK(launch(gpu.idle, gpu.streams[i]));
    for (int i = 0; i < 5000; i++) OK(launch(gpu.gemm, gpu.streams[i % 2]));
    OK(cuCtxSynchronize());
}

static void killed(void) {
    thousands_in_flight();
    sleep(1);
    raise(SIGKILL);
}

static void exits_with_work_running(void) {
    struct gpu gpu = open_gpu(0);
    OK(launch(gpu.gemm, gpu.streams[0]));
    OK(cuCtxSynchronize());
    sim_set("GPUTAP_SIM_KERNEL_NS", "forever");
    OK(launch(gpu.scale, gpu.streams[0]));
}

static void contexts_come_and_go(void) {
    for (int i = 0; i < 20; i++) {
        use_device(0);
        OK(launch(load_kernel(GEMM), NULL));
        OK(cuCtxSynchronize());
        OK(cuDevicePrimaryCtxRelease(0));
    }
}

static void *launch_beside(void *context) {
    OK(cuCtxSetCurrent(context));
    OK(launch(load_kernel(SCALE), new_stream(CU_STREAM_NON_BLOCKING)));
    return NULL;
}

/* The strictest capture stays open while the tracer collects, and while another thread makes its first launch. */
static void long_capture(void) {
    struct gpu other = open_gpu(1), gpu = open_gpu(0);
    CUgraph graph;
    CUgraphExec exec;
    pthread_t thread;
    OK(launch(gpu.idle, gpu.streams[1]));
    OK(cuStreamBeginCapture(gpu.streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch(gpu.gemm, gpu.streams[0]));
    OK(pthread_create(&thread, NULL, launch_beside, other.context) || pthread_join(thread, NULL));
    usleep(700000);
    OK(launch(gpu.gemm, gpu.streams[0]));
    OK(cuStreamEndCapture(gpu.streams[0], &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(launch(gpu.idle, gpu.streams[0]));
    OK(cuGraphLaunch(exec, gpu.streams[0]));
    OK(cuCtxSynchronize());
}

int main(int argc, char **argv) {
    const struct scenario all[] = {
        SCENARIO(two_devices),  SCENARIO(an_hour),
        SCENARIO(killed),       SCENARIO(thousands_in_flight),
        SCENARIO(long_capture), SCENARIO(exits_with_work_running),
        SCENARIO(contexts_come_and_go),
    };
    return RUN_SCENARIO(argc, argv, all);
}
