"""A PyTorch training loop: `eager`, `compiled` (with CUDA graphs) or `speed`, under torch.profiler on request."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from telling import tell, tell_digest

STEPS = 40

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("how", choices=["eager", "compiled", "speed"])
parser.add_argument("--profile", metavar="FILE")
parser.add_argument("--device-only", action="store_true", help="leave the operators out of the profile")
parser.add_argument("--device", default="cuda", help="cpu tests this script")
arguments = parser.parse_args()
on_gpu = arguments.device == "cuda"


def finish() -> None:
    if on_gpu:
        torch.cuda.synchronize()


def trainer(width: int, batch: int) -> tuple[Any, Callable[[], None]]:
    """A model, and a function that trains it for one step. No operator in it adds in an order that can vary."""
    torch.manual_seed(0)
    blocks = [(torch.nn.Linear(width, width), torch.nn.LayerNorm(width), torch.nn.GELU()) for _ in range(4)]
    model = torch.nn.Sequential(*(layer for block in blocks for layer in block)).to(arguments.device)
    inputs, targets = (torch.randn(batch, width).to(arguments.device) for _ in range(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    compiled = arguments.how == "compiled"
    forward = torch.compile(model, mode="reduce-overhead") if compiled else model

    def step() -> None:
        if compiled:
            torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad(set_to_none=True)
        torch.nn.functional.mse_loss(forward(inputs), targets).backward()
        optimizer.step()

    return model, step


@contextlib.contextmanager
def profiled_if_asked() -> Iterator[None]:
    if not arguments.profile:
        yield
        return
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CUDA] * on_gpu + [kinds.CPU] * (not arguments.device_only or not on_gpu)
    with torch.profiler.profile(activities=activities) as profile:
        yield
    if arguments.how != "speed":
        profile.export_chrome_trace(arguments.profile)


@contextlib.contextmanager
def measured() -> Iterator[None]:
    """Puts a `spin_kernel` before and after, by which the same stretch is found in any profiler's trace."""
    if not on_gpu:
        yield
        return
    # A profiler drops what seems, by its clocks, to lie outside its window.
    time.sleep(0.05)
    torch.cuda._sleep(1000)
    finish()
    with torch.cuda.nvtx.range("measured"):
        yield
    finish()
    torch.cuda._sleep(1000)
    finish()
    time.sleep(0.05)


def train() -> None:
    model, step = trainer(1024, 4096) if on_gpu else trainer(16, 8)
    for _ in range(STEPS):
        step()
    finish()
    with profiled_if_asked():
        # A profiler's first launches are slow, and it may miss them.
        step()
        finish()
        with measured():
            for _ in range(STEPS):
                step()
    tell_digest(*(weights.detach().cpu().numpy().tobytes() for weights in model.parameters()))


def step_us(step: Callable[[], None]) -> float:
    """The median of several rounds, after one to warm up."""
    rounds = []
    for _ in range(10):
        begin = time.perf_counter()
        for _ in range(20):
            step()
        finish()
        rounds.append((time.perf_counter() - begin) / 20 * 1e6)
    return statistics.median(rounds[1:])


def speed() -> None:
    _, small = trainer(64, 64)
    _, large = trainer(1024, 4096) if on_gpu else trainer(16, 8)
    small()
    large()
    finish()
    with profiled_if_asked():
        tell(launch_bound=step_us(small), compute_bound=step_us(large))


if arguments.how == "speed":
    speed()
else:
    train()
