"""PyTorch, JAX, Triton and CuPy, and their own profilers as rivals and as judges."""

import importlib.util
import sys
from collections import Counter
from typing import Any

from processes import Command, Failed, Skipped
from trial import Case, Trial, slices

from .judging import MODES, expect_modes, expect_whole, in_every_mode, injected, percent, total

MARKER = "spin_kernel"
MOST_ERROR_PERCENT = 2

Slices = list[dict[str, Any]]


def script(trial: Trial, name: str, *packages: str) -> Command:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise Skipped(f"no {package}")
    return [sys.executable, trial.machine.programs / f"{name}.py"]


def torch(trial: Trial, how: str) -> Command:
    return [*script(trial, "train_torch", "torch"), how]


def measured(label: str, timeline: Slices) -> Slices:
    """The kernels between the program's two markers."""
    kernels = [event for event in timeline if event.get("cat") == "kernel"]
    marks = [index for index, event in enumerate(kernels) if MARKER in event["name"]]
    if len(marks) != 2 or marks[1] == marks[0] + 1:
        raise Failed(f"{label}: no stretch between two markers: of {len(kernels)} kernels, the markers are {marks}")
    return kernels[marks[0] + 1 : marks[1]]


def microseconds(kernels: Slices) -> float:
    return sum(float(event["dur"]) for event in kernels)


def expect_same_kernels(trial: Trial, label: str, got: Slices, expected: Slices) -> None:
    """Demanglers differ in spelling, so the counts are compared without the names."""
    ours, theirs = (Counter(event["name"] for event in kernels) for kernels in (got, expected))
    trial.expect(
        sorted(ours.values()) == sorted(theirs.values()),
        f"{label}: {len(got)} kernels of {len(ours)} names, and torch.profiler has {len(expected)} of {len(theirs)}",
    )
    if ours != theirs:
        trial.facts[f"{label}_names"] = {"only_here": dict(ours - theirs), "only_in_torch": dict(theirs - ours)}


def profiled_by_torch(trial: Trial, how: str) -> tuple[str, Slices]:
    """The result and the measured kernels, by torch.profiler with no gputap."""
    profile = trial.folder / "torch-profiler.json"
    told = trial.run("torch-profiler", [*torch(trial, how), "--profile", profile]).told
    return told["digest"], measured("torch.profiler", slices(profile))


def torch_results(trial: Trial, how: str) -> None:
    if how == "compiled":
        # The first run compiles and tunes, and every later one takes its choices from the cache.
        trial.run("compile", torch(trial, how))
    in_every_mode(trial, torch(trial, how))
    if how == "compiled" and "off" in trial.facts:
        trial.expect(trial.facts["off"]["graph_launches"] > 0, "no graph was launched")


def torch_times(trial: Trial, how: str) -> None:
    _, judge = profiled_by_torch(trial, how)
    trial.times["torch.profiler"] = {"kernels": len(judge), "total_us": round(microseconds(judge))}

    def under(mode: str) -> None:
        traced = trial.trace(mode, torch(trial, how))
        expect_modes(trial, mode, traced.report, mode)
        ranges = {row["name"]: row["device_ns"] for row in traced.report["ranges"]}
        trial.expect(bool(ranges.get("measured")), f"{mode}: the NVTX range has no device time")
        kernels = measured(mode, trial.timeline(traced.folder))
        error = percent(microseconds(kernels), microseconds(judge))
        trial.times[mode] = {"kernels": len(kernels), "total_us": round(microseconds(kernels)), "error_percent": error}
        if mode == "cupti":
            expect_same_kernels(trial, mode, kernels, judge)
            trial.expect(abs(error) <= MOST_ERROR_PERCENT, f"cupti: kernel time is {error}% from torch.profiler's")

    for mode in ("cupti", "events"):
        trial.attempt(under, mode)


def torch_profiler(trial: Trial) -> None:
    """It starts in the middle of a traced run, and sees what it sees without us."""
    digest, judge = profiled_by_torch(trial, "eager")

    def under(mode: str, *modes: str) -> None:
        profile = trial.folder / f"torch-profiler-under-{mode}.json"
        traced = trial.trace(mode, [*torch(trial, "eager"), "--profile", profile])
        trial.expect_equal(f"{mode}: the result", traced.told["digest"], digest)
        expect_modes(trial, mode, traced.report, *modes)
        markers = sum(row["count"] for row in traced.report["kernels"] if MARKER in row["name"])
        trial.expect_equal(f"{mode}: markers that gputap saw while torch.profiler ran", markers, 2)
        kernels = measured(f"torch.profiler under {mode}", slices(profile))
        expect_same_kernels(trial, f"under_{mode}", kernels, judge)
        trial.expect(all(float(event["dur"]) > 0 for event in kernels), f"{mode}: torch.profiler lacks times")

    trial.attempt(under, "auto", "cupti", "off")
    trial.attempt(under, "events", "events")


def jax_profiler(trial: Trial) -> None:
    command = script(trial, "train_jax", "jax")
    bare = trial.run("bare", [*command, trial.folder / "profile-bare"]).told
    traced = trial.trace("auto", [*command, trial.folder / "profile-traced"])
    trial.facts["device_events"] = {"bare": bare["device_events"], "traced": traced.told["device_events"]}
    trial.expect(bare["device_events"] > 0, "JAX's profiler sees nothing on the device, even without us")
    for key in ("device_events", "digest"):
        trial.expect_equal(key, traced.told[key], bare[key])
    expect_modes(trial, "auto", traced.report, "cupti", "off")
    count = total(traced.report, "count")
    trial.expect(count >= bare["least_kernels"], f"gputap saw only {count} kernels")


def slowdown(trial: Trial) -> None:
    """A step's time under each tracer. The second bare run shows how much of a difference is noise."""
    command = torch(trial, "speed")
    bare = trial.run("bare", command).told

    def note(label: str, told: dict[str, Any]) -> None:
        trial.times[label] = {
            loop: {"step_us": round(told[loop], 1), "slower_percent": percent(told[loop], bare[loop])} for loop in bare
        }

    def under(mode: str) -> None:
        traced = trial.trace(mode, command)
        note(mode, traced.told)
        expect_whole(trial, mode, mode, traced.report, traced.told)

    def untraced(label: str, *flags: str) -> None:
        note(label, trial.run(label, [*command, *flags]).told)

    note("bare", bare)
    for mode in MODES:
        trial.attempt(under, mode)
    trial.attempt(untraced, "torch.profiler", "--profile", "unused")
    trial.attempt(untraced, "torch.profiler-device-only", "--profile", "unused", "--device-only")
    trial.attempt(untraced, "bare_again")


CASES = [
    Case("torch-compiled", lambda trial: torch_results(trial, "compiled"), "gpu", 210),
    Case("torch-eager", lambda trial: torch_results(trial, "eager"), "gpu", 120),
    Case("torch-profiler", torch_profiler, "gpu", 120),
    Case("jax", lambda trial: in_every_mode(trial, script(trial, "train_jax", "jax")), "gpu", 120),
    Case("jax-profiler", jax_profiler, "gpu", 90),
    Case("triton", lambda trial: in_every_mode(trial, script(trial, "run_triton", "torch", "triton")), "gpu", 120),
    Case("cupy", lambda trial: in_every_mode(trial, script(trial, "run_cupy", "cupy")), "gpu", 90),
    Case("torch-injection", lambda trial: injected(trial, torch(trial, "eager")), "gpu", 90),
    Case("torch-times-eager", lambda trial: torch_times(trial, "eager"), "gpu", 60, alone=True),
    Case("torch-slowdown", slowdown, "gpu", 120, alone=True),
    Case("torch-times-compiled", lambda trial: torch_times(trial, "compiled"), "gpu", 120, alone=True),
]
