// Each slot of a listener gets the arguments of the driver call that it stands for.

#include "driver.h"
#include "witness.h"

static struct witness seen;
static struct gpu gpu;
static CUdeviceptr data, other;
static char host[256];

static void allocations(void) {
    OK(cuMemAlloc_v2(&data, 4096));
    OK(cuMemAlloc_v2(&other, 1000));
    HEARD(seen.journal, "memory memory");
    CHECK(seen.memory.address == other && seen.memory.size == 1000 && seen.memory.kind == GPUTAP_MEMORY_DEVICE);
    CHECK(seen.memory.device == 1 && seen.memory.total_allocated == 5096 && seen.memory.total_reserved == 5096);
}

static void launches(void) {
    uint64_t before = now_ns();
    OK(launch_gemm(&gpu, data, 77));
    HEARD(seen.journal, "launch");
    GputapLaunch launch = seen.launch;
    TEXT(seen.api, "cuLaunchKernel");
    TEXT(seen.kernel_name, "gemm(float*, int)");
    CHECK(launch.stream == (uintptr_t)gpu.stream && launch.kernel == (uintptr_t)gpu.gemm && launch.device == 1);
    CHECK(!memcmp(launch.block_dims, (uint32_t[]){4, 2, 1}, sizeof launch.block_dims));
    CHECK(!memcmp(launch.thread_dims, (uint32_t[]){32, 1, 3}, sizeof launch.thread_dims));
    CHECK(launch.shared_memory_bytes == 128 && launch.status == 0 && launch.arg_count == 2);
    CHECK(seen.arg_sizes[0] == 8 && seen.args[0] == data && seen.arg_sizes[1] == 4 && seen.args[1] == 77);
    CHECK(before <= launch.begin_ns && launch.begin_ns <= launch.end_ns && launch.end_ns <= now_ns());
    CHECK(launch.correlation_id >= GPUTAP_FIRST_CORRELATION_ID);

    int status = cuLaunchKernel(gpu.gemm, 0, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&data, &data}, NULL);
    HEARD(seen.journal, "launch");
    CHECK(status != 0 && seen.launch.status == status && seen.launch.stream == GPUTAP_STREAM_DEFAULT);
    CHECK(seen.launch.correlation_id != launch.correlation_id);
}

static void check_copy(GputapMemcpy copy, GputapMemcpyDirection direction, uint64_t from, uint64_t to, uint64_t size) {
    CHECK(copy.direction == direction && copy.source == from && copy.destination == to && copy.size == size);
}

static void synchronous_copies(void) {
    OK(cuMemcpyHtoD_v2(data, host, 100));
    HEARD(seen.journal, "h2d_begin h2d_complete");
    check_copy(seen.copy_begin, GPUTAP_MEMCPY_H2D, (uintptr_t)host, data, 100);
    check_copy(seen.copy, GPUTAP_MEMCPY_H2D, (uintptr_t)host, data, 100);
    CHECK(seen.copy.correlation_id == seen.copy_begin.correlation_id && seen.copy.status == 0 && seen.copy.pageable);
    CHECK(seen.copy_begin.end_ns == 0 && seen.copy.end_ns >= seen.copy_begin.begin_ns);

    OK(cuMemcpyDtoH_v2(host, data, 200));
    HEARD(seen.journal, "d2h_begin d2h_complete");
    check_copy(seen.copy_begin, GPUTAP_MEMCPY_D2H, data, (uintptr_t)host, 200);
    CHECK(seen.copy.correlation_id == seen.copy_begin.correlation_id && seen.copy.status == 0);

    OK(gputapSimSet("GPUTAP_SIM_FAULT", "cuMemcpyDtoH=1"));
    EQUAL(cuMemcpyDtoH_v2(host, data, 8), 1);
    HEARD(seen.journal, "d2h_begin d2h_complete");
    EQUAL(seen.copy.status, 1);
}

static void other_copies_and_fills(void) {
    OK(cuMemcpyHtoDAsync_v2(data, host, 30, gpu.stream));
    HEARD(seen.journal, "copy");
    check_copy(seen.copy, GPUTAP_MEMCPY_H2D, (uintptr_t)host, data, 30);
    EQUAL(seen.copy.stream, gpu.stream);

    OK(cuMemcpyDtoD_v2(other, data, 40));
    HEARD(seen.journal, "copy");
    check_copy(seen.copy, GPUTAP_MEMCPY_D2D, data, other, 40);

    OK(cuMemsetD32Async(other, 7, 11, gpu.stream));
    HEARD(seen.journal, "fill");
    CHECK(seen.fill.destination == other && seen.fill.size == 44 && seen.fill.stream == (uintptr_t)gpu.stream);
}

static void check_wait(GputapWaitTarget target, void *handle) {
    HEARD(seen.journal, "wait_begin wait_complete");
    CHECK(seen.wait_begin.target == target && seen.wait_begin.handle == (uintptr_t)handle);
    CHECK(seen.wait.target == target && seen.wait.handle == (uintptr_t)handle && seen.wait.status == 0);
    EQUAL(seen.wait.correlation_id, seen.wait_begin.correlation_id);
}

static void waits(void) {
    void *event;
    OK(cuStreamSynchronize(gpu.stream));
    check_wait(GPUTAP_WAIT_STREAM, gpu.stream);
    EQUAL(seen.wait.stream, gpu.stream);
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, gpu.stream));
    OK(cuEventSynchronize(event));
    check_wait(GPUTAP_WAIT_EVENT, event);
    OK(cuCtxSynchronize());
    check_wait(GPUTAP_WAIT_CONTEXT, gpu.context);
}

static void captured_work_is_delivered_as_its_graphs_launch(void) {
    void *graph, *exec;
    OK(cuStreamBeginCapture_v2(gpu.stream, 0));
    OK(launch_gemm(&gpu, data, 1));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphLaunch(exec, gpu.stream));
    HEARD(seen.journal, "graph");
    CHECK(seen.graph.graph == (uintptr_t)exec && seen.graph.stream == (uintptr_t)gpu.stream);
}

static void synchronize(void *calls, UNUSED const GputapLaunch *launch) {
    OK(cuStreamSynchronize(gpu.stream));
    ++*(int *)calls;
}

static void a_callbacks_own_calls_are_not_traced(void) {
    int calls = 0;
    GputapHandle handle;
    OK(gputapRegisterTraceListener(NEW(GputapTraceListener, .user_data = &calls, .launch_submit = synchronize),
                                   &handle));
    OK(launch_gemm(&gpu, data, 1));
    OK(cuCtxSynchronize());
    HEARD(seen.journal, "launch wait_begin wait_complete");
    EQUAL(calls, 1);
    OK(gputapUnregisterTraceListener(handle));
}

int main(void) {
    GputapHandle handle = LISTEN(&seen, GPUTAP_SOURCES_CUDA);
    gpu = open_gpu(1);
    allocations();
    launches();
    synchronous_copies();
    other_copies_and_fills();
    waits();
    captured_work_is_delivered_as_its_graphs_launch();
    a_callbacks_own_calls_are_not_traced();

    OK(cuMemFree_v2(data));
    HEARD(seen.journal, "memory");
    CHECK(seen.memory.address == data && seen.memory.size == -4096 && seen.memory.total_reserved == 1000);

    OK(gputapUnregisterTraceListener(handle));
    OK(cuMemFree_v2(other));
    HEARD(seen.journal, "destroy");
}
