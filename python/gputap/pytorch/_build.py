"""Compiles the parts of the adapter against the running PyTorch, once, into a cache that ranks can share."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import Error, say
from .._paths import get_include

SOURCES = Path(__file__).parent
OLDEST = (2, 4)
# For a compiler, and for another process's turn.
PATIENCE_S = 600
# Until a build that failed is tried again, so that each rank and worker does not repeat it.
RETRY_AFTER_S = 3600


class Builder:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.root = Path(torch.__file__).parent
        self.release = tuple(int(number) for number in torch.__version__.split(".")[:2])
        self.parts = ["operators"]
        self.parts += ["profiler"] if torch.autograd.kineto_available() else []
        self.parts += ["allocator"] if torch.version.cuda else []

    def libraries(self, *, retry: bool = False) -> dict[str, Path | Error]:
        """Each part's library, or why there is none."""
        try:
            if self.release < OLDEST:
                raise Error(f"the adapter needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later")
            folder = cache()
            wanted = {part: folder / f"{part}-{self.key(part)}.so" for part in self.parts}
            if all(path.exists() for path in wanted.values()):
                return dict(wanted)
        except (Error, OSError) as error:
            return dict.fromkeys(self.parts, Error(str(error)))
        try:
            compiler = find_compiler()
            with turn(folder):
                self.compile(compiler, {part: path for part, path in wanted.items() if due(path, retry)})
            whys = {part: f"it did not compile: see {path.with_suffix('.log')}" for part, path in wanted.items()}
        except (Error, OSError) as error:
            whys = dict.fromkeys(wanted, str(error))
        return {part: path if path.exists() else Error(whys[part]) for part, path in wanted.items()}

    def key(self, part: str) -> str:
        """What a library depends on. The compiler is left out, since an image may have dropped it after building."""
        torch = self.torch
        build = (torch.__version__, torch.version.git_version, (self.root / "lib/libtorch_cpu.so").stat().st_size)
        digest = hashlib.sha256(repr((build, platform.machine(), self.flags())).encode())
        headers = [*sorted(SOURCES.glob("*.hpp")), *sorted(Path(get_include()).glob("gputap.h*"))]
        for source in [SOURCES / f"{part}.cpp", *headers]:
            digest.update(source.read_bytes())
        return digest.hexdigest()[:16]

    def flags(self) -> list[str]:
        return [
            "-std=c++20" if self.release >= (2, 12) else "-std=c++17",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(self.torch._C._GLIBCXX_USE_CXX11_ABI)}",
            # It changes the layout of at::RecordFunction.
            *([] if self.torch.version.debug else ["-DNDEBUG"]),
            *("-DFMT_HEADER_ONLY", "-O1", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-pthread"),
            *("-shared", "-s", "-Wl,-z,defs,-z,nodelete,--as-needed"),
        ]

    def arguments(self, part: str) -> list[str]:
        headers = [str(self.root / "include")]
        libraries = ["-ltorch_cpu", "-lc10", "-ldl"]
        if part == "allocator":
            headers += self.cuda_headers()
            libraries.append("-lc10_cuda")
        folders = [f"-I{get_include()}", *(f"-isystem{folder}" for folder in headers), f"-L{self.root / 'lib'}"]
        # conda keeps the headers of PyTorch's own dependencies there.
        folders += [f"-idirafter{sys.prefix}/include", f"-idirafter{SOURCES / 'fallback'}"]
        return [*self.flags(), *folders, str(SOURCES / f"{part}.cpp"), *libraries]

    def cuda_headers(self) -> list[str]:
        """NVIDIA's wheels lack crt/, which Triton's has. conda and the toolkit have everything."""
        site, prefix = glob.escape(str(self.root.parent)), glob.escape(sys.prefix)
        patterns = [f"{site}/nvidia/cu{self.torch.version.cuda.split('.')[0]}", f"{site}/nvidia/cuda_*"]
        patterns += [f"{prefix}/targets/*", f"{site}/triton/backends/nvidia"]
        patterns.append(glob.escape(os.environ.get("CUDA_HOME") or "/usr/local/cuda"))
        return [folder for pattern in patterns for folder in sorted(glob.glob(f"{pattern}/include"))]

    def compile(self, compiler: list[str], wanted: dict[str, Path]) -> None:
        """Compiles the parts side by side. Each leaves its library, or else its log."""
        if not wanted:
            return
        say(f"building the adapter for PyTorch {self.torch.__version__}, once")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        deadline = time.monotonic() + PATIENCE_S
        with contextlib.ExitStack() as cleanup:
            running = []
            for part, path in wanted.items():
                staging = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=path.parent)))
                command = [*compiler, *self.arguments(part), "-o", str(staging / "library")]
                log = cleanup.enter_context(open(staging / "log", "w"))
                print(shlex.join(command), file=log, flush=True)
                job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
                cleanup.callback(job.wait)
                cleanup.callback(job.kill)
                running.append((job, staging, path))
            for job, staging, path in running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(max(deadline - time.monotonic(), 0))
                if job.returncode == 0 and (staging / "library").exists():
                    os.replace(staging / "library", path)
                os.replace(staging / "log", path.with_suffix(".log"))


def due(library: Path, retry: bool) -> bool:
    log = library.with_suffix(".log")
    return not library.exists() and (retry or not log.exists() or time.time() - log.stat().st_mtime > RETRY_AFTER_S)


def find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise Error("there is no C++ compiler; install one, or set CXX")


def cache() -> Path:
    if named := os.environ.get("GPUTAP_PYTORCH_CACHE"):
        os.makedirs(named, exist_ok=True)
        return Path(named).absolute()
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    shared = os.environ.get("TMPDIR") or "/tmp"
    for folder in Path(own, "gputap-pytorch"), Path(shared, f"gputap-pytorch-{os.geteuid()}"):
        with contextlib.suppress(OSError):
            if folder.is_absolute():
                folder.mkdir(0o755, parents=True, exist_ok=True)
                # We load what is in it, so nobody else may be able to put things there.
                if (found := folder.lstat()).st_uid == os.geteuid() and not found.st_mode & 0o022:
                    return folder
    raise Error("there is no folder to build in; set GPUTAP_PYTORCH_CACHE to one")


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[None]:
    """Waits for other processes that build in the folder. The lock dies with its holder."""
    with open(folder / "lock", "a", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o666)) as lock:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                time.sleep(0.1)
            except OSError:
                # Some cluster filesystems have no locks. Libraries appear by renaming, so that only wastes work.
                break
        yield


def first_in_run() -> bool:
    """Whether no other process of this `gputap run` has asked before."""
    run = os.environ.get("GPUTAP_RUN_ID")
    try:
        if run:
            with turn(cache()):
                marker = cache() / "last-told"
                if marker.exists() and marker.read_bytes() == os.fsencode(run):
                    return False
                marker.write_bytes(os.fsencode(run))
    except (Error, OSError):
        pass
    return True
