"""The simulated NCCL by itself, with nothing of the tracer in the process."""

import subprocess

import pytest
import ranks
import support


@pytest.fixture
def start(workload, tmp_path, log):
    def start(size, steps, **settings):
        env = support.simulated(log, **settings)
        return ranks.start(ranks.program(workload), tmp_path, size, steps, lambda _: env, traced=False)

    return start


def test_a_collective_returns_at_once_and_its_stream_waits_for_the_last_rank(start, log, tmp_path):
    def steps(rank):
        return "init listen allreduce:8 sync" if rank == 2 else "init allreduce:8 gemm sleep:20 pending say sync"

    with start(3, steps) as job:
        job.hear(0), job.hear(1), job.tell(2)
        job.finish()
    met = [meeting for rank in job.ranks for meeting in ranks.meetings(log, rank.pid)]
    assert [meeting["all_came_ns"] for meeting in met] == [met[2]["came_ns"]] * 3
    calls = support.read_logs(log)[job.ranks[0].pid]
    [launch] = [call for call in calls if call["function"] == "cuLaunchKernelEx"]
    assert support.run(["c++filt", launch["kernel"]]).stdout.startswith("ncclDevKernel_AllReduce_Sum_f32_RING_LL(")
    assert calls[-1]["function"] == "cuStreamSynchronize" and calls[-1]["call_end_ns"] > met[2]["came_ns"]
    assert not list(tmp_path.glob("gputap-sim-nccl-*"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("allreduce:8", "allreduce:9"),
        ("allreduce:8", "allgather:8"),
        ("broadcast:8:0", "broadcast:8:1"),
        ("send:8:1", "recv:9:0"),
        ("send:8:1 recv:8:1", "send:8:0 recv:8:0"),
        ("idle allreduce:8", "allreduce:8"),
    ],
)
def test_ranks_that_disagree_block_until_they_abort(start, log, first, second):
    after = ["abort" if "idle" in first else "abort sync", "abort sync"]
    steps = [f"init {calls} say listen pending {end}" for calls, end in zip((first, second), after, strict=True)]
    with start(2, steps.__getitem__, kernel_ns="idle=forever") as job:
        job.hear(0), job.hear(1)
        with pytest.raises(subprocess.TimeoutExpired):
            job.ranks[0].wait(0.1)
        job.tell(0), job.tell(1)
        job.finish()
    assert [ranks.meetings(log, rank.pid) for rank in job.ranks] == [[], []]


def test_groups_splits_streams_and_graphs_on_sixteen_ranks(start, log):
    def steps(rank):
        ring = f"group send:4:{(rank + 1) % 16} recv:4:{(rank - 1) % 16} endgroup"
        streams = "stream:1 allreduce:1 stream:2 allreduce:2 group allreduce:3 stream:0 allreduce:4 endgroup syncall"
        graph = "capture gemm allgather:5 endcapture loop:3 replay next sync"
        return f"init {ring} {streams} split:{rank % 2}:{-rank} use:1 {graph} destroy"

    with start(16, steps) as job:
        job.finish()
    for rank, process in enumerate(job.ranks):
        met = [(one["kind"], one["count"], one["rank"], one["size"]) for one in ranks.meetings(log, process.pid)]
        assert sorted(met[:2]) == [("Recv", 4, rank, 16), ("Send", 4, rank, 16)]
        reduced = [("AllReduce", count, rank, 16) for count in (1, 2, 3, 4)]
        assert met[2:] == reduced + [("AllGather", 5, 7 - rank // 2, 8)] * 3
