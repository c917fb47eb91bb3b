/* Threads that allocate, launch and fork, for a run beside another allocator. Prints which one it has. */
#include "hazard.h"

static long done;

static void *churn(void *unused) {
    for (int i = 0; i < 200 || !LOAD(done); i++) {
        void *volatile block = malloc(1 + (size_t)i * 7919 % 100000);
        if (i < 200) work(5);
        if (i < 5000) allocate_and_free();
        free(block);
    }
    return unused;
}

int main(void) {
    start_cuda();
    pthread_t threads[] = {start_thread(churn, NULL, 0), start_thread(churn, NULL, 0)};
#ifndef __SANITIZE_ADDRESS__ /* Its own allocator does not survive such a fork. */
    for (int i = 0; i < 50; i++) {
        pid_t child = fork();
        if (child == 0) _exit(7);
        expect_exit(7, child);
    }
#endif
    ADD(done, 1);
    join(threads[0]), join(threads[1]);
    Dl_info owner;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &owner));
    puts(strrchr(owner.dli_fname, '/') + 1);
    return finish();
}
