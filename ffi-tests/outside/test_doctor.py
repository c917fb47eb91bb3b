"""`gputap doctor` on machines with each thing wrong."""

import fcntl
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import support
from cli_support import GPUTAP, gputap

NO_PYTHON = {"PATH": "/nonexistent"}


def findings(output: str) -> dict[tuple[str, str], str]:
    """The text of the findings with their advice, by level and topic. Whatever is not ok must come with advice."""
    found: dict[tuple[str, str], str] = {}
    for finding in output.replace("\n" + " " * 18 + "->", " ->").splitlines():
        level, topic, text = finding.split(maxsplit=2)
        assert (" -> " in text) == (level != "ok"), finding
        found[level, topic] = found.get((level, topic), "") + text + "\n"
    return found


def doctor(env: support.Env, *flags: str) -> dict[tuple[str, str], str]:
    done = gputap("doctor", *flags, env={**NO_PYTHON, **env}, expect=None)
    found = findings(done.stdout)
    assert done.returncode == any(level == "problem" for level, _ in found), done.stderr
    return found


def library(path: Path, source: str) -> Path:
    path.with_suffix(".c").write_text(source)
    return support.compile_c(path.with_suffix(".c"), path, "-shared", "-fPIC", f"-Wl,-soname,{path.name}", cuda=None)


def test_a_healthy_machine_has_no_complaint_and_gets_no_trace(tmp_path):
    found = doctor({"GPUTAP_RING_DIR": tmp_path / "rings", "GPUTAP_OUTPUT": tmp_path / "trace"}, "--simulate")
    assert list(found) == [("ok", topic) for topic in ("driver", "device", "cupti", "rivals", "ring", "preload")]
    assert "the simulator, as CUDA 13.2" in found["ok", "driver"]
    assert "1: gputap simulated GPU 1, 16.0 GiB" in found["ok", "device"]
    assert "it is free" in found["ok", "cupti"]
    assert list(tmp_path.iterdir()) == []


def test_with_no_driver_it_points_to_the_simulator():
    if support.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], expect=None).returncode == 0:
        pytest.skip("skipped: this machine has a CUDA driver")
    found = doctor({})
    assert "there is no CUDA driver" in found["problem", "driver"]
    assert "--simulate" in found["problem", "driver"]
    assert "a call to the simulator was traced" in found["ok", "preload"]


@pytest.mark.parametrize(("major", "release"), [(12, "12.9"), (13, "13.2")])
def test_nvidias_driver_with_no_device_and_the_cupti_that_python_ships(major, release):
    env = {"LD_LIBRARY_PATH": support.real_driver(major).parent, "CUDA_VISIBLE_DEVICES": ""}
    found = doctor(env | {"PATH": support.python().parent, "PYTHONPATH": support.installed(f"cuda{major}")})
    assert f"CUDA {release}, {support.real_driver(major).resolve()}" in found["ok", "driver"]
    assert 'CUDA_ERROR_NO_DEVICE (100) -> CUDA_VISIBLE_DEVICES is ""' in found["problem", "driver"]
    assert f"in Python's packages: {support.installed(f'cuda{major}').resolve()}" in found["ok", "cupti"]
    assert "cannot be tried without a device" in found["ok", "cupti"]
    assert "a call to the driver was traced" in found["ok", "preload"]


@pytest.mark.parametrize(
    ("fault", "level", "topic", "words"),
    [
        ("cuInit=34", "problem", "driver", "stub"),
        ("cuInit=802", "problem", "driver", "fabricmanager"),
        ("cuInit=803", "problem", "driver", "reboot"),
        ("cuInit=999", "problem", "driver", "CUDA_ERROR_UNKNOWN (999)"),
        ("cuDeviceGetCount=999", "problem", "device", "lists no device"),
        ("cuDeviceGetName:2=999", "problem", "device", "1: asking about it failed"),
        ("cuptiSubscribe=39", "warning", "cupti", "without the other profiler"),
        ("cuptiSubscribe=35", "warning", "cupti", "NVreg_RestrictProfilingToAdminUsers"),
        ("cuptiActivityEnable=27", "warning", "cupti", "cuptiActivityEnable failed"),
    ],
)
def test_a_failing_call_is_explained(fault, level, topic, words):
    assert words in doctor({"GPUTAP_SIM_FAULT": fault}, "--simulate")[level, topic]


def test_an_old_driver_and_a_cupti_that_is_not_there(tmp_path):
    found = doctor({"GPUTAP_SIM_VERSION": "12.2", "GPUTAP_CUPTI": tmp_path / "libcupti.so.12"}, "--simulate")
    assert "CUDA 12.2" in found["warning", "driver"]
    assert f"{tmp_path}/libcupti.so.12" in found["warning", "cupti"]
    assert "nvidia-cuda-cupti-cu12" in found["warning", "cupti"]


def test_a_driver_that_crashes_does_not_take_doctor_with_it(tmp_path):
    source = (
        '#include <signal.h>\n#include <unistd.h>\nint cuInit(void) { return write(1, "noise", 5) + raise(SIGILL); }'
    )
    library(tmp_path / "libcuda.so.1", source)
    found = doctor({"LD_LIBRARY_PATH": tmp_path})
    assert "crashed with SIGILL while calling cuInit" in found["problem", "driver"]
    assert ("ok", "preload") in found


def test_a_cupti_that_crashes_is_told_apart_from_the_driver(tmp_path):
    source = "#include <stdlib.h>\n__attribute__((constructor)) static void crash(void) { abort(); }"
    found = doctor({"GPUTAP_CUPTI": library(tmp_path / "libcupti.so.13", source)}, "--simulate")
    assert "crashed with SIGABRT while loading CUPTI" in found["warning", "cupti"]
    assert ("problem", "driver") not in found


def test_rivals_are_named_and_gputap_itself_is_none(tmp_path):
    other = library(tmp_path / "libother.so", "int InitializeInjection(void) { return 1; }")
    rivals = dict.fromkeys(["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH", "LD_PRELOAD"], other)
    rivals |= dict.fromkeys(
        ["NSYS_PROFILING_SESSION_ID", "NV_COMPUTE_PROFILER_PERFWORKS_DIR", "KINETO_USE_DAEMON"], "1"
    )
    named = doctor(rivals, "--simulate")["warning", "rivals"]
    assert sorted(line.split()[0] for line in named.splitlines()) == sorted(rivals)

    core, shim = support.BUILD / "libgputap.so", support.BUILD / "libgputap_preload.so"
    assert ("ok", "rivals") in doctor({"NVTX_INJECTION64_PATH": core, "LD_PRELOAD": shim}, "--simulate")
    assert "traces nothing" in doctor({"LD_PRELOAD": core}, "--simulate")["warning", "rivals"]


def test_an_interposer_hides_no_call_and_a_library_that_stops_the_tracing_is_found_out(tmp_path):
    source = """#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        static int nothing(void) { return 0; }
        void *dlsym(void *handle, const char *name) {
            void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
            return strcmp(name, "cuCtxSynchronize") ? real(handle, name) : (void *)nothing;
        }"""
    assert ("ok", "preload") in doctor({"LD_PRELOAD": library(tmp_path / "libhider.so", source)}, "--simulate")
    source = """#define _GNU_SOURCE
        #include <stdlib.h>
        #include <string.h>
        char *getenv(const char *name) { return strcmp(name, "GPUTAP_OUTPUT") ? secure_getenv(name) : NULL; }"""
    found = doctor({"LD_PRELOAD": library(tmp_path / "libforgetful.so", source)}, "--simulate")
    assert "was not traced" in found["problem", "preload"]


def test_only_the_rings_of_dead_processes_are_offered_for_removal(tmp_path, workload):
    rings = tmp_path / "the rings"
    command = ["run", "--simulate", "--", "env", f"GPUTAP_OUTPUT={tmp_path / 'trace'}", workload("endings"), "killed"]
    gputap(*command, env={"GPUTAP_RING_DIR": rings, "GPUTAP_OUTPUT": tmp_path / "unused"}, expect=-9)
    (dead,) = rings.iterdir()
    held = dead.with_stem(dead.stem[:-16] + "0" * 16)
    held.write_bytes(dead.read_bytes())
    (rings / "other.ring").write_text("not ours")
    with held.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        text = doctor({"GPUTAP_RING_DIR": rings}, "--simulate")["warning", "ring"].splitlines()[-1]
    assert text.startswith("1 ring left by dead processes")
    assert shlex.split(text.split("or else: ")[1]) == ["rm", str(dead)]
    assert dead.exists()


def test_a_ring_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert "private memory" in doctor({"GPUTAP_RING_DIR": tmp_path / "file/rings"}, "--simulate")["warning", "ring"]


def test_a_limit_on_file_size():
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (512 << 10, 512 << 10))

    doctor({}, "--simulate")  # The libraries are larger than the limit, so they are unpacked first.
    done = subprocess.run(
        [GPUTAP, "doctor", "--simulate"], preexec_fn=limit, capture_output=True, text=True, check=True
    )
    found = findings(done.stdout)
    assert "limited to 512 KiB" in found["warning", "limits"]
    assert ("ok", "preload") in found
