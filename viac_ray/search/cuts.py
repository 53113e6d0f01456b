"""When a race ranks its candidates, and which of them it cuts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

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
    samples = list(ranked.values())
    kept = len(samples)
    if step <= PATIENT_UNTIL * steps:
        while _last_is_clearly_worse(samples[:kept]):
            kept -= 1
    elif step < steps:
        means, error = np.array([np.mean(each) for each in samples]), _standard_errors(samples)[0][0]
        kept = max(math.ceil(KEPT_SHARE * kept), int((means >= means[0] - TIE * error).sum()))
    return Round(step, ranked, list(ranked)[kept:])


def _last_is_clearly_worse(samples: Sequence[list[float]]) -> bool:
    """It is compared with the mean of the others, since the leader of many equals is ahead by luck."""
    (*others, own), freedom = _standard_errors(samples)
    if not (others and freedom):
        return False
    *ahead, last = (np.mean(each) for each in samples)
    error = math.hypot(own, math.hypot(*others) / len(others))
    return last < ahead[0] and np.mean(ahead) - last > stats.t.isf(CHANCE_CUT, freedom) * error


def _standard_errors(samples: Sequence[list[float]]) -> tuple[list[float], int]:
    """Each mean's standard error, and its degrees of freedom. A few seeds say little, so all are pooled."""
    freedom = sum(len(each) - 1 for each in samples)
    variance = sum(np.var(each) * len(each) for each in samples) / max(freedom, 1)
    return [math.sqrt(variance / len(each)) for each in samples], freedom
