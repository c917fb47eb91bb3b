/* Asks the driver and CUPTI about behaviour that the simulator assumes. A scenario tells, and never judges. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static CUresult end_capture(CUstream stream) {
    CUgraph graph;
    return cuStreamEndCapture(stream, &graph);
}

static CUstream capturing(unsigned flags) {
    CUstream stream = new_stream(flags);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static CUgraphExec graph_of_two_kernels(void) {
    CUgraph graph;
    CUgraphExec exec;
    CUstream stream = capturing(CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < 2; i++) OK(launch(empty, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

static void graph_launch_during_capture(void) {
    start();
    CUgraphExec exec = graph_of_two_kernels();
    CUstream stream = capturing(CU_STREAM_NON_BLOCKING);
    tell("cuGraphLaunch", cuGraphLaunch(exec, stream));
    tell("cuStreamEndCapture", end_capture(stream));
}

static void questions_during_capture(void) {
    start();
    CUcontext owner;
    CUstreamCaptureStatus status;
    CUevent event;
    CUstream stream = capturing(CU_STREAM_DEFAULT);
    tell("cuStreamGetCtx", cuStreamGetCtx(stream, &owner));
    tell("cuStreamIsCapturing on the legacy stream", cuStreamIsCapturing(NULL, &status));
    tell("cuEventCreate", cuEventCreate(&event, 0));
    tell("cuStreamEndCapture", end_capture(stream));
}

static CUevent finished;

static void *query_event(void *relaxed) {
    CUstreamCaptureMode mode = relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuCtxSetCurrent(context));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    tell(relaxed ? "cuEventQuery, relaxed" : "cuEventQuery, strict", cuEventQuery(finished));
    return NULL;
}

static void other_thread_during_capture(void) {
    start();
    OK(cuEventRecord(finished = new_event(0), NULL));
    OK(cuCtxSynchronize());
    for (int relaxed = 1; relaxed >= 0; relaxed--) {
        pthread_t thread;
        CUstream stream = capturing(CU_STREAM_NON_BLOCKING);
        OK(pthread_create(&thread, NULL, query_event, relaxed ? &thread : NULL));
        OK(pthread_join(thread, NULL));
        tell(relaxed ? "cuStreamEndCapture, relaxed" : "cuStreamEndCapture, strict", end_capture(stream));
    }
}

static void function_questions_on_a_kernel(void) {
    start();
    CUlibrary library;
    CUkernel kernel;
    const char *name;
    size_t offset, size;
    OK(cuLibraryLoadFromFile(&library, kernels_file(), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, library, "mix"));
    tell("cuKernelGetParamInfo past the last", cuKernelGetParamInfo(kernel, 2, &offset, &size));
    tell("cuFuncGetName", cuFuncGetName(&name, (CUfunction)kernel));
    tell("cuFuncGetParamInfo", cuFuncGetParamInfo((CUfunction)kernel, 0, &offset, &size));
}

static void kernel_questions_on_a_function(void) {
    start();
    const char *name;
    size_t offset, size;
    tell("cuFuncGetParamInfo past the last", cuFuncGetParamInfo(mix, 2, &offset, &size));
    tell("cuKernelGetName", cuKernelGetName(&name, (CUkernel)mix));
    tell("cuKernelGetParamInfo", cuKernelGetParamInfo((CUkernel)mix, 0, &offset, &size));
}

static void elapsed_time(void) {
    start();
    float ms = 0;
    CUevent before = new_event(0), after = new_event(0), untimed = new_event(CU_EVENT_DISABLE_TIMING);
    tell("never recorded", cuEventElapsedTime(&ms, before, after));
    OK(cuEventRecord(before, NULL));
    OK(launch(linger, NULL));
    OK(cuEventRecord(after, NULL));
    OK(cuEventRecord(untimed, NULL));
    tell("unfinished", cuEventElapsedTime(&ms, before, after));
    OK(cuCtxSynchronize());
    tell("untimed", cuEventElapsedTime(&ms, before, untimed));
    tell("reversed", cuEventElapsedTime(&ms, after, before));
    tell("reversed is negative", ms < 0);
}

static void forked_child(void) {
    start();
    pid_t child = fork();
    if (child == 0) {
        tell("cuCtxSynchronize", cuCtxSynchronize());
        tell("cuInit", cuInit(0));
        _exit(0);
    }
    OK(waitpid(child, NULL, 0) != child);
}

/* CUPTI is declared here, since a machine may have its library and no header. */
#define CUPTI(name, ...) ((int (*)(__VA_ARGS__))symbol_in(library_path, #name))
enum { CONCURRENT_KERNEL = 10, FORCED = 1, START_AT = 16, END_AT = 24, CORRELATION_AT = 92 };

static size_t buffer_bytes;
static int (*next_record)(uint8_t *, size_t, uint8_t **);
static _Atomic long long requests, timed, untimed, new_ids;

static void requested(uint8_t **buffer, size_t *size, size_t *most_records) {
    requests++;
    *buffer = calloc(1, *size = buffer_bytes);
    *most_records = 0;
}

static void completed(void *owner, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    static uint32_t last_id;
    (void)owner, (void)stream, (void)size;
    for (uint8_t *record = NULL; valid > 0 && next_record(buffer, valid, &record) == 0;) {
        if (*(uint32_t *)record != CONCURRENT_KERNEL) continue;
        uint64_t begin = *(uint64_t *)(record + START_AT), end = *(uint64_t *)(record + END_AT);
        begin != 0 && end >= begin ? timed++ : untimed++;
        new_ids += *(uint32_t *)(record + CORRELATION_AT) != last_id;
        last_id = *(uint32_t *)(record + CORRELATION_AT);
    }
    free(buffer);
}

static void start_records(size_t bytes) {
    start();
    buffer_bytes = bytes;
    next_record = CUPTI(cuptiActivityGetNextRecord, uint8_t *, size_t, uint8_t **);
    OK(CUPTI(cuptiActivityRegisterCallbacks, __typeof__(&requested), __typeof__(&completed))(requested, completed));
    OK(CUPTI(cuptiActivityEnable, int)(CONCURRENT_KERNEL));
}

static void flush(uint32_t flags) { OK(CUPTI(cuptiActivityFlushAll, uint32_t)(flags)); }

static void *launch_and_wait(void *count) {
    OK(cuCtxSetCurrent(context));
    for (intptr_t i = 0; i < (intptr_t)count; i++) OK(launch(empty, NULL));
    OK(cuCtxSynchronize());
    return NULL;
}

static void cupti_small_buffers(void) {
    size_t dropped = 0;
    start_records(4096);
    launch_and_wait((void *)5000);
    flush(0);
    tell("of 5000, after a plain flush", timed);
    flush(FORCED);
    tell("of 5000, after a forced flush", timed);
    OK(CUPTI(cuptiActivityGetNumDroppedRecords, void *, uint32_t, size_t *)(NULL, 0, &dropped));
    tell("dropped", (long long)dropped);
}

static void cupti_flushes(void) {
    start_records(1 << 20);
    launch_and_wait((void *)3);
    flush(0);
    tell("of 3 finished, after a plain flush", timed);
    flush(FORCED);
    timed = 0;
    launch_and_wait((void *)3);
    OK(launch(linger, NULL));
    flush(0);
    tell("of 3 finished before 1 running, after a plain flush", timed);
    tell("a plain flush waits", cuStreamQuery(NULL) == CUDA_SUCCESS);
    flush(FORCED);
    tell("a forced flush waits", cuStreamQuery(NULL) == CUDA_SUCCESS);
    tell("with times, after a forced flush", timed);
    tell("without times, after a forced flush", untimed);
    OK(cuCtxSynchronize());
    flush(FORCED);
    tell("with times, after it has ended", timed);
}

static void cupti_threads(void) {
    pthread_t thread;
    start_records(1 << 20);
    launch_and_wait((void *)1);
    OK(pthread_create(&thread, NULL, launch_and_wait, (void *)1));
    OK(pthread_join(thread, NULL));
    tell("buffers asked for by two threads", requests);
    flush(0);
    tell("of 2, one from an ended thread, after a plain flush", timed);
}

static void cupti_graph(void) {
    start_records(1 << 20);
    CUgraphExec exec = graph_of_two_kernels();
    for (int i = 0; i < 3; i++) OK(cuGraphLaunch(exec, NULL));
    OK(cuCtxSynchronize());
    flush(FORCED);
    tell("records of 3 launches of 2 kernels", timed);
    tell("their correlation ids", new_ids);
}

static void ignore(void *data, int domain, uint32_t id, const void *details) {
    (void)data, (void)domain, (void)id, (void)details;
}

static void cupti_subscribers(void) {
    void *first = NULL, *second = NULL;
    start();
    __auto_type subscribe = CUPTI(cuptiSubscribe, void **, __typeof__(&ignore), void *);
    tell("first", subscribe(&first, ignore, NULL));
    tell("second", subscribe(&second, ignore, NULL));
    tell("unsubscribing", CUPTI(cuptiUnsubscribe, void *)(first));
    tell("second, again", subscribe(&second, ignore, NULL));
}

int main(int argc, char **argv) {
    const struct scenario all[] = {
        SCENARIO(graph_launch_during_capture),
        SCENARIO(questions_during_capture),
        SCENARIO(other_thread_during_capture),
        SCENARIO(function_questions_on_a_kernel),
        SCENARIO(kernel_questions_on_a_function),
        SCENARIO(elapsed_time),
        SCENARIO(forked_child),
        SCENARIO(cupti_small_buffers),
        SCENARIO(cupti_flushes),
        SCENARIO(cupti_threads),
        SCENARIO(cupti_graph),
        SCENARIO(cupti_subscribers),
    };
    return RUN_SCENARIO(argc, argv, all);
}
