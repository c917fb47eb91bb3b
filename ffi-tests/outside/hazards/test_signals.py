"""Signals are the host's alone."""

import os
import pty
import signal
import subprocess

import pytest
from hazard import OWN_STATUS, environment, play, program, stalling
from tracing import GPUTAP, process


@pytest.mark.parametrize("caught", [True, False], ids=["caught", "fatal"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
def test_ctrl_c_and_sigterm_through_run(tmp_path, number, caught):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", GPUTAP, "run", "--simulate", "--", program("interrupted"), *["catch"] * caught]
    env = os.environ | environment(tmp_path) | {"LD_PRELOAD": ""}
    with subprocess.Popen(command, env=env, stdin=terminal, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "ready\n"
        os.write(keyboard, b"\x03") if number == signal.SIGINT else run.terminate()
        assert (run.stdout.read(), run.wait()) == (("launched 2000\n", OWN_STATUS) if caught else ("", -number))
    os.close(keyboard)
    os.close(terminal)
    assert not list((tmp_path / "rings").iterdir())
    report = process(tmp_path)
    assert (report["calls"]["launch"], report["ending"]) == ((2000, "finished") if caught else (1000, "abrupt"))
    assert report["dropped"] == 0


def test_no_signal_reaches_our_threads_and_we_install_no_handler(tmp_path):
    command = ["env", "--default-signal", program("signals")]
    *threads, last = play(tmp_path, command, "events").stdout.splitlines()
    assert {"gputap-writer", "gputap-timing", "gputap-marks"} <= set(threads)
    report = process(tmp_path)
    assert (last, report["calls"]["launch"], report["dropped"]) == ("launched 160", 160, 0)


def test_exit_from_a_signal_handler(tmp_path):
    (tmp_path / "stall").touch()
    done = play(tmp_path, stalling([program("exit_in_a_signal_handler")], "open", ".ring"))
    assert (done.stdout, done.stderr) == ("leaving\n", "")
