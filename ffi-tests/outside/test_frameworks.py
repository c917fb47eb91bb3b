"""Real TensorFlow and JAX, with the wheel alone added, write profiles that hold what gputap and its plugins saw."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import support
import tracing
from support import ROOT, WORKLOADS
from viewing import OFFLINE, View, in_xprof

GEMM = "gemm(float*, int)"
SITE_PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages"


@dataclass
class Framework:
    name: str
    environment: Path
    work: Path
    plugin: Path

    @property
    def switch(self) -> str:
        return f"GPUTAP_{self.name.upper()}"

    @property
    def preload(self) -> dict[str, Path]:
        return {"LD_PRELOAD": self.environment / SITE_PACKAGES / "gputap/lib/libgputap_preload.so"}

    def python(self, code: str, env: support.Env | None = None, python: Path | None = None):
        return support.run([python or self.environment / "bin/python", "-c", code], OFFLINE | dict(env or {}))

    def profile(self, folder: Path, kinds: list[str], env: support.Env, *launcher) -> tuple[list[View], str, list[str]]:
        """The profiles, what the program printed, and what gputap said."""
        program = [self.environment / "bin/python", WORKLOADS / "profile_in_framework.py"]
        env = OFFLINE | support.simulated() | {"GPUTAP_PLUGINS": self.plugin} | dict(env)
        done = support.run([*launcher, *program, self.name, self.work, folder, *kinds], env)
        files = sorted(folder.glob("*/plugins/profile/*/*.xplane.pb"))
        assert len(files) == len(kinds)
        return in_xprof(*files), done.stdout.strip(), said(done.stderr)


def said(stderr: str) -> list[str]:
    return [line for line in stderr.splitlines() if line.startswith("gputap: ")]


@pytest.fixture(scope="module", params=["tensorflow", "jax"])
def framework(request, wheel, workload, tmp_path_factory) -> Framework:
    """A new environment that has the wheel, and the cached framework's packages behind it."""
    cached, folder = support.installed(request.param), tmp_path_factory.mktemp(request.param)
    support.run([cached / "bin/python", "-m", "venv", "--without-pip", folder])
    pip = [support.installed("packaging") / "bin/pip", "--python", folder / "bin/python"]
    support.run([*pip, "install", "--no-index", wheel])
    (folder / SITE_PACKAGES / "framework.pth").write_text(str(cached / SITE_PACKAGES))
    flags = ["-shared", "-fPIC", f"-I{folder / SITE_PACKAGES / 'gputap/include'}"]
    plugin = support.compile_c(ROOT / "examples-c/profiler_plugin.c", folder / "plugin.so", *flags, cuda=None)
    return Framework(request.param, folder, workload("framework_work", "-shared", "-fPIC", "-lcuda"), plugin)


def encloses(outer: dict, inner: dict) -> bool:
    """In microseconds. The clocks are tied to each other to well under one."""
    return outer["ts"] - 1 <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1


def assert_has_our_range_and_the_plugin(view: View) -> None:
    (outer,), (ours,), (inner,) = (view.named(name) for name in ("their outer", "our range", "their inner"))
    assert encloses(outer, ours) and encloses(ours, inner)
    (faults,) = (event for event in view.slices if event["line"] == "faults")
    assert re.fullmatch(r"\d+ page faults", faults["name"]) and encloses(faults, outer)


def assert_has_calls(view: View, size: int) -> None:
    launches, (copy,) = view.named("cuLaunchKernel"), view.named("cuMemcpyHtoD_v2")
    assert [launch["args"]["work"] for launch in launches] == [GEMM] * size
    assert copy["args"]["memcpy_details"] == f"num_bytes:{100 * size}"
    assert all(encloses(view.named("their inner")[0], call) for call in [copy, *launches])
    assert any(note.startswith("simulated") for note in view.notes())


def test_three_profiles_under_the_preload_have_calls_and_memory_and_leave_cupti_alone(framework, tmp_path):
    views, printed, complaints = framework.profile(tmp_path, ["plain"] * 3, framework.preload)
    assert (printed, complaints) == ("no CUPTI", [])
    for size, view in enumerate(views, 1):
        assert_has_our_range_and_the_plugin(view)
        assert_has_calls(view, size)
        assert view.peak("GPU_0") == size << 20
        assert view.on_devices() == []
        assert sum(note.startswith("no device times") for note in view.notes()) == 1


def test_three_profiles_with_the_wheel_alone_have_calls_kernels_copies_and_memory(framework, tmp_path):
    views, printed, complaints = framework.profile(tmp_path, ["plain"] * 3, {})
    assert (printed, complaints) == ("CUPTI is loaded", [])
    for size, view in enumerate(views, 1):
        assert_has_our_range_and_the_plugin(view)
        assert_has_calls(view, size)
        assert [(row["kernel_name"], row["occurrences"]) for row in view.kernels] == [(GEMM, size)]
        assert [event["name"] for event in view.on_devices()].count("MemcpyH2D") == 1
        assert view.peak("GPU_0") == size << 20


# What a build for CUDA has: JAX's plugin folder, and TensorFlow's note of how it was built.
AS_IF_FOR_CUDA = """
import sys, types
sys.modules["tensorflow.python.platform.build_info"] = info = types.ModuleType("build_info")
info.build_info = {"is_cuda_build": True, "is_rocm_build": False, "is_tensorrt_build": False}
"""


def test_a_framework_that_may_have_a_gpu_tracer_keeps_cupti_and_the_profile_says_what_it_lacks(framework, tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "sitecustomize.py").write_text(AS_IF_FOR_CUDA)
    env = {"GPUTAP_DEVICE_TIMING": "cupti", "PYTHONPATH": tmp_path}
    views, printed, (complaint,) = framework.profile(tmp_path, ["plain"], env)
    assert printed == "no CUPTI" and "gputap run" in complaint
    for view in views:
        assert_has_our_range_and_the_plugin(view)
        assert complaint.removeprefix("gputap: ") in view.notes()
        assert view.named("cuLaunchKernel") == []


def test_kernels_are_ours_to_report_only_while_the_frameworks_tracer_does_not_run(framework, tmp_path):
    env = framework.preload | {"GPUTAP_DEVICE_TIMING": "events"}
    (first, traced, third), _, complaints = framework.profile(tmp_path, ["plain", "traced", "after"], env)
    assert complaints == []
    for size, view in ((1, first), (3, third)):
        assert_has_calls(view, size)
        assert [(row["kernel_name"], row["occurrences"]) for row in view.kernels] == [(GEMM, size)]
        assert [event["name"] for event in view.on_devices()].count("MemcpyH2D") == 1
    assert_has_our_range_and_the_plugin(traced)
    assert GEMM not in json.dumps(traced.slices) and traced.kernels == []
    assert traced.peak("GPU_0") == 2 << 20


def test_a_recording_goes_on_beside_the_profiles_and_hands_cupti_over(framework, tmp_path):
    launcher = [framework.environment / "bin/gputap", "run", "--simulate", "-o", tmp_path / "trace", "--"]
    (plain, traced), _, _ = framework.profile(tmp_path, ["plain", "traced"], {}, *launcher)
    assert_has_calls(plain, 1)
    assert [(row["kernel_name"], row["occurrences"]) for row in plain.kernels] == [(GEMM, 1)]
    assert_has_our_range_and_the_plugin(traced)
    assert GEMM not in json.dumps(traced.slices)
    assert tracing.process(tmp_path)["calls"]["launch"] == 9 + 1 + 9 + 2


PROGRAMS = {
    "tensorflow": "import tensorflow as tf\nstate()\nprint(tf.reduce_sum(tf.ones(8)))\n",
    "jax": "import jax\nstate()\nprint(jax.numpy.ones(8).sum())\n",
}
STATE = """
import os, sys
def state():
    threads = len(os.listdir("/proc/self/task"))
    print(threads, len(os.listdir("/proc/self/fd")), os.listdir(), "libcuda" in open("/proc/self/maps").read())
    if context := sys.modules.get("tensorflow.python.eager.context"):
        print("listed its devices:", bool(context.context_safe() and context.context_safe()._physical_devices))
"""
IS_LOADED = "print('libgputap.so' in open('/proc/self/maps').read())"


def test_a_program_that_starts_no_profile_runs_as_it_does_without_the_wheel(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = f"{STATE}{PROGRAMS[framework.name]}state()\n{IS_LOADED}"
    env = support.simulated() | {"GPUTAP_PLUGINS": "absent.so", "TF_CPP_MIN_LOG_LEVEL": "1"}
    without = framework.python(program, env, support.installed(framework.name) / "bin/python")
    registered, off = framework.python(program, env), framework.python(program, env | {framework.switch: "off"})
    assert without.stdout.endswith("\nFalse\n") and off.stdout == without.stdout
    assert registered.stdout == without.stdout.removesuffix("False\n") + "True\n"
    assert len(registered.stderr.splitlines()) == len(without.stderr.splitlines()) and not said(registered.stderr)


def test_a_version_that_lacks_our_entry_point_gets_one_warning_and_runs_on(framework, tmp_path):
    if framework.name == "jax":
        program = "import jax, jaxlib._profiler\ndel jaxlib._profiler.register_plugin_profiler\n"
        program += f"for _ in range(2):\n  with jax.profiler.trace('{tmp_path}'): print(jax.numpy.ones(8).sum())"
    else:
        (tmp_path / "tensorflow").mkdir()
        (tmp_path / "tensorflow/__init__.py").write_text("__version__ = '9.0'\ntotal = 8.0")
        program = "import importlib, tensorflow\nprint(tensorflow.total)\nprint(importlib.reload(tensorflow).total)"
    done = framework.python(program, {"PYTHONPATH": tmp_path})
    (warning,) = done.stderr.splitlines()
    assert done.stdout == "8.0\n8.0\n"
    assert re.match(rf"gputap: profiles of {framework.name} \d.* will lack .*{framework.switch}=off", warning)


def test_a_second_copy_a_second_registration_and_failing_plugins_leave_each_event_there_once(framework, tmp_path):
    source, flags = ROOT / "ffi-tests/programs/troubled_plugin.c", ["-shared", "-fPIC", f"-I{ROOT / 'include'}"]
    troubled = support.compile_c(source, tmp_path / "troubled.so", *flags, cuda=None)
    plugins = f"{tmp_path / 'absent.so'}:{troubled}:{framework.plugin}"
    env = {"LD_PRELOAD": tracing.SHIM, "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": tracing.CORE, "GPUTAP_PLUGINS": plugins}
    (view,), _, (absent, failed) = framework.profile(tmp_path, ["plain"], env)
    assert "cannot load a plugin" in absent and "the counters are busy" in failed
    assert_has_our_range_and_the_plugin(view)
    assert_has_calls(view, 1)
