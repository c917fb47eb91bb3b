"""Fixtures for the outside checks."""

import functools
from collections.abc import Callable
from pathlib import Path

import pytest
import support

pytest.register_assert_rewrite("tracing")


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
