// What the parts of the PyTorch adapter share. Each is a library of its own, so one that a release of PyTorch breaks
// leaves the others working.

#pragma once

#define GPUTAP_DLOPEN
#include <gputap.hpp>

#include <chrono>

#define GPUTAP_EXPORT extern "C" __attribute__((visibility("default")))

template <class Clock = std::chrono::steady_clock> int64_t NowNs() {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now().time_since_epoch()).count();
}

// Gets each range that comes from PyTorch just after its push, with the time just before.
using NameWatcher = void (*)(const char *name, int64_t before_ns);

// Runs a part's set-up. Returns null, or why it failed. The package has loaded libgputap.so by then.
template <class Work> const char *SetUp(Work work) noexcept {
    static std::string failure;
    try {
        gputap::Status loaded = gputap::Load();
        if (loaded.ok()) return work(), nullptr;
        failure = loaded.message();
    } catch (const std::exception &error) {
        failure = error.what();
    }
    return failure.c_str();
}
