// A null, short or nonsense argument gets an error and a message, and nothing else happens.

#include "witness.h"

#define INVALID(call, words) FAILS(INVALID_ARGUMENT, call, words)

// `call` passes `it` as its struct.
#define NEEDS_SIZE(Type, call)                                                        \
    for (int i = 0; i < 4; i++) {                                                     \
        Type *it = &(Type){.struct_size = (size_t[]){0, 7, sizeof *it + 1, -8}[i]};   \
        INVALID(call, "set it to sizeof(" #Type ")");                                 \
    }
#define NEEDS(Type, call)                            \
    NEEDS_SIZE(Type, call) {                         \
        Type *it = NULL;                             \
        INVALID(call, "the " #Type " is null");      \
    }

static GputapHandle recorder, session, out;
static const void *data;
static size_t size;

static void null_and_missized_structs(void) {
    NEEDS(GputapTraceListener, gputapRegisterTraceListener(it, &out))
    NEEDS(GputapProfilerFactory, gputapRegisterProfilerFactory(it, &out))
    NEEDS_SIZE(GputapProfilerContext, gputapCreateProfilers(it, &out))
    NEEDS_SIZE(GputapMemoryRecorderOptions, gputapCreateMemoryRecorder(it, &out))
    NEEDS(GputapMemoryRecord, gputapPopMemoryRecord(recorder, it))
    NEEDS(GputapRecordingOptions, gputapStartRecording(it))
    NEEDS(GputapCounters, gputapGetCounters(it))
    NEEDS(GputapLaunch, gputapReportLaunch(it, &out))
    NEEDS(GputapMemcpy, gputapReportMemcpy(it, &out))
    NEEDS(GputapMemcpy, gputapReportMemcpyBegin(it, &out))
    NEEDS(GputapMemset, gputapReportMemset(it, &out))
    NEEDS(GputapWait, gputapReportWaitBegin(it, &out))
    NEEDS(GputapDeviceWork, gputapReportDeviceWork(it))
    NEEDS(GputapMemoryRecord, gputapReportAllocation(it))
    NEEDS(GputapMemoryRecord, gputapReportFree(it))
    NEEDS(GputapMemoryRecord, gputapReportOutOfMemory(it))
    INVALID(gputapReportLaunch(&(GputapLaunch){.struct_size = 16}, &out), "gputapReportLaunch: struct_size is 16");
}

static void null_pointers(void) {
    void *traced;
    INVALID(gputapRegisterProfilerFactory(NEW(GputapProfilerFactory), &out), "create is null");
    INVALID(gputapCreateProfilers(NULL, NULL), "session is null");
    INVALID(gputapCollectProfilerData(session, 0, NULL, &size), "data is null");
    INVALID(gputapCollectProfilerData(session, 0, &data, NULL), "size is null");
    INVALID(gputapCreateMemoryRecorder(NULL, NULL), "recorder is null");
    INVALID(gputapIsMemoryRecorderEmpty(recorder, NULL), "empty is null");
    INVALID(gputapGetDroppedMemoryRecords(recorder, NULL), "dropped is null");
    INVALID(gputapStartRecording(NEW(GputapRecordingOptions)), "output is null");
    INVALID(gputapReportLaunch(NEW(GputapLaunch), &out), "kernel_name is null");
    INVALID(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = "k", .arg_count = 1), &out), "arg_sizes is null");
    INVALID(gputapReportDeviceWork(NEW(GputapDeviceWork, .begin_ns = 1, .end_ns = 1)), "kernel_name is null");
    INVALID(gputapReportWaitBegin(NEW(GputapWait), NULL), "correlation_id is null");
    INVALID(gputapPushRange(NULL, GPUTAP_RANGE_USER), "name is null");
    INVALID(gputapBeginRange(NULL, GPUTAP_RANGE_USER, &out), "name is null");
    INVALID(gputapBeginRange("range", GPUTAP_RANGE_USER, NULL), "id is null");
    INVALID(gputapTraceEntryPoint(NULL, &traced, &traced), "name is null");
    INVALID(gputapTraceEntryPoint("cuInit", NULL, &traced), "real is null");
    INVALID(gputapTraceEntryPoint("cuInit", &traced, NULL), "traced is null");
}

static void nonsense(void) {
    INVALID(gputapRegisterTraceListener(NEW(GputapTraceListener, .sources = 9), &out), "9 is no GputapSources");
    INVALID(gputapCreateProfilers(NEW(GputapProfilerContext, .sources = -1), &out), "-1 is no GputapSources");
    INVALID(gputapCreateMemoryRecorder(NEW(GputapMemoryRecorderOptions, .sources = 3), &out), "no GputapSources");
    INVALID(gputapCollectProfilerData(session, 9, &data, &size), "9 is no GputapDataFormat");
    INVALID(gputapStartRecording(NEW(GputapRecordingOptions, .output = "")), "folder");
    INVALID(gputapReportMemcpy(NEW(GputapMemcpy, .direction = -1), &out), "-1 is no GputapMemcpyDirection");
    INVALID(gputapReportMemset(NEW(GputapMemset, .device = -2), &out), "-2 is no device");
    INVALID(gputapReportMemset(NEW(GputapMemset, .begin_ns = 2, .end_ns = 1), &out), "end_ns is before begin_ns");
    INVALID(gputapReportMemset(NEW(GputapMemset), (uint64_t *)((char *)&out + 1)), "misaligned");
    INVALID(gputapReportWaitBegin(NEW(GputapWait, .target = 3), &out), "3 is no GputapWaitTarget");
    INVALID(gputapReportDeviceWork(NEW(GputapDeviceWork, .kind = 4)), "4 is no GputapWorkKind");
    INVALID(gputapReportDeviceWork(NEW(GputapDeviceWork, .kind = GPUTAP_WORK_MEMSET)), "begin_ns is 0");
    INVALID(gputapReportDeviceWork(NEW(GputapDeviceWork, .kernel_name = "k", .device = -1)), "needs a device");
    INVALID(gputapReportAllocation(NEW(GputapMemoryRecord, .size = -1)), "size is negative");
    INVALID(gputapReportFree(NEW(GputapMemoryRecord, .kind = 8)), "8 is no GputapMemoryKind");
    INVALID(gputapPushRange("range", 99), "99 is no GputapRangeKind");
    INVALID(gputapBeginRange("range", 99, &out), "99 is no GputapRangeKind");
    INVALID(gputapEndRange(0), "id is 0");
}

static void handles_of_nothing_or_of_something_else(GputapHandle listener) {
    bool empty;
    GputapHandle handles[] = {0, -1, listener, recorder, session};
    for (int i = 0; i < 5; i++) {
        GputapHandle handle = handles[i];
        FAILS(NOT_FOUND, gputapUnregisterProfilerFactory(handle), "no profiler factory");
        if (handle != listener) FAILS(NOT_FOUND, gputapUnregisterTraceListener(handle), "no listener");
        if (handle != recorder) {
            FAILS(NOT_FOUND, gputapSetMemoryRecorderEnabled(handle, true), "no memory recorder");
            FAILS(NOT_FOUND, gputapPopMemoryRecord(handle, NEW(GputapMemoryRecord)), "no memory recorder");
            FAILS(NOT_FOUND, gputapIsMemoryRecorderEmpty(handle, &empty), "no memory recorder");
            FAILS(NOT_FOUND, gputapGetDroppedMemoryRecords(handle, &out), "no memory recorder");
            FAILS(NOT_FOUND, gputapDestroyMemoryRecorder(handle), "no memory recorder");
        }
        if (handle != session) {
            FAILS(NOT_FOUND, gputapStartProfilers(handle), "no session");
            FAILS(NOT_FOUND, gputapStopProfilers(handle), "no session");
            FAILS(NOT_FOUND, gputapCollectProfilerData(handle, 0, &data, &size), "no session");
            FAILS(NOT_FOUND, gputapDestroyProfilers(handle), "no session");
        }
    }
}

static void *has_its_own_message(UNUSED void *nothing) {
    TEXT(gputapLastError(), "");
    return NULL;
}

int main(void) {
    static struct witness seen;
    GputapHandle listener = LISTEN(&seen, GPUTAP_SOURCES_REPORTED);
    OK(gputapCreateMemoryRecorder(NULL, &recorder));
    OK(gputapCreateProfilers(NULL, &session));
    null_and_missized_structs();
    null_pointers();
    nonsense();
    handles_of_nothing_or_of_something_else(listener);
    pthread_join(spawn(has_its_own_message, NULL), NULL);
    EQUAL(out, 0);
    HEARD(seen.journal, "");

    OK(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = "not \xff UTF-8"), NULL));
    HEARD(seen.journal, "launch");
    OK(gputapDestroyProfilers(session));
    OK(gputapDestroyMemoryRecorder(recorder));
    OK(gputapUnregisterTraceListener(listener));
}
