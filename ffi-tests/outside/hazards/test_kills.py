"""Kills at random moments. GPUTAP_TEST_KILLS says how many, and GPUTAP_TEST_SEED chooses the moments."""

import os
import random
import shutil
import signal
import subprocess
import time

from hazard import environment, new_counters, program, read_counters
from tracing import GPUTAP, process

KILLS = int(os.environ.get("GPUTAP_TEST_KILLS", 40))
SEED = int(os.environ.get("GPUTAP_TEST_SEED", 1))
PER_NAME = 512


def kill_after(folder, seconds, through_run):
    """Returns how many calls of each thread had returned."""
    counters = new_counters(folder)
    command, env = [program("killed"), counters], os.environ | environment(folder)
    if through_run:
        command, env = [GPUTAP, "run", "--", *command], env | {"LD_PRELOAD": ""}
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as child:
        while not any(read_counters(counters, 2)):
            assert child.poll() is None
            time.sleep(0.001)
        time.sleep(seconds)
        os.kill(read_counters(counters, 3)[2], signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
    if through_run:
        shutil.rmtree(folder / "rings", ignore_errors=True)
    return read_counters(counters, 2)


def names(thread, count):
    return {f"k{thread}_{at // PER_NAME}": min(PER_NAME, count - at) for at in range(0, count, PER_NAME)}


def test_kills_at_random_moments_lose_no_committed_event(tmp_path):
    moments, checked = random.Random(SEED), 0
    for kill in range(KILLS):
        folder = tmp_path / str(kill)
        folder.mkdir()
        returned = kill_after(folder, moments.uniform(0, 0.25), through_run=kill % 8 == 7)
        report = process(folder)
        found = {kernel["name"]: kernel["count"] for kernel in report["kernels"]}
        # Each thread may have committed one more, in a call that had not returned.
        allowed = [names(0, returned[0] + a) | names(1, returned[1] + b) for a in (0, 1) for b in (0, 1)]
        assert found in allowed, f"{folder}: {returned} had returned, and {report['calls']['launch']} are there"
        assert (report["dropped"], report["ending"], report["warnings"]) == (0, "abrupt", [])
        checked += sum(returned)
        shutil.rmtree(folder)
    print(f"{KILLS} kills, {checked} events")
