// A CUDA program that knows nothing of gputap, for plugins to be loaded into. Each of its threads launches a kernel.
// Usage: plugin_host [fork|threads]

#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static pthread_barrier_t together;

static void *work(void *forks) {
    pthread_barrier_wait(&together);
    struct gpu gpu = open_gpu(0);
    CUdeviceptr data;
    OK(cuMemAlloc_v2(&data, 4096));
    OK(launch_gemm(&gpu, data, 1));
    OK(cuStreamSynchronize(gpu.stream));
    if (forks) {
        if (fork() == 0) exit(0);
        CHECK(wait(NULL) > 0);
    }
    OK(cuMemFree_v2(data));
    return NULL;
}

int main(int argc, char **argv) {
    int count = argc > 1 && !strcmp(argv[1], "threads") ? 8 : 1;
    pthread_t threads[8];
    pthread_barrier_init(&together, NULL, count);
    for (int i = 1; i < count; i++) threads[i] = spawn(work, NULL);
    work(argc > 1 && !strcmp(argv[1], "fork") ? argv : NULL);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
}
