"""`gputap export` in the chrome and perfetto formats, judged by Perfetto and HolisticTraceAnalysis."""

import gzip
import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import support
from cli_support import GPUTAP, Command, gputap, kineto, only_line, only_process, real_trace, report

Workload = Callable[..., Path]


def export(trace: Path, output: Path) -> dict[str, Any]:
    gputap("export", "--format", "chrome", "-o", output, trace)
    return dict(json.loads(output.read_text()))


def read_in(viewer: str, file: Path) -> dict[str, Any]:
    if viewer == "perfetto" and not shutil.which("node"):
        pytest.skip("skipped: Perfetto's engine needs node")
    python = support.installed("viewers") / "bin/python"
    printed = support.run([python, support.WORKLOADS / "read_in_viewers.py", viewer, file]).stdout
    return dict(json.loads(printed.splitlines()[-1]))


def check_in_perfetto(trace: Path, output: Path) -> dict[str, Any]:
    """Checks the chrome export against the report, and that Perfetto sees the same in its own format."""
    events, processes = export(trace, output)["traceEvents"], report(trace)["processes"]
    peaks = [device["peak_reserved_bytes"] or 0 for process in processes for device in process["devices"]]
    gputap("export", "--format", "perfetto", "-o", output.with_suffix(".pftrace"), trace)
    seen = read_in("perfetto", output)
    assert read_in("perfetto", output.with_suffix(".pftrace")) == seen
    assert seen == {
        "shapes": seen["shapes"],
        "simulated": sum(e["name"] == "process_name" and "simulated" in e["args"]["name"] for e in events),
        "errors": 0,
        "slices": sum(event.get("dur", 0) > 0 for event in events),
        "kernel_ns": sum(kernel["total_ns"] or 0 for process in processes for kernel in process["kernels"]),
        "flows": sum(event["ph"] == "s" for event in events),
        "peak_bytes": max(peaks),
    }
    return seen


@pytest.mark.parametrize(
    ("name", "flows"), [("qwen-h100.json.gz", 1707 - 509), ("vllm-graph-rocm.json.gz", 434), ("two-ranks", 2358)]
)
def test_perfetto_reads_all_of_a_real_trace(name: str, flows: int, tmp_path: Path) -> None:
    assert check_in_perfetto(real_trace(name), tmp_path / "out.json")["flows"] == flows


def test_perfetto_reads_all_of_the_demo(tmp_path: Path) -> None:
    gputap("demo", "-o", tmp_path / "demo")
    seen = check_in_perfetto(tmp_path / "demo", tmp_path / "out.json")
    assert seen["slices"] > 200 and seen["flows"] > 100 and seen["simulated"] == 2


def test_perfetto_nests_slices_that_begin_and_end_together_in_processes_with_one_pid(tmp_path: Path) -> None:
    host = [
        ("cpu_op", "outer", 10, 8),
        ("cpu_op", "inner", 10, 4),
        ("cpu_op", "next", 14, 4),
        ("cpu_op", "astride", 12, 9),
    ]
    host.append(("cuda_runtime", "cudaGraphLaunch", 10, 2))
    device = [("kernel", "second", 15, 3), ("kernel", "at once", 10, 5), ("kernel", "beside", 16, 5)]
    events = [
        {"ph": "X", "cat": kind, "name": name, "ts": at, "dur": length, "pid": 9, "tid": 9}
        | {"args": {"correlation": 1, "device": 0, "stream": 7}}
        for kind, name, at, length in host + device
    ]
    (tmp_path / "in").mkdir()
    for rank in range(2):
        (tmp_path / f"in/{rank}.json").write_text(
            json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events})
        )
    seen = check_in_perfetto(tmp_path / "in", tmp_path / "out.json")
    assert (seen["slices"], seen["flows"]) == (16, 6)


def test_holistic_trace_analysis_finds_our_idle_time(tmp_path: Path) -> None:
    trace = real_trace("two-ranks/rank-1.json.gz")
    export(trace, tmp_path / "out.json")
    [device] = only_process(trace)["devices"]
    operations = device["kernels"] + device["memcpys"] + device["memsets"]
    assert read_in("hta", tmp_path / "out.json") == {
        "rank": 1,
        "idle_us": device["idle_ns"] / 1000,
        "launches": operations,
    }


def test_an_export_reads_back_with_the_same_figures(tmp_path: Path) -> None:
    trace = real_trace("vllm-graph-rocm.json.gz")
    gputap("export", "--format", "chrome", "-o", tmp_path / "out.json.gz", trace)
    assert json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["simulated"] is False
    before, after = only_process(trace), only_process(tmp_path / "out.json.gz")
    assert all(before[key] == after[key] for key in ("calls", "memcpys", "kernels", "ranges", "devices"))


def test_our_own_trace_has_each_processs_calls_and_says_simulated(workload: Workload, tmp_path: Path) -> None:
    gputap("run", "--simulate", "-o", tmp_path / "trace", "--", workload("endings"), "two_processes")
    document = export(tmp_path / "trace", tmp_path / "out.json")
    events = document["traceEvents"]
    launches = [event for event in events if event["name"] == "cuLaunchKernel"]
    assert Counter(event["pid"] for event in launches) == {p["pid"]: 3 for p in report(tmp_path / "trace")["processes"]}
    assert {(event["args"]["kernel"], *event["args"]["grid"]) for event in launches} == {("gemm(float*, int)", 4, 2, 1)}
    assert [event["args"]["error"] for event in events if event["name"] == "cuMemAlloc_v2"] == [2, 2]
    titles = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert document["simulated"] and titles and all("simulated" in title for title in titles)
    assert report(tmp_path / "out.json")["simulated"]


def test_no_trace_is_overwritten_but_an_earlier_export_is(workload: Workload, tmp_path: Path) -> None:
    gputap("run", "--simulate", "-o", tmp_path / "trace", "--", workload("endings"), "finish")
    [ours], theirs = (tmp_path / "trace").iterdir(), kineto(tmp_path / "theirs.json", "gemm")
    for earlier in ("chrome", "perfetto", "parquet", "html", "chrome"):
        gputap("export", "--format", earlier, "-o", tmp_path / "out.json", theirs)
    export(theirs, tmp_path / "out.json")
    for output, trace in ((ours, theirs), (theirs, ours), (tmp_path / "out.json", tmp_path / "out.json")):
        before = output.read_bytes()
        done = gputap("export", "--format", "chrome", "-o", output, trace, expect=1)
        assert "will not be overwritten" in only_line(done.stderr) and output.read_bytes() == before


def test_a_failed_export_leaves_the_folder_as_it_was(tmp_path: Path) -> None:
    trace, output = kineto(tmp_path / "in.json", *["gemm"] * 100), tmp_path / "out.json"
    output.write_text("earlier")
    limited: Command = [
        "sh",
        "-c",
        'ulimit -f 4; exec "$@"',
        "sh",
        GPUTAP,
        "export",
        "--format",
        "chrome",
        "-o",
        output,
        trace,
    ]
    assert "File too large" in only_line(support.run(limited, expect=1).stderr)
    assert (sorted(tmp_path.iterdir()), output.read_text()) == ([trace, output], "earlier")
    done = gputap("export", "--format", "chrome", "-o", tmp_path / "no/out.json", trace, expect=1)
    assert "No such file" in only_line(done.stderr)


def test_a_descriptor_is_written_through_even_when_it_stands_for_a_file(tmp_path: Path) -> None:
    command: Command = [
        GPUTAP,
        "export",
        "--format",
        "chrome",
        "-o",
        "/proc/self/fd/1",
        kineto(tmp_path / "in.json", "gemm"),
    ]
    support.run(["sh", "-c", 'exec "$@" >"$0"', tmp_path / "out.json", *command])
    assert only_process(tmp_path / "out.json")["kernels"][0]["name"] == "gemm"
