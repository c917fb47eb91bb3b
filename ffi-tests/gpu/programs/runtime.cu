// Programs on NVIDIA's runtime library, which reach the driver only through cuGetProcAddress.
#include <cuda_runtime.h>

#include <thread>
#include <vector>

#include "listen.h"

constexpr unsigned WORDS = 4096, BYTES = WORDS * 4, THREADS = 256, BLOCKS = WORDS / THREADS;

__global__ void mix(unsigned *data, unsigned value) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = data[i] * 3 + value;
}

// Lets the next kernel start early, and then waits for the one before to finish.
__global__ void overlap(unsigned *data, unsigned value) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = data[i] * 5 + value;
}

__global__ void pattern(float *data) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = (float)(i % 17) / 16;
}

static unsigned host[WORDS];

static unsigned *upload() {
    unsigned *data;
    for (unsigned i = 0; i < WORDS; i++) host[i] = i;
    OK(cudaMalloc(&data, BYTES));
    OK(cudaMemcpy(data, host, BYTES, cudaMemcpyHostToDevice));
    return data;
}

static void download(void *data) {
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(host, data, BYTES, cudaMemcpyDeviceToHost));
    OK(cudaFree(data));
    tell_digest(host, BYTES);
}

static void work() {
    unsigned *data = upload();
    for (unsigned i = 0; i < 20; i++) mix<<<BLOCKS, THREADS>>>(data, i);
    download(data);
}

static void tell_work(int rounds) {
    tell("kernel:mix", 20 * rounds);
    tell("calls:launch", 20 * rounds);
    tell("calls:memcpy", 2 * rounds);
    tell("memcpy_bytes:h2d", BYTES * rounds);
    tell("memcpy_bytes:d2h", BYTES * rounds);
}

static void calls() {
    work();
    tell_work(1);
}

// The context dies in the middle, and with it gputap's events and the kernels' handles.
static void reset() {
    work();
    usleep(500000);
    OK(cudaDeviceReset());
    work();
    tell_work(2);
}

// Built with --default-stream per-thread, each thread has a stream of its own.
static void threads() {
    unsigned *data = upload();
    OK(cudaDeviceSynchronize());
    std::vector<std::thread> all;
    for (unsigned part = 0; part < 4; part++) {
        all.emplace_back([=] {
            unsigned *mine = data + part * WORDS / 4;
            OK(cudaMemsetAsync(mine, part, BYTES / 8));
            for (unsigned i = 0; i < 50; i++) mix<<<BLOCKS / 4, THREADS>>>(mine, i);
            OK(cudaGetLastError());
            OK(cudaStreamSynchronize(0));
        });
    }
    for (auto &thread : all) thread.join();
    download(data);
    tell("kernel:mix", 200);
    tell("calls:launch", 200);
    tell("calls:memset", 4);
}

// A capture that forks to a second stream and joins again.
static cudaGraph_t capture(unsigned *data, unsigned value, cudaStream_t stream) {
    cudaStream_t side;
    cudaEvent_t forked, joined;
    cudaGraph_t graph;
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreateWithFlags(&forked, cudaEventDisableTiming));
    OK(cudaEventCreateWithFlags(&joined, cudaEventDisableTiming));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    mix<<<BLOCKS, THREADS, 0, stream>>>(data, value);
    OK(cudaEventRecord(forked, stream));
    OK(cudaStreamWaitEvent(side, forked));
    mix<<<BLOCKS / 2, THREADS, 0, stream>>>(data, 1);
    mix<<<BLOCKS / 2, THREADS, 0, side>>>(data + WORDS / 2, 2);
    OK(cudaEventRecord(joined, side));
    OK(cudaStreamWaitEvent(stream, joined));
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static void graphs() {
    unsigned *data = upload();
    cudaStream_t stream;
    cudaGraphExec_t graph;
    cudaGraphExecUpdateResultInfo outcome;
    OK(cudaStreamCreate(&stream));
    OK(cudaGraphInstantiateWithFlags(&graph, capture(data, 3, stream), 0));
    for (int i = 0; i < 10; i++) OK(cudaGraphLaunch(graph, stream));
    OK(cudaGraphExecUpdate(graph, capture(data, 4, stream), &outcome));
    for (int i = 0; i < 10; i++) OK(cudaGraphLaunch(graph, stream));
    download(data);
    tell("kernel:mix", 60);
    tell("calls:launch", 6);
    tell("calls:graph_launch", 20);
}

// Programmatic dependent launches, which need compute capability 9.0.
static void dependent() {
    unsigned *data = upload();
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = BLOCKS;
    config.blockDim = THREADS;
    config.attrs = &attribute;
    config.numAttrs = 1;
    OK(cudaStreamCreate(&config.stream));
    OK(cudaDeviceSynchronize());
    for (unsigned i = 0; i < 100; i++) OK(cudaLaunchKernelEx(&config, overlap, data, i));
    download(data);
    tell("kernel:overlap", 100);
    tell("calls:launch", 100);
}

// cuBLAS is loaded by its path and declared here, since a machine may have it only as a Python wheel.
static void cublas() {
    using Create = int (*)(void **handle);
    using Gemm = int (*)(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const void *alpha,
                         const void *a, cudaDataType, int lda, const void *b, cudaDataType, int ldb, const void *beta,
                         void *c, cudaDataType, int ldc, int compute_type, int algorithm);
    using Axpy = int (*)(void *handle, int n, const float *alpha, const float *x, int incx, float *y, int incy);
    constexpr int N = 1024, COMPUTE_32F = 68, DEFAULT_ALGORITHM = -1, ROUNDS = 5;
    const float one = 1;
    void *handle;
    float *a, *c, *halves;
    for (float **matrix : {&a, &c, &halves}) OK(cudaMalloc(matrix, N * N * sizeof(float)));
    for (float *matrix : {a, c}) pattern<<<N * N / THREADS, THREADS>>>(matrix);
    OK(cudaMemset(halves, 0x2c, N * N * sizeof(float)));
    OK(((Create)symbol_in(library_path, "cublasCreate_v2"))(&handle));
    auto gemm = (Gemm)symbol_in(library_path, "cublasGemmEx");
    for (int round = 0; round < ROUNDS; round++) {
        OK(gemm(handle, 0, 0, N, N, N, &one, a, CUDA_R_32F, N, a, CUDA_R_32F, N, &one, c, CUDA_R_32F, N, COMPUTE_32F,
                DEFAULT_ALGORITHM));
        OK(gemm(handle, 1, 0, N, N, N, &one, halves, CUDA_R_16F, N, halves, CUDA_R_16F, N, &one, c, CUDA_R_32F, N,
                COMPUTE_32F, DEFAULT_ALGORITHM));
        OK(((Axpy)symbol_in(library_path, "cublasSaxpy_v2"))(handle, N * N, &one, a, 1, c, 1));
    }
    download(c);
    tell("kernel:pattern", 2);
    tell("least_kernels", 2 + 3 * ROUNDS);
}

static void attach() { listen_to(work, 20); }

int main(int argc, char **argv) {
    const scenario all[] = {SCENARIO(calls),     SCENARIO(reset),  SCENARIO(threads), SCENARIO(graphs),
                            SCENARIO(dependent), SCENARIO(cublas), SCENARIO(attach)};
    return RUN_SCENARIO(argc, argv, all);
}
