"""A CUDA graph's counterpart on the CPU: a function's kernels, recorded once and replayed on fixed memory.

A replay skips Python, autograd, views and allocation, which are an eighth of an update's time. And since
it refuses what a CUDA graph cannot hold, it shows without a GPU that an update is safe to capture.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from viac_ray.agents.graphs import Function, ReplayMismatch

_UNSAFE_TAGS = {
    Tag.data_dependent_output: "reads a tensor on the host, as .item() and `if tensor` do",
    Tag.dynamic_output_shape: "has a shape that depends on the data; use torch.where",
    Tag.nondeterministic_seeded: "draws from torch's global generator; use the operator's own noise",
}


@dataclass(eq=False)
class _Block:
    """The memory of a tensor that the function makes, and the last call that needs it."""

    size: int
    last_call: int


@dataclass(frozen=True, eq=False)
class _Temporary:
    block: _Block
    dtype: torch.dtype
    layout: tuple[int, tuple[int, ...], tuple[int, ...]]  # Offset, shape and strides.


class TapeRecorder:
    """Its recordings share their scratch memory, as only one runs at a time."""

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
                held[block] = free[block.size].pop()  # The last one freed, which is still in the cache.
            return torch.empty(0, dtype=temporary.dtype).set_(held[block], *temporary.layout)

        program = []
        for index, (kernel, *operands) in enumerate(tape.calls):
            program.append(_bind(kernel, *tree_map_only(_Temporary, place, operands)))
            for block in [block for block in held if block.last_call == index]:
                free[block.size].append(held.pop(block))

        @torch.inference_mode()
        def replay() -> None:
            for call in program:
                call()

        return replay


class _Tape(TorchDispatchMode):
    """Notes each call without holding on to temporaries, so recording needs no more memory than running."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple] = []
        self._blocks: WeakKeyDictionary[UntypedStorage, _Block] = WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if problem := _problem(func, args):
            raise ReplayMismatch(f"{func} cannot be captured: it {problem}")
        noted = tree_map_only(Tensor, self._note, (args, kwargs or {}))
        outputs = func(*args, **(kwargs or {}))
        given = [each.untyped_storage() for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        made = [
            each
            for each in tree_leaves(outputs)
            if isinstance(each, Tensor) and not any(each.untyped_storage() is storage for storage in given)
        ]
        for tensor in made:
            self._blocks[tensor.untyped_storage()] = _Block(
                tensor.untyped_storage().nbytes(), len(self.calls)
            )
        if made or (func._schema.is_mutable and Tag.inplace_view not in func.tags):
            self.calls.append((func, *noted, [self._note(tensor) for tensor in made]))
        return outputs

    def _note(self, tensor: Tensor) -> Tensor | _Temporary:
        if (block := self._blocks.get(tensor.untyped_storage())) is None:
            return tensor.detach()
        block.last_call = len(self.calls)
        return _Temporary(block, tensor.dtype, (int(tensor.storage_offset()), tensor.shape, tensor.stride()))


def _bind(kernel: Any, args: tuple, kwargs: dict[str, Any], outputs: list[Tensor]) -> Function:
    """The call, ready to run, with its results going to `outputs`."""
    if (
        len(args) > 1
        and isinstance(args[1], int | float)
        and str(kernel._schema.arguments[1].type) == "Tensor"
    ):
        # Or every call wraps the number in a tensor, and converts that.
        args = (args[0], torch.tensor(args[1], dtype=torch.result_type(args[0], args[1])), *args[2:])
    if not outputs:
        return partial(kernel.op, *args, **kwargs)
    variant, names = _out_variant(kernel)
    if len(names) == len(outputs):
        return partial(variant.op, *args, **kwargs, **dict(zip(names, outputs, strict=True)))

    def run_and_copy() -> None:
        results = kernel.op(*args, **kwargs)
        tensors = [results] if isinstance(results, Tensor) else [each for each in results if each is not None]
        for output, result in zip(outputs, tensors, strict=True):
            output.copy_(result)

    return run_and_copy


@cache
def _out_variant(kernel: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and their names, if torch has a native one."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments if not each.is_out]

    for name in kernel.overloadpacket.overloads():
        variant = getattr(kernel.overloadpacket, name)
        names = [each.name for each in variant._schema.arguments if each.is_out]
        if names and inputs(variant) == inputs(kernel) and Tag.generated not in variant.tags:
            return variant, names
    return None, []


def _problem(kernel: Any, args: Any) -> str | None:
    aten = torch.ops.aten
    if kernel is aten.lift_fresh.default and args[0].dim():
        return "copies data from the host; make the tensor in setup()"
    if kernel is aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1]):
        return None
    return next((problem for tag, problem in _UNSAFE_TAGS.items() if tag in kernel.tags), None)
