"""Device times, by CUPTI and by timed events, against the times that the simulator knows."""

import signal
from statistics import median

import pytest
import support
from support import SIM, read_log, run, simulated
from tracing import assert_report_equals_log, preloaded, process, timeline

MODES = pytest.mark.parametrize("mode", ["cupti", "events"])
KERNEL_NS = "idle=150000000,gemm=300000,scale=2000000"
CUPTI = ["-lcuda", "-l:libcupti.so.13"]


def kernels(report):
    return {kernel["name"].split("(")[0]: kernel for kernel in report["kernels"]}


def modes(report):
    return [timing["mode"] for timing in report["device_timing"]]


def paired(folder, calls):
    """Each operation as the trace has it, with the simulator's line for its call, and the traced call itself."""
    events = timeline(folder)
    on_device = {e["args"]["correlation"]: e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")}
    traced = [e for e in events if e.get("cat") == "cuda_runtime"]
    logged = [call | call.get("copies", [{}])[0] for call in calls if call["class"]]
    assert [event["name"] for event in traced] == [call["function"] for call in logged]
    pairs = zip(traced, logged, strict=True)
    return [(on_device[call["args"]["correlation"]], line, call) for call, line in pairs if "start_ns" in line]


def assert_durations(operations):
    """Timed events also measure a slow host, unless the operation was queued behind another."""
    queued = [(ours, line) for ours, line, _ in operations if line["start_ns"] > line["call_end_ns"] + 20_000_000]
    assert len(queued) > len(operations) / 2
    for ours, line in queued:
        assert ours["dur"] * 1000 == pytest.approx(line["end_ns"] - line["start_ns"], rel=0.01)
        assert ours["args"]["device"] == line["device"]


@MODES
@pytest.mark.parametrize("drift_ppm", [20, 5000])
def test_durations_and_moments_across_streams_and_devices(workload, tmp_path, log, mode, drift_ppm):
    env = simulated(log, kernel_ns=KERNEL_NS, drift_ppm=drift_ppm) | preloaded(tmp_path, mode)
    assert run([workload("timing"), "two_devices"], env).stderr == ""
    report, operations = process(tmp_path), paired(tmp_path, read_log(log))
    assert modes(report) == [mode] and len(operations) == 8 * 5 * 8
    assert_report_equals_log(report, read_log(log))
    assert_durations(operations)
    # The export counts from its first event. A call's begin shows where that is on the log's clock.
    origin = min(line["call_begin_ns"] - call["ts"] * 1000 for _, line, call in operations)
    errors = [abs(origin + ours["ts"] * 1000 - line["start_ns"]) for ours, line, _ in operations]
    assert median(errors) < 200_000, "uncorrected, the larger drift would come to milliseconds"
    assert all(ours["ts"] >= call["ts"] for ours, _, call in operations)


@MODES
def test_durations_over_a_simulated_hour_with_drift(workload, tmp_path, log, mode):
    env = simulated(log, kernel_ns=KERNEL_NS, drift_ppm=200) | preloaded(tmp_path, mode)
    run([workload("timing"), "an_hour"], env)
    operations = paired(tmp_path, read_log(log))
    assert len(operations) == 12 * 5 * 8
    assert_durations(operations)


@MODES
@pytest.mark.parametrize(("scenario", "status"), [("thousands_in_flight", 0), ("killed", -signal.SIGKILL)])
def test_finished_work_is_timed_on_an_exit_at_once_or_a_kill_a_second_later(workload, tmp_path, mode, scenario, status):
    env = simulated(kernel_ns="idle=500000000,gemm=20000") | preloaded(tmp_path, mode)
    run([workload("timing"), scenario], env, expect=status)
    report = process(tmp_path)
    assert (kernels(report)["gemm"]["count"], kernels(report)["gemm"]["timed"], report["dropped"]) == (5000, 5000, 0)


@MODES
def test_exit_does_not_wait_for_a_kernel_that_never_ends(workload, tmp_path, mode):
    run([workload("timing"), "exits_with_work_running"], simulated() | preloaded(tmp_path, mode), timeout=30)
    assert {name: kernel["timed"] for name, kernel in kernels(process(tmp_path)).items()} == {"gemm": 1, "scale": 0}


@MODES
def test_work_is_timed_in_contexts_that_end(workload, tmp_path, log, mode):
    run([workload("timing"), "contexts_come_and_go"], simulated(log) | preloaded(tmp_path, mode))
    assert kernels(process(tmp_path))["gemm"]["timed"] == 20
    assert all(call["status"] in (0, 600) for call in read_log(log))


@MODES
def test_a_capture_is_never_disturbed_and_a_graph_is_timed(workload, tmp_path, log, mode):
    run([workload("timing"), "long_capture"], simulated(log, kernel_ns=KERNEL_NS) | preloaded(tmp_path, mode))
    report, calls = process(tmp_path), read_log(log)
    assert_report_equals_log(report, calls)
    assert kernels(report)["gemm"]["timed"] == (2 if mode == "cupti" else 0)
    (launch,) = (e for e in timeline(tmp_path) if e.get("name") == "cuGraphLaunch")
    owned = [
        e
        for e in timeline(tmp_path)
        if e.get("cat") == "kernel" and e["args"]["correlation"] == launch["args"]["correlation"]
    ]
    assert sum(event["dur"] for event in owned) == pytest.approx(600, rel=0.01)
    assert sum(call["class"] == "wait" for call in calls) == 1, "the tracer never synchronizes"


@pytest.mark.parametrize("mode", ["off", "cupti", "events"])
@pytest.mark.parametrize(
    "scenario", ["captured", "built_and_updated", "memory_nodes", "capture_rules", "capture_modes"]
)
def test_graphs_own_their_work_and_captured_work_is_not_counted(workload, tmp_path, log, scenario, mode):
    run([workload("graphs"), scenario], simulated(log) | preloaded(tmp_path, mode))
    assert_report_equals_log(process(tmp_path), read_log(log))


@pytest.mark.parametrize("version", ["12.9", "13.2"])
def test_each_call_counts_once_and_work_that_bypasses_the_hooks_appears(workload, tmp_path, log, version):
    # The ids wrap around in the middle of it.
    env = simulated(log, version=version, cupti=f"first_id={2**32 - 30}") | preloaded(tmp_path, "auto")
    run([workload("mixed_work")], env)
    report = process(tmp_path)
    assert modes(report) == ["cupti"] and report["calls"]["launch"] == 2
    assert {name: (k["count"], k["timed"]) for name, k in kernels(report).items()} == dict.fromkeys(
        ["gemm", "scale", "idle"], (1, 1)
    )
    assert report["memcpy_bytes"] == {"h2d": 256, "d2h": 0, "d2d": 300}


@pytest.mark.parametrize("fault", ["drop_every=10", "zero_every=10"])
def test_records_that_cupti_loses_are_counted(workload, tmp_path, fault):
    env = simulated(kernel_ns=1000, cupti=fault) | preloaded(tmp_path, "cupti")
    run([workload("timing"), "killed"], env, expect=-signal.SIGKILL)
    report = process(tmp_path)
    assert report["dropped"] == 500 == sum(k["count"] - k["timed"] for k in report["kernels"])
    assert any("CUPTI" in warning for warning in report["warnings"])


@pytest.mark.parametrize("rival", ["kineto", "kineto_teardown", "xla"])
def test_the_programs_own_profiler_gets_cupti_and_no_call_is_lost(workload, tmp_path, log, rival):
    done = run([workload("rival_profiler", *CUPTI), rival], simulated(log) | preloaded(tmp_path, "auto"))
    assert (done.stdout, done.stderr) == ("profiled 20 kernels\n", "")
    report = process(tmp_path)
    assert_report_equals_log(report, read_log(log))
    assert modes(report) == ["cupti", "off"] and "own profiler" in report["device_timing"][1]["reason"]
    assert (kernels(report)["gemm"]["count"], kernels(report)["gemm"]["timed"]) == (40, 10)


@pytest.mark.parametrize(("mode", "lines"), [("auto", 0), ("cupti", 1)])
@pytest.mark.parametrize("trouble", ["not found", "holds CUPTI"])
def test_without_cupti_host_calls_are_recorded_and_the_report_says_why(workload, tmp_path, mode, lines, trouble):
    env = simulated(fault="cuptiSubscribe=39")
    if trouble == "not found":
        (tmp_path / "libcuda.so.1").symlink_to(SIM / "libcuda.so.1")
        env = {"LD_LIBRARY_PATH": str(tmp_path)}
    done = run([workload("capture"), "calls_at_exit"], env | preloaded(tmp_path, mode))
    report = process(tmp_path)
    assert len(done.stderr.splitlines()) == lines and report["calls"]["launch"] == 13
    assert modes(report) == ["off"] and trouble in report["device_timing"][0]["reason"]


def test_off_adds_nothing_to_the_programs_streams(workload, tmp_path, log):
    run([workload("capture"), "calls_at_exit"], simulated(log) | preloaded(tmp_path, "off"))
    called = {call["function"] for call in support.read_log(log)}
    assert "cuLaunchKernel" in called and not any(
        name.startswith(("cupti", "cuEvent", "cuStreamCreate")) for name in called
    )


def test_nvidias_cupti_is_not_used_on_the_simulator(workload, tmp_path):
    (real,) = (path for folder in support.cuda_folders(13, "lib") for path in folder.glob("libcupti.so.13"))
    env = simulated() | preloaded(tmp_path, "auto")
    run([workload("capture"), "calls_at_exit"], env | {"LD_PRELOAD": f"{env['LD_PRELOAD']}:{real}"})
    assert "cannot work with the simulator" in process(tmp_path)["device_timing"][0]["reason"]
