"""Ranges from NVIDIA's real NVTX headers and from the nvtx Python package."""

import pytest
import support
from support import WORKLOADS, compile_c
from tracing import gputap_run, process, timeline


def test_every_form_of_range_and_name(tmp_path):
    program = compile_c(WORKLOADS / "nvtx_ranges.cpp", tmp_path / "program", "-lcuda")
    gputap_run(tmp_path, [program], {"GPUTAP_SIM_KERNEL_NS": "1000000"})
    ranges = {found["name"]: found for found in process(tmp_path)["ranges"]}
    started = {"start", "start wide", "start ex", "start in domain"}
    marks = {"mark", "mark wide", "mark ex", "mark in domain"}
    assert set(ranges) == {"outer", "wide é", "push ex", "registered"} | started | marks
    assert all(found["count"] == 1 for found in ranges.values())
    kernels_in = {name: (ranges[name]["device_ns"] or 0) / 1e6 for name in ("outer", "wide é", "push ex", "registered")}
    assert kernels_in == pytest.approx({"outer": 3, "wide é": 2, "push ex": 0, "registered": 1}, rel=0.01)

    events = timeline(tmp_path)
    tracks = " ".join(event["args"]["name"] for event in events if event.get("name") == "thread_name")
    assert all(name in tracks for name in ["trainer", "ender", "resource", "s0", "s1", "s2", "s3", "s4", "s5"])


SCRIPT = """
import nvtx

@nvtx.annotate()
def decorated():
    nvtx.mark("here")

for _ in range(3):
    with nvtx.annotate("step", domain="trainer", color="red", payload=1):
        decorated()
nvtx.push_range("pushed")
nvtx.pop_range()
nvtx.end_range(nvtx.start_range("started"))
"""


def test_the_python_package(tmp_path):
    gputap_run(tmp_path, [support.python(), "-c", SCRIPT])
    counts = {found["name"]: found["count"] for found in process(tmp_path)["ranges"]}
    assert counts == {"step": 3, "decorated": 3, "here": 3, "pushed": 1, "started": 1}
