/* A fork handler that waits until another thread is in the middle of gputap's table of names, and keeps it there until
 * the fork is over. The child inherits half a change, and must run on. */
#include "hazard.h"

enum { LONG_NAME = 30000 };
extern void *__libc_malloc(size_t);
static long forking, stuck, forked;
static char name[LONG_NAME + 1];

static _Thread_local bool stops;

/* The first room that is made for the name is the table's. */
void *malloc(size_t bytes) {
    if (stops && bytes >= LONG_NAME) ADD(stuck, 1);
    AWAIT(!stops || !LOAD(stuck) || LOAD(forked));
    return __libc_malloc(bytes);
}

static GputapStatus report(const char *kernel) { return gputapReportLaunch(SIZED(GputapLaunch, .kernel_name = kernel), NULL); }

static void *add_a_name(void *unused) {
    AWAIT(LOAD(forking));
    stops = true;
    OK(report(name)), ADD(launched, 1);
    return unused;
}

static void before(void) {
    ADD(forking, 1);
    AWAIT(LOAD(stuck));
}

static void register_early(void) { pthread_atfork(before, NULL, NULL); }
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = register_early;

int main(void) {
    memset(name, 'k', LONG_NAME);
    OK(report("first")), ADD(launched, 1);
    pthread_t thread = start_thread(add_a_name, NULL, 0);
    pid_t child = fork();
    if (child == 0) {
        report("in the child");
        start_cuda(), work(10), allocate_and_free();
        exit(7);
    }
    ADD(forked, 1);
    expect_exit(7, child);
    join(thread);
    return finish();
}
