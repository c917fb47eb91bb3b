/* A listener that launches, allocates and waits from each kind of callback. Those calls are not the program's. */
#include "hazard.h"

static long heard;

static void use_cuda(void) {
    allocate_and_free();
    OK(launch(gemm, NULL) || cuCtxSynchronize());
    ADD(heard, 1);
}

static void on_launch(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, use_cuda(); }
static void on_wait(void *unused, const GputapWait *seen) { (void)unused, (void)seen, use_cuda(); }
static void on_memory(void *unused, const GputapMemoryRecord *seen) { (void)unused, (void)seen, use_cuda(); }
static void on_work(void *unused, const GputapDeviceWork *seen) { (void)unused, (void)seen, use_cuda(); }

int main(void) {
    start_cuda();
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .launch_submit = on_launch, .memory_record = on_memory,
                                         .block_host_until_done_begin = on_wait, .device_work_complete = on_work), NULL));
    work(10), allocate_and_free();
    OK(cuCtxSynchronize() || gputapFlush());
    EXPECT(10 + 2 + 1 + 10, LOAD(heard));
    return finish();
}
