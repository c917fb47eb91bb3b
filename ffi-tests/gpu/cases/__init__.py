"""Every case. The slowest of those that run side by side start first."""

from . import driver, frameworks, probes, runtime, torch_adapter

ALL = [*driver.TIMED, *frameworks.CASES, *torch_adapter.CASES, *runtime.CASES, *driver.CASES, *probes.CASES]
