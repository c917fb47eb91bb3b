"""The simulated driver against NVIDIA's documentation. The C workloads hold most of the assertions."""

import signal

import pytest
from support import count_calls, operations, read_log, run, simulated

GEMM, SCALE, IDLE = "_Z4gemmPfi", "_Z5scalePfcd", "idle"


@pytest.mark.parametrize(
    "scenario",
    [
        "bad_arguments",
        "memory_holds_data",
        "virtual_memory_lives_until_unmapped_and_released",
        "limits_and_reuse",
        "streams_order_work",
        "clocks_drift_over_an_hour",
        "host_functions_hold_their_stream",
        "faults_are_injected",
        "old_versions_lack_queries",
        "fork_and_exit",
        "memory_stays_flat",
    ],
)
def test_driver_rules(workload, scenario):
    assert run([workload("driver_rules"), scenario], simulated()).stderr == ""


def test_the_log_survives_a_kill(workload, log):
    run([workload("driver_rules"), "killed"], simulated(log), expect=-signal.SIGKILL)
    assert count_calls(read_log(log))["launch"] == 100


def test_a_bad_setting_or_log_folder_gets_one_line_and_the_program_runs_on(workload, log):
    log.write_text("a file")
    lines = run([workload("every_call"), "link"], simulated(log, version="14.0")).stderr.splitlines()
    assert [line.split()[:2] for line in lines] == [["gputap:", "ignoring"], ["gputap:", "the"]]


@pytest.mark.parametrize("scenario", ["capture_rules", "capture_modes"])
def test_capture_rules(workload, log, scenario):
    run([workload("graphs"), scenario], simulated(log))
    assert count_calls(operations(read_log(log)))["launch"] == 0


def graph_launches(workload, log, scenario):
    run([workload("graphs"), scenario], simulated(log))
    return [call for call in read_log(log) if call["class"] == "graph_launch" and call["status"] == 0]


def test_captured_work_runs_only_when_the_graph_does(workload, log):
    launches = graph_launches(workload, log, "captured")
    assert [[node.get("kernel", node["class"]) for node in launch["ran"]] for launch in launches] == [
        [GEMM, SCALE, "memset", "memcpy"]
    ] * 3
    submitted = [call for call in read_log(log) if call["class"] in ("launch", "memset", "memcpy")]
    assert [(call["captured"], "start_ns" in call) for call in submitted] == [(True, False)] * 4


def test_a_launch_runs_the_graph_as_last_updated(workload, log):
    launches = graph_launches(workload, log, "built_and_updated")
    ran = [[node["kernel"] for node in launch["ran"]] for launch in launches]
    assert ran == [[IDLE, GEMM], [IDLE, SCALE], [IDLE], [IDLE, GEMM]]


def test_memory_nodes_allocate_at_each_launch(workload, log):
    launches = graph_launches(workload, log, "memory_nodes")
    assert [launch["totals"] for launch in launches] == [[64 + 300, 0]] * 3
    changes = [(node["class"], node["bytes"]) for node in launches[-1]["ran"] if "memory" in node]
    assert changes == [("free", 300), ("alloc", 1000), ("alloc", 300), ("free", 1000)]
