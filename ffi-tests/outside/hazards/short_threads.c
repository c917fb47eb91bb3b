/* 10,000 threads that each launch twice and end. What gputap keeps for a thread must end with it. */
#include "hazard.h"

#include <malloc.h>

static void *run(void *unused) { return work(2), unused; }

static long heap_after(int threads) {
    for (int i = 0; i < threads; i += 8) {
        pthread_t some[8];
        for (int j = 0; j < 8; j++) some[j] = start_thread(run, NULL, 256 << 10);
        for (int j = 0; j < 8; j++) join(some[j]);
    }
    OK(cuCtxSynchronize() || gputapFlush());
    return (long)mallinfo2().uordblks;
}

int main(void) {
    start_cuda();
    long early = heap_after(2000), late = heap_after(8000);
    if (late - early > 8000 * 64) printf("%ld bytes stay for each thread\n", (late - early) / 8000);
    return finish();
}
