// Runs a session of gputap's profilers inside each run of torch.profiler, and hands their events to Kineto.

#include <kineto/libkineto.h>
// Kineto's own build defines this.
#define KINETO_NAMESPACE libkineto
#include <kineto/output_base.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "adapter.hpp"
#include "xspace.hpp"

namespace {

using libkineto::ActivityType;

// The ranges that came from PyTorch, which its profiler has already.
struct Borrowed {
    // Covers the error of converting between clocks.
    static constexpr int64_t kSlackNs = 500;
    struct Window {
        int64_t from_ns, to_ns;
    };

    bool Has(std::string_view name, int64_t begin_ns) const {
        const auto found = begins.find(std::string(name));
        if (found == begins.end()) return false;
        const auto &windows = found->second;
        const auto is_over = [begin_ns](const Window &window) { return window.to_ns + kSlackNs < begin_ns; };
        const auto next = std::partition_point(windows.begin(), windows.end(), is_over);
        return next != windows.end() && next->from_ns - kSlackNs <= begin_ns;
    }

    std::mutex mutex;
    // For each name, when such ranges began by the steady clock. The windows are in order, and apart.
    std::unordered_map<std::string, std::vector<Window>> begins;
} *borrowed = new Borrowed;

void (*watch_names)(NameWatcher) = [](NameWatcher) {};

void Borrow(const char *name, int64_t before_ns) {
    std::lock_guard lock(borrowed->mutex);
    const int64_t after_ns = NowNs();
    auto &windows = borrowed->begins[name];
    for (; !windows.empty() && windows.back().to_ns >= before_ns; windows.pop_back()) {
        before_ns = std::min(before_ns, windows.back().from_ns);
    }
    windows.push_back({before_ns, after_ns});
}

// The parent's state is abandoned, since one of its threads may have held the lock.
void InForkedChild() {
    watch_names(nullptr);
    borrowed = new Borrowed;
}

// The wall clock less the steady one: the best of a few tries, since a thread can be preempted between the readings.
int64_t WallOffsetNs() {
    int64_t offset = 0, narrowest = INT64_MAX;
    for (int tries = 0; tries < 8; tries++) {
        const int64_t before = NowNs(), wall = NowNs<std::chrono::system_clock>(), width = NowNs() - before;
        if (width < narrowest) narrowest = width, offset = wall - before - width / 2;
    }
    return offset;
}

// The length of the UTF-8 character that `text` starts with, or 0 if it is malformed.
size_t CharacterLength(std::string_view text) {
    const auto byte = [text](size_t index) { return index < text.size() ? static_cast<uint8_t>(text[index]) : 0; };
    const int lead = byte(0), next = byte(1);
    const size_t length = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
    for (size_t index = 1; index < length; index++) {
        if ((byte(index) & 0xc0) != 0x80) return 0;
    }
    const bool too_small = (lead == 0xe0 && next < 0xa0) || (lead == 0xf0 && next < 0x90);
    const bool too_large = (lead == 0xed && next >= 0xa0) || (lead == 0xf4 && next >= 0x90);
    return too_small || too_large ? 0 : length;
}

// Kineto writes names into its JSON as they are, and PyTorch raises on one that is not UTF-8.
std::string Plain(std::string_view text) {
    std::string plain;
    while (!text.empty()) {
        const size_t length = CharacterLength(text);
        const char first = text.front();
        if (length > 1) {
            plain += text.substr(0, length);
        } else {
            plain += length == 0 ? '?' : first == '"' ? '\'' : first == '\\' ? '/' : first < ' ' ? ' ' : first;
        }
        text.remove_prefix(length ? length : 1);
    }
    return plain;
}

// Turns the events of one session into Kineto's.
class Converter {
  public:
    Converter(libkineto::ActivityLogger &logger, bool kineto_has_cuda, int64_t wall_offset_ns)
        : logger_(logger), kineto_has_cuda_(kineto_has_cuda), wall_offset_ns_(wall_offset_ns) {}

    void Add(const xspace::Event &event) {
        if (event.end_ns < event.begin_ns || KinetoHas(event)) return;
        // It must outlive the trace.
        static const auto &span = *new libkineto::TraceSpan(0, 0, "gputap");
        libkineto::GenericTraceActivity activity(span, TypeOf(event), Plain(event.name));
        activity.startTime = event.begin_ns;
        activity.endTime = event.end_ns;
        activity.device = ProcessOf(event);
        activity.resource = activity.threadId = static_cast<int32_t>(event.line_id);
        // Kineto names the threads that it knows.
        const bool thread = OnHost(event) && event.line.substr(0, 7) == "Thread ";
        if (!thread && lines_.emplace(activity.device, activity.threadId).second) {
            // The order of these fields differs between releases.
            libkineto::ResourceInfo line{0, 0, 0, Plain(event.line)};
            line.id = line.sortIndex = activity.threadId;
            line.deviceId = activity.device;
            logger_.handleResourceInfo(line, event.begin_ns);
        }
        for (const auto &[name, value] : event.stats) activity.addMetadataQuoted(Plain(name), Plain(value));
        logger_.handleGenericActivity(activity);
    }

  private:
    static bool OnHost(const xspace::Event &event) { return event.plane == "/host:CPU"; }

    static ActivityType TypeOf(const xspace::Event &event) {
        // PyTorch warns of events of its own types that it did not make.
        if (OnHost(event)) return ActivityType::PRIVATEUSE1_RUNTIME;
        if (event.stats.count("memcpy_details")) return ActivityType::GPU_MEMCPY;
        return event.stats.count("memset_details") ? ActivityType::GPU_MEMSET : ActivityType::CONCURRENT_KERNEL;
    }

    // The tracer's host plane comes before its devices, so a call is seen before its work.
    bool KinetoHas(const xspace::Event &event) {
        const auto id = event.stats.find("correlation_id");
        const bool has_id = id != event.stats.end();
        if (!OnHost(event)) return has_id && driver_calls_.count(id->second);
        if (!has_id && borrowed->Has(event.name, uint64_t(event.begin_ns) - wall_offset_ns_)) return true;
        if (!kineto_has_cuda_) return false;
        if (!has_id) return event.stats.count("allocator_name");
        if (event.name.substr(0, 2) != "cu") return false;
        driver_calls_.insert(id->second);
        return true;
    }

    int32_t ProcessOf(const xspace::Event &event) {
        if (OnHost(event)) return pid_;
        // These are above every pid, and below the numbers that Kineto keeps for itself.
        const auto [plane, added] = planes_.emplace(event.plane, static_cast<int32_t>(4'500'000 + planes_.size()));
        const int32_t id = plane->second;
        if (added) logger_.handleDeviceInfo({id, id, "gputap", Plain(event.plane)}, event.begin_ns);
        return id;
    }

    libkineto::ActivityLogger &logger_;
    const bool kineto_has_cuda_;
    const int64_t wall_offset_ns_;
    const int32_t pid_ = getpid();
    std::map<std::string_view, int32_t> planes_;
    std::set<std::pair<int32_t, int32_t>> lines_;
    std::unordered_set<std::string> driver_calls_;
};

class Session final : public libkineto::IActivityProfilerSession {
  public:
    explicit Session(bool kineto_has_cuda) : kineto_has_cuda_(kineto_has_cuda) {}
    ~Session() override {
        if (Is(libkineto::TraceStatus::RECORDING)) watch_names(nullptr);
    }

    void start() override {
        pid_ = getpid();
        wall_offset_ns_ = WallOffsetNs();
        watch_names(Borrow);
        auto context = gputap::Make<GputapProfilerContext>();
        // CUPTI serves one client, and here that is Kineto.
        context.sources = GPUTAP_SOURCES_REPORTED;
        session_ = gputap::CreateProfilers(context);
        Complain(session_.Start());
        status_ = libkineto::TraceStatus::RECORDING;
    }

    void stop() override {
        if (!Is(libkineto::TraceStatus::RECORDING)) return;
        status_ = libkineto::TraceStatus::PROCESSING;
        // This brings in the device times that a recording is taking, where Kineto takes none.
        if (!kineto_has_cuda_) GPUTAP_CALL(gputapFlush)();
        Complain(session_.Stop());
        watch_names(nullptr);
    }

    using IActivityProfilerSession::processTrace;
    void processTrace(libkineto::ActivityLogger &logger) override {
        if (!Is(libkineto::TraceStatus::PROCESSING)) return;
        std::string space;
        Complain(session_.CollectData(GPUTAP_FORMAT_XSPACE, &space));
        session_.Reset();
        Converter converter(logger, kineto_has_cuda_, wall_offset_ns_);
        std::lock_guard lock(borrowed->mutex);
        xspace::Read(space, [&](const xspace::Event &event) { converter.Add(event); });
        borrowed->begins.clear();
    }

    std::vector<std::string> errors() override { return {}; }
    std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
    std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
    std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
        return std::make_unique<libkineto::CpuTraceBuffer>();
    }

  private:
    // A forked child leaves alone a session that its parent started.
    bool Is(libkineto::TraceStatus status) const { return status_ == status && pid_ == getpid(); }

    // Kineto shows no errors of its plugins.
    static void Complain(const gputap::Status &status) {
        if (!status.ok()) std::fprintf(stderr, "gputap: in torch.profiler: %s\n", status.message().c_str());
    }

    const bool kineto_has_cuda_;
    pid_t pid_ = 0;
    int64_t wall_offset_ns_ = 0;
    gputap::ProfilerSession session_;
};

class Profiler final : public libkineto::IActivityProfiler {
    using Types = std::set<ActivityType>;
    using Made = std::unique_ptr<libkineto::IActivityProfilerSession>;

  public:
    const std::string &name() const override { return name_; }
    const Types &availableActivities() const override { return types_; }
    Made configure(const Types &asked, const libkineto::Config &) override {
        return std::make_unique<Session>(asked.count(ActivityType::CONCURRENT_KERNEL) != 0);
    }
    Made configure(int64_t, int64_t, const Types &asked, const libkineto::Config &config) override {
        return configure(asked, config);
    }

  private:
    const std::string name_ = "gputap";
    const Types types_{ActivityType::PRIVATEUSE1_RUNTIME, ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY,
                       ActivityType::GPU_MEMSET};
};

} // namespace

// Call this once. `watch` is the operators' gputapTorchWatchNames, or null without those.
GPUTAP_EXPORT const char *gputapTorchJoinProfiler(void (*watch)(NameWatcher)) {
    return SetUp([watch] {
        if (watch) watch_names = watch;
        pthread_atfork(nullptr, nullptr, InForkedChild);
        libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
    });
}
