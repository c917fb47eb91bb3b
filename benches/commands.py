"""What reading a trace costs."""

import gzip
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import CACHE, GPUTAP, SHARED, Command, Figure, Ran, compile_program, run

USUAL_EVENTS = 1_000_000
#: Ten times the job may take this many times the time or memory, which leaves room for noise.
MOST_GROWTH = 13
KINETO_COPIES = 100
HTA = """
import sys, time
from hta.trace_analysis import TraceAnalysis
began = time.monotonic()
TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True).get_temporal_breakdown(visualize=False)
print(time.monotonic() - began)
"""


def training(folder: Path, events: int, *, timed: bool = True) -> tuple[Path, float]:
    """A trace of benches/programs/training.cpp, and how many events it has."""
    program = folder / "training" if (folder / "training").exists() else compile_program("training", folder)
    trace = folder / f"trace-{events}-{timed}"
    return trace, run([program, trace, str(events), str(int(timed))]).samples()["events"][0]


def best(command: Command, tries: int = 3) -> Ran:
    return min((run(command) for _ in range(tries)), key=lambda ran: ran.seconds)


def report(folder: Path) -> Iterator[Figure]:
    for timed in (False, True):
        trace, events = training(folder, 50_000_000, timed=timed)
        ran = best([GPUTAP, "report", trace])
        name = f"report, {events / 1e6:.0f} million events {'with' if timed else 'without'} device times"
        yield Figure(name, events / ran.seconds / 1e6, "M/s", at_least=10)
        yield Figure(f"{name}: cores", ran.cpu_seconds / ran.seconds, "")
        yield Figure(f"{name}: memory", ran.peak_mb, "MB", at_most=256)
        shutil.rmtree(trace)


def repeated(trace: dict[str, Any], copies: int) -> dict[str, Any]:
    """A real trace's events again and again, each time with later times, ids and steps."""
    once = [event for event in trace["traceEvents"] if event["ph"] != "M"]
    length = max(event["ts"] + event.get("dur", 0) for event in once) - min(event["ts"] for event in once)
    events = [event for event in trace["traceEvents"] if event["ph"] == "M"]
    for copy in range(copies):
        for event in once:
            later = event | {"ts": event["ts"] + copy * length}
            if "id" in event:
                later["id"] += copy << 22
            if "args" in event:
                ids = {key: id for key, id in event["args"].items() if key.lower() in ("correlation", "external id")}
                later["args"] = event["args"] | {key: id + (copy << 22) for key, id in ids.items()}
            if event["name"].startswith("ProfilerStep#"):
                later["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + copy * 100}"
            events.append(later)
    return {key: value for key, value in trace.items() if key != "traceEvents"} | {"traceEvents": events}


def kineto(folder: Path) -> Iterator[Figure]:
    real = json.loads(gzip.decompress(min((SHARED / "traces/two-ranks").glob("*.gz")).read_bytes()))
    large = folder / "kineto/rank-0.json"
    large.parent.mkdir()
    large.write_text(json.dumps(repeated(real, KINETO_COPIES), indent=1))
    ours, theirs = best([GPUTAP, "report", large]), run([CACHE / "viewers/bin/python", "-c", HTA, large.parent])
    their_seconds = float(theirs.output.splitlines()[-1])
    yield Figure("Kineto file", large.stat().st_size / 1e6, "MB")
    yield Figure("report", ours.seconds, "s")
    yield Figure("HolisticTraceAnalysis, its imports aside", their_seconds, "s")
    yield Figure("its time over ours", their_seconds / ours.seconds, "x", at_least=20)
    yield Figure("report: memory", ours.peak_mb, "MB")
    yield Figure("its memory over ours", theirs.peak_mb / ours.peak_mb, "x", at_least=10)


def every_command(trace: Path, output: Path) -> dict[str, Command]:
    formats = ("html", "pprof", "chrome", "perfetto", "parquet", "xspace")
    exports: dict[str, Command] = {
        f"export {name}": ["export", "--format", name, "-o", output / name, trace] for name in formats
    }
    return exports | {
        "report": ["report", trace],
        "diff": ["diff", trace, trace],
        "memory": ["memory", trace],
        "snapshot": ["snapshot", "-o", output / "snapshot", trace],
        "top": ["top", "--once", trace],
        "metrics": ["metrics", trace],
        "hang": ["hang", trace],
    }


def scaling(folder: Path) -> Iterator[Figure]:
    traces, output = [training(folder, events)[0] for events in (USUAL_EVENTS, 10 * USUAL_EVENTS)], folder / "out"
    for name in every_command(folder, output):
        runs = []
        for trace in traces:
            output.mkdir()
            runs.append(run([GPUTAP, *every_command(trace, output)[name]]))
            shutil.rmtree(output)
        usual, large = runs
        # GNU time counts in hundredths, so less than a twentieth of a second cannot be compared.
        growth = large.cpu_seconds / max(usual.cpu_seconds, 0.05)
        yield Figure(f"{name}: {large.cpu_seconds:.2f} s, growth", growth, "x", at_most=MOST_GROWTH)
        yield Figure(f"{name}: {large.peak_mb:.0f} MB, growth", large.peak_mb / usual.peak_mb, "x", at_most=MOST_GROWTH)
