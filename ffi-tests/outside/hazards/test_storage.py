"""Trouble with storage never reaches the program, and what it costs is counted and told."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from hazard import OWN_STATUS, after_mounting, assert_unharmed, play, program, stalling
from tracing import process

ALL = 60000


def said(done, launched=ALL):
    """What gputap said beside the program's own output."""
    assert done.stdout == f"launched {launched}\n"
    assert all(line.startswith("gputap: ") for line in done.stderr.splitlines())
    return done.stderr.splitlines()


def count_in(line):
    return int(re.search(r"(\d+) events", line)[1])


def assert_the_loss_is_counted(folder, done, cause):
    (first, last), report = said(done), process(folder)
    assert cause in first and "runs on" in first
    assert report["calls"]["launch"] > 0 and report["dropped"] > 0
    assert report["calls"]["launch"] + report["dropped"] == ALL
    assert count_in(last) == report["dropped"]


def test_a_full_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    script = f"{program('steady')}; status=$?; cp -r disk/trace . && exit $status"
    command = after_mounting(f"mount -t tmpfs -o size=100k tmpfs {tmp_path}/disk", ["sh", "-c", script])
    assert_the_loss_is_counted(tmp_path, play(tmp_path, command, env={"GPUTAP_OUTPUT": "disk/trace"}), "No space left")


def test_a_file_size_limit(tmp_path):
    done = play(tmp_path, ["bash", "-c", 'ulimit -f 100; exec "$0"', program("steady")])
    assert_the_loss_is_counted(tmp_path, done, "File too large")


def test_a_file_size_limit_of_nothing(tmp_path):
    (line,) = said(play(tmp_path, ["bash", "-c", 'ulimit -f 0; exec "$0"', program("steady")]))
    assert "File too large" in line and "untraced" in line
    assert not [*tmp_path.glob("trace/*"), *tmp_path.glob("rings/*")]


@pytest.fixture
def outside_dev(tmp_path):
    if Path("/dev") in tmp_path.parents:
        pytest.skip("skipped: the test's own folder is under /dev")


@pytest.mark.parametrize(
    "script",
    [
        "mount -t tmpfs -o size=8m tmpfs /dev/shm && head -c 8m /dev/zero > /dev/shm/full",
        "mount -t tmpfs -o ro tmpfs /dev",
    ],
    ids=["full", "missing"],
)
@pytest.mark.usefixtures("outside_dev")
def test_a_full_or_missing_dev_shm(tmp_path, script):
    (line,) = said(play(tmp_path, after_mounting(script, [program("steady")]), env={"GPUTAP_RING_DIR": ""}))
    report = process(tmp_path)
    assert "/dev/shm" in line and "private memory" in line and "private memory" in report["warnings"][0]
    assert (report["calls"]["launch"], report["dropped"]) == (ALL, 0)


@pytest.mark.usefixtures("outside_dev")
def test_dev_shm_that_fills_up_later(tmp_path):
    fill = [program("steady"), "cat /dev/zero >> /dev/shm/full 2> /dev/null; test -s /dev/shm/full"]
    command = after_mounting("mount -t tmpfs -o size=64m tmpfs /dev/shm", fill)
    assert_unharmed(tmp_path, play(tmp_path, command, env={"GPUTAP_RING_DIR": ""}), ALL)


def on_overlayfs(folder, command):
    """The command, with its rings where a container has its own files. There a mapping keeps no lock."""
    for name in ("layers", "rings"):
        (folder / name).mkdir()
    script = (
        f"mount -t tmpfs tmpfs {folder}/layers && cd {folder}/layers && mkdir lower upper work && "
        f"mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay {folder}/rings && cd {folder}"
    )
    return after_mounting(script, command)


def test_a_ring_on_overlayfs_is_locked_until_its_process_dies(tmp_path):
    """Between the rounds another recording starts, which clears dead rings away. The last one follows the kill."""
    other = f"GPUTAP_OUTPUT=other {program('steady')} > /dev/null"
    between = f"test -e once && exit; touch once; {other}; ls rings > living; kill -9 $PPID"
    script = f"{program('steady')} '{between}'; {other}; ls rings > dead"
    play(tmp_path, on_overlayfs(tmp_path, ["sh", "-c", script]), expect=0)
    assert [len((tmp_path / name).read_text().split()) for name in ("living", "dead")] == [1, 0]
    report = process(tmp_path)
    assert (report["calls"]["launch"], report["dropped"], report["warnings"]) == (12000, 0, [])


def test_a_ring_on_overlayfs_with_no_descriptors_of_our_own(tmp_path):
    (line,) = said(play(tmp_path, on_overlayfs(tmp_path, [program("older_kernel"), "docker", program("steady")])))
    report = process(tmp_path)
    assert "cannot show that this process lives" in line and "private memory" in report["warnings"][0]
    assert (report["calls"]["launch"], report["dropped"]) == (ALL, 0)


@pytest.mark.parametrize(("how", "status"), [("return", OWN_STATUS), ("kill", -signal.SIGKILL), ("pthread_exit", 0)])
def test_no_free_descriptors(tmp_path, how, status):
    assert said(play(tmp_path, [program("no_free_descriptors"), how], expect=status), 1000) == []
    report = process(tmp_path)
    assert (report["calls"]["launch"], report["calls"]["alloc"], report["dropped"]) == (1000, 1, 0)


def stalled(folder, call, name, *arguments):
    return play(folder, stalling([program("stalled_filesystem"), *map(str, arguments)], call, name))


def test_a_stalled_filesystem_that_recovers(tmp_path):
    assert said(stalled(tmp_path, "write", ".gputap", 10, 400000, "recovers"), 400010) == []
    report = process(tmp_path)
    assert report["dropped"] > 0 and report["calls"]["launch"] + report["dropped"] == 400010


def test_a_stalled_filesystem_that_never_recovers(tmp_path):
    (line,) = said(stalled(tmp_path, "write", ".gputap", 10, 1000, "never"), 1010)
    (ring,) = (tmp_path / "rings").iterdir()
    assert "took no data" in line and str(ring) in line
    assert (process(tmp_path)["calls"]["launch"], process(tmp_path)["dropped"]) == (1010, 0)


def test_a_stalled_filesystem_that_never_gives_a_file(tmp_path):
    (line,) = said(stalled(tmp_path, "open", ".gputap", 0, 1000, "never"), 1000)
    assert "took no data" in line and count_in(line) >= 1000
    assert not list((tmp_path / "rings").iterdir()), "nothing could read that ring"


def test_a_stalled_filesystem_under_the_ring(tmp_path):
    (line,) = said(stalled(tmp_path, "open", ".ring", 0, 1000, "never"), 1000)
    assert "private memory" in line
    assert (process(tmp_path)["calls"]["launch"], process(tmp_path)["dropped"]) == (1000, 0)


def test_a_deleted_output_folder(tmp_path):
    first, last = said(play(tmp_path, [program("steady"), "rm -rf trace"]))
    assert "deleted" in first and "runs on" in first
    assert count_in(last) >= ALL, "what had been written is lost too"
    assert not (tmp_path / "trace").exists() and not list((tmp_path / "rings").iterdir())


def test_a_deleted_ring_folder(tmp_path):
    assert_unharmed(tmp_path, play(tmp_path, [program("steady"), "rm -rf rings"]), ALL)


def test_an_unusable_output_folder(tmp_path):
    shutil.copy(__file__, tmp_path / "trace")
    (line,) = said(play(tmp_path, [program("steady")]))
    assert str(tmp_path / "trace") in line and "untraced" in line
    assert not list((tmp_path / "rings").iterdir())
