// A runtime's own reports reach listeners whole, in a process that has no CUDA.

#include "witness.h"

static struct witness seen;

static void launches_and_their_device_work(void) {
    uint64_t id = 0, before = now_ns(), pointer = 0xabc000;
    int count = 9;
    OK(gputapReportLaunch(NEW(GputapLaunch, .stream = 7, .device = 3, .api = "npuLaunch", .kernel_name = "_Z4gemmPfi",
                              .thread_dims = {32, 2, 1}, .block_dims = {5, 6, 7}, .kernel = 0x99, .arg_count = 2,
                              .args = (const void *[]){&pointer, &count}, .arg_sizes = (size_t[]){8, 4}),
                          &id));
    HEARD(seen.journal, "launch");
    TEXT(seen.api, "npuLaunch");
    TEXT(seen.kernel_name, "gemm(float*, int)");
    CHECK(id >= GPUTAP_FIRST_CORRELATION_ID && seen.launch.correlation_id == id && seen.launch.kernel == 0x99);
    CHECK(seen.launch.stream == 7 && seen.launch.device == 3 && seen.args[0] == pointer && seen.args[1] == 9);
    CHECK(seen.launch.thread_dims[1] == 2 && seen.launch.block_dims[2] == 7);
    CHECK(before <= seen.launch.begin_ns && seen.launch.end_ns <= now_ns());

    OK(gputapReportDeviceWork(NEW(GputapDeviceWork, .correlation_id = id, .begin_ns = 500, .end_ns = 900, .stream = 7,
                                  .device = 3, .kind = GPUTAP_WORK_KERNEL, .kernel_name = "_Z3addi")));
    HEARD(seen.journal, "work");
    TEXT(seen.kernel_name, "add(int)");
    CHECK(seen.work.correlation_id == id && seen.work.begin_ns == 500 && seen.work.end_ns == 900);
    CHECK(seen.work.stream == 7 && seen.work.device == 3 && seen.work.kind == GPUTAP_WORK_KERNEL);

    OK(gputapReportDeviceWork(NEW(GputapDeviceWork, .begin_ns = 1, .end_ns = 2, .kind = GPUTAP_WORK_MEMCPY, .size = 64,
                                  .direction = GPUTAP_MEMCPY_PEER)));
    HEARD(seen.journal, "work");
    CHECK(seen.work.kind == GPUTAP_WORK_MEMCPY && seen.work.size == 64 && seen.work.direction == GPUTAP_MEMCPY_PEER);
}

static void the_runtimes_own_ids_and_times_are_kept(void) {
    uint64_t id = 0;
    OK(gputapReportMemcpy(NEW(GputapMemcpy, .correlation_id = 42, .begin_ns = 10, .end_ns = 20, .status = 5, .size = 8,
                              .direction = GPUTAP_MEMCPY_H2D, .source = 1, .destination = 2),
                          &id));
    OK(gputapReportMemset(NEW(GputapMemset, .device = GPUTAP_NO_DEVICE, .size = 16, .destination = 3), NULL));
    HEARD(seen.journal, "copy fill");
    CHECK(id == 42 && seen.copy.correlation_id == 42 && seen.copy.begin_ns == 10 && seen.copy.end_ns == 20);
    CHECK(seen.copy.status == 5 && seen.copy.size == 8 && seen.copy.source == 1 && seen.copy.destination == 2);
    CHECK(seen.fill.size == 16 && seen.fill.destination == 3 && seen.fill.device == GPUTAP_NO_DEVICE);
}

static void *complete_elsewhere(void *id) {
    FAILS(NOT_FOUND, gputapReportComplete(*(uint64_t *)id, 0), "is open on this thread");
    return NULL;
}

static void blocking_calls_nest_and_complete_on_their_thread(void) {
    uint64_t copy, wait;
    char api[] = "npuCopy";
    OK(gputapReportMemcpyBegin(NEW(GputapMemcpy, .api = api, .size = 9, .direction = GPUTAP_MEMCPY_D2H), &copy));
    api[0] = 0;
    OK(gputapReportWaitBegin(NEW(GputapWait, .target = GPUTAP_WAIT_EVENT, .handle = 77), &wait));
    HEARD(seen.journal, "d2h_begin wait_begin");

    static struct witness late;
    GputapHandle handle = LISTEN(&late, GPUTAP_SOURCES_REPORTED);
    pthread_join(spawn(complete_elsewhere, &wait), NULL);
    OK(gputapReportComplete(wait, 700));
    OK(gputapReportComplete(copy, 0));
    FAILS(NOT_FOUND, gputapReportComplete(copy, 0), "is open on this thread");
    HEARD(seen.journal, "wait_complete d2h_complete");
    CHECK(seen.wait.correlation_id == wait && seen.wait.status == 700 && seen.wait.handle == 77);
    CHECK(seen.copy.correlation_id == copy && seen.copy.size == 9);
    TEXT(seen.api, "npuCopy");
    OK(gputapUnregisterTraceListener(handle));
    HEARD(late.journal, "destroy");
}

static void ranges_balance(void) {
    OK(gputapPushRange("step", GPUTAP_RANGE_STEP));
    OK(gputapPopRange());
    uint64_t first = 0, second = 0;
    OK(gputapBeginRange("first", GPUTAP_RANGE_STEP, &first));
    OK(gputapBeginRange("second", GPUTAP_RANGE_USER, &second));
    CHECK(first && second && first != second);
    FAILS(INVALID_STATE, gputapPopRange(), "no range is open");
    OK(gputapEndRange(first));
    OK(gputapEndRange(second));
}

static void *forget_to_complete(UNUSED void *nothing) {
    uint64_t id;
    for (int i = 0; i < 64; i++) OK(gputapReportWaitBegin(NEW(GputapWait), &id));
    FAILS(LIMIT, gputapReportWaitBegin(NEW(GputapWait), &id), "not yet complete");
    return NULL;
}

int main(void) {
    GputapTraceListener vtable = witness_vtable(&seen);
    vtable.device_work_complete = witness_work;
    vtable.sources = GPUTAP_SOURCES_REPORTED;
    GputapHandle handle;
    OK(gputapRegisterTraceListener(&vtable, &handle));
    launches_and_their_device_work();
    the_runtimes_own_ids_and_times_are_kept();
    blocking_calls_nest_and_complete_on_their_thread();
    ranges_balance();
    OK(gputapUnregisterTraceListener(handle));
    pthread_join(spawn(forget_to_complete, NULL), NULL);
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}
