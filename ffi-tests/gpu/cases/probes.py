"""Puts the same questions to the driver and to the simulator, and records where they disagree."""

from processes import Skipped
from trial import Case, Trial

from .driver import build


def ask(trial: Trial, of_cupti: bool) -> None:
    """A disagreement is for mending the simulator, and fails nothing. A probe that crashes does fail."""
    machine, program = trial.machine, build(trial, "probes")
    if of_cupti and not machine.cupti:
        raise Skipped("no CUPTI")
    simulator = machine.on_simulator()
    if machine.has_gpu:
        simulator["GPUTAP_SIM_VERSION"] = "12.9" if ".so.12" in (machine.cupti or "") else "13.0"
    simulated_cupti = machine.simulator / "libcupti.so.13"
    differing: list[str] = []
    trial.facts["differing"] = differing

    def probe(name: str) -> None:
        assumed = trial.run(f"{name}-simulator", [program, name, simulated_cupti], simulator).told
        trial.expect(bool(assumed), f"{name} told nothing")
        answers = trial.facts[name] = {"simulator": assumed}
        if machine.has_gpu:
            found = answers["driver"] = trial.run(name, [program, name, machine.cupti or ""]).told
            differing.extend(f"{name}: {key}" for key in assumed if found.get(key) != assumed[key])

    for name in trial.run("list", [program]).output.split():
        if name.startswith("cupti_") == of_cupti:
            trial.attempt(probe, name)


CASES = [
    Case("probes-driver", lambda trial: ask(trial, False), "device", 90),
    Case("probes-cupti", lambda trial: ask(trial, True), "device", 90),
]
