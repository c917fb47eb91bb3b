"""`gputap pause`, `resume` and `time`, on a running job."""

import json
import os
import signal
import time
from itertools import groupby
from pathlib import Path

import pytest
from cli_support import gputap, only_line
from steering import ask, job, top, until
from support import read_log
from tracing import process, processes, timeline


def kernels(report):
    return {kernel["name"]: kernel["count"] for kernel in report["kernels"]}


def modes(folder):
    return [mode for mode, _ in groupby(change["mode"] for change in process(folder)["device_timing"])]


@pytest.mark.parametrize("timing", ["cupti", "events"])
def test_a_pause_hides_calls_follows_memory_and_is_not_idle_time(workload, tmp_path, timing):
    with job(workload("steered"), tmp_path, timing) as steered:
        until(lambda: steered.do("rest") and modes(tmp_path) == [timing])
        begin = time.monotonic_ns()
        before = steered.do("push cut", "step", "step")
        assert ask(tmp_path, "pause").endswith(": paused\n")
        steered.do("pop", "push unseen", "step", "alloc", "capture", "replay")
        assert top(tmp_path)[0]["state"] == "paused"
        assert "`gputap resume` comes first" in ask(tmp_path, "time", expect=1)
        until(lambda: modes(tmp_path) == [timing, "off"])
        assert ask(tmp_path, "resume").endswith(": recording\n")
        after = time.monotonic_ns()
        end = steered.do("step", "pop", "replay")
        steered.end()

    report = process(tmp_path)
    assert kernels(report) == {"gemm(float*, int)": 30, "scale(float*, char, double)": 1}
    assert (report["dropped"], report["warnings"], modes(tmp_path)) == (0, [], [timing, "off", timing])
    [device], [pause] = report["devices"], report["pauses"]
    assert device["peak_reserved_bytes"] == 5 << 20
    assert 0 < pause["duration_ns"] < after - before
    assert 30 * 100_000 * 0.99 <= device["busy_ns"]
    assert device["busy_ns"] + device["idle_ns"] == device["span_ns"] < (before - begin) + (end - after) + 10**6
    assert [row["name"] for row in report["ranges"]] == ["cut"]
    assert sum(event.get("name") == "cut" for event in timeline(tmp_path)) >= 1
    assert "The recording had 1 pause" in gputap("report", tmp_path / "trace").stdout
    assert not list(tmp_path.glob("trace/.*"))


def test_a_process_that_blocked_in_a_pause_is_not_shown_as_running(workload, tmp_path):
    with job(workload("steered"), tmp_path) as blocked, job(workload("steered"), tmp_path) as works:
        ask(tmp_path, "pause")
        blocked.do("block")
        # Its thread has gone to sleep in the wait, so it has made its launch.
        until(lambda: Path(f"/proc/{blocked.pid}/stat").read_text().rpartition(") ")[2].startswith("S"))
        ask(tmp_path, "resume")
        works.do("step")
        expected = {blocked.pid: "resumed", works.pid: "running"}
        until(lambda: {process["pid"]: process["state"] for process in top(tmp_path)} == expected)
        assert gputap("top", tmp_path / "trace").stdout.count("unknown since the pause") == 1


def test_a_process_that_ends_or_dies_in_a_pause_leaves_a_sound_trace(workload, tmp_path):
    with job(workload("steered"), tmp_path) as ends, job(workload("steered"), tmp_path) as dies:
        ends.do("step")
        dies.do("step")
        ask(tmp_path, "pause")
        ends.do("step")
        ends.end()
    for pid, ending in [(ends.pid, "finished"), (dies.pid, "abrupt")]:
        [report] = [it for it in processes(tmp_path) if it["pid"] == pid]
        assert (report["ending"], report["calls"]["launch"], len(report["pauses"])) == (ending, 10, 1)
    assert "has ended" in ask(tmp_path, "resume", expect=1)


def test_threads_at_work_lose_only_the_calls_of_the_pause_and_listeners_lose_none(workload, tmp_path, log):
    env = {"GPUTAP_SIM_LOG": log, "GPUTAP_SIM_KERNEL_NS": "1000"}
    with job(workload("steered"), tmp_path, env=env) as steered:
        steered.do("listen", "crowd")
        ask(tmp_path, "time", "--for", "10m", "--mode", "events")
        asked = time.monotonic_ns()
        ask(tmp_path, "pause")
        paused, done = steered.do("rest"), steered.do("step")
        ask(tmp_path, "resume")
        resumed = steered.do("rest")
        ask(tmp_path, "time", "--for", "10m")
        steered.end()

    launches = [call["call_begin_ns"] for call in read_log(log) if call["class"] == "launch"]
    surely_hidden = sum(paused < at < done for at in launches) - 3
    maybe_hidden = sum(asked < at < resumed for at in launches) + 3
    report = process(tmp_path)
    assert 0 < surely_hidden <= len(launches) - report["calls"]["launch"] <= maybe_hidden
    assert (report["dropped"], report["warnings"], modes(tmp_path)) == (0, [], ["off", "events", "off", "cupti"])
    assert 0 < report["kernels"][0]["timed"] <= report["kernels"][0]["count"]


def test_a_window_ends_by_itself_while_the_job_hangs(workload, tmp_path, log):
    with job(workload("steered"), tmp_path, env={"GPUTAP_SIM_LOG": log}) as steered:
        steered.do("run")
        ask(tmp_path, "time", "--for", "10m")
        steered.do("block")
        until(lambda: (calls := top(tmp_path)[0]["open_calls"]) and calls[0]["age_ns"] > 2e8)
        ask(tmp_path, "time", "--for", "100ms")
        until(lambda: "cuptiUnsubscribe" in read_log_so_far(log))
        assert ask(tmp_path, "pause").endswith(": paused\n")


@pytest.mark.parametrize("mode", ["cupti", "events"])
def test_under_keep_only_the_windows_are_timed(workload, tmp_path, log, mode):
    with job(workload("steered"), tmp_path, "auto", {"GPUTAP_KEEP": "1h", "GPUTAP_SIM_LOG": log}) as steered:
        steered.do("step", "run")
        assert not [call for call in read_log_so_far(log) if "cupti" in call]
        for window in (1, 2):
            assert f"timing with {mode} for 10m" in ask(tmp_path, "time", "--for", "10m", "--mode", mode)
            steered.do("step", "run")
            # The latest request counts, so this one ends the window soon.
            ask(tmp_path, "time", "--for", "100ms", "--mode", mode)
            until(lambda: modes(tmp_path) == ["off"] + [mode, "off"] * window)  # noqa: B023
            steered.do("step", "run")
        steered.end()

    report = process(tmp_path)
    [device], [gemm], windows = report["devices"], report["kernels"], report["timing_windows"]
    assert "gputap time" in report["device_timing"][0]["reason"]
    assert gemm["count"] == sum(call["class"] == "launch" for call in read_log(log))
    assert 20 <= gemm["timed"] <= gemm["count"] - 30
    assert len(windows) == 2
    assert device["busy_ns"] + device["idle_ns"] == device["span_ns"] <= sum(it["duration_ns"] for it in windows)
    assert (report["dropped"], report["warnings"]) == (0, [])
    assert "Device timing ran in 2 windows" in gputap("report", tmp_path / "trace").stdout
    functions = [call["function"] for call in read_log(log)]
    held = sum(name.startswith("cuptiSubscribe") for name in functions)
    assert held == functions.count("cuptiUnsubscribe") == (2 if mode == "cupti" else 0)


def read_log_so_far(log):
    """The functions in the whole lines of a log that is being written."""
    [file] = log.iterdir()
    return [json.loads(line)["function"] for line in file.read_text().split("\n")[:-1]]


def test_a_window_that_cannot_start_says_why(workload, tmp_path):
    with job(workload("steered"), tmp_path, env={"GPUTAP_SIM_FAULT": "cuptiSubscribe=39"}) as steered:
        steered.do("run")
        for _ in range(2):
            said = ask(tmp_path, "time", "--for", "10m", expect=1)
            assert "no device times" in said
            assert "--mode events needs no CUPTI" in said
        assert "timing with events" in ask(tmp_path, "time", "--for", "10m", "--mode", "events")
        steered.end()


def test_only_the_chosen_rank_is_asked_and_a_frozen_one_is_not_surprised_later(workload, tmp_path):
    program, trace = workload("steered"), tmp_path / "trace"
    with job(program, tmp_path, env={"RANK": "0"}) as first, job(program, tmp_path, env={"RANK": "1"}) as second:
        assert ask(tmp_path, "pause", "--rank", "1") == "rank 1: paused\n"
        assert "no running rank 2" in only_line(ask(tmp_path, "pause", "--rank", "2", expect=1))
        assert ask(tmp_path, "resume") == "rank 0, rank 1: recording\n"

        os.kill(first.pid, signal.SIGSTOP)
        os.waitpid(first.pid, os.WUNTRACED)
        said = gputap("pause", "--pid", str(first.pid), "--timeout", "200ms", trace, expect=1).stderr
        assert "rank 0: no answer, so the request was taken back: it is frozen" in said
        assert not list(trace.glob(".*"))
        os.kill(first.pid, signal.SIGCONT)
        ask(tmp_path, "resume")
        first.end()
        second.end()
    assert [len(report["pauses"]) for report in processes(tmp_path)] == [0, 1]


def test_a_range_that_a_pause_cut_owns_nothing_after_the_pause_is_trimmed_away(workload, tmp_path):
    with job(workload("steered"), tmp_path, env={"GPUTAP_KEEP": "1s"}) as steered:
        steered.do("push cut")
        ask(tmp_path, "pause")
        steered.do("pop")
        ask(tmp_path, "resume")
        steered.do("run")
        until(lambda: not process(tmp_path)["pauses"])
        steered.end()
    assert process(tmp_path)["ranges"] == []


@pytest.mark.parametrize("arguments", [["time", "--for", "11m"], ["time", "--for", "10"], ["pause", "--rank", "x"]])
def test_mistaken_arguments(tmp_path, arguments):
    assert arguments[2] in gputap(*arguments, tmp_path, expect=2).stderr
