// Reports the blocks and segments of PyTorch's CUDA caching allocator.
//
// Events come under the allocator's lock, which a thread that holds the GIL may be waiting for: nothing here may touch
// Python.

#include <c10/cuda/CUDACachingAllocator.h>

#include <map>
#include <mutex>
#include <vector>

#include "adapter.hpp"

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using Entry = caching::TraceEntry;

struct Change {
    Entry::Action action;
    int32_t device;
    uint64_t address, size;
    const void *stream;

    GputapMemoryRecord As(GputapMemoryKind kind) const {
        auto record = gputap::Make<GputapMemoryRecord>();
        record.address = address;
        record.size = static_cast<int64_t>(size);
        record.stream = reinterpret_cast<uintptr_t>(stream);
        record.device = device;
        record.kind = kind;
        return record;
    }
};

class Follower {
  public:
    void Track(const Change &change) {
        if (!caught_up_.load(std::memory_order_acquire)) {
            std::lock_guard lock(mutex_);
            if (!caught_up_) return waiting_.push_back(change);
        }
        Report(change);
    }

    // Reports what was there before us, and then the changes since we attached. The snapshot may hold some of those
    // already, which does no harm: an address's last change decides.
    void CatchUp(const std::vector<caching::SegmentInfo> &segments) {
        std::lock_guard lock(mutex_);
        for (const auto &segment : segments) {
            Report({Entry::SEGMENT_ALLOC, segment.device, segment.address, segment.total_size, segment.stream});
            uint64_t address = segment.address;
            for (const auto &block : segment.blocks) {
                if (block.active) Report({Entry::ALLOC, segment.device, address, block.requested_size, segment.stream});
                address += block.size;
            }
        }
        for (const Change &change : std::exchange(waiting_, {})) Report(change);
        caught_up_.store(true, std::memory_order_release);
    }

  private:
    void Report(const Change &change) {
        switch (change.action) {
        case Entry::ALLOC:
            return void(gputap::ReportAllocation(change.As(GPUTAP_MEMORY_BLOCK)));
        // A block that another stream uses is not free at FREE_REQUESTED.
        case Entry::FREE_COMPLETED:
            return void(gputap::ReportFree(change.As(GPUTAP_MEMORY_BLOCK)));
        case Entry::SEGMENT_ALLOC:
        case Entry::SEGMENT_MAP:
            return Cover(change, true);
        case Entry::SEGMENT_FREE:
        case Entry::SEGMENT_UNMAP:
            return Cover(change, false);
        case Entry::OOM: {
            // The entry's address is the amount that was free.
            GputapMemoryRecord refused = change.As(GPUTAP_MEMORY_BLOCK);
            refused.address = 0;
            return void(gputap::ReportOutOfMemory(refused));
        }
        default:
            return;
        }
    }

    // Expandable segments are unmapped in other pieces than they were mapped in, so this cuts ours to fit.
    void Cover(const Change &change, bool held) {
        if (change.size == 0) return;
        std::lock_guard lock(mutex_);
        auto &segments = segments_[change.device];
        auto add = [&](Change piece, uint64_t from, uint64_t to) {
            if (from >= to) return;
            piece.address = from;
            piece.size = to - from;
            segments.emplace(to, piece);
            gputap::ReportAllocation(piece.As(GPUTAP_MEMORY_SEGMENT));
        };
        const uint64_t begin = change.address, end = begin + change.size;
        for (auto next = segments.upper_bound(begin); next != segments.end() && next->second.address < end;
             next = segments.upper_bound(begin)) {
            const Change cut = segments.extract(next).mapped();
            gputap::ReportFree(cut.As(GPUTAP_MEMORY_SEGMENT));
            add(cut, cut.address, begin);
            add(cut, end, cut.address + cut.size);
        }
        if (held) add(change, begin, end);
    }

    std::recursive_mutex mutex_;
    std::atomic<bool> caught_up_{false};
    std::vector<Change> waiting_;
    // By device, and then by where each ends.
    std::map<int32_t, std::map<uint64_t, Change>> segments_;
};

} // namespace

// Call this once, after PyTorch has initialized CUDA: until then it has no allocators to attach to.
GPUTAP_EXPORT const char *gputapTorchFollowAllocator() {
    return SetUp([] {
        // cudaMallocAsync and pluggable allocators have no tracker, and their calls of the driver tell all.
        if (caching::get()->name() != "native") return;
        // A tracker cannot be taken out, and tensors are freed until the very end.
        static Follower &follower = *new Follower;
        caching::attachAllocatorTraceTracker([](const Entry &entry) {
            follower.Track({entry.action_, entry.device_, entry.addr_, entry.size_, entry.stream_});
        });
        try {
            follower.CatchUp(caching::snapshot().segments);
        } catch (...) {
            follower.CatchUp({});
            throw;
        }
    });
}
