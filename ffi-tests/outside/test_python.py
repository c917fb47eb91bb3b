"""The Python API, and what `gputap run` does to a Python's start."""

import json
import sys
import textwrap

import freeze_release
import pytest
import support
import tracing


@pytest.fixture
def python(site_packages, tmp_path):
    """Runs code that has `gputap`, and `out` for a trace's folder."""

    def run(code, *launcher):
        script = f"import gputap, json\nout = {str(tmp_path / 'trace')!r}\n{textwrap.dedent(code)}"
        return support.run([*launcher, sys.executable, "-c", script], {"PYTHONPATH": site_packages})

    return run


def nesting(folder):
    """Each range as "outer/inner", in order of time."""
    found, stack = [], []
    slices = [event for event in tracing.timeline(folder) if event.get("cat") == "user_annotation"]
    for event in sorted(slices, key=lambda event: (event["ts"], -event["dur"])):
        stack = [each for each in stack if each["ts"] + each["dur"] > event["ts"]] + [event]
        found.append("/".join(each["name"] for each in stack))
    return found


@pytest.mark.parametrize("release", freeze_release.RELEASES, ids=lambda release: release.name)
def test_every_name_and_signature_of_a_release_is_still_there(release):
    assert not freeze_release.lost(release, "python.txt", freeze_release.python_api())


def test_a_profile_has_its_ranges_and_steps_and_the_report_is_data(python, tmp_path):
    done = python("""
        @gputap.range("forward")
        def forward(depth):
            "Its own words."
            return forward(depth - 1) if depth else 7

        with gputap.range("before"), gputap.profile(out):
            with gputap.range("epoch"):
                for depth in range(2):
                    gputap.step()
                    assert forward(depth) == 7 and forward.__doc__ == "Its own words."
            gputap.step()
        forward(0)
        print(json.dumps(gputap.report(out)))""")
    steps = ["epoch/step", "epoch/step/forward"] * 2
    assert nesting(tmp_path) == ["epoch", *steps, "epoch/step/forward/forward", "step"]
    assert json.loads(done.stdout)["processes"] == tracing.processes(tmp_path)


def test_ranges_that_end_out_of_order_or_elsewhere_leave_the_others_right(python, tmp_path):
    python("""
        import asyncio, contextlib, threading

        @gputap.range("generator")
        def generator():
            yield

        @gputap.range("coroutine")
        async def coroutine():
            await asyncio.sleep(0)
            with gputap.range("inside"):
                return 7

        with gputap.profile(out):
            next(first := generator())
            with gputap.range("interrupted"):
                first.close()
            next(second := generator())
            thread = threading.Thread(target=second.close)
            thread.start()
            thread.join()
            assert asyncio.run(coroutine()) == 7
            with contextlib.suppress(KeyError), gputap.range("raises"):
                raise KeyError
            with gputap.range("last"):
                pass""")
    interrupted = ["generator", "generator/interrupted", "interrupted"]
    assert nesting(tmp_path) == [*interrupted, "generator", "coroutine", "coroutine/inside", "raises", "last"]


def test_mistakes_raise_and_say_what_is_wrong(python):
    done = python("""
        async def batches():
            yield

        for mistake in (gputap.profile("/dev/null/trace").__enter__, lambda: gputap.report(out),
                        lambda: gputap.range(print), lambda: gputap.range("load")(batches)):
            try:
                mistake()
            except (gputap.Error, TypeError) as error:
                print(type(error).__name__, error)""")
    folder, missing, unnamed, undecorated = done.stdout.splitlines()
    assert folder.startswith("Error ") and "/dev/null/trace" in folder
    assert missing.startswith("Error ") and "No such file" in missing
    assert unnamed.startswith("TypeError ") and "takes a name" in unnamed
    assert undecorated.startswith("TypeError ") and "async generator" in undecorated


def test_under_run_a_profile_warns_and_leaves_the_runs_trace_whole(python, tmp_path):
    code = "with gputap.profile(out + '-own'), gputap.range('in'): pass\nwith gputap.range('after'): pass"
    done = python(code, tracing.GPUTAP, "run", "-o", tmp_path / "trace", "--")
    assert "a trace is being written already" in done.stderr
    assert nesting(tmp_path) == ["in", "after"]


def test_under_run_a_profile_ends_its_own_last_step_and_no_other(python, tmp_path):
    code = """
        with gputap.profile(out):
            gputap.step()
        with gputap.range("outside"): pass
        gputap.step()
        with gputap.profile(out): pass
        with gputap.range("inside"): pass"""
    python(code, tracing.GPUTAP, "run", "-o", tmp_path / "trace", "--")
    assert nesting(tmp_path) == ["step", "outside", "step", "step/inside"]


@pytest.mark.parametrize("own", [None, "print('their own')", "import missing_module"])
def test_run_changes_nothing_for_a_python_without_torch(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    code = "import sys; print(sys.path, sorted(set(sys.modules) - {'sitecustomize'}))"
    code += "; print(sys.modules['sitecustomize'].__file__)" if own and "print" in own else ""
    command, env = [sys.executable, "-c", code], {"PYTHONPATH": tmp_path}
    bare, traced = support.run(command, env), tracing.gputap_run(tmp_path, command, env)
    assert traced.stdout == bare.stdout
    assert traced.stderr.splitlines()[:-1] == bare.stderr.splitlines()
    assert "no trace" in traced.stderr


def test_interleaved_tasks_each_have_one_range_of_their_own_length(python, tmp_path):
    python("""
        import asyncio, time

        @gputap.range("task")
        async def task():
            await asyncio.sleep(0)

        async def in_shared(turns, pause, shared=gputap.range("shared")):
            time.sleep(pause)
            with shared:
                for _ in range(turns):
                    await asyncio.sleep(0)
            time.sleep(0.1 - pause)

        async def main():
            await asyncio.gather(*(task() for _ in range(1000)))
            await asyncio.gather(in_shared(1, 0), in_shared(3, 0.1))

        with gputap.profile(out):
            asyncio.run(main())
        assert not gputap._ranges.tasks""")
    assert {row["name"]: row["count"] for row in tracing.process(tmp_path)["ranges"]} == {"task": 1000, "shared": 2}
    shared = sorted((event["ts"], event["dur"]) for event in tracing.timeline(tmp_path) if event["name"] == "shared")
    assert [duration >= 100_000 for _, duration in shared] == [True, True]
