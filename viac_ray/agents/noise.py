"""Counter-based random numbers: a function of seed, stream name and counter, with no state to save."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from viac_ray.envs.seeds import stream_key


def _int64(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


# SplitMix64 (Steele, Lea and Flood, 2014). Each value of the counter owns 2^32 places in its sequence.
_INCREMENT = _int64(0x9E3779B97F4A7C15)
_COUNTER_STRIDE = _int64(_INCREMENT << 32)
_ROUNDS = ((30, _int64(0xBF58476D1CE4E5B9)), (27, _int64(0x94D049BB133111EB)))


class Noise:
    """Draws `[run, *shape]`. The same name gives the same numbers until `counter`, `[run, 1]`, moves."""

    def __init__(self, seeds: Sequence[int], counter: Tensor) -> None:
        self._seeds, self._counter = seeds, counter
        self._keys: dict[str, Tensor] = {}
        self._places: dict[int, Tensor] = {}

    def uniform(self, name: str, *shape: int) -> Tensor:
        """Uniform numbers strictly between -1 and 1."""
        return self._bits(name, shape).bitwise_right_shift_(40).float().add_(0.5).mul_(2.0**-23)

    def normal(self, name: str, *shape: int) -> Tensor:
        """Standard normal numbers."""
        return self.uniform(name, *shape).erfinv_().mul_(math.sqrt(2))

    def normal_for_actions(self, name: str, count: int, size: int) -> Tensor:
        """Normal `[run, count, size]`, with `count` last in memory, as the layers leave their outputs."""
        return self.normal(name, size, count).mT

    def below(self, name: str, limit: Tensor, count: int) -> Tensor:
        """`[run, count]` integers, from 0 to below each run's `limit`, `[run, 1]`."""
        return self._bits(name, (count,)).bitwise_right_shift_(24).remainder_(limit)

    def _bits(self, name: str, shape: tuple[int, ...]) -> Tensor:
        device, size = self._counter.device, math.prod(shape)
        if name not in self._keys:
            self._keys[name] = torch.tensor([[stream_key(seed, name)] for seed in self._seeds], device=device)
        if size not in self._places:
            self._places[size] = torch.arange(size, device=device) * _INCREMENT
        bits = self._keys[name].add(self._counter, alpha=_COUNTER_STRIDE) + self._places[size]
        # SplitMix64's last shift is left out: it changes only the lowest 33 bits.
        for shift, multiplier in _ROUNDS:
            bits.bitwise_xor_(bits.bitwise_right_shift(shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(
                multiplier
            )
        return bits.view(-1, *shape)
