// A CUDA program that knows nothing of gputap, for plugins to be loaded into. With an argument, it also forks a child
// that exits in the ordinary way.

#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

int main(int argc, UNUSED char **argv) {
    struct gpu gpu = open_gpu(0);
    CUdeviceptr data;
    OK(cuMemAlloc_v2(&data, 4096));
    OK(launch_gemm(&gpu, data, 1));
    OK(cuStreamSynchronize(gpu.stream));
    if (argc > 1) {
        if (fork() == 0) exit(0);
        CHECK(wait(NULL) > 0);
    }
    OK(cuMemFree_v2(data));
}
