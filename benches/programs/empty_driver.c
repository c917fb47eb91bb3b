/* A driver whose calls do nothing, so that all which a hooked call takes beyond a direct one is gputap's. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* The second name reaches the same code past the hooks. */
#define NOTHING(name, direct)  \
    int name(void) { return 0; } \
    int direct(void) __attribute__((alias(#name)));

NOTHING(cuInit, directInit)
NOTHING(cuLaunchKernel, directLaunchKernel)
NOTHING(cuMemcpyDtoDAsync_v2, directMemcpyDtoDAsync)
NOTHING(cuStreamSynchronize, directStreamSynchronize)
NOTHING(cuMemFree_v2, directMemFree)
NOTHING(cuEventRecord, directEventRecord)
NOTHING(cuEventQuery, directEventQuery)
NOTHING(cuStreamQuery, directStreamQuery)
NOTHING(cuCtxPushCurrent_v2, directCtxPushCurrent)
NOTHING(cuCtxPopCurrent_v2, directCtxPopCurrent)
NOTHING(cuThreadExchangeStreamCaptureMode, directThreadExchangeStreamCaptureMode)
NOTHING(cuPointerGetAttributes, directPointerGetAttributes)

int cuDriverGetVersion(int *version) { return *version = 13020, 0; }
int cuCtxGetCurrent(uint64_t *context) { return *context = 64, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuStreamGetCtx(uint64_t stream, uint64_t *context) { return (void)stream, *context = 64, 0; }
int cuStreamGetFlags(uint64_t stream, unsigned *flags) { return (void)stream, *flags = 1, 0; }
int cuStreamIsCapturing(uint64_t stream, unsigned *status) { return (void)stream, *status = 0, 0; }
int cuStreamCreate(uint64_t *stream) { return *stream = 4096, 0; }
int cuEventCreate(uint64_t *event) { return *event = 128, 0; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 0.001f, 0; }
int cuDeviceGetName(char *name, int length) { return snprintf(name, (size_t)length, "no device"), 0; }

/* A kernel's handle is the address of its name. */
int cuFuncGetName(const char **name, const char *function) { return *name = function, 0; }

int cuMemAlloc_v2(uint64_t *address) { return *address = 1 << 20, 0; }
int directMemAlloc(uint64_t *address) __attribute__((alias("cuMemAlloc_v2")));
