"""Google's pprof reads our profile, and finds our figures in it."""

import json
import re
import signal

import pytest
import support
from cli_support import TRACES
from support import WORKLOADS, compile_c, run
from tracing import GPUTAP, gputap_run


def top(folder, trace, sample_type, unit):
    """Each function's flat and cumulative value, as pprof prints them."""
    run([GPUTAP, "export", "--format", "pprof", "-o", folder / "profile", trace])
    options = [
        "-top",
        "-symbolize=none",
        "-nodefraction=0",
        "-nodecount=0",
        f"-unit={unit}",
        f"-sample_index={sample_type}",
    ]
    table = run([support.installed("pprof") / "pprof", *options, folder / "profile"]).stdout
    rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.+)$", table, re.MULTILINE)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


@pytest.mark.parametrize("name", ["bert-h100.json.gz", "qwen-h100.json.gz", "resnet50-workers0.json.gz"])
def test_device_time_by_kernel_and_by_range_equals_the_reports(tmp_path, name):
    if not (TRACES / name).exists():
        pytest.skip(f"skipped: the real traces are not in {TRACES}")
    (report,) = json.loads(run([GPUTAP, "report", "--json", TRACES / name]).stdout)["processes"]
    times = top(tmp_path, TRACES / name, "device_time", "ns")
    assert all(times[kernel["name"]][0] == kernel["total_ns"] for kernel in report["kernels"]) and report["kernels"]
    assert all(times[found["name"]][1] == found["device_ns"] for found in report["ranges"] if found["device_ns"])
    assert any(name.startswith("aten::") and cumulative > 0 for name, (_, cumulative) in times.items())


def test_live_memory_by_native_stack(tmp_path):
    program = compile_c(WORKLOADS / "leak.cpp", tmp_path / "program", "-O2", "-lcuda")
    gputap_run(tmp_path, [program], {"GPUTAP_SIM_MEMORY": "64M"}, "--stack-depth", "2", expect=-signal.SIGABRT)
    live, peak = (top(tmp_path, tmp_path / "trace", kind, "B") for kind in ("inuse_space", "peak_space"))
    assert (live["trainer::remember_loss()"][1], live["logging"][1]) == (47 << 20, 47 << 20)
    assert (live["GPU 0 (simulated)"][1], peak["GPU 0 (simulated)"][1]) == (55 << 20, 64 << 20)
    assert live["pinned host memory (simulated)"][1] == 3 << 20 and "trainer::forward()" in peak.keys() - live.keys()
