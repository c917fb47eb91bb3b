/* A runtime as one is written against this release: it listens, records, profiles and reports its own events. */
#include <gputap.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) ((call) == GPUTAP_OK ? (void)0 : (fprintf(stderr, "%s\n", gputapLastError()), exit(1)))

static void launched(void *who, const GputapLaunch *launch) {
    printf("%s: %s %s, %u blocks of %u, %u shared, argument %d, id %" PRIu64 ", %" PRIu64 " ns\n", (char *)who,
           launch->api, launch->kernel_name, launch->block_dims[0], launch->thread_dims[0], launch->shared_memory_bytes,
           *(const int *)launch->args[0], launch->correlation_id, launch->end_ns - launch->begin_ns);
}

static void copied(void *who, const GputapMemcpy *copy) {
    printf("%s: copy %d of %" PRIu64 " from %" PRIu64 " to %" PRIu64 ", pageable %u, status %d\n", (char *)who,
           copy->direction, copy->size, copy->source, copy->destination, copy->pageable, copy->status);
}

static void filled(void *who, const GputapMemset *fill) {
    printf("%s: fill of %" PRIu64 " at %" PRIu64 "\n", (char *)who, fill->size, fill->destination);
}

static void waited(void *who, const GputapWait *wait) {
    printf("%s: wait %d for %" PRIu64 ", status %d\n", (char *)who, wait->target, wait->handle, wait->status);
}

static void changed(void *who, const GputapMemoryRecord *record) {
    printf("%s: %" PRId64 " bytes at %" PRIu64 " on device %d, %" PRIu64 " in all\n", (char *)who, record->size,
           record->address, record->device, record->total_allocated);
}

static void ran(void *who, const GputapDeviceWork *work) {
    printf("%s: %s ran on stream %" PRIu64 " for %" PRIu64 " ns\n", (char *)who, work->kernel_name, work->stream,
           work->end_ns - work->begin_ns);
}

static void destroyed(void *who) { printf("%s: destroyed\n", (char *)who); }

static GputapStatus turned(void *who, GputapProfilerReply *reply) {
    printf("%s: started or stopped, reply %d\n", (char *)who, reply->struct_size >= sizeof *reply);
    return GPUTAP_OK;
}

static GputapStatus collected(void *who, GputapDataFormat format, GputapProfilerReply *reply) {
    printf("%s: asked for format %d, reply %d\n", (char *)who, format, reply->data == NULL);
    return GPUTAP_OK;
}

static bool create(void *who, const GputapProfilerContext *context, GputapProfiler *profiler) {
    printf("%s: creates for %zu events\n", (char *)who, context->max_events);
    *profiler = (GputapProfiler){sizeof *profiler, "profiler", destroyed, turned, turned, collected};
    return true;
}

static void report_a_step(void) {
    int argument = 42;
    const void *arguments[] = {&argument};
    size_t sizes[] = {sizeof argument};
    GputapLaunch launch = {sizeof launch, 11, 1000, 1500, 7, 1, 0, "launchIt", "_Z4gemmPfi",
                           {128, 1, 1}, {64, 1, 1}, 99, 256, 1, arguments, sizes};
    GputapDeviceWork work = {sizeof work, 11, 2000, 5000, 7, 1, GPUTAP_WORK_KERNEL, "_Z4gemmPfi", 0, 0, 0};
    GputapMemcpy copy = {sizeof copy, 12, 0, 0, 7, 1, 0, NULL, 4096, GPUTAP_MEMCPY_H2D, 1, 100, 200};
    GputapMemset fill = {sizeof fill, 13, 0, 0, 7, 1, 0, NULL, 512, 300};
    GputapWait wait = {sizeof wait, 14, 0, 0, 7, 1, 0, NULL, GPUTAP_WAIT_EVENT, 0, 77};
    GputapMemoryRecord block = {sizeof block, 4096, 1024, 0, 0, 0, 7, 1, GPUTAP_MEMORY_DEVICE};
    uint64_t step, id;
    MUST(gputapBeginRange("step", GPUTAP_RANGE_STEP, &step));
    MUST(gputapPushRange("forward", GPUTAP_RANGE_USER));
    MUST(gputapReportAllocation(&block));
    MUST(gputapReportOutOfMemory(&block));
    MUST(gputapReportLaunch(&launch, NULL));
    MUST(gputapReportMemcpy(&copy, NULL));
    MUST(gputapReportMemset(&fill, NULL));
    MUST(gputapPopRange());
    copy.correlation_id = 0;
    MUST(gputapReportMemcpyBegin(&copy, &id));
    MUST(gputapReportComplete(id, 3));
    MUST(gputapReportWaitBegin(&wait, &id));
    MUST(gputapReportComplete(id, 0));
    MUST(gputapReportDeviceWork(&work));
    MUST(gputapReportFree(&block));
    MUST(gputapEndRange(step));
}

int main(void) {
    GputapTraceListener listener = {sizeof listener, "listener", destroyed, launched, copied, copied, copied, copied,
                                    waited, waited, copied, filled, NULL, changed, ran, GPUTAP_SOURCES_REPORTED, 0};
    GputapMemoryRecorderOptions queue = {sizeof queue, 16, GPUTAP_SOURCES_REPORTED, 0};
    GputapRecordingOptions recording = {sizeof recording, "trace", NULL, GPUTAP_SOURCES_REPORTED, 0};
    GputapProfilerFactory factory = {sizeof factory, "factory", destroyed, create, "released"};
    GputapProfilerContext context = {sizeof context, NULL, GPUTAP_SOURCES_REPORTED, 0, 1000};
    GputapHandle listening, recorder, making, session;
    MUST(gputapRegisterTraceListener(&listener, &listening));
    MUST(gputapCreateMemoryRecorder(&queue, &recorder));
    MUST(gputapSetMemoryRecorderEnabled(recorder, true));
    MUST(gputapRegisterProfilerFactory(&factory, &making));
    MUST(gputapCreateProfilers(&context, &session));
    MUST(gputapStartProfilers(session));
    MUST(gputapStartRecording(&recording));

    report_a_step();

    GputapCounters counters = {sizeof counters, 0, 0};
    MUST(gputapFlush());
    MUST(gputapGetCounters(&counters));
    MUST(gputapStopRecording());
    printf("all written %d, dropped %" PRIu64 "\n", counters.written >= 15, counters.dropped);

    const void *data;
    size_t size;
    MUST(gputapStopProfilers(session));
    MUST(gputapCollectProfilerData(session, GPUTAP_FORMAT_XSPACE, &data, &size));
    printf("has a profile %d\n", size > 0);
    MUST(gputapDestroyProfilers(session));
    MUST(gputapUnregisterProfilerFactory(making));

    GputapMemoryRecord record = {.struct_size = sizeof record};
    bool empty;
    uint64_t dropped;
    while (gputapPopMemoryRecord(recorder, &record) == GPUTAP_OK) changed("queue", &record);
    MUST(gputapIsMemoryRecorderEmpty(recorder, &empty));
    MUST(gputapGetDroppedMemoryRecords(recorder, &dropped));
    MUST(gputapDestroyMemoryRecorder(recorder));
    MUST(gputapUnregisterTraceListener(listening));
    printf("empty %d, dropped %" PRIu64 ", again %d\n", empty, dropped, gputapUnregisterTraceListener(listening));
}
