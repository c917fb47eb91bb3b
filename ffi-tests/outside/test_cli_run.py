"""`gputap run`: the command behaves as it does alone, and its trace lands where the user is told."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import support
from cli_support import GPUTAP, Command, gputap, only_line, only_process, report

Workload = Callable[..., Path]

# Prints each interrupt as it arrives, and ends on SIGUSR1.
COUNTER = """
import os, signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
while (got := signal.sigwait(watched)) != signal.SIGUSR1:
    print(got.name, flush=True)
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def environment(*flags: str | Path, env: support.Env | None = None) -> dict[str, str]:
    listing = gputap("run", *flags, "--", "env", "-0", env=env).stdout
    return dict(item.split("=", 1) for item in listing.split("\0") if item)


@pytest.mark.parametrize("status", [0, 3, 255])
def test_exits_with_the_commands_status_and_leaves_nothing_without_cuda(status: int, tmp_path: Path) -> None:
    done = gputap("run", "--", "sh", "-c", f"echo out; exit {status}", expect=status)
    assert done.stdout == "out\n"
    assert "no process use CUDA" in only_line(done.stderr)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGINT, signal.SIGPIPE, signal.SIGRTMIN + 2])
def test_dies_of_the_commands_signal(number: int) -> None:
    done = gputap("run", "--", "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$", expect=None)
    assert done.returncode == -number


def test_a_command_that_cannot_start_gets_a_shells_status(tmp_path: Path) -> None:
    assert "no-such-program: command not found" in only_line(gputap("run", "no-such-program", expect=127).stderr)
    script = tmp_path / "script"
    script.write_text("exit 7\n")
    assert "Permission denied" in only_line(gputap("run", "--", script, expect=126).stderr)
    script.chmod(0o755)
    gputap("run", "--", script, expect=7)


def test_the_commands_own_flags_and_input_reach_it() -> None:
    command: Command = [GPUTAP, "run", "sh", "-c", 'cat; echo "$@"', "sh", "-o", "--simulate", "--", "a b"]
    assert (
        subprocess.run(command, input=b"in\n", capture_output=True, check=True).stdout == b"in\n-o --simulate -- a b\n"
    )


def test_ignored_signals_stay_ignored_and_none_is_blocked() -> None:
    def masks(*wrapper: str | Path) -> list[int]:
        script = 'trap "" HUP; exec "$@" grep -E "^Sig(Blk|Ign)" /proc/self/status'
        lines = support.run(["sh", "-c", script, "sh", *wrapper]).stdout.splitlines()
        return [int(line.split()[1], 16) & 0x7FFFFFFF for line in lines]

    assert masks(GPUTAP, "run", "--") == masks() == [0, 1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(number: signal.Signals, send: Callable[[int, int], None]) -> None:
    command: Command = [GPUTAP, "run", "--", sys.executable, "-c", COUNTER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert run.stdout and run.stdout.readline() == "ready\n"
        send(run.pid, number)
        assert run.stdout.readline() == f"{number.name}\n"
        # A second copy would be forwarded before this one is.
        run.send_signal(signal.SIGUSR1)
        assert (run.stdout.read(), run.wait()) == ("", 0)


def test_ctrl_c_at_a_terminal_reaches_the_command_once() -> None:
    ours, theirs = pty.openpty()
    command: Command = ["setsid", "--ctty", GPUTAP, "run", "--", sys.executable, "-c", COUNTER]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout and run.stdout.readline() == "ready\n"
        os.write(ours, b"\x03")
        assert run.stdout.readline() == "SIGINT\n"
        run.send_signal(signal.SIGUSR1)
        assert (run.stdout.read(), run.wait()) == ("", 0)
    os.close(ours)
    os.close(theirs)


def test_flags_and_their_twins_give_the_same_environment(tmp_path: Path) -> None:
    (tmp_path / "empty.c").write_text("int nothing;\n")
    plugins = [support.compile_c(tmp_path / "empty.c", tmp_path / name, "-shared", cuda=None) for name in "ab"]
    users = {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/opt/lib"}
    flags = "-o out --simulate --device-timing off --plugin a --plugin b --ring-dir rings"
    twins = {"OUTPUT": "out", "SIMULATE": "1", "DEVICE_TIMING": "off", "PLUGINS": "a:b", "RING_DIR": "rings"}
    by_flag = environment(*flags.split(), env=users)
    by_twin = environment(env=users | {f"GPUTAP_{name}": value for name, value in twins.items()})
    assert by_flag.pop("GPUTAP_RUN_ID") != by_twin.pop("GPUTAP_RUN_ID")
    assert by_flag | {"GPUTAP_SIMULATE": "1"} == by_twin

    libraries = Path(by_flag["NVTX_INJECTION64_PATH"]).parent
    assert by_flag["LD_PRELOAD"] == f"{libraries}/libgputap_preload.so:libm.so.6"
    assert by_flag["LD_LIBRARY_PATH"] == f"{libraries}/sim:/opt/lib"
    assert by_flag["GPUTAP_PLUGINS"] == ":".join(map(str, plugins))
    assert (by_flag["GPUTAP_OUTPUT"], by_flag["GPUTAP_RING_DIR"]) == (f"{tmp_path}/out", f"{tmp_path}/rings")


def test_empty_twins_are_unset_and_the_users_nvtx_tool_stays() -> None:
    empty = dict.fromkeys(re.findall(r"\[env: (\w+)=", gputap("run", "--help").stdout), "")
    assert {"GPUTAP_OUTPUT", "GPUTAP_STACK_DEPTH"} <= empty.keys()
    seen = environment(env=empty | {"NVTX_INJECTION64_PATH": "/theirs.so", "LD_LIBRARY_PATH": "/opt/lib"})
    assert (seen["NVTX_INJECTION64_PATH"], seen["LD_LIBRARY_PATH"]) == ("/theirs.so", "/opt/lib")
    assert seen["GPUTAP_OUTPUT"].endswith("/gputap-trace")


def test_bad_options_stop_before_the_command_starts() -> None:
    done = gputap("run", "--plugin", "missing.so", "echo", "ran", expect=125)
    assert (done.stdout, "missing.so: No such file" in only_line(done.stderr)) == ("", True)
    assert "possible values" in gputap("run", "--device-timing", "fast", "true", expect=2).stderr
    assert "0 to 1024" in gputap("run", "--stack-depth", "1025", "true", expect=2).stderr


def test_default_folders_are_numbered_and_a_reused_one_is_reported_run_by_run(workload: Workload) -> None:
    for folder in ("gputap-trace", "gputap-trace-2"):
        said = only_line(gputap("run", "--simulate", "--", workload("endings"), "finish").stderr)
        assert said.endswith(f"traced 1 process into {folder}; read it with: gputap report {folder}")
    [first] = Path("gputap-trace").iterdir()
    before = first.read_bytes()
    again = gputap("run", "--simulate", "-o", "gputap-trace", "--", workload("endings"), "two_processes")
    assert "2 processes into gputap-trace, beside other runs" in only_line(again.stderr)
    assert first.read_bytes() == before

    both = report(Path("gputap-trace"))
    runs = [process["run_id"] for process in both["processes"]]
    assert runs[0] != runs[1] == runs[2] and "2 runs" in both["warnings"][0]
    assert "Run 2 of 2" in gputap("report", "gputap-trace").stdout


def test_a_killed_programs_ring_is_folded_into_its_trace(workload: Workload, tmp_path: Path) -> None:
    gputap("run", "--simulate", "-o", "out", "--ring-dir", "rings", "--", workload("endings"), "killed", expect=-9)
    assert not list((tmp_path / "rings").iterdir())
    process = only_process(tmp_path / "out")
    assert (process["ending"], process["calls"]["launch"], process["dropped"]) == ("abrupt", 3, 0)


@pytest.mark.parametrize("folder", ["file", "file/inside", "/proc/nowhere"])
def test_an_unusable_folder_costs_one_line_and_the_program_runs(folder: str, workload: Workload) -> None:
    Path("file").write_text("precious")
    done = gputap("run", "--simulate", "-o", folder, "--", workload("endings"), "finish")
    assert f"cannot write a trace to {folder}" in only_line(done.stderr)
    assert Path("file").read_text() == "precious"


def libraries_with(**places: Path) -> Path:
    return Path(environment(env=places)["LD_PRELOAD"]).parent


def test_the_libraries_are_unpacked_once_privately_and_mended(tmp_path: Path) -> None:
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(lambda _: libraries_with(XDG_CACHE_HOME=tmp_path / "cache"), range(4)))
    assert list((tmp_path / "cache/gputap").iterdir()) == [folder]
    assert folder.stat().st_mode & 0o077 == 0
    core = (folder / "libgputap.so").read_bytes()
    (folder / "libgputap.so").unlink()
    (folder / "sim/libcuda.so.1").write_text("")
    assert libraries_with(XDG_CACHE_HOME=tmp_path / "cache") == folder
    assert (folder / "libgputap.so").read_bytes() == core and (folder / "sim/libcuda.so").stat().st_size > 0


@pytest.mark.parametrize("cache", ["with space", "with:colon", "file/inside", "link", "open"])
def test_an_unfit_cache_gives_way_to_the_next_place(cache: str, tmp_path: Path) -> None:
    Path("file").write_text("")
    for name in ("link", "elsewhere", "open/gputap"):
        Path(name).mkdir(parents=True)
    Path("link/gputap").symlink_to(tmp_path / "elsewhere")
    Path("open/gputap").chmod(0o777)
    folder = libraries_with(XDG_CACHE_HOME=tmp_path / cache, HOME=tmp_path / "file", TMPDIR=tmp_path)
    assert folder.parent == tmp_path / f"gputap-{os.geteuid()}"
    assert not list(Path("elsewhere").iterdir()) and not list(Path("open/gputap").iterdir())


def test_the_demo_needs_no_tools_and_agrees_with_the_simulators_log(log: Path, tmp_path: Path) -> None:
    text = gputap("demo", env={"PATH": ""}).stdout
    assert "simulated" in text and "nn::layer_norm<256>(float*, float const*, int)" in text
    assert not list(tmp_path.iterdir())
    gputap("demo", "-o", "kept", env={"GPUTAP_SIM_LOG": log})
    [process] = json.loads(gputap("report", "--json", "kept").stdout)["processes"]
    calls = support.read_log(log)
    assert process["calls"] == support.count_calls(calls) and process["calls"]["launch"] > 100
    assert process["memcpy_bytes"] == support.copied_bytes(support.operations(calls))
