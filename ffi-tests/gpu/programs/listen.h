/* Loads gputap into a program that already uses CUDA, and tells what a listener hears of some work. */
#ifndef LISTEN_H
#define LISTEN_H

#include <unistd.h>

#include "common.h"
#include "gputap.h"

#define GPUTAP(name) ((__typeof__(&name))symbol_in(library_path, #name))

static struct { long long launches, copies, waits, allocations, frees, timed; } heard;

/* Each of the programs launches only `mix` while we listen, with a pointer and a 32-bit number. */
static void on_launch(void *unused, const GputapLaunch *launch) {
    (void)unused;
    int sized = launch->arg_count == 2 && launch->arg_sizes[0] == 8 && launch->arg_sizes[1] == 4;
    heard.launches += sized && launch->kernel_name && !strncmp(launch->kernel_name, "mix", 3);
}

static void on_copy(void *unused, const GputapMemcpy *copy) {
    (void)unused;
    heard.copies += copy->status == 0;
}

static void on_wait(void *unused, const GputapWait *wait) {
    (void)unused;
    heard.waits += wait->status == 0;
}

static void on_memory(void *unused, const GputapMemoryRecord *record) {
    (void)unused;
    heard.allocations += record->size > 0;
    heard.frees += record->size < 0;
}

static void on_work(void *unused, const GputapDeviceWork *work) {
    (void)unused;
    if (work->kind == GPUTAP_WORK_KERNEL && work->correlation_id != 0 && work->end_ns > work->begin_ns) {
        __atomic_fetch_add(&heard.timed, 1, __ATOMIC_SEQ_CST);
    }
}

/* Runs `work` three times, and listens to the second alone. */
static void listen_to(void (*work)(void), long long launches) {
    GputapTraceListener listener;
    GputapHandle handle;
    memset(&listener, 0, sizeof listener);
    listener.struct_size = sizeof listener;
    listener.sources = GPUTAP_SOURCES_CUDA;
    listener.launch_submit = on_launch;
    listener.synchronous_memcpy_h2d_complete = listener.synchronous_memcpy_d2h_complete = on_copy;
    listener.block_host_until_done_complete = on_wait;
    listener.memory_record = on_memory;
    listener.device_work_complete = on_work;

    work();
    if (GPUTAP(gputapRegisterTraceListener)(&listener, &handle) != GPUTAP_OK) {
        fprintf(stderr, "%s\n", GPUTAP(gputapLastError)());
        exit(1);
    }
    work();
    for (int i = 0; i < 500 && __atomic_load_n(&heard.timed, __ATOMIC_SEQ_CST) < launches; i++) usleep(10000);
    OK(GPUTAP(gputapUnregisterTraceListener)(handle));
    work();

    tell("heard:launches", heard.launches);
    tell("heard:copies", heard.copies);
    tell("heard:waits", heard.waits);
    tell("heard:allocations", heard.allocations);
    tell("heard:frees", heard.frees);
    tell("heard:timed", heard.timed);
}

#endif
