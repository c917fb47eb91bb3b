"""A JAX training loop, under JAX's own profiler if a folder is named."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from telling import tell, tell_digest

STEPS = 20


def loss(layers: Any, inputs: Any) -> Any:
    hidden = inputs
    for weights in layers:
        hidden = jnp.tanh(hidden @ weights)
    return jnp.mean((hidden - inputs) ** 2)


def descend(layers: Any, inputs: Any) -> Any:
    return [weights - 0.1 * slope for weights, slope in zip(layers, jax.grad(loss)(layers, inputs), strict=True)]


def device_events(folder: str) -> int:
    [path] = Path(folder).rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    lines = [line for plane in planes if plane.name.startswith("/device:GPU") for line in plane.lines]
    return sum(1 for line in lines if line.name.startswith("Stream") for _ in line.events)


random = np.random.default_rng(0)
batch, *model = (jnp.asarray(random.standard_normal((512, 512), dtype=np.float32) / 23) for _ in range(4))
step = jax.jit(descend)
model = jax.block_until_ready(step(model, batch))

profile = sys.argv[1] if len(sys.argv) > 1 else None
with jax.profiler.trace(profile) if profile else contextlib.nullcontext():
    for _ in range(STEPS):
        model = step(model, batch)
    jax.block_until_ready(model)

tell_digest(*(np.asarray(weights).tobytes() for weights in model))
# Each step multiplies by each of the three layers, forward and backward.
tell(least_kernels=6 * STEPS)
if profile:
    tell(device_events=device_events(profile))
