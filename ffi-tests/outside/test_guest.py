"""Hosts that a tracer can hang, misroute or silently short."""

import pytest
from support import BUILD, ROOT, WORKLOADS, compile_c, read_log, run, simulated
from tracing import assert_report_equals_log, preloaded, process


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("guest"), WORKLOADS / "guest.c"
    links = ["-rdynamic", "-lcuda", "-l:libcupti.so.13", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lgputap"]
    program = compile_c(source, folder / "guest", f"-I{ROOT}/include", *links)
    return program, compile_c(source, folder / "constructor.so", "-DCONSTRUCTOR", "-shared", "-fPIC")


@pytest.fixture
def guest(built, tmp_path):
    def play(scenario, timing="auto", shim=True, **settings):
        env = simulated(**settings) | preloaded(tmp_path, timing) | ({} if shim else {"LD_PRELOAD": ""})
        return run([built[0], scenario, built[1]], env, timeout=120)

    return play


def counts(report):
    return [(kernel["count"], kernel["timed"]) for kernel in report["kernels"]]


@pytest.mark.parametrize("scenario", ["first_call_races_a_constructor", "constructor_waits_for_the_first_call"])
def test_the_loaders_lock_never_holds_up_a_traced_call_for_good(guest, tmp_path, scenario):
    guest(scenario)
    assert process(tmp_path)["calls"]["launch"] == 2 == process(tmp_path)["kernels"][0]["count"]


def test_a_child_that_was_forked_during_an_allocation_can_load_a_library(guest, tmp_path):
    guest("children_load_libraries", "off")
    assert process(tmp_path)["calls"]["alloc"] > 0


def test_a_process_whose_main_thread_exits_ends_with_its_last_thread(guest, tmp_path):
    assert guest("main_thread_exits", "events").stdout == "buffered"
    assert (counts(process(tmp_path)), process(tmp_path)["ending"]) == ([(6, 6)], "finished")


def test_a_hook_is_not_wrapped_again_in_another_signature(guest, tmp_path):
    guest("hook_is_traced_again")
    assert process(tmp_path)["calls"]["wait"] == 1


@pytest.mark.parametrize("scenario", ["untraced_name_changes_nothing", "child_of_a_server_attaches"])
def test_a_listener_without_the_preload_hears_of_all_work(guest, scenario):
    assert guest(scenario, shim=False).stderr == ""


def test_a_callbacks_own_launches_leave_no_device_work(guest, tmp_path):
    guest("callback_launches")
    assert counts(process(tmp_path)) == [(10, 10)]


def test_a_slow_listener_costs_no_device_times_at_exit(guest, tmp_path):
    guest("slow_listener")
    assert counts(process(tmp_path)) == [(3000, 3000)]


@pytest.mark.parametrize(
    ("scenario", "timing", "settings"),
    [("hundred", "cupti", {"cupti": "zero_every=2"}), ("context_ends_under_its_work", "events", {})],
)
def test_device_times_that_are_lost_at_the_very_end_are_counted(guest, tmp_path, scenario, timing, settings):
    guest(scenario, timing, **settings)
    ((count, timed),) = counts(process(tmp_path))
    assert process(tmp_path)["dropped"] == count - timed > 0


def test_a_pools_memory_counts_on_the_pools_device(guest, tmp_path, log):
    guest("pool_on_another_device", log=log)
    assert read_log(log)[-1]["totals"] == [0, 1 << 20]
    assert_report_equals_log(process(tmp_path), read_log(log))


def test_the_kernels_of_a_graph_from_before_we_came_are_counted(guest, tmp_path):
    guest("graph_from_before_we_came", shim=False)
    assert counts(process(tmp_path)) == [(15, 15)]


def test_a_profile_has_the_work_that_shares_a_buffer_with_a_stuck_kernel(guest):
    profile = guest("profile_beside_a_stuck_kernel").stdout
    assert profile.count("scale(") > profile.count("\nidle") > 0, "only what ran is on the device's rows too"


@pytest.mark.parametrize(
    ("settings", "note"),
    [({"cupti": "drop_every=2"}, "lost their device times"), ({"fault": "cuptiActivityEnable=35"}, "No device times")],
)
def test_a_profile_says_what_cupti_lost_or_refused(guest, settings, note):
    assert note in guest("profile_beside_a_stuck_kernel", **settings).stdout


def test_a_profiler_plugin_gets_cupti_handed_over(guest, tmp_path):
    guest("plugin_wants_cupti")
    assert [timing["mode"] for timing in process(tmp_path)["device_timing"]] == ["cupti", "off"]


def test_private_definitions_are_reached_by_their_own_callers_alone(tmp_path):
    def library(name, source, *flags):
        (tmp_path / f"{name}.c").write_text(source)
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{name},-rpath,{tmp_path}"]
        return compile_c(tmp_path / f"{name}.c", tmp_path / name, *shared, *flags, cuda=None)

    ask = "int {0}(void); int ask(void) {{ return {0}(); }}"
    libraries = []
    for version in (12, 13):
        cupti = library(f"libcupti.so.{version}", f"int cuptiFinalize(void) {{ return {version}; }}")
        libraries.append(library(f"client{version}", ask.format("cuptiFinalize"), cupti))
    libraries.append(library("stub", "int cuCtxSynchronize(void) { return 999; } int ask(void) { return 0; }"))
    libraries.append(library("user", ask.format("cuCtxSynchronize"), "-lcuda"))
    command = ["python3", "-c", "import ctypes, sys; print([l.ask() for l in list(map(ctypes.CDLL, sys.argv[1:]))])"]
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "sim/libcuda.so.1")
    assert run([*command, *libraries]).stdout == "[12, 13, 0, 3]\n"
    assert run([*command, *libraries], preloaded(tmp_path)).stdout == "[12, 13, 0, 3]\n"
