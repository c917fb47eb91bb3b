"""Programs that nvcc builds, on NVIDIA's runtime library."""

from pathlib import Path

from processes import Skipped
from trial import Case, Trial

from .judging import attached, in_every_mode, injected, native_env

FORMS = ("static", "shared", "per-thread")
DEPENDENT_LAUNCHES = 90


def build(trial: Trial, form: str = "static") -> Path:
    machine = trial.machine
    capability = machine.driver["capability"] if machine.has_gpu else DEPENDENT_LAUNCHES
    flags = ["-std=c++17", f"-arch=sm_{capability}"]
    if form == "shared":
        # A wheel has no libcudart.so, which `-cudart=shared` would ask for.
        runtime = machine.library("libcudart.so.*")
        flags += ["-cudart=none", f"-Xlinker={runtime},-rpath,{runtime.parent}"]
    elif form == "per-thread":
        flags += ["--default-stream=per-thread"]
    # nvcc looks in lib64, and a wheel's libraries are in lib.
    flags += [f"-L{machine.toolkit()}/lib"]
    return machine.build("runtime.cu", f"runtime-{form}", flags, trial.folder / f"build-{form}.log", trial.deadline)


def builds(trial: Trial) -> None:
    for form in FORMS:
        program = build(trial, form)
        trial.expect("cublas" in trial.run(form, [program]).output, f"{form}: the program does not list its scenarios")
        shared = "libcudart.so" in trial.run(form, ["ldd", program]).output
        trial.expect_equal(f"{form}: needs the shared runtime", shared, form == "shared")


def scenario(name: str, form: str, which: str) -> Case:
    return Case(name, lambda trial: in_every_mode(trial, [build(trial, form), which], native_env(trial)), "gpu", 90)


def dependent(trial: Trial) -> None:
    if trial.machine.driver["capability"] < DEPENDENT_LAUNCHES:
        raise Skipped("dependent launches need compute capability 9.0")
    in_every_mode(trial, [build(trial), "dependent"], native_env(trial))


def cublas(trial: Trial) -> None:
    in_every_mode(trial, [build(trial), "cublas", trial.machine.library("libcublas.so.*")], native_env(trial))


CASES = [
    Case("nvcc-builds", builds, "nothing", 120),
    scenario("nvcc-shared", "shared", "calls"),
    scenario("nvcc-per-thread", "per-thread", "threads"),
    scenario("nvcc-static", "static", "calls"),
    scenario("nvcc-graphs", "static", "graphs"),
    scenario("nvcc-reset", "static", "reset"),
    Case("nvcc-dependent", dependent, "gpu", 90),
    Case("nvcc-attach", lambda trial: attached(trial, [build(trial), "attach"]), "gpu", 90),
    Case("nvcc-injection", lambda trial: injected(trial, [build(trial), "calls"], native_env(trial)), "gpu", 90),
    Case("cublas", cublas, "gpu", 90),
]
