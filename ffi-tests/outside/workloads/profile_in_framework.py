"""FRAMEWORK LIBRARY FOLDER KIND...: a profile of each kind in FOLDER/1, FOLDER/2..., the nth with `work(n)` in it.

A profile of the kind "traced" has a stand-in for the framework's GPU tracer running, and one that is "plain" has not.
One that is "after" follows a use of CUPTI that has ended.
"""

import contextlib
import ctypes
import sys

framework, library, folder, *kinds = sys.argv[1:]
if framework == "jax":
    import jax

    profile, annotate = jax.profiler.trace, jax.profiler.TraceAnnotation
    jax.numpy.ones(8).sum().block_until_ready()
else:
    import tensorflow as tf

    profile, annotate = tf.profiler.experimental.Profile, tf.profiler.experimental.Trace
    tf.reduce_sum(tf.ones(8))

cuda, core = ctypes.CDLL(library), ctypes.CDLL("libgputap.so")
cuda.open_device()


@contextlib.contextmanager
def tracer(launches):
    cuda.start_tracer()
    yield
    assert cuda.stop_tracer() == launches


for size, kind in enumerate(kinds, 1):
    # This is in no profile.
    with tracer(9) if kind == "after" else contextlib.nullcontext():
        cuda.work(9)
    with profile(f"{folder}/{size}"), tracer(size) if kind == "traced" else contextlib.nullcontext():
        with annotate("their outer"):
            assert core.gputapPushRange(b"our range", 0) == 0
            with annotate("their inner"):
                cuda.work(size)
            assert core.gputapPopRange() == 0
print("CUPTI is loaded" if "libcupti" in open("/proc/self/maps").read() else "no CUPTI")
