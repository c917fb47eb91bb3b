"""What the benchmarks share: where things are, compiling, running, and a figure with its target."""

import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "benches/programs"
BUILD = Path(os.environ.get("GPUTAP_BUILD_DIR", ROOT / "target/release")).resolve()
GPUTAP = BUILD / "gputap"
SHARED = Path(os.environ.get("GPUTAP_SHARED", ROOT.parent / "shared"))
CACHE = Path(
    os.environ.get("GPUTAP_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gputap-tests"
)

#: The user's own settings would change what is measured.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("GPUTAP_")}
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{ROOT}/include"]

Command = Sequence[str | Path]
Env = Mapping[str, str | Path]


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def is_missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        bounds = (("at most", self.at_most), ("at least", self.at_least))
        outcome = "MISSED" if self.is_missed() else "met"
        targets = "".join(f"{outcome}: {words} {bound:g}" for words, bound in bounds if bound is not None)
        return f"{self.name:<62}{self.value:>14,.2f} {self.unit:<6}{targets}".rstrip()


@dataclass
class Ran:
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def samples(self) -> dict[str, list[float]]:
        """What the program printed as lines of JSON, by key."""
        found = defaultdict(list)
        for line in self.output.splitlines():
            for key, value in json.loads(line).items():
                found[key].append(value)
        return dict(found)


def run(command: Command, env: Env | None = None) -> Ran:
    """Runs a program to its end. GNU time takes its peak, since a child of ours would start out with our own."""
    settings = [f"{name}={value}" for name, value in (env or {}).items()]
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["time", "--format=%U %S %M", f"--output={usage.name}", "env", *settings, *map(str, command)]
        began = time.monotonic()
        done = subprocess.run(timed, env=ENVIRONMENT, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - began
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} exited with {done.returncode}\n{done.stderr[-2000:]}")
        user, system, kib = map(float, usage.read().split())
    return Ran(done.stdout, seconds, user + system, kib * 1024 / 1e6)


def compile_program(name: str, folder: Path, *flags: str | Path) -> Path:
    """Builds one of benches/programs against libgputap.so."""
    program = folder / name
    link = [f"-L{BUILD}", "-lgputap", f"-Wl,-rpath,{BUILD}", "-ldl"]
    run(["g++", "-std=c++17", *STRICT, PROGRAMS / f"{name}.cpp", "-o", program, *flags, *link])
    return program


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
