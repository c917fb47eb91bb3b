/* Passes a secret wherever data can go, with a listener looking at the arguments, and leaves its ring behind. */
#include "hazard.h"

static char secret[64];
static long seen_secrets;

static void on_launch(void *unused, const GputapLaunch *seen) {
    (void)unused, seen_secrets += seen->arg_count && !memcmp(seen->args[0], secret, 8);
}

static void use_the_secret(CUstream stream, CUdeviceptr memory) {
    void *arguments[] = {secret, secret + 8, secret + 16};
    size_t size = 12;
    void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, secret, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = stream};
    unsigned pattern;
    memcpy(&pattern, secret, sizeof pattern);
    OK(cuLaunchKernel(gemm, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    OK(cuLaunchKernel(gemm, 1, 1, 1, 1, 1, 1, 0, stream, NULL, packed));
    OK(cuLaunchKernelEx(&config, gemm, arguments, NULL));
    OK(cuMemcpyHtoDAsync(memory, secret, sizeof secret, stream));
    OK(cuMemsetD32Async(memory + 64, pattern, 16, stream));
    launched += 3;
}

/* Usage: secrets FILE, which holds the secret. */
int main(int argc, char **argv) {
    CUdeviceptr memory;
    CUgraph graph;
    CUgraphExec exec;
    char back[sizeof secret];
    EXPECT(sizeof secret, read(open(argv[argc - 1], O_RDONLY), secret, sizeof secret));
    start_cuda();
    CUstream stream = new_stream(0);
    OK(gputapRegisterTraceListener(SIZED(GputapTraceListener, .launch_submit = on_launch), NULL));
    OK(cuMemAlloc(&memory, 256) || cuMemcpyHtoD(memory, secret, sizeof secret));
    use_the_secret(stream, memory);
    OK(cuMemcpyDtoH(back, memory, sizeof back) || memcmp(back, secret, sizeof back));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    use_the_secret(stream, memory);
    OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&exec, graph, 0) || cuGraphLaunch(exec, stream));
    OK(gputapReportLaunch(SIZED(GputapLaunch, .kernel_name = "a_name_that_is_kept", .arg_count = 1,
                                .args = (const void *[]){secret}, .arg_sizes = (size_t[]){sizeof secret}), NULL));
    launched++;
    EXPECT(4, seen_secrets);
    OK(cuCtxSynchronize() || gputapFlush());
    finish(), fflush(stdout);
    _exit(OWN_STATUS);
}
