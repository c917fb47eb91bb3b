/* Blocks in a call whose name is the first argument, on a host of the same name, until its input ends. */
#include <gputap.h>
#include <stdio.h>
#include <unistd.h>

static const char *name;

int gethostname(char *buffer, size_t size) { return snprintf(buffer, size, "%.64s", name ? name : "") < 0; }

int main(int argc, char **argv) {
    name = argv[argc - 1];
    uint64_t id;
    GputapWait wait = {.struct_size = sizeof wait, .api = name, .target = GPUTAP_WAIT_CONTEXT};
    if (gputapReportWaitBegin(&wait, &id)) return 1;
    getchar();
    return gputapReportComplete(id, 0);
}
