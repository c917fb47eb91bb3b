"""Records a stretch of the program, and reads a trace's report."""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
from collections.abc import Iterator
from typing import Any

from . import _core, _ranges, pytorch
from ._paths import cli_path


@contextlib.contextmanager
def profile(output: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a trace of the block into the folder `output`, with PyTorch's operators if that has been imported.

    Raises Error if the trace cannot be started. A process has one trace at a time: if it has one already, as under
    `gputap run`, the events go there, with a warning.
    """
    folder = os.fsencode(output)
    if b"\0" in folder:
        raise ValueError("the folder's name holds a null character")
    library = _core.library()
    with pytorch._following():
        options = _core.RecordingOptions(ctypes.sizeof(_core.RecordingOptions), folder)
        status = library.gputapStartRecording(ctypes.byref(options))
        if status == _core.INVALID_STATE:
            warnings.warn(f"gputap: a trace is being written already, and nothing goes to {output}", stacklevel=3)
            # That trace goes on, and so do the steps that began before the block.
            around = _ranges.thread.loop
            try:
                yield
            finally:
                if _ranges.thread.loop is not around:
                    _ranges.thread.loop.end()
            return
        _core.check(status)
        try:
            yield
        finally:
            _ranges.thread.loop.end()
            # A full disk must not end the program, nor hide its own exception.
            if library.gputapStopRecording() not in (0, _core.INVALID_STATE):
                warnings.warn(f"gputap: {library.gputapLastError().decode(errors='replace')}", stacklevel=3)


def report(trace: str | os.PathLike[str]) -> dict[str, Any]:
    """What `gputap report --json` says of a trace. Raises Error if it cannot be read."""
    import json
    import subprocess

    try:
        done = subprocess.run([cli_path(), "report", "--json", "--", trace], capture_output=True, check=False)
    except OSError as error:
        raise _core.Error(f"cannot run the gputap command: {error}") from None
    if done.returncode != 0:
        why = done.stderr.decode(errors="replace").strip().removeprefix("gputap: ")
        raise _core.Error(why or f"the gputap command ended with status {done.returncode}")
    return dict(json.loads(done.stdout))
