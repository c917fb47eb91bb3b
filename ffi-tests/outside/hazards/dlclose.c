/* Closes gputap and the driver while a recording is on and a thread that used them lives. Usage: dlclose CORE FOLDER */
#include "hazard.h"

#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void *core;
static long reported, closed;

static void report(void) {
    OK(FIND(core, gputapReportLaunch)(SIZED(GputapLaunch, .kernel_name = "k"), NULL));
    ADD(launched, 1);
}

static void *outlive_the_library(void *unused) {
    report(), ADD(reported, 1);
    AWAIT(LOAD(closed) == LOAD(reported));
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    for (int round = 1; round <= 3; round++) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        CHECK(driver && (core = dlopen(argv[1], RTLD_NOW)));
        OK(FIND(driver, cuInit)(0));
        if (round == 1) OK(FIND(core, gputapStartRecording)(SIZED(GputapRecordingOptions, .output = argv[2])));
        report();
        pthread_t thread = start_thread(outlive_the_library, NULL, 0);
        AWAIT(LOAD(reported) == round);
        OK(dlclose(core) || dlclose(driver));
        ADD(closed, 1);
        join(thread);
        /* Long enough for gputap's threads to wake and run its code. */
        usleep(round == 3 ? 300000 : 0);
        pid_t child = fork();
        if (child == 0) exit(7);
        expect_exit(7, child);
    }
    return finish();
}
