"""The report on a job: who waits, who straggles, and the hosts' clocks."""

import random

import pytest
import ranks
import support
import tracing
from cli_support import gputap, real_trace, report

MS = 1_000_000
STEPS = "loop:12 gemm allreduce:256 allgather:16 next sync"


@pytest.fixture
def run(workload, tmp_path, log):
    def run(size, steps, env=lambda _: {}, how="LINKED", timing="cupti"):
        common = support.simulated(log) | {"GPUTAP_DEVICE_TIMING": timing}
        with ranks.start(ranks.program(workload, how), tmp_path, size, steps, lambda it: common | env(it)) as job:
            job.finish()
        whole = report(tmp_path / "trace")
        [judged] = whole["jobs"]
        assert not whole["warnings"] and [row["rank"] for row in judged["ranks"]] == list(range(size))
        return judged, [rank.pid for rank in job.ranks]

    return run


@pytest.fixture
def on_host(workload):
    library = workload("other_host", "-shared", "-fPIC")
    return lambda name, ahead_ns=0: {
        "LD_PRELOAD": f"{tracing.SHIM} {library}",
        "HOST_NAME": name,
        "HOST_AHEAD_NS": ahead_ns,
        "GPUTAP_RUN_ID": f"run on {name}",
    }


def slow_gpu(slow):
    return lambda rank: {"GPUTAP_SIM_KERNEL_NS": f"gemm={(50 if rank == slow else 5) * MS}"}


def stragglers(job):
    return [row["rank"] for row in job["ranks"] if row["straggler"]]


def assert_waits_are_true(job, log, pids):
    for row, pid in zip(job["ranks"], pids, strict=True):
        truth = sum(it["all_came_ns"] - it["came_ns"] for it in ranks.meetings(log, pid))
        assert row["waiting_ns"] == pytest.approx(truth, rel=0.02, abs=3 * MS)


def test_a_slow_gpu_among_sixteen_is_named_and_not_those_that_it_holds_up(run, tmp_path, log):
    slow = random.Random(1).randrange(16)
    steps = "loop:12 gemm use:1 allreduce:8 use:0 allreduce:256 next sync"
    job, pids = run(16, lambda rank: f"init split:{rank // 4}:0 {steps}", slow_gpu(slow))
    assert (stragglers(job), job["sources"], job["times"], job["collectives"]) == ([slow], ["calls"], "device", 12 * 5)
    assert_waits_are_true(job, log, pids)
    text = gputap("report", "--rank", f"{slow},{slow ^ 1},{slow ^ 8}", tmp_path / "trace").stdout
    assert f"The straggler is rank {slow}." in text and "only 3 of the job's 16 ranks" in text


def test_an_even_job_has_no_straggler(run):
    job, _ = run(4, lambda _: f"init {STEPS}", lambda _: {"GPUTAP_SIM_KERNEL_NS": f"gemm={50 * MS}"})
    assert stragglers(job) == [] and job["collectives"] == 24


def test_nccl_that_is_linked_statically_is_compared_by_its_kernels(run, tmp_path, log):
    job, pids = run(4, lambda _: f"init {STEPS}", lambda it: slow_gpu(2)(it) | ranks.torchrun(it, 4), how="UNSEEN")
    assert (stragglers(job), job["sources"]) == ([2], ["kernel_names"])
    assert_waits_are_true(job, log, pids)
    rows = tracing.processes(tmp_path)[0]["collectives"]
    assert [(row["kind"], row["source"], row["count"], row["bytes"]) for row in rows] == [
        (kind, "kernel_names", 12, None) for kind in ("all_reduce", "all_gather")
    ]
    assert "known only by its kernels' names" in gputap("report", tmp_path / "trace").stdout


@pytest.mark.parametrize("timing", ["cupti", "events", "off"])
def test_hosts_with_wrong_clocks_are_aligned_and_the_late_rank_is_named(run, on_host, tmp_path, timing):
    ahead = [0, 3_000 * MS, -250 * MS]

    def steps(rank):
        return f"init loop:6 sleep:{150 if rank == 4 else 0} allreduce:1 sync allreduce:2 sync next"

    job, _ = run(6, steps, lambda rank: on_host(f"node{rank // 2}", ahead[rank // 2]), timing=timing)
    assert (stragglers(job), job["times"]) == ([4], "host" if timing == "off" else "device")
    assert [(clock["host"], clock["ranks"]) for clock in job["clocks"]] == [
        (f"node{n}", [2 * n, 2 * n + 1]) for n in range(3)
    ]
    for clock, wrong_by in zip(job["clocks"], ahead, strict=True):
        # Device times have an error of their own, which grows when the machine is busy.
        assert abs(clock["correction_ns"] + wrong_by) <= clock["uncertainty_ns"] + 5 * MS < 200 * MS
    waits = [event for event in tracing.timeline(tmp_path) if event["name"] == "ncclAllReduce"]
    firsts = [event["ts"] for event in waits if event["args"]["sequence"] == 2]
    assert len(firsts) == 6 and max(firsts) - min(firsts) < 2_000_000


def test_hosts_share_a_folder_although_their_pids_and_even_their_names_collide(workload, on_host, tmp_path):
    def env(rank):
        slurm = {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 8, "SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0}
        return on_host(f"node{rank % 2}") | slurm | {"HOST_PID": 7, "GPUTAP_RUN_ID": rank}

    with ranks.start(ranks.program(workload), tmp_path, 8, lambda it: f"loop:{it + 1} gemm next sync", env) as job:
        job.finish()
    whole = report(tmp_path / "trace")
    found = [(it["rank"], it["host"], it["pid"], it["calls"]["launch"]) for it in whole["processes"]]
    assert found == [(rank, f"node{rank % 2}", 7, rank + 1) for rank in range(8)] and not whole["warnings"]


def test_two_jobs_in_one_folder_are_judged_apart(workload, tmp_path):
    for size in (2, 3):
        with ranks.start(ranks.program(workload), tmp_path, size, lambda _: "init allreduce:1 sync") as job:
            job.finish()
    assert sorted(len(job["ranks"]) for job in report(tmp_path / "trace")["jobs"]) == [2, 3]


def test_real_sends_and_receives_are_counted_but_not_guessed_at():
    whole = report(real_trace("two-ranks"))
    for process in whole["processes"]:
        [kernel] = [kernel for kernel in process["kernels"] if "nccl" in kernel["name"]]
        assert [(row["kind"], row["count"]) for row in process["collectives"]] == [("send_receive", kernel["count"])]
    [job] = whole["jobs"]
    assert job["collectives"] == 0 and [row["waiting_ns"] for row in job["ranks"]] == [None, None]
