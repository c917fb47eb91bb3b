// A training loop that keeps something from every step, until an allocation fails and it aborts.
// With the argument "healthy" it keeps nothing.

#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/resource.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace trainer {

static std::vector<CUdeviceptr> kept;

static inline CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address;
    if (cuMemAlloc(&address, bytes) != CUDA_SUCCESS) abort();
    return address;
}

__attribute__((noinline)) void load_weights() {
    for (int i = 0; i < 4; i++) kept.push_back(allocate(2 << 20));
    void *staging;
    if (cuMemAllocHost(&staging, 3 << 20) != CUDA_SUCCESS) abort();
}

__attribute__((noinline)) void forward() { cuMemFree(allocate(10 << 20)); }

__attribute__((noinline)) void remember_loss() { kept.push_back(allocate(1 << 20)); }

}  // namespace trainer

int main(int argc, char **) {
    rlimit no_core{};
    CUcontext context;
    if (setrlimit(RLIMIT_CORE, &no_core) || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    trainer::load_weights();
    for (int step = 0; step < 100; step++) {
        nvtxRangePushA(("step " + std::to_string(step)).c_str());
        trainer::forward();
        nvtxRangePushA("logging");
        if (argc == 1) trainer::remember_loss();
        nvtxRangePop();
        nvtxRangePop();
    }
}
