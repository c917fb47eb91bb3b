"""Each planted fault gets its finding and its healthy twin does not, and real traces get an expert's verdict."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from cli_support import gputap, only_process, real_trace, report

Record = Callable[..., dict[str, Any]]

# The scenario, the kind of finding, and a part of the responsible name.
FAULTS = [
    ("data_loading", "data_loading", "load batch"),
    ("host_work", "host_work", "write log"),
    ("launch_bound", "launch_bound", "optimizer"),
    ("synchronization", "synchronization", "read loss"),
    ("synchronous_copy", "synchronization", "read loss"),
    ("allocation_churn", "allocation_churn", "read loss"),
    ("pageable_copies", "pageable_copies", "upload"),
    ("exposed_communication", "exposed_communication", "AllReduce"),
    ("delayed_start", "delayed_start", ""),
    ("slow_steps", "slow_steps", "step 7"),
]


@pytest.fixture
def record(workload: Callable[..., Path], tmp_path: Path) -> Record:
    def run(*arguments: str, timing: str = "cupti") -> dict[str, Any]:
        folder = tmp_path / "-".join(arguments)
        gputap("run", "--simulate", "--device-timing", timing, "-o", folder, "--", workload("faults"), *arguments)
        return only_process(folder)

    return run


def kinds(process: dict[str, Any]) -> list[str]:
    return [finding["kind"] for finding in process["findings"]]


@pytest.mark.parametrize(("scenario", "kind", "responsible"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_is_found_and_its_twin_is_clean(record: Record, scenario: str, kind: str, responsible: str) -> None:
    faulty, healthy = record(scenario), record(scenario, "healthy")
    assert kind in kinds(faulty) and kind not in kinds(healthy)
    finding = faulty["findings"][kinds(faulty).index(kind)]
    assert responsible in (finding["responsible"] or "") and finding["evidence"] and finding["advice"]
    assert 0 < finding["at_stake_ns"] < faulty["duration_ns"]
    assert finding["start_ns"] + finding["duration_ns"] <= faulty["duration_ns"]
    # The simulator's own copying takes the host's time, and so does a busy machine between tiny kernels.
    if scenario not in ("pageable_copies", "launch_bound"):
        assert kinds(faulty)[0] == kind
    if scenario != "pageable_copies":
        assert kinds(healthy) == [] and "busy" in healthy["verdict"][0]


@pytest.mark.parametrize("kind", ["allocation_churn", "pageable_copies"])
def test_the_hosts_habits_are_found_without_device_times(record: Record, kind: str) -> None:
    faulty, healthy = record(kind, timing="off"), record(kind, "healthy", timing="off")
    assert kinds(faulty) == [kind] and kinds(healthy) == []
    assert "no device times" in faulty["verdict"][0] and faulty["gaps"] == []


def test_a_step_that_only_catches_up_is_not_slow_without_device_times(record: Record) -> None:
    process = record("slow_steps", "healthy", timing="off")
    assert len(process["steps"]) == 12
    assert all(finding["responsible"] not in ("step 11", "cuStreamSynchronize") for finding in process["findings"])


def test_timed_events_give_the_same_finding(record: Record) -> None:
    assert kinds(record("data_loading", timing="events"))[0] == "data_loading"


def test_bert_is_launch_bound() -> None:
    process = only_process(real_trace("bert-h100.json.gz"))
    assert kinds(process) == ["launch_bound"]
    assert "idle for 92%" in process["verdict"][0] and "launch-bound" in process["verdict"][1]


def test_resnet_waits_for_its_data_loader_until_it_has_workers() -> None:
    starved, fed = (only_process(real_trace(f"resnet50-workers{workers}.json.gz")) for workers in (0, 4))
    assert kinds(starved)[0] == "data_loading" and "data loader" in starved["verdict"][1]
    assert "DataLoader" in starved["findings"][0]["responsible"]
    assert all("DataLoader" in gap["host_inside"][0] for gap in starved["gaps"])
    assert "data_loading" not in kinds(fed) and "pageable_copies" in kinds(fed)
    assert [step["name"] for step in starved["steps"]] == [f"ProfilerStep#{number}" for number in range(5, 11)]
    assert sum(step["idle_ns"] for step in starved["steps"]) == starved["devices"][0]["idle_ns"]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("no-gpu.json.gz", "no GPU work"),
        ("qwen-h100.json.gz", "GPU-bound"),
        ("vllm-graph-rocm.json.gz", "GPU-bound"),
        ("event-sync-streams.json.gz", "too few operations"),
    ],
)
def test_traces_with_nothing_to_find_raise_no_alarm(name: str, says: str) -> None:
    process = only_process(real_trace(name))
    assert kinds(process) == [] and says in " ".join(process["verdict"])
    assert says in "\n".join(gputap("report", real_trace(name)).stdout.splitlines()[:5])


def test_both_ranks_communicate_in_the_open() -> None:
    assert ["exposed_communication" in kinds(rank) for rank in report(real_trace("two-ranks"))["processes"]] == [
        True
    ] * 2
