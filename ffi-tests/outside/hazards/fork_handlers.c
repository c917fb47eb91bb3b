/* A runtime whose fork handlers were registered before gputap's, so that they run while gputap is ready for the fork.
 * They report events, and they wait for a lock under which another thread reports. */
#include "hazard.h"

static pthread_mutex_t allocator = PTHREAD_MUTEX_INITIALIZER;
static long locked, forking;

static void report(const char *name) {
    OK(gputapReportAllocation(SIZED(GputapMemoryRecord, .address = 4096, .size = 64)));
    OK(gputapReportFree(SIZED(GputapMemoryRecord, .address = 4096)));
    OK(gputapReportLaunch(SIZED(GputapLaunch, .kernel_name = name), NULL));
    ADD(launched, 1);
}

static void before(void) { ADD(forking, 1), OK(pthread_mutex_lock(&allocator)), report("before"); }
static void in_parent(void) { report("in parent"), OK(pthread_mutex_unlock(&allocator)); }
static void in_child(void) { report("in child"), OK(pthread_mutex_unlock(&allocator)); }
static void register_early(void) { pthread_atfork(before, in_parent, in_child); }
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = register_early;

static void *hold_the_lock(void *unused) {
    OK(pthread_mutex_lock(&allocator));
    ADD(locked, 1);
    AWAIT(LOAD(forking));
    report("under the lock");
    OK(pthread_mutex_unlock(&allocator));
    return unused;
}

int main(void) {
    report("first");
    pthread_t thread = start_thread(hold_the_lock, NULL, 0);
    AWAIT(LOAD(locked));
    pid_t child = fork();
    if (child == 0) report("child"), exit(7);
    expect_exit(7, child);
    join(thread);
    report("last");
    return finish();
}
