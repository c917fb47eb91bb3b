"""Whether memory and disk stay flat under --keep, and the first allocation keeps its name. It runs on the simulator.

python3 benches/keep.py target/release [--launches 100000000] [--keep 4MB]
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from bench import ENVIRONMENT, ROOT, STRICT, run

WEIGHTS_BYTES = 64 << 20


def disk_bytes(folder: Path) -> int:
    """A file that is renamed while we look counts once."""
    sizes = {}
    with contextlib.suppress(FileNotFoundError):
        for path in folder.iterdir():
            found = path.stat()
            sizes[found.st_ino] = found.st_size
    return sum(sizes.values())


def resident_bytes(pid: int) -> int:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) * 1024


def compile_job(build: Path, output: Path) -> Path:
    link = [f"-L{build}/sim", f"-L{build}", "-lcuda", "-lgputap"]
    run(["cc", *STRICT, "-g", ROOT / "benches/keep.c", "-o", output, *link])
    return output


def watch(command: list[str], env: dict[str, str], trace: Path) -> tuple[list[int], list[int]]:
    """For each hundredth part of the job: its resident memory at the end, and the most disk that was seen in it."""
    memory: list[int] = []
    disk, over = [0], threading.Event()

    def watch_disk() -> None:
        while not over.wait(0.02):
            disk[-1] = max(disk[-1], disk_bytes(trace))

    watcher = threading.Thread(target=watch_disk, daemon=True)
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        assert job.stdin and job.stdout
        watcher.start()
        for _ in job.stdout:
            memory.append(resident_bytes(job.pid))
            disk.append(0)
            job.stdin.write(b"\n")
    over.set()
    watcher.join()
    if job.returncode != 0:
        raise subprocess.CalledProcessError(job.returncode, command)
    return memory, disk


def only_process(build: Path, command: str, trace: Path) -> Any:
    (process,) = json.loads(run([build / "gputap", command, "--json", trace]).output)["processes"]
    return process


def weights_named(memory: Any) -> int:
    """The bytes that the memory report gives, at the end, to the function and the range that allocated the weights."""
    holders = (holder for pool in memory["pools"] for holder in pool["end"]["holders"])
    return sum(
        holder["bytes"]
        for holder in holders
        if holder["owner"]["range"] == "start-up"
        and any(frame["function"] == "load_weights" for frame in memory["stacks"].get(holder["owner"]["stack"], []))
    )


def measure(build: Path, launches: int, keep: str = "4MB") -> dict[str, float]:
    build = build.resolve()
    with tempfile.TemporaryDirectory() as name:
        job, trace = compile_job(build, Path(name, "job")), Path(name, "trace")
        env = ENVIRONMENT | {
            "LD_LIBRARY_PATH": f"{build}/sim:{build}",
            "LD_PRELOAD": f"{build}/libgputap_preload.so",
            "GPUTAP_OUTPUT": str(trace),
            "GPUTAP_KEEP": keep,
            "GPUTAP_SIM_KERNEL_NS": "0",
        }
        began = time.monotonic()
        memory, disk = watch([str(job), str(launches)], env, trace)
        seconds = time.monotonic() - began
        report, named = only_process(build, "report", trace), weights_named(only_process(build, "memory", trace))
    whole_run = report["window"]["whole_run"] if report["window"] else report
    return {
        "launches": launches,
        "seconds": round(seconds, 1),
        "launches_counted": whole_run["calls"]["launch"],
        "launches_in_window": report["calls"]["launch"],
        "dropped": whole_run["dropped"],
        "memory_first_half_bytes": max(memory[:50]),
        "memory_second_half_bytes": max(memory[50:]),
        "memory_first_tenth_bytes": max(memory[:10]),
        "disk_first_half_bytes": max(disk[:50]),
        "disk_second_half_bytes": max(disk[50:]),
        "first_allocation_named": float(named == WEIGHTS_BYTES),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build directory, such as target/release")
    parser.add_argument("--launches", type=int, default=100_000_000)
    parser.add_argument("--keep", default="4MB")
    arguments = parser.parse_args()
    for name, value in measure(arguments.build, arguments.launches, arguments.keep).items():
        print(f"{name:<28}{value:>16,}")


if __name__ == "__main__":
    main()
