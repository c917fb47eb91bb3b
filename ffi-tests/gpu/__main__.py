"""Checks gputap on this machine's GPU, in at most eight minutes."""

import argparse
import os
import signal
import sys
import tempfile
import zipfile
from pathlib import Path

import cases
import runner
from machine import Machine


def temporary(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gputap-check-", dir=parent, ignore_cleanup_errors=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check"), help="the folder for the results")
    parser.add_argument("--simulate", action="store_true", help="use the simulated driver, to test the check itself")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="run only the cases whose names start with these")
    arguments = parser.parse_args()
    names = [case.name for case in cases.ALL]
    for wanted in arguments.cases:
        if not any(name.startswith(wanted) for name in names):
            parser.error(f"no case starts with {wanted!r}; there are: {', '.join(names)}")
    chosen = [case for case in cases.ALL if case.name.startswith(tuple(arguments.cases or [""]))]

    bundle = Path(__file__).parent
    if not zipfile.is_zipfile(bundle):
        parser.error("run the file that bundle.py makes")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A program that runs out of time leaves its ring, so the rings get a folder that goes away.
    shared = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with temporary(None) as scratch, temporary(shared) as rings, zipfile.ZipFile(bundle) as files:
        files.extractall(Path(scratch, "bundle"))
        machine = Machine(Path(scratch), Path(rings), arguments.simulate)
        machine.gputap.chmod(0o700)
        return 0 if runner.run(chosen, machine, arguments.output) else 1


if __name__ == "__main__":
    sys.exit(main())
