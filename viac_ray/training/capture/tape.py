"""A CUDA graph's counterpart on the CPU: a function's kernels, recorded once and replayed on fixed memory.

A replay skips Python, autograd, views and allocation, a large share of an update's time. And since it
refuses what a CUDA graph cannot hold, it shows without a GPU that an update is safe to capture.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tag, Tensor, UntypedStorage

from viac_ray.agents.torch_private import KernelWatcher, running_gradient, schema
from viac_ray.training.capture.guard import Function, ReplayMismatch
from viac_ray.training.capture.kernels import bind

_UNSAFE_TAGS = {
    Tag.data_dependent_output: "reads a tensor on the host, as .item() and `if tensor` do",
    Tag.dynamic_output_shape: "has a shape that depends on the data; use torch.where",
    Tag.nondeterministic_seeded: "draws from torch's global generator; use the run's own noise",
}
# Torch computes these gradients in another way while a tape watches, so no tag shows what a GPU would meet.
_UNSAFE_GRADIENTS: dict[str | None, str] = {
    "ProdBackward0": "prod",
    "ProdBackward1": "prod",
    "CumprodBackward0": "cumprod",
}


@dataclass(eq=False)
class _Block:
    """The memory of a tensor that the function makes, and the last call that needs it."""

    size: int
    last_call: int


@dataclass(frozen=True, eq=False)
class _Temporary:
    """A tensor that the function makes, as a view of a block."""

    block: _Block
    dtype: torch.dtype
    layout: tuple[int, tuple[int, ...], tuple[int, ...]]  # Offset, shape and strides.


class TapeRecorder:
    """Call it on a function to get its replay. Its replays share scratch memory, so run one at a time."""

    def __init__(self) -> None:
        self._scratch: dict[int, list[UntypedStorage]] = defaultdict(list)

    def __call__(self, function: Function) -> Function:
        with _Tape() as tape:
            function()
        free = defaultdict(list, {size: list(storages) for size, storages in self._scratch.items()})
        held: dict[_Block, UntypedStorage] = {}

        def place(temporary: _Temporary) -> Tensor:
            block = temporary.block
            if block not in held:
                if not free[block.size]:
                    free[block.size].append(UntypedStorage(block.size))
                    self._scratch[block.size] += free[block.size]
                held[block] = free[block.size].pop()  # The block freed last is still in the cache.
            return torch.empty(0, dtype=temporary.dtype).set_(held[block], *temporary.layout)

        program = []
        for index, (kernel, *inputs, outputs) in enumerate(tape.calls):
            args, kwargs = _replace_all(_Temporary, place, inputs)
            if spent := _overwritable(index, kernel, inputs, outputs):
                held[outputs[0].block] = held.pop(spent)
            program += bind(kernel, args, kwargs, [place(each) for each in outputs])
            for block in [block for block in held if block.last_call == index]:
                free[block.size].append(held.pop(block))

        @torch.inference_mode()
        @np.errstate(all="ignore")  # Torch does not warn of overflow either. A run's weights show it.
        def replay() -> None:
            for call in program:
                call()

        return replay


class _Tape(KernelWatcher):
    """Notes each call without holding on to temporaries, so recording needs no more memory than running."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple] = []
        self._blocks: WeakKeyDictionary[UntypedStorage, _Block] = WeakKeyDictionary()

    def call(self, kernel: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if gradient := _UNSAFE_GRADIENTS.get(running_gradient()):
            raise ReplayMismatch(
                f"the gradient of {gradient}() cannot be captured: torch reads a tensor on the host to look "
                "for zeros. Multiply the factors with *, or add their logarithms"
            )
        if problem := _problem(kernel, args):
            raise ReplayMismatch(f"{kernel} cannot be captured: it {problem}")
        noted = _replace_all(Tensor, self._note, (args, kwargs))
        outputs = kernel(*args, **kwargs)
        given = [each.untyped_storage() for each in _find_all(Tensor, (args, kwargs))]
        made = [
            each
            for each in _find_all(Tensor, outputs)
            if not any(each.untyped_storage() is storage for storage in given)
        ]
        for tensor in made:
            self._blocks[tensor.untyped_storage()] = _Block(
                tensor.untyped_storage().nbytes(), len(self.calls)
            )
        if made or (schema(kernel).is_mutable and Tag.inplace_view not in kernel.tags):
            self.calls.append((kernel, *noted, [self._note(tensor) for tensor in made]))
        return outputs

    def _note(self, tensor: Tensor) -> Tensor | _Temporary:
        if (block := self._blocks.get(tensor.untyped_storage())) is None:
            return tensor.detach()
        block.last_call = len(self.calls)
        return _Temporary(block, tensor.dtype, (int(tensor.storage_offset()), tensor.shape, tensor.stride()))


# Torch's general helpers for nested arguments are private, and would take much of the time to record.
def _find_all(kind: type, nested: Any) -> list[Any]:
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, list | tuple):
        return [found for each in nested for found in _find_all(kind, each)]
    return [nested] if isinstance(nested, kind) else []


def _replace_all(kind: type, replace: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: _replace_all(kind, replace, each) for key, each in nested.items()}
    if isinstance(nested, list | tuple):
        return type(nested)([_replace_all(kind, replace, each) for each in nested])
    return replace(nested) if isinstance(nested, kind) else nested


def _overwritable(index: int, kernel: Any, inputs: Any, outputs: list[_Temporary]) -> _Block | None:
    """The memory of an input that this call is the last to read, if the result can take its place.

    That memory is still in the cache, and a sum into it needs no copy.
    """
    given = _find_all(_Temporary, inputs)
    if kernel is torch.ops.aten.baddbmm.default:
        candidates = [each for each in inputs[0][:1] if isinstance(each, _Temporary)]
    else:
        candidates = given if Tag.pointwise in kernel.tags else []
    for block in (each.block for each in candidates if len(outputs) == 1):
        uses = [(each.dtype, each.layout) for each in given if each.block is block]
        fits = block.size == outputs[0].block.size and uses == [(outputs[0].dtype, outputs[0].layout)]
        if fits and block.last_call == index:
            return block
    return None


def _problem(kernel: Any, args: Any) -> str | None:
    """Why a CUDA graph could not hold this call, if it could not."""
    aten = torch.ops.aten
    if kernel is aten.lift_fresh.default and args[0].dim():
        return "copies data from the host; make the tensor in setup() or build()"
    if kernel is aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1]):
        return None
    return next((problem for tag, problem in _UNSAFE_TAGS.items() if tag in kernel.tags), None)
