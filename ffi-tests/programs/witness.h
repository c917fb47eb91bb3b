// A listener that notes which of its slots are called, and keeps the latest event of each kind.

#ifndef WITNESS_H
#define WITNESS_H

#include "check.h"

struct witness {
    char journal[JOURNAL_BYTES];
    GputapLaunch launch;
    GputapGraphLaunch graph;
    GputapMemcpy copy_begin, copy;
    GputapMemset fill;
    GputapWait wait_begin, wait;
    GputapMemoryRecord memory;
    GputapDeviceWork work;
    // Copies of what the latest events only lent.
    char api[64], kernel_name[64];
    uint64_t args[4];
    size_t arg_sizes[4];
};

#define KEEP(buffer, text) snprintf(buffer, sizeof(buffer), "%s", text)
#define SLOT(name, Event, field, ...)                                        \
    static inline void witness_##name(void *user_data, const Event *event) { \
        struct witness *self = user_data;                                    \
        EQUAL(event->struct_size, sizeof *event);                            \
        note(self->journal, #name);                                          \
        self->field = *event;                                                \
        __VA_ARGS__;                                                         \
    }
#define CALL_SLOT(name, Event, field, ...) SLOT(name, Event, field, KEEP(self->api, event->api); __VA_ARGS__)

static inline void keep_launch(struct witness *self, const GputapLaunch *launch) {
    KEEP(self->kernel_name, launch->kernel_name);
    CHECK(launch->arg_count <= 4);
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        CHECK(launch->arg_sizes[i] <= sizeof *self->args);
        self->args[i] = 0;
        memcpy(&self->args[i], launch->args[i], self->arg_sizes[i] = launch->arg_sizes[i]);
    }
}

CALL_SLOT(launch, GputapLaunch, launch, keep_launch(self, event))
CALL_SLOT(graph, GputapGraphLaunch, graph)
CALL_SLOT(h2d_begin, GputapMemcpy, copy_begin)
CALL_SLOT(h2d_complete, GputapMemcpy, copy)
CALL_SLOT(d2h_begin, GputapMemcpy, copy_begin)
CALL_SLOT(d2h_complete, GputapMemcpy, copy)
CALL_SLOT(copy, GputapMemcpy, copy)
CALL_SLOT(fill, GputapMemset, fill)
CALL_SLOT(wait_begin, GputapWait, wait_begin)
CALL_SLOT(wait_complete, GputapWait, wait)
SLOT(memory, GputapMemoryRecord, memory)
SLOT(work, GputapDeviceWork, work, KEEP(self->kernel_name, event->kernel_name))

static inline void witness_destroy(void *user_data) { note(((struct witness *)user_data)->journal, "destroy"); }

// Every slot but that of device work, which would ask for device timing.
static inline GputapTraceListener witness_vtable(struct witness *self) {
    return *NEW(
        GputapTraceListener, .user_data = self, .destroy = witness_destroy, .launch_submit = witness_launch,
        .synchronous_memcpy_h2d_begin = witness_h2d_begin, .synchronous_memcpy_h2d_complete = witness_h2d_complete,
        .synchronous_memcpy_d2h_begin = witness_d2h_begin, .synchronous_memcpy_d2h_complete = witness_d2h_complete,
        .block_host_until_done_begin = witness_wait_begin, .block_host_until_done_complete = witness_wait_complete,
        .memcpy_submit = witness_copy, .memset_submit = witness_fill, .graph_launch_submit = witness_graph,
        .memory_record = witness_memory);
}

#define LISTEN(self, sources_)                             \
    ({                                                     \
        GputapTraceListener vtable = witness_vtable(self); \
        vtable.sources = sources_;                         \
        GputapHandle handle = 0;                           \
        OK(gputapRegisterTraceListener(&vtable, &handle)); \
        handle;                                            \
    })

#endif
