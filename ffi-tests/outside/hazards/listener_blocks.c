/* A listener that never returns on one thread. The others work on, fork and exit.
 * Usage: listener_blocks launch|memory|device */
#include "hazard.h"

static _Thread_local bool is_the_victim;
static long blocked;

static void block(void) {
    if (is_the_victim) ADD(blocked, 1);
    while (is_the_victim) pause();
}

static void on_launch(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, block(); }
static void on_memory(void *unused, const GputapMemoryRecord *seen) { (void)unused, (void)seen, block(); }
static void on_work(void *unused, const GputapDeviceWork *seen) { (void)unused, (void)seen, is_the_victim = true, block(); }
static void *victim(void *unused) { return is_the_victim = true, allocate_and_free(), work(1), unused; }

int main(int argc, char **argv) {
    bool launches = true;
    start_cuda();
    GputapTraceListener *listener = SIZED(GputapTraceListener, .launch_submit = on_launch);
    if (!strcmp(argv[argc - 1], "memory")) listener->memory_record = on_memory, launches = false;
    if (!strcmp(argv[argc - 1], "device")) listener->device_work_complete = on_work, listener->launch_submit = NULL;
    OK(gputapRegisterTraceListener(listener, NULL));
    start_thread(victim, NULL, 0);
    AWAIT(LOAD(blocked));
    /* A launch whose listener blocks has reached the driver. */
    if (launches && listener->launch_submit) ADD(launched, 1);
    else if (launches) AWAIT(LOAD(launched));
    work(1000), allocate_and_free();
    pid_t child = fork();
    if (child == 0) exit(7);
    expect_exit(7, child);
    OK(cuCtxSynchronize() || gputapFlush());
    return finish();
}
