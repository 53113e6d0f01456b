"""When a race ranks its candidates, and which of them it cuts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy  # It loads `stats` on first use, which a plain sweep is spared.

from viac_ray.search.races import Round

RANKED_AT = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8)  # These are shares of the steps.
SCORED_SHARE = 0.25  # A seed's score is its mean return over this last share of the steps so far.
# Early leads say little about the end, so until here a candidate must be clearly worse to be cut.
PATIENT_UNTIL = 0.2
CHANCE_CUT = 0.025
KEPT_SHARE = 0.25
TIE = 0.5  # A candidate within this many standard errors of the leader stays.


def ranking_steps(steps: int, eval_every: int) -> list[int]:
    """Each is the step of an evaluation, except that the last is always `steps`."""
    evaluations = steps // eval_every
    counts = {math.floor(share * evaluations + 1e-9) for share in RANKED_AT} - {0}
    return [*(count * eval_every for count in sorted(counts)), steps]


def score(returns: Mapping[int, float]) -> float:
    """`returns` has a seed's evaluations so far, by step."""
    since = (1 - SCORED_SHARE) * max(returns)
    return float(np.mean([value for step, value in returns.items() if step > since]))


def rank(scores: Mapping[str, list[float]], step: int, steps: int) -> Round:
    """Ranks the candidates by their mean over seeds. Of two that are equal, the one given first leads."""
    ranked = dict(sorted(scores.items(), key=lambda item: -np.mean(item[1])))
    samples = _Samples(*np.array([(np.mean(s), np.var(s) * len(s), len(s)) for s in ranked.values()]).T)
    kept = len(ranked)
    if step <= PATIENT_UNTIL * steps:
        while _Samples(*(each[:kept] for each in samples)).last_is_clearly_worse():
            kept -= 1
    elif step < steps:
        level = samples.means >= samples.means[0] - TIE * samples.errors()[0]
        kept = max(math.ceil(KEPT_SHARE * kept), int(level.sum()))
    return Round(step, ranked, list(ranked)[kept:])


class _Samples(NamedTuple):
    """Candidates' scores, the best first. Each array has one entry for each candidate."""

    means: np.ndarray
    squares: np.ndarray  # This is the sum of each seed's squared distance from the mean.
    seeds: np.ndarray

    @property
    def freedom(self) -> float:
        return float((self.seeds - 1).sum())

    def errors(self) -> np.ndarray:
        """Each mean's standard error. A few seeds say little of their spread, so all are pooled."""
        return np.sqrt(self.squares.sum() / max(self.freedom, 1) / self.seeds)

    def last_is_clearly_worse(self) -> bool:
        """It is compared with the mean of the others, since the leader of many equals is ahead by luck."""
        means, errors = self.means, self.errors()
        if not self.freedom or means[-1] == means[0]:
            return False
        error = math.hypot(errors[-1], np.linalg.norm(errors[:-1]) / (len(errors) - 1))
        return bool(means[:-1].mean() - means[-1] > scipy.stats.t.isf(CHANCE_CUT, self.freedom) * error)
