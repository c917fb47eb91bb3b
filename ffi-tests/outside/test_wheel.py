"""The wheel: what it holds, which glibc it needs, and that installing it changes nothing by itself."""

import os
import re
import shutil
import sys
import zipfile

import pytest
import support

SNAPSHOT = """
import os, sys, threading
{}
maps = open("/proc/self/maps").read()
frameworks = {{"torch", "jax", "tensorflow", "numpy"}} & set(sys.modules)
print(len(os.listdir("/proc/self/task")), sorted(os.listdir("/proc/self/fd")), "libgputap" in maps, frameworks)
"""


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    """A fresh environment, into which the wheel is installed with no Rust in reach."""
    folder = tmp_path_factory.mktemp("environment")
    support.run([sys.executable, "-m", "venv", "--without-pip", folder])
    pip = [support.installed("packaging") / "bin/pip", "--python", folder / "bin/python"]
    support.run([*pip, "install", "--no-index", wheel], {"PATH": ""})
    return folder


def glibc_needed(binary):
    return max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", support.run(["objdump", "-p", binary]).stdout))


def test_it_gives_the_command_the_libraries_and_the_headers(prefix, tmp_path):
    assert "Kernels" in support.run([prefix / "bin/gputap", "demo"]).stdout
    include = support.run([prefix / "bin/python", "-c", "import gputap; print(gputap.get_include())"]).stdout.strip()
    flags = [f"-I{include}", f"-L{include}/../lib", f"-Wl,-rpath,{include}/../lib", "-lgputap"]
    program = support.compile_c(support.ROOT / "examples-c/runtime.cpp", tmp_path / "runtime", *flags, cuda=None)
    assert str(prefix) in support.run(["ldd", program]).stdout
    preload = {"LD_PRELOAD": f"{include}/../lib/libgputap_preload.so"}
    assert f"{prefix}/lib" in support.run(["grep", "libgputap.so", "/proc/self/maps"], preload).stdout
    assert os.path.exists(f"{include}/../py.typed")


def test_no_binary_needs_more_than_the_tag_promises(wheel, prefix, tmp_path):
    support.run([prefix / "bin/gputap", "run", "--simulate", "--", "true"], {"XDG_CACHE_HOME": tmp_path})
    carried = [path for path in tmp_path.rglob("*.so*") if not path.is_symlink()]
    binaries = [prefix / "bin/gputap", *prefix.rglob("libgputap*.so"), *carried]
    assert len(binaries) >= 7
    assert f"-py3-none-manylinux_2_{max(map(glibc_needed, binaries))}_" in wheel.name
    needed = set(re.findall(r"NEEDED +(\S+?)\.so", support.run(["objdump", "-p", *binaries]).stdout))
    system = {"libc", "libm", "libdl", "librt", "libutil", "libpthread", "libgcc_s", "ld-linux-x86-64"}
    assert needed <= system | {"ld-linux-aarch64", "libgputap", "libcuda"}


def test_a_release_links_and_traces_on_glibc_2_28(wheel, tmp_path):
    if "manylinux_2_28_" not in wheel.name and not os.environ.get("GPUTAP_EXPECT_GLIBC_2_28"):
        pytest.skip("skipped: this build was not linked with .ci/link-glibc-2.28")
    assert "manylinux_2_28_" in wheel.name
    [sysroot] = support.installed("glibc").glob("*/sysroot")
    # This system's libgcc_s needs its own glibc.
    folders = f"{sysroot}/lib64:{support.installed('glibc')}/lib:{support.SIM}"
    old = [next(sysroot.glob("lib64/ld-linux*")), "--library-path", folders]
    tracing = {"LD_PRELOAD": support.BUILD / "libgputap_preload.so", "GPUTAP_OUTPUT": tmp_path / "trace"}
    support.run([*old, support.BUILD / "gputap", "demo-workload"], tracing)
    assert "Kernels" in support.run([*old, support.BUILD / "gputap", "report", tmp_path / "trace"]).stdout


def test_installing_and_importing_start_no_thread_and_write_no_file(wheel, prefix, tmp_path):
    # All that runs in every interpreter is the watch for TensorFlow's import, and the rest shows that it is harmless.
    at_start_up = [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith((".pth", "customize.py"))]
    assert at_start_up == ["gputap.pth"]
    env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "GPUTAP_RING_DIR"], tmp_path)

    def observe(python, code):
        done = support.run([shutil.which("env"), "-C", tmp_path, python, "-c", SNAPSHOT.format(code)], env)
        return done.stdout, done.stderr

    bare = observe(sys.executable, "")
    assert observe(prefix / "bin/python", "") == observe(prefix / "bin/python", "import gputap") == bare
    with_ranges = observe(prefix / "bin/python", "import gputap\nwith gputap.range('a'): gputap.step()")
    assert with_ranges == (bare[0].replace("False", "True"), "")
    assert list(tmp_path.iterdir()) == []
