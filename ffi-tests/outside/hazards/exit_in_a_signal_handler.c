/* Calls exit from a signal handler that has interrupted the start of the recording, which stall.c draws out. */
#include "hazard.h"

static void leave(int number) { (void)number, exit(OWN_STATUS); }

int main(void) {
    start_cuda();
    puts("leaving");
    signal(SIGALRM, leave);
    ualarm(500000, 0);
    work(1);
    pause();
}
