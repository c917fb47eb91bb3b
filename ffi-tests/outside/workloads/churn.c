/* churn COUNT: that many times, allocates, launches and frees inside a range. One allocation is live at a time. */

#include <nvtx3/nvToolsExt.h>

#include "workload.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    use_device(0);
    CUfunction kernel = load_kernel(IDLE);
    for (int left = atoi(argv[1]); left > 0; left--) {
        CUdeviceptr scratch;
        nvtxRangePushA("layer");
        OK(cuMemAllocAsync(&scratch, 4096, NULL));
        OK(launch(kernel, NULL));
        OK(cuMemFreeAsync(scratch, NULL));
        nvtxRangePop();
    }
    return 0;
}
