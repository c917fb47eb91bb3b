/* A program with a profiler of its own, which calls CUPTI in the order that Kineto or XLA does.
 *
 * It launches 10 kernels, 20 under its profiler, then 10 more. It fails if CUPTI refuses it a call, hands it a buffer
 * that is not its own, or gives it anything but its 20 kernels with sound times.
 *
 * The orders are those of Kineto's CuptiActivityProfiler, CuptiActivityApi and CuptiCallbackApi, and of XLA's
 * CuptiTracer. */
#include <cupti.h>
#include <time.h>

#include "workload.h"

enum { PROFILED = 20, UNPROFILED = 10, BUFFER_BYTES = 4 << 20, MOST_BUFFERS = 64 };

static uint8_t *buffers[MOST_BUFFERS];
static _Atomic int buffers_made, kernels, launch_callbacks, finalize_at_next_exit;
static uint64_t profile_start;
static CUpti_SubscriberHandle subscriber;
static CUfunction gemm;

static void work(int launches) {
    for (int i = 0; i < launches; i++) OK(launch(gemm, 0));
    OK(cuCtxSynchronize());
}

static void requested(uint8_t **buffer, size_t *size, size_t *most) {
    CHECK(buffers_made < MOST_BUFFERS);
    *buffer = buffers[buffers_made++] = malloc(BUFFER_BYTES), *size = BUFFER_BYTES, *most = 0;
}

static void completed(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    int is_ours = 0;
    for (int i = 0; i < buffers_made; i++) is_ours |= buffers[i] == buffer;
    CHECK(is_ours && size == BUFFER_BYTES);
    CUpti_Activity *record = NULL;
    CUptiResult result;
    while (!(result = cuptiActivityGetNextRecord(buffer, valid, &record))) {
        if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
        const CUpti_ActivityKernel9 *kernel = (const void *)record;
        CHECK(profile_start < kernel->start && kernel->start <= kernel->end && !strcmp(kernel->name, GEMM));
        kernels++;
    }
    EXPECT(CUPTI_ERROR_MAX_LIMIT_REACHED, result);
    size_t dropped;
    OK(cuptiActivityGetNumDroppedRecords(context, stream, &dropped));
    EXPECT(0, dropped);
}

static void called(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)unused;
    const CUpti_CallbackData *call = data;
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || call->callbackSite != CUPTI_API_EXIT) return;
    if (finalize_at_next_exit) {
        finalize_at_next_exit = 0;
        OK(cuptiUnsubscribe(subscriber));
        OK(cuptiFinalize());
    } else if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) {
        uint32_t device;
        OK(cuptiGetDeviceId(call->context, &device));
        launch_callbacks++;
    }
}

static void set_buffer_per_thread(uint8_t on) {
    OK(cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &(size_t){sizeof on}, &on));
}

/* Stands for the processor's counter: not nanoseconds, and with no epoch. */
static uint64_t ticks(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 3 * (now.tv_sec * 1000000000ull + now.tv_nsec);
}

/* Kineto need not subscribe: it replaces the clock and the buffer callbacks, and CUPTI tells nobody. */
static void kineto(void) {
    const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_MEMCPY,            CUPTI_ACTIVITY_KIND_MEMSET,
                                        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                        CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
                                        CUPTI_ACTIVITY_KIND_OVERHEAD,          CUPTI_ACTIVITY_KIND_SYNCHRONIZATION};
    const size_t count = sizeof kinds / sizeof *kinds;
    OK(cuptiGetVersion(&(uint32_t){0}));
    profile_start = ticks();
    OK(cuptiActivityRegisterTimestampCallback(ticks));
    OK(cuptiActivityRegisterCallbacks(requested, completed));
    for (size_t i = 0; i < count; i++) OK(cuptiActivityEnable(kinds[i]));
    OK(cuptiActivityEnableRuntimeApi(CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, 0));
    OK(cuptiActivityEnableDriverApi(CUPTI_DRIVER_TRACE_CBID_cuKernelGetAttribute, 0));
    OK(cuptiActivityEnableDriverApi(CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState, 0));
    OK(cuptiActivityEnableDriverApi(CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent, 0));

    OK(cuptiActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, 1));
    work(PROFILED);
    OK(cuptiActivityPopExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, NULL));

    for (size_t i = 0; i < count; i++) OK(cuptiActivityDisable(kinds[i]));
    OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    set_buffer_per_thread(0);
}

/* With TEARDOWN_CUPTI=1, Kineto then subscribes, to finalize CUPTI as the next driver call returns. */
static void kineto_teardown(void) {
    kineto();
    OK(cuptiSubscribe(&subscriber, called, NULL));
    OK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API));
    OK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
    OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    finalize_at_next_exit = 1;
    work(0);
    CHECK(!finalize_at_next_exit);
}

/* XLA subscribes first, and never profiles again if that fails. */
static void xla(void) {
    const CUpti_CallbackId calls[] = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuMemcpyAsync,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch};
    const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_OVERHEAD,
                                        CUPTI_ACTIVITY_KIND_MEMSET};
    const size_t n_calls = sizeof calls / sizeof *calls, n_kinds = sizeof kinds / sizeof *kinds;
    OK(cuptiGetTimestamp(&profile_start));
    OK(cuptiSubscribe(&subscriber, called, NULL));
    for (size_t i = 0; i < n_calls; i++) OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, calls[i]));
    OK(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
    set_buffer_per_thread(1);
    OK(cuptiActivityRegisterCallbacks(requested, completed));
    for (size_t i = 0; i < n_kinds; i++) OK(cuptiActivityEnable(kinds[i]));

    work(PROFILED);

    for (size_t i = 0; i < n_calls; i++) OK(cuptiEnableCallback(0, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, calls[i]));
    OK(cuptiUnsubscribe(subscriber));
    for (size_t i = 0; i < n_kinds; i++) OK(cuptiActivityDisable(kinds[i]));
    OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    OK(cuptiFinalize());
    EXPECT(PROFILED, launch_callbacks);
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {SCENARIO(kineto), SCENARIO(kineto_teardown), SCENARIO(xla)};
    use_device(0);
    gemm = load_kernel(GEMM);
    work(UNPROFILED);
    if (RUN_SCENARIO(argc, argv, all)) return 2;
    work(UNPROFILED);
    EXPECT(PROFILED, kernels);
    printf("profiled %d kernels\n", kernels);
    return 0;
}
