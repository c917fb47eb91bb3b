"""`python -m gputap.pytorch`: builds the adapter now, and prints where its libraries are."""

import argparse
import sys

from .._core import say
from ._build import Builder


def main() -> int:
    description = "Builds gputap's adapter for this Python's PyTorch, into $GPUTAP_PYTORCH_CACHE or your cache."
    argparse.ArgumentParser(prog="python -m gputap.pytorch", description=description).parse_args()
    try:
        import torch
    except ImportError as error:
        say(f"cannot import PyTorch: {error}")
        return 1
    status = 0
    for part, library in Builder(torch).libraries(retry=True).items():
        if isinstance(library, Exception):
            say(f"cannot build the adapter's {part}: {library}")
            status = 1
        else:
            print(library)
    return status


if __name__ == "__main__":
    sys.exit(main())
