/* A library of driver-API work for a Python program, with a stand-in for a framework's own GPU tracer. */
#include <cupti.h>

#include "workload.h"

static CUstream stream;
static CUfunction gemm;
static CUpti_SubscriberHandle subscriber;
static int launches_heard;

void open_device(void) {
    use_device(0);
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    gemm = load_kernel(GEMM);
}

/* `size` launches, an upload of 100 bytes for each, and 1 MiB of memory for each. */
void work(int size) {
    static char host[1000];
    CUdeviceptr data;
    OK(cuMemAlloc(&data, (size_t)size << 20));
    OK(cuMemcpyHtoD(data, host, 100 * size));
    for (int i = 0; i < size; i++) OK(launch(gemm, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuMemFree(data));
}

/* XLA too finds each of CUPTI's functions by dlsym. */
#define CUPTI(name) ((__typeof__(name) *)dlsym(dlopen("libcupti.so.13", RTLD_NOW), #name))

static void called(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)unused, (void)domain, (void)id;
    launches_heard += ((const CUpti_CallbackData *)data)->callbackSite == CUPTI_API_EXIT;
}

/* It exits if CUPTI is taken. */
void start_tracer(void) {
    launches_heard = 0;
    OK(CUPTI(cuptiSubscribe)(&subscriber, called, NULL));
    OK(CUPTI(cuptiEnableCallback)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
}

int stop_tracer(void) {
    OK(CUPTI(cuptiUnsubscribe)(subscriber));
    return launches_heard;
}
