// What the parts of the PyTorch adapter share. Each is a library of its own, so one that a release of PyTorch breaks
// leaves the others working.

#pragma once

#define GPUTAP_DLOPEN
#include <gputap.hpp>

#define GPUTAP_EXPORT extern "C" __attribute__((visibility("default")))

// Gets the name of each range that comes from PyTorch.
using NameWatcher = void (*)(const char *name);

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
