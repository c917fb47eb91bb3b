"""The machine under test: its driver, its compiler and NVIDIA's libraries, and the environment that programs get."""

import os
import platform
import re
import shutil
import sys
import threading
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import processes
from processes import Command, Failed, Finished, Skipped

# Each would put a tracer into the runs that must have none.
TRACERS = ("GPUTAP_", "CUDA_INJECTION", "NVTX_INJECTION", "KINETO_")
PACKAGES = re.compile(r"torch|jax(lib)?|triton|cupy.*|nvidia-cuda-cupti.*|nvidia-cublas.*")


class Machine:
    def __init__(self, scratch: Path, rings: Path, simulate: bool) -> None:
        self.scratch = scratch
        self.simulate = simulate
        self.gputap = scratch / "bundle/gputap"
        self.programs = scratch / "bundle/programs"
        self.core = scratch / "prefix/lib/libgputap.so"
        self.nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
        self.simulator = Path()
        self.driver: dict[str, Any] = {}
        self.cupti: str | None = None
        self.locks: dict[str, threading.Lock] = {}
        self.env: dict[str, str | Path] = {
            **{name: value for name, value in os.environ.items() if not name.startswith(TRACERS)},
            "CHECK_KERNELS": self.programs / "kernels.ptx",
            "GPUTAP_SIM_KERNEL_NS": "5000,spin=2000000,linger=1000000000",
            "GPUTAP_RING_DIR": rings,
            "PYTHONUNBUFFERED": "1",
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            "TORCHINDUCTOR_CACHE_DIR": scratch / "caches/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TRITON_CACHE_DIR": scratch / "caches/triton",
            "CUPY_CACHE_DIR": scratch / "caches/cupy",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Autotuning picks kernels by their speed, and so can change a result from run to run.
            "XLA_FLAGS": "--xla_gpu_autotune_level=0",
            "JAX_PLATFORMS": "cuda,cpu",
            # JAX would otherwise ask the network whether it runs in a cloud.
            "NO_GCE_CHECK": "true",
            "TPU_SKIP_MDS_QUERY": "1",
        }

    @property
    def simulated(self) -> bool:
        """What the driver says counts too: the simulator may be on the library path."""
        return self.simulate or bool(self.driver.get("simulated"))

    @property
    def has_device(self) -> bool:
        return "capability" in self.driver

    @property
    def has_gpu(self) -> bool:
        return self.has_device and not self.simulated

    def on_simulator(self) -> dict[str, str | Path]:
        return {"LD_LIBRARY_PATH": self.simulator}

    def examine(self, deadline: float) -> dict[str, Any]:
        """Unpacks gputap, learns what is here, and describes it."""
        (self.scratch / "cases/machine").mkdir(parents=True)

        def run(name: str, command: Command, expect: int | None = 0) -> Finished:
            return processes.run(command, self.env, self.scratch / f"cases/machine/{name}.log", deadline, expect)

        run("install", [self.gputap, "install", "--prefix", self.scratch / "prefix"])
        paths = run("simulator", [self.gputap, "run", "--simulate", "--", "printenv", "LD_LIBRARY_PATH"]).output
        self.simulator = Path(next(line for line in paths.splitlines() if line.startswith("/")).split(":")[0])
        if self.simulate:
            self.env |= self.on_simulator()
        version = run("version", [self.gputap, "--version"]).output.strip()
        nvcc = re.search(r"V(\d[\d.]+)", run("nvcc", [self.nvcc, "--version"], None).output) if self.nvcc else None
        self.driver = run("driver", [sys.executable, self.programs / "ask_driver.py"], None).told
        try:
            doctor = run("doctor", [self.gputap, "doctor"], None).output
        except Failed as failure:
            doctor = str(failure)
        # A program that is not Python's may need to be told of a wheel's CUPTI.
        self.cupti = next(iter(re.findall(r"(/\S+), API version \d+: it is free", doctor)), None)
        packages = (((package.name or "").replace("_", "-"), package.version) for package in metadata.distributions())
        return {
            "gputap": version,
            "system": platform.platform(),
            "cores": len(os.sched_getaffinity(0)),
            "driver": self.driver,
            "nvcc": nvcc and nvcc[1],
            "packages": dict(sorted(package for package in packages if PACKAGES.fullmatch(package[0]))),
            "doctor": doctor.splitlines(),
        }

    def toolkit(self) -> Path:
        if not self.nvcc:
            raise Skipped("no nvcc")
        return Path(self.nvcc).resolve().parents[1]

    def library(self, pattern: str) -> Path:
        """One of NVIDIA's libraries, from the toolkit or else from Python's wheels."""
        folders = [self.toolkit() / "lib64", self.toolkit() / "lib"]
        folders += [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"))]
        for folder in folders:
            for path in sorted(folder.glob(pattern)):
                return path
        raise Skipped(f"no {pattern}")

    def build(self, source: str, name: str, flags: list[str], log: Path, deadline: float) -> Path:
        """Compiles a program once, however many cases ask for it."""
        if not self.nvcc:
            raise Skipped("no nvcc")
        program = self.scratch / name
        lock = self.locks.setdefault(name, threading.Lock())
        if not lock.acquire(timeout=max(0, deadline - time.monotonic())):
            raise Failed(f"building {name} ran out of time")
        try:
            if not program.exists():
                # On a GPU's time, a newer compiler's warning is no reason to stop.
                warnings = "-Wall,-Wextra" if self.has_gpu else "-Wall,-Wextra,-Werror"
                options = ["-O1", f"-Xcompiler={warnings},-pthread", f"-I{self.scratch}/prefix/include"]
                command = [self.nvcc, *options, str(self.programs / source), "-o", f"{program}.new", *flags, "-ldl"]
                processes.run(command, self.env | {"TMPDIR": self.scratch}, log, deadline)
                Path(f"{program}.new").rename(program)
        finally:
            lock.release()
        return program
