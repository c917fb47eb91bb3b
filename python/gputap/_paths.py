"""Where the package keeps its files."""

import os

PACKAGE = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The folder of gputap.h and gputap.hpp."""
    return os.path.join(PACKAGE, "include")


def library_path() -> str:
    """The packaged libgputap.so. If the process has another already, this one forwards to it."""
    return os.path.join(PACKAGE, "lib", "libgputap.so")
