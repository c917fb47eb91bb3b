"""`gputap hang` on jobs whose simulated collectives really block. GPUTAP_TEST_SEED chooses other culprits."""

import os
import random
import shutil
import signal

import pytest
import ranks
from cli_support import gputap
from hanging import ask, faults, kernels_at, other_host, until, wait_for_files
from support import simulated
from tracing import GPUTAP

SIZE = 16
ENV = simulated(kernel_ns="1000,idle=forever") | {"GPUTAP_PROGRESS_MARKS": "on"}
# The steps that the culprit takes in place of `allreduce:1024`, and the cause that is to be found.
FAULTS = {
    "endless_kernel": ("idle allreduce:1024", "kernel"),
    "never_enters": ("stall", "never_entered"),
    "other_collective": ("broadcast:1024", "mismatch"),
    "other_size": ("allreduce:1000", "mismatch"),
    "dies": ("die", "died"),
    "freezes": ("freeze", "frozen"),
}


@pytest.fixture
def culprit(request):
    return random.Random(request.node.name + os.environ.get("GPUTAP_TEST_SEED", "")).randrange(SIZE)


@pytest.fixture
def start(workload, tmp_path):
    def start(steps, size=SIZE, env=ENV, launcher=ranks.torchrun, how="LINKED", **more):
        return ranks.start(
            ranks.program(workload, how), tmp_path, size, steps, lambda r: env | launcher(r, size), **more
        )

    return start


def training(culprit, fault):
    """The fault is in a group of four, so twelve ranks wait only for those who wait."""

    def steps(rank):
        step = "use:1 gemm {} use:0 gemm allreduce:4096 sync"
        healthy = step.format("allreduce:1024")
        last = step.format(fault) if rank == culprit else healthy
        return f"init split:{rank // 4}:{rank} loop:5 {healthy} next say:1 listen {last} stall"

    return steps


def set_off(job, trace):
    """Lets the ranks past their `say:1 listen` together, however long the start took."""
    for rank in range(len(job.ranks)):
        job.hear(rank)
    wait_for_files(trace, len(job.ranks))
    for rank in range(len(job.ranks)):
        job.tell(rank)


def settled(trace, waiting, prefix=(), after="1s"):
    """The first verdict in which so many ranks wait."""

    def count(verdict):
        return sum(len(group["processes"]) for group in verdict["groups"] if group["role"] == "waiting")

    return until(lambda: ask(trace, after, prefix), lambda it: it["verdict"] == "hang" and count(it) == waiting)


def roles(verdict):
    rank = [process["rank"] for process in verdict["processes"]]
    return [(group["role"], [rank[index] for index in group["processes"]]) for group in verdict["groups"]]


def assert_blames(verdict, cause, culprit):
    assert (faults(verdict), verdict["missing_ranks"]) == ([(cause, [culprit])], [])
    near = [rank for rank in range(SIZE) if rank // 4 == culprit // 4 and rank != culprit]
    far = [rank for rank in range(SIZE) if rank // 4 != culprit // 4]
    assert roles(verdict)[0] == ("at_fault", [culprit]) and {role for role, _ in roles(verdict)[1:]} == {"waiting"}
    # On a starved machine a rank may lack a fresh answer from the driver, which rightly sets it apart.
    if all(stream["confirmed"] for rank in near + far for stream in verdict["processes"][rank]["streams"]):
        assert roles(verdict)[1:] == [("waiting", far), ("waiting", near)]
    for rank in near + far:
        process = verdict["processes"][rank]
        [call], [stream] = process["open_calls"], process["streams"]
        collective = stream["candidates"][0]["collective"]
        assert (call["name"], collective["count"]) == ("cuStreamSynchronize", 1024 if rank in near else 4096)
        assert max(call["age_ns"], stream["stood_ns"]) >= 0.5e9
    assert "ncclAllReduce #6 (1,024 × float32, sum) on 4 ranks" in verdict["summary"]
    if cause == "kernel":
        assert "idle" in kernels_at(verdict["processes"][culprit]["streams"][0]) and "idle" in verdict["summary"]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_on_the_host_and_in_a_snapshot(start, tmp_path, culprit, fault):
    (steps, cause), trace = FAULTS[fault], tmp_path / "trace"
    with start(training(culprit, steps)) as job:
        set_off(job, trace)
        assert_blames(settled(trace, SIZE - 1), cause, culprit)
        gputap("snapshot", trace, "-o", tmp_path / "snapshot")
    assert_blames(ask(tmp_path / "snapshot"), cause, culprit)
    # A watchdog has killed them all.
    if cause != "frozen":
        assert faults(ask(trace)) == [(cause, [culprit])]


def test_a_kernel_that_nccls_own_thread_launches_is_linked_to_its_collective(start, tmp_path):
    def steps(rank):
        last = "" if rank == 1 else "allreduce:1024 await sync"
        return f"nonblocking initconfig await loop:3 allreduce:8 await next sync say:1 listen {last} stall"

    with start(steps, size=2) as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", 1)
    [stream] = verdict["processes"][0]["streams"]
    call, kernel = stream["candidates"]
    assert (call["collective"]["sequence"], call["collective"]["count"]) == (4, 1024)
    assert kernel["thread"] != verdict["processes"][0]["pid"] and faults(verdict) == [("never_entered", [1])]


def elsewhere(tmp_path, *run):
    """Each rank is in a container of its own, on one of four hosts."""
    return lambda rank: [*other_host(f"node{rank // 4}", tmp_path / "rings"), *run]


def under_run(tmp_path, *flags):
    paths = ["-o", tmp_path / "trace", "--ring-dir", tmp_path / "rings"]
    return elsewhere(tmp_path, GPUTAP, "run", "--device-timing", "off", *paths, *flags, "--")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_from_the_folder_alone(start, tmp_path, culprit, fault):
    (steps, cause), trace = FAULTS[fault], tmp_path / "trace"
    with start(training(culprit, steps), traced=False, prefix=under_run(tmp_path)) as job:
        set_off(job, trace)
        verdict = settled(trace, SIZE - 1, other_host("login"))
        assert not list((tmp_path / "rings").iterdir())
    assert_blames(verdict, cause, culprit)
    assert len({process["pid"] for process in verdict["processes"]}) == 1
    assert verdict["processes"][culprit]["signal"] == (signal.SIGKILL if fault == "dies" else None)


def test_without_run_another_hosts_rank_is_frozen_or_dead(start, tmp_path, culprit):
    faulty = {culprit: "die", culprit ^ 5: "freeze"}
    with start(
        lambda rank: training(rank, faulty.get(rank, "allreduce:1024"))(rank), prefix=elsewhere(tmp_path)
    ) as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", SIZE - 2, other_host("login"))
    assert faults(verdict) == [("frozen_or_dead", sorted(faulty))]


@pytest.mark.parametrize(("fault", "cause"), [("stall", "host_code"), ("idle replay", "kernel"), ("freeze", "frozen")])
def test_graph_launches_are_compared_across_workers_that_have_no_rank(start, tmp_path, culprit, fault, cause):
    def steps(rank):
        warm = "init capture gemm allreduce:64 endcapture loop:40 replay sync next say:1 listen"
        return f"{warm} {fault if rank == culprit else 'replay'} sync stall"

    with start(steps, launcher=lambda *_: {}) as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", SIZE - 1)
    assert (faults(verdict), verdict["faults"][0]["graph_launch"]) == ([(cause, [culprit])], 41)


@pytest.mark.parametrize(
    ("steps", "fault", "cause"),
    [
        ("say:1 listen {}", ("init", "gemm stall"), "never_entered"),
        ("nonblocking say:1 listen {}", ("initconfig await", "stall"), "never_entered"),
        ("init say:1 listen {}", ("split:0:0", "stall"), "never_entered"),
        ("init say:1 listen group {} endgroup sync", ("send:8:{next} recv:8:{last}", "recv:8:{last}"), "never_entered"),
    ],
    ids=["creation", "creation_by_polling", "split", "send"],
)
def test_waits_in_other_calls_of_nccl(start, tmp_path, culprit, steps, fault, cause):
    def own(rank):
        own = steps.format(fault[rank == culprit % 4]).format(next=(rank + 1) % 4, last=(rank - 1) % 4)
        return f"gemm sync {own} stall"

    with start(own, 4) as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", 1 if "group" in steps else 3)
    assert faults(verdict) == [(cause, [culprit % 4])]


@pytest.mark.parametrize(("fault", "cause"), [("die", "died"), ("freeze", "frozen")])
def test_the_ring_tells_what_a_rank_did_after_its_last_heartbeat(start, tmp_path, culprit, fault, cause):
    def steps(rank):
        last = f"idle {fault}" if rank == culprit % 4 else "allreduce:8"
        return f"gemm sync say:1 listen init loop:3 allreduce:8 sync next {last} sync"

    with start(steps, 4, launcher=lambda *_: {}) as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", 3)
    assert faults(verdict) == [(cause, [culprit % 4])]
    process = verdict["processes"][culprit % 4]
    assert (process["communicators"][0]["entered"], kernels_at(process["streams"][0])) == (3, ["idle"])


@pytest.mark.parametrize(("fault", "cause"), [("stall", "host_code"), ("allreduce:9", "unknown")])
def test_with_a_static_nccl_its_kernels_tell_what_they_can(start, tmp_path, culprit, fault, cause):
    def steps(rank):
        return f"init allreduce:8 sync say:1 listen {fault if rank == culprit % 4 else 'allreduce:8'} sync stall"

    with start(steps, 4, how="UNSEEN") as job:
        set_off(job, tmp_path / "trace")
        verdict = settled(tmp_path / "trace", 4 if cause == "unknown" else 3)
    assert faults(verdict) == [(cause, [] if cause == "unknown" else [culprit % 4])]


def test_a_slow_job_and_an_idle_one_get_no_alarm(start, tmp_path, culprit):
    def steps(rank):
        # The others wait for it for longer than the limit.
        slow = "loop:35 gemm sync sleep:100 next" if rank == culprit else ""
        return f"init allreduce:8 sync say:1 listen {slow} allreduce:8 sync say:2 listen"

    with start(steps) as job:
        set_off(job, tmp_path / "trace")
        seen = []
        until(lambda: seen.append(ask(tmp_path / "trace", "2s")) or seen[-1], lambda it: it["faults"])
        until(lambda: seen.append(ask(tmp_path / "trace", "2s")) or seen[-1], lambda it: it["verdict"] == "idle")
    assert {verdict["verdict"] for verdict in seen} == {"working", "idle"}
    assert {(cause, *who) for verdict in seen for cause, who in faults(verdict)} == {("slow", culprit)}


def test_missing_cut_and_earlier_files_neither_hide_the_culprit_nor_make_one(start, tmp_path, culprit):
    trace, other = tmp_path / "trace", (culprit + 5) % SIZE
    with start(training(other, "die")) as job:
        set_off(job, trace)
        job.ranks[other].wait()
    with start(training(culprit, "stall")) as job:
        wait_for_files(trace, 2 * SIZE)
        set_off(job, trace)
        verdict = settled(trace, SIZE - 1)
        assert_blames(verdict, "never_entered", culprit)
        assert verdict["warnings"] == ["left out 16 processes from earlier runs"]

        def file_of(rank):
            [path] = trace.glob(f"*-{job.ranks[rank].pid}.gputap")
            return path

        lost, cut = file_of(other), file_of(culprit ^ 2)
        lost.unlink()
        shutil.move(cut, tmp_path / "whole")
        cut.write_bytes((tmp_path / "whole").read_bytes()[:60])
        verdict = ask(trace)
        assert faults(verdict) == [("never_entered", [culprit])]
        assert verdict["missing_ranks"] == sorted([other, culprit ^ 2]) and cut.name in verdict["warnings"][0]

        file_of(culprit).unlink()
        verdict = ask(trace)
        assert (verdict["verdict"], faults(verdict)) == ("hang", [("unknown", [])])
        assert verdict["summary"].startswith("Hang: cannot tell who is at fault")


def test_of_a_jobs_runs_one_judges_and_all_tell(start, tmp_path, culprit, capfd):
    said, trace = [], tmp_path / "trace"
    run = under_run(tmp_path, "--hang-after", "2s")

    def steps(rank):
        return f"init say:1 listen {'freeze' if rank == culprit % 4 else ''} allreduce:8 sync"

    with start(steps, 4, simulated(), traced=False, prefix=run) as job:
        set_off(job, trace)
        until(lambda: said.append(capfd.readouterr().err) or "".join(said), lambda it: it.count("kept a snapshot") == 4)
        assert [rank.poll() for rank in job.ranks] == [None] * 4
    assert "".join(said).count(f"gputap: Hang: rank {culprit % 4} is frozen") == 4
    [snapshot] = trace.glob("hang-snapshot*")
    assert faults(ask(snapshot, "2s")) == [("frozen", [culprit % 4])]


def test_a_graph_is_compared_only_within_the_communicators_that_it_captured(start, tmp_path):
    def steps(rank):
        warm = f"init split:{rank // 2}:{rank} use:1 capture gemm allreduce:8 endcapture"
        # Rank 0 is ahead by launches that only it has made.
        own = "capture gemm endcapture loop:5 replay sync next" if rank == 0 else ""
        return f"{own} {warm} loop:3 replay sync next say:1 listen {'replay sync' if rank == 0 else ''} stall"

    with start(steps, 4) as job:
        set_off(job, tmp_path / "trace")
        assert faults(settled(tmp_path / "trace", 1)) == [("host_code", [1])]


def test_a_hang_that_began_in_a_pause_is_not_called_idle(start, tmp_path):
    trace = tmp_path / "trace"
    with start(lambda rank: f"init gemm sync say:1 listen listen {'idle' * rank} say:2 allreduce:8 sync", 2) as job:
        set_off(job, trace)
        gputap("pause", trace)
        for rank in range(2):
            job.tell(rank)
            job.hear(rank)
        until(lambda: ask(trace), lambda it: all(one["communicators"][0]["entered"] for one in it["processes"]))
        gputap("resume", trace)
        verdict = until(lambda: ask(trace), lambda it: min(one["quiet_ns"] for one in it["processes"]) > 1e9)
    assert verdict["verdict"] == "cannot_tell" and "during the pause" in verdict["summary"]
    assert [process["state"] for process in verdict["processes"]] == ["resumed"] * 2


def test_a_job_that_has_just_been_continued_gets_no_alarm(start, tmp_path):
    trace, env = tmp_path / "trace", ENV | simulated(kernel_ns="1000,gemm=100000000")
    with start(lambda _: "init say:1 listen loop gemm allreduce:8 sync next", 2, env) as job:
        set_off(job, trace)
        until(lambda: ask(trace, "3s"), lambda it: all(one["open_calls"] and one["streams"] for one in it["processes"]))
        for rank in job.ranks:
            rank.send_signal(signal.SIGSTOP)
        until(lambda: ask(trace, "3s"), lambda it: min(one["silent_ns"] for one in it["processes"]) > 3e9)
        for rank in job.ranks:
            rank.send_signal(signal.SIGCONT)
        assert ask(trace, "3s")["verdict"] != "hang"
