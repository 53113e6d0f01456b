"""Running means of training diagnostics, kept on the device until a metric row needs them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Means(nn.Module):
    """A sum and a count for each name and run. They are checkpointed with the agent."""

    def __init__(self, names: Iterable[str], runs: int, device: torch.device) -> None:
        super().__init__()
        self._totals: dict[str, tuple[Tensor, Tensor]] = {}
        for name in names:
            total, count = (torch.zeros(runs, dtype=torch.float64, device=device) for _ in range(2))
            self.register_buffer(f"{name}_sum", total)
            self.register_buffer(f"{name}_count", count)
            self._totals[name] = total, count

    def add(self, name: str, value: Tensor) -> None:
        """Adds each run's mean of `value`, `[run, ...]`."""
        total, count = self._totals[name]
        value = value.detach()
        total.add_(value if value.dim() == 1 else value.flatten(1).mean(1))
        count.add_(1)

    def take(self) -> dict[str, list[float]]:
        """Each run's means since the last call, for the names that were added to."""
        means = {name: (total / count).tolist() for name, (total, count) in self._totals.items() if count[0]}
        for buffer in self.buffers():
            buffer.zero_()
        return means
