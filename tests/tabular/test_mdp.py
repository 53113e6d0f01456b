import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from viac_ray.tabular import MDP, Transitions, grid_world, random_mdp, state_values, value_iteration

STAY = np.eye(2)[:, None]  # two states, one action
REWARDS = np.ones((2, 1))


def test_a_sparse_backup_is_the_dense_one(rng):
    dense = rng.dirichlet(np.ones(5), size=(5, 3))
    rewards, values = rng.normal(size=(5, 3)), rng.normal(size=5)
    assert_allclose(MDP.from_dense(dense, rewards, 0.7).backup(values), rewards + 0.7 * dense @ values)


def test_a_terminal_state_is_worth_nothing_whatever_it_was_given():
    mdp = MDP(Transitions([0, 1], 0, [1, 0]), [[2], [5]], 1, terminal=[1])
    assert mdp.horizon == 1
    assert_array_equal(mdp.backup(np.array([7.0, 7.0])), [[2], [0]])


def test_a_horizon_cuts_the_return_short():
    endless = MDP.from_dense(STAY, REWARDS, 0.5)
    assert endless.horizon is None
    for discount, expected in ((None, [1.75, 1.5, 1, 0]), (1, [3, 2, 1, 0])):
        finite = endless.with_horizon(3, discount)
        assert finite.horizon == 3
        assert_allclose(state_values(finite, finite.uniform_policy())[::2], expected)


def test_a_random_mdp_depends_on_its_seed_alone():
    first, again, other = (value_iteration(random_mdp(5, 2, seed=seed)) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_grid_moves_walls_and_rewards():
    mdp = grid_world("#G SX", discount=0.5).mdp  # states: goal, start, pit
    assert_array_equal(mdp.start, [0, 1, 0])
    assert_array_equal(mdp.backup(np.array([0, 10.0, 0]))[1], [5, -1, 5, 5])
    assert_allclose(grid_world("SG", slip=0.2).mdp.rewards[0], [0.05, 0.85, 0.05, 0.05])


@pytest.mark.parametrize(("steps", "value"), [(9, 0), (10, 0.95**9)])
def test_the_default_grid_is_ten_steps_from_its_goal(steps, value):
    mdp = grid_world().mdp.with_horizon(steps)
    assert mdp.start @ value_iteration(mdp).max(axis=1) == pytest.approx(value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MDP.from_dense([[[1, 0]], [[0.5, 0.4]]], REWARDS, 0.9), "state 1, action 0 sum to 0.9,"),
        (lambda: MDP.from_dense([[[1, 0]], [[0, 0]]], REWARDS, 0.9), "list the state in `terminal`"),
        (lambda: MDP.from_dense([[[2, -1]], [[0, 1]]], REWARDS, 0.9), "state 0, action 0 has a negative"),
        (lambda: MDP.from_dense(np.eye(2), REWARDS, 0.9), r"shape \(2, 1, 2\), not \(2, 2\)"),
        (lambda: MDP.from_dense(STAY, [1, 1], 0.9), r"rewards must have shape \[state, action\]"),
        (lambda: MDP.from_dense(STAY, [[1], [np.nan]], 0.9), r"rewards must be finite.*\[1, 0\]"),
        (lambda: MDP.from_dense(STAY, REWARDS, 1.1), "discount must be between"),
        (lambda: MDP.from_dense(STAY, REWARDS, 1), "needs a finite horizon"),
        (lambda: MDP.from_dense(STAY, REWARDS, 0.9, start=2), "start must be between 0 and 1"),
        (lambda: MDP.from_dense(STAY, REWARDS, 0.9, start=[1, 1]), "start must sum to 1"),
        (lambda: MDP.from_dense(STAY, REWARDS, 0.9, terminal=[True, False]), "integer indices, not bool"),
        (lambda: MDP.from_dense(STAY, REWARDS, 0.9).with_horizon(0), "horizon must be a whole number"),
        (lambda: MDP(STAY, REWARDS, 0.9), "use MDP.from_dense"),
        (lambda: MDP(Transitions([0, 1], 0, [0, -1]), REWARDS, 0.9), "next state must be between 0 and 1"),
        (lambda: random_mdp(0, 2), "states must be a whole number"),
        (lambda: grid_world("S. G"), "same length"),
        (lambda: grid_world("S?G"), r"not \?"),
        (lambda: grid_world("..G"), "exactly one S"),
        (lambda: grid_world(slip=2), "slip must be"),
    ],
)
def test_a_bad_mdp_is_refused_with_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
