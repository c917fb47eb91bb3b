// gputap for C++17: the C API with classes and RAII. docs/c-api.md is the guide. SPDX-License-Identifier: Apache-2.0
//
// Link with -lgputap, or define GPUTAP_DLOPEN before including this and call gputap::Load. No error here is thrown,
// and no exception of yours reaches the library. The comments in gputap.h hold for what wraps each function.

#ifndef GPUTAP_HPP
#define GPUTAP_HPP

#include <atomic>
#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "gputap.h"

// GPUTAP_FIND(function) is the address of a C function. With GPUTAP_DLOPEN it is null while there is none.
#ifdef GPUTAP_DLOPEN
#include <dlfcn.h>
#define GPUTAP_BINDING loaded
#define GPUTAP_FIND(function)                                                                     \
    [] {                                                                                          \
        static std::atomic<void *> cache{nullptr};                                                \
        return reinterpret_cast<decltype(&function)>(::gputap::internal::Find(#function, cache)); \
    }()
#else
#define GPUTAP_BINDING linked
#define GPUTAP_FIND(function) (&function)
#endif

// Calls any C function, linked or loaded, and gives a gputap::Status: GPUTAP_CALL(gputapPushRange)("name", 0).
#define GPUTAP_CALL(function) ::gputap::internal::Checked(GPUTAP_FIND(function))

namespace gputap {

class Status {
  public:
    Status() = default;
    Status(GputapStatus code, std::string message) : code_(code), message_(std::move(message)) {}

    bool ok() const { return code_ == GPUTAP_OK; }
    GputapStatus code() const { return code_; }
    const std::string &message() const { return message_; }

  private:
    GputapStatus code_ = GPUTAP_OK;
    std::string message_;
};

// One of the C API's structs, zeroed and with its struct_size set.
template <class Struct> Struct Make() {
    Struct made{};
    made.struct_size = sizeof made;
    return made;
}

// Override what you need. Methods run on the threads that make the calls, so several can run at once.
class TraceListener {
  public:
    virtual ~TraceListener() = default;

    virtual void LaunchSubmit(const GputapLaunch &) {}
    virtual void SynchronousMemcpyH2DBegin(const GputapMemcpy &) {}
    virtual void SynchronousMemcpyH2DComplete(const GputapMemcpy &) {}
    virtual void SynchronousMemcpyD2HBegin(const GputapMemcpy &) {}
    virtual void SynchronousMemcpyD2HComplete(const GputapMemcpy &) {}
    virtual void BlockHostUntilDoneBegin(const GputapWait &) {}
    virtual void BlockHostUntilDoneComplete(const GputapWait &) {}
    // Every other copy: asynchronous, device to device, peer, host to host.
    virtual void MemcpySubmit(const GputapMemcpy &) {}
    virtual void MemsetSubmit(const GputapMemset &) {}
    virtual void GraphLaunchSubmit(const GputapGraphLaunch &) {}
    virtual void MemoryRecord(const GputapMemoryRecord &) {}
    // It is called only if the listener was registered with ListenerOptions::device_times.
    virtual void DeviceWorkComplete(const GputapDeviceWork &) {}

    // One of the above threw. The listener stays registered.
    virtual void ExceptionCaught(const char *what) noexcept {
        static std::atomic<bool> said{false};
        if (!said.exchange(true)) std::fprintf(stderr, "gputap: a listener threw, and the program runs on: %s\n", what);
    }
};

struct ListenerOptions {
    // Time the device's work, which has a cost, and call DeviceWorkComplete.
    bool device_times = false;
    GputapSources sources = GPUTAP_SOURCES_AUTO;
};

// Each method is called at most once, in this order, and never two at a time. None follows a failure or a throw.
class ProfilerInterface {
  public:
    virtual ~ProfilerInterface() = default;

    virtual Status Start() = 0;
    virtual Status Stop() = 0;
    // Puts a serialized message into `data`, or leaves it empty for a format that the profiler does not have.
    virtual Status CollectData(GputapDataFormat format, std::string *data) = 0;
};

// It declines by returning null. If it throws, the session's Start reports that.
using ProfilerFactory = std::function<std::unique_ptr<ProfilerInterface>(const GputapProfilerContext &)>;

// What calls the library differs with the binding, and one program may use both.
inline namespace GPUTAP_BINDING {

namespace internal {

#ifdef GPUTAP_DLOPEN
inline std::atomic<void *> library{nullptr};

inline void *Find(const char *name, std::atomic<void *> &cache) {
    void *found = cache.load(std::memory_order_acquire), *handle = library.load(std::memory_order_acquire);
    if (!found && handle) cache.store(found = dlsym(handle, name), std::memory_order_release);
    return found;
}
#endif

template <class... Arguments> auto Checked(GputapStatus (*function)(Arguments...)) {
    return [function](Arguments... arguments) -> Status {
        if (!function) return {GPUTAP_ERROR_UNSUPPORTED, "libgputap.so is not loaded, or is too old for this call"};
        GputapStatus code = function(arguments...);
        return code == GPUTAP_OK ? Status() : Status(code, GPUTAP_FIND(gputapLastError)());
    };
}

// Runs `work`, and hands `caught` the message of anything that it throws.
template <class Work, class Caught> void Guard(Work work, [[maybe_unused]] Caught caught) noexcept {
#ifdef __cpp_exceptions
    try {
        work();
    } catch (const std::exception &error) {
        caught(error.what());
    } catch (...) {
        caught("an exception that is no std::exception");
    }
#else
    work();
#endif
}

template <class Owned> void Delete(void *user_data) noexcept { delete static_cast<Owned *>(user_data); }

template <auto Method, class Event> void Deliver(void *user_data, const Event *event) noexcept {
    TraceListener &listener = **static_cast<std::shared_ptr<TraceListener> *>(user_data);
    Guard([&] { (listener.*Method)(*event); }, [&](const char *what) { listener.ExceptionCaught(what); });
}

// A profiler, and what its replies point to.
struct Plugin {
    std::unique_ptr<ProfilerInterface> profiler;
    Status status;
    std::string data;

    void Fail(const char *what) { status = Status(GPUTAP_ERROR_PROFILER, what); }

    template <class Method> static GputapStatus Ask(void *user_data, GputapProfilerReply *reply, Method method) {
        Plugin &self = *static_cast<Plugin *>(user_data);
        if (self.profiler) Guard([&] { self.status = method(self); }, [&](const char *what) { self.Fail(what); });
        reply->message = self.status.message().c_str();
        reply->data = self.data.data();
        reply->data_size = self.data.size();
        return self.status.code();
    }

    static bool Create(void *factory, const GputapProfilerContext *context, GputapProfiler *vtable) noexcept {
        auto self = std::make_unique<Plugin>();
        Guard([&] { self->profiler = (*static_cast<ProfilerFactory *>(factory))(*context); },
              [&](const char *what) { self->Fail(what); });
        if (!self->profiler && self->status.ok()) return false;
        vtable->user_data = self.release();
        vtable->destroy = Delete<Plugin>;
        vtable->start = [](void *user_data, GputapProfilerReply *reply) {
            return Ask(user_data, reply, [](Plugin &plugin) { return plugin.profiler->Start(); });
        };
        vtable->stop = [](void *user_data, GputapProfilerReply *reply) {
            return Ask(user_data, reply, [](Plugin &plugin) { return plugin.profiler->Stop(); });
        };
        vtable->collect_data = [](void *user_data, GputapDataFormat format, GputapProfilerReply *reply) {
            auto collect = [format](Plugin &plugin) { return plugin.profiler->CollectData(format, &plugin.data); };
            return Ask(user_data, reply, collect);
        };
        return true;
    }
};

} // namespace internal

// Loads the library for good. Until then every call fails with GPUTAP_ERROR_UNSUPPORTED, and does nothing.
// In a program that links the library, this does nothing.
inline Status Load([[maybe_unused]] const char *path = "libgputap.so") {
#ifdef GPUTAP_DLOPEN
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) return {GPUTAP_ERROR_NOT_FOUND, dlerror()};
    if (!dlsym(handle, "gputapLastError")) {
        Status wrong(GPUTAP_ERROR_NOT_FOUND, dlerror());
        dlclose(handle);
        return wrong;
    }
    internal::library.store(handle, std::memory_order_release);
#endif
    return {};
}

// Owns something in the library, or holds the reason why it could not be had.
class [[nodiscard]] Handle {
  public:
    using Closer = GputapStatus (*)(GputapHandle);

    Handle() = default;
    // `open` gets the place for the handle, and returns a Status.
    template <class Open> Handle(Closer close, Open open) : close_(close) { status_ = open(&handle_); }
    Handle(Handle &&other) noexcept { *this = std::move(other); }
    Handle &operator=(Handle &&other) noexcept {
        if (this == &other) return *this;
        Reset();
        close_ = other.close_;
        status_ = std::move(other.status_);
        handle_ = other.Release();
        return *this;
    }
    ~Handle() { Reset(); }

    // Whether it was registered or created.
    const Status &status() const { return status_; }
    GputapHandle get() const { return handle_; }
    // Unregisters or destroys it now.
    void Reset() {
        if (GputapHandle handle = Release()) close_(handle);
    }
    // Lets it live on without an owner.
    GputapHandle Release() { return std::exchange(handle_, 0); }

  private:
    GputapHandle handle_ = 0;
    Closer close_ = nullptr;
    Status status_;
};

// The listener gets events for as long as the handle lives, and is kept alive until its last method has returned.
inline Handle RegisterTraceListener(std::shared_ptr<TraceListener> listener, ListenerOptions options = {}) {
    return Handle(GPUTAP_FIND(gputapUnregisterTraceListener), [&](GputapHandle *handle) -> Status {
        using internal::Deliver;
        using Listener = TraceListener;
        if (!listener) return {GPUTAP_ERROR_INVALID_ARGUMENT, "RegisterTraceListener: the listener is null"};
        auto owner = std::make_unique<std::shared_ptr<Listener>>(std::move(listener));
        auto vtable = Make<GputapTraceListener>();
        vtable.user_data = owner.get();
        vtable.destroy = internal::Delete<std::shared_ptr<Listener>>;
        vtable.launch_submit = Deliver<&Listener::LaunchSubmit>;
        vtable.synchronous_memcpy_h2d_begin = Deliver<&Listener::SynchronousMemcpyH2DBegin>;
        vtable.synchronous_memcpy_h2d_complete = Deliver<&Listener::SynchronousMemcpyH2DComplete>;
        vtable.synchronous_memcpy_d2h_begin = Deliver<&Listener::SynchronousMemcpyD2HBegin>;
        vtable.synchronous_memcpy_d2h_complete = Deliver<&Listener::SynchronousMemcpyD2HComplete>;
        vtable.block_host_until_done_begin = Deliver<&Listener::BlockHostUntilDoneBegin>;
        vtable.block_host_until_done_complete = Deliver<&Listener::BlockHostUntilDoneComplete>;
        vtable.memcpy_submit = Deliver<&Listener::MemcpySubmit>;
        vtable.memset_submit = Deliver<&Listener::MemsetSubmit>;
        vtable.graph_launch_submit = Deliver<&Listener::GraphLaunchSubmit>;
        vtable.memory_record = Deliver<&Listener::MemoryRecord>;
        if (options.device_times) vtable.device_work_complete = Deliver<&Listener::DeviceWorkComplete>;
        vtable.sources = options.sources;
        Status status = GPUTAP_CALL(gputapRegisterTraceListener)(&vtable, handle);
        if (status.ok()) static_cast<void>(owner.release());
        return status;
    });
}

// The same for a listener that you keep alive for longer than the handle.
inline Handle RegisterTraceListener(TraceListener *listener, ListenerOptions options = {}) {
    return RegisterTraceListener(std::shared_ptr<TraceListener>(listener, [](TraceListener *) {}), options);
}

// The factory is asked for a profiler by each session that is created while the handle lives.
inline Handle RegisterProfilerFactory(ProfilerFactory factory, const char *name = nullptr) {
    return Handle(GPUTAP_FIND(gputapUnregisterProfilerFactory), [&](GputapHandle *handle) -> Status {
        if (!factory) return {GPUTAP_ERROR_INVALID_ARGUMENT, "RegisterProfilerFactory: the factory is empty"};
        auto owner = std::make_unique<ProfilerFactory>(std::move(factory));
        auto vtable = Make<GputapProfilerFactory>();
        vtable.user_data = owner.get();
        vtable.destroy = internal::Delete<ProfilerFactory>;
        vtable.create = internal::Plugin::Create;
        vtable.name = name;
        Status status = GPUTAP_CALL(gputapRegisterProfilerFactory)(&vtable, handle);
        if (status.ok()) static_cast<void>(owner.release());
        return status;
    });
}

// The profilers of all factories, driven as one. Any threads may call its three methods at once.
class [[nodiscard]] ProfilerSession : public Handle {
  public:
    using Handle::Handle;

    Status Start() const { return status().ok() ? GPUTAP_CALL(gputapStartProfilers)(get()) : status(); }
    Status Stop() const { return status().ok() ? GPUTAP_CALL(gputapStopProfilers)(get()) : status(); }
    // If a profiler fails, `data` still gets that of the others.
    Status CollectData(GputapDataFormat format, std::string *data) const {
        if (!data) return {GPUTAP_ERROR_INVALID_ARGUMENT, "CollectData: data is null"};
        const void *bytes = nullptr;
        size_t size = 0;
        Status result = status().ok() ? GPUTAP_CALL(gputapCollectProfilerData)(get(), format, &bytes, &size) : status();
        data->assign(size ? static_cast<const char *>(bytes) : "", size);
        return result;
    }
};

inline ProfilerSession CreateProfilers(const GputapProfilerContext &context = Make<GputapProfilerContext>()) {
    return ProfilerSession(GPUTAP_FIND(gputapDestroyProfilers),
                           [&](GputapHandle *handle) { return GPUTAP_CALL(gputapCreateProfilers)(&context, handle); });
}

// A bounded queue of allocations and frees, first in, first out. It starts switched off.
class DeviceMemoryRecorder : public Handle {
  public:
    // A capacity of 0 is the library's default.
    explicit DeviceMemoryRecorder(size_t capacity = 0, GputapSources sources = GPUTAP_SOURCES_AUTO)
        : Handle(GPUTAP_FIND(gputapDestroyMemoryRecorder), [&](GputapHandle *handle) {
              auto options = Make<GputapMemoryRecorderOptions>();
              options.capacity = capacity;
              options.sources = sources;
              return GPUTAP_CALL(gputapCreateMemoryRecorder)(&options, handle);
          }) {}

    Status SetEnabled(bool enabled) {
        return status().ok() ? GPUTAP_CALL(gputapSetMemoryRecorderEnabled)(get(), enabled) : status();
    }
    // Takes the oldest record, if any waits.
    std::optional<GputapMemoryRecord> Pop() {
        auto record = Make<GputapMemoryRecord>();
        return GPUTAP_CALL(gputapPopMemoryRecord)(get(), &record).ok() ? std::optional(record) : std::nullopt;
    }
    bool IsEmpty() const {
        bool empty = true;
        GPUTAP_CALL(gputapIsMemoryRecorderEmpty)(get(), &empty);
        return empty;
    }
    // How many records found the queue full.
    uint64_t Dropped() const {
        uint64_t dropped = 0;
        GPUTAP_CALL(gputapGetDroppedMemoryRecords)(get(), &dropped);
        return dropped;
    }
};

// Writes a trace into a folder for as long as it lives.
class [[nodiscard]] Recording : private Handle {
  public:
    explicit Recording(const std::string &output, GputapSources sources = GPUTAP_SOURCES_AUTO)
        : Handle([](GputapHandle) { return GPUTAP_CALL(gputapStopRecording)().code(); }, [&](GputapHandle *running) {
              auto options = Make<GputapRecordingOptions>();
              options.output = output.c_str();
              options.sources = sources;
              Status started = GPUTAP_CALL(gputapStartRecording)(&options);
              *running = started.ok();
              return started;
          }) {}

    using Handle::status;
    Status Flush() const { return status().ok() ? GPUTAP_CALL(gputapFlush)() : status(); }
    // Ends it early, and says whether everything was written.
    Status Stop() { return Release() ? GPUTAP_CALL(gputapStopRecording)() : status(); }
};

// A runtime's reports of its own events. `correlation_id` receives what ties a call to its device work.

inline Status Report(const GputapLaunch &launch, uint64_t *correlation_id = nullptr) {
    return GPUTAP_CALL(gputapReportLaunch)(&launch, correlation_id);
}
// An asynchronous copy. A synchronous one is a BlockingCall.
inline Status Report(const GputapMemcpy &copy, uint64_t *correlation_id = nullptr) {
    return GPUTAP_CALL(gputapReportMemcpy)(&copy, correlation_id);
}
inline Status Report(const GputapMemset &fill, uint64_t *correlation_id = nullptr) {
    return GPUTAP_CALL(gputapReportMemset)(&fill, correlation_id);
}
inline Status Report(const GputapDeviceWork &work) { return GPUTAP_CALL(gputapReportDeviceWork)(&work); }
inline Status ReportAllocation(const GputapMemoryRecord &record) {
    return GPUTAP_CALL(gputapReportAllocation)(&record);
}
inline Status ReportOutOfMemory(const GputapMemoryRecord &record) {
    return GPUTAP_CALL(gputapReportOutOfMemory)(&record);
}
inline Status ReportFree(const GputapMemoryRecord &record) { return GPUTAP_CALL(gputapReportFree)(&record); }

// Reports a synchronous copy or a wait that lasts until the end of the scope.
class [[nodiscard]] BlockingCall {
  public:
    explicit BlockingCall(const GputapMemcpy &copy) : status_(GPUTAP_CALL(gputapReportMemcpyBegin)(&copy, &id_)) {}
    explicit BlockingCall(const GputapWait &wait) : status_(GPUTAP_CALL(gputapReportWaitBegin)(&wait, &id_)) {}
    BlockingCall(const BlockingCall &) = delete;
    BlockingCall &operator=(const BlockingCall &) = delete;
    ~BlockingCall() {
        if (status_.ok()) GPUTAP_CALL(gputapReportComplete)(id_, result_);
    }

    const Status &status() const { return status_; }
    uint64_t correlation_id() const { return id_; }
    // What the call returned. It is 0 unless this says otherwise.
    void set_result(int32_t result) { result_ = result; }

  private:
    uint64_t id_ = 0;
    int32_t result_ = 0;
    Status status_;
};

// Names what this thread does until the end of the scope.
class [[nodiscard]] ScopedRange {
  public:
    explicit ScopedRange(const char *name, GputapRangeKind kind = GPUTAP_RANGE_USER) {
        auto push = GPUTAP_FIND(gputapPushRange);
        if (push && push(name, kind) == GPUTAP_OK) pop_ = GPUTAP_FIND(gputapPopRange);
    }
    explicit ScopedRange(const std::string &name, GputapRangeKind kind = GPUTAP_RANGE_USER)
        : ScopedRange(name.c_str(), kind) {}
    ScopedRange(const ScopedRange &) = delete;
    ScopedRange &operator=(const ScopedRange &) = delete;
    ~ScopedRange() {
        if (pop_) pop_();
    }

  private:
    GputapStatus (*pop_)() = nullptr;
};

} // namespace GPUTAP_BINDING
} // namespace gputap

#undef GPUTAP_BINDING

#endif
