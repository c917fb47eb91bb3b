/* What the hazards' programs share. Each ends by printing how many of its launches returned, and with OWN_STATUS. */
#ifndef HAZARD_H
#define HAZARD_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <gputap.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define OWN_STATUS 42
#define SIZED(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define ADD(variable, amount) __atomic_add_fetch(&(variable), amount, __ATOMIC_SEQ_CST)
#define AWAIT(condition) while (!(condition)) usleep(200)

static CUcontext context;
static CUfunction gemm;
static long launched;

/* None of this is recorded, so the recording begins with the first work. */
static inline void start_cuda(void) { context = use_device(0), gemm = load_kernel(GEMM); }

static inline void work(int launches) {
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i < launches; i++) OK(launch(gemm, NULL)), ADD(launched, 1);
}

/* This takes the paths that a launch does not: locks, and a walk of the stack. */
static inline void allocate_and_free(void) {
    CUdeviceptr address;
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&address, 256));
    OK(cuMemFree(address));
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument, size_t stack_bytes) {
    pthread_t thread;
    pthread_attr_t attributes;
    OK(pthread_attr_init(&attributes));
    if (stack_bytes) OK(pthread_attr_setstacksize(&attributes, stack_bytes));
    OK(pthread_create(&thread, &attributes, run, argument));
    OK(pthread_attr_destroy(&attributes));
    return thread;
}

static inline void join(pthread_t thread) { OK(pthread_join(thread, NULL)); }

static inline void expect_exit(int expected, pid_t child) {
    int status;
    EXPECT(child, waitpid(child, &status, 0));
    EXPECT(expected << 8, status);
}

/* Counters that the test can read, however the program ends. */
static inline long *counters_in(const char *path) {
    int file = open(path, O_RDWR);
    void *counters = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(counters != MAP_FAILED);
    OK(close(file));
    return (long *)counters;
}

static inline int finish(void) {
    printf("launched %ld\n", LOAD(launched));
    return OWN_STATUS;
}

#endif
