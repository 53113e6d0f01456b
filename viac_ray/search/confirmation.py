"""Comparing a winner with its baseline on fresh seeds, in batches, with one error rate over all the looks."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy  # It loads `stats` on first use, which a plain sweep is spared.

from viac_ray.search.races import Look

ERROR_RATE = 0.05
# With fewer, a task that each seed either solves or fails gives false gains far more often than stated.
SMALLEST_BATCH = 5
MOST_LOOKS = 8


def looks_at(most_seeds: int) -> tuple[int, ...]:
    """The numbers of seeds at which the two are compared."""
    batch = max(SMALLEST_BATCH, math.ceil(most_seeds / MOST_LOOKS))
    return (*range(batch, most_seeds, batch), most_seeds) if most_seeds else ()


def look(winner: Sequence[float], baseline: Sequence[float], level: float) -> Look:
    """Welch's interval, which misses the true gain with probability `level`."""
    gain = float(np.mean(winner) - np.mean(baseline))
    parts = np.array([np.var(each, ddof=1) / len(each) for each in (winner, baseline)])
    if not (np.ptp(winner) or np.ptp(baseline)):
        # A few seeds can agree by luck, so they get the spread that they would have with no gain.
        parts[:] = np.var([*winner, *baseline], ddof=1) / len(winner)
    freedom = (len(winner) - 1) / ((parts / parts.sum()) ** 2).sum() if parts.any() else 1
    reach = float(np.sqrt(parts.sum()) * scipy.stats.t.isf(level / 2, freedom))
    return Look(list(winner), list(baseline), gain, gain - reach, gain + reach)


@cache
def level_of_each_look(looks: tuple[int, ...], races: int) -> float:
    """The level at which all the looks of all the races together err at `ERROR_RATE` (Pocock, 1977).

    Looks share their earlier seeds, so each may be more lenient than an equal share of the rate.
    """
    bound = scipy.optimize.brentq(lambda bound: _chance_to_cross(bound, looks) - ERROR_RATE / races, 1, 7)
    return float(2 * scipy.stats.norm.sf(bound))


def _chance_to_cross(bound: float, looks: tuple[int, ...]) -> float:
    """The chance that a sum of standard normals is `bound` standard deviations from 0 at any of the looks."""
    sums, chances, before, crossed = np.zeros(1), np.ones(1), 0, 0.0
    for seeds in looks:
        edges = np.linspace(-1, 1, 201) * bound * math.sqrt(seeds)
        below = scipy.stats.norm.cdf(edges[:, None], sums, math.sqrt(seeds - before)) @ chances
        crossed += 2 * below[0]
        sums, chances, before = (edges[1:] + edges[:-1]) / 2, np.diff(below), seeds
    return crossed
