import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from viac_ray.tabular import (
    action_values,
    counterexamples,
    expectation,
    expected_advantages,
    expected_return,
    gpi,
    meets_improvement_condition,
    state_values,
    value_iteration,
)
from viac_ray.tabular.operators import greedy, gumbel_muzero, least_improving


def returns(example, iterations):
    return np.array([expected_return(example.mdp, policy) for policy in example.policies(iterations)])


def softmax_return(scale):
    """The return of softmax(scale * [1, 2]) on the two-armed bandit."""
    return 1 + 1 / (1 + np.exp(-scale))


@pytest.mark.parametrize("alpha", [0.3, 0.5, 0.9])
def test_a1_improves_at_every_iteration_and_ends_at_the_softmax(alpha):
    # Long enough for rounding to have closed the gap to the softmax.
    history = returns(counterexamples.improvement_is_not_enough(alpha), 500)
    assert len(history) == 501
    assert (np.diff(history[:20]) > 0).all()
    assert history[-1] == pytest.approx(softmax_return(1), abs=1e-12)


def test_a1_is_greedy_from_a_policy_that_beats_the_softmax():
    example = counterexamples.improvement_is_not_enough()
    result = gpi(example.mdp, example.operator, policy=[[0.2, 0.8], [1, 0]])
    assert (result.converged, result.iterations) == (True, 1)


def test_a2_the_optimal_policy_is_not_greedier():
    example = counterexamples.improvement_without_greedification()
    mdp, start = example.mdp, example.policy
    optimal = greedy(start, value_iteration(mdp))
    assert_array_equal(action_values(mdp, start)[0], [-1, 0, -2])
    assert expected_return(mdp, optimal) == 3
    assert expected_advantages(mdp, start, optimal)[0] == -1


def test_a2_random_search_improves_without_greedifying():
    example = counterexamples.improvement_without_greedification()
    policies = example.policies(20)
    gains = np.diff([state_values(example.mdp, policy) for policy in policies], axis=0)
    assert gains.min() >= 0
    assert gains[0, 0] > 0
    assert not meets_improvement_condition(example.mdp, policies[0], policies[1])


def test_a3_oscillates_from_the_starting_action_of_a7():
    assert counterexamples.actions_on_alternating_q(0, 45) == [0, 1] * 23


def test_a3_does_not_oscillate_from_its_own_starting_action():
    assert counterexamples.actions_on_alternating_q(1, 45) == [1] + [2] * 45


def test_a3_policy_iteration_improves_for_ever_and_never_takes_the_best_action():
    example = counterexamples.oscillation()
    assert_array_equal(example.policies(499)[:, 0].argmax(axis=1), [0, 1] * 250)
    history = returns(example, 499)
    assert (np.diff(history) > 0).all()
    assert history[-1] < 1
    assert value_iteration(example.mdp)[0].max() == 3


def test_a3_its_operator_does_become_greedy_on_a_fixed_q():
    example = counterexamples.oscillation()
    policy, q = example.policy, action_values(example.mdp, example.policy)
    for iteration in range(1, 1001):
        policy = example.operator(policy, q, iteration)
    assert_allclose(expectation(policy, q), q.max(axis=1), atol=1e-3, rtol=0)


def test_a4_has_no_lower_bound_from_a_stochastic_policy():
    policy, q = np.array([[1e-9, 1 - 1e-9, 0]]), np.array([[0.0, 1, 2]])
    assert expectation(least_improving(policy, q) - policy, q) == pytest.approx([1e-9])


@pytest.mark.parametrize(("beta", "decay"), [(0.5, 0.75), (2, 0.5)])
def test_a6_a_decaying_beta_ends_at_a_softmax_and_a_constant_one_converges(beta, decay):
    example = counterexamples.decaying_beta(beta, decay)
    history = returns(example, 300)
    assert len(history) == 301
    assert history[-1] == pytest.approx(softmax_return(beta / (1 - decay)), abs=1e-12)
    assert gpi(example.mdp, gumbel_muzero(beta)).converged
