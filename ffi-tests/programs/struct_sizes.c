// Callers built with an older or a newer header work, and no field ever moves.

#include "witness.h"

// Where fields are on 64-bit Linux. Add lines for new fields, and change none.
#define AT(Type, field, offset) _Static_assert(offsetof(Gputap##Type, field) == offset, #Type "." #field " has moved");
#define AT4(Type, a, b, c, d, w, x, y, z) AT(Type, a, w) AT(Type, b, x) AT(Type, c, y) AT(Type, d, z)
#define TIMED(Type) AT4(Type, correlation_id, begin_ns, end_ns, stream, 8, 16, 24, 32) AT(Type, device, 40)
#define CALL(Type) TIMED(Type) AT(Type, status, 44) AT(Type, api, 48)
CALL(Launch) AT4(Launch, kernel_name, thread_dims, block_dims, kernel, 56, 64, 76, 88)
AT4(Launch, shared_memory_bytes, arg_count, args, arg_sizes, 96, 100, 104, 112)
CALL(GraphLaunch) AT(GraphLaunch, graph, 56)
CALL(Memcpy) AT4(Memcpy, size, direction, pageable, source, 56, 64, 68, 72) AT(Memcpy, destination, 80)
CALL(Memset) AT(Memset, size, 56) AT(Memset, destination, 64)
CALL(Wait) AT(Wait, target, 56) AT(Wait, handle, 64)
TIMED(DeviceWork) AT4(DeviceWork, kind, kernel_name, size, direction, 44, 48, 56, 64)
AT4(MemoryRecord, address, size, total_allocated, total_reserved, 8, 16, 24, 32)
AT4(MemoryRecord, timestamp_ns, stream, device, kind, 40, 48, 56, 60)
AT4(TraceListener, user_data, destroy, launch_submit, synchronous_memcpy_h2d_begin, 8, 16, 24, 32)
AT4(TraceListener, synchronous_memcpy_h2d_complete, synchronous_memcpy_d2h_begin, synchronous_memcpy_d2h_complete,
    block_host_until_done_begin, 40, 48, 56, 64)
AT4(TraceListener, block_host_until_done_complete, memcpy_submit, memset_submit, graph_launch_submit, 72, 80, 88, 96)
AT(TraceListener, memory_record, 104) AT(TraceListener, device_work_complete, 112) AT(TraceListener, sources, 120)
AT(MemoryRecorderOptions, capacity, 8) AT(MemoryRecorderOptions, sources, 16)
AT(RecordingOptions, output, 8) AT(RecordingOptions, ring_dir, 16) AT(RecordingOptions, sources, 24)
AT(Counters, written, 8) AT(Counters, dropped, 16)
AT4(ProfilerContext, eager_context, sources, device_times, max_events, 8, 16, 20, 24)
AT(ProfilerReply, message, 8) AT(ProfilerReply, data, 16) AT(ProfilerReply, data_size, 24)
AT4(Profiler, user_data, destroy, start, stop, 8, 16, 24, 32) AT(Profiler, collect_data, 40)
AT4(ProfilerFactory, user_data, destroy, create, name, 8, 16, 24, 32)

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
