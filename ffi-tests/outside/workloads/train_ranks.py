"""A rank under a launcher, on the simulator. It reduces in a loop, and rank 1 stops once the file "stall" is there."""

import ctypes
import os
import time
from pathlib import Path


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def ok(status):
    assert status == 0, status


rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
ranks = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
context, stream, data, communicator = (ctypes.c_void_p() for _ in range(4))
ok(cuda.cuInit(0))
ok(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), rank % 2))
ok(cuda.cuCtxSetCurrent(context))
ok(cuda.cuStreamCreate(ctypes.byref(stream), 0))
ok(cuda.cuMemAlloc_v2(ctypes.byref(data), ctypes.c_size_t(4096)))

shared, unique = Path("id"), UniqueId()
if rank == 0:
    ok(nccl.ncclGetUniqueId(ctypes.byref(unique)))
    Path("id.new").write_bytes(bytes(unique))
    Path("id.new").rename(shared)
while not shared.exists():
    time.sleep(0.02)
ok(nccl.ncclCommInitRank(ctypes.byref(communicator), ranks, UniqueId.from_buffer_copy(shared.read_bytes()), rank))

float32, total = 7, 0
while not (rank == 1 and Path("stall").exists()):
    ok(nccl.ncclAllReduce(data, data, ctypes.c_size_t(1024), float32, total, communicator, stream))
    ok(cuda.cuStreamSynchronize(stream))
    time.sleep(0.02)
time.sleep(600)
