// What hooked calls cost, on a driver that does nothing. It runs with the shim preloaded.
#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "measure.hpp"

extern "C" {
decltype(cuLaunchKernel) directLaunchKernel;
decltype(cuMemcpyDtoDAsync) directMemcpyDtoDAsync;
decltype(cuStreamSynchronize) directStreamSynchronize;
decltype(cuMemAlloc) directMemAlloc;
decltype(cuMemFree) directMemFree;
}

// A step of a model: 300 launches of 40 kernels, each launch with a shape of its own.
constexpr int KERNELS = 40, STEP = 300;
static char names[KERNELS][64];
static struct {
    CUfunction kernel;
    unsigned grid, block;
} step[STEP];
static const CUstream STREAM = reinterpret_cast<CUstream>(0x5610'2030'4050);

static void make_step() {
    for (int i = 0; i < KERNELS; i++) snprintf(names[i], sizeof names[i], "_Z8kernel%02dPfi", i);
    for (auto &launch : step) {
        launch = {reinterpret_cast<CUfunction>(names[rand() % KERNELS]), 1u + rand() % 4096, 32u << rand() % 5};
    }
}

template <auto launch, bool on_default_stream = false>
static void launches(int count, int = 0) {
    static thread_local int next;
    int at = next;
    for (int i = 0; i < count; i++, at = at + 1 == STEP ? 0 : at + 1) {
        launch(step[at].kernel, step[at].grid, 1, 1, step[at].block, 1, 1, 0, on_default_stream ? nullptr : STREAM,
               nullptr, nullptr);
    }
    next = at;
}

template <auto copy>
static void copies(int count, int) {
    for (int i = 0; i < count; i++) copy(1 << 20, 2 << 20, 4096, STREAM);
}

template <auto wait>
static void waits(int count, int) {
    for (int i = 0; i < count; i++) wait(STREAM);
}

// A stack about as deep as a framework's.
template <auto allocate, auto free, int depth = 20>
[[gnu::noinline]] static void allocations(int count, int) {
    if constexpr (depth > 0) {
        allocations<allocate, free, depth - 1>(count, 0);
        asm volatile("");
    } else {
        CUdeviceptr address;
        for (int i = 0; i < count; i++) allocate(&address, 4096), free(address);
    }
}

static void calls() {
    take_turns({{"floor", floor_of},
                {"direct launch", launches<directLaunchKernel>},
                {"launch", launches<cuLaunchKernel>},
                {"default launch", launches<cuLaunchKernel, true>},
                {"direct copy", copies<directMemcpyDtoDAsync>},
                {"copy", copies<cuMemcpyDtoDAsync>},
                {"direct wait", waits<directStreamSynchronize>},
                {"wait", waits<cuStreamSynchronize>}},
               1, 40000, 21);
}

static void launches_alone() {
    take_turns({{"floor", floor_of}, {"direct launch", launches<directLaunchKernel>}, {"launch", launches<cuLaunchKernel>}},
               1, 20000, 21);
}

static void after_a_session(const char *folder) {
    GputapRecordingOptions options = {sizeof options, folder, nullptr, GPUTAP_SOURCES_AUTO, 0};
    MUST(gputapStartRecording(&options));
    launches<cuLaunchKernel>(1000);
    MUST(gputapStopRecording());
    calls();
}

static void with_a_listener() {
    GputapTraceListener listener = {};
    listener.struct_size = sizeof listener;
    listener.launch_submit = [](void *, const GputapLaunch *) {};
    GputapHandle handle;
    MUST(gputapRegisterTraceListener(&listener, &handle));
    launches_alone();
}

static void memory() {
    take_turns({{"floor", floor_of},
                {"direct pair", allocations<directMemAlloc, directMemFree>},
                {"pair", allocations<cuMemAlloc, cuMemFree>}},
               1, 2000, 21);
}

// Launches at a steady rate for some seconds, in runs of `together`, and times each.
static std::vector<uint32_t> at_rate(double per_second, double seconds, int together) {
    std::vector<uint32_t> took(size_t(per_second * seconds / together), 1);
    double start = nanos(CLOCK_MONOTONIC);
    for (size_t i = 0; i < took.size(); i++) {
        while (nanos(CLOCK_MONOTONIC) - start < 1e9 * i * together / per_second) continue;
        uint64_t begin = cycles();
        launches<cuLaunchKernel>(together);
        took[i] = uint32_t(cycles() - begin);
    }
    return took;
}

static void tail() {
    launches<cuLaunchKernel>(STEP);
    double start = nanos(CLOCK_MONOTONIC);
    uint64_t first = cycles();
    std::vector<uint32_t> took = at_rate(2e6, 2, 1);
    double ns_per_cycle = (nanos(CLOCK_MONOTONIC) - start) / (cycles() - first);
    std::sort(took.begin(), took.end());
    for (auto [name, share] : {std::pair{"median", 0.5}, {"p999", 0.999}, {"p9999", 0.9999}}) {
        printf("{\"%s\": %f}\n", name, took[size_t(share * took.size())] * ns_per_cycle);
    }
    printf("{\"dropped\": %lu}\n", dropped());
}

static double resident_bytes() {
    double pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    MUST(!file || fscanf(file, "%*f %lf", &pages) != 1 || fclose(file));
    return pages * getpagesize();
}

static void sustained(double per_second) {
    constexpr double SECONDS = 4;
    launches<cuLaunchKernel>(STEP);
    double others = nanos(CLOCK_PROCESS_CPUTIME_ID) - nanos(CLOCK_THREAD_CPUTIME_ID), start = nanos(CLOCK_MONOTONIC);
    at_rate(per_second, SECONDS, 100);
    double rate = per_second * SECONDS / (nanos(CLOCK_MONOTONIC) - start) * 1e9;
    gputapFlush();
    others = nanos(CLOCK_PROCESS_CPUTIME_ID) - nanos(CLOCK_THREAD_CPUTIME_ID) - others;
    printf("{\"rate\": %f, \"launches\": %f, \"writer\": %f, \"resident\": %f, \"dropped\": %lu}\n", rate,
           per_second * SECONDS, others / (per_second * SECONDS), resident_bytes(), dropped());
}

static void bursts() {
    for (int i = 0; i < 20; i++, usleep(100000)) launches<cuLaunchKernel>(100000);
    printf("{\"dropped\": %lu}\n", dropped());
}

static void first_launch() {
    double start = nanos(CLOCK_MONOTONIC);
    launches<cuLaunchKernel>(1);
    printf("{\"first\": %f}\n", nanos(CLOCK_MONOTONIC) - start);
}

int main(int, char **argv) {
    std::string mode = argv[1];
    make_step();
    if (mode == "calls") calls();
    else if (mode == "launches") launches_alone();
    else if (mode == "stopped") after_a_session(argv[2]);
    else if (mode == "listener") with_a_listener();
    else if (mode == "memory") memory();
    else if (mode == "tail") tail();
    else if (mode == "sustained") sustained(atof(argv[2]));
    else if (mode == "bursts") bursts();
    else if (mode == "first") first_launch();
    else return 2;
}
