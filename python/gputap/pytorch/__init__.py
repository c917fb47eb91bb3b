"""Ties PyTorch to gputap. `python -m gputap.pytorch` builds the adapter ahead of its first use."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

__all__ = ["attach"]

_lock = threading.RLock()


def attach() -> None:
    """Imports PyTorch, and follows it from now on. `gputap run` does this for you.

    Its operators and its allocator reach every trace and profiler of gputap's, and gputap's events reach
    torch.profiler. Whatever cannot be had is said on stderr. With GPUTAP_PYTORCH=off it does nothing more.
    """
    import torch

    _use(torch, +1)


@contextlib.contextmanager
def _following() -> Iterator[None]:
    """Follows PyTorch's operators during the block, if it has been imported."""
    torch = sys.modules.get("torch")
    _use(torch, +1)
    try:
        yield
    finally:
        _use(torch, -1)


def _use(torch: Any, change: int) -> None:
    if os.environ.get("GPUTAP_PYTORCH") == "off" or not hasattr(torch, "_C"):
        return
    from ._adapter import Adapter

    with _lock:
        # `gputap run` brings its own copy of this package, and PyTorch must get one adapter between the two.
        if "_gputap" not in vars(torch):
            torch._gputap = Adapter(torch)
        torch._gputap.use(change)
