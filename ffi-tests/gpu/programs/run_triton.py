"""A Triton kernel, which Triton launches through the driver by itself."""

import torch
import triton
import triton.language as tl
from telling import tell_digest, tell_kernel

LAUNCHES = 50
SIZE = 1 << 16


# Triton compiles the annotations too, and takes only its own.
@triton.jit  # type: ignore[untyped-decorator]
def halve_and_add(data, value, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    places = data + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) * 0.5 + value)


numbers = torch.arange(SIZE, dtype=torch.float32, device="cuda")
for index in range(LAUNCHES):
    halve_and_add[(SIZE // 1024,)](numbers, float(index), BLOCK=1024)
tell_digest(numbers.cpu().numpy().tobytes())
tell_kernel("halve_and_add", LAUNCHES)
