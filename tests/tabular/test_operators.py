from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from viac_ray.tabular import expectation
from viac_ray.tabular.operators import (
    best_of_n,
    expectile,
    greedy,
    gumbel_muzero,
    identity,
    inadequate,
    least_improving,
)

GREEDIFIERS = {
    "greedy": greedy,
    "least_improving": least_improving,
    "gumbel_muzero": gumbel_muzero(1),
    "decaying": gumbel_muzero(1, decay=0.5),
    "best_of_n": best_of_n(3),
    "expectile": expectile(0.75),
    "inadequate": inadequate(),
}


@pytest.mark.parametrize("name", GREEDIFIERS)
def test_every_operator_greedifies(name):
    rng = np.random.default_rng(0)
    policy, q = rng.dirichlet(np.ones(4), size=500), rng.normal(size=(500, 4))
    improved = GREEDIFIERS[name](policy, q, 3)
    assert improved.min() >= 0
    assert_allclose(improved.sum(axis=1), 1)
    assert (expectation(improved, q) > expectation(policy, q)).all()


@pytest.mark.parametrize("operator", [identity, gumbel_muzero(0), best_of_n(1), expectile(0.5)])
def test_the_neutral_setting_changes_nothing(operator):
    policy = np.array([[0.2, 0, 0.8], [0.1, 0.3, 0.6]])
    assert_allclose(operator(policy, np.array([[1.0, 3, 2], [2, 2, 1]]), 1), policy)


def test_greedy_shares_a_tie():
    assert_array_equal(greedy(np.eye(3)[:1], np.array([[0.0, 1, 1]])), [[0, 0.5, 0.5]])


def test_least_improving_climbs_one_action_and_stays_at_the_top():
    q = np.tile([2.0, 0, 3, 1], (4, 1))
    assert_array_equal(least_improving(np.eye(4), q).argmax(axis=1), [2, 3, 2, 0])


def test_gumbel_muzero_by_hand():
    policy, q = np.array([[0.75, 0.25]]), np.log([[1.0, 3]])
    assert_allclose(gumbel_muzero(2)(policy, q, 9), [[0.25, 0.75]])
    assert_allclose(gumbel_muzero(4, decay=0.5)(policy, q, 3), [[0.5, 0.5]])


@pytest.mark.parametrize("operator", [gumbel_muzero(1000), best_of_n(2000)])
def test_an_action_recovers_from_underflow(operator):
    policy = operator(np.array([[0.5, 0.5]]), np.array([[1.0, 0]]), 1)
    assert policy[0, 1] < 1e-290
    for iteration in range(2, 100):
        policy = operator(policy, np.array([[0.0, 1]]), iteration)
    assert policy[0, 1] == pytest.approx(1)


def test_best_of_n_matches_a_count_over_all_draws(rng):
    policy = rng.dirichlet(np.ones(4), size=20) * (np.arange(4) != rng.integers(8, size=(20, 1)))
    policy /= policy.sum(axis=1, keepdims=True)
    q = rng.integers(3, size=(20, 4)).astype(float)  # four actions, three values: always a tie
    counted, state = np.zeros_like(policy), np.arange(20)
    for draw in map(np.array, product(range(4), repeat=3)):
        counted[state, draw[q[:, draw].argmax(axis=1)]] += policy[:, draw].prod(axis=1)
    assert_allclose(best_of_n(3)(policy, q, 1), counted, atol=1e-14)


@pytest.mark.parametrize("level", [0.6, 0.9, 0.999])
def test_the_expectile_policy_has_the_value_that_minimises_the_loss(level, rng):
    policy, q = rng.dirichlet(np.ones(8), size=50), rng.normal(size=(50, 8))
    error = q - expectation(expectile(level)(policy, q, 1), q)[:, None]
    gradient = expectation(policy, np.abs(level - (error < 0)) * error)
    assert_allclose(gradient, 0, atol=1e-14)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (gumbel_muzero, (-1,), "beta"),
        (gumbel_muzero, (np.inf,), "greedy"),
        (gumbel_muzero, (1, 2), "decay"),
        (best_of_n, (2.5,), "whole number"),
        (expectile, (0.4,), "at least 0.5"),
        (expectile, (1,), "below 1"),
        (inadequate, (1,), "alpha"),
    ],
)
def test_a_bad_setting_is_refused(make, settings, message):
    with pytest.raises(ValueError, match=message):
        make(*settings)
