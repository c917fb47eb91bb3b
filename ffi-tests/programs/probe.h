// A profiler plugin that notes each call in a journal, as "a.start", and can be told to misbehave.

#ifndef PROBE_H
#define PROBE_H

#include "check.h"

static char journal[JOURNAL_BYTES];

struct probe {
    const char *name;
    bool declines;
    // The callback that fails, and with what message.
    const char *fails, *message;
    // Runs inside each callback.
    void (*inside)(const char *callback);
    const char *data;
    // What it was given.
    GputapProfilerContext context;
    GputapDataFormat format;
};

static inline GputapStatus probe_called(struct probe *self, const char *callback, GputapProfilerReply *reply) {
    char word[64];
    snprintf(word, sizeof word, "%s.%s", self->name, callback);
    if (self->inside) self->inside(callback);
    note(journal, word);
    if (!self->fails || strcmp(self->fails, callback)) return GPUTAP_OK;
    reply->message = self->message;
    return 77;
}

static inline GputapStatus probe_start(void *self, GputapProfilerReply *reply) {
    return probe_called(self, "start", reply);
}
static inline GputapStatus probe_stop(void *self, GputapProfilerReply *reply) {
    return probe_called(self, "stop", reply);
}
static inline void probe_destroy(void *self) { probe_called(self, "destroy", NULL); }
static inline void probe_retire(void *self) { probe_called(self, "retire", NULL); }

static inline GputapStatus probe_collect(void *user_data, GputapDataFormat format, GputapProfilerReply *reply) {
    struct probe *self = user_data;
    self->format = format;
    reply->data = self->data;
    reply->data_size = self->data ? strlen(self->data) : 0;
    return probe_called(self, "collect", reply);
}

static inline bool probe_create(void *user_data, const GputapProfilerContext *context, GputapProfiler *profiler) {
    struct probe *self = user_data;
    self->context = *context;
    probe_called(self, "create", NULL);
    *profiler = *NEW(GputapProfiler, .user_data = self, .destroy = probe_destroy, .start = probe_start,
                     .stop = probe_stop, .collect_data = probe_collect);
    return !self->declines;
}

static inline GputapHandle add_factory(struct probe *probe) {
    GputapHandle handle;
    OK(gputapRegisterProfilerFactory(NEW(GputapProfilerFactory, .user_data = probe, .destroy = probe_retire,
                                         .create = probe_create, .name = probe->name),
                                     &handle));
    return handle;
}

static inline GputapHandle new_session(void) {
    GputapHandle session;
    OK(gputapCreateProfilers(NEW(GputapProfilerContext, .sources = GPUTAP_SOURCES_REPORTED), &session));
    return session;
}

#endif
