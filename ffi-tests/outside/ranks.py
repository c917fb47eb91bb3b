"""Starts a job of several ranks on the simulated NCCL. workloads/ranks.c lists the steps that a rank can take."""

import contextlib
import json
import os
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import support
import tracing
from support import Call, Env

LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "OMPI_", "PMI", "SLURM_", "GPUTAP_SIM_")


def nccl(kind: str) -> Path:
    """The real NCCL's "include" or "lib" folder."""
    return support.installed("nccl") / "nvidia/nccl" / kind


def program(workload: Callable[..., Path], how: str = "LINKED") -> Path:
    """Compiles the rank's program with the `workload` fixture. `how` is LINKED, BY_DLOPEN or UNSEEN."""
    linked = [] if how == "BY_DLOPEN" else ["-l:libnccl.so.2"]
    return workload("ranks", f"-D{how}", f"-isystem{nccl('include')}", "-lcuda", *linked)


def torchrun(rank: int, size: int) -> dict[str, str]:
    return {"RANK": str(rank), "WORLD_SIZE": str(size)}


@dataclass
class Job:
    ranks: list[subprocess.Popen[str]] = field(default_factory=list)

    def hear(self, rank: int) -> int:
        """Waits for the rank's next `say:N`."""
        stdout = self.ranks[rank].stdout
        assert stdout
        return int(stdout.readline())

    def tell(self, rank: int) -> None:
        """Ends the rank's `listen`."""
        stdin = self.ranks[rank].stdin
        assert stdin
        print(file=stdin, flush=True)

    def finish(self) -> None:
        assert [rank.wait(timeout=120) for rank in self.ranks] == [0] * len(self.ranks)


@contextlib.contextmanager
def start(
    executable: Path,
    folder: Path,
    size: int,
    steps: Callable[[int], str],
    env: Callable[[int], Env] = lambda _: {},
    prefix: Callable[[int], Sequence[str | Path]] = lambda _: (),
    traced: bool = True,
) -> Iterator[Job]:
    """Runs `steps(rank)` on each rank, behind the command `prefix(rank)`, and kills what is left at the end.

    With `traced` it records into `folder`/trace by the preload, with no device timing. No launcher's variables are set
    unless `env(rank)` has them, which also overrides any other.
    """
    folder.mkdir(parents=True, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_VARIABLES)}
    common = inherited | support.simulated() | (tracing.preloaded(folder) if traced else {}) | {"TMPDIR": str(folder)}
    job, name = Job(), uuid.uuid4().hex
    try:
        for rank in range(size):
            command = [*prefix(rank), executable, name, str(rank), str(size), *steps(rank).split()]
            full = common | {key: str(value) for key, value in env(rank).items()}
            pipe = subprocess.PIPE
            job.ranks.append(subprocess.Popen(command, env=full, stdin=pipe, stdout=pipe, text=True, process_group=0))
        yield job
    finally:
        for process in job.ranks:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def meetings(log: Path, pid: int) -> list[Call]:
    """The simulated NCCL's own log of the collectives that a process has completed."""
    path = log / f"{pid}.nccl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def so_far(folder: Path) -> list[tracing.Report]:
    """The report on each process, or none while there is no trace yet."""
    done = support.run([tracing.GPUTAP, "report", "--json", folder / "trace"], expect=None)
    return list(json.loads(done.stdout)["processes"]) if done.returncode == 0 else []


def eventually(look: Callable[[], list[tracing.Report]]) -> list[tracing.Report]:
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
