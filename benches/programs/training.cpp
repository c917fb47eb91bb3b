// Writes a trace shaped like a training run's, through the C ABI: training FOLDER EVENTS WITH_DEVICE_TIMES
#include <algorithm>
#include <string>

#include "measure.hpp"

constexpr int KERNELS = 40, LAYERS = 10, LAUNCHES_PER_LAYER = 30;

static std::string kernels[KERNELS], layers[LAYERS];
static std::vector<GputapDeviceWork> finished;
static uint64_t busy_until;

// The device takes about as long over a launch as the host does, so it is now behind and now idle.
static void launch(int index) {
    GputapLaunch launch = {};
    launch.struct_size = sizeof launch;
    launch.stream = 7 + index % 50 / 49;
    launch.kernel_name = kernels[index * 7 % KERNELS].c_str();
    launch.block_dims[0] = 1 + index * 37 % 4096;
    launch.thread_dims[0] = 32 << index % 5;
    launch.end_ns = nanos(CLOCK_MONOTONIC);
    launch.begin_ns = launch.end_ns - 40 - rand() % 20;
    uint64_t id;
    MUST(gputapReportLaunch(&launch, &id));
    uint64_t begin = std::max(busy_until, launch.end_ns + 100);
    busy_until = begin + 20 + rand() % 200;
    finished.push_back({sizeof finished[0], id, begin, busy_until, launch.stream, 0, GPUTAP_WORK_KERNEL,
                        launch.kernel_name, 0, 0, 0});
}

static void layer(int index) {
    GputapMemoryRecord block = {sizeof block, uint64_t(index + 1) << 24, 1 << 20, 0, 0, 0, 7, 0, GPUTAP_MEMORY_BLOCK};
    MUST(gputapPushRange(layers[index].c_str(), GPUTAP_RANGE_USER));
    MUST(gputapPushRange("linear", GPUTAP_RANGE_OPERATOR));
    MUST(gputapReportAllocation(&block));
    for (int i = 0; i < LAUNCHES_PER_LAYER; i++) launch(index * LAUNCHES_PER_LAYER + i);
    MUST(gputapReportFree(&block));
    MUST(gputapPopRange());
    MUST(gputapPopRange());
}

static void step(bool timed) {
    MUST(gputapPushRange("step", GPUTAP_RANGE_STEP));
    for (int pass = 0; pass < 10; pass++) {
        for (int i = 0; i < LAYERS; i++) layer(i);
    }
    GputapWait wait = {};
    wait.struct_size = sizeof wait;
    uint64_t id;
    MUST(gputapReportWaitBegin(&wait, &id));
    while (nanos(CLOCK_MONOTONIC) < busy_until) continue;
    MUST(gputapReportComplete(id, 0));
    MUST(gputapPopRange());
    if (timed) {
        for (const GputapDeviceWork &work : finished) MUST(gputapReportDeviceWork(&work));
    }
    finished.clear();
}

int main(int, char **argv) {
    for (int i = 0; i < KERNELS; i++) kernels[i] = "_Z8kernel" + std::to_string(10 + i) + "Pfi";
    for (int i = 0; i < LAYERS; i++) layers[i] = "layer " + std::to_string(i);
    GputapRecordingOptions options = {sizeof options, argv[1], nullptr, GPUTAP_SOURCES_REPORTED, 0};
    MUST(gputapStartRecording(&options));
    GputapCounters counters = {sizeof counters, 0, 0};
    while (counters.written < strtoull(argv[2], nullptr, 10)) {
        for (int i = 0; i < 5; i++) step(atoi(argv[3]));
        MUST(gputapFlush());
        MUST(gputapGetCounters(&counters));
    }
    MUST(counters.dropped);
    MUST(gputapStopRecording());
    printf("{\"events\": %lu}\n", counters.written);
}
