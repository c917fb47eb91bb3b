/* Hosts that a tracer can hang, misroute or silently short. Usage: guest SCENARIO [LIBRARY]
 *
 * Built with -DCONSTRUCTOR it is a library whose constructor calls back into the host, under the loader's lock. */

#define _GNU_SOURCE
#ifdef CONSTRUCTOR
void in_constructor(void);
__attribute__((constructor)) static void construct(void) { in_constructor(); }
#else
#include <cupti.h>
#include <gputap.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define SIZED(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})

static const char *library;
static CUcontext context;
static CUfunction gemm;
static void (*constructor_does)(void);
static _Atomic int flag, completions;

void in_constructor(void) {
    if (constructor_does) constructor_does();
}

static void start_cuda(void) { context = use_device(0), gemm = load_kernel(GEMM); }

static void work(int launches) {
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i < launches; i++) OK(launch(gemm, NULL));
    OK(cuCtxSynchronize());
}

static void *load_library(void *unused) { return CHECK(dlopen(library, RTLD_NOW)), unused; }
static void *work_once(void *unused) { return work(1), unused; }
static void work_soon(void) {
    flag = 1;
    usleep(200000), work(1);
}

static void work_on_a_thread(void) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, work_once, NULL) || pthread_join(thread, NULL));
}

static void first_call_races_a_constructor(void) {
    pthread_t thread;
    start_cuda(), constructor_does = work_soon;
    OK(pthread_create(&thread, NULL, load_library, NULL));
    while (!flag) usleep(100);
    work(1);
    OK(pthread_join(thread, NULL));
}

static void constructor_waits_for_the_first_call(void) {
    start_cuda(), constructor_does = work_on_a_thread;
    load_library(NULL);
    work(1);
}

static void *allocate_all_the_time(void *unused) {
    OK(cuCtxSetCurrent(context));
    for (CUdeviceptr address; !flag;) OK(cuMemAlloc(&address, 256) || cuMemFree(address));
    return unused;
}

static void children_load_libraries(void) {
    pthread_t thread;
    int status;
    start_cuda();
    OK(pthread_create(&thread, NULL, allocate_all_the_time, NULL));
    for (int i = 0; i < 1500; i++) {
        if (fork() == 0) alarm(20), load_library(NULL), _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    flag = 1;
    OK(pthread_join(thread, NULL));
}

static void *outlive_main(void *unused) { return usleep(300000), work(5), printf("buffered"), unused; }

static void main_thread_exits(void) {
    pthread_t thread;
    start_cuda(), work(1);
    OK(pthread_create(&thread, NULL, outlive_main, NULL));
    pthread_exit(NULL);
}

static void hook_is_traced_again(void) {
    void *found, *traced;
    start_cuda();
    OK(cuGetProcAddress("cuCtxSynchronize", &found, 13000, 0, NULL));
    OK(gputapTraceEntryPoint("cuCtxSynchronize", found, &traced));
    CHECK(traced == found);
    OK(((CUresult (*)(CUcontext))traced)(context));
    EXPECT(GPUTAP_ERROR_INVALID_ARGUMENT, gputapTraceEntryPoint("cuCtxSynchronize", (void *)start_cuda, &traced));
}

static void count(void *unused, const GputapDeviceWork *done) { (void)unused, (void)done, completions++; }
static void count_slowly(void *unused, const GputapDeviceWork *done) { usleep(1000), count(unused, done); }
static void launch_too(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, OK(launch(gemm, NULL)); }

static void untraced_name_changes_nothing(void) {
    void *traced;
    start_cuda();
    OK(gputapTraceEntryPoint("cuInit", (void *)cuInit, &traced));
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .device_work_complete = count), NULL));
    work(10);
    OK(gputapFlush());
    EXPECT(10, completions);
}

static void callback_launches(void) {
    start_cuda();
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .launch_submit = launch_too, .device_work_complete = count), NULL));
    work(10);
    OK(gputapFlush());
    EXPECT(10, completions);
}

static void slow_listener(void) {
    start_cuda();
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .device_work_complete = count_slowly), NULL));
    work(3000);
}

static void hundred(void) { start_cuda(), work(100); }

static void context_ends_under_its_work(void) {
    OK(cuInit(0) || cuCtxCreate(&context, NULL, 0, 0));
    gemm = load_kernel(GEMM);
    sim_set("GPUTAP_SIM_KERNEL_NS", "20000000");
    for (int i = 0; i < 20; i++) OK(launch(gemm, NULL));
    OK(cuCtxDestroy(context));
}

static void pool_on_another_device(void) {
    CUmemPoolProps where = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
    where.location.type = CU_MEM_LOCATION_TYPE_DEVICE, where.location.id = 1;
    CUmemoryPool pool;
    CUdeviceptr address;
    start_cuda();
    OK(cuMemPoolCreate(&pool, &where) || cuMemAllocFromPoolAsync(&address, 1 << 20, pool, new_stream(0)));
}

static void graph_from_before_we_came(void) {
    CUgraph graph;
    CUgraphExec exec;
    start_cuda();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 3; i++) OK(launch(gemm, stream));
    OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&exec, graph, 0));
    OK(gputapStartRecording(SIZED(GputapRecordingOptions, .output = getenv("GPUTAP_OUTPUT"))));
    for (int i = 0; i < 5; i++) OK(cuGraphLaunch(exec, stream));
    OK(cuCtxSynchronize());
}

static void child_of_a_server_attaches(void) {
    int status;
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .device_work_complete = NULL), NULL));
    if (fork() == 0) untraced_name_changes_nothing(), exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

/* Prints the profile of ten kernels that finish while another stream is stuck. */
static void profile_beside_a_stuck_kernel(void) {
    GputapHandle session;
    const void *data;
    size_t size;
    start_cuda();
    sim_set("GPUTAP_SIM_KERNEL_NS", "5000,idle=forever");
    OK(gputapCreateProfilers(SIZED(GputapProfilerContext, .device_times = 1), &session) || gputapStartProfilers(session));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < 100; i++) OK(launch(gemm, stream));
    OK(cuStreamSynchronize(stream) || gputapFlush());
    OK(launch(load_kernel(IDLE), new_stream(CU_STREAM_NON_BLOCKING)) || launch(load_kernel(SCALE), stream));
    OK(cuStreamSynchronize(stream));
    OK(gputapCollectProfilerData(session, 0, &data, &size));
    for (const char *byte = data; size--; byte++) putchar(*byte < ' ' ? '\n' : *byte);
}

static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details) {
    (void)data, (void)domain, (void)id, (void)details;
}

static GputapStatus subscribe(void *unused, GputapProfilerReply *reply) {
    (void)unused, (void)reply;
    OK(cuptiSubscribe(&(CUpti_SubscriberHandle){NULL}, ignore, NULL));
    return GPUTAP_OK;
}

static bool make_subscriber(void *unused, const GputapProfilerContext *options, GputapProfiler *profiler) {
    return (void)unused, (void)options, profiler->start = subscribe, true;
}

static void plugin_wants_cupti(void) {
    GputapHandle session;
    start_cuda(), work(1);
    OK(gputapRegisterProfilerFactory(SIZED(GputapProfilerFactory, .create = make_subscriber), NULL));
    OK(gputapCreateProfilers(NULL, &session) || gputapStartProfilers(session));
}

int main(int argc, char **argv) {
    const struct scenario all[] = {
        SCENARIO(first_call_races_a_constructor), SCENARIO(constructor_waits_for_the_first_call),
        SCENARIO(children_load_libraries),        SCENARIO(main_thread_exits),
        SCENARIO(hook_is_traced_again),           SCENARIO(untraced_name_changes_nothing),
        SCENARIO(callback_launches),              SCENARIO(slow_listener),
        SCENARIO(context_ends_under_its_work),    SCENARIO(hundred),
        SCENARIO(pool_on_another_device),         SCENARIO(graph_from_before_we_came),
        SCENARIO(child_of_a_server_attaches),     SCENARIO(profile_beside_a_stuck_kernel),
        SCENARIO(plugin_wants_cupti),
    };
    library = argv[argc - 1];
    return RUN_SCENARIO(argc, argv, all);
}
#endif
