"""PyTorch traces with the flaws that real ones have, in `report` and `diff`."""

import json
from pathlib import Path
from typing import Any

import pytest
from cli_support import gputap, kineto, only_line, only_process, real_trace, report

Event = dict[str, Any]
EPOCH = 1_700_000_000_000_000


def span(category: str, name: str, at: int, us: int, **args: int) -> Event:
    return {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9, "ts": EPOCH + at, "dur": us, "args": args}


def call(name: str, at: int, **args: int) -> Event:
    return span("cuda_runtime", name, at, 1, correlation=at + 1, **args)


def launch(at: int, us: int = 90, device: int = 0) -> list[Event]:
    return [call("cudaLaunchKernel", at), span("kernel", "gemm", at + 5, us, correlation=at + 1, device=device)]


def write(path: Path, events: list[Event]) -> Path:
    path.write_text(json.dumps({"traceEvents": events}))
    return path


@pytest.mark.parametrize("us", [0, EPOCH])
def test_work_at_time_zero_is_counted_and_not_timed(us: int, tmp_path: Path) -> None:
    process = only_process(write(tmp_path / "t", [*launch(0), span("kernel", "gemm", -EPOCH, us, device=0)]))
    [device] = process["devices"]
    assert (device["kernels"], device["span_ns"], process["duration_ns"]) == (2, 90_000, 95_000)
    assert "no valid times" in process["warnings"][0]


@pytest.mark.parametrize(("us", "work", "steps"), [(30, False, 1), (9000, False, 1), (30, True, 2)])
def test_an_empty_last_step_is_no_step(us: int, work: bool, steps: int, tmp_path: Path) -> None:
    events = [span("user_annotation", "ProfilerStep#0", 0, 10_000), *launch(1)]
    events += [span("user_annotation", "ProfilerStep#1", 10_000, us), *(launch(10_001) if work else [])]
    assert len(only_process(write(tmp_path / "t", events))["steps"]) == steps


def test_lost_records_are_counted_and_captured_or_queued_launches_are_not(tmp_path: Path) -> None:
    events = [*launch(0), call("cudaStreamBeginCapture", 100), call("cudaLaunchKernel", 110)]
    events += [call("cudaStreamEndCapture", 120), *launch(500), call("cudaLaunchKernel", 600)]
    assert only_process(write(tmp_path / "whole", events))["warnings"] == []
    events += [call("cudaLaunchKernel", at) for at in (200, 300)]
    process = only_process(write(tmp_path / "holed", events))
    assert process["dropped"] == 2 and "2 launches have no device record" in process["warnings"][0]
    assert "a gap may not be real" in process["verdict"][-1]
    events += [call("cudaStreamSynchronize", 700), call("cudaDeviceSynchronize", 800)]
    assert only_process(write(tmp_path / "stopped", events))["dropped"] == 3


def test_a_range_is_idle_from_its_start(tmp_path: Path) -> None:
    events = [event for at in (0, 5000) for event in (span("cpu_op", "linear", at, 1000), *launch(at + 895, 100))]
    [process] = json.loads(gputap("report", "--json", "--range", "linear", write(tmp_path / "t", events)).stdout)[
        "processes"
    ]
    assert (process["devices"][0]["idle_ns"], process["devices"][0]["busy_ns"]) == (1_800_000, 200_000)
    text = gputap("report", "--range", "aten::linear", real_trace("bert-h100.json.gz")).stdout
    assert "was idle for" in text and "GPU-bound" not in text


@pytest.mark.parametrize(("name", "content"), [("1.json.gz", ""), ("1.json", '{"schemaVersion":1,"dev')])
def test_a_broken_rank_is_named_and_fails_a_threshold(name: str, content: str, tmp_path: Path) -> None:
    kineto(tmp_path / "0.json", "gemm")
    (tmp_path / "config.json").write_text('{"rate": 1}')
    (tmp_path / "log.txt").touch()
    (tmp_path / name).write_text(content)
    [warning] = report(tmp_path)["warnings"]
    assert name in warning
    assert name in only_line(gputap("diff", "--threshold", "5", tmp_path, tmp_path, expect=1).stderr)


def test_memory_is_compared_device_by_device(tmp_path: Path) -> None:
    def trace(small: int) -> Path:
        events = launch(0)
        for device, held in enumerate((9000, small)):
            totals = {"Device Type": 1, "Device Id": device, "Total Allocated": held, "Total Reserved": 9000}
            events.append(span("", "[memory]", 1, 0, **totals) | {"ph": "i"})
        return write(tmp_path / str(small), events)

    result = json.loads(gputap("diff", "--json", "--threshold", "5", trace(100), trace(200), expect=3).stdout)
    assert result["regressions"] == ["GPU 1 peak allocated is +100.0%, over the threshold of 5%"]
    assert result["processes"][0]["devices"][1]["peak_allocated_bytes"] == {"before": 100, "after": 200}


def test_both_sides_sum_the_same_devices(tmp_path: Path) -> None:
    def trace(us: int) -> Path:
        pairs = [launch(at, 1000) + launch(at + 2, us, device=1) for at in range(0, 10_000, 1000)]
        return write(tmp_path / str(us), [event for pair in pairs for event in pair])

    [process] = json.loads(gputap("diff", "--json", "--threshold", "5", trace(90), trace(110)).stdout)["processes"]
    assert process["figures"]["busy_ns"] == {"before": 10_900_000, "after": 11_100_000}
    assert "GPU 1 did most" in gputap("diff", trace(90), trace(500)).stdout
    assert "GPU 1 idled most" in only_process(trace(110))["verdict"][-1]


def test_a_copy_takes_its_calls_size_or_has_none(tmp_path: Path) -> None:
    copy = span("gpu_memcpy", "CopyHostToDevice", 5, 10, correlation=1, device=0)
    sized = call("hipMemcpyWithStream", 0, size=4096)
    for events in ([sized, copy], [copy, sized]):
        assert only_process(write(tmp_path / "t", events))["memcpy_bytes"]["h2d"] == 4096
    process = only_process(write(tmp_path / "t", [copy]))
    assert process["memcpy_bytes"] == {"h2d": None, "d2h": 0, "d2d": 0} and "unknown" in process["warnings"][0]
    assert "0 B" not in gputap("report", tmp_path / "t").stdout
