"""Runs workloads/long_job.c, and checks that a trace of it holds each launch once and whole."""

import contextlib
import json
import mmap
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import support
from cli_support import gputap, only_process
from tracing import CORE, preloaded

RUN, REST, STOP = range(3)
PATIENCE = 120

LAUNCHES = """
select grid_y as thread, count(*) as count, count(distinct grid_x) as different, min(grid_x) as first,
       max(grid_x) filter (status = 0) as last, count(status) as returned,
       count_if(grid_z != (grid_x * 40503 + (grid_y - 1) * 977) % 65521 + 1)::int as torn,
       count(distinct events.thread) as threads
from 'events.parquet' as events where kind = 'call' and kernel = 'idle'
group by grid_y having returned > 0 order by grid_y
"""


class Job:
    def __init__(self, program: Path, folder: Path, threads: int, pause_us: int, env: support.Env) -> None:
        folder.mkdir(exist_ok=True)
        self.trace, self.rings, self.threads = folder / "trace", folder / "rings", threads
        with (folder / "board").open("w+b") as board:
            board.truncate(64)
            self.board = memoryview(mmap.mmap(board.fileno(), 0)).cast("Q")
        full = os.environ | support.simulated(kernel_ns=0) | preloaded(folder) | {"NVTX_INJECTION64_PATH": CORE}
        command = [str(word) for word in (program, folder / "board", threads, pause_us)]
        self.process = subprocess.Popen(command, env={name: str(value) for name, value in {**full, **env}.items()})

    def launched(self) -> list[int]:
        """How many launches have returned on each thread."""
        return list(self.board[1 : 1 + self.threads])

    def order(self, order: int) -> None:
        self.board[0] = order

    def wait_for(self, condition: Callable[[], Any], what: str) -> None:
        support.until(lambda: self.process.poll() is not None or condition(), what=what)
        assert self.process.poll() is None, f"the job ended before {what}"

    def file(self) -> Path:
        self.wait_for(lambda: any(self.trace.glob("*.gputap")), "a trace")
        (file,) = self.trace.glob("*.gputap")
        return file

    def wait_for_launches(self, more: int = 1000) -> None:
        before = self.launched()
        self.wait_for(
            lambda: all(now >= then + more for now, then in zip(self.launched(), before, strict=True)), "work"
        )

    def wait_for_trims(self, count: int = 1) -> None:
        """Trimming puts another file in the trace's place."""
        for _ in range(count):
            with self.file().open("rb") as old:
                self.wait_for(lambda: os.fstat(old.fileno()).st_nlink == 0, "a trim")

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)

    def stop(self) -> None:
        self.order(STOP)
        assert self.process.wait(PATIENCE) == 0


@contextlib.contextmanager
def running(program: Path, folder: Path, threads: int = 2, pause_us: int = 0, **env: str | Path) -> Iterator[Job]:
    job = Job(program, folder, threads, pause_us, env)
    try:
        yield job
    finally:
        job.kill()


def assert_launches_are_whole(trace: Path, at_least: list[int], at_most: list[int], warned: str = "") -> dict[str, Any]:
    """Each thread's launches run without a gap to a number between those two, and with what was trimmed they are all
    counted once. Only events that the trace says were dropped may be missing, and its only other warning is
    the one that holds `warned`. Returns the report."""
    report = only_process(trace)
    whole_run = report["window"]["whole_run"] if report["window"] else report
    warnings = [warning for warning in report["warnings"] if "dropped" not in warning]
    assert [warned in warning for warning in warnings] == [True] * bool(warned), warnings
    gputap("export", "--format", "parquet", "-o", trace.parent / "events.parquet", trace)
    (rows,) = support.in_duckdb(trace.parent, LAUNCHES)
    (trace.parent / "events.parquet").unlink()

    assert rows, "the trace has no launches"
    gaps = missing = 0
    for row in rows:
        assert (row["torn"], row["different"], row["threads"]) == (0, row["count"], 1), row
        assert row["last"] <= at_most[row["thread"] - 1] + 1, row
        gaps += row["last"] - (row["first"] - 1 if report["window"] else 0) - row["returned"]
        missing += max(0, at_least[row["thread"] - 1] - row["last"])
    assert gaps <= report["dropped"] and missing <= whole_run["dropped"], rows
    counted = next(kernel["count"] for kernel in whole_run["kernels"] if kernel["name"] == "idle")
    assert sum(at_least) - whole_run["dropped"] <= counted <= sum(at_most) + len(at_most)
    if len(rows) == len(at_least) and whole_run["dropped"] == 0:
        assert counted == sum(row["last"] for row in rows)
    return report


def holders(trace: Path, moment: str, *filters: str) -> dict[tuple[str | None, str | None], int]:
    """The bytes of GPU 0 by the function and the range that allocated them. None is left unexplained."""
    (memory,) = json.loads(gputap("memory", "--json", trace, *filters).stdout)["processes"]
    (pool,) = memory["pools"]
    found: dict[tuple[str | None, str | None], int] = {}
    for holder in pool[moment]["holders"]:
        key = (memory["stacks"][holder["owner"]["stack"]][0]["function"], holder["owner"]["range"])
        found[key] = found.get(key, 0) + holder["bytes"]
    assert memory["dropped"] > 0 or sum(found.values()) == pool[moment]["bytes"]
    return found
