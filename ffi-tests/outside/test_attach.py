"""Events without LD_PRELOAD: through CUPTI's callbacks, after dlopen or by the driver's own injection."""

import pytest
import support
from support import ROOT, SIM, WORKLOADS, compile_c, read_log, run, simulated
from tracing import CORE, assert_report_equals_log, preloaded, process

NO_SOURCE = 7


@pytest.fixture(scope="module")
def late_attach(tmp_path_factory):
    return compile_c(WORKLOADS / "late_attach.cpp", tmp_path_factory.mktemp("attach") / "program", f"-I{ROOT}/include")


@pytest.mark.parametrize("timing", ["auto", "events", "off"])
def test_a_program_that_resolved_the_driver_before_loading_us(late_attach, timing):
    done = run([late_attach, CORE], simulated() | {"GPUTAP_DEVICE_TIMING": timing})

    def heard(n):
        launch = f"launch gemm(float*, int) grid 5 block 64 n {n}"
        return ["memory 1000 total 1000", "copy begins 16", "copy ends 0", launch, "wait begins", "wait ends 0"]

    assert done.stdout.splitlines() == [*heard(7), "memory 0 total 1000", *heard(8), "subscribing gives 0"]
    assert done.stderr == "ran gemm(float*, int), of a call: 1, on another thread: 1\n" * (0 if timing == "off" else 2)


@pytest.mark.parametrize("trouble", ["not found", "holds CUPTI"])
def test_with_no_source_of_events_the_caller_is_told_why(late_attach, tmp_path, trouble):
    (tmp_path / "libcuda.so.1").symlink_to(SIM / "libcuda.so.1")
    env = {"LD_LIBRARY_PATH": str(tmp_path)} if trouble == "not found" else simulated(fault="cuptiSubscribe=39")
    said = run([late_attach, CORE], env).stdout
    assert said.startswith(f"status {NO_SOURCE}: ") and trouble in said and "libgputap_preload.so" in said


@pytest.mark.parametrize("major", [12, 13])
def test_nvidias_real_cupti_is_found_beside_the_runtime_and_its_refusal_is_passed_on(major):
    (runtime,) = (path for folder in support.cuda_folders(major, "lib") for path in folder.glob("libcudart.so.*"))
    script = f"""
import ctypes
ctypes.CDLL("{runtime}")
gputap = ctypes.CDLL("{CORE}")
gputap.gputapLastError.restype = ctypes.c_char_p
print(gputap.gputapRegisterTraceListener((ctypes.c_size_t * 3)(24), None), gputap.gputapLastError())
print([line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line][0])
"""
    said, loaded = run(
        ["python3", "-c", script], {"LD_LIBRARY_PATH": support.real_driver(major).parent}
    ).stdout.splitlines()
    assert said.startswith(f"{NO_SOURCE} ") and "cuptiSubscribe failed with CUPTI_ERROR_" in said
    assert loaded.startswith(str(support.installed(f"cuda{major}")))


@pytest.mark.parametrize("with_shim", [False, True])
@pytest.mark.parametrize("program", [["every_call", "link"], ["graphs", "built_and_updated"], ["capture", "threads"]])
def test_the_drivers_injection_records_every_call_once(workload, tmp_path, log, program, with_shim):
    env = simulated(log, kernel_ns=100) | preloaded(tmp_path, "auto") | {"CUDA_INJECTION64_PATH": str(CORE)}
    if not with_shim:
        del env["LD_PRELOAD"]
    assert run([workload(program[0]), program[1]], env).stderr == ""
    report = process(tmp_path)
    assert_report_equals_log(report, read_log(log))
    assert all(kernel["timed"] == kernel["count"] for kernel in report["kernels"])
