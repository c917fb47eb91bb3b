"""Programs on the driver API, which run on the simulator too."""

import statistics
from pathlib import Path

from processes import Command, Failed
from trial import Case, Trial

from .judging import MODES, attached, expect_whole, in_every_mode, injected, native_env, percent, total

SPIN_US = 2000
# An event's own cost is part of what it times.
MOST_ERROR_PERCENT = {"cupti": 1, "events": 2}
MOST_SKEW_US = 50


def build(trial: Trial, name: str = "driver", *flags: str) -> Path:
    """Links with the simulator, which any machine has. It has the driver's soname, so a real one takes its place."""
    link = ["-cudart=none", "--no-device-link", f"-Xlinker={trial.machine.simulator}/libcuda.so.1", *flags]
    source = f"{name.split('-')[0]}.c"
    return trial.machine.build(source, name, link, trial.folder / f"build-{name}.log", trial.deadline)


def doctor(trial: Trial) -> None:
    lines = trial.run("doctor", [trial.machine.gputap, "doctor"], expect=None).output.splitlines()
    for line in lines:
        trial.expect(not line.startswith("problem"), line)
    trial.expect(any(trial.machine.driver["device"] in line for line in lines), "it does not name the device")
    trial.expect(any("it is free" in line for line in lines), "it finds no CUPTI that works")


def calls(trial: Trial) -> None:
    in_every_mode(trial, [build(trial), "calls"], native_env(trial))


def per_thread(trial: Trial) -> None:
    program = build(trial, "driver-per-thread", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    in_every_mode(trial, [program, "calls"], native_env(trial))


def graphs(trial: Trial) -> None:
    in_every_mode(trial, [build(trial), "graphs"], native_env(trial))


def attach(trial: Trial) -> None:
    attached(trial, [build(trial), "attach"])


def injection(trial: Trial) -> None:
    injected(trial, [build(trial), "calls"], native_env(trial))


def killed(trial: Trial) -> None:
    def under(mode: str) -> None:
        report = trial.trace(mode, [build(trial), "killed"], native_env(trial), expect=-9).report
        trial.expect_equal(f"{mode}: ending", report["ending"], "abrupt")
        trial.expect_equal(f"{mode}: launches", report["calls"]["launch"], 350)
        trial.expect_equal(f"{mode}: earlier kernels timed", total(report, "timed", "mix"), 0 if mode == "off" else 300)

    for mode in MODES:
        trial.attempt(under, mode)


def known_times(trial: Trial) -> None:
    """Kernels that watch the GPU's own clock get their true length, and end before the wait for them does."""

    def under(mode: str) -> None:
        traced = trial.trace(mode, [build(trial), "spins"], native_env(trial))
        expect_whole(trial, mode, mode, traced.report, traced.told)
        timeline = trial.timeline(traced.folder)
        spins = [event for event in timeline if event["cat"] == "kernel" and event["name"] == "spin"]
        waits = [event for event in timeline if event["name"].startswith("cuStreamSynchronize")]
        if (len(spins), len(waits)) != (100, 4):
            raise Failed(f"{mode}: the timeline has {len(spins)} spins and {len(waits)} waits, not 100 and 4")
        error = percent(statistics.median(event["dur"] for event in spins), SPIN_US)
        ends = [[event["ts"] + event["dur"] for event in events] for events in (spins[24::25], waits)]
        lead = min(wait - kernel for kernel, wait in zip(*ends, strict=True))
        trial.times[mode] = {
            "median_error_percent": error,
            "total_error_percent": percent(sum(event["dur"] for event in spins), 100 * SPIN_US),
            "kernel_ends_before_its_wait_us": round(lead, 1),
        }
        trial.expect(abs(error) <= MOST_ERROR_PERCENT[mode], f"{mode}: the kernels' length is off by {error}%")
        if trial.machine.has_gpu:
            trial.expect(lead >= -MOST_SKEW_US, f"{mode}: a kernel ends {-lead:.0f} us after the wait for it")

    for mode in MOST_ERROR_PERCENT:
        trial.attempt(under, mode)


def launch_cost(trial: Trial) -> None:
    command: Command = [build(trial), "cost"]
    each = trial.times["launch_ns"] = {"bare": trial.run("bare", command).told["launch_ns"]}

    def under(mode: str) -> None:
        traced = trial.trace(mode, command, native_env(trial))
        each[mode] = traced.told["launch_ns"]
        expect_whole(trial, mode, mode, traced.report, traced.told)

    for mode in MODES:
        trial.attempt(under, mode)
    each["bare_again"] = trial.run("bare", command).told["launch_ns"]


CASES = [
    Case("doctor", doctor, "device", 60),
    Case("driver-calls", calls, "device", 60),
    Case("driver-per-thread", per_thread, "device", 60),
    Case("driver-graphs", graphs, "device", 60),
    Case("driver-attach", attach, "device", 60),
    Case("driver-injection", injection, "device", 60),
    Case("driver-killed", killed, "device", 60),
]
TIMED = [
    Case("driver-known-times", known_times, "device", 30, alone=True),
    Case("driver-launch-cost", launch_cost, "device", 30, alone=True),
]
