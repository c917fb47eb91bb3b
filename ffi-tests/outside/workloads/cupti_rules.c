/* Holds CUPTI to NVIDIA's documentation, one scenario at a time. */
#include <cupti.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "workload.h"

#define REFUSED(error, call) EXPECT(CUPTI_ERROR_##error, call)

static const uint64_t HOUR = 3600000000000;

static int decline, requests, count;
static size_t records_per_buffer;
static CUpti_ActivityKernel11 kernels[64];
static sem_t delivered;
static CUfunction gemm, idle;

static void requested(uint8_t **buffer, size_t *size, size_t *most) {
    requests++;
    *buffer = decline ? NULL : malloc(1 << 16), *size = 1 << 16, *most = records_per_buffer;
}

static void completed(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    (void)context, (void)stream, (void)size;
    CUpti_Activity *record = NULL;
    while (!cuptiActivityGetNextRecord(buffer, valid, &record)) memcpy(&kernels[count++], record, sizeof *kernels);
    free(buffer);
    sem_post(&delivered);
}

static void start(void) {
    OK(sem_init(&delivered, 0, 0));
    OK(cuptiActivityRegisterCallbacks(requested, completed));
    OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

static void finish(void) {
    OK(cuCtxSynchronize());
    OK(cuptiActivityFlushAll(0));
}

static void count_call(void *calls, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)domain, (void)id, (void)data;
    ++*(int *)calls;
}

static void one_subscriber(void) {
    int calls = 0;
    char rival[CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN];
    CUpti_SubscriberHandle first, second;
    CUpti_SubscriberParams named = {CUpti_SubscriberParams_STRUCT_SIZE, "test", rival, sizeof rival, 0, {0}};
    OK(cuptiSubscribe_v2(&first, count_call, &calls, &named));
    REFUSED(MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, cuptiSubscribe(&second, count_call, &calls));
    REFUSED(MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, cuptiSubscribe_v2(&second, count_call, &calls, &named));
    OK(strcmp(rival, "CUPTI for test"));
    REFUSED(INVALID_PARAMETER, cuptiEnableCallback(1, first, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_SIZE));
    OK(cuptiEnableCallback(1, first, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    OK(launch(gemm, 0));
    OK(cuCtxSynchronize());
    sim_launch_unseen(gemm, 0);
    EXPECT(2, calls);
    OK(cuptiUnsubscribe(first));
    OK(cuptiSubscribe(&second, count_call, &calls));
    REFUSED(INVALID_PARAMETER, cuptiUnsubscribe(first));
    OK(launch(gemm, 0));
    EXPECT(2, calls);
}

static void unfinished_records_need_a_forced_flush(void) {
    REFUSED(INVALID_OPERATION, cuptiActivityFlushAll(0));
    sim_set("GPUTAP_SIM_KERNEL_NS", "gemm=forever");
    start();
    REFUSED(NOT_COMPATIBLE, cuptiActivityEnable(CUPTI_ACTIVITY_KIND_KERNEL));
    OK(launch(idle, 0));
    OK(launch(gemm, 0));
    sim_advance(HOUR);
    OK(cuptiActivityFlushAll(0));
    EXPECT(0, count);
    OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    EXPECT(2, count);
    CHECK(kernels[0].end > kernels[0].start && kernels[1].end == 0);
}

static void full_buffers_come_by_themselves_and_out_of_order(void) {
    sim_set("GPUTAP_SIM_KERNEL_NS", "gemm=3600000000000");
    records_per_buffer = 1;
    start();
    OK(launch(gemm, new_stream(0)));
    OK(launch(idle, new_stream(0)));
    OK(sem_wait(&delivered));
    sim_advance(HOUR);
    OK(sem_wait(&delivered));
    CHECK(!strcmp(kernels[0].name, IDLE) && kernels[0].correlationId > kernels[1].correlationId);
    CHECK(kernels[0].streamId != kernels[1].streamId);
}

static void declined_requests_drop_records(void) {
    size_t dropped;
    decline = 1;
    start();
    for (int i = 0; i < 3; i++) OK(launch(gemm, 0));
    decline = 0;
    OK(launch(gemm, 0));
    finish();
    EXPECT(1, count);
    OK(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
    EXPECT(3, dropped);
    OK(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
    EXPECT(0, dropped);
}

/* Needs GPUTAP_SIM_CUPTI=first_id=4294967294,drop_every=5,zero_every=3. */
static void ids_wrap_and_records_go_missing(void) {
    size_t dropped;
    start();
    for (int i = 0; i < 10; i++) OK(launch(gemm, 0));
    finish();
    OK(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
    CHECK(count == 8 && dropped == 2);
    CHECK(kernels[1].correlationId == UINT32_MAX && kernels[2].correlationId == 1);
    CHECK(kernels[1].start && !kernels[2].start && !kernels[2].end);
}

static void *launch_one(void *unused) {
    use_device(0);
    OK(launch(gemm, 0));
    return unused;
}

/* Prints how many buffers two threads are asked for. */
static void buffers_for_two_threads(void) {
    pthread_t thread;
    start();
    launch_one(NULL);
    OK(pthread_create(&thread, NULL, launch_one, NULL));
    OK(pthread_join(thread, NULL));
    printf("%d\n", requests);
}

static void its_clock_is_its_own(void) {
    uint64_t before, after;
    sim_set("GPUTAP_SIM_KERNEL_NS", "3600000000000");
    start();
    OK(cuptiGetTimestamp(&before));
    CHECK(before / 1000000000 > (uint64_t)time(NULL));
    OK(launch(gemm, 0));
    sim_advance(HOUR);
    finish();
    OK(cuptiGetTimestamp(&after));
    CHECK(before < kernels[0].start && kernels[0].end <= after);
    EXPECT(72000, (kernels[0].end - kernels[0].start - HOUR + 500) / 1000);
}

static uint64_t triple_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 3 * (now.tv_sec * 1000000000ull + now.tv_nsec);
}

static void a_client_can_bring_a_clock(void) {
    sim_set("GPUTAP_SIM_KERNEL_NS", "20000000");
    REFUSED(INVALID_PARAMETER, cuptiActivityRegisterTimestampCallback(NULL));
    OK(cuptiActivityRegisterTimestampCallback(triple_time));
    start();
    OK(launch(gemm, 0));
    finish();
    CHECK(kernels[0].end < triple_time());
    EXPECT(60, (kernels[0].end - kernels[0].start + 500000) / 1000000);
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {
        SCENARIO(one_subscriber),
        SCENARIO(unfinished_records_need_a_forced_flush),
        SCENARIO(full_buffers_come_by_themselves_and_out_of_order),
        SCENARIO(declined_requests_drop_records),
        SCENARIO(ids_wrap_and_records_go_missing),
        SCENARIO(buffers_for_two_threads),
        SCENARIO(its_clock_is_its_own),
        SCENARIO(a_client_can_bring_a_clock),
    };
    use_device(0);
    gemm = load_kernel(GEMM), idle = load_kernel(IDLE);
    return RUN_SCENARIO(argc, argv, all);
}
