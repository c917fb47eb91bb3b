// gputap's C API. docs/c-api.md is the guide. SPDX-License-Identifier: Apache-2.0
//
// Rules that hold throughout:
//  - Zero a struct, then set its struct_size to sizeof the struct. Structs only grow at their ends, so a program
//    built with an older or a newer header works. gputap reads the fields that your struct lacks as zero.
//    A struct that gputap lends may lack fields that were added since its version: check its struct_size for those.
//  - A call returns GPUTAP_OK or a code that says why not, and gputapLastError() then has a message.
//  - Any thread may make any call, but not from a signal handler.
//  - Who allocates, frees. gputap copies what it keeps, and lends an event only until the callback returns.
//  - Times are nanoseconds on CLOCK_MONOTONIC. Text is UTF-8.
//
// cbindgen makes this file from src/ffi. Edit that, and run `GPUTAP_UPDATE_HEADER=1 cargo test header`.

#ifndef GPUTAP_H
#define GPUTAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// In place of a device's ordinal: host memory, or a call with no device.
#define GPUTAP_NO_DEVICE -1

// gputap's correlation ids start here. A runtime that numbers its own calls stays below.
#define GPUTAP_FIRST_CORRELATION_ID 1099511627776

// What a call returns: `GPUTAP_OK`, `GPUTAP_EMPTY` or a `GPUTAP_ERROR_*`. Later versions may add errors.
typedef int32_t GputapStatus;
#define GPUTAP_OK 0
// There was nothing to take. This is no failure.
#define GPUTAP_EMPTY 1
// A null pointer, a struct_size that is too small, or a value that means nothing.
#define GPUTAP_ERROR_INVALID_ARGUMENT 2
// The handle or name is unknown, or is no longer registered.
#define GPUTAP_ERROR_NOT_FOUND 3
// The call came at the wrong time, such as a second start.
#define GPUTAP_ERROR_INVALID_STATE 4
// A stated limit was reached.
#define GPUTAP_ERROR_LIMIT 5
// A file could not be written.
#define GPUTAP_ERROR_IO 6
// CUDA's events were asked for, and there is no way to get them in this process.
#define GPUTAP_ERROR_NO_SOURCE 7
// An older copy of gputap was loaded first, and lacks this function.
#define GPUTAP_ERROR_UNSUPPORTED 8
// A bug in gputap.
#define GPUTAP_ERROR_INTERNAL 9
// A plugin's profiler failed.
#define GPUTAP_ERROR_PROFILER 10

// A `CUstream`, one of `GPUTAP_STREAM_*`, or the number that a reporting runtime gives its stream.
typedef uint64_t GputapStream;
// CUDA's legacy default stream.
#define GPUTAP_STREAM_DEFAULT 0
// The calling thread's own default stream.
#define GPUTAP_STREAM_PER_THREAD 2

// A kernel launch.
//
// The structs of all calls start with the same eight fields. When reporting, any of them but struct_size may be 0.
typedef struct GputapLaunch {
    size_t struct_size;
    // Unique in the process. It pairs Begin with Complete, and a call with its device work.
    uint64_t correlation_id;
    // When the call was entered, and when it returned. The end is 0 in a Begin.
    uint64_t begin_ns;
    uint64_t end_ns;
    GputapStream stream;
    // The device's ordinal, or `GPUTAP_NO_DEVICE`.
    int32_t device;
    // What the call returned, such as a `CUresult`. Anything but 0 is a failure, which did no work.
    int32_t status;
    // The function that was called, such as "cuLaunchKernel".
    const char *api;
    // The kernel's name, which a listener gets demangled.
    const char *kernel_name;
    // Threads in each block: CUDA's blockDim. They are 0 from the deprecated cuLaunch and cuLaunchGrid.
    uint32_t thread_dims[3];
    // The number of blocks: CUDA's gridDim.
    uint32_t block_dims[3];
    // The `CUfunction` or `CUkernel`.
    uint64_t kernel;
    uint32_t shared_memory_bytes;
    // 0 if the driver cannot tell. Arguments that came packed in a buffer of unknown layout count as one.
    uint32_t arg_count;
    // Where each argument's value is, and its size in bytes. They are never written to a trace.
    const void *const *args;
    const size_t *arg_sizes;
} GputapLaunch;

// One of `GPUTAP_MEMCPY_*`.
typedef int32_t GputapMemcpyDirection;
#define GPUTAP_MEMCPY_UNKNOWN 0
#define GPUTAP_MEMCPY_H2D 1
#define GPUTAP_MEMCPY_D2H 2
#define GPUTAP_MEMCPY_D2D 3
// From one device to another.
#define GPUTAP_MEMCPY_PEER 4
#define GPUTAP_MEMCPY_H2H 5

// A copy. A batch gives one for each of its copies, all with one correlation id.
typedef struct GputapMemcpy {
    size_t struct_size;
    uint64_t correlation_id;
    uint64_t begin_ns;
    uint64_t end_ns;
    GputapStream stream;
    int32_t device;
    int32_t status;
    const char *api;
    // In bytes.
    uint64_t size;
    GputapMemcpyDirection direction;
    // Not 0 if the host side is ordinary memory, which the driver has to stage.
    uint32_t pageable;
    // Host addresses, device addresses or arrays' handles.
    uint64_t source;
    uint64_t destination;
} GputapMemcpy;

typedef void (*GputapMemcpyCallback)(void *user_data, const GputapMemcpy *copy);

// One of `GPUTAP_WAIT_*`.
typedef int32_t GputapWaitTarget;
#define GPUTAP_WAIT_STREAM 0
#define GPUTAP_WAIT_CONTEXT 1
#define GPUTAP_WAIT_EVENT 2

// A call that blocks the host until a stream, a context or an event is done.
typedef struct GputapWait {
    size_t struct_size;
    uint64_t correlation_id;
    uint64_t begin_ns;
    uint64_t end_ns;
    // It means something only when the target is a stream.
    GputapStream stream;
    int32_t device;
    int32_t status;
    const char *api;
    GputapWaitTarget target;
    uint32_t reserved;
    // The `CUstream`, `CUcontext` or `CUevent`.
    uint64_t handle;
} GputapWait;

typedef void (*GputapWaitCallback)(void *user_data, const GputapWait *wait);

// A fill.
typedef struct GputapMemset {
    size_t struct_size;
    uint64_t correlation_id;
    uint64_t begin_ns;
    uint64_t end_ns;
    GputapStream stream;
    int32_t device;
    int32_t status;
    const char *api;
    // In bytes.
    uint64_t size;
    uint64_t destination;
} GputapMemset;

// A launch of a CUDA graph: one call that owns all its nodes.
typedef struct GputapGraphLaunch {
    size_t struct_size;
    uint64_t correlation_id;
    uint64_t begin_ns;
    uint64_t end_ns;
    GputapStream stream;
    int32_t device;
    int32_t status;
    const char *api;
    // The `CUgraphExec`.
    uint64_t graph;
} GputapGraphLaunch;

// One of `GPUTAP_MEMORY_*`.
typedef int32_t GputapMemoryKind;
#define GPUTAP_MEMORY_DEVICE 0
#define GPUTAP_MEMORY_MANAGED 1
// Page-locked host memory. It has totals of its own, under `GPUTAP_NO_DEVICE`.
#define GPUTAP_MEMORY_PINNED 2
// From a stream-ordered pool, or a graph's memory node.
#define GPUTAP_MEMORY_POOL 3
// Physical memory of the virtual-memory API. Its address is the handle.
#define GPUTAP_MEMORY_VIRTUAL 4
// A CUDA array. Its address is the handle.
#define GPUTAP_MEMORY_ARRAY 5
// What a caching allocator took from the driver. It counts as reserved.
#define GPUTAP_MEMORY_SEGMENT 6
// What a caching allocator handed out of a segment. It counts as allocated.
#define GPUTAP_MEMORY_BLOCK 7

// An allocation or a free.
typedef struct GputapMemoryRecord {
    size_t struct_size;
    uint64_t address;
    // In bytes, and negative for a free. It is 0 for a free of memory that was allocated before gputap looked.
    int64_t size;
    // What an allocator has handed out on the device after this change. Where none reports, it equals total_reserved.
    uint64_t total_allocated;
    // What the process holds from the driver on the device after this change.
    uint64_t total_reserved;
    uint64_t timestamp_ns;
    GputapStream stream;
    int32_t device;
    GputapMemoryKind kind;
} GputapMemoryRecord;

// One of `GPUTAP_WORK_*`.
typedef int32_t GputapWorkKind;
#define GPUTAP_WORK_KERNEL 0
#define GPUTAP_WORK_MEMCPY 1
#define GPUTAP_WORK_MEMSET 2
// A graph, timed as a whole.
#define GPUTAP_WORK_GRAPH 3

// An operation as the device ran it.
typedef struct GputapDeviceWork {
    size_t struct_size;
    // That of the call which asked for it, or 0 if no call is known. All the nodes of a graph have the launch's.
    uint64_t correlation_id;
    // When the device began and ended it, on the host's clock.
    uint64_t begin_ns;
    uint64_t end_ns;
    GputapStream stream;
    int32_t device;
    GputapWorkKind kind;
    // A kernel's name.
    const char *kernel_name;
    // The bytes of a copy or a fill.
    uint64_t size;
    GputapMemcpyDirection direction;
    uint32_t reserved;
} GputapDeviceWork;

// Which events a listener, a profiler or a recording needs: one of `GPUTAP_SOURCES_*`. Each gets every event that
// there is. This only says how far gputap goes to get CUDA's, and what counts as failure.
typedef int32_t GputapSources;
// As `GPUTAP_SOURCES_CUDA` on a machine that has a CUDA driver, and `GPUTAP_SOURCES_REPORTED` on any other.
#define GPUTAP_SOURCES_AUTO 0
// CUDA's events are needed. They come from the preloaded shim or traced entry points, or else from CUPTI, which is
// held for as long as the consumer lasts. With none of those the call fails with `GPUTAP_ERROR_NO_SOURCE`.
#define GPUTAP_SOURCES_CUDA 1
// What the runtime reports is enough. gputap does not reach for the driver or for CUPTI.
#define GPUTAP_SOURCES_REPORTED 2

// Callbacks for events as they happen. Any of them may be null.
//
// A callback runs on the thread that made the call, so several can run at once. A Submit comes when its call has
// returned. A listener gets Complete only if it got Begin. Work that goes into a graph being captured does not run,
// and is not delivered. CUDA calls made inside a callback pass through untraced. No exception may leave a callback.
typedef struct GputapTraceListener {
    size_t struct_size;
    // Passed to every callback.
    void *user_data;
    // Runs exactly once, when the listener is unregistered and its last callback has returned.
    void (*destroy)(void *user_data);
    void (*launch_submit)(void *user_data, const GputapLaunch *launch);
    GputapMemcpyCallback synchronous_memcpy_h2d_begin;
    GputapMemcpyCallback synchronous_memcpy_h2d_complete;
    GputapMemcpyCallback synchronous_memcpy_d2h_begin;
    GputapMemcpyCallback synchronous_memcpy_d2h_complete;
    GputapWaitCallback block_host_until_done_begin;
    GputapWaitCallback block_host_until_done_complete;
    // Every other copy: asynchronous, device to device, peer, host to host.
    GputapMemcpyCallback memcpy_submit;
    void (*memset_submit)(void *user_data, const GputapMemset *fill);
    void (*graph_launch_submit)(void *user_data, const GputapGraphLaunch *launch);
    // Records of different threads can overtake each other here. A memory recorder keeps their order.
    void (*memory_record)(void *user_data, const GputapMemoryRecord *record);
    // Runs on a thread of gputap's, or on the one that reports the work. Setting it asks for device timing.
    void (*device_work_complete)(void *user_data, const GputapDeviceWork *work);
    GputapSources sources;
    uint32_t reserved;
} GputapTraceListener;

// Names a listener, a memory recorder, a factory or a session. It is never 0, and is never used twice.
typedef uint64_t GputapHandle;

typedef struct GputapMemoryRecorderOptions {
    size_t struct_size;
    // How many records can wait. When that many do, new ones are dropped and counted. 0 means 65,536.
    size_t capacity;
    GputapSources sources;
    uint32_t reserved;
} GputapMemoryRecorderOptions;

// What the host asks of a session. Each factory is lent it, with the defaults filled in.
typedef struct GputapProfilerContext {
    size_t struct_size;
    // The host's eager context, or whatever else it shares with its plugins. gputap never reads it.
    void *eager_context;
    GputapSources sources;
    // Not 0 to ask for the times at which devices ran the work, besides the host's calls.
    uint32_t device_times;
    // The most events that a profiler should keep. 0 means a million. gputap's tracer counts the rest as dropped.
    size_t max_events;
} GputapProfilerContext;

// What a profiler gives back besides its status. It comes zeroed, with room for any later version's fields.
//
// gputap copies what it points to as soon as the callback has returned, so keep that in `user_data`.
typedef struct GputapProfilerReply {
    size_t struct_size;
    // Why the callback failed.
    const char *message;
    // From collect_data: the serialized message. Leave it empty for a format that the profiler does not have.
    const void *data;
    size_t data_size;
} GputapProfilerReply;

typedef GputapStatus (*GputapProfilerCallback)(void *user_data, GputapProfilerReply *reply);

// Which protobuf message profilers give: one of `GPUTAP_FORMAT_*`. Later versions may add some.
typedef int32_t GputapDataFormat;
// `tensorflow.RunMetadata`, with step stats.
#define GPUTAP_FORMAT_RUN_METADATA 0
// `tensorflow.profiler.XSpace`.
#define GPUTAP_FORMAT_XSPACE 1

typedef GputapStatus (*GputapCollectDataCallback)(void *user_data,
                                                  GputapDataFormat format,
                                                  struct GputapProfilerReply *reply);

// One session's profiler. Any callback may be null.
//
// Each is called at most once, in the order start, stop, collect_data, and never two at a time, so a profiler needs
// no locks. One that returns anything but `GPUTAP_OK` has failed, and only `destroy` follows it. CUDA calls made
// inside a callback pass through untraced. No exception may leave a callback.
typedef struct GputapProfiler {
    size_t struct_size;
    void *user_data;
    // Runs exactly once, when the session is destroyed.
    void (*destroy)(void *user_data);
    GputapProfilerCallback start;
    GputapProfilerCallback stop;
    GputapCollectDataCallback collect_data;
} GputapProfiler;

// Makes a profiler for each session.
typedef struct GputapProfilerFactory {
    size_t struct_size;
    void *user_data;
    // Runs exactly once, when the factory is unregistered and its last call has returned. It may be null.
    void (*destroy)(void *user_data);
    // Fills in `profiler` and returns true, or returns false to decline. `profiler` comes zeroed, with room for any
    // later version's fields. No two factories are called at a time.
    bool (*create)(void *user_data, const GputapProfilerContext *context, GputapProfiler *profiler);
    // What error messages call its profilers. It may be null.
    const char *name;
} GputapProfilerFactory;

// One of `GPUTAP_RANGE_*`.
typedef int32_t GputapRangeKind;
// Named by the program's author.
#define GPUTAP_RANGE_USER 0
// A framework's operator.
#define GPUTAP_RANGE_OPERATOR 1
// One iteration of the program's main loop.
#define GPUTAP_RANGE_STEP 2

typedef struct GputapRecordingOptions {
    size_t struct_size;
    // The trace's folder, which is made if need be. The process adds one file to it, and overwrites none.
    const char *output;
    // Where the ring goes. Null means `GPUTAP_RING_DIR`, or else /dev/shm.
    const char *ring_dir;
    GputapSources sources;
    uint32_t reserved;
} GputapRecordingOptions;

// Totals over all the recordings of this process.
typedef struct GputapCounters {
    size_t struct_size;
    // The records that are in a trace file.
    uint64_t written;
    // The records that found the ring full, or could not be written.
    uint64_t dropped;
} GputapCounters;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of the latest call on this thread that did not return `GPUTAP_OK`. It is never null, and stays valid
// until the thread's next such call.
const char *gputapLastError(void);

// Starts to deliver events to a listener, and gives the handle that unregisters it. `handle` may be null.
//
// gputap copies the struct. If the call fails, `destroy` is not called and `user_data` stays the caller's.
// At most 64 listeners and running sessions of profilers exist at a time.
GputapStatus gputapRegisterTraceListener(const GputapTraceListener *listener, GputapHandle *handle);

// Stops a listener. When this returns, no callback of it runs any more and `destroy` has run. It waits for callbacks
// that are running on other threads, and never for the GPU: a call that is blocked there gets no Complete.
//
// From inside any listener's callback it does not wait. No new callback starts, and `destroy` runs when the last has
// returned.
GputapStatus gputapUnregisterTraceListener(GputapHandle handle);

// Makes a memory recorder, switched off. `options` may be null. Each recorder has a queue of its own.
GputapStatus gputapCreateMemoryRecorder(const GputapMemoryRecorderOptions *options, GputapHandle *recorder);

// Switches the recorder on or off. Totals are followed either way, and records that wait can still be taken.
GputapStatus gputapSetMemoryRecorderEnabled(GputapHandle recorder, bool enabled);

// Takes the oldest record, or returns `GPUTAP_EMPTY`. Set `record->struct_size` first.
GputapStatus gputapPopMemoryRecord(GputapHandle recorder, GputapMemoryRecord *record);

// Says whether no record waits.
GputapStatus gputapIsMemoryRecorderEmpty(GputapHandle recorder, bool *empty);

// Says how many records found the queue full.
GputapStatus gputapGetDroppedMemoryRecords(GputapHandle recorder, uint64_t *dropped);

// Frees the recorder and the records that wait in it.
GputapStatus gputapDestroyMemoryRecorder(GputapHandle recorder);

// Adds a factory after those that are registered, of which gputap's own tracer is the first. `handle` may be null.
//
// gputap copies the struct. If the call fails, `destroy` is not called and `user_data` stays the caller's.
GputapStatus gputapRegisterProfilerFactory(const GputapProfilerFactory *factory, GputapHandle *handle);

// Takes a factory out. When this returns, it is not called any more and its `destroy` has run. The profilers that it
// made live on until their sessions are destroyed.
//
// From inside any callback it does not wait, and `destroy` runs when the factory's last call has returned.
GputapStatus gputapUnregisterProfilerFactory(GputapHandle handle);

// Opens a named range on this thread. Work launched until it is popped belongs to it. Names are cut at 4,096 bytes.
GputapStatus gputapPushRange(const char *name, GputapRangeKind kind);

// Closes the range that this thread pushed last.
GputapStatus gputapPopRange(void);

// Opens a range that need not nest, and gives its id, which is never 0. Work that this thread launches until it ends
// belongs to it, except in `gputap memory` and pprof. From when a thread begins a step here until it ends it, the
// steps that it pushes are the user's ranges, so that a loop which is marked twice counts once.
GputapStatus gputapBeginRange(const char *name, GputapRangeKind kind, uint64_t *id);

// Closes a range from `gputapBeginRange`. Any thread may do so. An id that is not open closes nothing.
GputapStatus gputapEndRange(uint64_t id);

// Starts to write a trace, as `GPUTAP_OUTPUT` does under the preload. A process has one recording at a time, and each
// child that it forks gets its own. The trace is finished at exit, and can be read after any other death.
GputapStatus gputapStartRecording(const GputapRecordingOptions *options);

// Waits, for at most five seconds, until the file holds every event so far. Device times that have not come in yet
// are not waited for. Fails if anything could not be written since the start. Without a recording it does nothing.
GputapStatus gputapFlush(void);

// Flushes and finishes the trace, ends the writer thread and frees the ring. Listeners go on.
GputapStatus gputapStopRecording(void);

// Reads the counters. Set `counters->struct_size` first.
GputapStatus gputapGetCounters(GputapCounters *counters);

// Reports a kernel launch that has been made. A time that is 0 means now.
//
// Here and below, `correlation_id` is null or receives the call's id: the struct's, or a new one if that is 0.
// Report only what gputap does not see by itself, or it counts twice. What is reported from inside a callback is
// recorded, and is not delivered to listeners.
GputapStatus gputapReportLaunch(const GputapLaunch *launch, uint64_t *correlation_id);

// Reports an asynchronous copy that has been submitted.
GputapStatus gputapReportMemcpy(const GputapMemcpy *copy, uint64_t *correlation_id);

// Reports a fill that has been submitted.
GputapStatus gputapReportMemset(const GputapMemset *fill, uint64_t *correlation_id);

// Reports that a synchronous copy begins now. The struct's times and status are not read.
// `gputapReportComplete` must follow on the same thread. Until then the trace shows the call as open.
GputapStatus gputapReportMemcpyBegin(const GputapMemcpy *copy, uint64_t *correlation_id);

// Reports that the host begins to wait now, in the same way.
GputapStatus gputapReportWaitBegin(const GputapWait *wait, uint64_t *correlation_id);

// Reports that a copy or a wait which began on this thread has returned `status`.
GputapStatus gputapReportComplete(uint64_t correlation_id, int32_t status);

// Reports when the device ran an operation. Any thread may do so, at any time after it.
GputapStatus gputapReportDeviceWork(const GputapDeviceWork *work);

// Reports an allocation: its address, size, stream, device and kind. gputap works out the totals and the time.
// Segments and blocks change the totals alone, and every other kind also counts as a call.
GputapStatus gputapReportAllocation(const GputapMemoryRecord *record);

// Reports a free, with the address, device and kind that the allocation had. The size is not read.
GputapStatus gputapReportFree(const GputapMemoryRecord *record);

// Reports an allocation that found no memory: the size that was asked for, with its stream, device and kind.
// `gputap memory` shows who held the memory at that moment. It changes no total, and only the trace has it.
GputapStatus gputapReportOutOfMemory(const GputapMemoryRecord *record);

// Calls every factory, in order, and gives a session of the profilers that they made. `context` may be null.
//
// Calls on a session take turns. From inside any callback, one that would have to wait for its turn returns
// `GPUTAP_ERROR_INVALID_STATE` instead, and so does this call while factories are being called.
GputapStatus gputapCreateProfilers(const GputapProfilerContext *context, GputapHandle *session);

// Starts each profiler, in order. A session starts only once.
//
// Here and below, a profiler that fails drops out and the others go on. The call then returns
// `GPUTAP_ERROR_PROFILER`, or the tracer's `GPUTAP_ERROR_NO_SOURCE` or `GPUTAP_ERROR_LIMIT`, and the message names
// each one that failed.
GputapStatus gputapStartProfilers(GputapHandle session);

// Stops each profiler, the last first. It does not wait for the GPU: synchronize first to have every device time.
GputapStatus gputapStopProfilers(GputapHandle session);

// Gives the data of all the profilers as one serialized message, after stopping them if they still run.
//
// The bytes are the session's, and stay valid until it is destroyed. If a profiler fails, they are those of the
// others. After any other error `*size` is 0. Asking again gives the same answer, and only in the same format.
GputapStatus gputapCollectProfilerData(GputapHandle session, GputapDataFormat format, const void **data, size_t *size);

// Stops the profilers if they still run, destroys them, and frees the data.
//
// From inside any callback it does not wait, and all that happens when the call in progress ends.
GputapStatus gputapDestroyProfilers(GputapHandle session);

// Gives a traced stand-in for a function of the CUDA driver, to call in its place.
//
// `real` is what `dlsym` or `cuGetProcAddress` gave, and `name` is what it was asked for, such as "cuMemAlloc_v2".
// A function that gputap does not trace comes back as it is, so pass every one through here: gputap also has to see
// unloads, captures and graphs. The stand-in for `cuGetProcAddress` hands out traced functions by itself. The driver
// stays loaded from then on. Call this before registering a listener, which then needs no CUPTI.
GputapStatus gputapTraceEntryPoint(const char *name, void *real, void **traced);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUTAP_H */
