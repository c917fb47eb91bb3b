"""Every case. The slowest of those that run side by side start first."""

from . import driver, frameworks, probes, runtime

ALL = [*driver.TIMED, *frameworks.CASES, *runtime.CASES, *driver.CASES, *probes.CASES]
