// A host with nothing preloaded profiles its own CUDA work, so the calls and device times come from CUPTI.
// It writes the data to "run_metadata.pb" and "xspace.pb" in the folder that it is given, or else the current one.

#include <unistd.h>

#include "driver.h"

static void save(GputapHandle session, GputapDataFormat format, const char *path) {
    const void *data;
    size_t size;
    OK(gputapCollectProfilerData(session, format, &data, &size));
    const char *words[] = {"cuLaunchKernel", "gemm(float*, int)", "/device:GPU:0", "MemcpyH2D", "my step", "simulated"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) CHECK(memmem(data, size, words[i], strlen(words[i])));
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, size, 1, file) == 1 && !fclose(file));
    OK(gputapDestroyProfilers(session));
}

int main(int argc, char **argv) {
    if (argc > 1) OK(chdir(argv[1]));
    struct gpu gpu = open_gpu(0);
    GputapHandle sessions[2];
    for (int i = 0; i < 2; i++) {
        OK(gputapCreateProfilers(NEW(GputapProfilerContext, .device_times = 1), &sessions[i]));
        OK(gputapStartProfilers(sessions[i]));
    }

    static char host[1000];
    CUdeviceptr data, scratch;
    OK(cuMemAlloc_v2(&data, 1 << 20));
    for (int step = 0; step < 3; step++) {
        OK(gputapPushRange("my step", GPUTAP_RANGE_STEP));
        OK(cuMemAlloc_v2(&scratch, 4096 << step));
        OK(cuMemcpyHtoD_v2(data, host, sizeof host));
        OK(cuMemsetD32Async(scratch, 0, 16, gpu.stream));
        for (int i = 0; i < 2; i++) OK(launch_gemm(&gpu, data, i));
        OK(cuStreamSynchronize(gpu.stream));
        OK(cuMemFree_v2(scratch));
        OK(gputapPopRange());
    }

    save(sessions[0], GPUTAP_FORMAT_RUN_METADATA, "run_metadata.pb");
    save(sessions[1], GPUTAP_FORMAT_XSPACE, "xspace.pb");
}
