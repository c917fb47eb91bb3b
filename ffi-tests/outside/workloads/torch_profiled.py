"""Runs torch.profiler three times over operators, a range and driver calls, and writes its traces into a folder."""

import ctypes
import json
import sys

import gputap.pytorch
import torch

gputap.pytorch.attach()
for plugin in sys.argv[2:]:
    ctypes.CDLL(plugin)
driver = ctypes.CDLL("libcuda.so.1")
context, memory = ctypes.c_void_p(), ctypes.c_uint64()
assert driver.cuInit(0) == 0 and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == 0
counts = []
for turn in range(3):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with gputap.range('say "ours"'), torch.profiler.record_function("theirs"):
            torch.ones(4, 4) @ torch.ones(4, 4)
            assert driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4096)) == 0
            assert driver.cuMemsetD8Async(memory, 0, ctypes.c_size_t(4096), None) == 0
            assert driver.cuCtxSynchronize() == 0
    profile.export_chrome_trace(f"{sys.argv[1]}/{turn}.json")
    counts.append({row.key: row.count for row in profile.key_averages()})
print(json.dumps(counts))
