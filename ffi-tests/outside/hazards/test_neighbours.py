"""gputap beside other tools, in programs that have nothing to do with CUDA, and on an unsteady machine."""

import platform
import signal
import sys
from pathlib import Path

import pytest
import support
from hazard import HERE, MODES, OWN_STATUS, after_mounting, assert_unharmed, play, program
from support import read_log, run
from tracing import GPUTAP, SHIM, assert_report_equals_log, process, timeline

only_on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="skipped: it needs an x86-64 processor")


def asan():
    return run(["gcc", "-print-file-name=libasan.so"]).stdout.strip()


def assert_unharmed_beside(allocator, folder, done):
    owner, done.stdout = done.stdout.split("\n", 1)
    assert owner.startswith(allocator)
    assert_unharmed(folder, done, 2000)


@pytest.mark.parametrize("mode", MODES)
def test_beside_address_sanitizer(tmp_path, mode):
    command = ["env", f"LD_PRELOAD={asan()}:{SHIM}", program("allocator", "-fsanitize=address")]
    assert_unharmed_beside("libasan", tmp_path, play(tmp_path, command, mode))


@pytest.mark.parametrize("preloaded", [False, True], ids=["linked", "preloaded"])
def test_beside_address_sanitizer_through_run(tmp_path, preloaded):
    """Left to itself, its runtime ends any program in which it is not the first library."""
    command = [GPUTAP, "run", "--simulate", "--", program("allocator", "-fsanitize=address")]
    done = play(tmp_path, command, env={"LD_PRELOAD": asan() if preloaded else ""})
    assert done.stderr.startswith("gputap: traced 1 process")
    done.stderr = ""
    assert_unharmed_beside("libasan", tmp_path, done)


@pytest.mark.parametrize("order", ["{jemalloc}:{shim}", "{shim}:{jemalloc}"])
def test_beside_jemalloc(tmp_path, order):
    preload = order.format(jemalloc=support.installed("jemalloc") / "lib/libjemalloc.so.2", shim=SHIM)
    done = play(tmp_path, [program("allocator")], "cupti", {"LD_PRELOAD": preload})
    assert_unharmed_beside("libjemalloc", tmp_path, done)


@only_on_x86
@pytest.mark.parametrize("way", ["link", "getproc"])
def test_another_dlsym_interposer_still_sees_its_calls(workload, tmp_path, log, way):
    other = program("interposer", "-shared", "-fPIC", "-Wl,-Bsymbolic")
    alone = run([workload("every_call"), way], support.simulated() | {"LD_PRELOAD": other}).stdout
    assert alone != "launches 0, look-ups 0\n"
    command = [GPUTAP, "run", "-o", tmp_path / "trace", "--", workload("every_call"), way]
    # The tool has the interposer too, and its counts come last.
    assert run(command, support.simulated(log) | {"LD_PRELOAD": other}).stdout.startswith(alone)
    assert_report_equals_log(process(tmp_path), read_log(log))


WITHOUT_CUDA = {
    "bash": [
        "bash",
        "-c",
        "echo $(ls /proc/self/fd | sort); (trap -p; ls /proc/$$/task | wc -l); exit 42",
    ],
    "sh": ["sh", "-c", "grep -E '^(Threads|Sig[BIC])' /proc/self/status | tr a-z A-Z; exit 42"],
    "compiler": ["sh", "-c", "echo 'int main() { return 42; }' | g++ -xc++ - -o own && cksum own && ./own"],
    "python": [sys.executable, HERE / "no_cuda.py"],
}


@pytest.mark.parametrize("host", WITHOUT_CUDA)
def test_preloaded_into_programs_with_no_cuda(tmp_path, host):
    no_driver = {"LD_LIBRARY_PATH": "", "GPUTAP_DEVICE_TIMING": "auto", "GPUTAP_KEEP": "1h"}
    alone = play(tmp_path, WITHOUT_CUDA[host], env=no_driver | {"LD_PRELOAD": ""})
    traced = play(tmp_path, WITHOUT_CUDA[host], env=no_driver)
    assert alone.stdout and (traced.stdout, traced.stderr) == (alone.stdout, alone.stderr)
    assert {path.name for path in tmp_path.iterdir()} <= {"own"}


SOURCES = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource")


@only_on_x86
@pytest.mark.parametrize("told_by", ["kernel", "variable"])
def test_a_cycle_counter_that_cannot_be_trusted(tmp_path, told_by):
    command, env = [program("cycle_counter")], {"GPUTAP_CLOCK": "monotonic"}
    if told_by == "kernel":
        (tmp_path / "sources").write_text("hpet acpi_pm\n")
        command, env = after_mounting(f"mount --bind {tmp_path}/sources {SOURCES}", command), {}
    done = play(tmp_path, command, env=env)
    least, most, done.stdout = done.stdout.split(maxsplit=2)
    assert_unharmed(tmp_path, done, 2)
    first, second = (event["ts"] * 1000 for event in timeline(tmp_path) if event["name"] == "cuLaunchKernel")
    assert int(least) <= second - first <= int(most)

    # Where the counter is trusted it is read, which is how the program would have told.
    trusted = "tsc" in SOURCES.read_text().split() and "nonstop_tsc" in Path("/proc/cpuinfo").read_text()
    play(tmp_path, [program("cycle_counter")], expect=-signal.SIGSEGV if trusted else OWN_STATUS)
