/* Exits while four threads launch. Usage: exit_while_launching COUNTERS */
#include "hazard.h"

/* However late the exit comes, they stay under the 65,536 in flight that `events` mode can time. */
enum { THREADS = 4, AT_MOST = 16000 };

static void *launch_for_ever(void *returned) {
    OK(cuCtxSetCurrent(context));
    /* A driver that has shut down fails the call, which is recorded all the same. */
    while (LOAD(*(long *)returned) < AT_MOST) launch(gemm, NULL), ADD(*(long *)returned, 1);
    return NULL;
}

int main(int argc, char **argv) {
    long *returned = counters_in(argv[argc - 1]);
    start_cuda();
    for (int i = 0; i < THREADS; i++) start_thread(launch_for_ever, &returned[i], 0);
    for (int i = 0; i < THREADS; i++) AWAIT(LOAD(returned[i]) > 100);
    puts("leaving");
    return OWN_STATUS;
}
