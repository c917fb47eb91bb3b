"""Scopes that end in every awkward way, each followed by a range named "after" that must be inside nothing."""

import contextlib
import sys
import threading

import gputap
import torch
from torch.profiler import record_function


def begun(name):
    scope = record_function(name)
    scope.__enter__()
    return scope


def end(scope):
    scope.__exit__(None, None, None)


def after():
    with record_function("after"):
        pass


torch.ones(1).cos()
with gputap.profile(sys.argv[1]):
    with record_function("outer"):
        thread = threading.Thread(target=end, args=[begun("ends elsewhere")])
        thread.start()
        thread.join()
        torch.ones(1).sin()
    after()

    first, second = begun("first"), begun("second")
    end(first)
    end(second)
    after()

    future = torch.futures.Future()
    with record_function("until the future") as scope:
        done = scope._call_end_callbacks_on_future(future)
    thread = threading.Thread(target=future.set_result, args=[1])
    thread.start()
    thread.join()
    done.wait()
    after()

    with contextlib.suppress(RuntimeError):
        torch.ones(2, 3) @ torch.ones(2, 3)
    after()
    outlives = begun("outlives the profile")
end(outlives)

with gputap.profile(sys.argv[2]), gputap.range("ours"):
    torch.ones(1).tan()
assert gputap._core.library().gputapPopRange() != 0, "a range was left open"
