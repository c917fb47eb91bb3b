// What one span costs its thread: the floor, gputap's C ABI, Tracy, and a queue under a mutex.
#include <deque>
#include <mutex>

#include "measure.hpp"
#include "tracy/Tracy.hpp"
#include "tracy/TracyC.h"

static void gputap(int count, int) {
    for (int i = 0; i < count; i++) {
        gputapPushRange("forward", GPUTAP_RANGE_USER);
        gputapPopRange();
    }
}

static void tracy_c(int count, int) {
    for (int i = 0; i < count; i++) {
        TracyCZoneN(zone, "forward", 1);
        TracyCZoneEnd(zone);
    }
}

// Like gputap's call, this one takes a name that need not be a constant.
static void tracy_named(int count, int) {
    for (int i = 0; i < count; i++) {
        TracyCZoneEnd(___tracy_emit_zone_begin_alloc(___tracy_alloc_srcloc_name(0, "", 0, "", 0, "forward", 7, 0), 1));
    }
}

static void tracy_inline(int count, int) {
    for (int i = 0; i < count; i++) {
        ZoneScopedN("forward");
    }
}

struct Span {
    uint64_t begin, end, rest[6];
};
static std::mutex mutex;
static std::deque<Span> queue;

static void mutex_and_queue(int count, int) {
    for (int i = 0; i < count; i++) {
        Span span = {uint64_t(nanos(CLOCK_MONOTONIC)), uint64_t(nanos(CLOCK_MONOTONIC)), {}};
        std::lock_guard<std::mutex> held(mutex);
        queue.push_back(span);
    }
}

static void drain_queue() {
    for (;; usleep(1000)) {
        std::deque<Span> taken;
        std::lock_guard<std::mutex> held(mutex);
        taken.swap(queue);
    }
}

int main(int, char **argv) {
    GputapRecordingOptions options = {sizeof options, argv[1], nullptr, GPUTAP_SOURCES_REPORTED, 0};
    MUST(gputapStartRecording(&options));
    std::thread(drain_queue).detach();
    while (!TracyIsConnected) usleep(1000);
    take_turns({{"floor", floor_of},
                {"gputap", gputap},
                {"tracy", tracy_c},
                {"tracy_named", tracy_named},
                {"tracy_inline", tracy_inline},
                {"mutex", mutex_and_queue}},
               atoi(argv[2]), 40000, 31);
    MUST(gputapStopRecording());
    fflush(stdout);
    _exit(0);
}
