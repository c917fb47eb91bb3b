"""`gputap export --format parquet`, and its manual's schema and queries, judged by DuckDB."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import freeze_release
import pytest
import support
from cli_support import gputap, kineto, real_trace, report

MANUAL = (support.ROOT / "docs/exports.md").read_text()
VIEW, *EXAMPLES = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)

Rows = list[dict[str, Any]]


def query(folder: Path, traces: list[Path], *statements: str) -> list[Rows]:
    """Exports each trace to a file of its own, and runs the statements over them all."""
    for index, trace in enumerate(traces):
        gputap("export", "--format", "parquet", "-o", folder / f"{index}.parquet", trace)
    return support.in_duckdb(folder, VIEW, *statements)[1:]


def sums(pairs: Iterable[tuple[str, int | None]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for key, value in pairs:
        total[key] += value or 0
    return +total


def test_the_manuals_queries_over_a_fleet_agree_with_the_report(tmp_path: Path) -> None:
    names = ("bert-h100", "qwen-h100", "vllm-graph-rocm", "event-sync-streams", "no-gpu")
    traces = [*(real_trace(f"{name}.json.gz") for name in names), real_trace("two-ranks"), tmp_path / "demo"]
    gputap("demo", "-o", tmp_path / "demo")
    who = "select count(distinct process) as keys, sum(simulated::int) as simulated from events where kind = 'process'"
    kernels, idle, calls, copies, peaks, [whose] = query(tmp_path, traces, *EXAMPLES, who)
    processes = [process for trace in traces for process in report(trace)["processes"]]
    devices = [device for process in processes for device in process["devices"]]

    assert whose == {"keys": len(processes), "simulated": 1}
    for figure in ("count", "total_ns"):
        ours = sums((kernel["name"], kernel[figure]) for process in processes for kernel in process["kernels"])
        assert len(ours) > 100 and {row["name"]: row[figure] for row in kernels} == ours
    assert sorted((row["idle_ns"], row["host_late_ns"]) for row in idle) == sorted(
        (device["idle_ns"], device["idle"]["host_late_ns"]) for device in devices if device["span_ns"]
    )
    for theirs, key in (("calls", "calls"), ("host_ns", "calls_ns")):
        ours = sums(pair for process in processes for pair in process[key].items())
        assert sums((row["class"], row[theirs]) for row in calls if row["class"] != "other") == ours
    ours = sums(pair for process in processes for pair in process["memcpy_bytes"].items())
    assert sums((row["direction"], row["bytes"]) for row in copies if row["direction"]) == ours
    assert peaks and sorted((row["peak_allocated"], row["peak_reserved"]) for row in peaks) == sorted(
        (device["peak_allocated_bytes"], device["peak_reserved_bytes"])
        for device in devices
        if device["peak_reserved_bytes"] is not None
    )


def test_the_schema_is_the_manuals(tmp_path: Path) -> None:
    types = {"string": "VARCHAR", "int64": "BIGINT", "int32": "INTEGER", "boolean": "BOOLEAN"}
    rows = re.findall(rf"^\| (`.*`) \| ({'|'.join(types)}) \|", MANUAL, re.MULTILINE)
    documented = [(name, types[kind]) for names, kind in rows for name in re.findall(r"`(\w+)`", names)]
    [columns] = query(tmp_path, [kineto(tmp_path / "in.json", "gemm")], "describe events")
    assert [(column["column_name"], column["column_type"]) for column in columns] == documented


@pytest.mark.parametrize("release", freeze_release.RELEASES, ids=lambda release: release.name)
def test_every_column_kind_and_class_of_a_release_is_still_there(release: Path, tmp_path: Path) -> None:
    assert not freeze_release.lost(release, "parquet.txt", freeze_release.parquet(release, tmp_path))


def test_host_calls_alone_still_name_their_kernels(workload: Callable[..., Path], tmp_path: Path) -> None:
    trace = tmp_path / "trace"
    gputap("run", "--simulate", "--device-timing", "off", "-o", trace, "--", workload("endings"), "two_processes")
    launches, failures, work = query(
        tmp_path,
        [trace],
        """select count(*) as count, kernel, grid_x, grid_y, simulated, abs(epoch(now()) - min(start_ns) / 1e9) < 3600
        as lately from events where class = 'launch' group by process, kernel, grid_x, grid_y, simulated""",
        "select name, status from events where status != 0",
        "select * from events where kind = 'work'",
    )
    launch = {"count": 3, "kernel": "gemm(float*, int)", "grid_x": 4, "grid_y": 2, "simulated": True, "lately": True}
    assert (launches, failures, work) == ([launch] * 2, [{"name": "cuMemAlloc_v2", "status": 2}] * 2, [])


def test_a_long_damaged_trace_comes_in_several_groups_with_its_warning(tmp_path: Path) -> None:
    names = ["'); drop view events; --", "\x1b[2J\0\u202e", *["gemm"] * 70_000]
    trace = kineto(tmp_path / "in.json", *names)
    trace.write_bytes(trace.read_bytes()[:-2])
    kernels, [groups], warnings = query(
        tmp_path,
        [trace],
        EXAMPLES[0],
        "select num_row_groups from parquet_file_metadata('0.parquet')",
        "select name from events where kind = 'warning'",
    )
    assert {row["name"]: row["count"] for row in kernels} == Counter(names) and groups == {"num_row_groups": 2}
    assert warnings and [row["name"] for row in warnings] == report(trace)["processes"][0]["warnings"]
