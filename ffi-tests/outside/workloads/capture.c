/* Programs that put the hooks and the recorder in a tight spot. Usage: capture SCENARIO */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static CUcontext context;
static CUfunction gemm;

static void launch_many(int count) {
    if (!gemm) {
        context = use_device(0);
        gemm = load_kernel(GEMM);
    }
    for (int i = 0; i < count; i++) OK(launch(gemm, NULL));
}

/* The last launch is of a kernel whose name no file can have yet. */
static void work_before_death(void) {
    launch_many(5000);
    usleep(300000);
    launch_many(1234);
    OK(launch(load_kernel(SCALE), NULL));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

static void sigkill(void) { work_before_death(), raise(SIGKILL); }
static void sigsegv(void) { work_before_death(), raise(SIGSEGV); }
static void quick_exit_7(void) { work_before_death(), _exit(7); }
static void sigkill_after_a_second(void) { work_before_death(), sleep(1), raise(SIGKILL); }

static void killed_while_waiting(void) {
    launch_many(1);
    sim_set("GPUTAP_SIM_KERNEL_NS", "forever");
    launch_many(1);
    alarm(2);
    cuCtxSynchronize();
}

static void unload_and_reuse(void) {
    use_device(0);
    const char *names[] = {GEMM, SCALE, SCALE, IDLE, IDLE, IDLE};
    CUfunction first = NULL;
    int reused = 0;
    for (int i = 0; i < 6; i++) {
        CUmodule module;
        CUfunction function;
        char ptx[512];
        snprintf(ptx, sizeof ptx, ".version 7.8\n.target sm_80\n.visible .entry %s() { ret; }\n", names[i]);
        OK(cuModuleLoadData(&module, ptx));
        OK(cuModuleGetFunction(&function, module, names[i]));
        OK(launch(function, NULL));
        OK(cuCtxSynchronize());
        OK(cuModuleUnload(module));
        reused |= function == first;
        first = first ? first : function;
    }
    CHECK(reused);
}

static void failures(void) {
    launch_many(1);
    CUdeviceptr kept, refused;
    OK(cuMemAlloc(&kept, 4096));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&refused, 1ull << 50));
    FAILS(INVALID_VALUE, cuMemFree(kept + 1));
    FAILS(INVALID_VALUE, cuMemcpyHtoD(kept, KERNELS_PTX, 1 << 20));
    FAILS(INVALID_VALUE, cuMemcpy2D(NULL));
    FAILS(INVALID_VALUE, cuLaunchKernelEx(NULL, gemm, NULL, NULL));
    CHECK(launch(NULL, NULL) != CUDA_SUCCESS);
}

/* Prints what a program can see of its own state after its first traced calls. */
static void side_effects(void) {
    use_device(0);
    CUfunction function = load_kernel(GEMM);
    CHECK(!dlopen("libnot-there.so", RTLD_NOW));
    CUdeviceptr address;
    for (int i = 0; i < 3000; i++) {
        errno = EDOM;
        OK(launch(function, NULL));
        OK(cuMemAlloc(&address, 64));
        OK(cuMemFree(address));
        EXPECT(EDOM, errno);
    }
    printf("%s\nnext descriptor: %d\n", dlerror(), open("/dev/null", O_RDONLY));
}

static void *launching_thread(void *count) {
    OK(cuCtxSetCurrent(context));
    launch_many((int)(intptr_t)count);
    return NULL;
}

static void threads(void) {
    launch_many(0);
    for (int round = 0; round < 30; round++) {
        pthread_t all[8];
        for (int i = 0; i < 8; i++) OK(pthread_create(&all[i], NULL, launching_thread, (void *)250));
        for (int i = 0; i < 8; i++) OK(pthread_join(all[i], NULL));
    }
}

static void child(int launches, int after_cuda) {
    int status;
    if (fork() == 0) {
        if (after_cuda && launches) FAILS(NOT_INITIALIZED, launch(gemm, NULL));
        if (!after_cuda) launch_many(launches);
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void children(void) {
    child(7, 0);
    launch_many(100);
    child(0, 1);
    child(1, 1);
    launch_many(100);
}

static void launch_late(void) { launch_many(3); }

static void calls_at_exit(void) {
    atexit(launch_late);
    launch_many(10);
}

static void context_ends(void) {
    CUdeviceptr address;
    for (int i = 0; i < 3; i++) {
        use_device(0);
        OK(cuMemAlloc(&address, 1000 + i));
        OK(i == 1 ? cuDevicePrimaryCtxReset(0) : CUDA_SUCCESS);
        OK(cuDevicePrimaryCtxRelease(0));
    }
}

int main(int argc, char **argv) {
    const struct scenario all[] = {
        SCENARIO(sigkill),          SCENARIO(sigsegv),       SCENARIO(quick_exit_7), SCENARIO(sigkill_after_a_second),
        SCENARIO(unload_and_reuse), SCENARIO(failures),      SCENARIO(side_effects), SCENARIO(killed_while_waiting),
        SCENARIO(threads),          SCENARIO(children),      SCENARIO(context_ends), SCENARIO(calls_at_exit),
    };
    return RUN_SCENARIO(argc, argv, all);
}
