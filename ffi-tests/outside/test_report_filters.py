"""Filters keep what they say and nothing else, and long work shows progress on a terminal alone."""

import json
import os
import pty
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from cli_support import GPUTAP, gputap, kineto, only_line, real_trace


def narrowed(trace: Path, *filters: str) -> list[dict[str, Any]]:
    return list(json.loads(gputap("report", "--json", *filters, trace).stdout)["processes"])


def kernel_totals(*processes: dict[str, Any]) -> tuple[int, int]:
    rows = [kernel for process in processes for kernel in process["kernels"]]
    return sum(row["count"] for row in rows), sum(row["total_ns"] for row in rows)


def test_two_stretches_of_time_add_up_to_the_whole() -> None:
    trace = real_trace("bert-h100.json.gz")
    [whole], [early], [late] = narrowed(trace), narrowed(trace, "--to", "2.5ms"), narrowed(trace, "--from", "2500us")
    assert kernel_totals(early, late) == kernel_totals(whole) and 0 < kernel_totals(early)[0] < 60
    assert {key: early["calls"][key] + late["calls"][key] for key in whole["calls"]} == whole["calls"]
    assert all(gap["start_ns"] >= 2_500_000 for gap in late["gaps"]) and late["gaps"][0] in whole["gaps"]
    assert "after the filters" in narrowed(trace, "--from", "1h")[0]["verdict"][0]


def test_a_range_keeps_its_own_work_and_no_idle_time_between_its_instances() -> None:
    trace = real_trace("resnet50-workers0.json.gz")
    [whole], [part] = narrowed(trace), narrowed(trace, "--range", "Optimizer.step*")
    [row] = [row for row in whole["ranges"] if row["name"].startswith("Optimizer.step")]
    assert kernel_totals(part)[1] == row["device_ns"] and part["ranges"] == [row]
    assert part["devices"][0]["span_ns"] < row["host_ns"]
    [step] = narrowed(trace, "--range", "ProfilerStep#7")
    assert kernel_totals(step)[0] == kernel_totals(whole)[0] // 6


def test_pushed_ranges_filter_our_own_traces(workload: Callable[..., Path], tmp_path: Path) -> None:
    gputap("run", "--simulate", "-o", tmp_path, "--", workload("faults"), "slow_steps")
    [slow] = narrowed(tmp_path, "--range", "step 7")
    assert slow["calls"]["launch"] == 1 and kernel_totals(slow) == (1, pytest.approx(400e6, rel=0.001))
    assert narrowed(tmp_path, "--pid", str(slow["pid"]))[0]["calls"]["launch"] == 12
    assert narrowed(tmp_path, "--device", "1")[0]["calls"]["launch"] == 0
    assert "no range is named" in narrowed(tmp_path, "--range", "step")[0]["warnings"][0]


def test_processes_are_chosen_by_rank(tmp_path: Path) -> None:
    for rank in range(3):
        kineto(tmp_path / f"{rank}.json", "gemm", rank=rank)
    assert [process["rank"] for process in narrowed(tmp_path, "--rank", "0,2")] == [0, 2]
    assert "9 (rank 2)" in only_line(gputap("report", "--rank", "5", tmp_path, expect=1).stderr)
    assert "earlier" in only_line(gputap("report", "--from", "2s", "--to", "1s", tmp_path, expect=1).stderr)
    assert "500ms" in gputap("report", "--from", "soon", tmp_path, expect=2).stderr


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(on_terminal: bool, tmp_path: Path) -> None:
    text = kineto(tmp_path / "trace.json", *["gemm"] * 2000).read_bytes()
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    command, env = [GPUTAP, "report", "--json", "/dev/stdin"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs, env=env) as child:
        os.close(theirs)
        # More than a pipe holds, so the pause begins only once gputap is reading.
        child.stdin.write(text[:200_000])
        child.stdin.flush()
        time.sleep(0.7)
        out, _ = child.communicate(text[200_000:])
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert json.loads(out)["processes"][0]["calls"]["launch"] == 2000
    assert (b"reading" in shown and shown.endswith(b"\x1b[2K")) if on_terminal else shown == b""
