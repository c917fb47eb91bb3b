/* Preloaded, it puts a process on another host: HOST_NAME, whose wall clock is HOST_AHEAD_NS ahead, with pid HOST_PID. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int gethostname(char *name, size_t size) {
    strncpy(name, getenv("HOST_NAME"), size);
    return 0;
}

pid_t getpid(void) { return getenv("HOST_PID") ? atoi(getenv("HOST_PID")) : syscall(SYS_getpid); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && getenv("HOST_AHEAD_NS")) {
        long long ns = time->tv_sec * 1000000000LL + time->tv_nsec + atoll(getenv("HOST_AHEAD_NS"));
        *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return result;
}
