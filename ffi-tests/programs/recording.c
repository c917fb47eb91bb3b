// A host starts, flushes and stops a trace by itself. main.rs then reads the folders "first" and "second".

#include <dirent.h>

#include "check.h"

static GputapStatus start(const char *output) {
    return gputapStartRecording(
        NEW(GputapRecordingOptions, .output = output, .ring_dir = ".", .sources = GPUTAP_SOURCES_REPORTED));
}

static void launch(int times) {
    while (times--) OK(gputapReportLaunch(NEW(GputapLaunch, .kernel_name = "k"), NULL));
}

static uint64_t written(void) {
    GputapCounters *counters = NEW(GputapCounters);
    OK(gputapGetCounters(counters));
    EQUAL(counters->dropped, 0);
    return counters->written;
}

static int entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int main(void) {
    launch(1);
    OK(gputapFlush());
    FAILS(INVALID_STATE, gputapStopRecording(), "not recording");
    CHECK(written() == 0 && entries(".") == 0 && entries("/proc/self/task") == 1);
    FAILS(IO, start("/dev/null/trace"), "/dev/null/trace");

    OK(start("first"));
    FAILS(INVALID_STATE, start("other"), "already recording");
    launch(10);
    OK(gputapFlush());
    uint64_t flushed = written();
    CHECK(flushed >= 10);
    launch(5);
    OK(gputapStopRecording());
    EQUAL(written(), flushed + 5);
    EQUAL(entries("."), 1);
    launch(1);

    // This one is finished at exit.
    OK(start("second"));
    launch(3);
}
