// A profiler plugin in C. It adds one event to a profile, which says how many page faults the session saw.
//
//   cc -shared -fPIC profiler_plugin.c $(pkg-config --cflags --libs gputap) -o profiler_plugin.so
//   gputap run -o trace --plugin profiler_plugin.so -- ./program     # leaves trace/HOST-PID.run_metadata.pb
//   GPUTAP_PLUGINS=./profiler_plugin.so python train.py              # joins TensorFlow's and JAX's profiles

#include <gputap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

// Just enough of protobuf, for messages under 128 bytes. A larger plugin would use generated classes.
struct message {
    size_t size;
    unsigned char bytes[128];
};

static void add_number(struct message *to, int field, uint64_t number) {
    to->bytes[to->size++] = field << 3;
    for (; number > 127; number >>= 7) to->bytes[to->size++] = number | 128;
    to->bytes[to->size++] = number;
}

static void add_bytes(struct message *to, int field, const void *bytes, size_t size) {
    to->bytes[to->size++] = field << 3 | 2;
    to->bytes[to->size++] = size;
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

struct sample {
    uint64_t micros;
    long faults;
};

struct fault_profiler {
    struct sample start, stop;
    struct message data;
};

static GputapStatus take(struct sample *sample, GputapProfilerReply *reply) {
    struct timespec now;
    struct rusage usage;
    if (clock_gettime(CLOCK_REALTIME, &now) || getrusage(RUSAGE_SELF, &usage)) {
        reply->message = "cannot read the process's counters";
        return GPUTAP_ERROR_PROFILER;
    }
    *sample = (struct sample){now.tv_sec * 1000000ull + now.tv_nsec / 1000, usage.ru_minflt + usage.ru_majflt};
    return GPUTAP_OK;
}

static GputapStatus start(void *self, GputapProfilerReply *reply) {
    return take(&((struct fault_profiler *)self)->start, reply);
}

static GputapStatus stop(void *self, GputapProfilerReply *reply) {
    return take(&((struct fault_profiler *)self)->stop, reply);
}

static void write_run_metadata(struct fault_profiler *self) {
    struct message node = {0}, device = {0}, step = {0};
    char label[64];
    snprintf(label, sizeof label, "faults = %ld page faults()", self->stop.faults - self->start.faults);
    add_bytes(&node, 1, "faults", strlen("faults"));               // NodeExecStats.node_name
    add_number(&node, 2, self->start.micros);                      // all_start_micros
    add_number(&node, 5, self->stop.micros - self->start.micros);  // all_end_rel_micros
    add_bytes(&node, 8, label, strlen(label));                     // timeline_label
    add_bytes(&device, 1, "/host:faults", strlen("/host:faults")); // DeviceStepStats.device
    add_bytes(&device, 2, node.bytes, node.size);                  // node_stats
    add_bytes(&step, 1, device.bytes, device.size);                // StepStats.dev_stats
    add_bytes(&self->data, 1, step.bytes, step.size);              // RunMetadata.step_stats
}

static void write_xspace(struct fault_profiler *self) {
    struct message event = {0}, line = {0}, title = {0}, entry = {0}, plane = {0};
    char name[32];
    snprintf(name, sizeof name, "%ld page faults", self->stop.faults - self->start.faults);
    add_number(&event, 1, 1);                                                  // XEvent.metadata_id
    add_number(&event, 2, 0);                                                  // offset_ps
    add_number(&event, 3, (self->stop.micros - self->start.micros) * 1000000); // duration_ps
    add_number(&line, 1, 1 << 30);                                             // XLine.id, which no thread has
    add_bytes(&line, 2, "faults", strlen("faults"));                           // name
    add_number(&line, 3, self->start.micros * 1000);                           // timestamp_ns
    add_bytes(&line, 4, event.bytes, event.size);                              // events
    add_number(&title, 1, 1);                                                  // XEventMetadata.id
    add_bytes(&title, 2, name, strlen(name));                                  // name
    add_number(&entry, 1, 1);                                                  // A map's key
    add_bytes(&entry, 2, title.bytes, title.size);                             // and its value
    add_bytes(&plane, 2, "/host:CPU", strlen("/host:CPU"));                    // XPlane.name
    add_bytes(&plane, 3, line.bytes, line.size);                               // lines
    add_bytes(&plane, 4, entry.bytes, entry.size);                             // event_metadata
    add_bytes(&self->data, 1, plane.bytes, plane.size);                        // XSpace.planes
}

static GputapStatus collect_data(void *user_data, GputapDataFormat format, GputapProfilerReply *reply) {
    struct fault_profiler *self = user_data;
    if (format == GPUTAP_FORMAT_RUN_METADATA) write_run_metadata(self);
    if (format == GPUTAP_FORMAT_XSPACE) write_xspace(self);
    // These bytes have to outlive the call.
    reply->data = self->data.bytes;
    reply->data_size = self->data.size;
    return GPUTAP_OK;
}

static bool create(void *user_data, const GputapProfilerContext *context, GputapProfiler *profiler) {
    (void)user_data, (void)context;
    profiler->user_data = calloc(1, sizeof(struct fault_profiler));
    profiler->destroy = free;
    profiler->start = start;
    profiler->stop = stop;
    profiler->collect_data = collect_data;
    return profiler->user_data != NULL;
}

__attribute__((constructor)) static void register_factory(void) {
    GputapProfilerFactory factory = {.struct_size = sizeof factory, .create = create, .name = "page faults"};
    if (gputapRegisterProfilerFactory(&factory, NULL) != GPUTAP_OK) fprintf(stderr, "%s\n", gputapLastError());
}
