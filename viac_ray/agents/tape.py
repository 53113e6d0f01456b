"""A CPU stand-in for a CUDA graph, which shows without a GPU whether a function is safe to capture."""

from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from viac_ray.agents.graphs import Function, ReplayMismatch

_UNSAFE_TAGS = {
    Tag.data_dependent_output: "reads a tensor on the host, as .item() and `if tensor` do",
    Tag.nondeterministic_seeded: "draws from torch's global generator; use the operator's own noise",
}


def record_tape(function: Function) -> Function:
    """Like a graph, the replay repeats the same kernels on the same memory, and runs none of the Python."""
    with _Tape() as tape:
        function()

    @torch.no_grad()
    def replay() -> None:
        for kernel, args, kwargs, outputs in tape.calls:
            for output, fresh in zip(tree_leaves(outputs), tree_leaves(kernel(*args, **kwargs)), strict=True):
                if isinstance(output, Tensor) and output.data_ptr() != fresh.data_ptr():
                    output.copy_(fresh)

    return replay


class _Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if problem := _problem(func, args):
            raise ReplayMismatch(f"{func} cannot be captured: it {problem}")
        # Aliases keep the shapes of this moment, whatever is later reshaped in place.
        inputs = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        outputs = func(*args, **(kwargs or {}))
        if not func.is_view and Tag.inplace_view not in func.tags:
            self.calls.append((func, *inputs, tree_map_only(Tensor, Tensor.detach, outputs)))
        return outputs


def _problem(kernel: Any, args: Any) -> str | None:
    aten = torch.ops.aten
    if kernel is aten.lift_fresh.default and args[0].dim():
        return "copies data from the host; make the tensor in setup()"
    if kernel is aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1]):
        return None
    if Tag.dynamic_output_shape in kernel.tags:
        return "has a shape that depends on the data; use torch.where"
    return next((problem for tag, problem in _UNSAFE_TAGS.items() if tag in kernel.tags), None)
