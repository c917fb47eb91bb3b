"""Ranges and steps.

The library keeps a stack for each thread, and this keeps it right when ranges end out of order. Steps and the ranges of
asyncio's tasks rarely nest with the rest, so they go by ids and stay off that stack.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _core

Function = TypeVar("Function", bound=Callable[..., Any])


class Loop:
    """A run of steps."""

    step = 0

    def end(self) -> None:
        step, self.step = self.step, 0
        if step:
            _core.quick().gputapEndRange(ctypes.c_uint64(step))


class Open:
    """A range that has begun."""

    __slots__ = ("ended", "id", "kind", "loop", "name", "owner", "task")

    def __init__(self, name: bytes, kind: int, owner: object) -> None:
        self.name, self.kind, self.owner, self.ended = name, kind, owner, False
        self.id = self.task = 0
        self.loop: Loop | None = None

    def end(self) -> None:
        """Any thread may call this. A range on a stack is left for its own thread to pop."""
        if self.ended:
            return
        self.ended = True
        if self.loop:
            self.loop.end()
        if self.task:
            _core.quick().gputapEndRange(ctypes.c_uint64(self.id))
            tasks[self.task].remove(self)
            if not tasks[self.task]:
                del tasks[self.task]


class Thread(threading.local):
    def __init__(self) -> None:
        self.stack: list[Open] = []
        self.loop = Loop()


thread = Thread()
# The open ranges of each task that has any.
tasks: dict[int, list[Open]] = {}


def begin(name: bytes, kind: int, owner: object) -> Open:
    opened = Open(name, kind, owner)
    push([*unwind(), opened])
    return opened


def begin_in_task(name: bytes, owner: object, task: int) -> Open:
    push(unwind())
    opened = Open(name, _core.RANGE_USER, owner)
    opened.id, opened.task = start(name, opened.kind), task
    tasks.setdefault(task, []).append(opened)
    return opened


def end(owner: object) -> Open | None:
    """Ends the latest range that `owner` began in this task or else on this thread, if there is one."""
    for opened in reversed(thread.stack + tasks.get(current_task(), []) if tasks else thread.stack):
        if opened.owner is owner and not opened.ended:
            opened.end()
            push(unwind())
            return opened
    return None


def push(ranges: list[Open]) -> None:
    for opened in ranges:
        _core.quick().gputapPushRange(opened.name, opened.kind)
        thread.stack.append(opened)


def unwind() -> list[Open]:
    """Pops what has ended, and returns the ranges that were above it and go on."""
    stack = thread.stack
    for depth, opened in enumerate(stack):
        if opened.ended:
            popped = stack[depth:]
            del stack[depth:]
            for _ in popped:
                _core.quick().gputapPopRange()
            return [each for each in popped if not each.ended]
    return []


def start(name: bytes, kind: int) -> int:
    """Begins a range that need not nest, and returns its id."""
    given = ctypes.c_uint64()
    _core.quick().gputapBeginRange(name, kind, ctypes.byref(given))
    return given.value


def compiling() -> bool:
    """Whether torch.compile is tracing the caller. A call of the library would break its graph."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    # Unlike is_compiling, this is never true because of another thread, which would lose a range's end.
    ask = getattr(compiler, "is_dynamo_compiling", None)
    return ask is not None and ask()


def current_task() -> int:
    """The identity of the asyncio task that is running, or 0."""
    asyncio: Any = sys.modules.get("asyncio")
    loop = asyncio._get_running_loop() if hasattr(asyncio, "current_task") else None
    task = None if loop is None else asyncio.current_task(loop)
    return 0 if task is None else id(task)


def step() -> None:
    """Begins a step of the main loop on this thread, and ends the one before. Call it at the top of the loop."""
    if compiling():
        return
    if not thread.loop.step:
        thread.loop = Loop()
        around = [each for each in (*thread.stack, *tasks.get(current_task(), ())) if not each.ended]
        if around:
            around[-1].loop = thread.loop
    thread.loop.end()
    thread.loop.step = start(b"step", _core.RANGE_STEP)


class range:
    """Names a stretch of the program, as a context manager or a decorator. GPU work launched in it belongs to it."""

    __module__ = "gputap"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('gputap.range takes a name, as in @gputap.range("forward")')
        self._name = name.encode(errors="replace")
        self._open: dict[Open, None] = {}

    def __enter__(self) -> None:
        if compiling():
            return
        task = current_task()
        opened = begin_in_task(self._name, self, task) if task else begin(self._name, _core.RANGE_USER, self)
        self._open[opened] = None

    def __exit__(self, *exception: object) -> None:
        if compiling():
            return
        # A generator can finish on another thread or in another task.
        opened = end(self) or next(iter(self._open.copy()), None)
        if opened:
            opened.end()
            self._open.pop(opened, None)

    def __call__(self, function: Function) -> Function:
        import inspect

        if inspect.isasyncgenfunction(function):
            raise TypeError("gputap.range cannot decorate an async generator; put `with gputap.range(...)` inside it")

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
