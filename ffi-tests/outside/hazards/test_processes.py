"""Hosts that make processes, or change what a process has."""

import sys

import pytest
from hazard import HERE, MODES, assert_unharmed, launches, play, program
from tracing import processes

in_every_mode = pytest.mark.parametrize("mode", MODES)


@in_every_mode
@pytest.mark.parametrize("then", ["plain", "exec"])
def test_fork_under_load(tmp_path, then, mode):
    reports = assert_unharmed(tmp_path, play(tmp_path, [program("fork_under_load"), then], mode), 3000, [2] * 20)
    assert sum(report["calls"]["alloc"] for report in reports) == 3000


def test_fork_handlers_that_report_and_wait(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("fork_handlers")]), 5, [2])


def test_the_child_of_a_fork_that_met_a_traced_call_runs_on(tmp_path):
    done = play(tmp_path, [program("slow_fork")], "cupti")
    assert done.stderr.startswith("gputap: a slow fork") and done.stderr.count("\n") == 1
    done.stderr = ""
    assert_unharmed(tmp_path, done, 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_python_multiprocessing(tmp_path, method):
    done = play(tmp_path, [sys.executable, "-Wignore", HERE / "multiprocess.py", method], "cupti")
    assert (done.stdout, done.stderr) == ("launched 200\n", "")
    # A worker ends by _exit or SIGTERM, so the end of its trace is in its ring.
    reports = processes(tmp_path)
    assert launches(reports) == [10, 20, 30, 200]
    assert [report["dropped"] for report in reports] == [0] * 4


@in_every_mode
def test_vfork(tmp_path, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("vfork")], mode), 5002, [2] * 4)


@pytest.mark.parametrize("kernel", ["this", "plain", "docker"])
def test_a_daemon_that_closes_every_descriptor(tmp_path, kernel):
    older = [] if kernel == "this" else [program("older_kernel"), kernel]
    command = [*older, program("closed_descriptors"), *["calm"] * (kernel == "docker")]
    assert_unharmed(tmp_path, play(tmp_path, command, "events"), 2000)
    assert [own.read_text() for own in tmp_path.glob("own-*")] == ["mine\n"] * 16


def test_a_file_that_took_the_number_of_stderr_gets_no_message(tmp_path):
    (tmp_path / "rings").write_text("in the way")
    assert play(tmp_path, [program("reused_stderr")]).stdout == "launched 10\n"
    assert (tmp_path / "data").read_text() == ""
    assert "private memory" in processes(tmp_path)[0]["warnings"][0]


def test_chdir(tmp_path):
    done = play(tmp_path, [program("chdir")], env={"GPUTAP_OUTPUT": "trace", "GPUTAP_RING_DIR": "rings"})
    assert_unharmed(tmp_path, done, 200)
    assert (tmp_path / "rings").is_dir() and not list((tmp_path / "first").iterdir())


@in_every_mode
@pytest.mark.parametrize("begun_by", ["variable", "call"])
def test_setenv_on_another_thread(tmp_path, begun_by, mode):
    arguments, env = ([], {}) if begun_by == "variable" else (["trace"], {"GPUTAP_OUTPUT": ""})
    assert_unharmed(tmp_path, play(tmp_path, [program("setenv"), *arguments], mode, env), 1000)
