/* Takes its signals with sigwait, having blocked them only after gputap's threads began. The kernel would give each to
 * any thread that does not block it, and the process would die. Prints the other threads' names. */
#include "hazard.h"

#include <dirent.h>

static void list_other_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = atoi(task->d_name) > getpid() ? fopen(path, "r") : NULL;
        if (file && fgets(name, sizeof name, file)) fputs(name, stdout);
    }
}

int main(void) {
    sigset_t all, mask;
    struct sigaction action;
    stack_t alternate;
    start_cuda(), work(100), allocate_and_free();
    OK(cuCtxSynchronize() || gputapFlush());
    OK(sigfillset(&all) || pthread_sigmask(SIG_SETMASK, &all, &mask));
    CHECK(sigisemptyset(&mask));
    OK(sigaltstack(NULL, &alternate));
    EXPECT(SS_DISABLE, alternate.ss_flags);
    for (int number = 1; number <= SIGRTMAX; number++) {
        if (number == SIGKILL || number == SIGSTOP || sigaction(number, NULL, &action)) continue;
        CHECK(action.sa_handler == SIG_DFL);
        OK(kill(getpid(), number));
        work(1), usleep(1000);
        EXPECT(number, sigtimedwait(&all, NULL, &(struct timespec){0, 0}));
    }
    list_other_threads();
    return finish();
}
