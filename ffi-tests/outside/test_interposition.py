"""The shim among NVIDIA's real libraries."""

import json
import re
import sys

import pytest
import sources
import support
from support import WORKLOADS, compile_c, exports, real_driver, run, simulated
from tracing import CORE, SHIM, preloaded

HELD = ["cuLaunchKernel", "cuLaunchKernel_ptsz", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize", "cuMemAlloc_v2"]


# CUDA 11's wheel has no static runtime.
RUNTIMES = [(11, 13, "shared")] + [
    (*pair, way) for pair in [(12, 12), (12, 13), (13, 13)] for way in ("shared", "static")
]


@pytest.mark.parametrize(("runtime", "driver", "linkage"), RUNTIMES)
def test_real_cudart_on_the_real_driver_receives_our_hooks(tmp_path, runtime, driver, linkage):
    pattern = "libcudart.so.*" if linkage == "shared" else "libcudart_static.a"
    (library,) = (path for folder in support.cuda_folders(runtime, "lib") for path in folder.glob(pattern))
    program = compile_c(WORKLOADS / "cudart_host.c", tmp_path / "host", library, "-lrt", "-lstdc++", cuda=None)
    env = {"LD_LIBRARY_PATH": f"{real_driver(driver).parent}:{library.parent}"}
    error, *alone = run([program, *HELD], env).stdout.splitlines()
    traced = run([program, *HELD], env | preloaded(tmp_path, "auto"))
    assert error != "error 0" and all(owner.startswith("libcuda.so") for owner in alone)
    assert (traced.stdout.splitlines(), traced.stderr) == ([error] + ["libgputap.so"] * len(HELD), "")


TRACED_KINDS = re.compile(
    r"cu(Graph)?Launch|cuMemcpy|cuMemset|cu(Ctx|Stream|Event)Synchronize|cuMem(Alloc|Free|Host(Alloc|Register|Unregister))"
    r"|cuMem(Create|Release)(_|$)|cu(Mipmapped)?Array(3D)?(Create|Destroy)"
)


def obsolete(name, driver_exports):
    """CUDA 3.2 replaced the forms with 32-bit sizes by _v2 ones."""
    replaced_at = [function.since for function in sources.hooked() if function.name == f"{name}_v2"]
    return f"{name}_v2" in driver_exports and replaced_at == [3020]


@pytest.mark.parametrize("driver", [12, 13])
def test_every_launch_copy_fill_wait_and_allocation_of_the_real_driver_is_hooked(driver):
    real = exports(real_driver(driver))
    wanted = {name for name in real if TRACED_KINDS.match(name) and not obsolete(name, real)}
    assert len(wanted) > 110
    assert wanted - exports(SHIM) == {"cuLaunchCooperativeKernelMultiDevice"}


@pytest.mark.parametrize("driver", [12, 13])
def test_every_way_of_the_real_driver_to_end_a_context_or_stream_is_hooked(driver):
    ends = re.compile(r"cu\w*(Ctx|Stream)(Destroy|Detach|Release|Reset)(_|$)")
    wanted = set(filter(ends.match, exports(real_driver(driver))))
    assert len(wanted) >= 10 and wanted <= exports(SHIM)


def test_the_shim_exports_the_table_and_the_core_interposes_nothing():
    assert exports(SHIM) == {function.name for function in sources.hooked("cu")} | set(sources.NCCL_HOOKS) | {"dlsym"}
    assert {function.name for function in sources.hooked()} <= exports(real_driver(13))
    assert all(re.match("gputap|InitializeInjection|TF_InitProfiler", name) for name in exports(CORE))


ASK_DRIVER = """
import ctypes, json, sys
driver, found = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
def same(base, version, flags, name):
    driver.cuGetProcAddress_v2(base.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), None)
    return found.value == ctypes.cast(driver[name], ctypes.c_void_p).value
print([case for case in json.loads(open(sys.argv[2]).read()) if not same(*case)])
"""


def test_choosing_a_hook_by_version_agrees_with_the_real_driver(tmp_path):
    """Where another interposer hides the pointer, the hook is the newest that the version asked for has."""
    table, cases = sources.hooked(), []
    versions = {function.since for function in table} | {11080, 12090, 13020}
    for base in {function.base for function in table}:
        for version, flags in ((version, flags) for version in versions if version >= 7000 for flags in (0, 2)):
            offered = [f for f in table if f.base == base and f.since <= version and (flags or not f.per_thread)]
            if offered:
                cases.append((base, version, flags, max(offered, key=lambda f: (f.since, f.per_thread)).name))
    (tmp_path / "cases").write_text(json.dumps(cases))
    assert len(cases) > 2000
    assert run([sys.executable, "-c", ASK_DRIVER, real_driver(13), tmp_path / "cases"]).stdout == "[]\n"


def test_dlsym_answers_as_it_does_without_us(tmp_path):
    library = compile_c(WORKLOADS / "look_ups.c", tmp_path / "local.so", "-shared", "-fPIC", "-DLIBRARY", cuda=None)
    program = compile_c(WORKLOADS / "look_ups.c", tmp_path / "look_ups", cuda=None)
    alone = run([program, library], simulated()).stdout
    assert "own symbol by default: 1, error 0" in alone and "no driver by default: 0, error 1" in alone
    assert run([program, library], simulated() | preloaded(tmp_path)).stdout == alone
