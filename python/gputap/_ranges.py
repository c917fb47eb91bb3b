"""Ranges and steps. The library keeps a stack for each thread, and this keeps it right when they end out of order."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _core

Function = TypeVar("Function", bound=Callable[..., Any])


class Open:
    """A range that has begun."""

    __slots__ = ("ended", "kind", "name", "owner")

    def __init__(self, name: bytes, kind: int, owner: object) -> None:
        self.name, self.kind, self.owner, self.ended = name, kind, owner, False


class Thread(threading.local):
    def __init__(self) -> None:
        self.stack: list[Open] = []


thread = Thread()


def begin(name: bytes, kind: int, owner: object) -> Open:
    opened = Open(name, kind, owner)
    push([*unwind(), opened])
    return opened


def end(owner: object) -> Open | None:
    """Ends the latest range that `owner` began on this thread, if there is one."""
    for opened in reversed(thread.stack):
        if opened.owner is owner and not opened.ended:
            opened.ended = True
            push(unwind())
            return opened
    return None


def push(ranges: list[Open]) -> None:
    for opened in ranges:
        _core.quick().gputapPushRange(opened.name, opened.kind)
        thread.stack.append(opened)


def unwind() -> list[Open]:
    """Pops what has ended, and returns the ranges that were above it and go on. A step does not go on."""
    stack = thread.stack
    for depth, opened in enumerate(stack):
        if opened.ended:
            popped = stack[depth:]
            del stack[depth:]
            for _ in popped:
                _core.quick().gputapPopRange()
            return [each for each in popped if not each.ended and each.kind != _core.RANGE_STEP]
    return []


def step() -> None:
    """Begins a step of the main loop on this thread, and ends the one before. Call it at the top of the loop."""
    for opened in thread.stack:
        opened.ended |= opened.owner is step
    interrupted = unwind()
    push([Open(b"step", _core.RANGE_STEP, step), *interrupted])


class range:
    """Names a stretch of the program, as a context manager or a decorator. GPU work launched in it belongs to it."""

    __module__ = "gputap"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('gputap.range takes a name, as in @gputap.range("forward")')
        self._name = name.encode(errors="replace")
        self._open: dict[Open, None] = {}

    def __enter__(self) -> None:
        self._open[begin(self._name, _core.RANGE_USER, self)] = None

    def __exit__(self, *exception: object) -> None:
        # A generator can finish on another thread. Then its first thread pops the range at the next chance.
        opened = end(self) or next(iter(self._open.copy()), None)
        if opened:
            opened.ended = True
            self._open.pop(opened, None)

    def __call__(self, function: Function) -> Function:
        import inspect

        def plain(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        def generator(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return (yield from function(*arguments, **keywords))

        async def coroutine(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        wrapper = generator if inspect.isgeneratorfunction(function) else plain
        wrapper = coroutine if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))
