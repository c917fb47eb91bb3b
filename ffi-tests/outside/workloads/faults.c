/* Training loops with one planted fault each. With a second argument, a scenario runs as its healthy twin.
 *
 * A twin queues far more work than the host needs to issue it, so that a busy machine cannot make its GPU idle. */
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include "workload.h"

#define STEPS 12
#define ALL_REDUCE "ncclDevKernel_AllReduce_Sum_f32_RING_LL"

static int faulty;
static CUfunction gemm;
static CUstream compute;

static void kernels_take(const char *ns) { sim_set("GPUTAP_SIM_KERNEL_NS", ns); }

static void pause_in(const char *range, unsigned ms) {
    nvtxRangePushA(range);
    usleep(ms * 1000);
    nvtxRangePop();
}

static void steps_with(const char *range, unsigned ms) {
    for (int step = 0; step < STEPS; step++) {
        nvtxRangePushA("step");
        pause_in(range, ms);
        OK(launch(gemm, compute));
        nvtxRangePop();
    }
}

static void data_loading(void) {
    kernels_take(faulty ? "2000000" : "60000000");
    steps_with("load batch", 10);
}

static void host_work(void) {
    kernels_take(faulty ? "2000000" : "60000000");
    steps_with("write log", 10);
}

/* The twin does the same work in a hundredth of the launches, and more. */
static void launch_bound(void) {
    kernels_take(faulty ? "200" : "20000000");
    nvtxRangePushA("optimizer");
    for (int i = 0; i < (faulty ? 3000 : 30); i++) {
        OK(launch(gemm, compute));
        for (volatile int spin = 0; spin < 5000; spin++) {}
    }
    nvtxRangePop();
}

static void drained_by(void (*block)(void)) {
    kernels_take("40000000");
    for (int step = 0; step < STEPS; step++) {
        OK(launch(gemm, compute));
        nvtxRangePushA("read loss");
        if (faulty) block();
        nvtxRangePop();
        usleep(10000);
    }
}

static CUdeviceptr buffer;

static void wait_for_stream(void) { OK(cuStreamSynchronize(compute)); }

static void read_back(void) {
    float loss;
    OK(cuMemcpyDtoH(&loss, buffer, sizeof loss));
}

static void reallocate(void) {
    OK(cuMemFree(buffer));
    OK(cuMemAlloc(&buffer, 1 << 20));
}

static void synchronization(void) { drained_by(wait_for_stream); }
static void synchronous_copy(void) { drained_by(read_back); }
static void allocation_churn(void) { drained_by(reallocate); }

static void pageable_copies(void) {
    size_t bytes = 64 << 20;
    void *host = calloc(bytes, 1);
    CUdeviceptr device;
    OK(cuMemAlloc(&device, bytes));
    if (!faulty) OK(cuMemAllocHost(&host, bytes));
    kernels_take("2000000");
    for (int step = 0; step < STEPS; step++) {
        nvtxRangePushA("upload");
        OK(cuMemcpyHtoDAsync(device, host, bytes, compute));
        nvtxRangePop();
        OK(launch(gemm, compute));
    }
}

static void exposed_communication(void) {
    CUmodule module;
    CUfunction all_reduce;
    OK(cuModuleLoadData(&module, ".version 7.8\n.target sm_80\n.visible .entry " ALL_REDUCE "() { ret; }\n"));
    OK(cuModuleGetFunction(&all_reduce, module, ALL_REDUCE));
    CUstream network = faulty ? compute : new_stream(CU_STREAM_NON_BLOCKING);
    kernels_take("40000000,nccl=20000000");
    for (int step = 0; step < STEPS; step++) {
        OK(launch(gemm, compute));
        OK(launch(all_reduce, network));
    }
}

/* Device 0 waits for each of device 1's long kernels. */
static void delayed_start(void) {
    CUcontext second = use_device(1), first = use_device(0);
    OK(cuCtxSetCurrent(second));
    CUfunction producer = load_kernel(SCALE);
    CUstream other = new_stream(0);
    CUevent ready = new_event(CU_EVENT_DISABLE_TIMING);
    kernels_take("20000000,scale=50000000");
    for (int step = 0; step < STEPS; step++) {
        OK(cuCtxSetCurrent(second));
        OK(launch(producer, other));
        OK(cuEventRecord(ready, other));
        OK(cuCtxSetCurrent(first));
        if (faulty) OK(cuStreamWaitEvent(compute, ready, 0));
        OK(launch(gemm, compute));
    }
    OK(cuStreamSynchronize(other));
}

/* In the twin too one step is long on the host, but only because it catches up with the device. */
static void slow_steps(void) {
    for (int step = 0; step < STEPS; step++) {
        char name[16];
        snprintf(name, sizeof name, "step %d", step);
        kernels_take(faulty && step == 7 ? "400000000" : "50000000");
        nvtxRangePushA(name);
        OK(launch(gemm, compute));
        if (step == STEPS - 1) OK(cuStreamSynchronize(compute));
        nvtxRangePop();
    }
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {
        SCENARIO(data_loading),     SCENARIO(host_work),        SCENARIO(launch_bound),
        SCENARIO(synchronization),  SCENARIO(synchronous_copy), SCENARIO(allocation_churn),
        SCENARIO(pageable_copies),  SCENARIO(delayed_start),    SCENARIO(exposed_communication),
        SCENARIO(slow_steps),
    };
    faulty = argc < 3;
    use_device(0);
    gemm = load_kernel(GEMM);
    compute = new_stream(0);
    OK(cuMemAlloc(&buffer, 1 << 20));
    int status = RUN_SCENARIO(argc, argv, all);
    OK(cuCtxSynchronize());
    return status;
}
