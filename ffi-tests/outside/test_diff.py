"""`gputap diff`, on real traces and on small ones whose every figure is known."""

import json
from pathlib import Path
from typing import Any

import pytest
from cli_support import gputap, kineto, only_line, real_trace
from tracing import gputap_run


def loop(path: Path, steps: int, gemm_us: int = 100, memory: int = 1000, rank: int = 0, named: bool = True) -> Path:
    """A long kernel at start-up, and then steps of one gemm that the host waits for."""
    events: list[dict[str, Any]] = []

    def launch(name: str, at: int, us: int) -> None:
        both = {"ph": "X", "pid": 9, "tid": 9, "args": {"correlation": at, "device": 0, "stream": 7}}
        events.append(both | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": at, "dur": 2})
        events.append(both | {"cat": "kernel", "name": name, "ts": at + 5, "dur": us})

    launch("initialize", 1, 5000)
    totals = {"Device Type": 1, "Device Id": 0, "Total Allocated": memory, "Total Reserved": 4000}
    events.append({"ph": "i", "name": "[memory]", "pid": 9, "tid": 9, "ts": 2, "args": totals})
    for step in range(steps):
        at, name = 6000 + step * (gemm_us + 10), f"ProfilerStep#{step}"
        launch("gemm", at, gemm_us)
        if named:
            step_range = {"ph": "X", "cat": "user_annotation", "pid": 9, "tid": 9}
            events.append(step_range | {"name": name, "ts": at, "dur": gemm_us + 10})
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path


def diff(*arguments: str | Path, expect: int = 0) -> dict[str, Any]:
    return dict(json.loads(gputap("diff", "--json", *arguments, expect=expect).stdout))


def test_workers_cured_most_of_resnets_wait() -> None:
    traces = [real_trace(f"resnet50-workers{workers}.json.gz") for workers in (0, 4)]
    [process] = diff("--threshold", "5", *traces)["processes"]
    cured = process["findings"][0]
    assert cured["kind"] == "data_loading" and cured["at_stake_ns"]["after"] is None
    assert process["figures"]["idle_ns"]["after"] < process["figures"]["idle_ns"]["before"] / 2
    done = gputap("diff", "--threshold", "5%", *reversed(traces), expect=3)
    assert done.stdout.startswith("Slower") and "data loader" in done.stdout
    assert "median step" in only_line(done.stderr)


def test_more_steps_of_the_same_are_no_change(tmp_path: Path) -> None:
    result = diff("--threshold", "0", loop(tmp_path / "a", 40), loop(tmp_path / "b", 4))
    [process] = result["processes"]
    assert result["regressions"] == [] and process["steps"] == {"before": 40, "after": 4}
    assert process["figures"]["time_ns"] == {"before": 110_000, "after": 110_000}
    assert [kernel["name"] for kernel in process["kernels"]] == ["gemm"] and process["ranges"] == []


@pytest.mark.parametrize(("threshold", "status"), [("19", 3), ("21", 0)])
def test_the_threshold_decides_the_status(threshold: str, status: int, tmp_path: Path) -> None:
    a, b = loop(tmp_path / "a", 10), loop(tmp_path / "b", 20, gemm_us=120)
    [process] = diff("--threshold", threshold, a, b, expect=status)["processes"]
    assert process["kernels"][0]["time_ns"] == {"before": 100_000, "after": 120_000}
    assert "is gemm: from 100 µs to 120 µs" in gputap("diff", a, b).stdout
    assert diff("--threshold", "0", b, a)["regressions"] == []


def test_more_memory_is_a_regression(tmp_path: Path) -> None:
    result = diff("--threshold", "5", loop(tmp_path / "a", 3), loop(tmp_path / "b", 3, memory=1500), expect=3)
    assert result["regressions"] == ["rank 0: peak allocated is +50.0%, over the threshold of 5%"]


def test_without_steps_totals_are_compared(tmp_path: Path) -> None:
    [process] = diff(loop(tmp_path / "a", 3), loop(tmp_path / "b", 6, named=False))["processes"]
    assert process["steps"] is None and process["figures"]["kernels"] == {"before": 4, "after": 7}
    assert "Only one of the two has steps" in process["verdict"][-1]


def test_ranks_are_paired(tmp_path: Path) -> None:
    for rank in (0, 1, 2):
        loop(tmp_path / "a" / f"{rank}.json", 3, gemm_us=100 * (rank + 1), rank=rank)
    for rank in (1, 2):
        loop(tmp_path / "b" / f"{9 - rank}.json", 3, gemm_us=100 * (rank + 1), rank=rank)
    result = diff(tmp_path / "a", tmp_path / "b")
    assert [process["rank"] for process in result["processes"]] == [1, 2]
    assert result["warnings"] == ["the traces have 3 and 2 processes, of which 2 are compared"]
    done = gputap("diff", "--threshold", "0", tmp_path / "a", tmp_path / "b", expect=1)
    assert "3 and 2 processes" in only_line(done.stderr)
    assert diff("--threshold", "0", "--rank", "1,2", tmp_path / "a", tmp_path / "b")["regressions"] == []


def test_a_run_that_did_nothing_does_not_pass(tmp_path: Path) -> None:
    done = gputap("diff", "--threshold", "5", loop(tmp_path / "a", 3), kineto(tmp_path / "b"), expect=1)
    assert "only one of the two traces has GPU work" in only_line(done.stderr)


def test_names_stay_text(tmp_path: Path) -> None:
    text = gputap("diff", kineto(tmp_path / "a", "old"), kineto(tmp_path / "b", "\x1b[2Jnew\u202e", "old")).stdout
    assert "new" in text and "\x1b" not in text and "\u202e" not in text


def test_the_tasks_of_one_slurm_step_are_one_run_and_two_steps_are_not(workload, tmp_path):
    def task(rank, step):
        env = {"SLURM_PROCID": str(rank), "SLURM_JOB_ID": "7", "SLURM_STEP_ID": str(step)}
        gputap_run(tmp_path, [workload("capture"), "unload_and_reuse"], env)

    trace = tmp_path / "trace"
    task(0, step=0)
    task(1, step=0)
    assert [it["rank"] for it in json.loads(gputap("diff", "--json", trace, trace).stdout)["processes"]] == [0, 1]
    task(0, step=1)
    assert "several runs" in only_line(gputap("diff", trace, trace, expect=1).stderr)
