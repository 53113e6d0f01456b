import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from viac_ray.tabular import (
    MDP,
    Transitions,
    action_values,
    advantages,
    expectation,
    expected_advantages,
    expected_return,
    grid_world,
    linear_solve,
    meets_improvement_condition,
    performance_difference,
    random_mdp,
    state_values,
    visitation,
)


def test_values_solve_the_bellman_equation(mdp, random_policy):
    policy = random_policy(mdp)
    assert_allclose(expectation(policy, action_values(mdp, policy)), state_values(mdp, policy), atol=1e-12)
    assert_allclose(expectation(policy, advantages(mdp, policy)), 0, atol=1e-12)


def test_the_policy_improvement_theorem(mdp, random_policy):
    old, drawn = random_policy(mdp), random_policy(mdp)
    # An arbitrary policy that meets the condition, and one that meets its opposite.
    gains = expected_advantages(mdp, old, drawn)[:, None]
    better, worse = np.where(gains > 0, drawn, old), np.where(gains < 0, drawn, old)

    assert meets_improvement_condition(mdp, old, better)
    assert meets_improvement_condition(mdp, old, worse) == (gains >= 0).all()
    # The theorem, and more: a state gains at least its one-step gain.
    values = state_values(mdp, old)
    assert (state_values(mdp, better) - values >= np.maximum(gains[:, 0], 0) - 1e-12).all()
    assert (state_values(mdp, worse) - values <= np.minimum(gains[:, 0], 0) + 1e-12).all()


def test_the_performance_difference_lemma(mdp, random_policy):
    old, new = random_policy(mdp), random_policy(mdp)
    by_lemma = [performance_difference(mdp, old, new, start) for start in range(mdp.states)]
    assert_allclose(by_lemma, state_values(mdp, new) - state_values(mdp, old), rtol=0, atol=1e-10)


def test_the_lemma_as_written_with_visitation(random_policy):
    mdp = grid_world(slip=0.1).mdp
    old, new = random_policy(mdp), random_policy(mdp)
    by_lemma = visitation(mdp, new) @ expected_advantages(mdp, old, new) / (1 - mdp.discount)
    assert abs(by_lemma - (expected_return(mdp, new) - expected_return(mdp, old))) < 1e-10


def test_visitation_is_a_distribution(mdp, random_policy):
    visits = visitation(mdp, random_policy(mdp))
    assert visits.min() > -1e-15
    assert visits.sum() == pytest.approx(1, abs=1e-12)


def test_visitation_along_a_chain():
    mdp = MDP(Transitions([0, 1], 0, [1, 2]), np.zeros((3, 1)), 0.9, terminal=[2])
    assert_allclose(visitation(mdp, mdp.uniform_policy()), [0.1, 0.09, 0.81])


def test_the_solver_for_large_mdps_agrees_with_the_dense_one(rng, random_policy, monkeypatch):
    mdp = random_mdp(30, 3, seed=rng.integers(100))
    policy = random_policy(mdp)
    dense = state_values(mdp, policy), visitation(mdp, policy)
    monkeypatch.setattr(linear_solve, "DENSE_STATES", 0)
    assert_allclose((state_values(mdp, policy), visitation(mdp, policy)), dense, rtol=0, atol=1e-13)


def test_memory_is_linear_in_the_transitions():
    tracemalloc.start()
    mdp = random_mdp(10_000, 4)
    state_values(mdp, mdp.uniform_policy())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200 * len(mdp.probability)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 1, 0], r"policy must have shape \(3, 2\), not \(3,\)"),
        ([[1, 0], [1, 1], [0, 1]], "sums to 2 in state 1"),
        ([[1, 0], [2, -1], [0, 1]], r"negative probability at \[1, 1\]"),
        ([[1, 0], [1], [0, 1]], "policy must be an array of numbers"),
    ],
)
def test_a_bad_policy_is_refused_with_the_cause(policy, message):
    with pytest.raises(ValueError, match=message):
        state_values(random_mdp(3, 2), policy)
