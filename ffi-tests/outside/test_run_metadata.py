"""TensorFlow's classes parse our XSpace and our RunMetadata, merged with a C plugin's, which its Timeline draws."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import support
from support import BUILD, ROOT, Call
from tracing import GPUTAP, demangled, gputap_run
from viewing import OFFLINE


@dataclass
class Profile:
    calls: list[Call]
    wall_ns: range
    devices: dict[str, list[dict[str, Any]]]
    drawn: list[dict[str, Any]]
    peaks: dict[str, int]

    def titles(self, device: str) -> Counter[str]:
        """The slices that the Timeline draws for a device."""
        (pid,) = (row["pid"] for row in self.drawn if row["ph"] == "M" and row["args"]["name"] == f"{device} Compute")
        return Counter(event["name"] for event in self.drawn if event["ph"] == "X" and event["pid"] == pid)


@pytest.fixture(scope="module", params=["every_call", "cudarc"])
def profile(request, workload, tmp_path_factory) -> Profile:
    tensorflow, folder = support.installed("tensorflow") / "bin/python", tmp_path_factory.mktemp("profile")
    flags = ["-shared", "-fPIC", f"-I{ROOT / 'include'}"]
    plugin = support.compile_c(ROOT / "examples-c/profiler_plugin.c", folder / "plugin.so", *flags, cuda=None)
    command: list[str | Path] = [GPUTAP, "demo-workload"]
    if request.param == "every_call":
        command = [workload("every_call"), "link"]
    start = time.time_ns()
    gputap_run(folder, command, {"GPUTAP_SIM_LOG": str(folder / "log")}, "--plugin", str(plugin))
    wall_ns = range(start, time.time_ns())
    (data,) = (folder / "trace").glob("*.run_metadata.pb")
    read = support.run([tensorflow, ROOT / "ffi-tests/programs/read_run_metadata.py", data], OFFLINE).stdout
    return Profile(support.read_log(folder / "log"), wall_ns, **json.loads(read))


def kernel_names(launches: list[Call]) -> list[str]:
    return demangled([launch["kernel"] for launch in launches])


def test_the_host_has_each_launch_with_its_shape_and_each_copy_with_its_bytes(profile):
    nodes = profile.devices["/host:CPU"]
    launches = [call for call in profile.calls if call["class"] == "launch"]
    found_launches = [node for node in nodes if "grid=" in node["timeline_label"]]
    assert [node["node_name"] for node in found_launches] == kernel_names(launches)
    for label, launch in zip((node["timeline_label"] for node in found_launches), launches, strict=True):
        grid, block = ("x".join(map(str, launch[dims])) for dims in ("grid", "block"))
        assert label.startswith(f"call = {launch['function']}(grid={grid}, ")
        assert f"block={block}," in label or launch["function"] in ("cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync")
        assert f"stream={launch['stream']}," in label

    copied: Counter[str] = Counter()
    for node in nodes:
        if found := re.match(r"Memcpy(\w+) .*bytes=(\d+)", f"{node['node_name']} {node['timeline_label']}"):
            copied[found[1].lower().replace("p2p", "d2d")] += int(found[2])
    assert copied == Counter(support.copied_bytes(profile.calls))
    assert all(int(node["all_start_nanos"]) in profile.wall_ns for node in nodes)


def test_the_timeline_draws_every_call_and_kernel_under_its_name(profile):
    traced = [call for call in profile.calls if call["class"]]
    calls = Counter(call["function"] for call in traced for _ in call.get("copies", [call]))
    assert profile.titles("/host:CPU") == calls

    ran = [operation for operation in support.operations(profile.calls) if operation["class"] == "launch"]
    kernels = profile.devices["/device:GPU:0/stream:all"]
    assert Counter(node["node_name"] for node in kernels) == Counter(kernel_names(ran))
    assert profile.titles("/device:GPU:0/stream:all") == Counter(name.replace("::", ".") for name in kernel_names(ran))
    on_streams = sum(len(nodes) for name, nodes in profile.devices.items() if re.search(r"0/stream:\d+", name))
    assert on_streams == len(kernels) + len(profile.devices["/device:GPU:0/memcpy"])
    assert {"MemcpyH2D", "MemcpyD2H", "Memset"} <= set(profile.titles("/device:GPU:0/memcpy"))

    true_ns = sum(operation["end_ns"] - operation["start_ns"] for operation in ran)
    assert sum(int(node["all_end_rel_nanos"]) for node in kernels) == pytest.approx(true_ns, rel=0.01)


def test_the_timeline_draws_the_simulators_peaks_of_memory(profile):
    assert profile.peaks["GPU_0_driver"] == max(call["totals"][0] for call in profile.calls)
    assert profile.peaks["host_driver"] == max(call["pinned"] for call in profile.calls)
    assert any(event["ph"] == "C" and event["name"] == "GPU_0_driver" for event in profile.drawn)

    made = [call for call in profile.calls if call["class"] == "alloc" and call.get("memory_device") == 0]
    for node, call in zip(profile.devices["/device:GPU:0/memory"], made, strict=True):
        (memory,), address = node["memory"], call.get("handle", call["address"])
        assert [int(record["alloc_bytes"]) for record in memory["allocation_records"]] == [
            call["bytes"],
            -call["bytes"],
        ]
        assert int(memory["allocator_bytes_in_use"]) == call["totals"][0]
        assert int(node["output"][0]["tensor_description"]["allocation_description"]["ptr"]) == address


def test_the_plugins_data_and_the_word_simulated_are_drawn_too(profile):
    (faults,) = profile.titles("/host:faults")
    assert re.fullmatch(r"\d+ page faults", faults)
    (note,) = profile.titles("/gputap")
    assert note.startswith("simulated")


def test_a_host_gets_the_same_events_as_an_xspace(tmp_path, log):
    tensorflow, programs = support.installed("tensorflow") / "bin/python", ROOT / "ffi-tests/programs"
    (tmp_path / "exports.h").touch()
    flags = ["-D_GNU_SOURCE", f"-I{ROOT / 'include'}", f"-I{tmp_path}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}"]
    host = support.compile_c(programs / "profile_host.c", tmp_path / "host", *flags, "-lgputap", "-lcuda", cuda=None)
    start = time.time_ns()
    support.run([host, tmp_path], support.simulated(log))
    wall_ns, calls = range(start, time.time_ns()), [call for call in support.read_log(log) if call["class"]]
    planes = json.loads(support.run([tensorflow, programs / "read_xspace.py", tmp_path / "xspace.pb"], OFFLINE).stdout)
    on_host, on_device = planes["/host:CPU"], planes["/device:GPU:0"]

    made = {event["correlation_id"]: event for event in on_host if "correlation_id" in event}
    assert [event["name"] for event in made.values()] == [call["function"] for call in calls]
    assert sum(event["name"] == "my step" for event in on_host) == 3
    assert Counter(event["name"] for event in on_device) == {"gemm(float*, int)": 6, "MemcpyH2D": 3, "Memset": 3}
    assert all(made[event["correlation_id"]]["work"] == event["name"] for event in on_device)
    assert all(event["start_ns"] in wall_ns for event in on_host + on_device)

    kernels = [event for event in on_device if "kernel_details" in event]
    for kernel, launch in zip(kernels, (call for call in calls if call["class"] == "launch"), strict=True):
        assert kernel["kernel_details"] == "dynamic_shared:128 grid:4,2,1 block:32,1,3"
        assert f"{launch['stream']:#x}" in kernel["line"]
        assert kernel["duration_ns"] == pytest.approx(launch["end_ns"] - launch["start_ns"], rel=0.01)
    memory = [(event["addr"], event["bytes_allocated"]) for event in on_host if "addr" in event]
    assert memory == [(call["address"], call["totals"][0]) for call in calls if call["class"] in ("alloc", "free")]
