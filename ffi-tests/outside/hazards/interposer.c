/* Another tool that sits between a program and the driver, as GPU quota enforcers do. It hides what cuGetProcAddress
 * returns behind stubs of its own, and counts the launches and look-ups that it sees. */

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static int launches, look_ups;

static void *real_dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return real(handle, name);
}

static void *driver(const char *name) { return real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **params, void **extra) {
    launches++;
    return ((__typeof__(cuLaunchKernel) *)driver("cuLaunchKernel"))(f, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
}

/* The same stub for the same function: movabs rax, function; jmp rax. */
static void *stub_for(void *function) {
    static unsigned char(*stubs)[16];
    if (!stubs) stubs = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char code[16] = {0x48, 0xb8, [10] = 0xff, 0xe0};
    memcpy(code + 2, &function, sizeof function);
    int i = 0;
    while (stubs[i][0] && memcmp(stubs[i], code, sizeof code)) i++;
    return memcpy(stubs[i], code, sizeof code);
}

static CUresult look_up(const char *name, void **found, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *how) {
    CUresult result = ((__typeof__(look_up) *)driver("cuGetProcAddress_v2"))(name, found, version, flags, how);
    look_ups++;
    if (result == CUDA_SUCCESS && *found) *found = stub_for(*found);
    return result;
}

void *dlsym(void *handle, const char *name) {
    return strcmp(name, "cuGetProcAddress_v2") ? real_dlsym(handle, name) : (void *)look_up;
}

__attribute__((destructor)) static void tell(void) { printf("launches %d, look-ups %d\n", launches, look_ups); }
