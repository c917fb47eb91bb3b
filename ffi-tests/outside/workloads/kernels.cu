// Kernels whose parameter lists are awkward to read back from an image.

struct Padded {
    double value;
    char tail[9];
};

struct Large {
    char bytes[8000];
};

__device__ int counters[4];

__global__ void mixed(float *out, int count, Padded padded, char mode) {
    *out = count + padded.value + mode + counters[0];
}

extern "C" __global__ void large(int *out, Large large) { *out = large.bytes[7000]; }

extern "C" __global__ void none() {}
