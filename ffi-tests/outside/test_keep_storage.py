"""`--keep` on a disk that fills up, and with files that are moved or deleted under it."""

import os
import shutil
from pathlib import Path

import pytest
import support
from cli_support import only_process
from long_jobs import assert_launches_are_whole, holders, running

MIB = 1 << 20


def on_a_small_disk(program, folder, size):
    """A script that becomes the program, with a disk of its own at `folder`/disk."""
    (folder / "disk").mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={size} tmpfs {folder}/disk"
    if support.run([*private, mount], expect=None).returncode != 0:
        pytest.skip("skipped: a private mount namespace is not permitted here")
    script = folder / "script"
    script.write_text(f"""#!/bin/sh\nexec {" ".join(private)} '{mount} && exec "$0" "$@"' {program} "$@"\n""")
    script.chmod(0o700)
    return script


def wait_for_replacements(job, file, count):
    """It does not hold the old file open, which would keep its room taken."""
    for _ in range(count):
        old = file.stat().st_ino
        job.wait_for(lambda old=old: file.stat().st_ino != old, "another file in the trace's place")


def wait_for_next(job):
    job.wait_for(lambda: any(job.trace.glob(".*.next")), "a next file")
    return job.trace / f".{job.file().name}.next"


@pytest.mark.parametrize(("keep", "size"), [("1h", "1m"), ("4MB", "8m")], ids=["no next file yet", "filled later"])
def test_on_a_full_disk_the_oldest_events_give_way(workload, tmp_path, keep, size):
    program = on_a_small_disk(workload("long_job"), tmp_path, size)
    with running(program, tmp_path, 1, 1000, GPUTAP_KEEP=keep, GPUTAP_OUTPUT=tmp_path / "disk/trace") as job:
        job.wait_for_launches()
        # The descriptor keeps the disk within reach after the job has ended.
        disk = os.open(f"/proc/{job.process.pid}/root{tmp_path}/disk", os.O_RDONLY)
        job.trace = Path(f"/proc/self/fd/{disk}/trace")
        if keep == "4MB":
            wait_for_next(job)
            job.freeze()
            (job.trace.parent / "checkpoint").write_bytes(bytes(shutil.disk_usage(job.trace).free - 100_000))
            job.thaw()
        wait_for_replacements(job, job.file(), 4)
        job.stop()
    trace = shutil.copytree(job.trace, tmp_path / "trace")
    os.close(disk)
    report = assert_launches_are_whole(trace, job.launched(), job.launched(), warned="too little room")
    assert report["ending"] == "finished" and len(list(trace.iterdir())) == 1
    assert holders(trace, "end") == {("load_weights", "start-up"): 64 * MIB}


def test_a_renamed_folder_is_followed_and_its_old_name_is_left_to_others(workload, tmp_path):
    with running(workload("long_job"), tmp_path, pause_us=10_000, GPUTAP_KEEP="1s") as job:
        names = [wait_for_next(job).name, job.file().name]
        job.freeze()
        old, job.trace = job.trace, job.trace.rename(tmp_path / "moved")
        old.mkdir()
        for name in names:
            (old / name).write_text(name)
        job.thaw()
        job.wait_for_trims(3)
        job.stop()
    assert {file.name: file.read_text() for file in old.iterdir()} == {name: name for name in names}
    assert only_process(job.trace)["window"]["whole_run"]["calls"]["launch"] == sum(job.launched()) + 1
    assert len(list(job.trace.iterdir())) == 1


def test_a_file_that_has_taken_the_traces_name_is_not_replaced(workload, tmp_path):
    with running(workload("long_job"), tmp_path, pause_us=10_000, GPUTAP_KEEP="1s") as job:
        wait_for_next(job)
        file = job.file()
        job.freeze()
        saved = file.rename(tmp_path / "saved.gputap")
        file.write_text("another's")
        job.thaw()
        job.wait_for(lambda: any("could not always" in it for it in only_process(saved)["warnings"]), "a warning")
        job.stop()
    assert [file.read_text() for file in job.trace.iterdir()] == ["another's"]
    assert only_process(saved)["ending"] == "finished"


@pytest.mark.parametrize(("deleted", "warned"), [("trace", "was deleted, so for"), ("next", "could not always")])
def test_either_file_can_be_deleted(workload, tmp_path, deleted, warned):
    with running(workload("long_job"), tmp_path, 1, 1000, GPUTAP_KEEP="4MB") as job:
        files = {"next": wait_for_next(job), "trace": job.file()}
        job.wait_for(lambda: files["next"].exists() and files["next"].stat().st_size > 100_000, "events in both")
        files[deleted].unlink()
        job.wait_for(files[deleted].exists, "the file is made again")
        job.wait_for_trims()
        job.stop()
    assert_launches_are_whole(job.trace, job.launched(), job.launched(), warned=warned)
    assert len(list(job.trace.iterdir())) == 1
