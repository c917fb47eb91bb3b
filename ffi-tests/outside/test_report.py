"""`gputap report` on our own traces, on PyTorch's, and on files that are neither."""

import gzip
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from cli_support import GPUTAP, Command, gputap, kineto, only_line, only_process, real_trace, report

Workload = Callable[..., Path]

REAL = [
    "bert-h100.json.gz",
    "qwen-h100.json.gz",
    "vllm-graph-rocm.json.gz",
    "two-ranks/rank-0.json.gz",
    "two-ranks/rank-1.json.gz",
    "event-sync-streams.json.gz",
    "no-gpu.json.gz",
    "resnet50-workers0.json.gz",
    "resnet50-workers4.json.gz",
]


@pytest.fixture
def trace(workload: Workload, tmp_path: Path) -> Path:
    """The file of a process that launched three kernels, with no device timing."""
    gputap("run", "--simulate", "--device-timing", "off", "-o", tmp_path / "out", "--", workload("endings"), "finish")
    [file] = (tmp_path / "out").iterdir()
    return file


def test_figures_are_counted_or_null_and_say_simulated(trace: Path) -> None:
    process = only_process(trace)
    assert process["calls"] == {
        "launch": 3,
        "graph_launch": 0,
        "memcpy": 0,
        "memset": 0,
        "wait": 1,
        "alloc": 1,
        "free": 0,
    }
    unknown = dict.fromkeys(["total_ns", "median_ns", "p99_ns"])
    assert process["kernels"] == [{"name": "gemm(float*, int)", "count": 3, "timed": 0} | unknown]
    assert process["failed_calls"] == [{"name": "cuMemAlloc_v2", "status": 2, "count": 1}]
    [device] = process["devices"]
    assert (device["kernels"], device["span_ns"], device["idle"]["host_late_ns"]) == (3, None, None)
    assert (process["ending"], process["simulated"], process["device_timing"][0]["mode"]) == ("finished", True, "off")
    text = gputap("report", trace).stdout
    assert all(
        part in text for part in ("simulated", "gemm(float*, int)", "CUDA_ERROR_OUT_OF_MEMORY", "no device times")
    )


def test_a_trace_is_known_by_its_content(trace: Path, tmp_path: Path) -> None:
    expected = only_process(trace)
    for name, content in {"renamed.json": trace.read_bytes(), "packed": gzip.compress(trace.read_bytes())}.items():
        (tmp_path / name).write_bytes(content)
        assert only_process(tmp_path / name) == expected
        piped = subprocess.run(
            [GPUTAP, "report", "--json", "/dev/stdin"], input=content, capture_output=True, check=True
        )
        assert json.loads(piped.stdout)["processes"][0]["calls"] == expected["calls"]


def test_other_files_in_the_folder_change_nothing(trace: Path) -> None:
    expected, folder = only_process(trace), trace.parent
    for name in ("a.ring", "a.run_metadata.pb", "notes.txt"):
        (folder / name).write_bytes(b"\n\x01\x02")
    os.mkfifo(folder / "pipe")
    gputap("export", "--format", "chrome", "-o", folder / "export.json", folder)
    assert (only_process(folder), report(folder)["warnings"]) == (expected, [])
    (folder / "z.gputap.gz").write_bytes(gzip.compress(trace.read_bytes()))
    (folder / "zz.gputap").write_bytes(b"")
    assert only_process(folder) == expected
    copy, empty = report(folder)["warnings"]
    assert "is a copy of" in copy and "is empty" in empty


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_truncated_trace_says_so(trace: Path, pack: Callable[[bytes], bytes]) -> None:
    trace.write_bytes(pack(trace.read_bytes())[:-20])
    process = only_process(trace)
    assert process["ending"] == "cut_off" and "cut off" in process["warnings"][0]
    assert process["warnings"][0] in gputap("report", trace).stdout


def test_a_hung_program_shows_its_open_call_alive_and_dead(workload: Workload, tmp_path: Path) -> None:
    command: Command = [GPUTAP, "run", "--simulate", "-o", tmp_path, "--", workload("endings"), "hangs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        assert run.stdout
        pid = int(run.stdout.readline())
        try:
            deadline = time.monotonic() + 60
            while not (alive := only_process(tmp_path))["open_calls"] and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            os.kill(pid, signal.SIGKILL)
    for process, ending in ((alive, "running"), (only_process(tmp_path), "abrupt")):
        assert (process["ending"], process["calls"]["launch"]) == (ending, 4)
        assert [(call["name"][:16], call["thread"]) for call in process["open_calls"]] == [("cuCtxSynchronize", pid)]
    assert "Never returned cuCtxSynchronize" in gputap("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"hello\n", "plain text"),
        (b"\x7fELF\x02", "a program"),
        (b"PK\x03\x04", "zip archive"),
        (gzip.compress(b"<html>"), "HTML"),
        (b'{"name": "x"}', 'keys ["name"]'),
        (b"[" * 10_000, "nested more than 128"),
        (b"GPUTAP\r\n\x63" + bytes(15), "newer gputap"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_gets_its_cause(content: bytes | None, cause: str, tmp_path: Path) -> None:
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    done = gputap("report", tmp_path / "file", expect=1)
    assert done.stdout == "" and cause in only_line(done.stderr) and str(tmp_path / "file") in done.stderr


def test_a_folder_without_traces_says_so(tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text('{"layers": 2}')
    assert "holds no trace" in only_line(gputap("report", tmp_path, expect=1).stderr)


def test_names_stay_text_and_whole(tmp_path: Path) -> None:
    names = ["\x1b[2J\x9b31m\u202egnp.exe\nGPU 9\x7f", "void k<" + "std::tuple<int, float>, " * 300 + "int>(int)"]
    file = kineto(tmp_path / "t.json", *names)
    text, as_json = gputap("report", file).stdout, gputap("report", "--json", file).stdout
    assert not set(text + as_json) & set("\x1b\x9b\u202e\x7f") and "\nGPU 9" not in text
    assert max(len(line) for line in text.splitlines() if "Imported" not in line) <= 120
    assert sorted(kernel["name"] for kernel in json.loads(as_json)["processes"][0]["kernels"]) == sorted(names)


@pytest.mark.parametrize("command", [["report"], ["report", "--json"], ["export", "--format", "chrome", "-o", "-"]])
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(command: list[str], tmp_path: Path) -> None:
    full: Command = [GPUTAP, *command, kineto(tmp_path / "t.json", "gemm")]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(full, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
    with open("/dev/full", "w") as device:
        done = subprocess.run(full, stdout=device, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1 and "No space left" in only_line(done.stderr)


@pytest.mark.parametrize("name", REAL)
def test_real_traces_give_the_expected_figures(name: str) -> None:
    expected = json.loads(real_trace("expected.json").read_text())
    assert sorted(expected) == sorted(REAL)
    process = only_process(real_trace(name))
    peaks = {"peak_allocated_bytes": None, "peak_reserved_bytes": None}
    figures = [{key: device[key] for key in device.keys() - {"name", "uuid"}} for device in process["devices"]]
    assert figures == [peaks | device for device in expected[name]]
    assert (process["warnings"], process["dropped"], process["simulated"]) == ([], 0, False)
    assert sum(kernel["count"] for kernel in process["kernels"]) == sum(device["kernels"] for device in figures)


def test_a_folder_of_ranks_is_listed_by_rank(tmp_path: Path) -> None:
    for rank in (10, 2):
        kineto(tmp_path / f"rank-{rank}.json", "gemm", rank=rank)
    assert [process["rank"] for process in report(tmp_path)["processes"]] == [2, 10]


def test_a_real_trace_saved_another_way_reads_the_same(tmp_path: Path) -> None:
    original = real_trace("bert-h100.json.gz")
    document = json.loads(gzip.decompress(original.read_bytes()), parse_float=str, parse_int=str)
    document["traceEvents"].reverse()
    text = json.dumps(document, sort_keys=True, indent=1).replace("\n", "\r\n")
    (tmp_path / "saved").write_bytes(text.encode("utf-8-sig"))
    assert only_process(tmp_path / "saved") == only_process(original)


def test_a_real_trace_cut_in_half_gives_what_it_holds(tmp_path: Path) -> None:
    packed = real_trace("two-ranks/rank-0.json.gz").read_bytes()
    (tmp_path / "half.gz").write_bytes(packed[: len(packed) * 3 // 4])
    process = only_process(tmp_path / "half.gz")
    assert process["ending"] == "cut_off" and 0 < process["devices"][0]["kernels"] < 1154
    assert "cut off" in process["warnings"][0]
