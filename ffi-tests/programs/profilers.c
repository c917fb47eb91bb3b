// A session calls each profiler's methods once, in order, and one profiler's failure does not harm the others.

#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

// Two protobuf messages, each one string in field 100.
#define DATA_A     \
    "\xa2\x06\x01" \
    "A"
#define DATA_B     \
    "\xa2\x06\x02" \
    "BB"

static struct probe a = {.name = "a", .data = DATA_A}, b = {.name = "b", .data = DATA_B};
static struct probe shy = {.name = "shy", .declines = true};
static const void *data;
static size_t size;

static GputapStatus collect(GputapHandle session) {
    return gputapCollectProfilerData(session, GPUTAP_FORMAT_RUN_METADATA, &data, &size);
}

static bool data_is(const char *bytes) { return size == strlen(bytes) && !memcmp(data, bytes, size); }
static bool data_has(const char *bytes) { return memmem(data, size, bytes, strlen(bytes)); }

static void destroy(GputapHandle session) {
    OK(gputapDestroyProfilers(session));
    journal[0] = 0;
}

static void each_method_is_called_once_in_order(void) {
    GputapHandle session;
    OK(gputapCreateProfilers(
        NEW(GputapProfilerContext, .eager_context = &session, .sources = GPUTAP_SOURCES_REPORTED, .device_times = 1),
        &session));
    HEARD(journal, "a.create shy.create b.create");
    CHECK(b.context.eager_context == &session && b.context.sources == GPUTAP_SOURCES_REPORTED);
    CHECK(b.context.device_times && b.context.max_events == 1000000 && b.context.struct_size == sizeof b.context);

    FAILS(INVALID_STATE, gputapStopProfilers(session), "not running");
    FAILS(INVALID_STATE, collect(session), "not been started");
    OK(gputapStartProfilers(session));
    FAILS(INVALID_STATE, gputapStartProfilers(session), "only once");
    OK(gputapStopProfilers(session));
    FAILS(INVALID_STATE, gputapStopProfilers(session), "not running");
    FAILS(INVALID_STATE, gputapStartProfilers(session), "only once");
    OK(collect(session));
    const void *first = data;
    OK(collect(session));
    CHECK(data == first && data_is(DATA_A DATA_B) && a.format == GPUTAP_FORMAT_RUN_METADATA);
    FAILS(INVALID_STATE, gputapCollectProfilerData(session, GPUTAP_FORMAT_XSPACE, &data, &size), "another format");
    EQUAL(size, 0);
    OK(gputapDestroyProfilers(session));
    FAILS(NOT_FOUND, gputapDestroyProfilers(session), "no session");
    HEARD(journal, "a.start b.start b.stop a.stop a.collect b.collect a.destroy b.destroy");
}

static void collecting_or_destroying_stops_first(void) {
    GputapHandle collected = new_session(), destroyed = new_session(), unused = new_session();
    OK(gputapStartProfilers(collected));
    OK(gputapStartProfilers(destroyed));
    journal[0] = 0;
    OK(gputapCollectProfilerData(collected, GPUTAP_FORMAT_XSPACE, &data, &size));
    HEARD(journal, "b.stop a.stop a.collect b.collect");
    EQUAL(a.format, GPUTAP_FORMAT_XSPACE);
    OK(gputapDestroyProfilers(destroyed));
    HEARD(journal, "b.stop a.stop a.destroy b.destroy");
    OK(gputapDestroyProfilers(unused));
    HEARD(journal, "a.destroy b.destroy");
    destroy(collected);
}

static void a_start_that_fails_takes_out_that_profiler_alone(void) {
    GputapHandle session = new_session();
    journal[0] = 0;
    a.fails = "start", a.message = "the counters are busy";
    FAILS(PROFILER, gputapStartProfilers(session), "profiler \"a\" failed to start: the counters are busy");
    OK(collect(session));
    CHECK(data_is(DATA_B));
    OK(gputapDestroyProfilers(session));
    HEARD(journal, "a.start b.start b.stop b.collect a.destroy b.destroy");
    a.fails = a.message = NULL;
}

static void later_failures_and_bad_bytes_spoil_no_others_data(void) {
    struct {
        const char *fails, *data, *message;
    } cases[] = {{"stop", DATA_A, "\"a\" failed to stop: it returned 77"},
                 {"collect", DATA_A, "\"a\" failed to collect its data"},
                 {NULL,
                  "\xa2\x06\x05"
                  "cut",
                  "no protobuf message"}};
    for (int i = 0; i < 3; i++) {
        GputapHandle session = new_session();
        a.fails = cases[i].fails, a.data = cases[i].data;
        OK(gputapStartProfilers(session));
        FAILS(PROFILER, collect(session), cases[i].message);
        CHECK(data_is(DATA_B));
        destroy(session);
    }
    a.data = DATA_A;
}

static void launch(const char *name) { OK(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = name), NULL)); }

static void our_tracer_comes_first_and_keeps_to_its_time_and_its_bound(void) {
    GputapHandle session;
    OK(gputapCreateProfilers(NEW(GputapProfilerContext, .sources = GPUTAP_SOURCES_REPORTED, .max_events = 2),
                             &session));
    launch("too_early");
    OK(gputapStartProfilers(session));
    OK(gputapPushRange("left open", GPUTAP_RANGE_USER));
    launch("_Z4keptv");
    for (int i = 0; i < 3; i++) launch("one_too_many");
    OK(gputapStopProfilers(session));
    OK(gputapPopRange());
    OK(collect(session));
    CHECK(data_has("kept()") && data_has("left open") && data_has("3 events dropped"));
    CHECK(!data_has("too_early") && !data_has("one_too_many") && !data_has("simulated"));
    CHECK(!memcmp((const char *)data + size - strlen(DATA_A DATA_B), DATA_A DATA_B, strlen(DATA_A DATA_B)));
    destroy(session);
}

static void a_forked_child_does_not_repeat_its_parents_events(void) {
    GputapHandle session = new_session();
    OK(gputapStartProfilers(session));
    launch("in_parent");
    pid_t child = fork();
    OK(collect(session));
    EQUAL(data_has("in_parent"), child != 0);
    destroy(session);
    if (child == 0) _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void a_tracer_with_no_source_says_so_and_the_plugins_run(void) {
    GputapHandle session;
    OK(gputapCreateProfilers(NEW(GputapProfilerContext, .sources = GPUTAP_SOURCES_CUDA), &session));
    // A machine with a GPU has a source.
    GputapStatus started = gputapStartProfilers(session);
    if (started != GPUTAP_OK || !dlopen("libcuda.so.1", RTLD_NOW))
        FAILS(NO_SOURCE, started, "profiler \"gputap\" failed to start");
    OK(collect(session));
    CHECK(data_is(DATA_A DATA_B));
    destroy(session);
}

int main(void) {
    GputapHandle factories[] = {add_factory(&a), add_factory(&shy), add_factory(&b)};
    each_method_is_called_once_in_order();
    collecting_or_destroying_stops_first();
    a_start_that_fails_takes_out_that_profiler_alone();
    later_failures_and_bad_bytes_spoil_no_others_data();
    our_tracer_comes_first_and_keeps_to_its_time_and_its_bound();
    a_forked_child_does_not_repeat_its_parents_events();
    a_tracer_with_no_source_says_so_and_the_plugins_run();

    GputapHandle outlives = new_session();
    journal[0] = 0;
    for (int i = 0; i < 3; i++) OK(gputapUnregisterProfilerFactory(factories[i]));
    FAILS(NOT_FOUND, gputapUnregisterProfilerFactory(factories[0]), "no profiler factory");
    OK(gputapDestroyProfilers(new_session()));
    OK(gputapDestroyProfilers(outlives));
    HEARD(journal, "a.retire shy.retire b.retire a.destroy b.destroy");
}
