// Reports PyTorch's operators, autograd nodes and record_function scopes as ranges.

#include <ATen/record_function.h>

#include <cstring>

#include "adapter.hpp"

namespace {

// A range can end on another thread, or before one that began later. So ending only marks it, and its own thread pops
// and frees it when it is on top.
struct Open {
    Open *below;
    std::atomic<bool> ended{false};
};

// It has no destructor, since operators also run in those of other thread-locals.
thread_local Open *top = nullptr;

void PopEnded() {
    while (top && top->ended.load(std::memory_order_acquire)) {
        delete std::exchange(top, top->below);
        GPUTAP_FIND(gputapPopRange)();
    }
}

// PyTorch destroys this when the scope is over, even where it skips the callback for the end.
struct Context final : at::ObserverContext {
    Open *open = nullptr;

    void End() {
        if (open) std::exchange(open, nullptr)->ended.store(true, std::memory_order_release);
        PopEnded();
    }
    ~Context() override { End(); }
};

std::atomic<NameWatcher> watcher{nullptr};

GputapRangeKind KindOf(const at::RecordFunction &function) {
    if (function.scope() != at::RecordScope::USER_SCOPE) return GPUTAP_RANGE_OPERATOR;
    return std::strncmp(function.name(), "ProfilerStep#", 13) == 0 ? GPUTAP_RANGE_STEP : GPUTAP_RANGE_USER;
}

std::unique_ptr<at::ObserverContext> Begin(const at::RecordFunction &function) {
    PopEnded();
    // Such as a collective's, which lasts until its future completes. What this thread does meanwhile is no part of it.
    if (function.isAsync()) return nullptr;
    auto context = std::make_unique<Context>();
    context->open = top = new Open{top};
    const NameWatcher watch = watcher.load(std::memory_order_relaxed);
    const int64_t before_ns = watch ? NowNs() : 0;
    GPUTAP_FIND(gputapPushRange)(function.name(), KindOf(function));
    if (watch) watch(function.name(), before_ns);
    return context;
}

void End(const at::RecordFunction &, at::ObserverContext *context) {
    if (context) static_cast<Context *>(context)->End();
}

} // namespace

// Switches the ranges on or off. Calls must take turns.
GPUTAP_EXPORT const char *gputapTorchFollowOperators(bool on) {
    static at::CallbackHandle callback = 0;
    return SetUp([on] {
        if (on && !callback) callback = at::addGlobalCallback(at::RecordFunctionCallback(Begin, End));
        if (!on && callback) at::removeCallback(std::exchange(callback, 0));
    });
}

GPUTAP_EXPORT void gputapTorchWatchNames(NameWatcher watch) { watcher.store(watch, std::memory_order_relaxed); }
