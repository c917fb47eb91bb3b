"""Runs a program until a deadline, and leaves none of its process group behind."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
Env = Mapping[str, str | Path]

# Once this is set, every program is ended as if its time were up.
interrupted = threading.Event()


class Failed(Exception):
    """A case cannot go on."""


class Skipped(Exception):
    """The machine lacks something that a case needs."""


@dataclass
class Finished:
    status: int
    output: str

    @property
    def told(self) -> dict[str, Any]:
        """What the program's TELL lines say."""
        lines = (line.partition("TELL ")[2] for line in self.output.splitlines())
        return {key: value for line in lines if line.startswith("{") for key, value in json.loads(line).items()}


def run(command: Command, env: Env, log: Path, deadline: float, expect: int | None = 0) -> Finished:
    """Runs in the log's folder. The output goes to the log, since a straggler could keep a pipe open."""
    variables = {name: str(value) for name, value in env.items()}
    with log.open("ab") as file:
        file.write(f"$ {shlex.join(map(str, command))}\n".encode())
        file.flush()
        begin = file.tell()
        child = subprocess.Popen(
            command,
            env=variables,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    late = False
    # The child is not reaped yet, so the group's id cannot pass to a stranger.
    while not late and not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        late = interrupted.wait(0.01) or time.monotonic() > deadline
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    # A process that is stuck in the driver outlives even that.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(2)

    output = log.read_bytes()[begin:].decode(errors="replace")
    if late or expect not in (None, child.returncode):
        how = "ran out of time" if late else ending(child.returncode)
        raise Failed(f"{log.stem} {how}\n{output[-1500:]}".strip())
    return Finished(child.returncode, output)


def ending(status: int) -> str:
    return f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
