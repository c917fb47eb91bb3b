"""Runs programs under the preload, and reads what gputap made of them."""

import json
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import support
from support import BUILD, Call, Env

GPUTAP = BUILD / "gputap"
SHIM = BUILD / "libgputap_preload.so"
CORE = BUILD / "libgputap.so"

Report = dict[str, Any]


def preloaded(folder: Path, timing: str = "off") -> dict[str, str]:
    """The environment that records into `folder`/trace with no CLI. The ring goes into `folder`/rings."""
    return {
        "LD_PRELOAD": str(SHIM),
        "GPUTAP_OUTPUT": str(folder / "trace"),
        "GPUTAP_RING_DIR": str(folder / "rings"),
        "GPUTAP_DEVICE_TIMING": timing,
    }


def gputap_run(
    folder: Path, command: Sequence[str | Path], env: Env | None = None, *flags: str, expect: int | None = 0
) -> subprocess.CompletedProcess[str]:
    """`gputap run --simulate` into `folder`/trace."""
    return support.run(
        [GPUTAP, "run", "--simulate", "-o", folder / "trace", *flags, "--", *command], env, expect=expect
    )


def processes(folder: Path) -> list[Report]:
    found: list[Report] = json.loads(support.run([GPUTAP, "report", "--json", folder / "trace"]).stdout)["processes"]
    return found


def process(folder: Path) -> Report:
    (only,) = processes(folder)
    return only


def timeline(folder: Path) -> list[dict[str, Any]]:
    """The events of the Chrome export."""
    output = folder / "timeline.json"
    output.unlink(missing_ok=True)
    support.run([GPUTAP, "export", "--format", "chrome", "-o", output, folder / "trace"])
    events: list[dict[str, Any]] = json.loads(output.read_text())["traceEvents"]
    return events


def demangled(symbols: Sequence[str]) -> list[str]:
    return support.run(["c++filt", *symbols]).stdout.splitlines() if symbols else []


def peak_during(call: Call, device: int) -> int:
    """The log has the totals after each call. Those inside a graph launch come from undoing its nodes."""
    total: int = call["totals"][device]
    peak = total
    for node in reversed(call.get("ran", [])):
        if node.get("memory_device") == device:
            total += node["bytes"] if node["class"] == "free" else -node["bytes"]
            peak = max(peak, total)
    return peak


def assert_report_equals_log(report: Report, calls: list[Call]) -> None:
    """Every count, byte total and peak of a report is what the simulator itself logged."""
    ran = support.operations(calls)
    assert report["dropped"] == 0
    assert report["calls"] == support.count_calls(calls)
    assert report["memcpy_bytes"] == support.copied_bytes(ran)

    launched = Counter(operation["kernel"] for operation in ran if operation["class"] == "launch")
    expected: Counter[str] = Counter()
    for name, count in zip(demangled(list(launched)), launched.values(), strict=True):
        expected[name] += count
    assert {kernel["name"]: kernel["count"] for kernel in report["kernels"]} == expected

    devices = {device["index"]: device for device in report["devices"]}
    for index in (0, 1):
        there = support.operations(call for call in calls if call.get("device") == index)
        counted = devices.get(index, {})
        assert counted.get("kernels", 0) == sum(operation["class"] == "launch" for operation in there)
        assert counted.get("memsets", 0) == sum(operation["class"] == "memset" for operation in there)
        assert counted.get("memcpys", 0) == sum(len(operation.get("copies", [])) for operation in there)
        assert (counted.get("peak_reserved_bytes") or 0) == max(peak_during(call, index) for call in calls)
