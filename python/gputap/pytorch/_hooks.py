"""What stands in for the adapter's operators: ranges for modules and optimizers, from PyTorch's Python hooks."""

from __future__ import annotations

from typing import Any

from .. import _core, _ranges


class Hooks:
    def __init__(self, torch: Any) -> None:
        # torch.compile traces through hooks, and ours would break its graphs.
        self.compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
        self.handles: list[Any] = []

    def follow(self, on: bool) -> None:
        while self.handles:
            self.handles.pop().remove()
        if on:
            from torch.nn.modules import module
            from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

            self.handles.append(module.register_module_forward_hook(self.end, always_call=True))
            self.handles.append(module.register_module_forward_pre_hook(self.begin_module))
            self.handles.append(register_optimizer_step_post_hook(self.end))
            self.handles.append(register_optimizer_step_pre_hook(self.begin_optimizer))

    def begin_module(self, module: object, *_: object) -> None:
        if not self.compiling():
            _ranges.begin(f"nn.Module: {type(module).__name__}".encode(), _core.RANGE_OPERATOR, module)

    def begin_optimizer(self, optimizer: object, *_: object) -> None:
        if not self.compiling():
            # A step that raised has had no hook for its end.
            _ranges.end(optimizer)
            _ranges.begin(f"Optimizer.step#{type(optimizer).__name__}.step".encode(), _core.RANGE_USER, optimizer)

    def end(self, owner: object, *_: object) -> None:
        if not self.compiling():
            _ranges.end(owner)
