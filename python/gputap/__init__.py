"""gputap, a GPU tracer. Importing it loads no library and no framework."""

from ._core import Error
from ._paths import get_include
from ._profile import profile, report
from ._ranges import range, step

__all__ = ["Error", "get_include", "profile", "range", "report", "step"]
