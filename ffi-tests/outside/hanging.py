"""Starts jobs that may never end, and asks `gputap hang` about them."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import support
from support import Env, until
from tracing import GPUTAP

Verdict = dict[str, Any]
Command = Sequence[str | Path]

STATUS = {"hang": 3, "cannot_tell": 4, "working": 0, "idle": 0, "ended": 0}


@contextlib.contextmanager
def started(command: Command, env: Env, output: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command in a process group of its own, which is killed afterwards."""
    full = os.environ | {name: str(value) for name, value in env.items()}
    with output.open("wb") as out:
        job = subprocess.Popen(command, env=full, stdin=subprocess.PIPE, stdout=out, stderr=out, start_new_session=True)
    with job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def other_host(name: str, *hidden: Path) -> list[str | Path]:
    """Put before a command, this gives it a host name, pids and `hidden` folders that are its own."""
    unshare = ["unshare", "--map-root-user", "--uts", "--pid", "--fork", "--mount-proc"]
    if support.run([*unshare, "true"], expect=None).returncode != 0:
        pytest.skip("skipped: this machine allows no user namespaces, which stand in for other hosts")
    for folder in hidden:
        folder.mkdir(exist_ok=True)
    script = 'hostname "$0"; '
    script += 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; "$@"; exit'
    return [*unshare, "sh", "-c", script, name, *hidden, "--"]


def ask(trace: Path, after: str = "1s", prefix: Command = ()) -> Verdict:
    done = support.run([*prefix, GPUTAP, "hang", "--json", "--after", after, trace], expect=None)
    assert done.stdout, done.stderr
    verdict: Verdict = json.loads(done.stdout)
    assert done.returncode == STATUS[verdict["verdict"]]
    return verdict


def text(trace: Path, after: str = "1s", prefix: Command = (), expect: int = 3) -> str:
    return support.run([*prefix, GPUTAP, "hang", "--after", after, trace], expect=expect).stdout


def wait_for_files(trace: Path, count: int = 1) -> None:
    until(lambda: sum(path.stat().st_size > 100 for path in trace.glob("*.gputap")) >= count)


def faults(verdict: Verdict) -> list[tuple[str, list[int]]]:
    return [(fault["cause"], fault["culprit_ranks"]) for fault in verdict["faults"]]


def kernels_at(stream: dict[str, Any]) -> list[str]:
    return [kernel for candidate in stream["candidates"] for kernel in candidate["kernels"]]
