"""NCCL's calls in a trace, judged by the simulated NCCL's own log."""

from collections import Counter

import pytest
import ranks
import tracing


@pytest.mark.parametrize("how", ["LINKED", "BY_DLOPEN"])
def test_calls_are_seen_with_the_launches_inside_them(workload, tmp_path, how):
    steps = "init allreduce:8 split:0:0 use:1 group allreduce:1 allgather:2 endgroup sync destroy"
    with ranks.start(ranks.program(workload, how), tmp_path, 3, lambda _: steps) as job:
        job.finish()
    names = Counter(event["name"] for event in tracing.timeline(tmp_path) if event["ph"] == "X")
    each = {"ncclCommInitRank": 1, "ncclAllReduce": 2, "ncclAllGather": 1, "ncclCommSplit": 1, "ncclGroupEnd": 1}
    each |= {"ncclCommDestroy": 1, "cuLaunchKernelEx": 2, "cuStreamSynchronize": 1}
    assert names == {name: 3 * count for name, count in each.items()}
    assert [(one["rank"], one["pid"]) for one in tracing.processes(tmp_path)] == list(
        enumerate(rank.pid for rank in job.ranks)
    )
