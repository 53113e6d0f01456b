"""Settings as tensors: floats in which the runs of a pack differ, and those that follow a schedule."""

from collections.abc import Sequence

import torch
from torch import Tensor

from viac_ray.settings import AlgorithmSettings


def per_run(values: Sequence[float], device: torch.device) -> Tensor:
    """Each run's value, as `[run, 1, 1]`."""
    tensor = torch.tensor(values, device=device).view(-1, 1, 1)
    vars(tensor)["unrounded"] = tuple(values)
    return tensor


def unrounded(value: float | Tensor, runs: int) -> Sequence[float]:
    """Each run's value in double precision, which is how a kernel takes a lone run's plain float."""
    if not isinstance(value, Tensor):
        return [value] * runs
    return getattr(value, "unrounded", None) or value.flatten().expand(runs).tolist()


class Schedule:
    """One setting's `value`, `[run, 1, 1]`. For each run it is a float, or `{from, to, over}` in steps."""

    def __init__(self, given: Sequence[float | dict], settings: AlgorithmSettings, updates: Tensor) -> None:
        lines = [each if isinstance(each, dict) else {"from": each, "to": each, "over": 1} for each in given]
        self._start, self._end, self._steps = (
            updates.new_tensor([[[line[key]]] for line in lines], dtype=torch.float64)
            for key in ("from", "to", "over")
        )
        self._settings, self._updates = settings, updates[..., None]
        self.value = self._start.float()

    def follow(self) -> None:
        """Sets `value` to that of the step which earned the current update."""
        ratio, start = self._settings.updates_per_step, self._settings.learning_starts
        step = (self._updates + (start * ratio + ratio - 1)) // ratio
        self.value.copy_(self._start.lerp(self._end, (step / self._steps).clamp_(max=1)))
