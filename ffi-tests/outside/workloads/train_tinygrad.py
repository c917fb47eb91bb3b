"""Trains a small network with tinygrad. From the second step on, TinyJit runs it as a CUDA graph."""

import sys

import numpy as np
from tinygrad import Context, Tensor, TinyJit, nn

hidden, output = nn.Linear(16, 32), nn.Linear(32, 4)
optimizer = nn.optim.SGD(nn.state.get_parameters([hidden, output]), lr=0.01)


@TinyJit
def step(inputs: Tensor, targets: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = (output(hidden(inputs).relu()) - targets).square().mean().backward()
    return loss.realize(*optimizer.schedule_step())


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 6
random = np.random.default_rng(0)
with Context(TRAINING=1):
    for _ in range(steps):
        batch = [Tensor(random.random((8, width), dtype=np.float32)).realize() for width in (16, 4)]
        step(*batch).item()
print(f"trained for {steps} steps")
