"""A rank with two forked workers, as a data loader has. The first marks a range, and the second also allocates."""

import ctypes
import os
import sys

gputap, cuda = ctypes.CDLL("libgputap.so"), ctypes.CDLL("libcuda.so.1")


def allocate() -> None:
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context) and not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(64))


for uses_cuda in (False, True):
    if not (worker := os.fork()):
        gputap.gputapPushRange(b"load", 0)
        if uses_cuda:
            allocate()
        os._exit(0)
    assert os.waitpid(worker, 0)[1] == 0
allocate()
print(os.getpid(), flush=True)
sys.stdin.read()
