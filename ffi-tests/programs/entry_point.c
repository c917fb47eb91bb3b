// A host that resolves the driver by itself, with nothing preloaded, asks for traced entry points.

#include "driver.h"
#include "witness.h"

static void *traced(const char *name) {
    void *stand_in;
    OK(gputapTraceEntryPoint(name, symbol("libcuda.so.1", name), &stand_in));
    return stand_in;
}
#define TRACED(name) ((__typeof__(&name))traced(#name))

int main(void) {
    static struct witness seen;
    struct gpu gpu = open_gpu(0);
    CHECK(traced("cuGetErrorName") == symbol("libcuda.so.1", "cuGetErrorName"));
    CHECK(TRACED(cuMemAlloc_v2) != cuMemAlloc_v2 && TRACED(cuMemAlloc_v2) == TRACED(cuMemAlloc_v2));
    GputapHandle listener = LISTEN(&seen, GPUTAP_SOURCES_CUDA);

    CUdeviceptr data;
    int count = 3;
    OK(TRACED(cuMemAlloc_v2)(&data, 64));
    OK(TRACED(cuLaunchKernel)(gpu.gemm, 2, 1, 1, 8, 1, 1, 0, gpu.stream, (void *[]){&data, &count}, NULL));
    HEARD(seen.journal, "memory launch");
    TEXT(seen.kernel_name, "gemm(float*, int)");
    CHECK(seen.memory.address == data && seen.args[0] == data && seen.args[1] == 3);

    OK(cuStreamSynchronize(gpu.stream));
    HEARD(seen.journal, "");
    __typeof__(&cuStreamSynchronize) synchronize;
    OK(TRACED(cuGetProcAddress_v2)("cuStreamSynchronize", (void **)&synchronize, 12000, 0, NULL));
    OK(synchronize(gpu.stream));
    HEARD(seen.journal, "wait_begin wait_complete");
    OK(gputapUnregisterTraceListener(listener));
}
