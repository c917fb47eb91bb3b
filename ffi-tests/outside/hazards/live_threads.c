/* Threads that all live at once, and launch before and after they have met. Usage: live_threads COUNT */
#include "hazard.h"

static pthread_barrier_t all;

static void *run(void *unused) {
    for (int round = 0; round < 2; round++) work(10), pthread_barrier_wait(&all);
    return unused;
}

int main(int argc, char **argv) {
    int count = atoi(argv[argc - 1]);
    pthread_t threads[count];
    start_cuda();
    OK(pthread_barrier_init(&all, NULL, (unsigned)count));
    for (int i = 0; i < count; i++) threads[i] = start_thread(run, NULL, 256 << 10);
    for (int i = 0; i < count; i++) join(threads[i]);
    return finish();
}
