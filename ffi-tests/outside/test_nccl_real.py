"""The hooks for NCCL, judged by NVIDIA's own nccl.h and libnccl.so.2."""

import re

import cli_support
import pytest
import ranks
import sources
import support
import tracing
from support import ROOT
from test_headers import PRELUDE, passing

SOURCE = "".join(path.read_text() for path in (ROOT / "src/cuda/nccl").glob("*.rs"))
OWN_TYPES = {"Comm": (8, 0), "UniqueId": (128, 0), "*const UniqueId": (8, 128)}
# What each of our parameters' names means in nccl.h.
MEANINGS = {
    "n": "count recvcount sendcount",
    "of": "datatype",
    "size": "nranks nRanks ndev",
    "rank": "rank myrank",
    "made": "comm newcomm",
    "id": "commId",
    "ids": "commIds",
    "count": "nId excludeRanksCount",
    "excluded": "excludeRanksList",
}


def compiles(tmp_path, lines):
    source = tmp_path / "check.cpp"
    source.write_text(PRELUDE + "#include <nccl.h>\n" + "\n".join(lines) + "\n")
    return support.compile_c(source, tmp_path / "check.o", "-c", f"-isystem{ranks.nccl('include')}").exists()


def signature(name, parameters):
    sizes = ", ".join(str(size) for rust in parameters for size in OWN_TYPES.get(rust) or passing(rust))
    return f'static_assert(Takes<{sizes}>::like({name}), "{name}");'


def declared():
    """The names of each function's parameters in nccl.h."""
    header = (ranks.nccl("include") / "nccl.h").read_text()
    functions = re.findall(r"^ncclResult_t +(nccl\w+)\(([^)]*)\);", header, re.MULTILINE)
    return {name: re.findall(r"(\w+)\s*(?:,|$)", parameters) for name, parameters in functions}


def test_signatures_constants_and_layout(tmp_path):
    lines = [signature(hook.name, hook.parameters) for hook in sources.NCCL_HOOKS.values()]
    lines += [signature(name, ["Comm", "*mut i32"]) for name in re.findall(r'ask\(c"(\w+)"\)', SOURCE)]
    assert len(lines) == len(sources.NCCL_HOOKS) + 3 > 35
    constants = {
        "SUCCESS": "ncclSuccess",
        "INVALID_ARGUMENT": "ncclInvalidArgument",
        "INVALID_USAGE": "ncclInvalidUsage",
        "IN_PROGRESS": "ncclInProgress",
        "NO_COLOR": "NCCL_SPLIT_NOCOLOR",
        "CONFIG_MAGIC": "NCCL_API_MAGIC",
    }
    for ours, theirs in constants.items():
        value = re.search(rf"const {ours}: \w+ = (.*);", SOURCE)[1].replace("_", "")
        lines.append(f"static_assert({theirs} == {value});")
    offset = 0
    for name, rust in re.findall(r"(\w+): (.*),", re.search(r"struct Config \{(.*?)\}", SOURCE, re.DOTALL)[1]):
        if name != "between":
            lines.append(f"static_assert(offsetof(ncclConfig_t, {name.replace('name', 'commName')}) == {offset});")
        offset += 8 * int(rust[6:-1]) if name == "between" else passing(rust)[0]
    model = (ROOT / "src/event/collective.rs").read_text()
    types = re.findall(r'\("(\w+)", (\d)\),', model)
    assert all(int(size) * 8 == int(re.search(r"\d+", name)[0]) for name, size in types)
    reductions = re.findall(r'"(\w+)"', re.search(r"const REDUCTIONS.*", model)[0])
    for names, last in (([name for name, _ in types], "NumTypes"), (reductions, "NumOps")):
        names = [*map(str.capitalize, names), last]
        lines += [f"static_assert(nccl{name} == {code});" for code, name in enumerate(names)]
    assert compiles(tmp_path, lines)
    with pytest.raises(AssertionError, match="static assertion failed"):
        compiles(tmp_path, [signature("ncclCommInitRank", ["Made", "i32", "Opaque", "i32"])])


def test_parameters_of_one_size_are_in_the_right_order():
    theirs = declared()
    for name, parameters in re.findall(r"^ +(nccl\w+) \((.*?)\) =>", SOURCE, re.MULTILINE):
        for ours, their in zip(re.findall(r"(\w+):", parameters), theirs[name], strict=True):
            assert ours.startswith("_") or their in MEANINGS.get(ours, ours).split(), name


def test_every_function_that_takes_a_stream_or_makes_a_communicator_is_hooked():
    wanted = {name for name, all in declared().items() if {"stream", "newcomm"} & set(all) or "CommInit" in name}
    assert wanted - set(sources.NCCL_HOOKS) == {"ncclPutSignal", "ncclSignal", "ncclWaitSignal"}
    real = support.exports(ranks.nccl("lib") / "libnccl.so.2")
    assert set(sources.NCCL_HOOKS) <= real and support.exports(support.SIM / "libnccl.so.2") <= real


@pytest.mark.parametrize("how", [["-DBY_DLOPEN"], ["-l:libnccl.so.2"]])
def test_the_hooks_attach_to_the_real_library(workload, tmp_path, how):
    program = workload("real_nccl", f"-isystem{ranks.nccl('include')}", *how)
    env = {"LD_LIBRARY_PATH": ranks.nccl("lib")}
    alone = support.run([program], env, expect=None)
    if alone.returncode == 77:
        pytest.skip("skipped: this kernel cannot keep the real NCCL from opening sockets")
    assert support.run([program], env | tracing.preloaded(tmp_path)).stdout == alone.stdout
    results = {name: int(status) for name, status in map(str.split, alone.stdout.splitlines())}
    assert results["ncclAllReduce"] == 4 and results["ncclCommDestroy"] == 0
    calls = {event["name"]: event["args"] for event in tracing.timeline(tmp_path) if event["ph"] == "X"}
    # A group in which nothing was accepted is left out.
    expected = {name: status for name, status in results.items() if "Group" not in name}
    assert {name: details.get("error", 0) for name, details in calls.items()} == expected
    assert calls["ncclAllReduce"].items() >= {"bytes": 2000, "type": "bfloat16", "reduction": "max"}.items()
    assert calls["ncclBcast"].items() >= {"bytes": 56, "root": 3}.items() and calls["ncclSend"]["peer"] == 2


def test_the_real_librarys_kernels_are_known_by_their_names(tmp_path):
    strings = support.run(["grep", "-aoE", r"_Z[0-9]+nccl[A-Za-z]*DevKernel_\w+", ranks.nccl("lib") / "libnccl.so.2"])
    names = sorted(set(strings.stdout.split()))
    report = cli_support.only_process(cli_support.kineto(tmp_path / "trace.json", *names))
    counts = {row["kind"]: row["count"] for row in report["collectives"]}
    assert sum(counts.values()) == len(names) > 100
    assert counts["unknown"] == sum("Generic" in name for name in names)
    assert counts["reduce"] == sum("Kernel_Reduce_" in name for name in names) > 0
