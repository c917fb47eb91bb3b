// A runtime that has resolved and initialized the driver, and only then loads gputap and listens.
// It prints each event that it hears. Usage: late_attach LIBGPUTAP

#include <gputap.h>

#include <cstdio>
#include <thread>

#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>

#define FROM(library, name) reinterpret_cast<decltype(&name)>(dlsym(library, #name))

static const char PTX[] = ".version 7.8\n.target sm_80\n.visible .entry _Z4gemmPfi(.param .u64 a, .param .u32 n) { ret; }\n";
static std::thread::id main_thread;

static GputapTraceListener printing_listener() {
    GputapTraceListener listener{};
    listener.struct_size = sizeof listener;
    listener.launch_submit = [](void *, const GputapLaunch *launch) {
        printf("launch %s grid %u block %u n %d\n", launch->kernel_name, launch->block_dims[0], launch->thread_dims[0],
               *static_cast<const int *>(launch->args[1]));
    };
    listener.synchronous_memcpy_h2d_begin = [](void *, const GputapMemcpy *copy) { printf("copy begins %lu\n", copy->size); };
    listener.synchronous_memcpy_h2d_complete = [](void *, const GputapMemcpy *copy) { printf("copy ends %d\n", copy->status); };
    listener.block_host_until_done_begin = [](void *, const GputapWait *) { puts("wait begins"); };
    listener.block_host_until_done_complete = [](void *, const GputapWait *wait) { printf("wait ends %d\n", wait->status); };
    listener.memory_record = [](void *, const GputapMemoryRecord *record) {
        printf("memory %ld total %lu\n", record->size, record->total_allocated);
    };
    listener.device_work_complete = [](void *, const GputapDeviceWork *work) {
        if (work->kind != GPUTAP_WORK_KERNEL) return;
        fprintf(stderr, "ran %s, of a call: %d, on another thread: %d\n", work->kernel_name, work->correlation_id != 0,
                std::this_thread::get_id() != main_thread);
    };
    return listener;
}

int main(int, char **argv) {
    main_thread = std::this_thread::get_id();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto launch = FROM(driver, cuLaunchKernel);
    auto allocate = FROM(driver, cuMemAlloc_v2);
    auto release = FROM(driver, cuMemFree_v2);
    auto copy = FROM(driver, cuMemcpyHtoD_v2);
    auto wait = FROM(driver, cuStreamSynchronize);
    CUcontext context;
    CUmodule module;
    CUfunction gemm;
    CUdeviceptr early, late;
    if (FROM(driver, cuInit)(0) || FROM(driver, cuDevicePrimaryCtxRetain)(&context, 0) ||
        FROM(driver, cuCtxSetCurrent)(context) || FROM(driver, cuModuleLoadData)(&module, PTX) ||
        FROM(driver, cuModuleGetFunction)(&gemm, module, "_Z4gemmPfi") || allocate(&early, 4096))
        return 1;

    void *gputap = dlopen(argv[1], RTLD_NOW);
    GputapTraceListener listener = printing_listener();
    for (int n = 7; n <= 8; n++) {
        GputapHandle handle;
        if (GputapStatus status = FROM(gputap, gputapRegisterTraceListener)(&listener, &handle)) {
            printf("status %d: %s\n", status, FROM(gputap, gputapLastError)());
            return 0;
        }
        void *arguments[] = {&late, &n};
        if (allocate(&late, 1000) || copy(late, PTX, 16) || launch(gemm, 5, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr) ||
            wait(nullptr) || (n == 7 && release(early)) || FROM(gputap, gputapFlush)() ||
            FROM(gputap, gputapUnregisterTraceListener)(handle) || release(late))
            return 2;
    }

    // With no listener left, CUPTI is free for the program.
    CUpti_SubscriberHandle subscriber;
    CUpti_CallbackFunc ignore = [](void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {};
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW);
    printf("subscribing gives %d\n", FROM(cupti, cuptiSubscribe)(&subscriber, ignore, nullptr));
}
