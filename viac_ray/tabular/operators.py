"""Improvement operators: functions `(policy, q, iteration) -> policy`, on arrays `[state, action]`.

Iterations count from 1. An operator with settings is made by a function of those settings.
"""

from collections.abc import Callable

import numpy as np

from viac_ray.tabular.checks import Floats, as_count
from viac_ray.tabular.evaluation import expectation

Operator = Callable[[Floats, Floats, int], Floats]


def identity(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
    return policy


def greedy(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
    """The best action. Tied ones get equal shares, so the order of the actions does not matter."""
    return _normalised((q == q.max(axis=1, keepdims=True)).astype(np.float64))


def least_improving(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
    """The worst action that beats the policy, or the best action if none does (Appendix A.3)."""
    better = q > (expectation(policy, q) + _rounding(q))[:, None]
    least = np.where(better, q, np.inf).argmin(axis=1)
    chosen = np.where(better.any(axis=1), least, q.argmax(axis=1))
    return (np.arange(q.shape[1]) == chosen[:, None]).astype(np.float64)


def gumbel_muzero(beta: float, decay: float = 1.0) -> Operator:
    """softmax(log policy + beta * q) (Equation 9). Each iteration multiplies beta by `decay` (A.6)."""
    if not 0 <= beta < np.inf:
        raise ValueError(f"beta must be finite and at least 0, not {beta}; its limit is `greedy`")
    if not 0 < decay <= 1:
        raise ValueError(f"decay must be above 0 and at most 1, not {decay}")

    def operator(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
        log_policy = np.log(policy, out=np.full(q.shape, -np.inf), where=policy > 0)
        return _keep_support(_softmax(log_policy + beta * decay ** (iteration - 1) * q), policy)

    return operator


def best_of_n(n: int) -> Operator:
    """The exact distribution of the best of `n` actions drawn from the policy."""
    n = as_count("n", n)

    def operator(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
        order = q.argsort(axis=1)
        ranked = np.take_along_axis(policy, order, axis=1)
        # Actions of equal value form a tie, which shares its wins in proportion to the policy.
        opens_tie = np.diff(np.take_along_axis(q, order, axis=1), prepend=-np.inf).ravel() > 0
        ties, tie = np.flatnonzero(opens_tie), opens_tie.cumsum().reshape(q.shape) - 1
        mass = np.add.reduceat(ranked.ravel(), ties)[tie]
        at_most = np.maximum.reduceat(ranked.cumsum(axis=1).ravel(), ties)[tie]
        # at_most^n - (at_most - mass)^n, in a form that does not cancel when the mass is tiny.
        with np.errstate(divide="ignore", invalid="ignore"):
            wins = at_most**n * -np.expm1(n * np.log1p(-np.minimum(mass / at_most, 1)))
            shares = np.where(ranked > 0, wins * (ranked / mass), 0)
        return _keep_support(_normalised(np.take_along_axis(shares, order.argsort(axis=1), axis=1)), policy)

    return operator


def expectile(level: float) -> Operator:
    """The policy that the expectile loss (Equation 6) evaluates implicitly.

    Actions above the expectile of q are weighted by `level`, the rest by 1 - `level`. The mean of q
    under the result is that expectile.
    """
    if not 0.5 <= level < 1:
        raise ValueError(f"the expectile must be at least 0.5 and below 1, not {level}")

    def operator(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
        # Newton's method. The estimate only rises, so each round drops an action or is the last.
        above = q > expectation(policy, q)[:, None]
        while True:
            tilted = _normalised(policy * np.where(above, level, 1 - level))
            still_above = above & (q > expectation(tilted, q)[:, None])
            if (still_above == above).all():
                return _keep_support(tilted, policy)
            above = still_above

    return operator


def inadequate(alpha: float = 0.5) -> Operator:
    """Keeps `alpha` of the policy and takes the rest from softmax(q); greedy once it matches that (A.1)."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be above 0 and below 1, not {alpha}")

    def operator(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
        soft = _softmax(q)
        target = expectation(soft, q)
        mixed = alpha * policy + (1 - alpha) * soft
        # The mixture never reaches the softmax, but rounding would carry it there, and on to greedy.
        arrives = expectation(mixed, q) >= target - _rounding(q)
        behind = expectation(policy, q) < target
        return np.where(behind[:, None], np.where(arrives[:, None], policy, mixed), greedy(policy, q))

    return operator


def _normalised(weights: Floats) -> Floats:
    return weights / weights.sum(axis=1, keepdims=True)


def _softmax(logits: Floats) -> Floats:
    return _normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))


def _rounding(q: Floats) -> Floats:
    """The difference in value, for each state, that is too small to be told from rounding error."""
    return 1e-14 * np.abs(q).max(axis=1)


def _keep_support(improved: Floats, policy: Floats) -> Floats:
    """A probability that underflowed to 0 could never grow again, even if its action proved the best."""
    return np.where(policy > 0, np.maximum(improved, 1e-300), 0)
