"""A running job for the checks of live use: processes of workloads/steered.c, and ways to wait for what they show."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import support
from tracing import CORE, GPUTAP, preloaded


def until(look: Callable[[], support.Seen], seconds: float = 120) -> support.Seen:
    return support.until(look, seconds=seconds)


class Steered:
    def __init__(self, child: "subprocess.Popen[str]") -> None:
        self.child = child
        self.pid = self._answer()[0]

    def _answer(self) -> list[int]:
        assert self.child.stdout
        return [int(word) for word in self.child.stdout.readline().split()]

    def do(self, *commands: str) -> int:
        """Returns when the last one was done, in nanoseconds of the monotonic clock."""
        assert self.child.stdin
        for command in commands:
            print(command, file=self.child.stdin, flush=True)
            _, done_at = self._answer()
        return done_at

    def end(self) -> None:
        assert self.child.communicate(timeout=120) == ("", "")
        assert self.child.returncode == 0


@contextmanager
def started(command: Sequence[str | Path], env: support.Env | None = None) -> Iterator["subprocess.Popen[str]"]:
    full = os.environ | {name: str(value) for name, value in (env or {}).items()}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=full, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def job(
    program: Path, folder: Path, timing: str = "off", env: support.Env | None = None, device: int = 0
) -> Iterator[Steered]:
    """One process that records into `folder`/trace. Its kernel "idle" never ends."""
    usual = support.simulated(kernel_ns="100000,idle=forever") | preloaded(folder, timing)
    with started([program, str(device)], {**usual, "NVTX_INJECTION64_PATH": CORE, **(env or {})}) as child:
        steered = Steered(child)
        files = f"trace/*-{steered.pid}.gputap"
        support.until(lambda: any(path.stat().st_size > 100 for path in folder.glob(files)))
        yield steered


def ask(folder: Path, *arguments: str, expect: int = 0) -> str:
    """What `pause`, `resume` or `time` says."""
    done = support.run([GPUTAP, *arguments, "--timeout", "2m", folder / "trace"], expect=expect)
    return done.stdout + done.stderr


def top(folder: Path) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(support.run([GPUTAP, "top", "--json", folder / "trace"]).stdout)[
        "processes"
    ]
    return found
