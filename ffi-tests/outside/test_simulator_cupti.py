"""The simulated CUPTI against NVIDIA's headers, NVIDIA's own library, and the simulated driver's log."""

import json
import re

import pytest
import support
from support import SIM, operations, read_log, run, simulated

LINK = ("-lcuda", "-l:libcupti.so.13")
MEMCPY, MEMSET, DRIVER, KERNEL, MEMCPY2, SYNCHRONIZATION, EXTERNAL, GRAPH_TRACE = 1, 2, 4, 10, 22, 38, 39, 51
DRIVER_API, RESOURCE = 1, 3
VERSIONS = {12: "12.9", 13: "13.2"}


@pytest.fixture
def dump(workload, log):
    """Runs a program under cupti_dump.c, and gives what that printed."""

    def dumped(command, major=13, **env):
        tool = workload("cupti_dump", "-shared", "-fPIC", *LINK, cuda=major)
        env |= simulated(log, version=VERSIONS[major], drift_ppm=0) | {"CUDA_INJECTION64_PATH": tool}
        return [json.loads(line) for line in run(command, env).stdout.splitlines()]

    return dumped


def having(items, **fields):
    return [item for item in items if fields.items() <= item.items()]


def header_ids():
    header = next(path for folder in support.cuda_folders(13, "include") for path in folder.glob("cupti_driver_cbid.h"))
    return {name: int(number) for name, number in re.findall(r"CBID_(\w+)\s*=\s*(\d+),", header.read_text())}


def test_every_export_has_the_callback_id_of_the_header():
    exports = support.exports(SIM / "libcuda.so.1")
    ids = {name: id for name, id in header_ids().items() if name in exports}
    script = f"""
import ctypes
cupti, name = ctypes.CDLL("libcupti.so.13"), ctypes.c_char_p()
for id in {list(ids.values())}:
    cupti.cuptiGetCallbackName({DRIVER_API}, id, ctypes.byref(name))
    print(name.value.decode())
"""
    assert run([support.python(), "-c", script], simulated()).stdout.split() == list(ids)
    assert all(name in ids or name.startswith("gputapSim") for name in exports)


def test_callbacks_agree_with_the_log(workload, dump, log):
    seen = dump([workload("every_call"), "link"])
    calls = [call for call in read_log(log) if not call["function"].startswith("cupti")]
    assert calls.pop(0)["function"] == "cuInit"
    callbacks, ids = having(seen, domain=DRIVER_API), header_ids()
    for callback, call in zip(callbacks, calls, strict=True):
        assert (callback.pop("id"), callback.pop("cbid")) == (call["correlation"], ids[call["function"]])
        assert ("kernel" in callback) == (call["class"] == "launch")
        assert callback.items() <= (call | {"domain": DRIVER_API}).items()
    records = sorted((record["id"], record["cbid"]) for record in having(seen, kind=DRIVER))
    assert records == [(call["correlation"], ids[call["function"]]) for call in calls]
    # Initialization, two contexts, a stream and a module.
    assert [callback["cbid"] for callback in having(seen, domain=RESOURCE)][:5] == [5, 1, 1, 3, 6]


def test_records_agree_with_the_log(workload, dump, log):
    seen = dump([workload("every_call"), "link"])
    offsets = set()
    for call in (call for call in read_log(log) if call["class"] in ("launch", "graph_launch", "memset", "memcpy")):
        records = [record for record in having(seen, id=call["correlation"]) if "device" in record]
        truths = [truth for operation in operations([call]) for truth in operation.get("copies", [operation])]
        if "Peer" in call["function"]:
            assert [record["bytes"] for record in records] == [truths[0]["bytes"]] * 2
            continue
        for record, truth in zip(sorted(records, key=lambda record: record["start"]), truths, strict=True):
            offsets |= {record["start"] - truth["start_ns"], record["end"] - truth["end_ns"]}
            assert all(record.get(key) == truth.get(key) for key in ("kernel", "grid", "block", "bytes", "value"))
            assert call["class"].endswith("launch") or record["async"] == ("Async" in call["function"])
    assert len(offsets) == 1
    assert {record["copy"] for record in having(seen, kind=MEMCPY)} == set(range(1, 9))


@pytest.mark.parametrize("major", VERSIONS)
def test_peer_copies_graph_nodes_and_unseen_work(workload, dump, major):
    seen = dump([workload("mixed_work", cuda=major)], major)
    down, up = sorted(having(seen, kind=MEMCPY, bytes=100), key=lambda record: record["start"])
    assert [(record["copy"], record["device"]) for record in (down, up)] == [(2, 0), (1, 1)]
    assert down["id"] == up["id"]
    assert [(record["bytes"], record["from"], record["to"]) for record in having(seen, kind=MEMCPY2)] == [(200, 0, 1)]

    (unseen,) = having(seen, kernel="idle")
    assert having(seen, id=unseen["id"]) == [unseen]

    # A real card numbers them so too: the captured graph is 1, the executable one 2, and nodes count from 0.
    (launch,) = having(seen, function="cuGraphLaunch")
    nodes = sorted((record["node"], record["kind"], record["id"]) for record in having(seen, graph=2))
    assert nodes == [(2 << 32, KERNEL, launch["id"]), (2 << 32 | 1, MEMSET, launch["id"])]
    clones = [(callback["original"], callback["node"]) for callback in seen if "original" in callback]
    assert clones == [(1 << 32, 2 << 32), (1 << 32 | 1, 2 << 32 | 1)]


def test_a_graph_traced_as_a_whole_has_no_node_records(workload, dump):
    seen = dump([workload("mixed_work")], DUMP_WHOLE_GRAPHS="1")
    assert [record["kind"] for record in having(seen, graph=2)] == [GRAPH_TRACE]


WALK = """
import ctypes, sys
cupti, data = ctypes.CDLL(sys.argv[1]), open(sys.argv[2], "rb").read()
buffer, record = ctypes.create_string_buffer(data), ctypes.c_void_p()
while (status := cupti.cuptiActivityGetNextRecord(buffer, ctypes.c_size_t(len(data)), ctypes.byref(record))) == 0:
    print(ctypes.c_uint32.from_address(record.value).value, record.value - ctypes.addressof(buffer))
assert status == 12, status
"""


@pytest.mark.parametrize("major", VERSIONS)
def test_the_real_cupti_walks_the_buffers(workload, dump, tmp_path, major):
    program, raw = [workload("mixed_work", cuda=major)], tmp_path / "buffers"
    seen = dump(program, major, DUMP_BUFFERS=raw) + dump(program, major, DUMP_BUFFERS=raw, DUMP_WHOLE_GRAPHS="1")
    expected, offset = [], 0
    for record in (record for record in seen if "kind" in record):
        expected.append(f"{record['kind']} {offset}")
        offset += record["size"]
    assert offset == raw.stat().st_size
    kinds = {int(line.split()[0]) for line in expected}
    assert kinds == {MEMCPY, MEMSET, DRIVER, KERNEL, MEMCPY2, SYNCHRONIZATION, EXTERNAL, GRAPH_TRACE}

    real = next(path for lib in support.cuda_folders(major, "lib") for path in lib.glob(f"libcupti.so.{major}"))
    walked = run([support.python(), "-c", WALK, real, raw], {"LD_LIBRARY_PATH": support.real_driver(major).parent})
    assert walked.stdout.splitlines() == expected


@pytest.mark.parametrize(
    "scenario",
    [
        "one_subscriber",
        "unfinished_records_need_a_forced_flush",
        "full_buffers_come_by_themselves_and_out_of_order",
        "declined_requests_drop_records",
        "its_clock_is_its_own",
        "a_client_can_bring_a_clock",
    ],
)
def test_cupti_rules(workload, scenario):
    assert run([workload("cupti_rules", *LINK), scenario], simulated()).stderr == ""


def test_ids_wrap_and_records_go_missing_on_request(workload):
    env = simulated(cupti="first_id=4294967294,drop_every=5,zero_every=3")
    assert run([workload("cupti_rules", *LINK), "ids_wrap_and_records_go_missing"], env).stderr == ""


@pytest.mark.parametrize(("version", "buffers"), [("12.9", 1), ("13.2", 2)])
def test_version_13_asks_for_a_buffer_per_thread(workload, version, buffers):
    done = run([workload("cupti_rules", *LINK), "buffers_for_two_threads"], simulated(version=version))
    assert int(done.stdout) == buffers


@pytest.mark.parametrize("major", VERSIONS)
@pytest.mark.parametrize("rival", ["kineto", "kineto_teardown", "xla"])
def test_the_profilers_of_pytorch_and_jax_work(workload, rival, major):
    done = run([workload("rival_profiler", *LINK, cuda=major), rival], simulated(version=VERSIONS[major]))
    assert done.stdout == "profiled 20 kernels\n"


@pytest.mark.parametrize(("rival", "complaint"), [("xla", r"cuptiSubscribe.* gave 39"), ("kineto", "is_ours")])
def test_a_tool_that_does_not_step_aside_breaks_them(workload, rival, complaint):
    env = simulated() | {"CUDA_INJECTION64_PATH": workload("cupti_dump", "-shared", "-fPIC", *LINK, cuda=13)}
    assert re.search(complaint, run([workload("rival_profiler", *LINK, cuda=13), rival], env, expect=1).stderr)


def test_cupti_calls_are_logged_and_can_be_made_to_fail(workload, log):
    run([workload("rival_profiler", *LINK, cuda=13), "xla"], simulated(log, fault="cuptiSubscribe=35"), expect=1)
    assert having(read_log(log), function="cuptiSubscribe", status=35)
