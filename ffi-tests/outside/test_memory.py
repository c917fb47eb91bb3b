"""`gputap memory` names who held the memory, after the program's death."""

import json
import signal

import pytest
from support import WORKLOADS, compile_c, run
from tracing import GPUTAP, gputap_run, process

MIB = 1 << 20


def leak(folder, *flags, arguments=(), options=()):
    program = compile_c(WORKLOADS / "leak.cpp", folder / "program", "-O2", *flags, "-lcuda")
    status = 0 if arguments else -signal.SIGABRT
    gputap_run(folder, [program, *arguments], {"GPUTAP_SIM_MEMORY": "64M"}, *options, expect=status)
    return program


def memory(folder):
    (process,) = json.loads(run([GPUTAP, "memory", "--json", folder / "trace"]).stdout)["processes"]
    return process, run([GPUTAP, "memory", folder / "trace"]).stdout


def functions(process, owner):
    return [place["function"] for place in process["stacks"][owner["stack"]]]


@pytest.mark.parametrize("flags", [["-g0"], ["-g0", "-no-pie", "-Wl,--build-id=none"], ["-g"]])
def test_the_leaking_function_is_named_after_an_abort_in_an_optimized_build(tmp_path, flags):
    leak(tmp_path, *flags)
    process, text = memory(tmp_path)
    device, pinned = process["pools"]
    failure = device["failure"]
    leaked, weights = failure["moment"]["holders"]
    assert (failure["asked_bytes"], failure["moment"]["bytes"]) == (10 * MIB, 55 * MIB)
    assert "trainer::forward()" in functions(process, failure["owner"])[:2]
    assert (leaked["bytes"], leaked["count"], leaked["owner"]["range"]) == (47 * MIB, 47, "logging")
    assert "trainer::remember_loss()" in functions(process, leaked["owner"])[:2]
    assert "main" in functions(process, leaked["owner"])
    assert weights["bytes"] == 8 * MIB and "trainer::load_weights()" in functions(process, weights["owner"])[:2]

    (growth,) = device["growth"]
    assert growth["owner"] == leaked["owner"] and growth["bytes_per_step"] == pytest.approx(MIB, rel=0.03)
    assert device["peak"]["bytes"] == 64 * MIB == max(device["bytes_over_time"])
    assert (pinned["device"], pinned["peak"]["bytes"], pinned["failure"]) == (None, 3 * MIB, None)
    verdict = next(line for line in text.splitlines() if "held the most" in line)
    assert "trainer::remember_loss()" in verdict and "simulated" in text
    assert ("leak.cpp:" in text) == ("-g" in flags)


def test_its_healthy_twin_has_no_growth_and_no_failure(tmp_path):
    leak(tmp_path, arguments=["healthy"])
    device = memory(tmp_path)[0]["pools"][0]
    assert (device["growth"], device["failure"], device["end"]["bytes"]) == ([], None, 8 * MIB)


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("fate", ["has changed", "is not there"])
def test_a_binary_that_has_changed_or_gone_gives_addresses_and_says_so(tmp_path, fate, build_id):
    program = leak(tmp_path, f"-Wl,--build-id={build_id}")
    program.unlink()
    if fate == "has changed":
        compile_c(WORKLOADS / "leak.cpp", program, "-O0", f"-Wl,--build-id={build_id}", "-lcuda")
    text = memory(tmp_path)[1]
    assert f"{program} {fate}" in text and "program+0x" in text and "trainer::" not in text


def test_without_stacks_the_range_is_named(tmp_path):
    leak(tmp_path, options=["--stack-depth", "0"])
    process, text = memory(tmp_path)
    assert process["stacks"] == {} and "Then, logging held the most" in text


def test_pytorchs_own_record_of_running_out_of_memory(tmp_path):
    def instant(name, ts, size, total):
        args = {"Device Type": 1, "Device Id": 0, "Addr": ts, "Bytes": size, "Total Allocated": total}
        return {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 1, "tid": 1, "ts": ts, "args": args}

    def operator(name, ts):
        return {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": 5}

    events = [operator("aten::mm", 10), instant("[memory]", 12, 300, 400)]
    events += [operator("aten::cat", 20), instant("[OutOfMemory]", 22, 900, 400)]
    (tmp_path / "trace").write_text(json.dumps({"traceEvents": events}))
    process, text = memory(tmp_path)
    failure = process["pools"][0]["failure"]
    assert (failure["asked_bytes"], failure["owner"]["operator"]) == (900, "aten::cat")
    assert (failure["moment"]["unexplained_bytes"], "Then, aten::mm held the most" in text) == (100, True)


BLOCKS = """
import ctypes, struct
gputap = ctypes.CDLL(None)
block = lambda size: gputap.gputapReportAllocation(struct.pack("QQq32xii", 64, size, size, 0, 7))
assert not (gputap.gputapPushRange(b"aten::mm", 1) or block(2) or gputap.gputapPopRange() or block(1))
"""


@pytest.mark.parametrize(("options", "stacked"), [([], [False, True]), (["--stack-depth", "1"], [True, True])])
def test_an_operators_blocks_take_stacks_only_on_request(tmp_path, options, stacked):
    gputap_run(tmp_path, ["python3", "-c", BLOCKS], None, *options)
    holders = memory(tmp_path)[0]["pools"][0]["end"]["holders"]
    assert [holder["owner"]["stack"] is not None for holder in holders] == stacked


def test_growth_over_three_steps_and_times_that_a_filter_leaves_alone(tmp_path):
    events = []
    for step in range(3):
        common = {"pid": 1, "tid": 1, "ts": 1000 + 10000 * step}
        args = {"Device Type": 1, "Device Id": 0, "Addr": step + 1, "Bytes": 64, "Total Allocated": 64 * (step + 1)}
        events.append(common | {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{step}", "dur": 9000})
        events.append(common | {"ph": "i", "name": "[memory]", "ts": common["ts"] + 1000, "args": args})
    (tmp_path / "trace").write_text(json.dumps({"traceEvents": events}))
    pool = memory(tmp_path)[0]["pools"][0]
    assert (pool["growth"][0]["bytes_per_step"], pool["peak"]["at_ns"]) == (64, 21_000_000)
    late = json.loads(run([GPUTAP, "memory", "--json", "--from", "15ms", tmp_path / "trace"]).stdout)
    assert late["processes"][0]["pools"][0]["peak"]["at_ns"] == 21_000_000


SEGMENT_THEN_BLOCK = """
import ctypes, struct
for size, kind in ((1 << 20, 6), (4096, 7)):
    assert not ctypes.CDLL(None).gputapReportAllocation(struct.pack("QQq32xii", 64, 512, size, 0, kind))
"""


def test_a_segment_from_before_the_first_block_is_no_peak_of_what_was_allocated(tmp_path):
    gputap_run(tmp_path, ["python3", "-c", SEGMENT_THEN_BLOCK])
    (device,) = process(tmp_path)["devices"]
    assert (device["peak_allocated_bytes"], device["peak_reserved_bytes"]) == (4096, MIB)
    assert [pool["peak"]["bytes"] for pool in memory(tmp_path)[0]["pools"]] == [4096, MIB]


def test_names_cannot_act_on_a_terminal_and_what_is_unknown_or_lost_is_said(tmp_path):
    name, common = "a\u202e\x9bb", {"pid": 1, "tid": 1, "ts": 1000}
    args = {"Device Type": 1, "Device Id": 0, "Addr": 1, "Bytes": 64, "Total Allocated": 64}
    events = [
        common | {"ph": "X", "cat": "user_annotation", "name": name, "dur": 9000},
        common | {"ph": "i", "name": "[memory]", "ts": 2000, "args": args},
    ]
    untimed = common | {"ph": "X", "cat": "kernel", "name": "lost", "ts": None}
    (tmp_path / "trace").write_text(json.dumps({"traceEvents": [untimed, *events]}))
    process, text = memory(tmp_path)
    assert (process["host"], process["pools"][0]["end"]["holders"][0]["owner"]["range"]) == (None, name)
    assert not set(text + run([GPUTAP, "memory", "--json", tmp_path / "trace"]).stdout) & set("\u202e\x9b")
    assert "1 event was dropped" in text
