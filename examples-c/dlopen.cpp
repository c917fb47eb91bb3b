// A host that does not link gputap. It loads the library if it is there, profiles a step and saves the RunMetadata.
//
//   c++ -std=c++17 dlopen.cpp $(pkg-config --cflags gputap) -ldl -o dlopen && ./dlopen /path/to/libgputap.so

#define GPUTAP_DLOPEN
#include <fstream>
#include <gputap.hpp>
#include <iostream>

static void Step() {
    // Without the library this does nothing.
    gputap::ScopedRange range("train step", GPUTAP_RANGE_STEP);
    // The host's work goes here.
}

int main(int argc, char **argv) {
    if (gputap::Status loaded = gputap::Load(argc > 1 ? argv[1] : "libgputap.so"); !loaded.ok()) {
        std::cout << "running without a profiler: " << loaded.message() << "\n";
        Step();
        return 0;
    }

    auto context = gputap::Make<GputapProfilerContext>();
    context.device_times = true;
    gputap::ProfilerSession session = gputap::CreateProfilers(context);
    // A profiler that fails drops out, and the others go on.
    if (gputap::Status started = session.Start(); !started.ok()) std::cerr << started.message() << "\n";
    Step();

    std::string data;
    gputap::Status collected = session.CollectData(GPUTAP_FORMAT_RUN_METADATA, &data);
    if (!collected.ok()) std::cerr << collected.message() << "\n";
    std::ofstream("step.run_metadata.pb", std::ios::binary) << data;
    std::cout << "wrote " << data.size() << " bytes to step.run_metadata.pb\n";
}
