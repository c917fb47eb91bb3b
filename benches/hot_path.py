"""What tracing costs the traced process."""

import socket
import statistics
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bench import BUILD, CACHE, PROGRAMS, Env, Figure, compile_program, run, size_of

Samples = dict[str, list[float]]

TRACY = CACHE / "tracy"
TRACY_GREETING = b"TracyPrf" + struct.pack("<I", 83)
TRACY_FLAGS = [f"-DTRACY_{flag}" for flag in ("ENABLE", "ONLY_LOCALHOST", "ONLY_IPV4", "NO_BROADCAST", "NO_SAMPLING")]
TRACY_FLAGS += [f"-DTRACY_NO_{part}" for part in ("SYSTEM_TRACING", "CALLSTACK", "CRASH_HANDLER", "FRAME_IMAGE")]
PRELOAD = {"LD_PRELOAD": BUILD / "libgputap_preload.so"}


def ratio(samples: Samples, one: str, other: str) -> float:
    """The median over the turns, each compared within itself."""
    return statistics.median(a / b for a, b in zip(samples[one], samples[other], strict=True))


def with_added(samples: Samples, name: str, direct: str) -> Samples:
    return samples | {"added": [a - b for a, b in zip(samples[name], samples[direct], strict=True)]}


def added(samples: Samples, name: str, direct: str) -> float:
    return statistics.median(with_added(samples, name, direct)["added"])


def drain_tracy(port: int, received: list[int]) -> None:
    """Takes Tracy's stream as its viewer does, from the port that we gave it on loopback."""
    for _ in range(1000):
        with socket.socket() as viewer:
            if viewer.connect_ex(("127.0.0.1", port)) == 0:
                viewer.sendall(TRACY_GREETING)
                while data := viewer.recv(1 << 20):
                    received.append(len(data))
                return
        time.sleep(0.01)


def spans(folder: Path) -> Iterator[Figure]:
    client = folder / "tracy.o"
    run(["g++", "-std=c++17", "-O2", "-c", *TRACY_FLAGS, TRACY / "TracyClient.cpp", "-o", client])
    program = compile_program("spans", folder, *TRACY_FLAGS, f"-isystem{TRACY}", client)
    for threads in (1, 2):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        received: list[int] = []
        viewer = threading.Thread(target=drain_tracy, args=(port, received), daemon=True)
        viewer.start()
        samples = run([program, folder / f"trace{threads}", str(threads)], {"TRACY_PORT": str(port)}).samples()
        on = f"{threads} thread{'s' * (threads > 1)}"
        for name in ("floor", "gputap", "tracy", "tracy_named", "tracy_inline", "mutex"):
            yield Figure(f"span, {on}: {name}", statistics.median(samples[name]), "ns")
        yield Figure(f"span, {on}: gputap over the floor", ratio(samples, "gputap", "floor"), "x", at_most=1.25)
        yield Figure(f"span, {on}: Tracy's C ABI over gputap", ratio(samples, "tracy", "gputap"), "x", at_least=3)
        yield Figure(f"span, {on}: the same with a copied name", ratio(samples, "tracy_named", "gputap"), "x")
        yield Figure(f"span, {on}: drained from Tracy", sum(received) / 1e6, "MB", at_least=1)
        yield Figure(f"span, {on}: dropped", samples["dropped"][0], "", at_most=0)


class Hooks:
    """benches/programs/hooks.cpp, on a driver that does nothing."""

    def __init__(self, folder: Path) -> None:
        driver = folder / "libcuda.so.1"
        strict = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        run(["gcc", *strict, PROGRAMS / "empty_driver.c", "-o", driver])
        self.program = compile_program("hooks", folder, cuda_headers(), driver, f"-Wl,-rpath,{folder}")
        self.folder, self.trace, self.runs = folder, folder, 0

    def idle(self, *arguments: str | Path) -> Samples:
        return run([self.program, *arguments], PRELOAD | {"GPUTAP_DEVICE_TIMING": "off"}).samples()

    def recorded(self, *arguments: str, env: Env | None = None) -> Samples:
        self.runs += 1
        self.trace = self.folder / f"trace{self.runs}"
        settings = {**PRELOAD, "GPUTAP_OUTPUT": self.trace, "GPUTAP_DEVICE_TIMING": "off", **(env or {})}
        return run([self.program, *arguments], settings).samples()


def cuda_headers() -> str:
    return f"-isystem{CACHE}/cuda13/nvidia/cu13/include"


def hooks(folder: Path) -> Iterator[Figure]:
    program = Hooks(folder)
    samples = program.recorded("calls")
    yield Figure("floor", statistics.median(samples["floor"]), "ns")
    for call in ("launch", "default launch", "copy", "wait"):
        direct = f"direct {call.split()[-1]}"
        yield Figure(f"recorded {call}: added", added(samples, call, direct), "ns")
        over_floor = ratio(with_added(samples, call, direct), "added", "floor")
        yield Figure(f"recorded {call}: over the floor", over_floor, "x", at_most=1.75 if "launch" in call else None)
    yield Figure("recorded calls: dropped", samples["dropped"][0], "", at_most=0)
    for when, samples in (("idle", program.idle("calls")), ("stopped", program.idle("stopped", folder / "session"))):
        for call in ("launch", "copy", "wait"):
            yield Figure(f"{when} {call}: added", added(samples, call, f"direct {call}"), "ns", at_most=3)


def rates(folder: Path) -> Iterator[Figure]:
    program = Hooks(folder)
    samples = program.recorded("tail")
    yield Figure("launch beside the writer: median", samples["median"][0], "ns")
    yield Figure("launch beside the writer: 99.9th percentile", samples["p999"][0], "ns", at_most=1000)
    yield Figure("launch beside the writer: 99.99th percentile", samples["p9999"][0], "ns")
    samples = program.recorded("sustained", "5.01e6")
    yield Figure("sustained: launches", samples["rate"][0] / 1e6, "M/s", at_least=5)
    yield Figure("sustained: dropped", samples["dropped"][0], "", at_most=0)
    yield Figure("sustained: writer thread, a launch", samples["writer"][0], "ns")
    yield Figure("sustained: disk, a launch", size_of(program.trace) / samples["launches"][0], "B", at_most=8)
    bare = run([program.program, "sustained", "5.01e6"]).samples()["resident"][0]
    yield Figure("sustained: memory added", (samples["resident"][0] - bare) / 1e6, "MB", at_most=32)
    samples = program.recorded("sustained", "1e5")
    yield Figure("100,000 a second: disk, a launch", size_of(program.trace) / samples["launches"][0], "B", at_most=8)
    yield Figure("bursts of 100,000: dropped", program.recorded("bursts")["dropped"][0], "", at_most=0)


def other_costs(folder: Path) -> Iterator[Figure]:
    program = Hooks(folder)
    yield Figure(
        "launch with an empty listener: added", added(program.idle("listener"), "launch", "direct launch"), "ns"
    )
    marked = program.recorded("launches", env={"GPUTAP_PROGRESS_MARKS": "on"})
    yield Figure("launch with progress marks: added", added(marked, "launch", "direct launch"), "ns")
    for depth in ("0", ""):
        samples = program.recorded("memory", env={"GPUTAP_STACK_DEPTH": depth})
        stack = "no stack" if depth else "a stack of 25 frames"
        yield Figure(f"allocation and free, {stack}: added", added(samples, "pair", "direct pair"), "ns")
    yield from device_timing(folder)
    first = statistics.median(program.recorded("first")["first"][0] for _ in range(9))
    yield Figure("first recorded call", first / 1e6, "ms")
    starts = [run(["true"], PRELOAD).seconds - run(["true"]).seconds for _ in range(41)]
    yield Figure("start of a program without CUDA: added", statistics.median(starts) * 1e3, "ms")
    for library in ("libgputap.so", "libgputap_preload.so"):
        yield Figure(library, (BUILD / library).stat().st_size / 1e6, "MB")


def device_timing(folder: Path) -> Iterator[Figure]:
    """On the simulator, so these figures include its work and none of a real driver's."""
    simulator = BUILD / "sim"
    program = compile_program("timed", folder, cuda_headers(), simulator / "libcuda.so.1")
    env: Env = {**PRELOAD, "LD_LIBRARY_PATH": simulator, "GPUTAP_SIM_KERNEL_NS": "0", "GPUTAP_OUTPUT": folder / "trace"}
    costs = {
        mode: run([program], {**env, "GPUTAP_DEVICE_TIMING": mode}).samples() for mode in ("off", "cupti", "events")
    }
    for mode in ("cupti", "events"):
        for where in ("thread", "process"):
            more = statistics.median(costs[mode][where]) - statistics.median(costs["off"][where])
            yield Figure(f"launch timed by {mode}, simulated driver: added to the {where}", more, "ns")
