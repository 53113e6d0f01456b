from itertools import pairwise
from math import inf

import numpy as np
import pytest

from viac_ray.tabular import grid_world, random_mdp
from viac_ray.tabular.convergence import FIXED_POLICY_BETA, Curves, compare_betas, measure
from viac_ray.tabular.operators import gumbel_muzero, identity


@pytest.fixture(scope="module")
def comparison():
    return compare_betas(grid_world().mdp)


def test_value_improvement_converges_sooner_than_the_same_policy_improvement_alone(comparison):
    alone, _ = comparison.by_policy_beta[FIXED_POLICY_BETA].iterations_needed()
    needed = [curves.iterations_needed()[0] for curves in comparison.by_value_beta.values()]
    assert needed[0] == alone
    assert max(needed[1:]) < alone
    assert needed == sorted(needed, reverse=True)
    assert needed[-1] * 10 < alone


def test_value_improvement_converges_sooner_on_random_mdps(rng):
    mdp = random_mdp(10, 3, seed=rng.integers(100)).with_horizon(6, discount=1)
    alone, improved = (
        measure(mdp, gumbel_muzero(1), operator, iterations=60).iterations_needed()[0]
        for operator in (identity, gumbel_muzero(16))
    )
    assert improved < alone


def test_the_acting_policy_converges_too_but_no_sooner(comparison):
    alone, *improved = (curves.iterations_needed()[1] for curves in comparison.by_value_beta.values())
    assert all(alone <= needed < 1.25 * alone for needed in improved)


def test_greedier_policy_improvement_is_faster_and_none_learns_nothing(comparison):
    frozen, *learning = comparison.by_policy_beta.values()
    assert np.ptp(frozen.acting) == 0
    assert frozen.iterations_needed() == (None, None)
    assert all(slow.iterations_needed() > fast.iterations_needed() for slow, fast in pairwise(learning))
    assert comparison.by_policy_beta[inf].acting[-1] == pytest.approx(frozen.optimum)


def test_passing_through_the_optimum_is_not_converging():
    curves = Curves(np.array([0, 1, 1.5, 1.005, 1]), np.array([0, 1, 1, 1, 0.9]), optimum=1)
    assert curves.iterations_needed() == (3, None)
