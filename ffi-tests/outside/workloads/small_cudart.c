// The few functions of libcudart that PyTorch's allocator calls, on top of the driver API. Preloaded, it lets the real
// allocator run on the simulator, which NVIDIA's libcudart refuses.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

static __thread int current;

// The two APIs give the errors that matter here the same numbers.
#define FORWARD(call) (enter(), (cudaError_t)(call))

static void enter(void) {
    static __thread CUcontext contexts[2];
    cuInit(0);
    if (!contexts[current]) cuDevicePrimaryCtxRetain(&contexts[current], current);
    cuCtxSetCurrent(contexts[current]);
}

cudaError_t cudaGetDeviceCount(int *count) { return FORWARD(cuDeviceGetCount(count)); }
cudaError_t cudaGetDevice(int *device) { return FORWARD((*device = current, 0)); }
cudaError_t cudaSetDevice(int device) { return current = device, FORWARD(0); }
cudaError_t cudaDriverGetVersion(int *version) { return FORWARD(cuDriverGetVersion(version)); }
cudaError_t cudaGetLastError(void) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize(void) { return FORWARD(cuCtxSynchronize()); }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return FORWARD(cuMemGetInfo(free, total)); }
cudaError_t cudaMalloc(void **pointer, size_t size) { return FORWARD(cuMemAlloc((CUdeviceptr *)pointer, size)); }
cudaError_t cudaFree(void *pointer) { return FORWARD(pointer ? cuMemFree((CUdeviceptr)pointer) : 0); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return FORWARD(cuStreamSynchronize(stream)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *made, unsigned flags) { return FORWARD(cuEventCreate(made, flags)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return FORWARD(cuEventRecord(event, stream)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return FORWARD(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return FORWARD(cuEventSynchronize(event)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return FORWARD(cuEventDestroy(event)); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return FORWARD(cuEventRecordWithFlags(event, stream, flags));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    (void)kind;
    return FORWARD(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return FORWARD(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return FORWARD(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return FORWARD(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return FORWARD(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    memset(properties, 0, sizeof *properties);
    snprintf(properties->name, sizeof properties->name, "Simulated GPU");
    properties->major = 8;
    properties->minor = 6;
    return FORWARD(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
    // PyTorch insists on finding functions that it does not call here.
    if (FORWARD(cuGetProcAddress(name, function, (int)version, flags, NULL)) || !*function) *function = unsupported;
    if (result) *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count) {
    return FORWARD(cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id, graph, nodes,
                                          (const CUgraphEdgeData **)edges, count));
}
