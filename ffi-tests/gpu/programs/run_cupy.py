"""CuPy: its own kernels, and one from NVRTC that is launched directly and through a graph."""

import cupy
from telling import tell_digest, tell_kernel

SIZE = 4096
SOURCE = """extern "C" __global__ void mix(unsigned *data, unsigned value) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = data[i] * 3 + value;
}"""

mix = cupy.RawKernel(SOURCE, "mix")
stream = cupy.cuda.Stream(non_blocking=True)
with stream:
    numbers = cupy.arange(SIZE, dtype=cupy.uint32)
    for index in range(30):
        mix((SIZE // 256,), (256,), (numbers, cupy.uint32(index)))
    stream.begin_capture()
    for index in range(2):
        mix((SIZE // 256,), (256,), (numbers, cupy.uint32(index)))
    graph = stream.end_capture()
    for _ in range(5):
        graph.launch(stream)
    result = (numbers * numbers + numbers).get()
stream.synchronize()
tell_digest(result.tobytes())
tell_kernel("mix", 30 + 5 * 2)
