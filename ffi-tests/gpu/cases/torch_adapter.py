"""The PyTorch adapter, judged by torch.cuda.memory_stats()."""

from trial import Case, Trial

from .frameworks import script

# What cuBLAS and the like may take from the driver past PyTorch's allocator.
MOST_OUTSIDE_BYTES = 256 << 20


def memory(trial: Trial) -> None:
    def under(expandable: bool) -> None:
        label = f"expandable-{expandable}"
        env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
        traced = trial.trace("off", script(trial, "torch_memory", "torch"), env, label)
        device = traced.report["devices"][0]
        trial.expect_equal(f"{label}: peak allocated", device["peak_allocated_bytes"], traced.told["allocated"])
        outside = trial.facts[f"{label}_outside_bytes"] = device["peak_reserved_bytes"] - traced.told["reserved"]
        trial.expect(0 <= outside <= MOST_OUTSIDE_BYTES, f"{label}: peak reserved is {outside} bytes above PyTorch's")
        operators = sum(event["name"] == "aten::addmm" for event in trial.timeline(traced.folder))
        trial.expect_equal(f"{label}: aten::addmm ranges", operators, 16)

    trial.attempt(under, False)
    trial.attempt(under, True)


CASES = [Case("torch-memory", memory, "gpu", 180)]
