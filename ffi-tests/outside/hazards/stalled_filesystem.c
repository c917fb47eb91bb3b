/* Works on while its filesystem answers nothing: see stall.c.
 * Usage: stalled_filesystem BEFORE DURING recovers|never, with the numbers of launches. */
#include "hazard.h"

static void report(long launches) {
    while (launches--) OK(gputapReportLaunch(SIZED(GputapLaunch, .kernel_name = "k"), NULL)), launched++;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    report(atol(argv[1]));
    OK(gputapFlush());
    OK(close(creat(getenv("STALL_WHILE"), 0600)));
    report(atol(argv[2]));
    if (!strcmp(argv[3], "recovers")) OK(unlink(getenv("STALL_WHILE")));
    return finish();
}
