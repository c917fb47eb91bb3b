"""The real XProf turns `export --format xspace` into its views, with figures equal to our report's."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cli_support
import pytest
import support
from cli_support import gputap
from support import ROOT
from tracing import GPUTAP, Report, gputap_run
from viewing import View, in_xprof


@dataclass
class Export:
    processes: list[Report]
    file: Path
    view: View


def record(folder: Path, *command, timing: str = "cupti") -> Path:
    gputap_run(folder, command, None, "--device-timing", timing)
    return folder / "trace"


@pytest.fixture(scope="module")
def exports(workload, tmp_path_factory) -> dict[str, Export]:
    new, every_call, mixed = tmp_path_factory.mktemp, workload("every_call"), workload("mixed_work")
    traces = {
        "demo": record(new("demo"), GPUTAP, "demo-workload"),
        "every call": record(new("calls"), every_call, "link"),
        "no times": record(new("untimed"), every_call, "link", timing="off"),
        "two processes": record(new("two"), "sh", "-c", f"{mixed}; {mixed}; true"),
        "kineto": cli_support.kineto(new("kineto") / "trace.json", "add", "add", "mul"),
    }
    files = [new("export") / "host.xplane.pb" for _ in traces]
    for trace, file in zip(traces.values(), files, strict=True):
        gputap("export", "--format", "xspace", "-o", file, trace)
    reports = [cli_support.report(trace)["processes"] for trace in traces.values()]
    return dict(zip(traces, map(Export, reports, files, in_xprof(*files)), strict=True))


def assert_kernels_equal(view: View, processes: list[Report]) -> None:
    counts, times = Counter(), Counter()
    for kernel in (kernel for process in processes for kernel in process["kernels"]):
        counts[kernel["name"]] += kernel["count"]
        times[kernel["name"]] += kernel["total_ns"]
    assert counts
    for row in view.kernels:
        counts[row["kernel_name"]] -= row["occurrences"]
        times[row["kernel_name"]] -= round(row["total_duration_us"] * 1000)
    assert set(counts.values()) == set(times.values()) == {0}


@pytest.mark.parametrize("name", ["demo", "every call", "two processes", "kineto"])
def test_the_kernel_statistics_are_the_reports(exports, name):
    assert_kernels_equal(exports[name].view, exports[name].processes)


@pytest.mark.parametrize("name", ["demo", "every call", "kineto"])
def test_the_trace_viewer_has_each_call_and_each_devices_work_from_time_zero(exports, name):
    (process,), view = exports[name].processes, exports[name].view
    assert min(event["ts"] for event in view.slices) == 0
    launches = [event for event in view.slices if "Launch" in event["name"] and event["plane"].endswith("CPU")]
    assert len(launches) == process["calls"]["launch"] + process["calls"]["graph_launch"]
    for device in (device for device in process["devices"] if device["span_ns"]):
        work = [event for event in view.on_devices() if event["plane"].endswith(f"/device:GPU:{device['index']}")]
        assert sum("kernel_details" in event["args"] for event in work) == device["kernels"]
        # A report counts a copy between devices once, where its call was made. Each device may have a record of it.
        assert len(work) == device["kernels"] + device["memcpys"] + device["memsets"] or name == "every call"
        span_us = max(event["ts"] + event["dur"] for event in work) - min(event["ts"] for event in work)
        assert span_us * 1000 == pytest.approx(device["span_ns"], abs=2)
    calls = {event["args"]["correlation_id"] for event in view.slices if "work" in event.get("args", {})}
    assert {event["args"]["correlation_id"] for event in view.on_devices()} <= calls
    assert any(note.startswith("simulated") for note in view.notes()) == (name != "kineto")


@pytest.mark.parametrize("name", ["demo", "every call", "no times"])
def test_the_memory_profile_has_the_reports_peaks(exports, name):
    (process,), view = exports[name].processes, exports[name].view
    peaks = {f"GPU_{device['index']}": device["peak_reserved_bytes"] for device in process["devices"]}
    assert peaks["GPU_0"] and bool(view.on_devices()) == (name != "no times")
    for allocator, peak in peaks.items():
        if peak is not None:
            assert (
                view.peak(allocator) == int(view.memory[allocator]["profileSummary"]["peakBytesUsageLifetime"]) == peak
            )


def test_each_process_keeps_its_own_devices_threads_and_memory(exports):
    processes, view = exports["two processes"].processes, exports["two processes"].view
    assert len(processes) == 2 and len({event["plane"] for event in view.on_devices()}) == 4
    moments = []
    for process in processes:
        label = f" (process {process['pid']})"
        own = [event for event in view.slices if event["line"].endswith(label)]
        assert sum(event["name"] == "cuGraphLaunch" for event in own) == 1
        devices = {event["plane"].rsplit(":")[-1] for event in own if "GPU" in event["plane"]}
        assert [view.peak(f"GPU_{number}{label}") for number in devices] == [256, 256]
        moments.append([event["ts"] for event in own])
    first, second = sorted(moments, key=min)
    assert max(first) < min(second)


def test_a_real_pytorch_trace_of_two_ranks_keeps_its_kernel_statistics(tmp_path):
    trace = cli_support.real_trace("two-ranks")
    gputap("export", "--format", "xspace", "-o", tmp_path / "real.xplane.pb", trace)
    (view,) = in_xprof(tmp_path / "real.xplane.pb")
    assert_kernels_equal(view, cli_support.report(trace)["processes"])


def test_an_export_is_read_back_and_may_be_replaced(exports):
    export = exports["demo"]
    (again,) = cli_support.report(export.file)["processes"]
    (process,) = export.processes
    assert again["simulated"] and again["kernels"][0]["total_ns"] == process["kernels"][0]["total_ns"]
    for figure in ("busy_ns", "idle", "peak_reserved_bytes"):
        assert again["devices"][0][figure] == process["devices"][0][figure]
    before = export.file.read_bytes()
    gputap("export", "--format", "xspace", "-o", export.file, exports["kineto"].file)
    assert export.file.read_bytes() != before


def test_the_guides_runtime_runs_alone_and_under_gputap_and_xprof_sees_its_allocator(tmp_path):
    source = ROOT / "examples-c/embedded.cpp"
    code = [line.strip() for line in source.read_text().splitlines()]
    quoted = "".join(re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.DOTALL))
    assert quoted and all(line in code for line in quoted.splitlines())

    program = support.compile_c(source, tmp_path / "embedded", f"-I{ROOT / 'include'}", cuda=None)
    assert support.run([program]).stdout == ""
    assert re.fullmatch(r"a profile of [1-9]\d+ bytes\n", gputap_run(tmp_path, [program]).stdout)
    (device,) = cli_support.only_process(tmp_path / "trace")["devices"]
    assert device["peak_reserved_bytes"] == 1 << 20

    gputap("export", "--format", "xspace", "-o", tmp_path / "host.xplane.pb", tmp_path / "trace")
    (view,) = in_xprof(tmp_path / "host.xplane.pb")
    assert [len(view.named(name)) for name in ("step", "matmul", "softmax")] == [2, 2, 2]
    snapshots = view.memory["GPU_0"]["sampledTimelineSnapshots"]
    allocated = [int(snapshot["aggregationStats"].get("heapAllocatedBytes", 0)) for snapshot in snapshots]
    assert allocated[1:] == [4096, 0, 1024, 0] * 2
    assert view.peak("GPU_0") == 1 << 20


def test_more_devices_than_xprof_shows_are_refused_with_no_file_left(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "add", "pid": 0, "tid": 7, "ts": 10, "dur": 2}
    events = [kernel | {"args": {"correlation": index + 1, "device": index, "stream": 7}} for index in range(501)]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    done = gputap("export", "--format", "xspace", "-o", tmp_path / "out.pb", tmp_path / "trace.json", expect=1)
    assert "at most 500 devices" in cli_support.only_line(done.stderr) and not (tmp_path / "out.pb").exists()
