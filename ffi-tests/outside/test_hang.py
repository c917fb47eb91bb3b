"""`gputap hang` and `gputap run --hang-after` on one process."""

import contextlib
import os
import random
import signal

import pytest
from cli_support import gputap, only_line
from hanging import ask, faults, kernels_at, started, text, until, wait_for_files
from support import simulated
from tracing import GPUTAP, preloaded

SCALE = "scale(float*, char, double)"
MARKS = {"GPUTAP_PROGRESS_MARKS": "on"}
ENDLESS = simulated(kernel_ns="1000,scale=forever")


def order(job, letters):
    job.stdin.write(letters.encode())
    job.stdin.flush()


def reaches(trace, outcome, after="500ms"):
    return until(lambda: ask(trace, after), lambda verdict: verdict["verdict"] == outcome)


@pytest.fixture
def start(workload, tmp_path):
    """Starts workloads/standstill.c, and gives the process and its trace."""
    with contextlib.ExitStack() as stack:

        def start(letters, env=MARKS, prefix=None):
            env = ENDLESS | ({} if prefix else preloaded(tmp_path)) | env
            job = stack.enter_context(started([*(prefix or []), workload("standstill")], env, tmp_path / "output"))
            order(job, letters)
            wait_for_files(tmp_path / "trace")
            return job, tmp_path / "trace"

        yield start


@pytest.mark.parametrize(
    ("scenario", "timing", "call"),
    [
        ("stuck_in_a_wait", "off", ["cuStreamSynchronize"]),
        ("stuck_in_a_wait", "cupti", ["cuStreamSynchronize"]),
        ("stuck_in_a_wait", "events", ["cuStreamSynchronize"]),
        ("stuck_on_the_threads_own_stream", "off", ["cuCtxSynchronize"]),
        ("stuck_on_a_destroyed_stream", "off", ["cuCtxSynchronize"]),
        ("stuck_and_polling", "off", []),
    ],
)
def test_an_endless_kernel_is_among_few_candidates(workload, tmp_path, scenario, timing, call):
    env, output = ENDLESS | preloaded(tmp_path, timing) | (MARKS if timing == "off" else {}), tmp_path / "output"
    with started([workload("marks"), scenario], env, output):
        until(output.read_text)
        wait_for_files(tmp_path / "trace")
        verdict = reaches(tmp_path / "trace", "hang")
    [fault], [process] = verdict["faults"], verdict["processes"]
    assert (fault["cause"], fault["culprits"], verdict["simulated"]) == ("kernel", [0], True)
    assert SCALE in verdict["summary"]
    assert [open_call["name"].removesuffix("_v2") for open_call in process["open_calls"]] == call
    # The other stream only waits for this one.
    [reached] = [stream for stream in process["streams"] if stream["reached"]]
    assert SCALE in kernels_at(reached) and len(reached["candidates"]) <= 8 and len(process["streams"]) == 2


def test_a_frozen_or_dead_process_still_names_its_kernel_and_so_does_a_snapshot(start, tmp_path):
    job, trace = start("ks")
    reaches(trace, "hang")
    lines = text(trace, "500ms").splitlines()
    assert lines[0].startswith(f"Hang: kernel {SCALE} does not end on pid {job.pid} on ")
    assert lines[3].startswith(f"  in cuStreamSynchronize on thread {job.pid} for ") and ", since 20" in lines[3]
    for sent, state, cause in [(signal.SIGSTOP, "frozen", "frozen"), (signal.SIGKILL, "dead", "kernel")]:
        os.kill(job.pid, sent)
        until(lambda: ask(trace, "500ms")["processes"][0]["state"], state.__eq__)
        gputap("snapshot", trace, "-o", tmp_path / state)
        for verdict in ask(trace, "500ms"), ask(tmp_path / state, "500ms"):
            assert (verdict["verdict"], faults(verdict)) == ("hang", [(cause, [])])
            assert [kernels_at(stream) for stream in verdict["processes"][0]["streams"]] == [[SCALE]]
    assert ask(tmp_path / "frozen")["processes"][0]["state"] == "frozen"


def test_a_graph_that_never_ends_is_told_by_its_kernels(start):
    _, trace = start("gs")
    verdict = reaches(trace, "hang")
    assert faults(verdict) == [("kernel", [])]
    assert kernels_at(verdict["processes"][0]["streams"][0]) == ["gemm(float*, int)", SCALE]


def test_without_marks_the_call_is_named_and_no_kernel_is_guessed(start):
    _, trace = start("ks", env={})
    verdict = reaches(trace, "hang")
    assert (faults(verdict), verdict["processes"][0]["streams"]) == ([("blocked_call", [])], None)
    said = text(trace, "500ms")
    assert "cuStreamSynchronize does not return" in said and "--progress-marks on" in said and "scale" not in said


def test_an_idle_process_and_one_that_ended_get_no_alarm(start):
    job, trace = start("")
    assert reaches(trace, "idle")["faults"] == []
    job.stdin.close()
    assert job.wait() == 7
    assert ask(trace)["verdict"] == "ended"


def test_no_hang_is_not_said_of_a_job_that_was_not_judged(start):
    _, trace = start("ks", MARKS | {"SLURM_PROCID": "0", "SLURM_JOB_ID": "1"})
    reaches(trace, "hang")
    start("", MARKS | {"SLURM_PROCID": "0", "SLURM_JOB_ID": "2"})
    verdict = reaches(trace, "idle")
    assert verdict["summary"].startswith("No hang in the latest job") and "was not judged" in verdict["summary"]
    assert "a folder of its own" in verdict["warnings"][0]


def test_a_long_wait_for_a_queue_that_moves_is_no_hang(start):
    _, trace = start("q", MARKS | simulated(kernel_ns=50_000_000))

    def waited_ns():
        verdict = ask(trace, "2s")
        assert verdict["verdict"] == "working"
        return max([call["age_ns"] for call in verdict["processes"][0]["open_calls"]], default=0)

    until(waited_ns, lambda age: age > 2.5e9)


def test_a_kernel_that_runs_for_ever_beside_other_work_is_no_hang(start):
    _, trace = start("kw")

    def stood_ns():
        verdict = ask(trace, "2s")
        assert verdict["verdict"] == "working"
        return max([stream["stood_ns"] for stream in verdict["processes"][0]["streams"] or []], default=0)

    until(stood_ns, lambda age: age > 2.5e9)


def test_hang_after_tells_once_keeps_a_snapshot_and_leaves_the_job_alone(start, tmp_path):
    run = [GPUTAP, "run", "--simulate", "--device-timing", "off", "-o", tmp_path / "trace", "--hang-after", "1s", "--"]
    job, trace = start("k", simulated(kernel_ns="1000,scale=1000000000000"), run)
    said = until((tmp_path / "output").read_text, lambda said: "kept a snapshot" in said)
    assert said.startswith(f"gputap: Hang: kernel {SCALE} does not end")
    assert said.endswith(f"gputap hang --after 1s {trace}/hang-snapshot\n")

    # The kernel ends, the job works on, and then it hangs anew.
    order(job, "aw")
    until(lambda: list(trace.glob("judge-*")), lambda leases: not leases)
    order(job, "k")
    until((tmp_path / "output").read_text, lambda said: "hang-snapshot-2" in said)
    job.stdin.close()
    assert job.wait() == 7
    assert (tmp_path / "output").read_text().count("Hang:") == 2
    assert sorted(path.name for path in trace.iterdir() if path.suffix != ".gputap") == [
        "hang-snapshot",
        "hang-snapshot-2",
    ]
    assert (faults(ask(trace / "hang-snapshot")), ask(trace)["verdict"]) == ([("kernel", [])], "ended")
    gputap("report", trace / "hang-snapshot")


def test_a_file_that_is_cut_or_damaged_anywhere_gets_a_verdict_or_a_reason(start, tmp_path):
    job, trace = start("ks")
    reaches(trace, "hang")
    gputap("snapshot", trace, "-o", tmp_path / "snapshot")
    [original] = (tmp_path / "snapshot").iterdir()
    whole, chance = original.read_bytes(), random.Random(1)
    (tmp_path / "flawed").mkdir()
    for index in range(300):
        at = chance.randrange(len(whole))
        flawed = whole[:at] + (b"" if index % 2 else chance.randbytes(3) + whole[at + 3 :])
        (tmp_path / "flawed" / f"{index}.gputap").write_bytes(flawed)
    verdict = ask(tmp_path / "flawed", "500ms")
    assert {fault["cause"] for fault in verdict["faults"]} <= {"kernel", "blocked_call"}
    assert any("more files cannot be read" in warning for warning in verdict["warnings"])


def test_bad_input_is_refused_with_its_cause(tmp_path):
    assert "holds no file of gputap's" in only_line(gputap("hang", tmp_path, expect=1).stderr)
    assert "missing" in only_line(gputap("hang", tmp_path / "missing", expect=1).stderr)
    (tmp_path / "notes.gputap").write_text("no trace, though long enough to be one")
    assert "notes.gputap" in only_line(gputap("hang", tmp_path, expect=1).stderr)
    for time in "0s", "soon":
        assert "30s or 5m" in gputap("hang", "--after", time, tmp_path, expect=2).stderr
        assert "30s or 5m" in gputap("run", "--hang-after", time, "--", "true", expect=2).stderr
    gputap("run", "-o", tmp_path / "trace", "--", "true", env={"GPUTAP_HANG_AFTER": ""})


@pytest.mark.parametrize(
    ("in_the_pause", "afterwards", "cause"), [("k", "s", "unseen"), ("k", "is", "unseen"), ("", "ks", "kernel")]
)
def test_no_kernel_is_blamed_for_one_that_a_pause_hid(start, tmp_path, in_the_pause, afterwards, cause):
    """`idle` is running when the pause begins, and ends in it."""
    job, trace = start("i", MARKS | simulated(kernel_ns="1000,idle=1800000000000,scale=forever"))
    until(lambda: ask(trace), lambda it: any("idle" in kernels_at(one) for one in it["processes"][0]["streams"] or []))
    gputap("pause", "--timeout", "2m", trace)
    order(job, in_the_pause + "ap")
    until((tmp_path / "output").read_text)
    gputap("resume", "--timeout", "2m", trace)
    order(job, "n" + afterwards)
    verdict = until(lambda: ask(trace), lambda it: it["faults"] and it["processes"][0]["open_calls"])
    outcome, words = ("hang", SCALE) if cause == "kernel" else ("cannot_tell", "a pause has hidden")
    assert (verdict["verdict"], [fault["cause"] for fault in verdict["faults"]]) == (outcome, [cause])
    assert words in verdict["summary"] and "idle" not in verdict["summary"]
