"""A C++ TraceListener and DeviceMemoryRecorder, loaded into unmodified programs, receive what the simulator logged."""

from collections import Counter
from pathlib import Path

import pytest
import support
from support import BUILD, ROOT, WORKLOADS, Call
from tracing import GPUTAP, demangled, gputap_run, process

WAIT_STREAM, WAIT_EVENT = 0, 2
# These get their threads and arguments from earlier calls, which gputap does not follow.
ANCIENT = ("cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync")
CALL_KEYS = ("function", "status", "stream", "device")
COPY_KEYS = ("direction", "bytes", "src", "dst")
OWN_KEYS = {
    "launch": ("kernel", "handle", "grid", "block", "shared", "arg_sizes", "args"),
    "graph_launch": ("graph",),
    "memset": ("address", "bytes"),
}


@pytest.fixture(scope="module")
def plugin(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source, output = ROOT / "ffi-tests/programs/logging_plugin.cpp", tmp_path_factory.mktemp("plugin") / "logging.so"
    flags = ["-shared", "-fPIC", f"-I{ROOT / 'include'}", f"-L{BUILD}", "-lgputap"]
    return support.compile_c(source, output, *flags, cuda=None)


def pick(line: Call, *keys: str) -> Call:
    return {key: line[key] for key in keys}


def expected_of(call: Call) -> list[Call]:
    """The callbacks that one of the simulator's calls stands for."""
    kind, function = call["class"], call["function"]
    if function in ANCIENT:
        call = call | {"block": [0, 0, 0], "arg_sizes": [], "args": []}
    if kind in OWN_KEYS:
        return [{"slot": kind} | pick(call, *CALL_KEYS, *OWN_KEYS[kind])]
    if kind == "memcpy":
        lines = []
        for copy in call["copies"]:
            way = copy["direction"]
            paired = "Async" not in function and way in ("h2d", "d2h")
            slots = [f"{way}_begin", f"{way}_complete"] if paired else ["memcpy"]
            lines += [{"slot": slot} | pick(call, *CALL_KEYS) | pick(copy, *COPY_KEYS) for slot in slots]
        return lines
    if kind == "wait":
        wait = pick(call, "function", "status")
        if "Stream" in function:
            wait |= pick(call, "stream", "device") | {"target": WAIT_STREAM, "handle": call["stream"]}
        elif "Event" in function:
            wait |= {"target": WAIT_EVENT, "handle": call["event"]}
        return [{"slot": slot} | wait for slot in ("wait_begin", "wait_complete")]
    return []


def readable(lines: list[Call]) -> list[Call]:
    symbols = sorted({line["kernel"] for line in lines if "kernel" in line})
    names = dict(zip(symbols, demangled(symbols), strict=True))
    return [line | {"kernel": names[line["kernel"]]} if "kernel" in line else line for line in lines]


def check_calls(received: list[Call], calls: list[Call]) -> None:
    expected = readable([line for call in calls if not call["captured"] for line in expected_of(call)])
    heard = [line for line in received if "function" in line]
    assert [line["slot"] for line in heard] == [line["slot"] for line in expected]
    assert [pick(line, *wanted) for line, wanted in zip(heard, expected, strict=True)] == expected

    begun, completed = ([line["id"] for line in heard if line["slot"].endswith(end)] for end in ("begin", "complete"))
    assert begun == completed and len(set(begun)) == len(begun) > 0
    launches = [line for line in heard if line["slot"] == "launch"]
    assert any(line["grid"] != line["block"] and line["args"] for line in launches)


def check_memory(received: list[Call], calls: list[Call]) -> None:
    records, heard = ([line for line in received if line["slot"] == slot] for slot in ("recorder", "memory"))
    assert records and [record | {"slot": "memory"} for record in records] == heard
    assert received[-1] == {"slot": "end", "dropped": 0}

    # Each change of the simulator's totals is one record, or for a context's end several that add up to it.
    pending, before = iter(records), {0: 0, 1: 0, -1: 0}
    for call in calls:
        after = dict(enumerate(call["totals"])) | {-1: call["pinned"]}
        while before != after:
            record = next(pending)
            before[record["device"]] += record["size"]
            assert record["allocated"] == record["reserved"] == before[record["device"]], call
            if call["class"] in ("alloc", "free"):
                address = call["handle" if call["memory"] == "array" else "address"]
                assert before == after and (record["address"], abs(record["size"])) == (address, call["bytes"])
    assert list(pending) == []


def check_device_work(received: list[Call], calls: list[Call]) -> None:
    done = [line for line in received if line["slot"] == "kernel_done"]
    ran = readable([operation for operation in support.operations(calls) if operation["class"] == "launch"])
    assert Counter(line["kernel"] for line in done) == Counter(operation["kernel"] for operation in ran)
    assert {line["id"] for line in done} == {line["id"] for line in received if line["slot"].endswith("launch")}


@pytest.mark.parametrize("program", ["every_call", "tinygrad", "numba", "cudarc"])
def test_a_plugin_receives_exactly_what_the_simulator_logged(program, plugin, workload, tmp_path, log):
    env = {"GPUTAP_SIM_LOG": str(log), "PLUGIN_LOG": str(tmp_path)}
    command: list[str | Path] = [GPUTAP, "demo-workload"]
    if program == "every_call":
        command = [workload("every_call"), "link"]
    elif program != "cudarc":
        command = [support.python(), WORKLOADS / ("train_tinygrad.py" if program == "tinygrad" else "saxpy_numba.py")]
        env |= support.tinygrad_env()
    gputap_run(tmp_path, command, env, "--plugin", str(plugin))

    pid = process(tmp_path)["pid"]
    received, calls = support.read_logs(tmp_path)[pid], support.read_logs(log)[pid]
    check_calls(received, calls)
    check_memory(received, calls)
    check_device_work(received, calls)
