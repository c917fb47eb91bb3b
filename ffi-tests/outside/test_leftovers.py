"""What dead processes leave behind is moved into their traces or deleted, with no `gputap run` to see to it."""

import os
import shutil

import pytest
from long_jobs import assert_launches_are_whole, running
from support import until

LONG_AGO = (1e9, 1e9)


@pytest.fixture
def start(workload, tmp_path):
    """Starts a job with a trace folder of its own. All share one folder for their rings."""

    def start(name, **env):
        return running(workload("long_job"), tmp_path / name, 1, 10_000, GPUTAP_RING_DIR=tmp_path / "rings", **env)

    return start


def killed(started, trims=0):
    with started as job:
        job.wait_for_launches(100)
        job.wait_for_trims(trims)
    return job


def run_until(started, condition):
    with started as job:
        job.wait_for_launches(100)
        until(condition, what="the leftovers to go")
        job.stop()


def test_the_next_recording_folds_a_dead_ring_in_and_spares_a_frozen_one(start, tmp_path):
    rings = tmp_path / "rings"
    with start("frozen") as frozen:
        frozen.wait_for_launches(100)
        frozen.freeze()
        (spared,) = rings.iterdir()
        bystanders = {rings / "gputap-notes.ring", rings / "other"}
        for path in bystanders:
            path.write_text("not a ring")
        dead = killed(start("dead", GPUTAP_KEEP="1s"), trims=1)
        (ring,) = set(rings.iterdir()) - bystanders - {spared}
        run_until(start("next"), lambda: not ring.exists())
        assert set(rings.iterdir()) == {spared, *bystanders}
    assert len(list(dead.trace.iterdir())) == 1
    report = assert_launches_are_whole(dead.trace, dead.launched(), dead.launched())
    assert (report["ending"], report["dropped"]) == ("abrupt", 0)


def test_a_ring_whose_trace_has_moved_waits_for_a_reader_but_not_for_ever(start, tmp_path):
    dead = killed(start("dead"))
    (ring,) = (tmp_path / "rings").iterdir()
    moved = dead.trace.rename(tmp_path / "moved")
    os.utime(ring, LONG_AGO)
    run_until(start("next"), lambda: ring.stat().st_mode & 0o777 == 0o400)
    assert assert_launches_are_whole(moved, dead.launched(), dead.launched())["ending"] == "abrupt"
    os.utime(ring, LONG_AGO)
    run_until(start("an hour later"), lambda: not ring.exists())


def test_a_job_that_keeps_dying_and_losing_its_traces_leaves_only_so_many_rings(start, tmp_path):
    rings = tmp_path / "rings"
    shutil.rmtree(killed(start("dead")).trace)
    (ring,) = rings.iterdir()
    for number in range(30):
        ring.with_stem(f"{ring.stem[:-16]}{number:016x}").write_bytes(ring.read_bytes()[-8192:])
    run_until(start("next"), lambda: len(list(rings.iterdir())) <= 17)
    assert len(list(rings.iterdir())) == 16


def test_a_next_file_that_has_long_been_silent_is_deleted(start, tmp_path):
    with start("job", GPUTAP_KEEP="1s") as job:
        name = job.file().name
    shutil.rmtree(tmp_path / "rings")
    old, fresh = (job.trace / f".{name.replace('.gputap', f'-{number}.gputap')}.next" for number in (2, 3))
    old.touch(), fresh.touch(), os.utime(old, LONG_AGO)
    run_until(start("job", GPUTAP_KEEP="1s"), lambda: not old.exists())
    assert fresh.exists()
