// A toy runtime for a device of its own, which reports what it does into a trace. It needs no CUDA.
//
//   c++ -std=c++17 runtime.cpp $(pkg-config --cflags --libs gputap) -o runtime && ./runtime && gputap report toy-trace

#include <chrono>
#include <gputap.hpp>
#include <iostream>
#include <thread>

constexpr int kDevice = 0;
constexpr GputapStream kStream = 1;

// On Linux this is CLOCK_MONOTONIC, which is gputap's clock.
static uint64_t Now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

template <class Event> static Event OnStream() {
    auto event = gputap::Make<Event>();
    event.device = kDevice;
    event.stream = kStream;
    return event;
}

static GputapMemoryRecord Allocate(uint64_t address, int64_t size) {
    auto buffer = OnStream<GputapMemoryRecord>();
    buffer.address = address;
    buffer.size = size;
    gputap::ReportAllocation(buffer);
    return buffer;
}

static void Upload(const GputapMemoryRecord &buffer) {
    auto copy = OnStream<GputapMemcpy>();
    copy.direction = GPUTAP_MEMCPY_H2D;
    copy.destination = buffer.address;
    copy.size = buffer.size;
    gputap::BlockingCall call(copy);
    // The copy itself goes here.
}

static void RunAndWait(const char *kernel) {
    auto launch = OnStream<GputapLaunch>();
    launch.kernel_name = kernel;
    auto work = OnStream<GputapDeviceWork>();
    work.kernel_name = kernel;
    gputap::Report(launch, &work.correlation_id);

    work.begin_ns = Now();
    {
        gputap::BlockingCall call(OnStream<GputapWait>());
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    // A real device would give these two times, whenever it has them.
    work.end_ns = Now();
    gputap::Report(work);
}

int main() {
    gputap::Recording recording("toy-trace", GPUTAP_SOURCES_REPORTED);
    if (!recording.status().ok()) std::cerr << recording.status().message() << "\n";

    GputapMemoryRecord batch = Allocate(0x10000, 4096);
    for (int step = 0; step < 3; step++) {
        gputap::ScopedRange range("step", GPUTAP_RANGE_STEP);
        Upload(batch);
        RunAndWait("matmul");
        RunAndWait("softmax");
    }
    gputap::ReportFree(batch);
}
