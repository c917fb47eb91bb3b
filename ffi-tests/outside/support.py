"""What the outside checks share: where things are, compiling C, running programs, waiting, and the simulator's log."""

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = Path(__file__).resolve().parent / "workloads"
BUILD = Path(os.environ.get("GPUTAP_BUILD_DIR", ROOT / "target/release")).resolve()
SIM = BUILD / "sim"
CACHE = Path(
    os.environ.get("GPUTAP_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gputap-tests"
)

CLASSES = ("launch", "graph_launch", "memcpy", "memset", "wait", "alloc", "free")

Call = dict[str, Any]
Env = Mapping[str, str | Path]
Seen = TypeVar("Seen")


def installed(part: str) -> Path:
    """The folder of one part of the outside software. Skips the test if it is not there."""
    if not (CACHE / part / ".installed").exists():
        pytest.skip(f"skipped: {part} is not installed; run .ci/install {part}")
    return CACHE / part


def cuda_folders(major: int, kind: str) -> list[Path]:
    """NVIDIA's "include" or "lib" folders for CUDA 11, 12 or 13."""
    return sorted((installed(f"cuda{major}") / "nvidia").glob(f"*/{kind}"))


def real_driver(major: int) -> Path:
    return installed(f"driver{major}") / "cuda-compat/libcuda.so.1"


def nvcc() -> Path:
    return installed("cuda13") / "nvidia/cu13/bin/nvcc"


def python() -> Path:
    """The interpreter that has tinygrad, numba-cuda and nvtx."""
    return installed("python") / "bin/python"


def exports(library: Path) -> set[str]:
    return {line.split()[-1] for line in run(["nm", "-D", "--defined-only", library]).stdout.splitlines()}


def run(
    command: Sequence[str | Path], env: Env | None = None, *, expect: int | None = 0, timeout: float = 300
) -> subprocess.CompletedProcess[str]:
    """Runs a program with `env` added to the environment, and checks its exit status unless `expect` is None."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GPUTAP_SIM_")}
    full = inherited | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(command, env=full, capture_output=True, text=True, timeout=timeout, check=False)
    assert expect is None or done.returncode == expect, (
        f"{' '.join(map(str, command))} exited with {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    )
    return done


def until(
    look: Callable[[], Seen], holds: Callable[[Seen], object] = bool, *, seconds: float = 120, what: str = "it"
) -> Seen:
    """Looks until what it sees holds, and returns that. It looks often at first, and later leaves the CPU to others."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}; the last look gave {seen}"
        time.sleep(pause)
        pause = min(pause * 1.1, 0.05)
    return seen


def in_duckdb(folder: Path, *statements: str) -> list[list[dict[str, Any]]]:
    """The rows of each statement, run in `folder`."""
    command = [installed("readers") / "bin/python", WORKLOADS / "query_in_duckdb.py", folder]
    return list(json.loads(run([*command, *statements]).stdout))


def compile_c(source: Path, output: Path, *flags: str | Path, cuda: int | None = 13) -> Path:
    """Compiles C or C++ with every warning an error, against the headers of CUDA `cuda` and of the workloads."""
    compiler = ["g++", "-std=c++17"] if source.suffix in (".cc", ".cpp") else ["gcc", "-std=gnu11"]
    headers = [f"-isystem{folder}" for folder in cuda_folders(cuda, "include")] if cuda else []
    strict = ["-Wall", "-Wextra", "-Werror", "-g", "-pthread"]
    run([*compiler, *strict, *headers, f"-I{WORKLOADS}", source, "-o", output, f"-L{SIM}", *flags, "-ldl"])
    return output


def simulated(log: Path | None = None, **settings: str | int) -> dict[str, str]:
    """The environment that runs a program on the simulator. `kernel_ns=0` sets GPUTAP_SIM_KERNEL_NS, and so on."""
    env = {f"GPUTAP_SIM_{name.upper()}": str(value) for name, value in settings.items()}
    return env | {"LD_LIBRARY_PATH": str(SIM)} | ({"GPUTAP_SIM_LOG": str(log)} if log else {})


def tinygrad_env() -> dict[str, str]:
    """What workloads/train_tinygrad.py needs besides a driver."""
    nvrtc = installed("cuda13") / "nvidia/cu13/lib/libnvrtc.so.13"
    return {"DEV": "CUDA", "NVRTC_PATH": str(nvrtc), "CACHELEVEL": "0"}


def read_logs(folder: Path) -> dict[int, list[Call]]:
    """The simulator's log of each process, by pid."""
    logs = folder.glob("*.jsonl")
    return {int(log.stem): [json.loads(line) for line in log.read_text().splitlines()] for log in logs}


def read_log(folder: Path) -> list[Call]:
    """The simulator's log of the only process that has one."""
    logs = list(read_logs(folder).values())
    assert len(logs) == 1, f"{len(logs)} logs in {folder}"
    return logs[0]


def count_calls(calls: Iterable[Call]) -> dict[str, int]:
    """Calls of each class, failed and captured ones included."""
    counts = Counter(call["class"] for call in calls)
    return {name: counts[name] for name in CLASSES}


def operations(calls: Iterable[Call]) -> list[Call]:
    """What ran: the calls that succeeded outside a capture, with each graph launch replaced by its nodes."""
    succeeded = (call for call in calls if call["status"] == 0 and not call["captured"])
    return [operation for call in succeeded for operation in call.get("ran", [call])]


def copied_bytes(calls: Iterable[Call]) -> dict[str, int]:
    """The bytes of the given calls' or operations' copies, by direction."""
    copies = [copy for call in calls for copy in call.get("copies", [])]
    return {way: sum(copy["bytes"] for copy in copies if copy["direction"] == way) for way in ("h2d", "d2h", "d2d")}
