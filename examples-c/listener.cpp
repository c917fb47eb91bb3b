// A plugin that prints each kernel launch of an unmodified program, and how long each wait took.
//
//   c++ -std=c++17 -shared -fPIC listener.cpp $(pkg-config --cflags --libs gputap) -o listener.so
//   gputap run --plugin listener.so -- ./program

#include <cstdio>
#include <gputap.hpp>

namespace {

class Printer : public gputap::TraceListener {
    void LaunchSubmit(const GputapLaunch &launch) override {
        const uint32_t *blocks = launch.block_dims, *threads = launch.thread_dims;
        std::printf("%s: %ux%ux%u blocks of %ux%ux%u threads, %u arguments\n", launch.kernel_name, blocks[0], blocks[1],
                    blocks[2], threads[0], threads[1], threads[2], launch.arg_count);
    }

    void BlockHostUntilDoneComplete(const GputapWait &wait) override {
        std::printf("%s blocked for %.1f us\n", wait.api, static_cast<double>(wait.end_ns - wait.begin_ns) / 1e3);
    }
};

// It is registered when the plugin is loaded, and unregistered at exit.
const gputap::Handle registration = gputap::RegisterTraceListener(std::make_unique<Printer>());

} // namespace
