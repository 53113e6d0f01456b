"""The guard, which checks that a recording of a function does what the function does."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Function = Callable[[], object]
Recorder = Callable[[Function], Function]
GUARD_REPLAYS = 3


class ReplayMismatch(RuntimeError):
    """A recording does not do what the function does."""


def capture(
    function: Function, state: Mapping[str, Tensor], record: Recorder, *, exact: bool = False
) -> Function:
    """Records `function`, and raises ReplayMismatch unless a few replays match as many real calls.

    `state` must hold every tensor that the function changes, each `[run, ...]`. It is left as it was,
    also after an error. With `exact`, not even rounding may differ, and the tensors may have any shape.
    """
    before = _copy(state)

    def rewind() -> None:
        for name, tensor in state.items():
            tensor.copy_(before[name])

    def run_from_before(run_once: Function) -> None:
        rewind()
        for _ in range(GUARD_REPLAYS):
            run_once()

    try:
        function()  # Lazy set-up must not be recorded.
        replay = record(function)
        run_from_before(function)
        eager = _copy(state)  # This copy is made late, so that it reuses the memory that running has freed.
        run_from_before(replay)
        for name, replayed in state.items():
            if _unequal(eager[name], replayed) if exact else _differs(before[name], eager[name], replayed):
                raise ReplayMismatch(
                    f"replaying the recorded update changed `{name}` differently from running it. "
                    "Does your code keep a changing value outside its state?"
                )
    finally:
        rewind()
    return replay


def _copy(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in state.items()}


def _unequal(eager: Tensor, replayed: Tensor) -> bool:
    return bool(((eager != replayed) & ~(eager.isnan() & replayed.isnan())).any())


def _differs(before: Tensor, eager: Tensor, replayed: Tensor) -> bool:
    """Compares each run's error with how far it should have moved, since weights dwarf one update."""
    if not eager.is_floating_point():
        return not torch.equal(eager, replayed)
    allowed = 1e-3 * _lengths(eager - before) + 1e-7 * _lengths(eager)
    return bool((allowed.isfinite() & ~(_lengths(replayed - eager) <= allowed)).any())


def _lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x.reshape(len(x), -1), dim=1, dtype=torch.float64)
