"""Binds the few functions of libgputap.so that the package calls."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os

from ._paths import library_path

INVALID_STATE = 4
RANGE_USER, RANGE_OPERATOR, RANGE_STEP = 0, 1, 2


class Error(RuntimeError):
    """gputap could not do what was asked."""

    __module__ = "gputap"


class RecordingOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        ("output", ctypes.c_char_p),
        ("ring_dir", ctypes.c_char_p),
        ("sources", ctypes.c_int32),
        ("reserved", ctypes.c_uint32),
    ]


def loaded() -> ctypes.CDLL | None:
    """The copy that is in the process already, as it is under `gputap run`."""
    try:
        return ctypes.CDLL("libgputap.so", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


@functools.cache
def library() -> ctypes.CDLL:
    try:
        found = loaded() or ctypes.CDLL(library_path())
    except OSError as error:
        raise Error(f"cannot load the library: {error}") from None
    found.gputapLastError.restype = ctypes.c_char_p
    return found


@functools.cache
def quick() -> ctypes.PyDLL:
    """The library, for short calls. They keep the GIL, since getting it back can take milliseconds."""
    return ctypes.PyDLL("libgputap.so", handle=library()._handle)


def check(status: int) -> None:
    if status != 0:
        raise Error(library().gputapLastError().decode(errors="replace"))


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"gputap: {text}\n".encode(errors="replace"))
