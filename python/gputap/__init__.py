"""gputap, a GPU tracer. Importing it loads no library and no framework."""

from ._paths import get_include

__all__ = ["get_include"]
