"""The simulated driver against outside judges: unmodified programs, NVIDIA's compiler and NVIDIA's own driver."""

import ctypes
import re

import pytest
import support
from support import SIM, WORKLOADS, count_calls, exports, operations, read_log, run, simulated

DRIVER = SIM / "libcuda.so.1"


def traced_exports():
    """The real driver's launch, copy, fill, wait, allocation and free exports, less the obsolete forms."""
    names = exports(support.real_driver(13))
    traced = (
        r"cu(Launch(?!HostFunc|CooperativeKernelMultiDevice)|GraphLaunch|Memcpy|Memset|(Ctx|Stream|Event)Synchronize"
        r"|MemAlloc|MemFree|MemHost(Alloc|Register|Unregister)|MemCreate|MemRelease"
        r"|(Mipmapped)?Array(3D)?(Create|Destroy))"
    )
    still_current = r"cu(CtxSynchronize|Memcpy(3D)?BatchAsync|MemHostRegister)$"
    return {n for n in names if re.match(traced, n) and (f"{n}_v2" not in names or re.match(still_current, n))}


@pytest.mark.parametrize("way", ["link", "dlsym", "getproc"])
def test_every_traced_export_of_the_real_driver_runs(workload, log, way):
    run([workload("every_call", "-lcuda" if way == "link" else "-DNOT_LINKED"), way], simulated(log))
    calls = read_log(log)
    assert {call["function"] for call in calls if call["class"]} == traced_exports()
    assert (calls[-1]["totals"], calls[-1]["pinned"]) == ([0, 0], 0)


def test_the_log_describes_each_call(workload, log):
    run([workload("every_call"), "link"], simulated(log))
    last = {call["function"]: call for call in read_log(log)}

    launch = last["cuLaunchKernel"]
    assert (launch["kernel"], launch["grid"], launch["block"]) == ("_Z4gemmPfi", [8, 4, 2], [64, 2, 1])
    assert (launch["arg_sizes"], launch["args"][1]) == ([8, 4], "07000000")
    assert launch["stream"] == last["cuStreamCreate"]["stream"]
    assert launch["call_begin_ns"] < launch["start_ns"] == launch["end_ns"] - 5000
    assert last["cuLaunchKernelEx"]["args"][1:] == ["78", "000000000000f83f"]
    assert (last["cuLaunch"]["stream"], last["cuLaunchKernel_ptsz"]["stream"]) == (0, 2)
    assert [node["grid"] for node in last["cuGraphLaunch"]["ran"]] == [[2, 3, 4]]

    def copies(function):
        return [(copy["direction"], copy["bytes"]) for copy in last[function]["copies"]]

    assert copies("cuMemcpy") == [("d2h", 102)]
    assert copies("cuMemcpy2DAsync_v2") == [("d2h", 33 * 7)]
    assert copies("cuMemcpyBatchAsync_v2") == [("h2d", 501), ("d2h", 502), ("d2d", 503)]
    assert copies("cuMemcpy3DBatchAsync") == [("h2d", 11 * 3 * 2), ("d2d", 5 * 4 * 3 * 2)]
    assert last["cuMemsetD2D16Async"]["bytes"] == 75 * 2 * 3
    assert last["cuMemAlloc_v2"]["totals"] == [3 << 16, 1 << 15]


def test_tinygrad_trains_with_graphs(log):
    done = run([support.python(), WORKLOADS / "train_tinygrad.py"], simulated(log) | support.tinygrad_env())
    assert (done.stdout, done.stderr) == ("trained for 6 steps\n", "")
    # Its compiler processes have logs too.
    calls = max(support.read_logs(log).values(), key=len)
    assert all(call["status"] == 0 for call in calls if call["class"])
    assert count_calls(calls)["graph_launch"] == 5
    assert count_calls(operations(calls))["launch"] > count_calls(calls)["launch"] > 0


def test_numba_cuda_runs(log):
    assert run([support.python(), WORKLOADS / "saxpy_numba.py"], simulated(log)).stdout == "launched 6 kernels\n"
    calls = read_log(log)
    launches = [call for call in calls if call["class"] == "launch"]
    assert [(call["grid"][0], call["block"][0]) for call in launches] == [(32, 128)] * 5 + [(16, 256)]
    assert all("saxpy" in call["kernel"] for call in launches)
    assert support.copied_bytes(calls) == {"h2d": 32768, "d2h": 16384, "d2d": 0}


@pytest.mark.parametrize("major", [11, 12, 13])
def test_a_program_that_needs_cudart_is_told_so_once(major):
    cudart = next(path for lib in support.cuda_folders(major, "lib") for path in lib.glob("libcudart.so.*"))
    done = run([support.python(), "-c", f"import ctypes; print(ctypes.CDLL('{cudart}').cudaFree(None))"], simulated())
    assert int(done.stdout) != 0
    assert re.fullmatch(r"gputap: .*runtime library.*PyTorch.*\n", done.stderr)


def look_up(path):
    """A driver's cuGetProcAddress_v2, which answers with the name of the export."""
    library = ctypes.CDLL(str(path))
    names = {ctypes.cast(library[name], ctypes.c_void_p).value: name for name in exports(path) if name[:2] == "cu"}

    def answer(base, version, flags):
        found, outcome = ctypes.c_void_p(), ctypes.c_int(-1)
        arguments = base.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), ctypes.byref(outcome)
        return library.cuGetProcAddress_v2(*arguments), outcome.value, found.value and names[found.value]

    return answer


def test_exports_and_look_ups_are_those_of_the_real_driver():
    ours = {name for name in exports(DRIVER) if not name.startswith("gputapSim")}
    assert ours <= exports(support.real_driver(13))
    real, sim = look_up(support.real_driver(13)), look_up(DRIVER)
    reached = set()
    for base in {name.split("_")[0] for name in ours} | {"", "cuNoSuchFunction", "cuMemAlloc_v2"}:
        for version in (major * 1000 + minor * 10 for major in range(4, 14) for minor in range(10)):
            for flags in (0, 1, 2, 8):
                assert sim(base, version, flags) == real(base, version, flags), (base, version, flags)
                reached.add(sim(base, version, flags)[2])
    # CUDA 4 replaced these two.
    for base in ("cuCtxDestroy", "cuStreamDestroy"):
        assert sim(base, 3020, 0) == real(base, 3020, 0)
        reached.add(sim(base, 3020, 0)[2])
    assert reached - {None} == ours


def test_error_names_are_those_of_the_real_driver():
    def names(path):
        library, name = ctypes.CDLL(str(path)), ctypes.c_char_p()
        return {code: name.value for code in range(1000) if library.cuGetErrorName(code, ctypes.byref(name)) == 0}

    ours = names(DRIVER)
    assert len(ours) > 40
    assert ours.items() <= names(support.real_driver(13)).items()


FORMS = {
    "ptx": ["-ptx", "-arch=sm_86"],
    "cubin": ["-cubin", "-arch=sm_86"],
    "blackwell cubin": ["-cubin", "-arch=sm_120"],
    "fatbin": ["-fatbin", "-arch=sm_86"],
    "zstd fatbin": ["-fatbin", "-arch=compute_86", "--compress-mode=size"],
    "lz4 fatbin": ["-fatbin", "-arch=compute_86", "--compress-mode=speed"],
}


@pytest.mark.parametrize("form", FORMS)
def test_kernels_are_read_from_what_nvcc_makes(workload, tmp_path, form):
    run([support.nvcc(), *FORMS[form], WORKLOADS / "kernels.cu", "-o", tmp_path / "image"])
    listing = run([workload("list_kernels"), tmp_path / "image"], simulated()).stdout
    expected = ["_Z5mixedPfi6Paddedc 0+8 8+4 16+24 40+1", "large 0+8 8+8000", "none", "counters 16"]
    assert sorted(listing.splitlines()) == sorted(expected * 2)
