"""Registers gputap with TensorFlow's and JAX's profilers, when a program loads one of them.

gputap.pth runs this in every interpreter, so it stands outside the package and imports nothing new until then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# A capsule keeps a pointer to its name.
CAPSULE_NAME = b"pjrt_c_api"
SWITCHES = {"jax": "GPUTAP_JAX", "tensorflow": "GPUTAP_TENSORFLOW"}


def register(framework: str, how: "Callable[[str], None]") -> None:
    """Gives `how` the library's path. Both frameworks' entry points are private, so a new version may lack them."""
    if os.environ.get(SWITCHES[framework]) == "off":
        return
    try:
        from gputap._paths import library_path

        how(library_path())
    except Exception as error:
        version = getattr(sys.modules.get(framework), "__version__", "")
        if sys.stderr:
            sys.stderr.write(
                f"gputap: profiles of {framework} {version} will lack gputap's events ({error}); "
                f"upgrade gputap, or set {SWITCHES[framework]}=off to silence this\n"
            )


def note_gpu_tracer(path: str, possible: bool) -> None:
    """CUPTI is left alone for a framework that may want it."""
    import ctypes

    ctypes.CFUNCTYPE(None, ctypes.c_bool)(("gputap_note_gpu_tracer", ctypes.CDLL(path)))(possible)


def jax_has_other_plugins() -> bool:
    """Its GPU tracer comes with its CUDA plugin, which JAX finds in one of these three ways."""
    from importlib import metadata, util

    others = any(point.module != __name__ for point in metadata.entry_points(group="jax_plugins"))
    return others or util.find_spec("jax_plugins") is not None or "PJRT_NAMES_AND_LIBRARY_PATHS" in os.environ


def with_jax(path: str) -> None:
    import ctypes

    from jaxlib._profiler import register_plugin_profiler

    api = ctypes.CFUNCTYPE(ctypes.c_void_p)(("gputap_pjrt_profiler", ctypes.CDLL(path)))()
    if not api:
        raise RuntimeError("an older libgputap.so was loaded first")
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    register_plugin_profiler(signature(("PyCapsule_New", ctypes.pythonapi))(api, CAPSULE_NAME, None))
    note_gpu_tracer(path, jax_has_other_plugins())


def initialize() -> None:
    """JAX calls this through the entry point `jax_plugins`, before its first backend and its first profile."""
    register("jax", with_jax)


def with_tensorflow(path: str) -> None:
    # TensorFlow's own ways to load a plugin go on to list its devices, which starts CUDA. In a program that sets
    # CUDA_VISIBLE_DEVICES or forks after the import, that would come too early.
    from tensorflow.python.client.pywrap_tf_session import TF_LoadPluggableDeviceLibrary
    from tensorflow.python.platform.build_info import build_info

    TF_LoadPluggableDeviceLibrary(path)
    note_gpu_tracer(path, build_info.get("is_cuda_build", True))


class TensorFlowWatch:
    """A finder that finds nothing itself. It registers gputap when `import tensorflow` has finished, and leaves."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "tensorflow" or cls not in sys.meta_path:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        # Only the loader of a plain file serves one module alone.
        if spec and spec.loader and getattr(spec.loader, "name", None) == name:
            execute = spec.loader.exec_module

            def execute_and_register(module: "ModuleType") -> None:
                execute(module)
                if cls in sys.meta_path:
                    sys.meta_path = [finder for finder in sys.meta_path if finder is not cls]
                    register(name, with_tensorflow)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def watch_for_tensorflow() -> None:
    if os.environ.get(SWITCHES["tensorflow"]) != "off" and TensorFlowWatch not in sys.meta_path:
        sys.meta_path.insert(0, TensorFlowWatch)
