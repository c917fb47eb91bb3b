/* Two threads report launches at full speed until the process is killed. Each takes a new kernel's name every 512, and
 * counts the calls that have returned. Usage: killed COUNTERS, whose third is the process's id. */
#include "hazard.h"

enum { PER_NAME = 512, AHEAD_OF_THE_FILE = 40000 };
static long *returned;

static void *report_for_ever(void *argument) {
    long thread = (long)argument;
    GputapCounters counters = {.struct_size = sizeof counters};
    char name[32];
    for (long group = 0;; group++) {
        snprintf(name, sizeof name, "k%ld_%ld", thread, group);
        for (int i = 0; i < PER_NAME; i++)
            OK(gputapReportLaunch(SIZED(GputapLaunch, .kernel_name = name), NULL)), ADD(returned[thread], 1);
        /* The ring never fills, however busy the machine. */
        AWAIT(!gputapGetCounters(&counters) &&
              LOAD(returned[0]) + LOAD(returned[1]) < (long)counters.written + AHEAD_OF_THE_FILE);
    }
    return NULL;
}

int main(int argc, char **argv) {
    returned = counters_in(argv[argc - 1]);
    alarm(120);
    ADD(returned[2], getpid());
    start_thread(report_for_ever, (void *)1, 0);
    report_for_ever((void *)0);
}
