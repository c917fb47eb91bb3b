"""One case as it runs: its programs, its traces, its complaints and its figures."""

import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import processes
from machine import Machine
from processes import Command, Env, Failed, Finished

Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    check: Callable[["Trial"], None]
    # A device may be the simulator's, and a GPU may not.
    needs: Literal["nothing", "device", "gpu"]
    limit_s: float
    # It measures time, so nothing else runs beside it.
    alone: bool = False


@dataclass
class Traced:
    told: dict[str, Any]
    report: Report
    folder: Path


class Trial:
    def __init__(self, machine: Machine, name: str, deadline: float) -> None:
        self.machine = machine
        self.deadline = deadline
        self.folder = machine.scratch / "cases" / name
        self.folder.mkdir(parents=True)
        self.failures: list[str] = []
        self.facts: dict[str, Any] = {}
        self.times: dict[str, Any] = {}

    def expect(self, holds: bool, otherwise: str) -> None:
        """The case goes on after a complaint, so that one run on a GPU shows everything that is wrong."""
        if not holds:
            self.failures.append(otherwise)

    def expect_equal(self, what: str, got: object, expected: object) -> None:
        self.expect(got == expected, f"{what}: got {got}, expected {expected}")

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        """Runs a step whose failure need not stop the case."""
        try:
            step(*arguments)
        except Failed as failure:
            if time.monotonic() > self.deadline or processes.interrupted.is_set():
                raise
            self.failures.append(str(failure))

    def run(self, label: str, command: Command, env: Env | None = None, expect: int | None = 0) -> Finished:
        variables = {**self.machine.env, **(env or {})}
        return processes.run(command, variables, self.folder / f"{label}.log", self.deadline, expect)

    def trace(self, mode: str, command: Command, env: Env | None = None, label: str = "", expect: int = 0) -> Traced:
        label = label or mode
        options: Command = ["run", "--device-timing", mode, "-o", self.folder / label, "--"]
        try:
            done = self.run(label, [self.machine.gputap, *options, *command], env, expect)
        except Failed:
            # The report names the calls that were open, which is the first thing to know of a hang or a crash.
            with contextlib.suppress(Failed):
                report: Command = [self.machine.gputap, "report", self.folder / label]
                processes.run(report, self.machine.env, self.folder / f"{label}.log", time.monotonic() + 3)
            raise
        return Traced(done.told, self.report(label), self.folder / label)

    def report(self, label: str) -> Report:
        """The report on the one process in a trace that launched kernels. Frameworks start helpers too."""
        output = self.run(f"{label}-report", [self.machine.gputap, "report", "--json", self.folder / label]).output
        whole, _ = json.JSONDecoder().raw_decode(output[output.index("{\n") :])
        found: list[Report] = [process for process in whole["processes"] if process["kernels"]]
        if len(found) != 1:
            raise Failed(f"{label}: {len(found)} of {len(whole['processes'])} traced processes ran kernels, not one")
        self.expect_equal(f"{label}: simulated", found[0]["simulated"], self.machine.simulated)
        return found[0]

    def timeline(self, trace: Path) -> list[dict[str, Any]]:
        path = self.folder / f"{trace.name}.json"
        self.run(f"{trace.name}-export", [self.machine.gputap, "export", "--format", "chrome", "-o", path, trace])
        return slices(path)


def slices(path: Path) -> list[dict[str, Any]]:
    """The slices of a Chrome trace, gputap's or torch.profiler's, in order of time."""
    events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    return sorted((event for event in events if event.get("ph") == "X"), key=lambda event: float(event["ts"]))
