"""Builds the hazards' programs, runs them under the preload, and checks that they came to no harm."""

import atexit
import functools
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest
import support
from support import BUILD, ROOT, Env
from tracing import Report, preloaded, processes

HERE = Path(__file__).resolve().parent
OWN_STATUS = 42
LINKED = ("-Wl,--as-needed", "-lcuda", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lgputap")
# The ways to trace that differ in their threads and locks.
MODES: dict[str, dict[str, str]] = {
    "off": {},
    "cupti": {"GPUTAP_DEVICE_TIMING": "cupti"},
    "events": {"GPUTAP_DEVICE_TIMING": "events", "GPUTAP_KEEP": "1h"},
}

Command = Sequence[str | Path]
Done = subprocess.CompletedProcess[str]


@functools.cache
def program(name: str, *flags: str) -> Path:
    (source,) = HERE.glob(f"{name}.c*")
    folder = Path(tempfile.mkdtemp(prefix="gputap-hazard-"))
    atexit.register(shutil.rmtree, folder)
    return support.compile_c(source, folder / name, f"-I{ROOT}/include", "-rdynamic", *flags, *LINKED)


def environment(folder: Path, mode: str = "off") -> dict[str, str]:
    return support.simulated(kernel_ns=0) | preloaded(folder) | MODES[mode]


def play(folder: Path, command: Command, mode: str = "off", env: Env | None = None, expect: int = OWN_STATUS) -> Done:
    """Runs a command in `folder`, and records into it."""
    return support.run(
        ["env", "-C", folder, *command], {**environment(folder, mode), **(env or {})}, expect=expect, timeout=120
    )


def launches(reports: list[Report]) -> list[int]:
    return sorted(report["calls"]["launch"] for report in reports)


def assert_unharmed(folder: Path, done: Done, own: int, children: Sequence[int] = ()) -> list[Report]:
    """The program said its own last word, gputap said nothing, and each process's trace is whole."""
    assert (done.stdout, done.stderr) == (f"launched {own}\n", "")
    reports = processes(folder)
    assert launches(reports) == sorted([own, *children])
    assert [(r["dropped"], r["ending"], r["warnings"]) for r in reports] == [(0, "finished", [])] * len(reports)
    assert not list(folder.glob("rings/*"))
    return reports


def after_mounting(script: str, command: Command) -> Command:
    """The command, in a mount namespace of its own that `script` has prepared."""
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    if support.run([*private, script], expect=None).returncode != 0:
        pytest.skip("skipped: a private mount namespace is not permitted here")
    return [*private, f"{script} && exec {shlex.join(map(str, command))}"]


def stalling(command: Command, call: str, name: str) -> Command:
    """The command, with stall.c holding up these calls for as long as the file `stall` exists."""
    variables = f"STALL_CALL={call} STALL_NAME={name} STALL_WHILE=$PWD/stall"
    preload = f"LD_PRELOAD=$LD_PRELOAD:{program('stall', '-shared', '-fPIC')}"
    return ["sh", "-c", f'{variables} {preload} exec "$@"', "sh", *command]


def new_counters(folder: Path) -> Path:
    """A file for hazard.h's counters_in."""
    (folder / "counters").write_bytes(bytes(4096))
    return folder / "counters"


def read_counters(path: Path, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"{count}q", path.read_bytes())
