/* Beside the preloaded gputap it loads another copy, as a wheel would bring along. Usage: two_copies COPY */
#include "hazard.h"

#define SECOND(name) ((__typeof__(name) *)dlsym(second, #name))

static long heard;

static void hear(void *unused, const GputapLaunch *seen) { (void)unused, (void)seen, heard++; }

int main(int argc, char **argv) {
    void *second = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(second && SECOND(gputapFlush) != gputapFlush);
    start_cuda();
    OK(SECOND(gputapRegisterTraceListener)(SIZED(GputapTraceListener, .launch_submit = hear), NULL));
    EXPECT(GPUTAP_ERROR_INVALID_STATE, SECOND(gputapStartRecording)(SIZED(GputapRecordingOptions, .output = "other")));
    work(10);
    OK(SECOND(gputapReportLaunch)(SIZED(GputapLaunch, .kernel_name = "k"), NULL));
    EXPECT(ADD(launched, 1), heard);
    OK(dlclose(second));
    work(10);
    return finish();
}
