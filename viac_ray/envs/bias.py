"""Overestimation: a critic's estimates against the discounted returns that followed."""

import math

import numpy as np

from viac_ray.metrics import BIAS

NEGLIGIBLE_TAIL = 0.0015
SMALLEST_NORMALIZER = 10.0


def tail_steps(gamma: float) -> int:
    """After how many steps a discount below 1 has made the rest negligible."""
    return max(math.ceil(math.log(NEGLIGIBLE_TAIL) / math.log(gamma)), 1) if gamma > 0 else 1


def usable_steps(time_limit: int, gamma: float) -> int:
    """How many steps t of an episode have `gamma^(time_limit - t) <= NEGLIGIBLE_TAIL`."""
    return max(time_limit - tail_steps(gamma) + 1, 0) if gamma < 1 else 0


def discounted_returns(
    rewards: np.ndarray, bonuses: np.ndarray, gamma: float | np.ndarray, bonus_every: int = 1
) -> np.ndarray:
    """G_t for `[time, ...]`, with the entropy bonuses of the actions at t + n, t + 2n and so on.

    n is `bonus_every`. An n-step target has a bonus only where it bootstraps.
    """
    returns = rewards.copy()
    for ahead in range(1, bonus_every):
        returns[:-ahead] += gamma**ahead * rewards[ahead:]
    for t in reversed(range(len(rewards) - bonus_every)):
        returns[t] += gamma**bonus_every * (returns[t + bonus_every] + bonuses[t + bonus_every])
    return returns


def bias_metrics(estimates: np.ndarray, returns: np.ndarray) -> dict[str, float]:
    bias = estimates - returns
    normalizer = max(abs(returns.mean()), SMALLEST_NORMALIZER)
    metrics = {
        "mean": bias.mean(),
        "std": bias.std(),
        "normalized_mean": bias.mean() / normalizer,
        "normalized_std": bias.std() / normalizer,
        "q_mean": estimates.mean(),
        "return_mean": returns.mean(),
    }
    return {BIAS + name: float(value) for name, value in metrics.items()}
