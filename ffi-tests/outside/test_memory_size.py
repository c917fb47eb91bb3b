"""`gputap memory` and the pprof export take no more memory for a longer trace."""

import json
import sys

from support import run
from tracing import GPUTAP, gputap_run

# A process's peak starts from that of the one that made it, so a small one stands in between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def test_five_times_the_allocations_take_no_more_memory(workload, tmp_path):
    peaks = []
    for count in (80_000, 400_000):
        folder, flags = tmp_path / str(count), ["--stack-depth", "0", "--device-timing", "cupti"]
        gputap_run(folder, [workload("churn"), str(count)], {"GPUTAP_SIM_KERNEL_NS": "0"}, *flags)
        export = ["export", "--format", "pprof", "-o", folder / "profile", folder / "trace"]
        commands = (export, ["memory", "--json", folder / "trace"])
        done = [run([sys.executable, "-c", MEASURE, GPUTAP, *words]) for words in commands]
        peaks.append([int(one.stderr.split()[-1]) for one in done])
        (memory,) = json.loads(done[1].stdout)["processes"]
        assert memory["pools"][0]["peak"]["holders"][0]["owner"]["range"] == "layer"
    print(peaks)
    assert all(long < short + 8192 for short, long in zip(*peaks, strict=True)), peaks
