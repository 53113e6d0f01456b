"""Statistics across tasks (Agarwal et al., 2021).

Each takes one `[..., seed]` array for each task, and weighs tasks equally even if some have lost seeds.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from viac_ray.report.stats.intervals import (
    BOOTSTRAP_SEED,
    CONFIDENCE,
    RESAMPLES,
    SEEDS_FOR_AN_INTERVAL,
    Estimate,
    widened,
    without_interval,
)

Scores = Sequence[np.ndarray]


def interquartile_mean(scores: Scores) -> np.ndarray:
    """With equal seeds on every task, `scipy.stats.trim_mean` of all the runs at 0.25."""
    pooled = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(scores)) for task in scores])
    order, cut = pooled.argsort(axis=-1), len(weights) // 4 / len(weights)
    kept = np.diff(weights[order].cumsum(axis=-1).clip(cut, 1 - cut), axis=-1, prepend=cut)
    return np.average(np.take_along_axis(pooled, order, axis=-1), axis=-1, weights=kept)


def probability_of_improvement(scores_then_baselines: Scores) -> np.ndarray:
    """How often a run beats a run of its baseline on a random task. A tie counts half."""
    tasks = len(scores_then_baselines) // 2
    pairs = zip(scores_then_baselines[:tasks], scores_then_baselines[tasks:], strict=True)
    leads = [np.sign(ours[..., :, None] - theirs[..., None, :]).mean(axis=(-2, -1)) for ours, theirs in pairs]
    return (1 + np.mean(leads, axis=0)) / 2


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, `[threshold, ...]`."""
    return np.mean([np.less.outer(thresholds, task).mean(axis=-1) for task in scores], axis=0)


def with_interval(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> Estimate:
    """A stratified bootstrap: seeds are drawn anew within each task."""
    value, seeds = statistic(scores), min(map(len, scores))
    if seeds < SEEDS_FOR_AN_INTERVAL:
        return without_interval(value)
    result = stats.bootstrap(
        scores,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=RESAMPLES,
        batch=500,
        axis=-1,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=BOOTSTRAP_SEED,
    )
    low, high = result.confidence_interval
    # As when every run beats every baseline run: the bootstrap then sees no doubt, though there is some.
    if np.allclose(low, high, rtol=0, atol=1e-12):
        return without_interval(value)
    return widened(value, low, high, seeds)
