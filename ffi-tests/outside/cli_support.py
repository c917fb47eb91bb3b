"""What the checks of the command-line tool share."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest
import support

GPUTAP = support.BUILD / "gputap"
TRACES = Path(os.environ.get("GPUTAP_SHARED", support.ROOT.parent / "shared")) / "traces"

Command = list[str | Path]


def gputap(
    *arguments: str | Path, env: support.Env | None = None, expect: int | None = 0
) -> subprocess.CompletedProcess[str]:
    return support.run([GPUTAP, *arguments], env, expect=expect)


def report(trace: Path) -> dict[str, Any]:
    return dict(json.loads(gputap("report", "--json", trace).stdout))


def only_process(trace: Path) -> dict[str, Any]:
    """The report of a trace that has one process, without the file's name."""
    [process] = report(trace)["processes"]
    return {key: value for key, value in process.items() if key != "file"}


def only_line(text: str) -> str:
    """Checks that gputap said exactly one thing."""
    [line] = text.splitlines()
    assert line.startswith("gputap: ")
    return line


def real_trace(name: str) -> Path:
    if not TRACES.is_dir():
        pytest.skip(f"skipped: the real traces are not in {TRACES}; set GPUTAP_SHARED")
    return TRACES / name


def kineto(path: Path, *kernels: str, rank: int = 0) -> Path:
    """Writes a small PyTorch trace in which each kernel is launched once."""
    events: list[dict[str, Any]] = []
    for index, name in enumerate(kernels, 1):
        both = {"ph": "X", "dur": 2, "args": {"correlation": index, "device": 0, "stream": 7}}
        events.append(both | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9, "ts": 10 * index})
        events.append(both | {"cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": 10 * index + 3})
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path
