// A session takes calls from many threads and from its own callbacks, without overlap and without deadlock.

#include <sched.h>

#include "probe.h"

static struct probe probe = {.name = "p"};
static GputapHandle factory, session;
static sem_t entered, proceed;

static GputapStatus collect(void) {
    const void *data;
    size_t size;
    return gputapCollectProfilerData(session, GPUTAP_FORMAT_RUN_METADATA, &data, &size);
}

static void call_back_in(const char *callback) {
    GputapHandle other;
    if (!strcmp(callback, "create")) {
        FAILS(INVALID_STATE, gputapCreateProfilers(NULL, &other), "cannot wait");
    } else if (!strcmp(callback, "destroy")) {
        FAILS(NOT_FOUND, gputapDestroyProfilers(session), "no session");
    } else {
        FAILS(INVALID_STATE, gputapStartProfilers(session), "cannot wait");
        FAILS(INVALID_STATE, gputapStopProfilers(session), "cannot wait");
        FAILS(INVALID_STATE, collect(), "cannot wait");
    }
}

static void a_callback_that_calls_its_session_is_refused(void) {
    probe.inside = call_back_in;
    session = new_session();
    OK(gputapStartProfilers(session));
    OK(collect());
    OK(gputapDestroyProfilers(session));
    HEARD(journal, "p.create p.start p.stop p.collect p.destroy");
}

static void destroy_in_start(const char *callback) {
    if (!strcmp(callback, "start")) OK(gputapDestroyProfilers(session));
}

static void destroying_from_a_callback_is_deferred(void) {
    probe.inside = destroy_in_start;
    session = new_session();
    OK(gputapStartProfilers(session));
    HEARD(journal, "p.create p.start p.stop p.destroy");
}

static void must_be_alone(UNUSED const char *callback) {
    static _Atomic int inside;
    EQUAL(++inside, 1);
    sched_yield();
    --inside;
}

static _Atomic int starts;

static void *race(UNUSED void *nothing) {
    starts += gputapStartProfilers(session) == GPUTAP_OK;
    gputapStopProfilers(session);
    collect();
    gputapDestroyProfilers(session);
    return NULL;
}

static void threads_that_race_reach_each_method_once(void) {
    probe.inside = must_be_alone;
    for (int round = 1; round <= 20; round++) {
        session = new_session();
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) threads[i] = spawn(race, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        HEARD(journal, "p.create p.start p.stop p.collect p.destroy");
        EQUAL(starts, round);
    }
}

static void hold_start(const char *callback) {
    if (strcmp(callback, "start")) return;
    sem_post(&entered);
    sem_wait(&proceed);
}

static void *start(UNUSED void *nothing) {
    OK(gputapStartProfilers(session));
    return NULL;
}

static void stop_the_session(UNUSED void *user_data, UNUSED const GputapLaunch *launch) {
    FAILS(INVALID_STATE, gputapStopProfilers(session), "cannot wait");
    sem_post(&proceed);
}

static void a_listener_does_not_wait_for_a_session_that_waits_for_it(void) {
    GputapHandle listener;
    probe.inside = hold_start;
    session = new_session();
    OK(gputapRegisterTraceListener(
        NEW(GputapTraceListener, .launch_submit = stop_the_session, .sources = GPUTAP_SOURCES_REPORTED), &listener));
    pthread_t starter = spawn(start, NULL);
    sem_wait(&entered);
    OK(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = "k"), NULL));
    OK(gputapDestroyProfilers(session));
    HEARD(journal, "p.create p.start p.stop p.destroy");
    pthread_join(starter, NULL);
    OK(gputapUnregisterTraceListener(listener));
}

static void unregister_in_create(const char *callback) {
    if (!strcmp(callback, "create")) OK(gputapUnregisterProfilerFactory(factory));
}

static void a_factory_can_unregister_itself(void) {
    probe.inside = unregister_in_create;
    OK(gputapDestroyProfilers(new_session()));
    OK(gputapDestroyProfilers(new_session()));
    HEARD(journal, "p.create p.retire p.destroy");
}

static void hold_create(const char *callback) {
    if (!strcmp(callback, "create")) hold_start("start");
}

static void *create(UNUSED void *nothing) {
    session = new_session();
    return NULL;
}

static void *unregister(UNUSED void *nothing) {
    sem_post(&entered);
    OK(gputapUnregisterProfilerFactory(factory));
    note(journal, "unregistered");
    return NULL;
}

static void unregistering_from_another_thread_waits_for_the_factory(void) {
    probe.inside = hold_create;
    factory = add_factory(&probe);
    pthread_t creator = spawn(create, NULL);
    sem_wait(&entered);
    pthread_t remover = spawn(unregister, NULL);
    sem_wait(&entered);
    for (int i = 0; i < 10; i++) sched_yield();
    sem_post(&proceed);
    pthread_join(creator, NULL);
    pthread_join(remover, NULL);
    OK(gputapDestroyProfilers(session));
    HEARD(journal, "p.create p.retire unregistered p.destroy");
}

int main(void) {
    sem_init(&entered, 0, 0);
    sem_init(&proceed, 0, 0);
    factory = add_factory(&probe);
    a_callback_that_calls_its_session_is_refused();
    destroying_from_a_callback_is_deferred();
    threads_that_race_reach_each_method_once();
    a_listener_does_not_wait_for_a_session_that_waits_for_it();
    a_factory_can_unregister_itself();
    unregistering_from_another_thread_waits_for_the_factory();
}
