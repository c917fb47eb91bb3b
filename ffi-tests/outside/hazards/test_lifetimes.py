"""Calls at the first and the last moment of a process, a thread or the library."""

import shutil

import pytest
from hazard import MODES, assert_unharmed, new_counters, play, program, read_counters
from tracing import CORE, process

in_every_mode = pytest.mark.parametrize("mode", MODES)


@in_every_mode
@pytest.mark.parametrize("when", ["-DEARLY", "-DLATE"])
def test_calls_from_a_constructor(tmp_path, when, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("constructor", when)], mode), 20)


@in_every_mode
@pytest.mark.parametrize(("arguments", "launches"), [([], 40), (["first"], 30)])
def test_calls_from_atexit(tmp_path, arguments, launches, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("atexit"), *arguments], mode), launches)


@in_every_mode
def test_calls_from_thread_local_destructors(tmp_path, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("thread_local_destructors")], mode), 1 + 600 + 1200 * 5)


@in_every_mode
def test_exit_while_other_threads_launch(tmp_path, mode):
    done = play(tmp_path, [program("exit_while_launching"), new_counters(tmp_path)], mode)
    assert (done.stdout, done.stderr) == ("leaving\n", "")
    report, returned = process(tmp_path), sum(read_counters(tmp_path / "counters", 4))
    assert abs(report["calls"]["launch"] - returned) <= 4, "the exit may fall inside one call of each thread"
    assert (report["dropped"], report["ending"], report["warnings"]) == (0, "finished", [])


@pytest.mark.parametrize("preload", [{}, {"LD_PRELOAD": ""}], ids=["preloaded", "loaded"])
def test_dlclose(tmp_path, preload):
    done = play(tmp_path, [program("dlclose"), CORE, "trace"], "cupti", {"GPUTAP_OUTPUT": ""} | preload)
    assert_unharmed(tmp_path, done, 6)


def test_two_copies_of_the_library(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("two_copies"), shutil.copy(CORE, tmp_path)], "cupti"), 21)


def test_10000_short_threads(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("short_threads")]), 20000)


@pytest.mark.parametrize(("threads", "mode"), [(1000, "cupti"), (1000, "events"), (1500, "off")])
def test_1000_live_threads(tmp_path, threads, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("live_threads"), str(threads)], mode), threads * 20)


@in_every_mode
@pytest.mark.parametrize("kind", ["thread", "fiber"])
def test_small_stacks(tmp_path, kind, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("small_stacks"), kind, "32"], mode), 100)


@in_every_mode
def test_a_cancelled_thread(tmp_path, mode):
    assert_unharmed(tmp_path, play(tmp_path, [program("cancelled_thread")], mode), 20)
