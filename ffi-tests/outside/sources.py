"""Reads the declarations in gputap's source that NVIDIA's headers and libraries are to judge."""

import re
from dataclasses import dataclass

from support import ROOT


@dataclass(frozen=True)
class Function:
    name: str
    parameters: list[str]
    """The Rust type of each."""
    since: int = 0

    @property
    def base(self) -> str:
        return self.name.split("_")[0]

    @property
    def per_thread(self) -> bool:
        return self.name.endswith(("_ptsz", "_ptds"))


def types(parameters: str) -> list[str]:
    return [parameter.split(":", 1)[1].strip() for parameter in parameters.split(",") if parameter.strip()]


def hooked(prefix: str = "cu[A-Z]") -> list[Function]:
    """The rows of the table of hooks, one for each export."""
    table = (ROOT / "src/cuda/driver/table.rs").read_text()
    rows = re.findall(rf"^ +(\d+) ((?:{prefix}\w+ )+)\((.*?)\)\s+=>", table, re.MULTILINE)
    return [Function(name, types(rest), int(since)) for since, names, rest in rows for name in names.split()]


def called(path: str) -> list[Function]:
    """The functions that gputap itself calls, as one file declares them."""
    declarations = re.findall(r"^ +fn (cu\w+)\(([^)]*)\);", (ROOT / path).read_text(), re.MULTILINE)
    return [Function(name, types(parameters)) for name, parameters in declarations]


NCCL_HOOKS = {
    name: Function(name, types(parameters))
    for name, parameters in re.findall(
        r"^ +(nccl\w+) \((.*?)\) =>", (ROOT / "src/cuda/nccl/table.rs").read_text(), re.MULTILINE
    )
}
"""The rows of the table of NCCL's hooks."""
