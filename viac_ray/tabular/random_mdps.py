"""Seeded random MDPs, for testing a claim on many cases."""

import numpy as np

from viac_ray.tabular.checks import as_count
from viac_ray.tabular.mdp import MDP, Transitions


def random_mdp(states: int, actions: int, *, branching: int = 3, discount: float = 0.9, seed: int = 0) -> MDP:
    """Each action has `branching` outcomes, drawn with replacement, and a reward between -1 and 1.

    Episodes start in state 0 and never end; `with_horizon` ends them.
    """
    shape = as_count("states", states), as_count("actions", actions), as_count("branching", branching)
    rng = np.random.default_rng(seed)
    state, action, _ = np.indices(shape, sparse=True)
    transitions = Transitions(
        state, action, rng.integers(states, size=shape), rng.dirichlet(np.ones(branching), size=shape[:2])
    )
    return MDP(transitions, rng.uniform(-1, 1, shape[:2]), discount)
