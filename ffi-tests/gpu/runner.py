"""Runs the cases within the time allowed, and keeps the result file true after each."""

import json
import os
import tarfile
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import processes
from machine import Machine
from processes import Failed, Skipped
from trial import Case, Trial

# The rest of the eight minutes is for packing the traces.
ALLOWED_S = 455
# The cases that run side by side must leave time for those that run alone.
SHARED_S = 220
EXAMINING_S = 60
MOST_AT_ONCE = 8
MOST_KEPT_BYTES = 14 << 20
LARGEST_KEPT_FILE = 1 << 20

Outcome = dict[str, Any]


def try_case(case: Case, machine: Machine, deadline: float) -> Outcome:
    began = time.monotonic()
    if not {"nothing": True, "device": machine.has_device, "gpu": machine.has_gpu}[case.needs]:
        return {"status": "skipped: no GPU"}
    if began > deadline or processes.interrupted.is_set():
        return {"status": "not run"}
    trial, status = Trial(machine, case.name, min(deadline, began + case.limit_s)), "passed"
    try:
        case.check(trial)
    except Skipped as why:
        status = f"skipped: {why}"
    except Failed as failure:
        trial.failures.append(str(failure))
    except Exception:  # noqa: BLE001 - a mistake in one case must not cost the others their turn.
        trial.failures.append(traceback.format_exc())
    details = {"failures": trial.failures, "facts": trial.facts, "times": None if machine.simulated else trial.times}
    return {
        "status": "failed" if trial.failures else status,
        "seconds": round(time.monotonic() - began, 1),
        **{key: value for key, value in details.items() if value},
    }


def show(name: str, outcome: Outcome, simulated: bool) -> None:
    where = " on the simulator" if simulated and outcome["status"] in ("passed", "failed") else ""
    lines = [f"{name}: {outcome['status']}{where}"]
    lines += [f"    {failure.strip().splitlines()[0][:200]}" for failure in outcome.get("failures", [])[:3]]
    lines += [f"    {key}: {json.dumps(value)}" for key, value in outcome.get("times", {}).items()]
    print("\n".join(lines), flush=True)


def verdict(statuses: list[str], machine: Machine) -> str:
    if "failed" in statuses:
        return "failed"
    if not statuses or "not run" in statuses or "passed" not in statuses:
        return "incomplete"
    if machine.simulated:
        return "passed on the simulator" if set(statuses) <= {"passed", "skipped: no GPU"} else "incomplete"
    return "passed" if set(statuses) == {"passed"} else "incomplete"


def pack(folder: Path, failed: set[str], archive: Path) -> None:
    """Keeps logs and small traces, those of the failed cases first."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size <= LARGEST_KEPT_FILE]
    files.sort(key=lambda path: (path.relative_to(folder).parts[0] not in failed, path.stat().st_size))
    with archive.open("wb") as file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar:
        for path in files:
            if file.tell() < MOST_KEPT_BYTES:
                tar.add(path, path.relative_to(folder))


def run(cases: Sequence[Case], machine: Machine, output: Path, allowed_s: float = ALLOWED_S) -> bool:
    """Returns whether everything passed."""
    began = time.monotonic()
    outcomes: dict[str, Outcome] = {case.name: {"status": "not run"} for case in cases}
    result: dict[str, Any] = {"verdict": "incomplete", "simulated": machine.simulated, "seconds": 0, "machine": None}
    output.mkdir(parents=True, exist_ok=True)

    def save() -> None:
        result["verdict"] = verdict([outcome["status"] for outcome in outcomes.values()], machine)
        result.update(simulated=machine.simulated, seconds=round(time.monotonic() - began, 1), cases=outcomes)
        (output / "result.new").write_text(json.dumps(result, indent=1) + "\n")
        (output / "result.new").replace(output / "result.json")

    def run_together(together: list[Case], workers: int, deadline: float) -> None:
        with ThreadPoolExecutor(workers) as pool:
            try:
                running = {pool.submit(try_case, case, machine, deadline): case.name for case in together}
                for done in as_completed(running):
                    outcomes[running[done]] = done.result()
                    save()
                    show(running[done], done.result(), machine.simulated)
            except BaseException:
                processes.interrupted.set()
                raise

    try:
        save()
        result["machine"] = machine.examine(began + EXAMINING_S)
        workers = max(2, min(MOST_AT_ONCE, len(os.sched_getaffinity(0)) // 2))
        run_together([case for case in cases if not case.alone], workers, began + min(SHARED_S, allowed_s))
        run_together([case for case in cases if case.alone], 1, began + allowed_s)
    except (Failed, OSError) as failure:
        outcomes["machine"] = {"status": "failed", "failures": [str(failure)]}
        show("machine", outcomes["machine"], False)
    except KeyboardInterrupt:
        print("interrupted")
    save()
    failed = {name for name, outcome in outcomes.items() if outcome["status"] == "failed"}
    pack(machine.scratch / "cases", failed, output / "traces.tar.gz")
    counts = Counter(outcome["status"] for outcome in outcomes.values())
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    print(f"{result['verdict']} ({summary}); see {output / 'result.json'}")
    return str(result["verdict"]).startswith("passed")
