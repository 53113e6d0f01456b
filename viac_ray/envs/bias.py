"""Overestimation: a critic's estimates against the discounted returns that followed."""

import math

import numpy as np

from viac_ray.metrics import BIAS

NEGLIGIBLE_TAIL = 0.0015
SMALLEST_NORMALIZER = 10.0


def usable_steps(time_limit: int, gamma: float) -> int:
    """How many steps t of an episode have `gamma^(time_limit - t) <= NEGLIGIBLE_TAIL`."""
    if gamma >= 1:
        return 0
    tail = max(math.ceil(math.log(NEGLIGIBLE_TAIL) / math.log(gamma)), 1) if gamma > 0 else 1
    return max(time_limit - tail + 1, 0)


def discounted_returns(rewards: np.ndarray, bonuses: np.ndarray, gamma: float) -> np.ndarray:
    """G_t for `[time, ...]`. An action's entropy bonus counts toward the steps before it, not its own."""
    returns, following = np.empty_like(rewards), np.zeros_like(rewards[0])
    for t in reversed(range(len(rewards))):
        returns[t] = rewards[t] + gamma * following
        following = returns[t] + bonuses[t]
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
