"""The trace outlives its process, and trouble with storage never reaches the program."""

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


def only_line(done):
    (line,) = done.stderr.splitlines()
    assert line.startswith("gputap: ") and done.stdout == "done\n"
    return line


def test_an_unusable_output_folder(workload, tmp_path):
    (tmp_path / "trace").write_text("a file")
    line = only_line(run([workload("capture"), "a_long_while"], simulated(kernel_ns=0) | preloaded(tmp_path)))
    assert str(tmp_path / "trace") in line and "runs on" in line
    assert not list((tmp_path / "rings").iterdir())


def test_an_unusable_ring_folder_costs_no_event(workload, tmp_path):
    (tmp_path / "rings").write_text("a file")
    line = only_line(run([workload("capture"), "a_long_while"], simulated(kernel_ns=0) | preloaded(tmp_path)))
    report = process(tmp_path)
    assert "private memory" in line and "private memory" in report["warnings"][0]
    assert (report["calls"]["launch"], report["dropped"]) == (120000, 0)


def assert_losses_are_counted(report):
    assert report["calls"]["launch"] > 0 and report["dropped"] > 0
    assert report["calls"]["launch"] + report["dropped"] == 120000


def test_a_file_size_limit(workload, tmp_path):
    command = ["bash", "-c", 'ulimit -f 250; exec "$0" a_long_while', workload("capture")]
    done = run(command, simulated(kernel_ns=0) | preloaded(tmp_path))
    assert "File too large" in only_line(done)
    assert_losses_are_counted(process(tmp_path))


def test_a_full_disk(workload, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=250k tmpfs {disk}"
    if run([*private, "sh", "-c", mount], expect=None).returncode != 0:
        pytest.skip("skipped: cannot mount a small filesystem here")
    env = simulated(kernel_ns=0) | preloaded(tmp_path) | {"GPUTAP_OUTPUT": str(disk / "trace")}
    script = f'{mount} && "$0" a_long_while && cp -r {disk}/trace {tmp_path}'
    assert "No space left" in only_line(run([*private, "sh", "-c", script, workload("capture")], env))
    assert_losses_are_counted(process(tmp_path))


def test_an_existing_trace_is_never_overwritten(workload, tmp_path):
    script = 'mkdir "$GPUTAP_OUTPUT"; echo kept > "$GPUTAP_OUTPUT/$(hostname)-$$.gputap"; exec "$0" calls_at_exit'
    run(["sh", "-c", script, workload("capture")], simulated() | preloaded(tmp_path))
    first, second = sorted((tmp_path / "trace").iterdir(), key=lambda path: len(path.name))
    assert first.read_text() == "kept\n" and second.name == f"{first.stem}-2.gputap"
