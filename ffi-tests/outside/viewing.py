"""Has the real XProf read XSpaces."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import support

# Without these, TensorFlow, JAX and XProf look for a cloud's services.
OFFLINE = {"NO_GCE_CHECK": "true", "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
# Compiling TensorFlow's modules anew takes most of each run.
OFFLINE |= {"PYTHONDONTWRITEBYTECODE": ""}

HARMLESS = [
    # XProf 2.24 says these of any profile,
    "No UnifiedProfileProcessor",
    "Unified processor not found",
    # and these of any GPU's. The "1" is a truth value, which it takes for the id of a line that it has added itself.
    "No CoreDetails",
    "clashing display ID: 1.",
    # We give it no model of the device to work out peak FLOPS from.
    "device vendor",
]


@dataclass
class View:
    slices: list[dict[str, Any]]
    kernels: list[dict[str, Any]]
    memory: dict[str, Any]

    def named(self, name: str) -> list[dict[str, Any]]:
        return [event for event in self.slices if event["name"] == name]

    def on_devices(self) -> list[dict[str, Any]]:
        return [event for event in self.slices if event["line"].startswith("Stream #")]

    def notes(self) -> list[str]:
        return [event["name"] for event in self.slices if event["line"] == "gputap"]

    def peak(self, allocator: str) -> int:
        return int(self.memory[allocator]["profileSummary"]["peakStats"]["peakBytesInUse"])


def in_xprof(*files: Path) -> list[View]:
    """It fails if XProf logs a complaint."""
    command = [support.installed("xprof") / "bin/python", support.WORKLOADS / "read_in_xprof.py", *files]
    done = support.run(command, OFFLINE)
    logged = [line for line in done.stderr.splitlines() if re.match(r"[EW]\d{4} ", line)]
    complaints = [line for line in logged if not any(words in line for words in HARMLESS)]
    assert not complaints, complaints
    return [View(**view) for view in json.loads(done.stdout)]
