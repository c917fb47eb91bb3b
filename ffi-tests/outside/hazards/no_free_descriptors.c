/* Uses up its descriptors before its first call, and then ends by a kill, or with its main thread.
 * Usage: no_free_descriptors return|kill|pthread_exit */
#include "hazard.h"

int main(int argc, char **argv) {
    start_cuda();
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
    while (dup(1) >= 0) {}
    EXPECT(EMFILE, errno);
    work(1000), allocate_and_free();
    finish(), fflush(stdout);
    if (!strcmp(argv[argc - 1], "kill")) raise(SIGKILL);
    if (!strcmp(argv[argc - 1], "pthread_exit")) pthread_exit(NULL);
    return OWN_STATUS;
}
