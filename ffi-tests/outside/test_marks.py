"""Progress marks go only where they may, and do no harm there."""

import pytest
from support import read_log, run, simulated
from tracing import assert_report_equals_log, preloaded, process

ON = {"GPUTAP_PROGRESS_MARKS": "on"}


def marks(calls):
    """The records of untimed events, which these programs make none of."""
    untimed = set()
    for call in calls:
        if call["function"] == "cuEventCreate" and not call["timed"]:
            untimed.add(call["event"])
    return [call for call in calls if call["function"] == "cuEventRecord" and call["event"] in untimed]


@pytest.mark.parametrize(
    ("timing", "env", "placed"),
    [
        ("off", {}, False),
        ("off", ON, True),
        ("off", {"GPUTAP_KEEP": "60s"}, True),
        ("off", {"GPUTAP_HANG_AFTER": "5m"}, True),
        ("off", {"GPUTAP_KEEP": "60s", "GPUTAP_PROGRESS_MARKS": "off"}, False),
        ("cupti", {}, True),
        ("events", {}, True),
        ("cupti", {"GPUTAP_PROGRESS_MARKS": "off"}, False),
    ],
)
def test_when_marks_are_placed(workload, tmp_path, log, timing, env, placed):
    run([workload("marks"), "burst"], simulated(log) | preloaded(tmp_path, timing) | env)
    assert len(marks(read_log(log))) in (range(25, 201) if placed else [0])


@pytest.mark.parametrize("variable", ["GPUTAP_PROGRESS_MARKS", "GPUTAP_STACK_DEPTH", "GPUTAP_CLOCK"])
def test_a_variable_with_a_bad_value_is_named_and_the_recording_goes_on(workload, tmp_path, log, variable):
    done = run([workload("marks"), "burst"], simulated(log) | preloaded(tmp_path) | {variable: "yes"})
    assert done.stderr.startswith(f"gputap: {variable}=yes is ignored: it takes ") and done.stderr.count("\n") == 1
    assert_report_equals_log(process(tmp_path), read_log(log))


def test_few_marks_come_between_dependent_launches(workload, tmp_path, log):
    run([workload("marks"), "dependent_launches"], simulated(log) | preloaded(tmp_path) | ON)
    assert len(marks(read_log(log))) == 4


def test_no_question_meets_a_capture_or_a_destroyed_handle(workload, tmp_path, log):
    done = run([workload("marks"), "churn"], simulated(log, kernel_ns=200_000) | preloaded(tmp_path) | ON)
    calls = read_log(log)
    assert done.stderr == ""
    assert {"cuEventQuery", "cuStreamQuery"} <= {call["function"] for call in calls}
    not_ready, legacy_beside_capture = 600, 906
    assert {call["status"] for call in calls} <= {0, not_ready, legacy_beside_capture}
    assert_report_equals_log(process(tmp_path), calls)


@pytest.mark.parametrize("timing", ["off", "events"])
def test_no_question_meets_a_handle_that_ended_in_an_old_way(workload, tmp_path, log, timing):
    done = run([workload("marks"), "old_endings"], simulated(log) | preloaded(tmp_path, timing) | ON)
    calls, not_ready = read_log(log), 600
    assert done.stderr == "" and len(marks(calls)) >= 10
    assert {"cuCtxDetach", "cuCtxDestroy", "cuStreamDestroy"} <= {call["function"] for call in calls}
    assert [call for call in calls if call["status"] not in (0, not_ready)] == []
    assert_report_equals_log(process(tmp_path), calls)
