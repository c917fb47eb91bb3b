"""Times `gputap hang` on the folder of a large job that runs on other hosts: python benches/hang.py GPUTAP [RANKS].

The files are made here from the format's description, and a thread keeps their heartbeats going. Each rank has a
communicator of all ranks and one of its host's eight, and stands in an all-reduce that one rank never entered.
"""

import json
import random
import struct
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

START, EVENTS, STATUS = 1, 3, 4
WAIT, COLLECTIVE = 5, 9
SECOND = 1_000_000_000
HEARTBEAT_S = 0.75
RUNS = 3
SEQUENCE = 5000
# Stands for a rank's events, 256 KiB in all. It is more than `hang` reads of a file, however long that is.
BLOCKS, EVENTS_PAYLOAD = 16, random.Random(0).randbytes(16 << 10)


def varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(tag: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(data)) + data


def message(**fields: int | str | bytes) -> bytes:
    """Protobuf. Each keyword ends with its tag."""
    return b"".join(field(int(name.rsplit("_", 1)[1]), value) for name, value in fields.items())


def fixed64(tag: int, number: int) -> bytes:
    return varint(tag << 3 | 1) + struct.pack("<Q", number)


def record(kind: int, api: int, at: int, *operation: int) -> bytes:
    head = 6 + len(operation) | kind << 10 | 1 << 23 | 1 << 40
    return field(1, b"".join(map(varint, [head, at, at, api, 1, 7, *operation])))


def all_reduce(communicator: int, sequence: int, at: int) -> bytes:
    return record(COLLECTIVE, 1, at, communicator | 0x0701 << 32, sequence, 1 << 20, 0xFFFFFFFF)


class Rank:
    """Its monotonic clock is its wall clock."""

    def __init__(self, folder: Path, rank: int, ranks: int, attempt: int, entered: int, stopped_at: int) -> None:
        host, began = f"node{rank // 8}", stopped_at - 600 * SECOND
        self.path, self.blocks = folder / f"{host}-{rank % 8 + 100}-{attempt}.gputap", 0
        identity = message(host_1=host, pid_2=rank % 8 + 100, boot_4=host, rank_9=rank, size_11=ranks, since_13=began)
        start = self.block(START, field(1, identity) + fixed64(3, attempt << 32 | rank))
        events = b"".join(self.block(EVENTS, EVENTS_PAYLOAD) for _ in range(BLOCKS))
        self.path.write_bytes(b"GPUTAP\r\n" + struct.pack("<IIQ", 1, 0, 0) + start + events)

        self.stopped_at, self.queue = stopped_at, b""
        self.rest = field(6, message(since_1=began, last_call_2=stopped_at))
        self.rest += field(9, message(id_1=1, text_2="ncclAllReduce"))
        self.rest += field(9, message(id_1=2, text_2="cuStreamSynchronize"))
        for number, key, place, size, last in (1, 0, rank, ranks, entered), (2, 1 + rank // 8, rank % 8, 8, 70):
            communicator = message(id_1=number, place_3=place, size_4=size) + fixed64(2, attempt << 32 | key)
            latest = b"".join(field(3, all_reduce(number, last - back, stopped_at)) for back in reversed(range(8)))
            self.rest += field(8, message(communicator_1=communicator, entered_2=last) + latest)
        if entered == SEQUENCE:
            self.rest += field(3, record(WAIT, 2, stopped_at, 1))
            call = all_reduce(1, entered, stopped_at)
            self.queue = field(
                3, message(id_2=7, count_3=1, confirmed_4=1, since_5=stopped_at, call_6=call, reached_7=1)
            )

    def block(self, kind: int, payload: bytes) -> bytes:
        header = b"\xf7GT\xb1" + struct.pack("<IQQII", kind, self.blocks, 0, len(payload), zlib.crc32(payload))
        self.blocks += 1
        return header + struct.pack("<I", zlib.crc32(header)) + payload

    def beat(self, at: int, whole: bool = True) -> None:
        streams = message(checked_1=at, advanced_2=self.stopped_at) + self.queue
        block = self.block(STATUS, message(at_1=at, streams_7=streams) + self.rest)
        with self.path.open("ab") as file:
            file.write(block if whole else block[: len(block) // 2])


def timed(gputap: Path, folder: Path, cause: str, culprit: int, missing: list[int]) -> float:
    """The median of a few runs, each of which has to give the right verdict."""
    times = []
    for _ in range(RUNS):
        began = time.monotonic()
        done = subprocess.run([gputap, "hang", "--json", folder], capture_output=True, check=False)
        times.append(time.monotonic() - began)
        verdict = json.loads(done.stdout)
        found = [(fault["cause"], fault["culprit_ranks"]) for fault in verdict["faults"]]
        if (done.returncode, found, verdict["missing_ranks"]) != (3, [(cause, [culprit])], missing):
            raise RuntimeError(f"wrong verdict: {verdict['summary']} {found} {verdict['missing_ranks']}")
    return sorted(times)[RUNS // 2]


def measure(gputap: Path, ranks: int) -> dict[str, float]:
    """Seconds for a folder in which all is there, and for one that is flawed.

    The flawed one also has a whole earlier run that was killed. Of every 64 ranks, one's file is missing, one's is cut
    in its first block and one's in a heartbeat. Its culprit is silent, so `hang` waits its full time for a heartbeat.
    """
    chance, now = random.Random(ranks), time.time_ns()
    culprit, *flawed = chance.sample(range(ranks), 1 + 3 * max(1, ranks // 64))
    with tempfile.TemporaryDirectory() as name:
        folder, stop = Path(name), threading.Event()
        living = {r: Rank(folder, r, ranks, 2, SEQUENCE - (r == culprit), now - 60 * SECOND) for r in range(ranks)}
        lock = threading.Lock()

        def beat() -> None:
            with lock:
                for rank in living.values():
                    rank.beat(time.time_ns())

        def keep_beating() -> None:
            while not stop.wait(HEARTBEAT_S):
                beat()

        beat()
        heart = threading.Thread(target=keep_beating)
        heart.start()
        try:
            whole = timed(gputap, folder, "never_entered", culprit, [])
            for number in range(ranks):
                Rank(folder, number, ranks, 1, SEQUENCE, now - 7200 * SECOND).beat(now - 3600 * SECOND)
            with lock:
                del living[culprit]
                for number in flawed[0::3]:
                    living.pop(number).path.unlink()
                for number in flawed[1::3]:
                    path = living.pop(number).path
                    path.write_bytes(path.read_bytes()[:70])
                for number in flawed[2::3]:
                    living[number].beat(time.time_ns(), whole=False)
            missing = sorted(flawed[0::3] + flawed[1::3])
            return {"whole_s": whole, "flawed_s": timed(gputap, folder, "frozen_or_dead", culprit, missing)}
        finally:
            stop.set()
            heart.join()


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    print(json.dumps(measure(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 1024)))


if __name__ == "__main__":
    main()
