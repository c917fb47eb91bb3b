"""The PyTorch adapter in real PyTorch: its build for CUDA, on the CPU and on the simulator."""

import json
import shutil
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import support
import tracing
from support import WORKLOADS

ADAPTERS = support.CACHE / "torch-adapters"
ONE_OPERATOR = "import torch; torch.ones(2).sin()"


@pytest.fixture(scope="module")
def python():
    return support.installed("torch") / "bin/python"


@pytest.fixture(scope="module")
def libraries(python, site_packages):
    """The adapter, built ahead with every warning an error. The cache goes by content, so this is rarely compiled."""
    env = {"PYTHONPATH": site_packages, "GPUTAP_PYTORCH_CACHE": ADAPTERS, "CXX": "g++ -Werror"}
    built = [Path(line) for line in support.run([python, "-m", "gputap.pytorch"], env).stdout.splitlines()]
    return {path.name.split("-")[0]: path for path in built}


@pytest.fixture
def env(libraries):
    """What was built ahead serves with no compiler. PyTorch's own CUPTI cannot work on the simulator."""
    return {"GPUTAP_PYTORCH_CACHE": ADAPTERS, "CXX": "no-compiler", "GPUTAP_DEVICE_TIMING": "off"}


@pytest.fixture(scope="module")
def small_cudart(workload):
    return workload("small_cudart", "-shared", "-fPIC", "-lcuda", f"-Wl,-rpath,{support.SIM}")


def said(done):
    return [line for line in done.stderr.splitlines() if line.startswith("gputap: ") and "traced" not in line]


def ranges(folder):
    return [event for event in tracing.timeline(folder) if event.get("cat") in ("cpu_op", "user_annotation")]


def inside(inner, outer):
    ends_first = inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 0.002
    return inner is not outer and inner["tid"] == outer["tid"] and outer["ts"] <= inner["ts"] and ends_first


def around(name, events):
    """For each event of that name, the names of those that enclose it."""
    return [{each["name"] for each in events if inside(event, each)} for event in events if event["name"] == name]


def test_an_unmodified_script_gives_its_operators_with_nothing_installed(python, env, tmp_path):
    script = [python, WORKLOADS / "torch_train.py"]
    traced = support.run([tracing.GPUTAP, "run", "-o", tmp_path / "trace", "--", *script], env)
    assert (traced.stdout, said(traced)) == (support.run(script).stdout, [])
    events = ranges(tmp_path)
    counts = Counter((event["cat"], event["name"]) for event in events)
    assert counts["cpu_op", "aten::addmm"] == counts["cpu_op", "AddmmBackward0"] == 6
    assert counts["user_annotation", "Optimizer.step#SGD.step"] == 3
    assert around("aten::addmm", events) == [{"forward", "aten::linear"}] * 6
    # The data loader's forked worker stacks the batches.
    pids = {name: {event["pid"] for event in events if event["name"] == name} for name in ("aten::stack", "forward")}
    assert pids["aten::stack"] and pids["aten::stack"].isdisjoint(pids["forward"])


def test_ranges_stay_balanced_however_scopes_end(python, env, site_packages, tmp_path):
    folders = [tmp_path / "first/trace", tmp_path / "second/trace"]
    done = support.run([python, WORKLOADS / "torch_scopes.py", *folders], env | {"PYTHONPATH": site_packages})
    first, second = (ranges(folder.parent) for folder in folders)
    assert said(done) == []
    assert around("after", first) == [set()] * 4
    assert around("aten::sin", first) == [{"outer"}]
    assert {"ends elsewhere", "first", "second", "until the future", "aten::mm"} <= {event["name"] for event in first}
    assert around("aten::cos", first) == []
    assert around("aten::tan", second) == [{"ours"}]


def test_our_profilers_events_appear_in_torchs_profiler(python, env, site_packages, small_cudart, tmp_path):
    flags = ["-shared", "-fPIC", f"-I{support.ROOT}/include", f"-L{support.BUILD}", "-lgputap"]
    plugin = support.compile_c(WORKLOADS / "xspace_plugin.cpp", tmp_path / "plugin.so", *flags)
    env |= {"PYTHONPATH": site_packages, "LD_PRELOAD": small_cudart, "GPUTAP_DEVICE_TIMING": "events"}
    done = tracing.gputap_run(tmp_path, [python, WORKLOADS / "torch_profiled.py", tmp_path, plugin], env)
    assert said(done) == []
    names = ["say 'ours'", "theirs", "aten::mm", "cuMemsetD8Async", "cuCtxSynchronize", "third party ?"]
    assert [[counts.get(name) for name in names] for counts in json.loads(done.stdout)] == [[1] * len(names)] * 3
    for turn in range(3):
        events = json.loads((tmp_path / f"{turn}.json").read_text())["traceEvents"]
        slices = [event for event in events if event["ph"] == "X" and event["name"] in names]
        # The two profilers' events nest, so their clocks agree.
        assert around("aten::mm", slices) == around("cuMemsetD8Async", slices) == [{"say 'ours'", "theirs"}]
        [fill] = [event for event in events if event.get("cat") == "gpu_memset"]
        assert fill["args"]["memset_details"] == "num_bytes:4096"
    # Both copies of the package asked for operators, and our own trace has each once.
    assert Counter(event["name"] for event in ranges(tmp_path))["aten::mm"] == 3


@pytest.mark.parametrize(("when", "expandable"), [("at import", False), ("late", False), ("late", True)])
def test_totals_equal_the_real_allocators(python, env, site_packages, small_cudart, tmp_path, when, expandable):
    env |= {"LD_PRELOAD": small_cudart, "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    env |= {"TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC": "0"}
    command = [python, WORKLOADS / "torch_memory.py", tracing.CORE, when]
    if when == "late":
        # With no shim the driver's allocations are unseen, so the segments alone make up what is reserved.
        done = support.run(command, env | support.simulated() | {"PYTHONPATH": site_packages})
    else:
        done = tracing.gputap_run(tmp_path, command, env)
    result = json.loads(done.stdout)
    ours, theirs = zip(*result["moves"], strict=True)
    assert ours == theirs
    assert len({totals["reserved"] for totals in ours}) > 10 and ours[-1] == {"allocated": 0, "reserved": 0}
    assert said(done) == []
    if when == "at import":
        [device] = tracing.process(tmp_path)["devices"]
        peak = {"allocated": device["peak_allocated_bytes"], "reserved": device["peak_reserved_bytes"]}
        assert peak == result["peak"] and peak["allocated"] < peak["reserved"]
        events = [event for event in tracing.timeline(tmp_path) if event["ph"] == "X"]
        assert "aten::copy_" in around("cuMemcpyAsync", events)[0]


@pytest.fixture
def run_code(python, env, site_packages, tmp_path):
    """Runs code that has `gputap`, `torch`, and `out` for a trace's folder."""

    def run(code):
        script = f"import gputap.pytorch, os, time, torch\nout = {str(tmp_path / 'trace')!r}\n{textwrap.dedent(code)}"
        return support.run([python, "-c", script], env | {"PYTHONPATH": site_packages})

    return run


def test_ranges_and_steps_break_no_compiled_graph(run_code, tmp_path):
    run_code("""
        @gputap.range("decorated")
        def double(x):
            return x * 2

        @torch.compile(fullgraph=True, backend="eager")
        def compiled(x):
            gputap.step()
            with gputap.range("inside"):
                return double(x + 1)

        assert compiled(torch.ones(1)).item() == 4
        with gputap.profile(out), gputap.range("around"):
            assert compiled(torch.ones(1)).item() == 4""")
    names = {row["name"] for row in tracing.process(tmp_path)["ranges"]}
    assert names & {"around", "inside", "decorated", "step"} == {"around"}


def test_steps_that_torchs_profiler_also_marks_count_once(run_code, tmp_path):
    run_code("""
        schedule = torch.profiler.schedule(wait=0, warmup=0, active=10)
        activities = [torch.profiler.ProfilerActivity.CPU]
        with gputap.profile(out), torch.profiler.profile(activities=activities, schedule=schedule) as profile:
            for _ in range(4):
                gputap.step()
                time.sleep(0.1)
                profile.step()""")
    assert [step["duration_ns"] >= 100e6 for step in tracing.process(tmp_path)["steps"]] == [True] * 4
    for name in "step", "ProfilerStep#1":
        assert min(event["dur"] for event in ranges(tmp_path) if event["name"] == name) >= 100e3


def test_torchs_profiler_keeps_our_range_of_the_same_name_and_does_so_in_a_forked_child(run_code):
    done = run_code("""
        def profiled():
            x = torch.ones(2)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                for _ in range(500):
                    with gputap.range("forward"), torch.profiler.record_function("forward"):
                        x.neg_()
            # events() would merge a range with an only child of its name.
            names = [event.name() for event in profile.profiler.kineto_results.events()]
            print(names.count("forward"), names.count("aten::neg_"), flush=True)

        gputap.pytorch.attach()
        if os.fork() == 0:
            profiled()
            os._exit(0)
        os.wait()
        profiled()""")
    assert done.stdout.splitlines() == ["1000 500"] * 2


def fake_compiler(folder, action):
    """It logs each part that it is asked for, and then runs `action` with $part and $output set."""
    path = folder / "compiler"
    path.write_text(f"""#!/bin/bash
        output=${{!#}}
        for argument; do [[ $argument == *.cpp ]] && part=$(basename "$argument" .cpp); done
        echo "$part" >>{folder}/compiled
        {action}""")
    path.chmod(0o755)
    return {"CXX": path, "GPUTAP_PYTORCH_CACHE": folder / "cache"}


def test_ranks_that_start_together_build_once_and_a_broken_part_costs_only_itself(python, libraries, tmp_path):
    for part in "operators", "allocator":
        shutil.copy(libraries[part], tmp_path / part)
    env = fake_compiler(tmp_path, f'sleep 2; cp {tmp_path}/$part "$output"')
    with ThreadPoolExecutor() as ranks:
        runs = list(ranks.map(lambda _: tracing.gputap_run(tmp_path, [python, "-c", ONE_OPERATOR], env), range(3)))
    assert sorted((tmp_path / "compiled").read_text().split()) == ["allocator", "operators", "profiler"]
    assert Counter(event["name"] for event in ranges(tmp_path))["aten::sin"] == 3
    assert sum("building the adapter" in done.stderr for done in runs) == 1
    complaint, log = said(runs[0])[-1].split(": it did not compile: see ")
    assert complaint == "gputap: going without gputap's events in torch.profiler"
    assert "No such file" in Path(log).read_text()


def test_without_a_compiler_it_says_so_once_and_gives_modules_and_optimizers(python, tmp_path):
    env = {"CXX": "no-compiler", "GPUTAP_PYTORCH_CACHE": tmp_path / "cache"}
    twice = f"{python} -c 'import torch' && {python} {WORKLOADS}/torch_train.py"
    [line] = said(support.run([tracing.GPUTAP, "run", "-o", tmp_path / "trace", "--", "sh", "-c", twice], env))
    assert "there is no C++ compiler" in line
    events = ranges(tmp_path)
    assert around("nn.Module: Linear", events) == [{"nn.Module: Sequential"}] * 6
    assert around("Optimizer.step#SGD.step", events) == [set()] * 3


def test_it_can_be_switched_off(python, env, tmp_path):
    done = tracing.gputap_run(tmp_path, [python, "-c", ONE_OPERATOR], env, "--pytorch", "off")
    assert "no trace" in done.stderr
