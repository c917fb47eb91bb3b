"""`gputap snapshot` of a job that is running, frozen or dead."""

import shutil
import signal

import pytest
from cli_support import gputap, only_line, only_process
from long_jobs import assert_launches_are_whole, holders, running

KEEP = pytest.mark.parametrize("keep", ["", "4MB"], ids=["whole", "trimmed"])


def snapshot(job, folder):
    """Returns the snapshot, and the launches that had returned before it and after it."""
    before = job.launched()
    gputap("snapshot", job.trace, "-o", folder)
    return folder, before, job.launched()


def get_going(job, keep):
    job.wait_for_trims() if keep else job.wait_for_launches()


@KEEP
def test_snapshots_at_full_rate_hold_no_torn_doubled_or_missing_event(workload, tmp_path, keep):
    with running(workload("long_job"), tmp_path, GPUTAP_KEEP=keep) as job:
        get_going(job, keep)
        taken = []
        while len(taken) < 2:
            folder, before, after = snapshot(job, tmp_path / f"snapshot-{sum(job.launched())}")
            taken += [(folder, before, after)] * (before != after)
    shutil.rmtree(job.rings)
    shutil.rmtree(job.trace)
    for folder, before, after in taken:
        report = assert_launches_are_whole(folder, before, after)
        assert (report["ending"], bool(report["window"])) == ("snapshot", bool(keep))


@pytest.mark.parametrize("keep", ["", "1s"], ids=["whole", "trimmed"])
def test_a_frozen_job_gives_every_launch_and_runs_on_and_so_does_a_dead_one(workload, tmp_path, keep):
    with running(workload("long_job"), tmp_path, pause_us=10_000, GPUTAP_KEEP=keep) as job:
        get_going(job, keep)
        job.freeze()
        frozen = snapshot(job, tmp_path / "frozen")
        job.process.send_signal(signal.SIGCONT)
        job.wait_for_launches()
        job.kill()
        dead = snapshot(job, tmp_path / "dead")
    shutil.rmtree(job.rings)
    for (folder, before, after), ending in [(frozen, "snapshot"), (dead, "abrupt")]:
        report = assert_launches_are_whole(folder, before, after)
        assert (before, report["ending"], report["dropped"]) == (after, ending, 0)
        assert holders(folder, "end")["load_weights", "start-up"] == 64 << 20
    gputap("snapshot", tmp_path / "frozen", "-o", tmp_path / "again")
    assert only_process(tmp_path / "again") == only_process(tmp_path / "frozen")


def test_another_host_gets_what_the_file_has(workload, tmp_path):
    with running(workload("long_job"), tmp_path, pause_us=10_000, GPUTAP_KEEP="1s") as job:
        job.wait_for_launches()
        early = job.launched()
        job.wait_for_trims()
        job.rings.rename(tmp_path / "out of sight")
        folder, _, after = snapshot(job, tmp_path / "snapshot")
    assert assert_launches_are_whole(folder, early, after)["ending"] == "snapshot"


def test_what_cannot_be_copied_is_named_and_nothing_is_overwritten(workload, tmp_path):
    with running(workload("long_job"), tmp_path, pause_us=10_000) as job:
        job.wait_for_launches(100)
        job.stop()
    (job.trace / "empty.gputap").touch()
    said = gputap("snapshot", job.trace, "-o", tmp_path / "copy").stderr
    assert "empty.gputap: it is empty" in said and "kept 1 process in" in said
    (copy,) = (tmp_path / "copy").iterdir()
    assert only_process(copy) == only_process(job.trace / copy.name) and copy.stat().st_mode & 0o077 == 0

    assert "is not empty" in only_line(gputap("snapshot", job.trace, "-o", job.trace, expect=1).stderr)
    assert "no file of gputap's" in only_line(gputap("snapshot", job.rings, "-o", tmp_path / "x", expect=1).stderr)
    assert "nowhere" in only_line(gputap("snapshot", tmp_path / "nowhere", "-o", tmp_path / "x", expect=1).stderr)
    assert not (tmp_path / "x").exists()
