"""Builds the GPU check as one file, which Python runs on a machine that has no Rust."""

import argparse
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MOST_BYTES = 40_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "target/gpu-check.pyz", help="the bundle's file")
    parser.add_argument("--gputap", type=Path, help="carry this binary instead of making a release build")
    arguments = parser.parse_args()
    if not arguments.gputap:
        subprocess.run(["cargo", "build", "--release", "--target-dir", ROOT / "target"], cwd=ROOT, check=True)

    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(arguments.output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.write(arguments.gputap or ROOT / "target/release/gputap", "gputap")
        for path in sorted(HERE.rglob("*")):
            name = path.relative_to(HERE)
            if path.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in name.parts):
                bundle.write(path, name)
    size = arguments.output.stat().st_size
    if size >= MOST_BYTES:
        arguments.output.unlink()
        sys.exit(f"the bundle came to {size / 1e6:.1f} MB, and must stay under 40: carry a release build")
    print(f"{arguments.output} ({size / 1e6:.1f} MB); on a machine with a GPU, run: python3 {arguments.output.name}")


if __name__ == "__main__":
    main()
