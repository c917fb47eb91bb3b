"""`--keep`: only the latest window is kept, and what a reader needs of the time before it."""

import contextlib
import json
import runpy
import signal

import pytest
import support
from cli_support import gputap, only_line, only_process
from long_jobs import PATIENCE, REST, assert_launches_are_whole, holders, running
from tracing import SHIM, gputap_run, preloaded, timeline
from viewing import in_xprof

MIB = 1 << 20


@pytest.fixture(scope="module")
def trimmed(workload, tmp_path_factory):
    """A job with device times that has ended, long after its first second was trimmed."""
    env = {"GPUTAP_KEEP": "1s", "GPUTAP_DEVICE_TIMING": "cupti", "GPUTAP_SIM_KERNEL_NS": "20000"}
    with running(workload("long_job"), tmp_path_factory.mktemp("trimmed"), pause_us=10_000, **env) as job:
        job.wait_for_launches()
        job.wait_for_trims(2)
        job.stop()
    return job


@pytest.fixture(scope="module")
def odd_storage(workload):
    return f"{workload('odd_storage', '-shared', '-fPIC')}:{SHIM}"


def test_the_report_is_of_the_window_and_has_the_whole_runs_totals(trimmed):
    report = assert_launches_are_whole(trimmed.trace, trimmed.launched(), trimmed.launched())
    window, launched = report["window"], sum(trimmed.launched())
    assert window["start_ns"] >= 1e9 and window["duration_ns"] >= report["duration_ns"] >= 0.9e9
    assert 0 < report["calls"]["launch"] < launched and [row["name"] for row in report["kernels"]] == ["idle"]

    run, steps = window["whole_run"], launched // 100
    calls = {"launch": launched + 1, "wait": steps, "alloc": steps + 3, "free": steps + 2}
    assert {name: count for name, count in run["calls"].items() if count} == calls
    assert {row["name"]: (row["count"], row["timed"]) for row in run["kernels"]} == {
        "idle": (launched, launched),
        "gemm(float*, int)": (1, 1),
    }
    assert run["kernels"][0]["total_ns"] == pytest.approx(launched * 20_000, rel=0.01)
    assert run["devices"] == [{"index": 0, "peak_reserved_bytes": 576 * MIB}]
    assert 80 * MIB < report["devices"][0]["peak_reserved_bytes"] < 81 * MIB

    text = gputap("report", trimmed.trace).stdout
    assert "Window         the last " in text and f"{launched + 1:,} launches" in text and "gemm" in text
    assert len(list(trimmed.trace.iterdir())) == 1 and not list(trimmed.rings.iterdir())


def test_ranges_that_were_open_at_the_edge_begin_there(trimmed):
    report = only_process(trimmed.trace)
    ranges = {row["name"]: row for row in report["ranges"]}
    assert {name: ranges[name]["count"] for name in ranges if name != "step"} == {"the job": 1, "training": 2}
    assert 0.9e9 <= ranges["the job"]["host_ns"] <= report["window"]["duration_ns"]
    assert abs(ranges["step"]["count"] - report["calls"]["launch"] / 100) <= 2


def test_work_whose_launch_was_trimmed_is_counted_once_and_keeps_the_device_busy(workload, tmp_path):
    """The device is always busy, and a whole step behind the host."""
    env = {"GPUTAP_KEEP": "1s", "GPUTAP_DEVICE_TIMING": "cupti", "GPUTAP_SIM_KERNEL_NS": "3000000"}
    with running(workload("long_job"), tmp_path, threads=1, **env) as job:
        job.wait_for_trims(2)
        job.stop()
    report, (launched,) = only_process(job.trace), job.launched()
    (device,), (kernel,) = report["devices"], report["kernels"]
    work = [event for event in timeline(tmp_path) if event.get("cat") == "kernel"]
    assert report["calls"]["launch"] <= kernel["count"] == kernel["timed"] == device["kernels"] == len(work) < launched
    assert (len(work) - 1) * 3e6 * 0.999 <= device["busy_ns"] <= device["span_ns"] <= report["window"]["duration_ns"]
    assert sum(device["idle"].values()) == device["idle_ns"]


def test_memory_names_what_was_allocated_in_the_first_second_and_sees_it_freed(trimmed):
    peak = holders(trimmed.trace, "peak")
    assert peak.pop(("step", "step")) in (4096, 8192)
    assert peak == {("load_weights", "start-up"): 64 * MIB, ("make_cache", None): 16 * MIB}
    assert holders(trimmed.trace, "end") == holders(trimmed.trace, "end", "--device", "0")
    assert holders(trimmed.trace, "end") == {("load_weights", "start-up"): 64 * MIB}
    (later,) = json.loads(gputap("memory", "--json", trimmed.trace, "--from", "500ms").stdout)["processes"]
    assert (later["pools"][0]["end"]["holders"], later["pools"][0]["end"]["unexplained_bytes"]) == ([], 64 * MIB)
    assert later["window"] == only_process(trimmed.trace)["window"]
    text = gputap("memory", trimmed.trace).stdout
    assert "This is the last " in text and "load_weights held the most" in text and "higher peak, of 576 MiB" in text


@pytest.mark.parametrize("kind", ["chrome", "perfetto", "xspace", "pprof", "html"])
def test_each_export_says_which_window_it_covers(trimmed, tmp_path, kind):
    said = gputap("export", "--format", kind, "-o", tmp_path / "export", trimmed.trace).stderr
    extent = "the last " + said.split("only the last ")[1].split(" is covered")[0]
    assert extent.encode() in (tmp_path / "export").read_bytes()


def test_the_table_has_what_was_live_before_the_window_and_says_that_it_is_one(trimmed, tmp_path):
    gputap("export", "--format", "parquet", "-o", tmp_path / "events.parquet", trimmed.trace)
    earlier, [totals], [warning] = support.in_duckdb(
        tmp_path,
        """select bytes from 'events.parquet' where kind = 'memory' and bytes > 8192 and reserved_bytes is null
        and start_ns < (select start_ns from 'events.parquet' where kind = 'process') order by start_ns""",
        "select sum(bytes) as live, max(reserved_bytes) as peak from 'events.parquet' where kind = 'memory'",
        "select name from 'events.parquet' where kind = 'warning'",
    )
    assert [row["bytes"] for row in earlier] == [64 * MIB, 16 * MIB]
    assert totals == {"live": 64 * MIB, "peak": only_process(trimmed.trace)["devices"][0]["peak_reserved_bytes"]}
    assert "--keep trimmed the rest" in warning["name"]


def test_xprof_has_what_was_live_before_the_window_at_the_peak(trimmed, tmp_path):
    gputap("export", "--format", "xspace", "-o", tmp_path / "host.xplane.pb", trimmed.trace)
    [view] = in_xprof(tmp_path / "host.xplane.pb")
    assert view.peak("GPU_0") == only_process(trimmed.trace)["devices"][0]["peak_reserved_bytes"]
    memory = view.memory["GPU_0"]
    snapshots, live = memory["memoryProfileSnapshots"], [int(it["snapshotIndex"]) for it in memory["activeAllocations"]]
    sizes = {int(snapshots[index]["activityMetadata"]["allocationBytes"]) for index in live if index >= 0}
    assert {64 * MIB, 16 * MIB} <= sizes


def test_diff_says_that_it_compares_windows(trimmed):
    assert "since --keep trimmed the rest" in gputap("diff", trimmed.trace, trimmed.trace).stdout


def test_a_kill_at_any_moment_of_a_trim_loses_nothing(workload, tmp_path, odd_storage):
    """From the rename, through each block of the next file's head, to the events and the heartbeat after it."""
    with contextlib.ExitStack() as stack:
        env = {"GPUTAP_KEEP": "1s", "LD_PRELOAD": odd_storage}
        jobs = [
            stack.enter_context(running(workload("long_job"), tmp_path / str(at), 2, 100_000, DIE_AT=str(at), **env))
            for at in range(1, 24)
        ]
        assert {job.process.wait(PATIENCE) for job in jobs} == {-signal.SIGKILL}
    for job in jobs:
        report = only_process(job.trace)
        run = report["window"]["whole_run"] if report["window"] else report
        assert (report["ending"], report["warnings"], run["dropped"]) == ("abrupt", [], 0)
        assert 0 <= run["calls"]["launch"] - 1 - sum(job.launched()) <= 2 and report["duration_ns"] >= 0.8e9
        assert holders(job.trace, "end")["load_weights", "start-up"] == 64 * MIB
    for job in jobs[1::7]:
        assert_launches_are_whole(job.trace, job.launched(), job.launched())


def test_a_trim_that_fails_is_tried_again_and_loses_nothing(workload, tmp_path, odd_storage):
    env = {"GPUTAP_KEEP": "1s", "LD_PRELOAD": odd_storage, "REFUSE_RENAMES": "1"}
    with running(workload("long_job"), tmp_path, pause_us=10_000, **env) as job:
        job.wait_for_trims()
        job.stop()
    report = only_process(job.trace)
    assert report["window"]["whole_run"]["calls"]["launch"] == sum(job.launched()) + 1
    assert ["could not always be trimmed" in warning for warning in report["warnings"]] == [True]


def test_a_quiet_process_keeps_its_events_and_its_heartbeats_reach_other_hosts(workload, tmp_path, odd_storage):
    """Both jobs rest for longer than their window. One is killed in the middle of cutting its heartbeats back."""
    program, log = workload("long_job"), tmp_path / "writeback"
    env = {"GPUTAP_KEEP": "2s", "LD_PRELOAD": odd_storage}
    with (
        running(program, tmp_path / "quiet", 1, 10_000, WRITEBACK_LOG=log, **env) as quiet,
        running(program, tmp_path / "killed", 1, 10_000, DIE_AT_TRUNCATE="1", **env) as killed,
    ):
        for job in (quiet, killed):
            job.wait_for_launches(100)
            job.order(REST)

        def has_shrunk():
            lengths = [int(line) for line in log.read_text().splitlines()] if log.exists() else []
            return len(lengths) > 8 and lengths[-1] < max(lengths[-4:])

        quiet.wait_for(has_shrunk, "the heartbeats are cut back")
        assert killed.process.wait(PATIENCE) == -signal.SIGKILL
    for job in (quiet, killed):
        assert assert_launches_are_whole(job.trace, job.launched(), job.launched())["ending"] == "abrupt"


def test_memory_and_disk_stay_flat_over_millions_of_launches(monkeypatch):
    """The short form of benches/keep.py."""
    launches = 3_000_000
    monkeypatch.syspath_prepend(support.ROOT / "benches")
    figures = runpy.run_path(str(support.ROOT / "benches/keep.py"))["measure"](support.BUILD, launches)
    assert launches - figures["dropped"] <= figures["launches_counted"] <= launches
    assert 0 < figures["launches_in_window"] < figures["launches_counted"] / 2
    assert 1e6 < max(figures["disk_first_half_bytes"], figures["disk_second_half_bytes"]) <= 4e6
    assert figures["memory_second_half_bytes"] <= figures["memory_first_half_bytes"] + MIB
    assert figures["first_allocation_named"]


def test_run_takes_the_flag_and_clears_up_after_a_kill(workload, tmp_path):
    board, rings = tmp_path / "board", tmp_path / "rings"
    board.write_bytes(bytes(64))
    script = (
        f'"$0" {board} 1 10000 & until ls -a {tmp_path}/trace | grep -q next; do sleep 0.05; done; kill -9 $!; wait'
    )
    gputap_run(tmp_path, ["sh", "-c", script, workload("long_job")], None, "--keep", "1s", "--ring-dir", str(rings))
    assert not list((tmp_path / "trace").glob(".*.next")) and not list(rings.iterdir())
    assert [change["mode"] for change in only_process(tmp_path / "trace")["device_timing"]] == ["off"]


def test_a_window_that_cannot_be_read_is_refused(workload, tmp_path):
    assert "such as 200MB" in gputap("run", "--keep", "200M", "--", "true", expect=2).stderr
    env = support.simulated(kernel_ns=0) | preloaded(tmp_path) | {"GPUTAP_KEEP": "10"}
    assert "GPUTAP_KEEP cannot be" in only_line(support.run([workload("churn"), "10"], env).stderr)
    assert not (tmp_path / "trace").exists()
