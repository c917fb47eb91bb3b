"""NCCL's calls in a trace, judged by the simulated NCCL's own log."""

from collections import Counter, defaultdict

import hanging
import pytest
import ranks
import support
import tracing
from cli_support import gputap
from test_export_parquet import query

KINDS = "allreduce:1:1 broadcast:2:1 reduce:3:2 allgather:4 reducescatter:5 alltoall:6 gather:7:0 scatter:8:1"
WORDS = {"AllReduce": "all_reduce", "AllGather": "all_gather", "ReduceScatter": "reduce_scatter"}
WORDS |= {"AlltoAll": "all_to_all", "Recv": "receive"}
TYPES = {0: "int8", 1: "uint8", 2: "int32", 4: "int64", 6: "float16", 7: "float32", 8: "float64", 9: "bfloat16"}


@pytest.fixture
def run(workload, tmp_path, log):
    def run(size, steps, how="LINKED"):
        each = steps if callable(steps) else lambda _: steps
        with ranks.start(ranks.program(workload, how), tmp_path, size, each, lambda _: support.simulated(log)) as job:
            job.finish()
        return [rank.pid for rank in job.ranks]

    return run


def collectives(folder):
    """The details of each of NCCL's calls that has any, in order of time."""
    events = sorted((event for event in tracing.timeline(folder) if event["ph"] == "X"), key=lambda it: it["ts"])
    return [event["args"] for event in events if "collective" in event["args"]]


def everything(rank):
    ring = f"loop:2 group send:9:{(rank + 1) % 4} group recv:9:{(rank - 1) % 4} endgroup endgroup next"
    return f"initconfig {KINDS} {ring} sync split:{rank % 2}:{-rank} use:1 stream:1 allreduce:10 sync destroy"


@pytest.mark.parametrize("how", ["LINKED", "BY_DLOPEN"])
def test_every_collective_is_recorded_as_nccl_ran_it(run, tmp_path, log, how):
    pids = run(4, everything, how)
    columns = "pid, collective, sequence, elements, data_type, coalesce(peer, -1), stream, communicator_size"
    select = f"SELECT {columns}, communicator FROM events WHERE class = 'collective' AND elements IS NOT NULL"
    [rows] = query(tmp_path, [tmp_path / "trace"], select)
    ours = {tuple(row.values())[:-1]: row["communicator"] for row in rows}
    truth = {}
    for pid in pids:
        for it in ranks.meetings(log, pid):
            what = (WORDS.get(it["kind"], it["kind"].lower()), it["meeting"], it["count"], TYPES[it["type"]])
            truth[(pid, *what, it["peer"], it["stream"], it["size"])] = it["communicator"]
    assert ours.keys() == truth.keys() and len(rows) == len(truth) == 4 * 13
    assert len({(ours[call], truth[call]) for call in truth}) == len(set(ours.values())) == 3

    for rank, (pid, process) in enumerate(zip(pids, tracing.processes(tmp_path), strict=True)):
        assert (process["pid"], process["rank"]) == (pid, rank)
        world, half = (
            (it["name"], it["rank"], it["size"], it["parent_id"], it["device"]) for it in process["communicators"]
        )
        assert (world, half) == (("world", rank, 4, None, 0), (None, 1 - rank // 2, 2, 1, 0))
        assert {row["source"] for row in process["collectives"]} == {"calls"}
        assert {"kind": "send", "source": "calls", "communicator_id": 1, "count": 2, "bytes": 72} in process[
            "collectives"
        ]
        assert process["calls"] == support.count_calls(support.read_logs(log)[pid])


def test_timelines_show_a_collective_around_its_launch(run, tmp_path):
    run(2, "init reduce:3:1 sync")
    events = tracing.timeline(tmp_path)
    for call in (event for event in events if event["name"] == "ncclReduce"):
        facts = {"collective": "reduce", "ranks": 2, "sequence": 1, "bytes": 24, "reduction": "max", "root": 1}
        assert call["args"].items() >= facts.items()
        [launch] = [it for it in events if it["name"] == "cuLaunchKernelEx" and it["pid"] == call["pid"]]
        assert launch["tid"] == call["tid"] and 0 <= launch["ts"] - call["ts"] <= call["dur"]
    assert [call["collective"] for call in collectives(tmp_path)].count("reduce") == 2
    for kind in ("perfetto", "xspace"):
        gputap("export", "--format", kind, "-o", tmp_path / kind, tmp_path / "trace")
        assert all(word in (tmp_path / kind).read_bytes() for word in (b"ncclReduce", b"sequence", b"float64"))
    gputap("export", "--format", "html", "-o", tmp_path / "page.html", tmp_path / "trace")
    assert "reduce on communicator 1 (2 ranks)" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "creation",
    [
        "initscalable split:0:0 split:0:0",
        "group init endgroup group split:0:0 endgroup group split:0:0 endgroup",
        "nonblocking initconfig await split:0:0 await split:0:0 await",
        "nonblocking initconfig await split:0:0 await split:0:0 await sandbox",
    ],
)
def test_each_way_to_make_communicators_gives_keys_that_all_ranks_share(run, tmp_path, creation):
    run(3, f"{creation} use:2 allreduce:3 await use:1 allreduce:2 await use:0 allreduce:1 await sync")
    keys = defaultdict(list)
    for call in collectives(tmp_path):
        keys[call.get("elements")].append(call["communicator"])
    for process in tracing.processes(tmp_path):
        assert [[it["key"]] * 3 for it in process["communicators"]] == [keys[1], keys[2], keys[3]]
        assert [(it["rank"], it["size"]) for it in process["communicators"]] == [(process["rank"], 3)] * 3
    assert len({keys[count][0] for count in (1, 2, 3)}) == 3


def test_a_split_is_known_by_its_key_with_no_descriptor_free(workload, tmp_path):
    steps = "nonblocking initconfig await loop:2 split:0:0 await next listen nofiles use:1 allreduce:1 await sync"
    with ranks.start(ranks.program(workload), tmp_path, 1, lambda _: steps) as job:
        ranks.eventually(lambda: ranks.so_far(tmp_path))
        job.tell(0)
        job.finish()
    _, first, _ = tracing.process(tmp_path)["communicators"]
    assert collectives(tmp_path)[-1]["communicator"] == first["key"]


@pytest.mark.parametrize("kept", [0, 2])
def test_splits_that_are_destroyed_unused_leave_the_heartbeat(run, tmp_path, kept):
    keep = "split:0:0 await " * kept
    run(1, f"nonblocking initconfig await {keep} destroynull loop:40 split:0:0 await destroylast next")
    [process], latest_ended = hanging.ask(tmp_path / "trace")["processes"], 16
    assert len(process["communicators"]) == 1 + kept + latest_ended


def test_a_process_that_is_every_member_has_no_rank(run, tmp_path):
    run(1, "initall:2 group allreduce:1 use:1 allreduce:1 endgroup abort use:0 abort")
    process = tracing.process(tmp_path)
    first, second = process["communicators"]
    assert process["rank"] is None and first["key"] == second["key"]
    assert [(it["rank"], it["device"]) for it in (first, second)] == [(0, 0), (1, 1)]


def test_calls_that_nccl_refuses_or_drops_take_no_number(run, tmp_path):
    stray = "expect:4 broadcast:1:99 expect:0 group allreduce:7 dropgroup"
    run(2, lambda rank: f"init {stray if rank else ''} allreduce:5 sync")
    assert [call["sequence"] for call in collectives(tmp_path) if call.get("elements") == 5] == [1, 1]
    assert tracing.processes(tmp_path)[1]["failed_calls"] == [{"name": "ncclBroadcast", "status": 4, "count": 1}]


def test_a_graphs_collectives_are_counted_by_their_kernels(run, tmp_path):
    run(2, "init allreduce:1 capture allreduce:2 endcapture loop:5 replay next sync")
    assert [call.get("captured") for call in collectives(tmp_path) if call.get("elements") == 2] == [True, True]
    rows = [row for row in tracing.processes(tmp_path)[0]["collectives"] if row["kind"] == "all_reduce"]
    assert {row["source"]: row["count"] for row in rows} == {"calls": 1, "kernel_names": 5}


def test_a_creation_that_blocks_shows_with_its_communicator(workload, tmp_path):
    with ranks.start(ranks.program(workload), tmp_path, 2, lambda rank: "say init" if rank else "stall") as job:
        job.hear(1)
        [process] = ranks.eventually(lambda: [it for it in ranks.so_far(tmp_path) if it["open_calls"]])
    assert [call["name"] for call in process["open_calls"]] == ["ncclCommInitRank"]
    assert (process["rank"], process["communicators"][0]["size"]) == (1, 2)


def test_calls_are_numbered_through_a_pause(workload, tmp_path):
    steps = "init allreduce:1 sync say listen loop:3 allreduce:2 next sync say listen allreduce:3 sync"
    with ranks.start(ranks.program(workload), tmp_path, 1, lambda _: steps) as job:
        for command in ("pause", "resume"):
            job.hear(0)
            gputap(command, tmp_path / "trace")
            job.tell(0)
        job.finish()
    assert [(call["elements"], call["sequence"]) for call in collectives(tmp_path)[1:]] == [(1, 1), (3, 5)]


TWO_COPIES = """
import ctypes, os, sys
first = ctypes.CDLL(sys.argv[2], getattr(os, sys.argv[1]))
for path in sys.argv[3:] * 2:
    arguments = (ctypes.c_char_p * 8)(*b"ranks job 0 1 init await allreduce:1 sync".split())
    assert ctypes.CDLL(path).main(8, arguments) == 0
"""


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_each_library_that_python_loads_reaches_the_nccl_that_the_loader_gave_it(tmp_path, scope):
    """`await` calls a function that is not hooked, and one copy of NCCL refuses another's communicator."""
    image = (support.SIM / "libnccl.so.2").read_bytes()
    (tmp_path / "libnccl.so.3").write_bytes(image.replace(b"libnccl.so.2\0", b"libnccl.so.3\0"))
    flags = ["-shared", "-fPIC", f"-isystem{ranks.nccl('include')}", f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}"]
    flags += ["-Wl,--no-as-needed", "-lcuda"]
    support.compile_c(support.WORKLOADS / "ranks.c", tmp_path / "direct.so", *flags, "-l:libnccl.so.3")
    (tmp_path / "empty.c").write_text("int nothing;")
    support.compile_c(
        tmp_path / "empty.c", tmp_path / "libmiddle.so", *flags, "-l:libnccl.so.3", "-Wl,-soname,libmiddle.so"
    )
    support.compile_c(support.WORKLOADS / "ranks.c", tmp_path / "indirect.so", *flags, "-lmiddle")
    env = support.simulated() | tracing.preloaded(tmp_path) | {"TMPDIR": tmp_path}
    support.run(
        ["python3", "-c", TWO_COPIES, scope, "libnccl.so.2", tmp_path / "direct.so", tmp_path / "indirect.so"], env
    )
    assert Counter(call["collective"] for call in collectives(tmp_path)) == {"create": 4, "all_reduce": 4}
