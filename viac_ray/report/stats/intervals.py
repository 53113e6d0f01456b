"""Means and gains with their uncertainty. A sample is an array with one value for each seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import stats

from viac_ray.report.options import Band
from viac_ray.search.confirmation import SMALLEST_BATCH

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2
RESAMPLES = 2000
BOOTSTRAP_SEED = 0
SEEDS_FOR_AN_INTERVAL = 3
SEEDS_FOR_A_VERDICT = SMALLEST_BATCH
POWER = 0.8
MOST_SEEDS = 1000


class Estimate(NamedTuple):
    """`low` and `high` are NaN if the seeds are too few."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Gain:
    """A difference of means. What the seeds are too few, or too alike, to give is NaN."""

    mean: float
    error: float
    low: float
    high: float
    seeds: int  # In the smallest sample.
    variances: np.ndarray = field(compare=False)  # This is what one seed of each sample adds to the gain's.
    tail: float  # This is the chance that the truth lies beyond one end of the interval.

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def seeds_to_settle(self) -> int:
        """The seeds in each sample that would show a true gain of `mean` with `POWER`, up to one too many."""
        seeds = np.arange(SEEDS_FOR_A_VERDICT, MOST_SEEDS + 1)
        freedom, errors = _freedom(self.variances, seeds[:, None]), np.sqrt(self.variances.sum() / seeds)
        needed = (stats.t.isf(self.tail, freedom) + stats.t.ppf(POWER, freedom)) * errors
        return int(seeds[abs(self.mean) >= needed].min(initial=MOST_SEEDS + 1))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis; NaN for one seed."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def gain(samples: Sequence[np.ndarray], baselines: Sequence[np.ndarray], comparisons: int) -> Gain:
    """The mean over tasks of a sample's mean minus its baseline's.

    The interval is Welch's, as settings differ widely in variance, with Bonferroni's correction so that
    all of the `comparisons` hold together.
    """
    mean = float(np.mean([a.mean() - b.mean() for a, b in zip(samples, baselines, strict=True)]))
    seeds = np.array([len(sample) for sample in (*samples, *baselines)])
    variances = np.array([standard_error(sample) / len(samples) for sample in (*samples, *baselines)]) ** 2
    error, reach, tail = float(np.sqrt(variances.sum())), np.nan, TAIL / comparisons
    if seeds.min() >= SEEDS_FOR_AN_INTERVAL and any(np.ptp(sample) > 0 for sample in (*samples, *baselines)):
        reach = error * float(stats.t.isf(tail, _freedom(variances, seeds)))
    return Gain(mean, error, mean - reach, mean + reach, int(seeds.min()), variances * seeds, tail)


def _freedom(variances: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Welch's degrees of freedom, from the variance of each sample's mean."""
    return 1 / ((variances / variances.sum()) ** 2 / (seeds - 1)).sum(axis=-1)


def widened(value: np.ndarray, low: np.ndarray, high: np.ndarray, seeds: int) -> Estimate:
    """Corrects a percentile bootstrap, which treats the seeds' spread as known and so is too narrow.

    The factor is what turns a normal interval on the plain standard deviation into Student's.
    """
    factor = np.sqrt(seeds / (seeds - 1)) * stats.t.isf(TAIL, seeds - 1) / stats.norm.isf(TAIL)
    return Estimate(value, value - factor * abs(value - low), value + factor * abs(high - value))


def without_interval(value: np.ndarray) -> Estimate:
    return Estimate(value, value * np.nan, value * np.nan)


def mean_and_band(values: np.ndarray, band: Band) -> Estimate:
    """The mean of `[seed, ...]` and its band."""
    mean, seeds = values.mean(axis=0), len(values)
    if band != "bootstrap":
        reach = standard_error(values) * {"se": 1, "2se": 2}[band]
        return Estimate(mean, mean - reach, mean + reach)
    if seeds < SEEDS_FOR_AN_INTERVAL:
        return without_interval(mean)
    # As a matrix product: scipy.stats.bootstrap would copy every curve once for each resample.
    counts = np.random.default_rng(BOOTSTRAP_SEED).multinomial(seeds, np.ones(seeds) / seeds, RESAMPLES)
    low, high = np.quantile(values.T @ (counts.T / seeds), [TAIL, 1 - TAIL], axis=-1)
    return widened(mean, low, high, seeds)
