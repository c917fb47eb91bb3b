"""A numba-cuda program: copies, launches on two streams, events and pinned memory."""

from typing import Any

import numpy as np
from numba import cuda


@cuda.jit
def saxpy(scale: float, x: Any, y: Any) -> None:
    index = cuda.grid(1)
    if index < x.size:
        y[index] += scale * x[index]


values = np.arange(4096, dtype=np.float32)
stream = cuda.stream()
x, y = cuda.to_device(values), cuda.to_device(values * 2, stream=stream)
start, end = cuda.event(), cuda.event()

start.record(stream)
for _ in range(5):
    saxpy[32, 128, stream](np.float32(3), x, y)
end.record(stream)
end.synchronize()
saxpy[16, 256](np.float32(1), x, y)

pinned = cuda.pinned_array(values.shape, values.dtype)
x.copy_to_host(pinned, stream=stream)
stream.synchronize()
cuda.synchronize()
assert (pinned == values).all()
assert start.elapsed_time(end) > 0
print("launched 6 kernels")
