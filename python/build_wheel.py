"""Hatchling's hook: puts the CLI, the libraries and the headers in the wheel, and tags it by the glibc they need."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        cli = built(Path(self.root)) / "gputap"
        self.staging = tempfile.TemporaryDirectory()
        # The package's folder is a prefix, with include/ and lib/. An editable install has it in the checkout.
        prefix = Path(self.root, "python/gputap") if version == "editable" else Path(self.staging.name)
        subprocess.run([cli, "install", "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
        if version != "editable":
            build_data["force_include"].update({str(prefix / name): f"gputap/{name}" for name in ("include", "lib")})
        build_data["shared_scripts"][str(cli)] = "gputap"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_{glibc_needed(cli)}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()


def built(root: Path) -> Path:
    """The folder of the build that GPUTAP_BUILD_DIR names, or of a new one."""
    if folder := os.environ.get("GPUTAP_BUILD_DIR"):
        return root / folder
    if not shutil.which("cargo"):
        raise SystemExit("gputap: building from source needs Rust's cargo; install that, or install a wheel")
    target = root / os.environ.get("CARGO_TARGET_DIR", "target")
    subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", target], cwd=root, check=True)
    return target / "release"


def glibc_needed(cli: Path) -> int:
    """The minor number of the newest symbol version. The CLI holds each library whole, and so their versions too."""
    return max(int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)(?=[\0.])", cli.read_bytes()))
