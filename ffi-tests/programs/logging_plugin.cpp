// A plugin that writes all that its TraceListener and its DeviceMemoryRecorder receive to $PLUGIN_LOG/PID.jsonl,
// for outside/test_plugins.py to compare with the simulator's own log.

#include <unistd.h>

#include <fstream>
#include <gputap.hpp>
#include <iomanip>
#include <mutex>
#include <sstream>

namespace {

class Line {
  public:
    explicit Line(const char *slot) { text_ << "{\"slot\": " << std::quoted(slot); }

    template <class Call> Line(const char *slot, const Call &call) : Line(slot) {
        Add("function", std::quoted(call.api)).Add("status", call.status).Add("id", call.correlation_id);
        Add("stream", call.stream).Add("device", call.device);
    }

    template <class Value> Line &Add(const char *key, const Value &value) {
        text_ << ", \"" << key << "\": " << value;
        return *this;
    }

    template <class Item> Line &List(const char *key, size_t count, Item item) {
        Add(key, '[');
        for (size_t i = 0; i < count; i++) text_ << (i ? ", " : "") << item(i);
        text_ << ']';
        return *this;
    }

    std::string Text() const { return text_.str() + "}\n"; }

  private:
    std::ostringstream text_;
};

std::string Hex(const void *bytes, size_t size) {
    std::ostringstream text;
    text << std::hex << std::setfill('0');
    for (size_t i = 0; i < size; i++) text << std::setw(2) << +static_cast<const unsigned char *>(bytes)[i];
    return '"' + text.str() + '"';
}

class Logger : gputap::TraceListener {
  public:
    Logger() {
        recorder_.SetEnabled(true);
        registration_ = gputap::RegisterTraceListener(this, {/*device_times=*/true});
    }

    ~Logger() override {
        registration_.Reset();
        while (auto record = recorder_.Pop()) Memory("recorder", *record);
        Write(Line("end").Add("dropped", recorder_.Dropped()));
    }

  private:
    void LaunchSubmit(const GputapLaunch &launch) override {
        Write(Line("launch", launch)
                  .Add("kernel", std::quoted(launch.kernel_name))
                  .Add("handle", launch.kernel)
                  .Add("shared", launch.shared_memory_bytes)
                  .List("grid", 3, [&](size_t i) { return launch.block_dims[i]; })
                  .List("block", 3, [&](size_t i) { return launch.thread_dims[i]; })
                  .List("arg_sizes", launch.arg_count, [&](size_t i) { return launch.arg_sizes[i]; })
                  .List("args", launch.arg_count, [&](size_t i) { return Hex(launch.args[i], launch.arg_sizes[i]); }));
    }
    void GraphLaunchSubmit(const GputapGraphLaunch &launch) override {
        Write(Line("graph_launch", launch).Add("graph", launch.graph));
    }
    void SynchronousMemcpyH2DBegin(const GputapMemcpy &copy) override { Copy("h2d_begin", copy); }
    void SynchronousMemcpyH2DComplete(const GputapMemcpy &copy) override { Copy("h2d_complete", copy); }
    void SynchronousMemcpyD2HBegin(const GputapMemcpy &copy) override { Copy("d2h_begin", copy); }
    void SynchronousMemcpyD2HComplete(const GputapMemcpy &copy) override { Copy("d2h_complete", copy); }
    void MemcpySubmit(const GputapMemcpy &copy) override { Copy("memcpy", copy); }
    void MemsetSubmit(const GputapMemset &fill) override {
        Write(Line("memset", fill).Add("address", fill.destination).Add("bytes", fill.size));
    }
    void BlockHostUntilDoneBegin(const GputapWait &wait) override { Wait("wait_begin", wait); }
    void BlockHostUntilDoneComplete(const GputapWait &wait) override { Wait("wait_complete", wait); }
    void MemoryRecord(const GputapMemoryRecord &record) override { Memory("memory", record); }
    void DeviceWorkComplete(const GputapDeviceWork &work) override {
        if (work.kind != GPUTAP_WORK_KERNEL) return;
        Write(Line("kernel_done").Add("id", work.correlation_id).Add("kernel", std::quoted(work.kernel_name)));
    }

    void Copy(const char *slot, const GputapMemcpy &copy) {
        static const char *const kDirections[] = {"unknown", "h2d", "d2h", "d2d", "d2d", "h2h"};
        Write(Line(slot, copy)
                  .Add("direction", std::quoted(kDirections[copy.direction]))
                  .Add("bytes", copy.size)
                  .Add("src", copy.source)
                  .Add("dst", copy.destination));
    }
    void Wait(const char *slot, const GputapWait &wait) {
        Write(Line(slot, wait).Add("target", wait.target).Add("handle", wait.handle));
    }
    void Memory(const char *slot, const GputapMemoryRecord &record) {
        Write(Line(slot)
                  .Add("device", record.device)
                  .Add("address", record.address)
                  .Add("size", record.size)
                  .Add("allocated", record.total_allocated)
                  .Add("reserved", record.total_reserved));
    }
    void Write(const Line &line) {
        std::lock_guard lock(mutex_);
        file_ << line.Text() << std::flush;
    }

    std::mutex mutex_;
    std::ofstream file_{std::string(getenv("PLUGIN_LOG")) + "/" + std::to_string(getpid()) + ".jsonl"};
    gputap::DeviceMemoryRecorder recorder_;
    gputap::Handle registration_;
} logger;

} // namespace
