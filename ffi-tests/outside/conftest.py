"""Fixtures for the outside checks."""

import functools
import signal
from collections.abc import Callable
from pathlib import Path

import pytest
import support

pytest.register_assert_rewrite("tracing", "hazard")

# Under nohup or in the background these are ignored, and the programs under test would inherit that.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def workload(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """workload("NAME", *flags, cuda=13) compiles workloads/NAME.c once. With no flags it links the driver."""

    @functools.cache
    def build(name: str, *flags: str, cuda: int = 13) -> Path:
        output = tmp_path_factory.mktemp("workload") / name
        return support.compile_c(support.WORKLOADS / f"{name}.c", output, *(flags or ["-lcuda"]), cuda=cuda)

    return build


@pytest.fixture
def log(tmp_path: Path) -> Path:
    """A folder for GPUTAP_SIM_LOG."""
    return tmp_path / "simulator-log"


@pytest.fixture(scope="session")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The wheel of the build under test."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [support.installed("packaging") / "bin/python", "-m", "build", "--wheel", "--no-isolation"]
    support.run([*build, "--outdir", folder, support.ROOT], {"GPUTAP_BUILD_DIR": support.BUILD})
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def site_packages(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the wheel installed in it, for PYTHONPATH."""
    folder = tmp_path_factory.mktemp("site-packages")
    pip = [support.installed("packaging") / "bin/pip", "install", "--no-index", "--no-compile"]
    support.run([*pip, "--target", folder, wheel])
    return folder
