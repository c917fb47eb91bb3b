/* Makes children in the ways that run no fork handler, while a thread launches. */
#include "hazard.h"

#include <spawn.h>
#include <sys/syscall.h>

static void *load(void *unused) { return work(5000), unused; }

static pid_t by_vfork(char **command) {
    pid_t child = vfork();
    if (child == 0) execv(command[0], command), _exit(127);
    return child;
}

int main(int argc, char **argv) {
    start_cuda();
    if (argc > 1) return work(2), 7;
    work(1);
    pthread_t thread = start_thread(load, NULL, 0);
    char *command[] = {argv[0], "child", NULL}, *missing[] = {"./missing", NULL};
    pid_t child;
    for (int i = 0; i < 2; i++) {
        expect_exit(7, by_vfork(command));
        expect_exit(127, by_vfork(missing));
        OK(posix_spawn(&child, argv[0], NULL, NULL, command, environ));
        expect_exit(7, child);
    }
    join(thread);
    /* This child has our memory and none of our threads, and runs our exit handlers. */
    child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) exit(7);
    expect_exit(7, child);
    work(1);
    return finish();
}
