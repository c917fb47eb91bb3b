// Launches from C++'s thread-local destructors, and from a pthread key's in every round that there is.
#include "hazard.h"

#include <climits>

struct Launcher {
    ~Launcher() { work(1), allocate_and_free(); }
};

static pthread_key_t key;

static void destroy(void *rounds_left) {
    work(1), allocate_and_free();
    OK(pthread_setspecific(key, static_cast<char *>(rounds_left) - 1));
}

static void *run(void *launches) {
    thread_local Launcher launcher;
    OK(pthread_setspecific(key, reinterpret_cast<void *>(PTHREAD_DESTRUCTOR_ITERATIONS)));
    work(static_cast<int>(reinterpret_cast<intptr_t>(launches)));
    return nullptr;
}

int main() {
    start_cuda(), work(1), allocate_and_free();
    // It comes after gputap's keys, so in the last round nothing of gputap's runs after it.
    OK(pthread_key_create(&key, destroy));
    for (intptr_t i = 0; i < 1200; i++) join(start_thread(run, reinterpret_cast<void *>(i % 2), 0));
    return finish();
}
