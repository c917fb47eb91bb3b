// A profiler plugin in C. It adds one node to the RunMetadata, which says how many page faults the session saw.
//
//   cc -shared -fPIC profiler_plugin.c $(pkg-config --cflags --libs gputap) -o profiler_plugin.so
//   gputap run -o trace --plugin profiler_plugin.so -- ./program     # leaves trace/HOST-PID.run_metadata.pb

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
    struct message run_metadata;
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

static GputapStatus collect_data(void *user_data, GputapDataFormat format, GputapProfilerReply *reply) {
    struct fault_profiler *self = user_data;
    if (format != GPUTAP_FORMAT_RUN_METADATA) return GPUTAP_OK;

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
    add_bytes(&self->run_metadata, 1, step.bytes, step.size);      // RunMetadata.step_stats

    // These bytes have to outlive the call.
    reply->data = self->run_metadata.bytes;
    reply->data_size = self->run_metadata.size;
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
