"""Who can read what we write, where we write it, and what never gets into it."""

import os
import random
import re
import shutil
import stat

import pytest
from hazard import MODES, assert_unharmed, play, program
from support import run
from tracing import GPUTAP, process

SOMEBODY_ELSE = 54321


def leave_everything(folder, mode="off", **env):
    """Writes a trace, a ring, a snapshot and an export, with a umask that holds nothing back."""
    (folder / "secret").write_bytes(random.Random(1).randbytes(64))
    script = """umask 0; "$0" secret; status=$?; unset LD_PRELOAD
        "$1" snapshot trace -o snapshot && "$1" export --format chrome -o export.json trace && exit $status"""
    assert play(folder, ["sh", "-c", script, program("secrets"), GPUTAP], mode, env).stdout == "launched 7\n"
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "secret"]
    assert {path.suffix for path in files} >= {".gputap", ".ring", ".json"} and len(files) >= 4
    return files


def modes(files):
    return {stat.S_IMODE(path.stat().st_mode) for path in files}


def test_only_the_owner_can_read_what_is_written(tmp_path):
    assert modes(leave_everything(tmp_path, "events")) == {0o600}


def test_others_can_read_it_if_the_user_asks(tmp_path):
    assert modes(leave_everything(tmp_path, "events", GPUTAP_FILE_MODE="640")) == {0o640}
    command = ["sh", "-c", 'umask 077; exec "$@"', "sh", GPUTAP, "run", "--file-mode", "644", "-o", "flag"]
    play(tmp_path, [*command, "--", program("secrets"), "secret"], env={"LD_PRELOAD": ""})
    assert modes((tmp_path / "flag").iterdir()) == {0o644}


@pytest.mark.parametrize("mode", ["666", "400", "4644", "rw"])
def test_a_mode_that_lets_others_write_is_refused(tmp_path, mode):
    (line,) = play(tmp_path, ["env", f"GPUTAP_FILE_MODE={mode}", program("chdir")]).stderr.splitlines()
    assert "GPUTAP_FILE_MODE" in line and "640" in line
    assert modes((tmp_path / "trace").iterdir()) == {0o600}
    assert "640" in run([GPUTAP, "run", "--file-mode", mode, "true"], expect=2).stderr


@pytest.mark.parametrize("mode", MODES)
def test_arguments_and_copied_data_never_reach_a_trace(tmp_path, mode):
    """The ring has every record as it was made, before any compression, and the file is made from those alone."""
    files = leave_everything(tmp_path, mode)
    secret = (tmp_path / "secret").read_bytes()
    assert process(tmp_path)["calls"]["launch"] == 7
    for path in files:
        written = path.read_bytes()
        assert b"a_name_that_is_kept" in written or path.suffix != ".ring"
        pieces = [secret[at : at + 8] for at in range(0, 64, 8)] + [secret[:4] + bytes(4), bytes(4) + secret[:4]]
        pieces += [secret[:4] * 2, secret[:8].hex().encode(), str(int.from_bytes(secret[:8], "little")).encode()]
        assert [piece for piece in pieces if piece in written] == []


@pytest.fixture
def victim(tmp_path):
    """A folder that planted links lead into. The test fails if anything in it has changed by the end."""
    folder = tmp_path / "victim"
    folder.mkdir()
    (folder / "file").write_text("precious")
    os.mkfifo(folder / "pipe")
    reader = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    before = (folder / "file").stat()
    yield folder
    assert sorted(path.name for path in folder.iterdir()) == ["file", "pipe"]
    after = (folder / "file").stat()
    assert (after.st_mtime_ns, after.st_mode) == (before.st_mtime_ns, before.st_mode)
    assert (folder / "file").read_text() == "precious" and os.read(reader, 1) == b""
    os.close(reader)


def plant(link, target):
    """Makes a link that another user owns, in a folder that all can write to. The kernel guards only sticky ones."""
    if os.geteuid() != 0:
        pytest.skip("skipped: only root can make a link that another user owns")
    link.parent.chmod(0o777)
    link.symlink_to(target)
    os.lchown(link, SOMEBODY_ELSE, SOMEBODY_ELSE)


@pytest.mark.parametrize("target", ["file", "missing"])
def test_a_link_under_the_name_of_one_of_our_files_is_not_followed(tmp_path, victim, target):
    (tmp_path / "trace").mkdir()
    names = "$(hostname)-$$.gputap .$(hostname)-$$-2.gputap.next"
    script = f'for name in {names}; do ln -s {victim / target} trace/$name; done; exec "$0" "sleep .2"'
    play(tmp_path, ["sh", "-c", script, program("steady")], env={"GPUTAP_KEEP": "1s"})
    (link,) = (path for path in (tmp_path / "trace").iterdir() if path.is_symlink())
    assert not link.name.startswith("."), "the hidden file of --keep has taken the other's place"
    link.unlink()
    assert process(tmp_path)["file"].endswith("-2.gputap")


@pytest.mark.parametrize("inside", ["", "/deeper"])
def test_a_link_in_the_place_of_a_folder_is_not_followed(tmp_path, victim, inside):
    plant(tmp_path / "planted", victim)
    for variable in ("GPUTAP_OUTPUT", "GPUTAP_RING_DIR"):
        done = play(tmp_path, [program("fork_handlers")], env={variable: f"planted{inside}"})
        assert done.stdout == "launched 5\n" and "another user's link" in done.stderr
    folder = f"{tmp_path}/planted{inside}"
    for command, status in [
        (["run", "--simulate", "-o", folder, "--", program("steady")], 42),
        (["snapshot", tmp_path / "trace", "-o", folder], 1),
        (["export", "--format", "chrome", "-o", f"{folder}/out.json", tmp_path / "trace"], 1),
        (["metrics", "-o", f"{folder}/gputap.prom", tmp_path / "trace"], 1),
        (["install", "--prefix", folder], 1),
    ]:
        assert "another user's link" in run([GPUTAP, *command], expect=status).stderr


@pytest.mark.parametrize("target", ["file", "pipe", "missing"])
def test_a_link_in_the_place_of_an_export_is_not_followed(tmp_path, victim, target):
    play(tmp_path, [program("chdir")])
    plant(tmp_path / "out.json", victim / target)
    done = run([GPUTAP, "export", "--format", "chrome", "-o", tmp_path / "out.json", tmp_path / "trace"], expect=1)
    assert "another user's link" in done.stderr


JOB = """
"$0" run --simulate --keep 1s --hang-after 1s --ring-dir rings -o trace -- "$1" hangs > pid &
until ls trace/*/*.gputap; do sleep .1; done
"$0" pause trace && "$0" resume trace && "$0" snapshot trace -o snapshot && "$0" metrics trace -o gputap.prom || exit
"$0" export --format chrome -o export.json trace || exit
kill -9 $(cat pid); wait
"""


def test_no_file_is_opened_for_writing_in_a_way_that_follows_links(workload, tmp_path):
    """strace watches a job's whole life: it is steered, copied, found to hang, killed, and its ring is folded in."""
    watch = ["strace", "-f", "--seccomp-bpf", "-y", "-e", "trace=open,openat,creat", "-o", tmp_path / "calls"]
    if not shutil.which("strace") or run([*watch, "true"], expect=None).returncode != 0:
        pytest.skip("skipped: strace is missing, or not permitted")
    run(["env", "-C", tmp_path, *watch, "sh", "-c", JOB, GPUTAP, workload("endings")], {"TMPDIR": tmp_path})
    calls = (tmp_path / "calls").read_text().splitlines()
    writes = [
        call
        for call in calls
        if re.search("O_WRONLY|O_RDWR|creat\\(", call) and not re.search('"(pid|/dev/null)"', call)
    ]
    assert [call for call in writes if not re.search("O_EXCL|O_NOFOLLOW|O_TMPFILE", call)] == []
    assert [call for call in writes if re.search("O_CREAT|O_TMPFILE", call) and not re.search(", 0[67]00", call)] == []
    for kind in (".gputap", ".ring", ".run", "/.gputap-", "snapshot/"):
        assert any(kind in call for call in writes), f"no {kind} was written"


def test_a_request_is_never_left_through_a_link(tmp_path, victim):
    script = f"""ln -s {victim}/file trace/.gputap-$(ls rings | sed 's/.*-//; s/.ring//').request &&
        LD_PRELOAD= {GPUTAP} resume trace && ! ls trace/.*.request 2> /dev/null"""
    assert play(tmp_path, [program("steady"), f"test -e once || (touch once; {script})"]).stdout.endswith(
        "launched 60000\n"
    )


def test_the_users_own_links_to_folders_are_followed(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "step").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "trace").symlink_to("step")
    tmp_path.chmod(0o1777)
    assert_unharmed(tmp_path, play(tmp_path, [program("chdir")]), 200)
    assert len(list((tmp_path / "elsewhere").iterdir())) == 1
