/* A tool for CUDA_INJECTION64_PATH that prints CUPTI's callbacks and records as JSON lines, read through NVIDIA's
 * structs. It appends the raw buffers to the file $DUMP_BUFFERS. */
#include <cupti.h>
#include <inttypes.h>

#include "workload.h"

#if CUDA_VERSION >= 13000
typedef CUpti_ActivityKernel11 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif

#define FIELD(name, value) printf(", \"" name "\": %" PRIu64, (uint64_t)(value))
#define TIMES(r) \
    (FIELD("size", sizeof *r), FIELD("start", r->start), FIELD("end", r->end), FIELD("id", r->correlationId))
#define DEVICE(r) (TIMES(r), FIELD("device", r->deviceId), FIELD("graph", r->graphId), FIELD("node", r->graphNodeId))

static FILE *raw;

static void print_record(const CUpti_Activity *record) {
    printf("{\"kind\": %d", record->kind);
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const Kernel *r = (const void *)record;
        DEVICE(r), FIELD("shared", r->dynamicSharedMemory);
        printf(", \"kernel\": \"%s\", \"grid\": [%d, %d, %d], \"block\": [%d, %d, %d]", r->name, r->gridX, r->gridY,
               r->gridZ, r->blockX, r->blockY, r->blockZ);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        const CUpti_ActivityMemcpy6 *r = (const void *)record;
        DEVICE(r), FIELD("bytes", r->bytes), FIELD("copy", r->copyKind), FIELD("async", r->flags);
        FIELD("from", r->srcKind), FIELD("to", r->dstKind);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        const CUpti_ActivityMemcpyPtoP4 *r = (const void *)record;
        DEVICE(r), FIELD("bytes", r->bytes), FIELD("from", r->srcDeviceId), FIELD("to", r->dstDeviceId);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        const CUpti_ActivityMemset4 *r = (const void *)record;
        DEVICE(r), FIELD("bytes", r->bytes), FIELD("value", r->value), FIELD("async", r->flags);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) {
        const CUpti_ActivitySynchronization2 *r = (const void *)record;
        TIMES(r), FIELD("type", r->type);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
        const CUpti_ActivityGraphTrace2 *r = (const void *)record;
        TIMES(r), FIELD("graph", r->graphId);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
        const CUpti_ActivityExternalCorrelation *r = (const void *)record;
        FIELD("size", sizeof *r), FIELD("id", r->correlationId), FIELD("external", r->externalId);
    } else {
        const CUpti_ActivityAPI *r = (const void *)record;
        TIMES(r), FIELD("cbid", r->cbid), FIELD("status", r->returnValue);
    }
    puts("}");
}

static void requested(uint8_t **buffer, size_t *size, size_t *most) { *buffer = malloc(*size = 4096), *most = 0; }

static void completed(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    (void)context, (void)stream, (void)size;
    flockfile(stdout);
    for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord(buffer, valid, &record);) print_record(record);
    funlockfile(stdout);
    if (raw) EXPECT(valid, fwrite(buffer, 1, valid, raw));
    free(buffer);
}

static void called(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)unused;
    const CUpti_CallbackData *call = data;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && call->callbackSite == CUPTI_API_ENTER) {
        *call->correlationData = id;
        return;
    }
    flockfile(stdout);
    printf("{\"domain\": %d, \"cbid\": %u", domain, id);
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
        EXPECT(id, *call->correlationData);
        printf(", \"function\": \"%s\"", call->functionName);
        FIELD("id", call->correlationId), FIELD("status", *(CUresult *)call->functionReturnValue);
        if (call->symbolName) printf(", \"kernel\": \"%s\"", call->symbolName);
        if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) {
            const cuLaunchKernel_params *p = call->functionParams;
            FIELD("shared", p->sharedMemBytes), FIELD("stream", (uintptr_t)p->hStream);
        } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemsetD2D16Async) {
            const cuMemsetD2D16Async_params *p = call->functionParams;
            FIELD("value", p->us), FIELD("bytes", 2 * p->Width * p->Height);
        } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2) {
            const cuMemAlloc_v2_params *p = call->functionParams;
            FIELD("address", *p->dptr), FIELD("bytes", p->bytesize);
        }
    } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
        const CUpti_GraphData *graph = ((const CUpti_ResourceData *)data)->resourceDescriptor;
        uint64_t node, original;
        OK(cuptiGetGraphNodeId(graph->node, &node));
        OK(cuptiGetGraphNodeId(graph->originalNode, &original));
        FIELD("node", node), FIELD("original", original);
    }
    puts("}");
    funlockfile(stdout);
}

static void finish(void) { OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)); }

int InitializeInjection(void) {
    uint32_t version;
    OK(cuptiGetVersion(&version));
    EXPECT(CUPTI_API_VERSION, version);
    if (getenv("DUMP_BUFFERS")) CHECK(raw = fopen(getenv("DUMP_BUFFERS"), "ab"));
    CUpti_SubscriberHandle subscriber;
    OK(cuptiSubscribe(&subscriber, called, NULL));
    OK(cuptiEnableAllDomains(1, subscriber));
    OK(cuptiActivityRegisterCallbacks(requested, completed));
    const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
                                        CUPTI_ACTIVITY_KIND_DRIVER,            CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                        CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) OK(cuptiActivityEnable(kinds[i]));
    if (getenv("DUMP_WHOLE_GRAPHS")) OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE));
    OK(cuptiActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, 77));
    return !atexit(finish);
}
