// Unregistering does not wait for a call that is blocked on the GPU, and nobody gets its Complete without its Begin.

#include "driver.h"
#include "witness.h"

static struct gpu gpu;
static sem_t blocked;

static void *wait_for_the_kernel(UNUSED void *nothing) {
    OK(cuCtxSetCurrent(gpu.context));
    OK(cuStreamSynchronize(gpu.stream));
    return NULL;
}

static void began(UNUSED void *user_data, UNUSED const GputapWait *wait) { sem_post(&blocked); }

int main(void) {
    static struct witness leaves, stays, late;
    gpu = open_gpu(0);
    OK(gputapSimSet("GPUTAP_SIM_KERNEL_NS", "3600000000000"));
    OK(launch_gemm(&gpu, 0, 0));

    GputapHandle leaving = LISTEN(&leaves, GPUTAP_SOURCES_AUTO);
    LISTEN(&stays, GPUTAP_SOURCES_AUTO);
    sem_init(&blocked, 0, 0);
    OK(gputapRegisterTraceListener(NEW(GputapTraceListener, .block_host_until_done_begin = began), NULL));
    pthread_t waiter = spawn(wait_for_the_kernel, NULL);
    sem_wait(&blocked);

    OK(gputapUnregisterTraceListener(leaving));
    HEARD(leaves.journal, "wait_begin destroy");
    // This one takes the place that the other has left.
    LISTEN(&late, GPUTAP_SOURCES_AUTO);

    OK(gputapSimAdvance(3600000000000));
    pthread_join(waiter, NULL);
    HEARD(stays.journal, "wait_begin wait_complete");
    HEARD(leaves.journal, "");
    HEARD(late.journal, "");
    OK(cuCtxSynchronize());
    HEARD(late.journal, "wait_begin wait_complete");
}
