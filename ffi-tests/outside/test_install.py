"""gputap as a user gets it: installed by cargo outside the checkout, then built against by pkg-config and by CMake."""

import fcntl
import shlex
import tarfile
from pathlib import Path

import pytest
import support
from cli_support import Command, gputap, only_line

# Kept between runs, so that a warm one compiles only what has changed.
WORK = support.CACHE / "install"
BUILD_SECONDS = 3000
EXAMPLE = support.WORKLOADS / "installed.c"

CMAKE_PROJECT = f"""
cmake_minimum_required(VERSION 3.16)
project(example C)
find_package(gputap ${{WANTED}} REQUIRED)
add_executable(example "{EXAMPLE}")
target_link_libraries(example PRIVATE gputap::gputap)
"""


def mirror(files: dict[Path, bytes], folder: Path) -> None:
    """Makes the folder hold these files, touching only those that differ, since cargo goes by their times."""
    for path in folder.rglob("*"):
        if path.is_file() and path.relative_to(folder) not in files and ".git" not in path.relative_to(folder).parts:
            path.unlink()
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def from_package(scratch: Path) -> Command:
    manifest = support.ROOT / "Cargo.toml"
    support.run(
        ["cargo", "package", "--no-verify", "--allow-dirty", "--manifest-path", manifest, "--target-dir", scratch]
    )
    [crate] = scratch.glob("package/*.crate")
    with tarfile.open(crate) as archive:
        members = {Path(*Path(member.name).parts[1:]): archive.extractfile(member) for member in archive}
        mirror({name: file.read() for name, file in members.items() if file}, WORK / "package")
    assert "[profile.library]" in (WORK / "package/Cargo.toml").read_text(), "an optimized build needs it"
    return ["--path", WORK / "package"]


def from_git(_: Path) -> Command:
    """A repository of the working tree, so that what is not yet committed is tested too."""
    listed = support.run(["git", "-C", support.ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    names = [Path(name) for name in listed.stdout.split("\0") if (support.ROOT / name).is_file()]
    mirror({name: (support.ROOT / name).read_bytes() for name in names}, WORK / "repository")
    git: Command = [
        "git",
        "-C",
        WORK / "repository",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    support.run([*git, "init", "--quiet"])
    support.run([*git, "add", "--all"])
    if support.run([*git, "status", "--porcelain"]).stdout:
        support.run([*git, "commit", "--quiet", "--no-gpg-sign", "--message", "Working tree"])
    return ["--git", (WORK / "repository").as_uri(), "gputap"]


@pytest.fixture(scope="module", params=[from_package, from_git])
def installed(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The binary that `cargo install` delivers."""
    root = tmp_path_factory.mktemp("cargo")
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        source = request.param(root / "scratch")
        command: Command = ["cargo", "install", "--locked", "--root", root, "--target-dir", WORK / "target", *source]
        # What is packaged does not depend on the profile, and two more optimized builds would take ten minutes.
        support.run([*command, "--debug"], timeout=BUILD_SECONDS)
    return root / "bin/gputap"


@pytest.fixture
def prefix(installed: Path, tmp_path: Path) -> Path:
    """A prefix that was moved after it was filled."""
    support.run([installed, "install", "--prefix", tmp_path / "first"])
    return (tmp_path / "first").rename(tmp_path / "moved")


def test_the_demo_works_with_no_compiler_and_a_fresh_home(installed: Path, tmp_path: Path) -> None:
    text = support.run(["env", "-i", "-C", tmp_path, f"HOME={tmp_path}", installed, "demo"]).stdout
    assert "simulated" in text and "ampere_sgemm_128x64_nn" in text
    assert list(tmp_path.glob(".cache/gputap/*/libgputap.so"))


def test_a_c_program_builds_through_pkg_config(prefix: Path, tmp_path: Path) -> None:
    flags = support.run(["pkg-config", "--cflags", "--libs", "gputap"], {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"})
    support.run(["cc", "-Wall", "-Werror", EXAMPLE, "-o", tmp_path / "example", *shlex.split(flags.stdout), "-ldl"])
    assert Path(support.run([tmp_path / "example"]).stdout.strip()).samefile(prefix / "lib/libgputap.so")


def test_a_c_program_builds_through_cmake(prefix: Path, tmp_path: Path) -> None:
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    configure: Command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "compatible" in support.run([*configure, "-DWANTED=999"], expect=1).stderr
    support.run([*configure, "-DWANTED=0.1"])
    support.run(["cmake", "--build", tmp_path / "build"])
    assert Path(support.run([tmp_path / "build/example"]).stdout.strip()).samefile(prefix / "lib/libgputap.so")


def test_the_installed_shim_records_with_no_cli(installed: Path, prefix: Path, tmp_path: Path) -> None:
    preloaded = {"LD_PRELOAD": str(prefix / "lib/libgputap_preload.so"), "GPUTAP_OUTPUT": str(tmp_path / "trace")}
    support.run([installed, "demo-workload"], support.simulated() | preloaded)
    assert "ampere_sgemm_128x64_nn" in support.run([installed, "report", tmp_path / "trace"]).stdout


def test_installing_again_replaces_files_without_writing_into_them(tmp_path: Path) -> None:
    listed = gputap("install", "--prefix", tmp_path).stdout.splitlines()
    assert sorted(map(Path, listed)) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {"gputap.h", "gputap.hpp", "libgputap.so", "libgputap_preload.so"} < {Path(name).name for name in listed}
    (tmp_path / "in-use").hardlink_to(tmp_path / "lib/libgputap.so")
    gputap("install", "--prefix", tmp_path)
    assert not (tmp_path / "in-use").samefile(tmp_path / "lib/libgputap.so")


def test_a_failed_install_leaves_no_library_behind(tmp_path: Path) -> None:
    (tmp_path / "include").write_text("in the way")
    assert "include/gputap.h" in only_line(gputap("install", "--prefix", tmp_path, expect=1).stderr)
    assert not list((tmp_path / "lib").iterdir())
