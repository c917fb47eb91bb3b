// What a launch costs its thread and its process on a driver that keeps device times.
#include <cuda.h>

#include "measure.hpp"

static const char PTX[] = ".version 7.8\n.target sm_80\n.address_size 64\n.visible .entry idle() { ret; }\n";

int main() {
    constexpr int LAUNCHES = 2000;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUstream stream;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&module, PTX) || cuModuleGetFunction(&kernel, module, "idle"));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int turn = 0; turn < 21; turn++) {
        double process = nanos(CLOCK_PROCESS_CPUTIME_ID), thread = nanos(CLOCK_THREAD_CPUTIME_ID);
        for (int i = 0; i < LAUNCHES; i++) MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
        thread = nanos(CLOCK_THREAD_CPUTIME_ID) - thread;
        MUST(cuStreamSynchronize(stream) || gputapFlush());
        process = nanos(CLOCK_PROCESS_CPUTIME_ID) - process;
        printf("{\"thread\": %f, \"process\": %f}\n", thread / LAUNCHES, process / LAUNCHES);
    }
}
