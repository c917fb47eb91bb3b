// gputap.hpp: every method reaches the right slot, handles clean up, and no exception reaches the library.

#include <gputap.hpp>
#include <stdexcept>

#include "check.h"

using namespace gputap;

static char journal[JOURNAL_BYTES];

#define NOTES(Method, Event) \
    void Method(const Event &) override { note(journal, #Method); }

struct Listener : TraceListener {
    ~Listener() override { note(journal, "~Listener"); }
    NOTES(LaunchSubmit, GputapLaunch)
    NOTES(SynchronousMemcpyH2DBegin, GputapMemcpy)
    NOTES(SynchronousMemcpyH2DComplete, GputapMemcpy)
    NOTES(SynchronousMemcpyD2HBegin, GputapMemcpy)
    NOTES(SynchronousMemcpyD2HComplete, GputapMemcpy)
    NOTES(BlockHostUntilDoneBegin, GputapWait)
    NOTES(MemcpySubmit, GputapMemcpy)
    NOTES(MemsetSubmit, GputapMemset)
    NOTES(MemoryRecord, GputapMemoryRecord)
    NOTES(DeviceWorkComplete, GputapDeviceWork)
    void BlockHostUntilDoneComplete(const GputapWait &wait) override {
        note(journal, std::to_string(wait.status).c_str());
    }
};

static const ListenerOptions kReported{false, GPUTAP_SOURCES_REPORTED}, kTimed{true, GPUTAP_SOURCES_REPORTED};

static void Launch() {
    auto launch = Make<GputapLaunch>();
    launch.kernel_name = "k";
    CHECK(Report(launch).ok());
}

static void FinishAFill() {
    auto work = Make<GputapDeviceWork>();
    work.kind = GPUTAP_WORK_MEMSET;
    work.begin_ns = work.end_ns = 1;
    CHECK(Report(work).ok());
}

static GputapMemcpy Copy(GputapMemcpyDirection direction) {
    auto copy = Make<GputapMemcpy>();
    copy.direction = direction;
    return copy;
}

static void WithoutTheLibraryEveryCallFailsHarmlessly() {
#ifdef GPUTAP_DLOPEN
    CONTAINS(Load("libnothing.so").message().c_str(), "libnothing.so");
    CONTAINS(Load("libm.so.6").message().c_str(), "gputapLastError");
    EQUAL(RegisterTraceListener(std::make_unique<Listener>()).status().code(), GPUTAP_ERROR_UNSUPPORTED);
    HEARD(journal, "~Listener");
    EQUAL(CreateProfilers().Start().code(), GPUTAP_ERROR_UNSUPPORTED);
    CHECK(!DeviceMemoryRecorder().Pop());
    ScopedRange range("nothing");
    BlockingCall call(Make<GputapWait>());
    CHECK(!call.status().ok() && !Recording("nowhere").status().ok());
#endif
}

static void EachEventReachesItsMethod() {
    Handle handle = RegisterTraceListener(std::make_unique<Listener>(), kReported);
    CHECK(handle.status().ok());
    Launch();
    CHECK(Report(Copy(GPUTAP_MEMCPY_D2D)).ok() && Report(Make<GputapMemset>()).ok());
    HEARD(journal, "LaunchSubmit MemcpySubmit MemsetSubmit");
    {
        BlockingCall call(Copy(GPUTAP_MEMCPY_H2D));
    }
    HEARD(journal, "SynchronousMemcpyH2DBegin SynchronousMemcpyH2DComplete");
    {
        BlockingCall call(Copy(GPUTAP_MEMCPY_D2H));
    }
    HEARD(journal, "SynchronousMemcpyD2HBegin SynchronousMemcpyD2HComplete");
    BlockingCall(Make<GputapWait>()).set_result(719);
    HEARD(journal, "BlockHostUntilDoneBegin 719");
    CHECK(ReportFree(Make<GputapMemoryRecord>()).ok());
    FinishAFill();
    HEARD(journal, "MemoryRecord");

    Handle moved = std::move(handle);
    handle.Reset();
    HEARD(journal, "");
    moved = RegisterTraceListener(std::make_unique<Listener>(), kTimed);
    FinishAFill();
    HEARD(journal, "~Listener DeviceWorkComplete");
}

static void AListenerThatThrowsStaysRegistered() {
    struct Thrower : TraceListener {
        void LaunchSubmit(const GputapLaunch &) override { throw std::runtime_error("oops"); }
        void ExceptionCaught(const char *what) noexcept override { note(journal, what); }
    } thrower;
    Handle handle = RegisterTraceListener(&thrower, kReported);
    Launch();
    Launch();
    handle.Reset();
    Launch();
    HEARD(journal, "oops oops");
    EQUAL(RegisterTraceListener(nullptr).status().code(), GPUTAP_ERROR_INVALID_ARGUMENT);
}

struct Profiler : ProfilerInterface {
    explicit Profiler(std::function<Status()> start) : start_(start) {}
    ~Profiler() override { note(journal, "~Profiler"); }
    Status Start() override { return start_(); }
    Status Stop() override { return note(journal, "Stop"), Status(); }
    Status CollectData(GputapDataFormat, std::string *data) override { return *data = "\xa2\x06\x02ok", Status(); }
    std::function<Status()> start_;
};

static Handle AddFactory(const char *name, std::function<Status()> start) {
    return RegisterProfilerFactory([start](auto &) { return std::make_unique<Profiler>(start); }, name);
}

static void FailuresAndExceptionsOfProfilersBecomeMessages() {
    Handle factories[] = {
        AddFactory("good", [] { return Status(); }),
        AddFactory("fails", [] { return Status(GPUTAP_ERROR_PROFILER, "no counters"); }),
        AddFactory("throws", []() -> Status { throw 7; }),
        RegisterProfilerFactory([](auto &) { return nullptr; }),
        RegisterProfilerFactory([](auto &) -> std::unique_ptr<Profiler> { throw std::range_error("no room"); }, "new"),
    };
    auto context = Make<GputapProfilerContext>();
    context.sources = GPUTAP_SOURCES_REPORTED;
    ProfilerSession session = CreateProfilers(context);
    TEXT(session.Start().message().c_str(),
         "gputapStartProfilers: profiler \"fails\" failed to start: no counters; "
         "profiler \"throws\" failed to start: an exception that is no std::exception; "
         "profiler \"new\" failed to start: no room");
    {
        ScopedRange range(std::string("my range"));
    }
    EQUAL(GPUTAP_CALL(gputapPopRange)().code(), GPUTAP_ERROR_INVALID_STATE);
    std::string data;
    CHECK(session.Stop().ok() && session.CollectData(GPUTAP_FORMAT_RUN_METADATA, &data).ok());
    CHECK(data.find("my range") != data.npos && data.substr(data.size() - 2) == "ok");
    session.Reset();
    HEARD(journal, "Stop ~Profiler ~Profiler ~Profiler");
}

static void TheMemoryRecorderIsAQueue() {
    DeviceMemoryRecorder recorder(1, GPUTAP_SOURCES_REPORTED);
    CHECK(recorder.SetEnabled(true).ok() && recorder.IsEmpty() && !recorder.Pop());
    auto buffer = Make<GputapMemoryRecord>();
    buffer.size = 64;
    CHECK(ReportAllocation(buffer).ok() && ReportFree(buffer).ok());
    CHECK(!recorder.IsEmpty() && recorder.Dropped() == 1 && recorder.Pop()->total_allocated == 64);
}

static void ARecordingLastsForItsScope() {
    {
        Recording recording("trace", GPUTAP_SOURCES_REPORTED);
        EQUAL(Recording("other", GPUTAP_SOURCES_REPORTED).status().code(), GPUTAP_ERROR_INVALID_STATE);
        CHECK(recording.Flush().ok() && recording.Stop().ok());
        Recording next("trace", GPUTAP_SOURCES_REPORTED);
        CHECK(next.status().ok());
    }
    EQUAL(GPUTAP_CALL(gputapStopRecording)().code(), GPUTAP_ERROR_INVALID_STATE);
}

int main() {
    WithoutTheLibraryEveryCallFailsHarmlessly();
    CHECK(Load().ok());
    EachEventReachesItsMethod();
    HEARD(journal, "~Listener");
    AListenerThatThrowsStaysRegistered();
    FailuresAndExceptionsOfProfilersBecomeMessages();
    TheMemoryRecorderIsAQueue();
    ARecordingLastsForItsScope();
}
