"""Works PyTorch's CUDA allocator, and prints its own figures beside gputap's after each move. It runs no kernel."""

import contextlib
import ctypes
import json
import random
import sys

import torch

MIB = 1 << 20


class Record(ctypes.Structure):
    words = ("struct_size", "address", "size", "allocated", "reserved", "time", "stream", "device_and_kind")
    _fields_ = [(name, ctypes.c_int64) for name in words]


def ours(totals={}):  # noqa: B006
    """The totals of the latest record."""
    record = Record(ctypes.sizeof(Record))
    while library.gputapPopMemoryRecord(recorder, ctypes.byref(record)) == 0:
        totals.update(allocated=record.allocated, reserved=record.reserved)
    return dict(totals)


def theirs(which="current"):
    stats = torch.cuda.memory_stats()
    return {"allocated": stats[f"requested_bytes.all.{which}"], "reserved": stats[f"reserved_bytes.all.{which}"]}


def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


library, recorder = ctypes.CDLL(sys.argv[1]), ctypes.c_uint64()
# A GputapMemoryRecorderOptions with GPUTAP_SOURCES_REPORTED.
options = (ctypes.c_uint64 * 3)(24, 0, 2)
assert library.gputapCreateMemoryRecorder(options, ctypes.byref(recorder)) == 0
assert library.gputapSetMemoryRecorderEnabled(recorder, True) == 0

live = [tensor(size) for size in (100, 3 * MIB, 30 * MIB, 700)]
del live[0]
if "late" in sys.argv:
    import gputap.pytorch

    gputap.pytorch.attach()
moves = [(ours(), theirs())]
choices, side = random.Random(1), torch.cuda.Stream()
for _ in range(300):
    move = choices.random()
    if move < 0.5 or not live:
        live.append(tensor(int(2 ** choices.uniform(3, 26))))
    elif move < 0.6:
        live.pop(choices.randrange(len(live))).record_stream(side)
    elif move < 0.9:
        live.pop(choices.randrange(len(live)))
    else:
        torch.cuda.empty_cache()
    moves.append((ours(), theirs()))
peak = theirs("peak")
live.append(torch.arange(1000, dtype=torch.int32).cuda())
with contextlib.suppress(torch.OutOfMemoryError):
    tensor(1 << 40)
live.clear()
torch.cuda.empty_cache()
moves.append((ours(), theirs()))
print(json.dumps({"moves": moves, "peak": peak}))
