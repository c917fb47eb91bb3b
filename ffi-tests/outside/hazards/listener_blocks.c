/* A listener that never returns on one thread. The others work on, fork and exit. Usage: listener_blocks launch|memory */
#include "hazard.h"

static _Thread_local bool is_the_victim;
static long blocked;

static void block(void) {
    if (is_the_victim) ADD(blocked, 1);
    while (is_the_victim) pause();
}

static void on_launch(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, block(); }
static void on_memory(void *unused, const GputapMemoryRecord *seen) { (void)unused, (void)seen, block(); }
static void *victim(void *unused) { return is_the_victim = true, allocate_and_free(), work(1), unused; }

int main(int argc, char **argv) {
    bool launches = !strcmp(argv[argc - 1], "launch");
    start_cuda();
    GputapTraceListener *listener = SIZED(GputapTraceListener, .launch_submit = on_launch);
    if (!launches) listener->memory_record = on_memory;
    OK(gputapRegisterTraceListener(listener, NULL));
    start_thread(victim, NULL, 0);
    AWAIT(LOAD(blocked));
    /* That launch has reached the driver. */
    ADD(launched, launches);
    work(1000), allocate_and_free();
    pid_t child = fork();
    if (child == 0) exit(7);
    expect_exit(7, child);
    OK(cuCtxSynchronize() || gputapFlush());
    return finish();
}
