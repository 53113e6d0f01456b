"""Generalised policy iteration, with or without value improvement, and value iteration to check it."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from viac_ray.tabular.checks import Floats, as_count, as_distribution, as_finite
from viac_ray.tabular.evaluation import action_values, expectation
from viac_ray.tabular.mdp import MDP
from viac_ray.tabular.operators import Operator, identity


@dataclass(frozen=True)
class Result:
    policy: Floats  # the acting policy, [state, action]
    q: Floats  # [state, action]
    converged: bool
    start_values: Floats  # the evaluated policy's estimate at the start, [iteration + 1]

    @property
    def iterations(self) -> int:
        return len(self.start_values) - 1


def gpi(
    mdp: MDP,
    improve_policy: Operator,
    improve_value: Operator = identity,
    *,
    backups: int | None = None,
    evaluation_tolerance: float | None = None,
    policy: ArrayLike | None = None,
    q: ArrayLike | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
    on_iteration: Callable[[Floats, Floats], object] | None = None,
) -> Result:
    """Algorithm 2 of the paper. Without `improve_value` it is Algorithm 1.

    Each evaluation makes `backups` Bellman updates, or stops once no state's value moves by
    `evaluation_tolerance`, whichever comes first. With neither, it is exact.

    It starts from `policy` (uniform) and `q` (zeros), and calls `on_iteration(policy, q)` after each
    iteration. It has converged when the policy is greedy and q is optimal, both to `tolerance`.
    """
    if backups is not None:
        as_count("backups", backups)
    if evaluation_tolerance is not None and not evaluation_tolerance > 0:
        raise ValueError(f"evaluation_tolerance must be above 0, not {evaluation_tolerance}")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be at least 0, not {tolerance}")
    improve_policy = _checked("improve_policy", improve_policy)
    improve_value = _checked("improve_value", improve_value)
    policy = mdp.uniform_policy() if policy is None else as_distribution("policy", policy, mdp.shape)
    q = np.zeros(mdp.shape) if q is None else as_finite("q", q, mdp.shape)

    start_values = [mdp.start @ expectation(policy, q)]
    for iteration in range(1, as_count("max_iterations", max_iterations) + 1):
        evaluated = improve_value(policy, q, iteration)
        q = _evaluate(mdp, evaluated, q, backups, evaluation_tolerance)
        policy = improve_policy(policy, q, iteration)

        start_values.append(mdp.start @ expectation(evaluated, q))
        if on_iteration is not None:
            on_iteration(policy, q)
        if converged := _optimality_gap(mdp, policy, q) <= tolerance:
            break
    return Result(policy, q, converged, np.array(start_values))


def value_iteration(mdp: MDP, tolerance: float = 1e-12) -> Floats:
    """Q* `[state, action]`: exact for a finite horizon, otherwise within `tolerance` plus rounding."""
    if not tolerance > 0:
        raise ValueError(f"tolerance must be above 0, not {tolerance}")
    q = mdp.rewards.copy()
    if mdp.layers is not None:
        for layer in mdp.layers:
            best_next = q[mdp.next_state[layer]].max(axis=1)
            np.add.at(q.ravel(), mdp.pair[layer], mdp.discount * mdp.probability[layer] * best_next)
        return q
    error_bound = np.abs(mdp.rewards).max() * mdp.discount / (1 - mdp.discount)
    while error_bound > tolerance:
        previous, q = q, mdp.backup(q.max(axis=1))
        error_bound = mdp.discount * min(error_bound, np.abs(q - previous).max() / (1 - mdp.discount))
    return q


def _evaluate(mdp: MDP, policy: Floats, q: Floats, backups: int | None, tolerance: float | None) -> Floats:
    if backups is None and tolerance is None:
        return action_values(mdp, policy)
    values, change = expectation(policy, q), np.inf
    for done in count(1):
        q = mdp.backup(values)
        if done == backups:
            break
        previous, values = values, expectation(policy, q)
        if tolerance is not None:
            last_change, change = change, np.abs(values - previous).max()
            # A discounted backup contracts, so a change that has stopped shrinking is only rounding.
            if change < tolerance or (mdp.horizon is None and change >= last_change):
                break
    return q


def _optimality_gap(mdp: MDP, policy: Floats, q: Floats) -> float:
    best = q.max(axis=1)
    return float(max((best - expectation(policy, q)).max(), np.abs(q - mdp.backup(best)).max()))


def _checked(name: str, operator: Operator) -> Operator:
    """The operator, with its mistakes reported under `name`."""
    try:
        signature(operator).bind("policy", "q", "iteration")
    except TypeError:
        raise ValueError(
            f"{name} must be a function of (policy, q, iteration), such as greedy or gumbel_muzero(beta=1)"
        ) from None

    def checked(policy: Floats, q: Floats, iteration: int) -> Floats:
        # Copies, or an operator that works in place would leak the evaluated policy into the acting one.
        improved = operator(policy.copy(), q.copy(), iteration)
        return as_distribution(f"the policy from {name} at iteration {iteration}", improved, q.shape)

    return checked
