"""Exact quantities of a policy, and the two results that relate one policy's values to another's.

Policies and action values are `[state, action]`; values are `[state]`.
"""

import numpy as np
from numpy.typing import ArrayLike

from viac_ray.tabular.checks import Floats, as_distribution
from viac_ray.tabular.linear_solve import solve
from viac_ray.tabular.mdp import MDP


def expectation(policy: Floats, q: Floats) -> Floats:
    """The mean of `q` under `policy`, in each state."""
    return np.einsum("sa,sa->s", policy, q)


def state_values(mdp: MDP, policy: ArrayLike) -> Floats:
    policy = as_distribution("policy", policy, mdp.shape)
    return solve(mdp, policy, expectation(policy, mdp.rewards))


def action_values(mdp: MDP, policy: ArrayLike) -> Floats:
    return mdp.backup(state_values(mdp, policy))


def expected_return(mdp: MDP, policy: ArrayLike) -> float:
    """J(policy): its value at the start."""
    return float(mdp.start @ state_values(mdp, policy))


def advantages(mdp: MDP, policy: ArrayLike) -> Floats:
    values = state_values(mdp, policy)
    return mdp.backup(values) - values[:, None]


def expected_advantages(mdp: MDP, old: ArrayLike, new: ArrayLike) -> Floats:
    """What each state gains if `new` acts for one step and `old` from then on."""
    return expectation(as_distribution("the new policy", new, mdp.shape), advantages(mdp, old))


def meets_improvement_condition(mdp: MDP, old: ArrayLike, new: ArrayLike, tolerance: float = 1e-10) -> bool:
    """Equation 2 of the paper. Where it holds, `new` is at least as good as `old` in every state."""
    return bool((expected_advantages(mdp, old, new) >= -tolerance).all())


def occupancy(mdp: MDP, policy: ArrayLike, start: ArrayLike | None = None) -> Floats:
    """The discounted number of visits to each state. Arriving in a terminal state is one visit."""
    origin = mdp.start if start is None else mdp.start_distribution(start)
    return solve(mdp, as_distribution("policy", policy, mdp.shape), origin, transpose=True)


def visitation(mdp: MDP, policy: ArrayLike, start: ArrayLike | None = None) -> Floats:
    """d(s) = (1 - discount) * sum_t discount^t * Pr(s_t = s), for an agent that stays in a terminal state.

    It sums to 1. With a discount of 1 it is the limit: where episodes end.
    """
    return occupancy(mdp, policy, start) * np.where(mdp.terminal, 1, 1 - mdp.discount)


def performance_difference(mdp: MDP, old: ArrayLike, new: ArrayLike, start: ArrayLike | None = None) -> float:
    """J(new) - J(old) by Kakade and Langford's lemma: old advantages, weighted by new visits.

    Occupancy stands for visitation / (1 - discount), so that a discount of 1 works too.
    """
    return float(expected_advantages(mdp, old, new) @ occupancy(mdp, new, start))
