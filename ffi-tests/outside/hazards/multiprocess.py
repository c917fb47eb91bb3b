"""Python's multiprocessing: workers that use CUDA, then one made after the parent has. Usage: multiprocess.py METHOD"""

import ctypes
import multiprocessing
import sys

PTX = b".version 7.8\n.target sm_80\n.visible .entry idle() { ret; }\n"


def work(launches: int) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuModuleLoadData(ctypes.byref(module), PTX) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"idle") == 0
    for _ in range(launches):
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0


if __name__ == "__main__":
    how = multiprocessing.get_context(sys.argv[1])
    with how.Pool(3, maxtasksperchild=1) as pool:
        pool.map(work, [10, 20, 30], chunksize=1)
    work(100)
    with how.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
    work(100)
    print("launched 200")
    sys.exit(42)
