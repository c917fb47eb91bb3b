/* Dies if anything reads the cycle counter. It prints how far apart its two launches were, at least and at most. */
#include "hazard.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

/* The vDSO's would read the counter. */
int clock_gettime(clockid_t clock, struct timespec *time) { return (int)syscall(SYS_clock_gettime, clock, time); }

static long now(void) {
    struct timespec time;
    OK(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    long times[4];
    start_cuda();
    OK(prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
    times[0] = now(), work(1), times[1] = now();
    usleep(50000);
    times[2] = now(), work(1), times[3] = now();
    printf("%ld %ld\n", times[2] - times[1], times[3] - times[0]);
    return finish();
}
