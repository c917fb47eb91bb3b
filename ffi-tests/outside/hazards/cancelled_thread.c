/* A thread makes the process's first calls with a cancellation pending, which must take effect in its own code. */
#include "hazard.h"

static void on_launch(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, usleep(1); }

static void *run(void *unused) {
    OK(pthread_cancel(pthread_self()));
    work(5), allocate_and_free();
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .launch_submit = on_launch), NULL));
    work(5), OK(gputapFlush());
    pthread_testcancel();
    return unused;
}

int main(void) {
    void *result;
    start_cuda();
    OK(pthread_join(start_thread(run, NULL, 0), &result));
    CHECK(result == PTHREAD_CANCELED);
    work(10);
    return finish();
}
