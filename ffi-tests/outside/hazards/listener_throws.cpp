// A listener that throws from every callback.
#include "hazard.h"

#include <gputap.hpp>
#include <stdexcept>

struct Thrower : gputap::TraceListener {
    long caught = 0;
    void LaunchSubmit(const GputapLaunch &) override { throw std::runtime_error("no"); }
    void BlockHostUntilDoneBegin(const GputapWait &) override { throw 1; }
    void BlockHostUntilDoneComplete(const GputapWait &) override { throw 2; }
    void MemoryRecord(const GputapMemoryRecord &) override { throw std::bad_alloc(); }
    void DeviceWorkComplete(const GputapDeviceWork &) override { throw std::logic_error("no"); }
    void ExceptionCaught(const char *) noexcept override { ADD(caught, 1); }
};

int main() {
    Thrower thrower;
    start_cuda();
    gputap::Handle handle = gputap::RegisterTraceListener(&thrower, {true});
    work(100), allocate_and_free();
    OK(cuCtxSynchronize() || gputapFlush());
    EXPECT(100 + 2 + 2 + 100, LOAD(thrower.caught));
    return finish();
}
