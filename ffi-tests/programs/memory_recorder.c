// The memory recorder's order, bound, switch and totals.

#include "check.h"

static GputapHandle recorder;

static void allocate(int device, GputapMemoryKind kind, uint64_t address, int64_t size) {
    OK(gputapReportAllocation(
        NEW(GputapMemoryRecord, .address = address, .size = size, .device = device, .kind = kind)));
}

static void release(int device, GputapMemoryKind kind, uint64_t address) {
    /* A refusal in between is no record, and changes no total. */
    OK(gputapReportOutOfMemory(NEW(GputapMemoryRecord, .size = 99, .device = device, .kind = kind)));
    OK(gputapReportFree(NEW(GputapMemoryRecord, .address = address, .device = device, .kind = kind)));
}

static GputapHandle create(size_t capacity) {
    GputapHandle made;
    OK(gputapCreateMemoryRecorder(
        NEW(GputapMemoryRecorderOptions, .capacity = capacity, .sources = GPUTAP_SOURCES_REPORTED), &made));
    return made;
}

static bool is_empty(void) {
    bool empty;
    OK(gputapIsMemoryRecorderEmpty(recorder, &empty));
    return empty;
}

static GputapMemoryRecord pop(void) {
    static uint64_t latest;
    GputapMemoryRecord *record = NEW(GputapMemoryRecord);
    CHECK(!is_empty());
    OK(gputapPopMemoryRecord(recorder, record));
    CHECK(latest <= record->timestamp_ns && record->timestamp_ns <= now_ns());
    latest = record->timestamp_ns;
    return *record;
}

#define NEXT(device_, address_, size_, allocated, reserved) \
    do {                                                    \
        GputapMemoryRecord record = pop();                  \
        EQUAL(record.device, device_);                      \
        EQUAL(record.address, address_);                    \
        EQUAL(record.size, size_);                          \
        EQUAL(record.total_allocated, allocated);           \
        EQUAL(record.total_reserved, reserved);             \
    } while (0)

static void the_switch_gates_records_and_not_totals(void) {
    allocate(0, GPUTAP_MEMORY_DEVICE, 0x1000, 100);
    CHECK(is_empty());
    OK(gputapSetMemoryRecorderEnabled(recorder, true));
    allocate(0, GPUTAP_MEMORY_DEVICE, 0x2000, 20);
    release(0, GPUTAP_MEMORY_DEVICE, 0x1000);
    OK(gputapSetMemoryRecorderEnabled(recorder, false));
    release(0, GPUTAP_MEMORY_DEVICE, 0x2000);
    NEXT(0, 0x2000, 20, 120, 120);
    NEXT(0, 0x1000, -100, 20, 20);
    CHECK(is_empty());
    EQUAL(gputapPopMemoryRecord(recorder, NEW(GputapMemoryRecord)), GPUTAP_EMPTY);
    OK(gputapSetMemoryRecorderEnabled(recorder, true));
}

static void an_unknown_free_changes_no_total(void) {
    allocate(1, GPUTAP_MEMORY_DEVICE, 0x1000, 5);
    release(1, GPUTAP_MEMORY_DEVICE, 0xdead);
    release(1, GPUTAP_MEMORY_DEVICE, 0x1000);
    release(1, GPUTAP_MEMORY_DEVICE, 0x1000);
    NEXT(1, 0x1000, 5, 5, 5);
    NEXT(1, 0xdead, 0, 5, 5);
    NEXT(1, 0x1000, -5, 0, 0);
    NEXT(1, 0x1000, 0, 0, 0);
}

static void segments_are_reserved_and_blocks_allocated(void) {
    allocate(2, GPUTAP_MEMORY_SEGMENT, 0x1000, 1000);
    allocate(2, GPUTAP_MEMORY_BLOCK, 0x1000, 300);
    allocate(2, GPUTAP_MEMORY_BLOCK, 0x1200, 50);
    allocate(2, GPUTAP_MEMORY_PINNED, 0x1000, 7);
    release(2, GPUTAP_MEMORY_BLOCK, 0x1000);
    release(2, GPUTAP_MEMORY_BLOCK, 0x1200);
    release(2, GPUTAP_MEMORY_SEGMENT, 0x1000);
    EQUAL(pop().total_reserved, 1000);
    NEXT(2, 0x1000, 300, 300, 1000);
    NEXT(2, 0x1200, 50, 350, 1000);
    NEXT(GPUTAP_NO_DEVICE, 0x1000, 7, 7, 7);
    NEXT(2, 0x1000, -300, 50, 1000);
    NEXT(2, 0x1200, -50, 0, 1000);
    NEXT(2, 0x1000, -1000, 0, 0);
}

static void a_full_queue_keeps_the_oldest_and_counts_the_rest(void) {
    GputapHandle roomy = recorder;
    recorder = create(2);
    OK(gputapSetMemoryRecorderEnabled(recorder, true));
    for (int i = 1; i <= 5; i++) allocate(3, GPUTAP_MEMORY_POOL, i, 10);
    NEXT(3, 1, 10, 10, 10);
    allocate(3, GPUTAP_MEMORY_POOL, 6, 10);
    NEXT(3, 2, 10, 20, 20);
    NEXT(3, 6, 10, 60, 60);
    uint64_t dropped;
    OK(gputapGetDroppedMemoryRecords(recorder, &dropped));
    EQUAL(dropped, 3);
    OK(gputapGetDroppedMemoryRecords(roomy, &dropped));
    EQUAL(dropped, 0);
    OK(gputapDestroyMemoryRecorder(roomy));
    FAILS(NOT_FOUND, gputapDestroyMemoryRecorder(roomy), "no memory recorder");
    OK(gputapDestroyMemoryRecorder(recorder));
}

static void *churn(void *address) {
    for (int size = 1; size <= 200; size++) {
        allocate(4, GPUTAP_MEMORY_DEVICE, (uintptr_t)address, size);
        release(4, GPUTAP_MEMORY_DEVICE, (uintptr_t)address);
    }
    return NULL;
}

static void totals_agree_with_the_order_of_several_threads_records(void) {
    recorder = create(0);
    OK(gputapSetMemoryRecorderEnabled(recorder, true));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = spawn(churn, &threads[i]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    int64_t total = 0;
    for (int i = 0; i < 4 * 400; i++) {
        GputapMemoryRecord record = pop();
        EQUAL(record.total_reserved, total += record.size);
    }
    CHECK(total == 0 && is_empty());
    OK(gputapDestroyMemoryRecorder(recorder));
}

int main(void) {
    recorder = create(0);
    the_switch_gates_records_and_not_totals();
    an_unknown_free_changes_no_total();
    segments_are_reserved_and_blocks_allocated();
    a_full_queue_keeps_the_oldest_and_counts_the_rest();
    totals_agree_with_the_order_of_several_threads_records();
}
