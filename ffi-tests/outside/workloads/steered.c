/* A job that a test steers: it carries out each line of its input, and answers with the time. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "../../../include/gputap.h"
#include "workload.h"

static CUstream stream;
static CUfunction gemm;
static CUdeviceptr data;
static char host[3000];
static CUcontext context;
static atomic_long launched, heard, ending;

/* Ten launches, 3000 bytes to the device and 1000 back. */
static void step(void) {
    OK(cuMemcpyHtoDAsync(data, host, 3000, stream));
    for (int i = 0; i < 10; i++) OK(launch(gemm, stream));
    launched += 10;
    OK(cuMemcpyDtoHAsync(host, data, 1000, stream));
    OK(cuStreamSynchronize(stream));
}

static void *launch_until_the_end(void *unused) {
    OK(cuCtxSetCurrent(context));
    for (CUstream own = new_stream(0); !ending; usleep(2000)) {
        OK(launch(gemm, own));
        launched++;
    }
    return unused;
}

static void hear(void *count, const GputapLaunch *launch) { *(atomic_long *)count += launch->status == 0; }

static void listen_to_launches(void) {
    GputapTraceListener listener = {.struct_size = sizeof listener, .user_data = &heard, .launch_submit = hear};
    __typeof__(gputapRegisterTraceListener) *add = dlsym(RTLD_DEFAULT, "gputapRegisterTraceListener");
    OK(add(&listener, NULL));
}

static void answer(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%d %lld\n", getpid(), now.tv_sec * 1000000000LL + now.tv_nsec);
    fflush(stdout);
}

static CUgraphExec capture(void) {
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch(load_kernel(SCALE), stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    return exec;
}

int main(int argc, char **argv) {
    context = use_device(argc > 1 ? atoi(argv[1]) : 0);
    stream = new_stream(0);
    gemm = load_kernel(GEMM);
    OK(cuMemAlloc(&data, 1 << 20));
    setvbuf(stdin, NULL, _IONBF, 0);
    answer();

    CUgraphExec graph = NULL;
    CUdeviceptr more;
    pthread_t crowd[3];
    int threads = 0, listens = 0;
    char line[100];
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = 0;
        if (!strcmp(line, "step")) step();
        else if (!strcmp(line, "alloc")) OK(cuMemAlloc(&more, 4 << 20));
        else if (!strcmp(line, "capture")) graph = capture();
        else if (!strcmp(line, "replay")) OK(cuGraphLaunch(graph, stream) || cuStreamSynchronize(stream));
        else if (!strncmp(line, "push ", 5)) nvtxRangePushA(line + 5);
        else if (!strcmp(line, "pop")) nvtxRangePop();
        else if (!strcmp(line, "listen")) listen_to_launches(), listens = 1;
        else if (!strcmp(line, "crowd"))
            while (threads < 3) OK(pthread_create(&crowd[threads++], NULL, launch_until_the_end, NULL));
        else CHECK(!strcmp(line, "run") || !strcmp(line, "block") || !strcmp(line, "rest"));
        answer();
        /* "run" lasts until the next line, and "block" as long as the kernel "idle" does. */
        while (!strcmp(line, "run") && poll(&(struct pollfd){.events = POLLIN}, 1, 2) == 0) step();
        if (!strcmp(line, "block")) OK(launch(load_kernel(IDLE), stream) || cuStreamSynchronize(stream));
    }
    for (ending = 1; threads--;) OK(pthread_join(crowd[threads], NULL));
    if (listens) EXPECT(launched, heard);
    return 0;
}
