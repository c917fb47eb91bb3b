/* Forks while three threads launch and allocate. Usage: fork_under_load plain|exec */
#include "hazard.h"

enum { THREADS = 3, CHILDREN = 20, LAUNCHES_PER_FORK = 50 };
static long rounds;

static void *load(void *unused) {
    for (int round = 0; round < CHILDREN; round++) {
        AWAIT(LOAD(rounds) > round);
        for (int i = 0; i < LAUNCHES_PER_FORK; i++) work(1), allocate_and_free();
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start_cuda();
    if (!strcmp(argv[1], "child")) return work(2), 7;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(load, NULL, 0);
    for (int i = 0; i < CHILDREN; i++) {
        long before = LOAD(launched);
        ADD(rounds, 1);
        /* The first fork meets the start of the recording. */
        while (i > 0 && LOAD(launched) == before) sched_yield();
        pid_t child = fork();
        if (child == 0) {
            if (!strcmp(argv[1], "exec")) execl(argv[0], argv[0], "child", NULL);
            for (int call = 0; call < 2; call++) FAILS(NOT_INITIALIZED, launch(gemm, NULL));
            CHECK(cuMemFree(1) != CUDA_SUCCESS);
            exit(7);
        }
        expect_exit(7, child);
    }
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    return finish();
}
