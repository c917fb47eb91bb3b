/* Holds the driver to NVIDIA's documentation, one scenario at a time. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static const uint64_t HOUR = 3600000000000;

static size_t used_bytes(void) {
    size_t free_bytes, total;
    OK(cuMemGetInfo(&free_bytes, &total));
    return total - free_bytes;
}

static void bad_arguments(void) {
    int count;
    CUdeviceptr memory;
    FAILS(NOT_INITIALIZED, cuDeviceGetCount(&count));
    FAILS(INVALID_VALUE, cuInit(1));
    OK(cuInit(0));
    FAILS(INVALID_DEVICE, cuDeviceGet(&count, 2));
    FAILS(INVALID_CONTEXT, cuMemAlloc(&memory, 1));
    use_device(0);

    char host[64];
    FAILS(INVALID_VALUE, cuMemAlloc(NULL, 1));
    FAILS(INVALID_VALUE, cuMemAlloc(&memory, 0));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&memory, (size_t)-1));
    OK(cuMemAlloc(&memory, 32));
    FAILS(INVALID_VALUE, cuMemcpyHtoD(memory, host, 33));
    FAILS(INVALID_VALUE, cuMemcpyHtoD(memory, NULL, 1));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(host, (CUdeviceptr)host, 1));
    FAILS(INVALID_VALUE, cuMemsetD32(memory + 2, 0, 1));
    FAILS(INVALID_VALUE, cuMemsetD32(memory, 0, (size_t)-1));
    FAILS(INVALID_VALUE, cuMemFree(memory + 1));
    FAILS(INVALID_VALUE, cuMemFreeHost((void *)memory));
    OK(cuMemFree(memory));
    FAILS(INVALID_VALUE, cuMemFree(memory));
    FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(host));
    OK(cuMemHostRegister(host, 64, 0));
    FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(host + 8, 8, 0));

    CUmodule module;
    CUfunction idle = load_kernel(IDLE), missing;
    FAILS(INVALID_IMAGE, cuModuleLoadData(&module, "not a module"));
    FAILS(INVALID_PTX, cuModuleLoadData(&module, ".version 7.8 .target sm_80 .entry broken( {"));
    FAILS(FILE_NOT_FOUND, cuModuleLoad(&module, "/no/such/file"));
    OK(cuFuncGetModule(&module, idle));
    FAILS(NOT_FOUND, cuModuleGetFunction(&missing, module, "missing"));
    FAILS(INVALID_VALUE, cuLaunchKernel(idle, 0, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    FAILS(INVALID_VALUE, cuLaunchKernel(idle, 1, 1, 1, 1024, 2, 1, 0, 0, NULL, NULL));
    FAILS(INVALID_VALUE, cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 64 << 10, 0, NULL, NULL));
    FAILS(INVALID_VALUE, cuLaunchKernel(load_kernel(GEMM), 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    FAILS(COOPERATIVE_LAUNCH_TOO_LARGE, cuLaunchCooperativeKernel(idle, 1 << 20, 1, 1, 32, 1, 1, 0, 0, NULL));
    FAILS(INVALID_HANDLE, launch(NULL, 0));
    FAILS(INVALID_HANDLE, launch(idle, (CUstream)host));

    float ms;
    CUevent untimed = new_event(CU_EVENT_DISABLE_TIMING), unrecorded = new_event(0);
    OK(cuEventRecord(untimed, 0));
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&ms, untimed, untimed));
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&ms, unrecorded, unrecorded));
    use_device(1);
    FAILS(INVALID_HANDLE, cuEventRecord(untimed, 0));
    errno = EDOM;
    FAILS(INVALID_HANDLE, launch(idle, 0));
    EXPECT(EDOM, errno);
}

static void memory_holds_data(void) {
    use_device(0);
    CUdeviceptr memory;
    uint16_t got[12];
    OK(cuMemAlloc(&memory, sizeof got));
    OK(cuMemsetD2D16(memory + 2, 8, 0x0102, 2, 3));
    CUarray array;
    OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){4, 3, CU_AD_FORMAT_UNSIGNED_INT16, 1}));
    OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = memory, .srcPitch = 8,
                                   .dstMemoryType = CU_MEMORYTYPE_ARRAY, .dstArray = array, .dstXInBytes = 2, .dstY = 1,
                                   .WidthInBytes = 6, .Height = 2}));
    OK(cuMemcpyAtoH(got, array, 0, sizeof got));
    OK(memcmp(got, (uint16_t[]){0, 0, 0, 0, 0, 0, 0x0102, 0x0102, 0, 0, 0x0102, 0x0102}, sizeof got));

    unsigned type;
    FAILS(INVALID_VALUE, cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)got));
    OK(cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_MEMORY_TYPE}, (void *[]){&type},
                              (CUdeviceptr)got));
    EXPECT(0, type);
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory + 5));
    EXPECT(CU_MEMORYTYPE_DEVICE, type);
}

static void virtual_memory_lives_until_unmapped_and_released(void) {
    use_device(0);
    size_t size = 2 << 20;
    CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr base;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
    OK(cuMemCreate(&physical, size, &properties, 0));
    OK(cuMemAddressReserve(&base, 2 * size, 0, 0, 0));
    OK(cuMemMap(base, size, 0, physical, 0));
    OK(cuMemMap(base + size, size, 0, physical, 0));
    OK(cuMemRelease(physical));
    EXPECT(size, used_bytes());
    FAILS(INVALID_VALUE, cuMemcpyHtoD(base, "abcd", 4));
    OK(cuMemSetAccess(base, 2 * size, &(CUmemAccessDesc){here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    char got[2];
    OK(cuMemcpyHtoD(base + size - 2, "abcd", 4));
    OK(cuMemcpyDtoH(got, base, 2));
    OK(memcmp(got, "cd", 2));
    OK(cuMemUnmap(base, 2 * size));
    EXPECT(0, used_bytes());
}

static void limits_and_reuse(void) {
    CUcontext primary = use_device(0), own;
    sim_set("GPUTAP_SIM_MEMORY", "1M");
    CUdeviceptr first, second;
    OK(cuMemAlloc(&first, 600 << 10));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&second, 600 << 10));
    FAILS(OUT_OF_MEMORY, cuMemAllocAsync(&second, 600 << 10, 0));
    OK(cuMemFree(first));
    OK(cuCtxCreate(&own, NULL, 0, 0));
    OK(cuMemAlloc(&second, 600 << 10));
    EXPECT(first, second);
    CUevent event = new_event(0);
    OK(cuCtxDestroy(own));
    OK(cuCtxGetCurrent(&own));
    EXPECT(primary, own);
    EXPECT(0, used_bytes());
    FAILS(INVALID_HANDLE, cuEventQuery(event));

    CUmodule module;
    CUfunction old = load_kernel(GEMM), reused;
    const char *name;
    OK(cuFuncGetModule(&module, old));
    OK(cuModuleUnload(module));
    FAILS(INVALID_HANDLE, cuFuncGetName(&name, old));
    OK(cuModuleLoadData(&module, ".version 7.8\n.target sm_80\n.entry other() { ret; }"));
    OK(cuModuleGetFunction(&reused, module, "other"));
    EXPECT(old, reused);

    OK(cuDevicePrimaryCtxReset(0));
    FAILS(CONTEXT_IS_DESTROYED, cuMemAlloc(&first, 1));
}

static void streams_order_work(void) {
    use_device(0);
    sim_set("GPUTAP_SIM_KERNEL_NS", "0,gemm=forever");
    CUstream stuck = new_stream(0), apart = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(0);
    CUfunction idle = load_kernel(IDLE);
    OK(launch(load_kernel(GEMM), stuck));
    OK(launch(idle, other));
    OK(cuStreamSynchronize(other));
    /* The legacy stream waits for the blocking streams, and they for it. */
    OK(launch(idle, 0));
    OK(launch(idle, CU_STREAM_PER_THREAD));
    OK(launch(idle, apart));
    sim_advance(HOUR);
    FAILS(NOT_READY, cuStreamQuery(0));
    FAILS(NOT_READY, cuStreamQuery(CU_STREAM_PER_THREAD));
    OK(cuStreamQuery(apart));

    CUevent event = new_event(0);
    OK(cuEventRecord(event, stuck));
    OK(cuStreamWaitEvent(apart, event, 0));
    sim_advance(HOUR);
    FAILS(NOT_READY, cuEventQuery(event));
    FAILS(NOT_READY, cuStreamQuery(apart));
}

static void clocks_drift_over_an_hour(void) {
    for (int device = 0; device < 2; device++) {
        use_device(device);
        sim_set("GPUTAP_SIM_KERNEL_NS", "3600000000000");
        CUevent start = new_event(0), end = new_event(0);
        CUfunction idle = load_kernel(IDLE);
        /* Behind a first kernel, the events lie exactly at the ends of the second. */
        OK(launch(idle, 0));
        OK(cuEventRecord(start, 0));
        OK(launch(idle, 0));
        OK(cuEventRecord(end, 0));
        float ms;
        FAILS(NOT_READY, cuEventElapsedTime(&ms, start, end));
        sim_advance(2 * HOUR);
        OK(cuEventSynchronize(end));
        OK(cuEventElapsedTime(&ms, start, end));
        EXPECT(3600000 + (device ? -72 : 72), ms);
    }
}

static sem_t gate;
static int refused;

static void produce(void *value) {
    sem_wait(&gate);
    *(int *)value = 42;
    refused = cuCtxSynchronize();
}

static void host_functions_hold_their_stream(void) {
    use_device(0);
    int *pinned;
    CUdeviceptr memory;
    OK(sem_init(&gate, 0, 0));
    OK(cuMemAllocHost((void **)&pinned, 8));
    OK(cuMemAlloc(&memory, 4));
    OK(cuLaunchHostFunc(0, produce, pinned));
    OK(cuMemcpyHtoDAsync(memory, pinned, 4, 0));
    OK(cuMemcpyDtoHAsync(pinned + 1, memory, 4, 0));
    sim_advance(HOUR);
    FAILS(NOT_READY, cuStreamQuery(0));
    OK(sem_post(&gate));
    OK(cuStreamSynchronize(0));
    EXPECT(42, pinned[1]);
    FAILS(NOT_PERMITTED, refused);
}

static void faults_are_injected(void) {
    use_device(0);
    CUdeviceptr memory;
    CUfunction idle = load_kernel(IDLE);
    sim_set("GPUTAP_SIM_FAULT", "cuMemAlloc:2=2,cuLaunchKernel=700");
    OK(cuMemAlloc(&memory, 1));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&memory, 10));
    OK(cuMemAlloc(&memory, 100));
    EXPECT(101, used_bytes());
    FAILS(ILLEGAL_ADDRESS, launch(idle, 0));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    use_device(1);
    OK(cuCtxSynchronize());
}

static void old_versions_lack_queries(void) {
    use_device(0);
    const char *name;
    void *found;
    size_t offset;
    CUfunction gemm = load_kernel(GEMM);
    sim_set("GPUTAP_SIM_VERSION", "12.2");
    FAILS(CALL_REQUIRES_NEWER_DRIVER, cuFuncGetName(&name, gemm));
    FAILS(INVALID_VALUE, cuGetProcAddress("cuFuncGetName", &found, 12030, 0, NULL));
    OK(cuGetProcAddress("cuFuncGetName", &found, 12020, 0, NULL));
    CHECK(!found);
    sim_set("GPUTAP_SIM_VERSION", "12.3");
    OK(cuFuncGetName(&name, gemm));
    FAILS(CALL_REQUIRES_NEWER_DRIVER, cuFuncGetParamInfo(gemm, 0, &offset, NULL));
}

static void *keep_launching(void *unused) {
    use_device(0);
    for (CUfunction idle = load_kernel(IDLE);;) OK(launch(idle, CU_STREAM_PER_THREAD));
    return unused;
}

static void at_exit(void) { _exit(cuStreamSynchronize(new_stream(CU_STREAM_NON_BLOCKING))); }

static void fork_and_exit(void) {
    use_device(0);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, keep_launching, NULL));
    for (int i = 0; i < 50; i++) {
        int status;
        if (fork() == 0) _exit(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED ? cuCtxSynchronize() : 0);
        CHECK(wait(&status) > 0);
        FAILS(NOT_INITIALIZED, WEXITSTATUS(status));
    }
    OK(atexit(at_exit));
    exit(1);
}

static void memory_stays_flat(void) {
    use_device(0);
    sim_set("GPUTAP_SIM_KERNEL_NS", "0");
    CUfunction gemm = load_kernel(GEMM);
    struct rusage usage[2];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 1000000; i++) OK(launch(gemm, 0));
        OK(getrusage(RUSAGE_SELF, &usage[round]));
    }
    CHECK(usage[1].ru_maxrss - usage[0].ru_maxrss < 512);
}

static void killed(void) {
    use_device(0);
    CUfunction gemm = load_kernel(GEMM);
    for (int i = 0; i < 100; i++) OK(launch(gemm, 0));
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    static const struct scenario all[] = {
        SCENARIO(bad_arguments),
        SCENARIO(memory_holds_data),
        SCENARIO(virtual_memory_lives_until_unmapped_and_released),
        SCENARIO(limits_and_reuse),
        SCENARIO(streams_order_work),
        SCENARIO(clocks_drift_over_an_hour),
        SCENARIO(host_functions_hold_their_stream),
        SCENARIO(faults_are_injected),
        SCENARIO(old_versions_lack_queries),
        SCENARIO(fork_and_exit),
        SCENARIO(memory_stays_flat),
        SCENARIO(killed),
    };
    return RUN_SCENARIO(argc, argv, all);
}
