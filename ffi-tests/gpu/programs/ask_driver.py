"""Tells which driver loads, and what its first device is. It does not use gputap, which is on trial."""

import ctypes
from pathlib import Path

from telling import tell

driver = ctypes.CDLL("libcuda.so.1")
mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
driver.cuDriverGetVersion(ctypes.byref(version))
tell(path=next(path for path in mapped if "/libcuda.so" in path), version=version.value)
tell(simulated=hasattr(driver, "gputapSimulated"))

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
name = ctypes.create_string_buffer(256)
if driver.cuInit(0) == 0 and driver.cuDeviceGetName(name, 255, 0) == 0:
    driver.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, 0)
    tell(device=name.value.decode(), capability=major.value * 10 + minor.value)
