// A third party's profiler. Its XSpace has one event on a plane of its own, which ends in damage.

#include <chrono>
#include <gputap.hpp>

namespace {

std::string Varint(uint64_t value) {
    return value < 0x80 ? std::string(1, char(value)) : char(value | 0x80) + Varint(value >> 7);
}
std::string Field(int tag, uint64_t value) { return Varint(tag << 3) + Varint(value); }
std::string Field(int tag, const std::string &bytes) { return Varint(tag << 3 | 2) + Varint(bytes.size()) + bytes; }

class Plugin : public gputap::ProfilerInterface {
    gputap::Status Start() override { return {}; }
    gputap::Status Stop() override {
        stopped_ns_ = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
        return {};
    }
    gputap::Status CollectData(GputapDataFormat format, std::string *data) override {
        if (format != GPUTAP_FORMAT_XSPACE) return {};
        std::string event = Field(1, 1) + Field(2, 0) + Field(3, 7'000'000);
        std::string line = Field(1, 5) + Field(2, "Queue") + Field(3, stopped_ns_ - 7'000) + Field(4, event);
        std::string name = Field(1, 1) + Field(2, Field(1, 1) + Field(2, "third party \xff"));
        *data = Field(1, Field(2, "/device:CUSTOM:0") + Field(3, line) + Field(4, name) + "\x1a\xff\xff\xff\x0f");
        return {};
    }

    uint64_t stopped_ns_ = 0;
};

const GputapHandle registered =
    gputap::RegisterProfilerFactory([](const GputapProfilerContext &) { return std::make_unique<Plugin>(); }).Release();

} // namespace
