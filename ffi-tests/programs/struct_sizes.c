// Callers built with an older or a newer header work.

#include "witness.h"

// A copy of another size on the heap, where the sanitizers see any access past its end. New fields are all ones.
static void *resized(const void *original, size_t size) {
    static void *previous;
    size_t known = *(const size_t *)original;
    free(previous);
    previous = memset(malloc(size), 0xff, size);
    memcpy(previous, original, size < known ? size : known);
    return memcpy(previous, &size, sizeof size);
}
#define OLDER(original, first_missing) resized(original, offsetof(__typeof__(*original), first_missing))
#define NEWER(original) resized(original, sizeof *original + 64)

static void listeners_and_reports(void) {
    static struct witness older, newer;
    GputapTraceListener of_older = witness_vtable(&older), of_newer = witness_vtable(&newer);
    GputapHandle handles[2];
    OK(gputapRegisterTraceListener(OLDER(&of_older, memset_submit), &handles[0]));
    OK(gputapRegisterTraceListener(NEWER(&of_newer), &handles[1]));

    GputapLaunch *launch = NEW(GputapLaunch, .kernel_name = "k", .block_dims = {1, 2, 3}, .kernel = 5);
    OK(gputapReportLaunch(OLDER(launch, kernel), NULL));
    CHECK(older.launch.block_dims[2] == 3 && older.launch.kernel == 0 && older.launch.arg_count == 0);
    OK(gputapReportLaunch(NEWER(launch), NULL));
    EQUAL(newer.launch.kernel, 5);
    OK(gputapReportMemset(NEW(GputapMemset), NULL));
    for (int i = 0; i < 2; i++) OK(gputapUnregisterTraceListener(handles[i]));
    HEARD(older.journal, "launch launch destroy");
    HEARD(newer.journal, "launch launch fill destroy");
}

static void structs_that_gputap_fills(void) {
    GputapHandle recorder;
    OK(gputapCreateMemoryRecorder(OLDER(NEW(GputapMemoryRecorderOptions, .capacity = 2), sources), &recorder));
    OK(gputapSetMemoryRecorderEnabled(recorder, true));
    for (int i = 1; i <= 2; i++)
        OK(gputapReportAllocation(NEW(GputapMemoryRecord, .address = i, .size = 8, .device = 1)));

    GputapMemoryRecord *record = OLDER(NEW(GputapMemoryRecord), stream);
    OK(gputapPopMemoryRecord(recorder, record));
    EQUAL(*(size_t *)record, offsetof(GputapMemoryRecord, stream));
    EQUAL(((uint64_t *)record)[1], 1);
    record = NEWER(NEW(GputapMemoryRecord));
    OK(gputapPopMemoryRecord(recorder, record));
    CHECK(record->struct_size == sizeof *record + 64 && record->address == 2 && record->device == 1);
    EQUAL(*(unsigned char *)(record + 1), 0xff);
    OK(gputapDestroyMemoryRecorder(recorder));
}

static GputapStatus start_newer(void *starts, GputapProfilerReply *reply) {
    EQUAL(reply->struct_size, sizeof *reply);
    memset(reply + 1, 0xff, 1024);
    ++*(int *)starts;
    return GPUTAP_OK;
}

static bool create_newer(void *starts, UNUSED const GputapProfilerContext *context, GputapProfiler *profiler) {
    *profiler = (GputapProfiler){.struct_size = sizeof *profiler + 1024, .user_data = starts, .start = start_newer};
    memset(profiler + 1, 0xff, 1024);
    return true;
}

static void structs_that_a_plugin_fills(void) {
    int starts = 0;
    GputapHandle factories[2], session;
    GputapProfilerFactory *factory = NEW(GputapProfilerFactory, .user_data = &starts, .create = create_newer);
    OK(gputapRegisterProfilerFactory(OLDER(factory, name), &factories[0]));
    OK(gputapRegisterProfilerFactory(NEWER(factory), &factories[1]));
    OK(gputapCreateProfilers(OLDER(NEW(GputapProfilerContext), sources), &session));
    OK(gputapStartProfilers(session));
    OK(gputapDestroyProfilers(session));
    EQUAL(starts, 2);
    for (int i = 0; i < 2; i++) OK(gputapUnregisterProfilerFactory(factories[i]));
}

int main(void) {
    listeners_and_reports();
    structs_that_gputap_fills();
    structs_that_a_plugin_fills();
}
