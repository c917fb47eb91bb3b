// A plugin whose profiler cannot start. Built with -DIDLE, it registers nothing.

#include <gputap.h>

#ifndef IDLE
static GputapStatus start(void *message, GputapProfilerReply *reply) {
    reply->message = message;
    return GPUTAP_ERROR_PROFILER;
}

static bool create(void *message, const GputapProfilerContext *context, GputapProfiler *profiler) {
    *profiler = (GputapProfiler){.struct_size = sizeof *profiler, .user_data = message, .start = start};
    return context != NULL;
}

__attribute__((constructor)) static void register_factory(void) {
    GputapProfilerFactory factory = {sizeof factory, "the counters are busy", NULL, create, "troubled"};
    gputapRegisterProfilerFactory(&factory, NULL);
}
#endif
