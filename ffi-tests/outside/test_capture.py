"""What the hooks record equals what the simulator logged, and the program notices nothing."""

import pytest
import support
from support import WORKLOADS, read_log, read_logs, run, simulated
from tracing import GPUTAP, assert_report_equals_log, gputap_run, preloaded, process, processes

MODES = ["off", "cupti", "events"]


@pytest.mark.parametrize("timing", MODES)
@pytest.mark.parametrize("way", ["link", "dlsym", "getproc"])
def test_every_form_of_every_call_by_every_way_in(workload, tmp_path, log, way, timing):
    program = workload("every_call") if way == "link" else workload("every_call", "-DNOT_LINKED")
    assert run([program, way], simulated(log) | preloaded(tmp_path, timing)).stderr == ""
    assert_report_equals_log(process(tmp_path), read_log(log))


@pytest.mark.parametrize("timing", MODES)
@pytest.mark.parametrize("script", ["train_tinygrad.py", "saxpy_numba.py"])
def test_unmodified_python_programs(tmp_path, log, script, timing):
    env = {"GPUTAP_SIM_LOG": str(log)} | support.tinygrad_env()
    gputap_run(tmp_path, [support.python(), WORKLOADS / script], env, "--device-timing", timing)
    report = process(tmp_path)
    assert report["calls"]["launch"] > 0 and report["simulated"]
    assert_report_equals_log(report, read_logs(log)[report["pid"]])


def test_a_cudarc_program(tmp_path, log):
    gputap_run(tmp_path, [GPUTAP, "demo-workload"], {"GPUTAP_SIM_LOG": str(log)})
    report = process(tmp_path)
    assert report["calls"]["launch"] > 0
    assert_report_equals_log(report, read_log(log))


@pytest.mark.parametrize("version", ["11.8", "12.2", "13.2"])
def test_names_stay_right_when_handles_are_reused_also_with_no_name_query(workload, tmp_path, version):
    run([workload("capture"), "unload_and_reuse"], simulated(version=version) | preloaded(tmp_path))
    counts = {kernel["name"]: kernel["count"] for kernel in process(tmp_path)["kernels"]}
    assert counts == {"gemm(float*, int)": 1, "scale(float*, char, double)": 2, "idle": 3}


@pytest.mark.parametrize("scenario", ["failures", "threads", "context_ends"])
def test_counts_and_totals_in_tight_spots(workload, tmp_path, log, scenario):
    run([workload("capture"), scenario], simulated(log, kernel_ns=0) | preloaded(tmp_path))
    report = process(tmp_path)
    assert_report_equals_log(report, read_log(log))
    assert report["ending"] == "finished" and not list((tmp_path / "rings").iterdir())
    failed = sum(call["status"] != 0 for call in read_log(log) if call["class"])
    assert sum(failure["count"] for failure in report["failed_calls"]) == failed == (6 if scenario == "failures" else 0)


@pytest.mark.parametrize("timing", ["off", "events"])
def test_errno_dlerror_and_descriptors_are_as_without_us(workload, tmp_path, timing):
    command = [workload("capture"), "side_effects"]
    alone = run(command, simulated())
    assert "libnot-there.so" in alone.stdout
    traced = run(command, simulated() | preloaded(tmp_path, timing))
    assert (traced.stdout, traced.stderr) == (alone.stdout, "")
    assert process(tmp_path)["calls"]["launch"] == 3000


def test_each_child_with_something_to_record_gets_its_own_file(workload, tmp_path):
    run([workload("capture"), "children"], simulated() | preloaded(tmp_path))
    reports = processes(tmp_path)
    assert sorted(report["calls"]["launch"] for report in reports) == [1, 7, 200]
    assert len({report["pid"] for report in reports}) == 3
    assert all(report["ending"] == "finished" and not report["warnings"] for report in reports)
