/* Launches three kernels and makes one call that fails, then ends in the way that its argument names. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static void finish(void) {
    CUdeviceptr memory;
    use_device(0);
    CUfunction gemm = load_kernel(GEMM);
    for (int i = 0; i < 3; i++) OK(launch(gemm, NULL));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&memory, (size_t)1 << 50));
    OK(cuCtxSynchronize());
}

static void killed(void) {
    finish();
    raise(SIGKILL);
}

static void two_processes(void) {
    pid_t child = fork();
    finish();
    if (child) CHECK(waitpid(child, NULL, 0) == child);
}

/* Prints its pid, and waits for a kernel that never ends. */
static void hangs(void) {
    finish();
    sim_set("GPUTAP_SIM_KERNEL_NS", "forever");
    OK(launch(load_kernel(IDLE), NULL));
    printf("%d\n", getpid());
    fflush(stdout);
    cuCtxSynchronize();
}

int main(int argc, char **argv) {
    const struct scenario all[] = {SCENARIO(finish), SCENARIO(killed), SCENARIO(two_processes), SCENARIO(hangs)};
    return RUN_SCENARIO(argc, argv, all);
}
