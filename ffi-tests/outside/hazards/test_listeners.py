"""Listeners that misbehave cost the program and its trace nothing."""

import pytest
from hazard import assert_unharmed, play, program


def test_a_listener_that_throws(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_throws")], "cupti"), 100)


@pytest.mark.parametrize(("where", "launches"), [("launch", 1001), ("memory", 1000)])
def test_a_listener_that_blocks(tmp_path, where, launches):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_blocks"), where], "cupti"), launches)


@pytest.mark.parametrize("mode", ["cupti", "events"])
def test_a_listener_that_calls_cuda(tmp_path, mode):
    (report,) = assert_unharmed(tmp_path, play(tmp_path, [program("listener_calls_cuda")], mode), 10)
    assert (report["calls"]["alloc"], report["calls"]["wait"]) == (1, 1)
    assert [(kernel["count"], kernel["timed"]) for kernel in report["kernels"]] == [(10, 10)]


def test_a_listener_that_unregisters_itself(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("listener_unregisters_itself")]), 4000)
