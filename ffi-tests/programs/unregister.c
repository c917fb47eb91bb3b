// A listener can be unregistered from anywhere. No callback follows, and `destroy` runs once, after the last one.

#include <sched.h>

#include "check.h"

static char journal[JOURNAL_BYTES];
static GputapHandle handle, victim;
static sem_t entered, proceed;

static void *report(UNUSED void *nothing) {
    OK(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = "k"), NULL));
    return NULL;
}

static GputapHandle add(void (*callback)(void *, const GputapLaunch *), void (*destroy)(void *), void *user_data) {
    GputapHandle added;
    OK(gputapRegisterTraceListener(NEW(GputapTraceListener, .user_data = user_data, .destroy = destroy,
                                       .launch_submit = callback, .sources = GPUTAP_SOURCES_REPORTED),
                                   &added));
    return added;
}

static void destroyed(UNUSED void *user_data) { note(journal, "destroy"); }
static void heard(UNUSED void *user_data, UNUSED const GputapLaunch *launch) { note(journal, "heard"); }

static void unregister_victim(UNUSED void *user_data, UNUSED const GputapLaunch *launch) {
    OK(gputapUnregisterTraceListener(victim));
    FAILS(NOT_FOUND, gputapUnregisterTraceListener(victim), "no listener has the handle");
    note(journal, "unregistered");
}

static void inside_its_own_callback(void) {
    victim = add(unregister_victim, destroyed, NULL);
    report(NULL);
    report(NULL);
    HEARD(journal, "unregistered destroy");
}

static void inside_anothers_callback(void) {
    handle = add(unregister_victim, NULL, NULL);
    victim = add(heard, destroyed, NULL);
    report(NULL);
    HEARD(journal, "destroy unregistered");
    OK(gputapUnregisterTraceListener(handle));
}

static _Thread_local bool is_slow, was_called;

static void slow(UNUSED void *user_data, UNUSED const GputapLaunch *launch) {
    was_called = true;
    if (!is_slow) return;
    sem_post(&entered);
    sem_wait(&proceed);
    note(journal, "returning");
}

static void *report_slowly(UNUSED void *nothing) {
    is_slow = true;
    return report(NULL);
}

static void *unregister(UNUSED void *nothing) {
    OK(gputapUnregisterTraceListener(handle));
    note(journal, "unregistered");
    return NULL;
}

static void from_another_thread_it_waits_for_a_running_callback(void) {
    handle = add(slow, destroyed, NULL);
    pthread_t reporter = spawn(report_slowly, NULL);
    sem_wait(&entered);
    pthread_t remover = spawn(unregister, NULL);
    // Once our own reports stop arriving, the other thread is inside its call.
    do {
        sched_yield();
        was_called = false;
        report(NULL);
    } while (was_called);
    sem_post(&proceed);
    pthread_join(remover, NULL);
    pthread_join(reporter, NULL);
    HEARD(journal, "returning destroy unregistered");
}

static _Atomic bool done;

static void count(void *counter, UNUSED const GputapLaunch *launch) { ++*(_Atomic int *)counter; }

static void *keep_reporting(UNUSED void *nothing) {
    for (; !done; sched_yield()) report(NULL);
    return NULL;
}

// The sanitizers see any callback that comes after its counter is freed.
static void while_other_threads_keep_calling(void) {
    pthread_t reporters[] = {spawn(keep_reporting, NULL), spawn(keep_reporting, NULL)};
    for (int round = 0; round < 100; round++) {
        _Atomic int *counter = calloc(1, sizeof *counter);
        handle = add(count, free, counter);
        while (!*counter) sched_yield();
        OK(gputapUnregisterTraceListener(handle));
    }
    done = true;
    for (int i = 0; i < 2; i++) pthread_join(reporters[i], NULL);
}

static void a_refused_listener_is_not_destroyed(void) {
    GputapHandle all[64];
    for (int i = 0; i < 64; i++) all[i] = add(NULL, NULL, NULL);
    const GputapTraceListener *extra =
        NEW(GputapTraceListener, .destroy = destroyed, .sources = GPUTAP_SOURCES_REPORTED);
    FAILS(LIMIT, gputapRegisterTraceListener(extra, NULL), "64 listeners");
    for (int i = 0; i < 64; i++) OK(gputapUnregisterTraceListener(all[i]));
    HEARD(journal, "");
}

int main(void) {
    sem_init(&entered, 0, 0);
    sem_init(&proceed, 0, 0);
    inside_its_own_callback();
    inside_anothers_callback();
    from_another_thread_it_waits_for_a_running_callback();
    while_other_threads_keep_calling();
    a_refused_listener_is_not_destroyed();
}
