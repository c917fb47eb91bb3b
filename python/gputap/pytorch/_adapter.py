"""Loads the adapter's parts into PyTorch. Whatever goes wrong is said, and never raised."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from .. import _core
from ._build import Builder, first_in_run
from ._hooks import Hooks

LOSSES = {
    "operators": "PyTorch's operators (modules and optimizers stand in)",
    "allocator": "its allocator's blocks",
    "profiler": "gputap's events in torch.profiler",
}


class Adapter:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.users = 0
        self.parts: dict[str, ctypes.CDLL] = {}
        self.hooks: Hooks | None = None
        with guarded():
            _core.library()
            self.load()
        with guarded():
            if "operators" not in self.parts:
                self.hooks = Hooks(torch)
            if "profiler" in self.parts:
                operators = self.parts.get("operators")
                self.call("profiler", "gputapTorchJoinProfiler", operators and operators.gputapTorchWatchNames)
            if "allocator" in self.parts:
                # This runs now if CUDA is in use, and else just before its first use.
                torch.cuda._lazy_call(lambda: self.call("allocator", "gputapTorchFollowAllocator"))

    def load(self) -> None:
        lost: dict[str, list[str]] = {}
        for part, library in Builder(self.torch).libraries().items():
            try:
                if isinstance(library, Exception):
                    raise library
                self.parts[part] = ctypes.CDLL(str(library))
            except (_core.Error, OSError) as why:
                lost.setdefault(str(why), []).append(LOSSES[part])
        if lost and first_in_run():
            for reason, losses in lost.items():
                _core.say(f"going without {', '.join(losses)}: {reason}")

    def call(self, part: str, name: str, *arguments: object) -> None:
        with guarded():
            function = getattr(self.parts[part], name)
            function.restype = ctypes.c_char_p
            if failure := function(*arguments):
                raise _core.Error(failure.decode(errors="replace").partition("\n")[0])

    def use(self, change: int) -> None:
        """Operators are followed for as long as anyone wants them."""
        was_on, self.users = self.users > 0, self.users + change
        on = self.users > 0
        if on != was_on and "operators" in self.parts:
            self.call("operators", "gputapTorchFollowOperators", ctypes.c_bool(on))
        elif on != was_on and self.hooks:
            with guarded():
                self.hooks.follow(on)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _core.say(f"cannot follow all of PyTorch, and the program runs on: {error}")
