// A plugin that records an unmodified program's allocations and frees, and prints them in order at exit.
//
//   c++ -std=c++17 -shared -fPIC memory_recorder.cpp $(pkg-config --cflags --libs gputap) -o memory_recorder.so
//   gputap run --plugin memory_recorder.so -- ./program

#include <cinttypes>
#include <cstdio>
#include <gputap.hpp>

namespace {

class MemoryLog {
  public:
    MemoryLog() {
        gputap::Status on = recorder_.SetEnabled(true);
        if (!on.ok()) std::fprintf(stderr, "%s\n", on.message().c_str());
    }

    // A program that runs for long would drain the queue as it goes, say after each step.
    ~MemoryLog() {
        while (std::optional<GputapMemoryRecord> record = recorder_.Pop()) {
            std::printf("device %d: %+" PRId64 " bytes at %#" PRIx64 ", %" PRIu64 " allocated, %" PRIu64 " reserved\n",
                        record->device, record->size, record->address, record->total_allocated, record->total_reserved);
        }
        std::printf("%" PRIu64 " records dropped\n", recorder_.Dropped());
    }

  private:
    gputap::DeviceMemoryRecorder recorder_{/*capacity=*/100000};
} memory_log;

} // namespace
