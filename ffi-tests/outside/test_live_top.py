"""`gputap top` and `gputap metrics`, on a running job. Prometheus's promtool judges the metrics."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from cli_support import GPUTAP, gputap, only_line
from steering import job, started, top, until
from support import BUILD, ROOT, WORKLOADS, installed, simulated
from tracing import preloaded


def samples(text):
    """Each sample's name, labels and value, once promtool has accepted the text."""
    check = [installed("prometheus") / "usr/bin/promtool", "check", "metrics"]
    done = subprocess.run(check, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    found = []
    for name, labels, value in re.findall(r"^gputap_(\w+)\{(.*)\} (\S+)$", text, re.MULTILINE):
        labels = {key: json.loads(quoted) for key, quoted in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)}
        found.append((name, labels, float(value)))
    assert len({(name, str(labels)) for name, labels, _ in found}) == len(found) == text.count("\ngputap_")
    return found


def metric(text, wanted, **having):
    return [value for name, labels, value in samples(text) if name == wanted and having.items() <= labels.items()]


def metrics(folder):
    return gputap("metrics", folder / "trace").stdout


@pytest.mark.parametrize(("timing", "env", "estimated"), [("cupti", {}, False), ("auto", {"GPUTAP_KEEP": "1s"}, True)])
def test_rates_and_the_busy_share_of_a_working_process(workload, tmp_path, timing, env, estimated):
    # A step is 40 ms of kernels and a rest of 2 ms.
    with job(workload("steered"), tmp_path, timing, env | {"GPUTAP_SIM_KERNEL_NS": "4000000"}, device=1) as steered:
        steered.do("run")

        def working():
            [process] = top(tmp_path)
            busy = (process["devices"] or [{}])[0].get("busy")
            return busy and busy["share"] > 0.3 and busy["estimated"] == estimated and process

        process = until(working)
        steered.end()
    [device], seconds = process["devices"], process["interval_ns"] / 1e9
    assert (process["state"], process["simulated"], process["dropped"]) == ("running", True, 0)
    assert (device["index"], device["allocated_bytes"], device["reserved_bytes"]) == (1, 1 << 20, 1 << 20)
    steps, rates = device["launches_per_s"] * seconds / 10, device["memcpy_bytes_per_s"]
    assert 0 < steps <= seconds / 0.04 + 2
    assert [rates["h2d"] * seconds / 3000, rates["d2h"] * seconds / 1000] == pytest.approx([steps, steps], abs=1.01)
    assert rates["d2d"] == 0
    assert device["busy"]["share"] == pytest.approx(steps * 0.04 / seconds, abs=0.5)


def test_each_rank_shows_its_state_and_the_call_that_blocks_it(workload, tmp_path):
    def rank(number):
        return job(workload("steered"), tmp_path, env={"RANK": str(number)})

    with rank(3) as finished, rank(2) as dead, rank(1) as frozen, rank(0) as blocked:
        blocked.do("step", "step", "alloc", "block")
        frozen.do("block")
        until(lambda: sum(bool(process["open_calls"]) for process in top(tmp_path)) == 2)
        os.kill(frozen.pid, signal.SIGSTOP)
        os.waitpid(frozen.pid, os.WUNTRACED)
        dead.child.kill()
        dead.child.wait()
        finished.end()
        processes, table, text = top(tmp_path), gputap("top", tmp_path / "trace").stdout, metrics(tmp_path)
        here = {process["pid"] for process in json.loads(gputap("top", "--json").stdout)["processes"]}
        sockets = [
            link
            for thread in os.listdir(f"/proc/{blocked.pid}/task")
            for link in os.scandir(f"/proc/{blocked.pid}/task/{thread}/fd")
            if os.path.realpath(link).rpartition("/")[2].startswith("socket:")
        ]

    states = ["running", "frozen", "dead", "finished"]
    assert [(process["rank"], process["state"]) for process in processes] == list(enumerate(states))
    calls = [[call["name"] for call in process["open_calls"]] for process in processes]
    assert calls == [["cuStreamSynchronize"]] * 2 + [[]] * 2
    assert [process["devices"][0]["reserved_bytes"] for process in processes] == [5 << 20, 1 << 20, None, None]
    assert here & {it.pid for it in (blocked, frozen, dead, finished)} == {blocked.pid, frozen.pid}
    assert sockets == []

    assert table.startswith("4 processes (simulated): 1 running, 1 frozen, 1 dead, 1 finished\n")
    assert re.search(
        rf"^ +0 +{blocked.pid} +running +0 +0 .* 5(\.0+)? MiB .*s cuStreamSynchronize$", table, re.MULTILINE
    )

    for number, state in enumerate(states):
        assert sum(metric(text, "process_state", rank=str(number))) == 1
        assert metric(text, "process_state", rank=str(number), state=state, simulated="true") == [1]
    assert metric(text, "calls_total", rank="0", device="0", **{"class": "launch"}) == [21]
    assert metric(text, "memcpy_bytes_total", rank="0", direction="h2d") == [6000]
    assert sorted(metric(text, "memory_reserved_bytes")) == [1 << 20, 5 << 20]
    assert [value > 0 for value in metric(text, "blocked_call_seconds", call="cuStreamSynchronize")] == [True] * 2


def test_hostile_names_stay_text(workload, tmp_path):
    program = workload(
        "hostile_names", f"-I{ROOT}/include", f"-L{BUILD}", "-lgputap", f"-Wl,-rpath,{BUILD}", "-rdynamic"
    )
    names = [
        b'a"} 1\ngputap_forged{x="',
        b"ends with \\",
        b"\x1b[2J\r\xff\xc3",
        "核\u202e".encode(),
        b"x" * 50_000,
        b" ",
    ]
    (tmp_path / "trace").mkdir()
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(started([program, os.fsdecode(name)], preloaded(tmp_path) | simulated()))
        until(lambda: metrics(tmp_path).count("\ngputap_blocked_call_seconds{") == len(names))
        text, table, processes = metrics(tmp_path), gputap("top", tmp_path / "trace").stdout, top(tmp_path)

    blocked = [labels for name, labels, _ in samples(text) if name == "blocked_call_seconds"]
    assert "forged" not in {name for name, _, _ in samples(text)}
    for label in ("call", "host"):
        assert {'a"} 1\\ngputap_forged{x="', "ends with \\"} <= {labels[label] for labels in blocked}
    assert max(len(labels["call"]) for labels in blocked) == 256
    assert len(table.split("\n")) == 3 + len(names)
    assert not set(table + text) & set("\x1b\r\u202e")
    assert names[0].decode() in [process["open_calls"][0]["name"] for process in processes]


def test_node_exporter_serves_the_file(workload, tmp_path):
    with job(workload("steered"), tmp_path) as steered:
        steered.do("step")
        steered.end()
    gputap("metrics", "-o", tmp_path / "gputap.prom", tmp_path / "trace")
    exporter = [installed("prometheus") / "usr/bin/prometheus-node-exporter", "--web.listen-address=127.0.0.1:0"]
    exporter += ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    with started(exporter) as server:
        [port] = next(found for line in server.stderr if (found := re.findall(r"address=127\.0\.0\.1:(\d+)", line)))
        with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request("GET", "/metrics")
            served = connection.getresponse().read().decode()
    assert "\nnode_textfile_scrape_error 0\n" in served
    assert served.count("\ngputap_") == len(samples((tmp_path / "gputap.prom").read_text()))
    assert re.search(r'^gputap_calls_total\{class="launch",device="0",.*\} 10$', served, re.MULTILINE)


def test_the_metrics_file_is_always_whole_can_be_read_by_others_and_goes_with_its_writer(workload, tmp_path):
    file = tmp_path / "collector/gputap.prom"
    file.parent.mkdir()
    write = ["sh", "-c", 'umask 077; exec "$@"', "sh", GPUTAP, "metrics", "-o", file, "--every", "100ms"]
    # It starts before the job has made its folder.
    with started([*write, tmp_path / "trace"]) as writer:
        until(file.exists)
        with job(workload("steered"), tmp_path) as steered:
            steered.do("run")
            until(lambda: "calls_total" in file.read_text())
            seen = set()
            until(lambda: seen.add(file.read_text()) or len(seen) >= 2)
            with file.open() as old:
                until(lambda: not os.path.samestat(file.stat(), os.fstat(old.fileno())))
                seen.add(old.read())
            assert all(metric(text, "process_state", state="running") == [1] for text in seen)
            assert file.stat().st_mode & 0o777 == 0o644
        writer.terminate()
        assert writer.wait() == -signal.SIGTERM
    assert list(file.parent.iterdir()) == []


def test_the_metrics_file_never_replaces_a_link_or_writes_through_it(tmp_path):
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "gputap.prom").symlink_to("precious")
    said = only_line(gputap("metrics", "-o", tmp_path / "gputap.prom", tmp_path, expect=1).stderr)
    assert "not a regular file" in said
    assert (tmp_path / "gputap.prom").read_text() == "kept"


def test_on_a_terminal_it_redraws_within_the_window(workload, tmp_path):
    main, side = pty.openpty()
    fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("4H", 10, 60, 0, 0))
    with job(workload("steered"), tmp_path) as steered:
        steered.do("block")
        command, screen = [GPUTAP, "top", "--every", "100ms", tmp_path / "trace"], b""
        with subprocess.Popen(command, stdout=side, env={"TERM": "xterm"}) as shown:
            os.close(side)
            while screen.count(b"cuStreamSynchronize") < 2 or not screen.endswith(b"\x1b[?7h"):
                screen += os.read(main, 4096)
            shown.terminate()
    os.close(main)
    assert b"\x1b[3A" in screen
    assert max(map(len, re.sub(r"\x1b\[[?\d]*[A-Za-z]", "", screen.decode()).splitlines())) <= 60


def test_what_is_no_trace_is_named(workload, tmp_path):
    assert "holds no gputap trace" in only_line(gputap("top", tmp_path, expect=1).stderr)
    assert "missing" in only_line(gputap("metrics", tmp_path / "missing", expect=1).stderr)
    with job(workload("steered"), tmp_path) as steered:
        steered.end()
    os.mkfifo(tmp_path / "trace/pipe.gputap")
    (tmp_path / "trace/empty.gputap").touch()
    (tmp_path / "trace/text.gputap").write_text("text" * 100)
    seen = json.loads(gputap("top", "--json", tmp_path / "trace").stdout)
    assert [process["state"] for process in seen["processes"]] == ["finished"]
    assert [re.findall(r"(\w+)\.gputap", warning) for warning in seen["warnings"]] == [["empty"], ["text"]]


@pytest.mark.parametrize(("keep", "files"), [("", 3), ("60s", 2)])
def test_workers_that_have_ended_are_no_trouble_and_under_keep_ranges_alone_leave_no_file(tmp_path, keep, files):
    env = os.environ | simulated() | preloaded(tmp_path) | {"RANK": "0", "GPUTAP_KEEP": keep, "GPUTAP_RUN_ID": "one"}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, WORKLOADS / "forked_workers.py"], env=env, stdin=pipe, stdout=pipe) as rank:
        pid = int(rank.stdout.readline())
        assert len(list((tmp_path / "trace").glob("*.gputap"))) == files
        shown = json.loads(gputap("top", "--json", tmp_path / "trace").stdout)["processes"]
        assert [(process["pid"], process["state"]) for process in shown] == [(pid, "running")]
