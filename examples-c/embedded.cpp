// A runtime with gputap added as docs/embedding.md says: operators, a caching allocator and a profiler of its own.
//
//   c++ -std=c++17 embedded.cpp $(pkg-config --cflags gputap) -ldl -o embedded && gputap run -o trace -- ./embedded

#define GPUTAP_DLOPEN
#include <gputap.hpp>

#include <iostream>

constexpr int kDevice = 0;
constexpr uint64_t kSegment = 0x100000;

static void ReserveSegment() {
    auto segment = gputap::Make<GputapMemoryRecord>();
    segment.kind = GPUTAP_MEMORY_SEGMENT;
    segment.device = kDevice;
    segment.address = kSegment;
    segment.size = 1 << 20;
    gputap::ReportAllocation(segment);
}

static GputapMemoryRecord Allocate(uint64_t address, int64_t size) {
    auto block = gputap::Make<GputapMemoryRecord>();
    block.kind = GPUTAP_MEMORY_BLOCK;
    block.device = kDevice;
    block.address = address;
    block.size = size;
    gputap::ReportAllocation(block);
    return block;
}

static void RunOperator(const char *name, int64_t scratch_bytes) {
    gputap::ScopedRange range(name, GPUTAP_RANGE_OPERATOR);
    GputapMemoryRecord scratch = Allocate(kSegment, scratch_bytes);
    // The operator's launches go here.
    gputap::ReportFree(scratch);
}

static void Step() {
    gputap::ScopedRange range("step", GPUTAP_RANGE_STEP);
    RunOperator("matmul", 4096);
    RunOperator("softmax", 1024);
}

static void Warn(const gputap::Status &status) {
    if (!status.ok()) std::cerr << status.message() << "\n";
}

static std::string ProfileOneStep() {
    auto context = gputap::Make<GputapProfilerContext>();
    context.sources = GPUTAP_SOURCES_REPORTED;
    gputap::ProfilerSession session = gputap::CreateProfilers(context);
    Warn(session.Start());
    Step();
    std::string xspace;
    Warn(session.CollectData(GPUTAP_FORMAT_XSPACE, &xspace));
    return xspace;
}

int main() {
    gputap::Status loaded = gputap::Load();
    ReserveSegment();
    Step();
    if (loaded.ok()) std::cout << "a profile of " << ProfileOneStep().size() << " bytes\n";
}
