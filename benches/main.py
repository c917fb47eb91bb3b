"""Runs the groups of benchmarks, and prints each figure beside its target. Exits with 1 if one was missed."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import commands
import hang
import hot_path
import keep
from bench import BUILD, GPUTAP, Figure


def hang_verdicts(_: Path) -> Iterator[Figure]:
    for ranks in (1024, 10240):
        for folder, seconds in hang.measure(GPUTAP, ranks).items():
            yield Figure(f"hang, {ranks} ranks, {folder.removesuffix('_s')} folder", seconds, "s")


def bounded_recording(_: Path) -> Iterator[Figure]:
    for name, value in keep.measure(BUILD, 100_000_000).items():
        yield Figure(f"--keep: {name.replace('_', ' ')}", value, "")


GROUPS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    "spans": hot_path.spans,
    "hooks": hot_path.hooks,
    "rates": hot_path.rates,
    "costs": hot_path.other_costs,
    "report": commands.report,
    "kineto": commands.kineto,
    "scaling": commands.scaling,
    "hang": hang_verdicts,
    "keep": bounded_recording,
}


def main() -> int:
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"there is no group {', '.join(unknown)}; the groups are {', '.join(GROUPS)}")
    missed = False
    for group in sys.argv[1:] or GROUPS:
        print(f"\n== {group}", flush=True)
        with tempfile.TemporaryDirectory(prefix="gputap-bench-") as folder:
            for figure in GROUPS[group](Path(folder)):
                print(figure, flush=True)
                missed |= figure.is_missed()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
