"""What several cases ask of a trace, and of a program that runs with and without gputap."""

from typing import Any

from processes import Command, Env
from trial import Report, Trial

MODES = ("off", "cupti", "events")


def native_env(trial: Trial) -> Env:
    """Tells a C program of CUPTI where only a wheel has it. Python's programs must get by without being told."""
    return {"GPUTAP_CUPTI": trial.machine.cupti} if trial.machine.cupti else {}


def total(report: Report, key: str, name: str | None = None) -> int:
    """A sum over the kernels of a name, whatever their parameters, or over all."""
    return sum(row[key] or 0 for row in report["kernels"] if name in (None, row["name"].split("(")[0]))


def percent(got: float, true: float) -> float:
    return round((got / true - 1) * 100, 3)


def expect_modes(trial: Trial, label: str, report: Report, *modes: str) -> None:
    changes = report["device_timing"]
    trial.expect([change["mode"] for change in changes] == list(modes), f"{label}: timing was {changes}, not {modes}")


def expect_whole(trial: Trial, label: str, mode: str, report: Report, told: dict[str, Any]) -> None:
    """The trace has what the program says that it did, with times if the mode gives them."""
    expect_modes(trial, label, report, mode)
    trial.expect_equal(f"{label}: ending", report["ending"], "finished")
    trial.expect(report["dropped"] == 0, f"{label}: dropped {report['dropped']}: {report['warnings']}")
    for key, expected in told.items():
        table, _, name = key.partition(":")
        if name:
            got = total(report, "count", name) if table == "kernel" else report[table][name]
            trial.expect_equal(f"{label}: {key}", got, expected)

    count, timed = total(report, "count"), total(report, "timed")
    trial.facts[label] = {"kernels": count, "timed": timed, "graph_launches": report["calls"]["graph_launch"]}
    if report["warnings"]:
        trial.facts[label]["warnings"] = report["warnings"]
    if mode == "cupti":
        least = told.get("least_kernels", 1)
        trial.expect(count >= least, f"{label}: {count} kernels, and at least {least} ran")
    if mode == "events" and report["calls"]["graph_launch"]:
        trial.expect(any(device["busy_ns"] for device in report["devices"]), f"{label}: no graph was timed")
    else:
        trial.expect_equal(f"{label}: kernels with a time", timed, 0 if mode == "off" else count)


def in_every_mode(trial: Trial, command: Command, env: Env | None = None) -> None:
    """The program gives the same result with and without us, and each mode's trace is whole."""
    bare = trial.run("bare", command, env).told["digest"]

    def under(mode: str) -> None:
        traced = trial.trace(mode, command, env)
        expect_whole(trial, mode, mode, traced.report, traced.told)
        if traced.told["digest"] != bare:
            steady = trial.run("bare", command, env).told["digest"] == bare
            trial.expect(
                False, f"{mode}: the result differs{'' if steady else ', as it does from run to run without us'}"
            )

    for mode in MODES:
        trial.attempt(under, mode)
    if "off" in trial.facts and "cupti" in trial.facts:
        trial.facts["kernels_past_the_hooks"] = trial.facts["cupti"]["kernels"] - trial.facts["off"]["kernels"]


def injected(trial: Trial, command: Command, env: Env | None = None) -> None:
    """The driver loads gputap by itself, and calls come from CUPTI."""
    bare = trial.run("bare", command, env).told["digest"]
    asked: Env = {"CUDA_INJECTION64_PATH": trial.machine.core, "GPUTAP_OUTPUT": trial.folder / "injected"}
    told = trial.run("injected", command, {**(env or {}), **asked}).told
    trial.expect_equal("the result", told["digest"], bare)
    expect_whole(trial, "injected", "cupti", trial.report("injected"), told)


def attached(trial: Trial, command: Command) -> None:
    """A program that already uses CUDA loads gputap, and listens to one round of its work."""
    told = trial.run("attached", [*command, trial.machine.core], native_env(trial)).told
    for key, count in {"launches": 20, "timed": 20, "copies": 2, "waits": 1, "allocations": 1, "frees": 1}.items():
        trial.expect_equal(key, told[f"heard:{key}"], count)
