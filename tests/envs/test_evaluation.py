import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packs import make_pack

from viac_ray.envs.bias import bias_metrics, discounted_returns, usable_steps
from viac_ray.envs.evaluation import Evaluated, evaluate
from viac_ray.envs.make import load_task
from viac_ray.envs.pool import Pool


def evaluate_constant(estimate, *, limit=1000, gamma=0.99, bonus=0.0, terminates=False):
    task = load_task(
        {"env": "toys:Constant-v0", "max_episode_steps": limit, "env_config": {"terminates": terminates}}
    )
    agent = Evaluated(
        act=lambda obs, _: (np.zeros_like(obs), np.full(obs.shape[:2], bonus)),
        estimate=lambda obs, _: np.full(obs.shape[:2], estimate),
        episodes=2,
        sampled_episode=bool(bonus),
        gamma=gamma,
    )
    return evaluate(Pool(task, 3 + bool(bonus)), agent, [0], 0, np.ones(1, bool))[0]


def test_a_perfect_critic_has_zero_bias():
    metrics = evaluate_constant(100.0)
    assert metrics["eval/return_mean"] == 1000
    # All that is left is the tail beyond the time limit, at most 0.15% of the value.
    assert 0 <= metrics["bias/normalized_mean"] < 0.0005


def test_a_perfect_soft_critic_has_zero_bias():
    metrics = evaluate_constant(1 + 0.99 * (1 + 0.5) / 0.01, bonus=0.5)
    assert metrics["eval/return_mean"] == 1000
    assert 0 <= metrics["bias/normalized_mean"] < 0.0005


def test_a_perfect_critic_of_a_terminating_task_has_exactly_zero_bias():
    assert evaluate_constant(1.0, terminates=True)["bias/mean"] == 0


def test_an_overestimate_is_measured():
    assert evaluate_constant(110.0)["bias/mean"] == pytest.approx(10, abs=0.05)


def test_a_short_time_limit_gives_no_bias():
    assert set(evaluate_constant(100.0, limit=200)) == {"eval/return_mean", "eval/return_std"}


def test_each_estimate_is_paired_with_the_return_of_its_own_observation_and_action():
    task = load_task({"env": "toys:Reach-v0"})
    rng = np.random.default_rng(0)
    agent = Evaluated(
        act=lambda obs, _: (rng.uniform(0, 1, obs.shape).astype(np.float32), np.zeros(obs.shape[:2])),
        estimate=lambda obs, action: -np.abs((action - [0, 2]) / [1, 2] - obs).mean(-1),
        episodes=2,
        sampled_episode=False,
        gamma=0.0,
    )
    for metrics in evaluate(Pool(task, 6), agent, [0, 1], 0, np.ones(2, bool)):
        assert abs(metrics["bias/mean"]) + metrics["bias/std"] < 1e-6 < -metrics["bias/q_mean"]


@given(limit=st.integers(1, 2000), gamma=st.floats(0, 1))
def test_usable_steps_are_those_with_a_negligible_tail(limit, gamma):
    assert usable_steps(limit, gamma) == sum(gamma ** (limit - t) <= 0.0015 for t in range(limit))


def test_returns_and_metrics_by_hand():
    returns = discounted_returns(np.array([1.0, 2.0, 4.0]), np.array([100.0, 2.0, 4.0]), 0.5)
    assert returns.tolist() == [1 + 0.5 * (2 + 2) + 0.25 * (4 + 4), 2 + 0.5 * 8, 4]
    returns = discounted_returns(np.ones(5), np.array([100.0, 2.0, 4.0, 8.0, 16.0]), 0.5, bonus_every=2)
    assert returns.tolist() == [1.9375 + 4 / 4 + 16 / 16, 1.875 + 8 / 4, 1.75 + 16 / 4, 1.5, 1]
    metrics = bias_metrics(np.array([-17.0, -19.0]), np.array([-20.0, -20.0]))
    assert list(metrics.values()) == [2, 1, 0.1, 0.05, -18, -20]
    assert bias_metrics(np.array([3.0]), np.array([1.0]))["bias/normalized_mean"] == 0.2


def test_sac_evaluates_deterministically_and_samples_only_its_last_episode():
    engine = make_pack(algorithm="sac").engine
    first, later = (engine.evaluation_action(np.zeros((1, 3, 2)), clock)[0][0] for clock in (0, 1))
    assert (first == later).all(axis=1).tolist() == [True, True, False]
