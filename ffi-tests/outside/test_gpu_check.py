"""The GPU check, as far as it goes without a GPU: its bundle, its driver-API cases, its runner and its judges."""

import gzip
import importlib
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import support
from cli_support import GPUTAP, real_trace

CHECK = support.ROOT / "ffi-tests/gpu"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    # A debug build may be tested, and is far larger than what is bundled.
    support.run(["strip", "--strip-debug", GPUTAP, "-o", folder / "gputap"])
    support.run([sys.executable, CHECK / "bundle.py", "--gputap", folder / "gputap", "-o", folder / "check.pyz"])
    return folder / "check.pyz"


def with_nvcc() -> dict[str, str]:
    return {"PATH": f"{support.nvcc().parent}:/usr/bin:/bin"}


def check(bundle: Path, output: Path, *arguments: str, env: support.Env | None = None, expect: int = 0):
    """Runs the bundle with nothing but the standard library, and gives what it printed and its result."""
    command = [sys.executable, "-S", bundle, "-o", output, *arguments]
    done = support.run(command, {**with_nvcc(), **(env or {})}, expect=expect)
    return done.stdout, json.loads((output / "result.json").read_text())


def statuses(result) -> dict[str, str]:
    return {name: case["status"] for name, case in result["cases"].items()}


def test_on_the_simulator_what_can_run_passes_and_the_rest_says_that_it_is_skipped(bundle, tmp_path):
    printed, result = check(bundle, tmp_path, "--simulate")
    for name, status in statuses(result).items():
        runs = name.startswith(("doctor", "driver-", "probes-", "nvcc-builds"))
        assert status == ("passed" if runs else "skipped: no GPU"), result["cases"][name]
        assert f"{name}: {'passed on the simulator' if runs else status}\n" in printed
    assert {"cublas", "torch-compiled", "jax", "triton", "cupy", "driver-killed"} <= result["cases"].keys()
    assert (result["verdict"], result["simulated"]) == ("passed on the simulator", True)
    assert not any("times" in case for case in result["cases"].values())
    assert "launch_ns" not in printed
    assert result["cases"]["probes-cupti"]["facts"]["cupti_subscribers"] == {
        "simulator": {"first": 0, "second": 39, "unsubscribing": 0, "second, again": 0}
    }

    assert sorted(path.name for path in tmp_path.iterdir()) == ["result.json", "traces.tar.gz"]
    with tarfile.open(tmp_path / "traces.tar.gz") as kept:
        [trace] = [
            name for name in kept.getnames() if name.startswith("driver-killed/cupti/") and name.endswith(".gputap")
        ]
        (tmp_path / "kept.gputap").write_bytes(kept.extractfile(trace).read())
    [process] = json.loads(support.run([GPUTAP, "report", "--json", tmp_path / "kept.gputap"]).stdout)["processes"]
    assert process["calls"]["launch"] == 350


def test_a_simulator_on_the_library_path_is_not_taken_for_a_gpu(bundle, tmp_path):
    _, result = check(bundle, tmp_path, "driver-known-times", "cublas", env=support.simulated())
    assert statuses(result) == {"driver-known-times": "passed", "cublas": "skipped: no GPU"}
    assert (result["verdict"], result["simulated"]) == ("passed on the simulator", True)
    assert "times" not in result["cases"]["driver-known-times"]


def test_with_nvidias_driver_and_no_device_nothing_is_called_passed(bundle, tmp_path):
    env = {"LD_LIBRARY_PATH": support.real_driver(13).parent, "CUDA_VISIBLE_DEVICES": ""}
    _, result = check(bundle, tmp_path, "driver", "torch", env=env, expect=1)
    assert set(statuses(result).values()) == {"skipped: no GPU"}
    assert (result["verdict"], result["machine"]["driver"]["version"]) == ("incomplete", 13020)


def test_a_bundle_that_is_too_large_is_refused(tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(40_000_000))
    command = [sys.executable, CHECK / "bundle.py", "--gputap", tmp_path / "large", "-o", tmp_path / "check.pyz"]
    assert "must stay under 40" in support.run(command, expect=1).stderr
    assert not (tmp_path / "check.pyz").exists()


def test_nvidias_assembler_accepts_the_kernels(tmp_path):
    ptxas = support.nvcc().with_name("ptxas")
    support.run([ptxas, "-arch=sm_90", "--warning-as-error", CHECK / "programs/kernels.ptx", "-o", tmp_path / "cubin"])
    assert b".text.linger" in (tmp_path / "cubin").read_bytes()


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize(("name", "scenario"), [("driver", "calls"), ("probes", "elapsed_time")])
def test_programs_linked_with_the_simulator_find_every_function_in_nvidias_driver(tmp_path, name, scenario, major):
    flags = [f"-I{support.ROOT}/include", support.SIM / "libcuda.so.1"]
    program = support.compile_c(CHECK / f"programs/{name}.c", tmp_path / name, *flags, cuda=major)
    env = {"LD_LIBRARY_PATH": support.real_driver(major).parent, "LD_BIND_NOW": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert "cuInit(0) gave 100" in support.run([program, scenario], env, expect=1).stderr


def test_an_interrupted_check_leaves_its_result_and_nothing_else(bundle, tmp_path):
    (tmp_path / "scratch").mkdir()
    command = [sys.executable, bundle, "-o", tmp_path, "--simulate", "doctor", "driver-killed", "driver-launch-cost"]
    env = os.environ | with_nvcc() | {"TMPDIR": str(tmp_path / "scratch")}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline().startswith("doctor: passed")
        child.send_signal(signal.SIGTERM)
        assert child.wait() == 1
    result = json.loads((tmp_path / "result.json").read_text())
    assert statuses(result) == {"doctor": "passed", "driver-killed": "not run", "driver-launch-cost": "not run"}
    assert result["verdict"] == "incomplete"
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.fixture
def inside(bundle, tmp_path, monkeypatch):
    """The check's own modules, and a machine with the simulator, to run cases that are made to go wrong."""
    monkeypatch.syspath_prepend(CHECK)
    monkeypatch.setenv("PATH", with_nvcc()["PATH"])
    names = ("runner", "trial", "machine", "cases.driver", "cases.frameworks", "cases.judging")
    modules = SimpleNamespace(**{name.split(".")[-1]: importlib.import_module(name) for name in names})
    with zipfile.ZipFile(bundle) as files:
        files.extractall(tmp_path / "bundle")
    modules.here = modules.machine.Machine(tmp_path, tmp_path / "rings", simulate=True)
    modules.here.gputap.chmod(0o700)

    def run(*cases, **limits):
        assert not modules.runner.run([modules.trial.Case(*case) for case in cases], modules.here, tmp_path, **limits)
        return json.loads((tmp_path / "result.json").read_text())

    modules.run = run
    return modules


def is_running(pid: str) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_a_hang_a_crash_and_a_mistake_each_cost_one_case(inside, tmp_path):
    def shell(script):
        return lambda trial: trial.run("script", ["sh", "-c", script])

    result = inside.run(
        ("hangs", shell(f"sleep 600 & echo $! > {tmp_path}/pid; echo last words; wait"), "nothing", 2),
        ("crashes", shell("kill -ILL $$"), "nothing", 60),
        ("mistaken", lambda trial: {}["missing"], "nothing", 60),
        ("fine", shell("true"), "nothing", 60, True),
    )
    assert statuses(result) == {"hangs": "failed", "crashes": "failed", "mistaken": "failed", "fine": "passed"}
    assert result["verdict"] == "failed"
    assert result["cases"]["hangs"]["failures"] == ["script ran out of time\nlast words"]
    assert "died of signal 4" in result["cases"]["crashes"]["failures"][0]
    assert "KeyError: 'missing'" in result["cases"]["mistaken"]["failures"][0]
    deadline = time.monotonic() + 30
    while is_running((tmp_path / "pid").read_text().strip()):
        assert time.monotonic() < deadline, "the hung case's child lives on"
        time.sleep(0.01)


def test_no_case_starts_once_the_time_is_spent(inside):
    result = inside.run(("late", lambda trial: None, "nothing", 60), allowed_s=0)
    assert (result["verdict"], statuses(result)) == ("incomplete", {"late": "not run"})


def test_the_cases_notice_lost_times_wrong_times_and_a_changed_result(inside):
    def changed(trial):
        script = '"$0" calls; echo "TELL {\\"digest\\": \\"$GPUTAP_DEVICE_TIMING\\"}"'
        inside.judging.in_every_mode(trial, ["sh", "-c", script, inside.driver.build(trial)])

    inside.here.env |= {"GPUTAP_SIM_CUPTI": "drop_every=104", "GPUTAP_SIM_KERNEL_NS": "5000,spin=2100000"}
    result = inside.run(("changed", changed, "device", 120), ("times", inside.driver.known_times, "device", 120))
    failures = result["cases"]["changed"]["failures"]
    assert "cupti: kernels with a time: got 103, expected 104" in failures
    assert {f"{mode}: the result differs" for mode in ("off", "cupti", "events")} <= set(failures)
    assert [failure.split(" by ")[0] for failure in result["cases"]["times"]["failures"]] == [
        f"{mode}: the kernels' length is off" for mode in ("cupti", "events")
    ]


def test_the_comparison_with_torch_profiler_on_one_of_its_real_traces(inside, tmp_path):
    """A trace with markers added stands for torch.profiler's run, and gputap's export of it for the traced one."""
    document = json.loads(gzip.decompress(real_trace("bert-h100.json.gz").read_bytes()))
    kernels = sorted(
        (event for event in document["traceEvents"] if event.get("cat") == "kernel"), key=lambda k: k["ts"]
    )
    kernels[5]["name"] = kernels[-5]["name"] = "at::cuda::(anonymous namespace)::spin_kernel(long)"
    (tmp_path / "torch.json").write_text(json.dumps(document))

    trial, frameworks = inside.trial.Trial(inside.here, "compare", time.monotonic() + 120), inside.frameworks
    theirs = frameworks.measured("torch", inside.trial.slices(tmp_path / "torch.json"))
    ours = frameworks.measured("gputap", trial.timeline(tmp_path / "torch.json"))
    assert len(theirs) == len(kernels) - 11
    assert frameworks.microseconds(ours) == pytest.approx(sum(kernel["dur"] for kernel in kernels[6:-5]))
    frameworks.expect_same_kernels(trial, "whole", ours, theirs)
    assert trial.failures == []
    frameworks.expect_same_kernels(trial, "short", ours[1:], theirs)
    assert len(trial.failures) == 1
