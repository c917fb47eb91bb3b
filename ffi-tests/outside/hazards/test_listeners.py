"""Listeners that misbehave cost the program and its trace nothing."""

import pytest
from hazard import assert_unharmed, play, program
from tracing import process


def test_a_listener_that_throws(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_throws")], "cupti"), 100)


@pytest.mark.parametrize(("where", "launches"), [("launch", 1001), ("memory", 1000)])
def test_a_listener_that_blocks(tmp_path, where, launches):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_blocks"), where], "cupti"), launches)


def test_a_listener_that_blocks_our_own_thread(tmp_path):
    """Device times come through that thread, so they stop."""
    done = play(tmp_path, [program("listener_blocks"), "device"], "cupti")
    report = process(tmp_path)
    assert (done.stdout, done.stderr) == ("launched 1001\n", "")
    assert (report["calls"]["launch"], report["ending"]) == (1001, "finished")
    assert any("a listener held up" in warning for warning in report["warnings"])


@pytest.mark.parametrize("mode", ["cupti", "events"])
def test_a_listener_that_calls_cuda(tmp_path, mode):
    (report,) = assert_unharmed(tmp_path, play(tmp_path, [program("listener_calls_cuda")], mode), 10)
    assert (report["calls"]["alloc"], report["calls"]["wait"]) == (1, 1)
    assert [(kernel["count"], kernel["timed"]) for kernel in report["kernels"]] == [(10, 10)]


def test_a_listener_that_unregisters_itself(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_unregisters_itself")]), 4000)
