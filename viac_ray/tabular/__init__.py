"""The paper's dynamic programming, on NumPy alone. See docs/theory.md."""

from viac_ray.tabular import counterexamples, operators
from viac_ray.tabular.evaluation import (
    action_values,
    advantages,
    expectation,
    expected_advantages,
    expected_return,
    meets_improvement_condition,
    occupancy,
    performance_difference,
    state_values,
    visitation,
)
from viac_ray.tabular.grids import GridWorld, grid_world
from viac_ray.tabular.iteration import Result, gpi, value_iteration
from viac_ray.tabular.mdp import MDP, Transitions
from viac_ray.tabular.random_mdps import random_mdp

__all__ = [
    "MDP",
    "GridWorld",
    "Result",
    "Transitions",
    "action_values",
    "advantages",
    "counterexamples",
    "expectation",
    "expected_advantages",
    "expected_return",
    "gpi",
    "grid_world",
    "meets_improvement_condition",
    "occupancy",
    "operators",
    "performance_difference",
    "random_mdp",
    "state_values",
    "value_iteration",
    "visitation",
]
