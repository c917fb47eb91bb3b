// Times contenders in turns, by the CPU time of the threads that run them, and prints each turn as a line of JSON.
#pragma once

#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>
#include <vector>

#include "gputap.h"

#define MUST(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(1)))

inline uint64_t cycles() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t count;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#endif
}

inline double nanos(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

inline uint64_t dropped() {
    GputapCounters counters = {sizeof counters, 0, 0};
    MUST(gputapGetCounters(&counters));
    return counters.dropped;
}

// Two reads of the cycle counter and a store of 64 bytes, into a ring as large as gputap's.
inline void floor_of(int count, int thread) {
    struct alignas(64) Record {
        uint64_t words[8];
    };
    constexpr size_t RECORDS = (8 << 20) / sizeof(Record);
    static std::vector<Record> rings[2] = {std::vector<Record>(RECORDS), std::vector<Record>(RECORDS)};
    static size_t next[2][16];
    size_t at = next[thread][0];
    Record *ring = rings[thread].data();
    for (int i = 0; i < count; i++) {
        uint64_t begin = cycles(), end = cycles();
        ring[at++ % RECORDS] = {{1, begin, end, 4, uint64_t(i), 6, 7, 8}};
        asm volatile("" : : : "memory");
    }
    next[thread][0] = at;
}

struct Contender {
    const char *name;
    std::function<void(int count, int thread)> run;
};

// Each contender does `count` operations on each thread, and then rests while its consumer catches up.
inline void take_turns(const std::vector<Contender> &contenders, int threads, int count, int turns) {
    for (int turn = -2; turn < turns; turn++) {
        for (const Contender &contender : contenders) {
            std::atomic<int> ready{0};
            double spent[2] = {0, 0};
            auto run = [&](int thread) {
                contender.run(100, thread);
                for (ready++; ready < threads;) std::this_thread::yield();
                double start = nanos(CLOCK_THREAD_CPUTIME_ID);
                contender.run(count, thread);
                spent[thread] = nanos(CLOCK_THREAD_CPUTIME_ID) - start;
            };
            std::thread second;
            if (threads == 2) second = std::thread(run, 1);
            run(0);
            if (threads == 2) second.join();
            if (turn >= 0) printf("{\"%s\": %f}\n", contender.name, (spent[0] + spent[1]) / threads / count);
            gputapFlush();
            usleep(10000);
        }
    }
    printf("{\"dropped\": %lu}\n", dropped());
}
