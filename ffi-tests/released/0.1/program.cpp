// The same through the C++ header, with each of its classes.
#include <gputap.hpp>

#include <cstdlib>
#include <iostream>

static void must(const gputap::Status &status) {
    if (!status.ok()) std::cerr << status.code() << ": " << status.message() << "\n", std::exit(1);
}

struct Listener : gputap::TraceListener {
    void LaunchSubmit(const GputapLaunch &launch) override { std::cout << "launch " << launch.kernel_name << "\n"; }
    void SynchronousMemcpyH2DBegin(const GputapMemcpy &) override { std::cout << "upload begins\n"; }
    void SynchronousMemcpyH2DComplete(const GputapMemcpy &copy) override { std::cout << "gave " << copy.status << "\n"; }
    void SynchronousMemcpyD2HBegin(const GputapMemcpy &) override { std::cout << "download begins\n"; }
    void SynchronousMemcpyD2HComplete(const GputapMemcpy &) override { std::cout << "download ends\n"; }
    void BlockHostUntilDoneBegin(const GputapWait &) override { std::cout << "wait begins\n"; }
    void BlockHostUntilDoneComplete(const GputapWait &) override { std::cout << "wait ends\n"; }
    void MemcpySubmit(const GputapMemcpy &copy) override { std::cout << "copy " << copy.size << "\n"; }
    void MemsetSubmit(const GputapMemset &) override { throw std::runtime_error("no fills"); }
    void GraphLaunchSubmit(const GputapGraphLaunch &) override { std::cout << "graph\n"; }
    void MemoryRecord(const GputapMemoryRecord &record) override { std::cout << "memory " << record.size << "\n"; }
    void DeviceWorkComplete(const GputapDeviceWork &work) override { std::cout << "ran " << work.kernel_name << "\n"; }
    void ExceptionCaught(const char *what) noexcept override { std::cout << "caught " << what << "\n"; }
};

struct Profiler : gputap::ProfilerInterface {
    gputap::Status Start() override { return std::cout << "start\n", gputap::Status(); }
    gputap::Status Stop() override { return std::cout << "stop\n", gputap::Status(); }
    gputap::Status CollectData(GputapDataFormat, std::string *) override { return std::cout << "collect\n", gputap::Status(); }
};

static void report_a_step() {
    gputap::ScopedRange step(std::string("step"), GPUTAP_RANGE_STEP), forward("forward");
    auto launch = gputap::Make<GputapLaunch>();
    auto work = gputap::Make<GputapDeviceWork>();
    auto copy = gputap::Make<GputapMemcpy>();
    auto block = gputap::Make<GputapMemoryRecord>();
    launch.kernel_name = work.kernel_name = "gemm";
    work.begin_ns = work.end_ns = 1000;
    copy.size = block.size = 64;
    copy.direction = GPUTAP_MEMCPY_H2D;
    must(gputap::ReportAllocation(block));
    must(gputap::ReportOutOfMemory(block));
    must(gputap::Report(launch, &work.correlation_id));
    must(gputap::Report(work));
    must(gputap::Report(copy));
    must(gputap::Report(gputap::Make<GputapMemset>()));
    gputap::BlockingCall(copy).set_result(5);
    gputap::BlockingCall wait(gputap::Make<GputapWait>());
    must(wait.status());
    std::cout << "has an id " << (wait.correlation_id() >= GPUTAP_FIRST_CORRELATION_ID) << "\n";
    must(gputap::ReportFree(block));
}

int main() {
    must(gputap::Load());
    gputap::Handle listening = gputap::RegisterTraceListener(std::make_shared<Listener>(), {true, GPUTAP_SOURCES_REPORTED});
    gputap::Handle making = gputap::RegisterProfilerFactory([](auto &) { return std::make_unique<Profiler>(); }, "ours");
    gputap::DeviceMemoryRecorder recorder(8, GPUTAP_SOURCES_REPORTED);
    gputap::Recording recording("trace", GPUTAP_SOURCES_REPORTED);
    auto context = gputap::Make<GputapProfilerContext>();
    context.sources = GPUTAP_SOURCES_REPORTED;
    gputap::ProfilerSession session = gputap::CreateProfilers(context);
    for (auto &status : {listening.status(), making.status(), recorder.SetEnabled(true), session.Start()}) must(status);

    report_a_step();

    std::string data;
    for (auto &status : {session.Stop(), session.CollectData(GPUTAP_FORMAT_RUN_METADATA, &data)}) must(status);
    for (auto &status : {recording.status(), recording.Flush(), recording.Stop()}) must(status);
    while (auto record = recorder.Pop()) std::cout << "queued " << record->size << "\n";
    listening.Reset();
    std::cout << !data.empty() << recorder.IsEmpty() << recorder.Dropped() << listening.get() << "\n";
}
