"""The trace outlives its process."""

import shutil
import signal

import pytest
from support import read_log, run, simulated
from tracing import assert_report_equals_log, gputap_run, preloaded, process

DEATHS = [("sigkill", -signal.SIGKILL), ("sigsegv", -signal.SIGSEGV), ("quick_exit_7", 7)]


@pytest.mark.parametrize(("scenario", "status"), DEATHS)
def test_every_call_that_returned_is_there_after_a_sudden_death(workload, tmp_path, log, scenario, status):
    run([workload("capture"), scenario], simulated(log, kernel_ns=0) | preloaded(tmp_path), expect=status)
    report = process(tmp_path)
    assert (report["calls"]["launch"], report["ending"]) == (6235, "abrupt")
    assert_report_equals_log(report, read_log(log))


def test_run_folds_the_ring_in_so_that_the_folder_stands_alone(workload, tmp_path, log):
    env = simulated(log, kernel_ns=0) | {"GPUTAP_RING_DIR": str(tmp_path / "rings")}
    gputap_run(tmp_path, [workload("capture"), "sigkill"], env, expect=-signal.SIGKILL)
    assert not list((tmp_path / "rings").iterdir())
    assert process(tmp_path)["ending"] == "abrupt"
    assert_report_equals_log(process(tmp_path), read_log(log))


def test_without_its_ring_the_file_lacks_at_most_the_last_second(workload, tmp_path, log):
    env = simulated(log, kernel_ns=0) | preloaded(tmp_path)
    run([workload("capture"), "sigkill_after_a_second"], env, expect=-signal.SIGKILL)
    shutil.rmtree(tmp_path / "rings")
    assert process(tmp_path)["ending"] == "cut_off"
    assert_report_equals_log(process(tmp_path), read_log(log))


@pytest.mark.parametrize("keep_ring", [True, False])
def test_a_call_that_never_returned_is_shown_as_open(workload, tmp_path, keep_ring):
    run([workload("capture"), "killed_while_waiting"], simulated() | preloaded(tmp_path), expect=-signal.SIGALRM)
    if not keep_ring:
        shutil.rmtree(tmp_path / "rings")
    (open_call,) = process(tmp_path)["open_calls"]
    assert "cuCtxSynchronize" in str(open_call)


def test_an_existing_trace_is_never_overwritten(workload, tmp_path):
    script = 'mkdir "$GPUTAP_OUTPUT"; echo kept > "$GPUTAP_OUTPUT/$(hostname)-$$.gputap"; exec "$0" calls_at_exit'
    run(["sh", "-c", script, workload("capture")], simulated() | preloaded(tmp_path))
    first, second = sorted((tmp_path / "trace").iterdir(), key=lambda path: len(path.name))
    assert first.read_text() == "kept\n" and second.name == f"{first.stem}-2.gputap"
