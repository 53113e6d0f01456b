from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from viac_ray.tabular import MDP, expectation, gpi, random_mdp, state_values, value_iteration
from viac_ray.tabular.operators import (
    best_of_n,
    expectile,
    greedy,
    gumbel_muzero,
    identity,
    inadequate,
    least_improving,
)

EVALUATIONS = [{"backups": 1}, {"backups": 3}, {"evaluation_tolerance": 1e-3}, {}]


def assert_optimal(mdp, result, tolerance=1e-6):
    optimal = value_iteration(mdp)
    assert result.converged
    assert_allclose(result.q, optimal, rtol=0, atol=tolerance)
    assert_allclose(state_values(mdp, result.policy), optimal.max(axis=1), rtol=0, atol=tolerance)


def test_value_iteration_finds_the_best_of_all_deterministic_policies(rng):
    endless = random_mdp(3, 2, seed=rng.integers(100))
    for mdp, deciding in ((endless, 3), (endless.with_horizon(2), 6)):
        choices = [(*chosen, 0, 0, 0)[: mdp.states] for chosen in product(range(2), repeat=deciding)]
        best = np.max([state_values(mdp, mdp.deterministic_policy(chosen)) for chosen in choices], axis=0)
        assert_allclose(value_iteration(mdp).max(axis=1), best, atol=1e-11)


@pytest.mark.parametrize(
    "operator", [greedy, least_improving, gumbel_muzero(50)], ids=["greedy", "least", "gumbel"]
)
def test_theorem_3_from_any_start_with_any_evaluation(mdp, operator, rng, random_policy):
    for improve_value, evaluation in product([identity, operator], EVALUATIONS):
        start = {"policy": random_policy(mdp), "q": rng.normal(0, 3, mdp.shape)}
        assert_optimal(mdp, gpi(mdp, operator, improve_value, **start, **evaluation))


def test_theorem_3_lower_bounded_operators_finish_exactly(rng):
    mdp = random_mdp(6, 4, seed=rng.integers(100)).with_horizon(5, discount=1)
    # Once a time step's q is fixed, each of its states climbs one action per iteration.
    result = gpi(mdp, least_improving, backups=1, tolerance=0, max_iterations=mdp.horizon * mdp.actions)
    assert_optimal(mdp, result, tolerance=1e-14)


def test_corollary_2_value_improvement_need_only_do_no_harm(mdp, rng, random_policy):
    def lucky_guess(policy, q, iteration):
        guess = random_policy(mdp)
        return np.where((expectation(guess, q) > expectation(policy, q))[:, None], guess, policy)

    for improve_value in (inadequate(), gumbel_muzero(1, 0.5), expectile(0.75), best_of_n(4), lucky_guess):
        result = gpi(mdp, gumbel_muzero(50), improve_value, backups=2, q=rng.normal(0, 3, mdp.shape))
        assert_optimal(mdp, result)


def test_corollary_2_needs_both_its_conditions(mdp):
    def harmful(policy, q, iteration):
        return greedy(policy, -q)

    assert not gpi(mdp, greedy, harmful, max_iterations=30).converged
    assert not gpi(mdp, identity, greedy, max_iterations=30).converged


def test_an_iteration_fixes_the_evaluated_policy_then_improves_the_acting_one(mdp, rng, random_policy):
    policy, q = random_policy(mdp), rng.normal(size=mdp.shape)
    improve_policy, improve_value = gumbel_muzero(1), gumbel_muzero(2)
    result = gpi(mdp, improve_policy, improve_value, backups=2, policy=policy, q=q, max_iterations=1)

    evaluated = improve_value(policy, q, 1)
    expected = mdp.backup(expectation(evaluated, mdp.backup(expectation(evaluated, q))))
    assert_allclose(result.q, expected)
    assert_allclose(result.policy, improve_policy(policy, expected, 1))
    assert result.start_values[1] == pytest.approx(evaluated[0] @ expected[0])


@pytest.mark.parametrize(
    ("evaluation", "value"),
    [
        ({"backups": 2}, 1.5),
        ({"evaluation_tolerance": 0.2}, 1.875),
        ({"evaluation_tolerance": 0.2, "backups": 3}, 1.75),
        ({"evaluation_tolerance": 1e-300}, 2),
        ({}, 2),
    ],
)
def test_where_evaluation_stops(evaluation, value):
    loop = MDP.from_dense([[[1]]], [[1]], 0.5)
    assert gpi(loop, greedy, max_iterations=1, **evaluation).q[0, 0] == pytest.approx(value)


def test_an_operator_that_works_in_place_does_not_move_the_acting_policy():
    def in_place(policy, q, iteration):
        policy[:] = greedy(policy, q)
        return policy

    mdp = random_mdp(4, 2)
    assert_array_equal(gpi(mdp, identity, in_place, max_iterations=3).policy, mdp.uniform_policy())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backups": 0}, "backups must be"),
        ({"evaluation_tolerance": 0}, "evaluation_tolerance must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"q": np.zeros(3)}, r"q must have shape \(3, 2\)"),
        ({"improve_value": gumbel_muzero}, r"improve_value must be a function of \(policy, q, iteration\)"),
        ({"improve_value": lambda policy, q, n: 2 * policy}, "improve_value at iteration 1 must sum to 1"),
        ({"improve_value": lambda policy, q, n: None}, "not None"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        gpi(random_mdp(3, 2), greedy, **arguments)
