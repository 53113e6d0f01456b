"""`action_repeat` and `wrappers`."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import flatten
from packs import SMALL, assert_same_state, transplant

from viac_ray.envs.evaluation import Evaluated, evaluate
from viac_ray.envs.make import load_task
from viac_ray.envs.pool import Pool
from viac_ray.envs.seeds import episode_seed
from viac_ray.errors import UserError
from viac_ray.runs import Run, resolve
from viac_ray.training.pack import Pack

CLOCK = {"gymnasium.wrappers:TimeAwareObservation": {}}


def task_of(**settings):
    return load_task(resolve(SMALL | settings)[0])


def pack_of(task=None, **settings):
    """It takes only random steps, unless told otherwise."""
    quiet = {"learning_starts": 1000, "eval_episodes": 0}
    return Pack.of([Run(resolve(SMALL | quiet | settings)[0], 0)], task=task)


def counter(**config):
    return {"env": "toys:Counter-v0", "env_config": config}


@pytest.mark.parametrize(
    ("config", "ages", "terminated"),
    [
        ({}, [3, 6, 9, 10], 0),
        ({"end": "terminate", "at": 5}, [3, 5], 1),
        ({"end": "truncate", "at": 7}, [3, 6, 7], 0),
    ],
)
def test_a_step_sums_its_rewards_and_stops_where_the_episode_does(config, ages, terminated):
    pack = pack_of(**counter(**config), action_repeat=3, max_episode_steps=10)
    pack.advance(len(ages) + 1)
    rows = pack.engine.replay.read(0, 0, len(ages) + 1)
    assert rows[:, 6].tolist() == [*ages, 3]
    assert rows[:-1, 4].tolist() == np.diff([0, *(age * (age + 1) / 2 for age in ages)]).tolist()
    assert rows[:, 5].tolist() == [0] * (len(ages) - 1) + [terminated, 0]
    assert rows[:, 7].tolist() == rows[:, 2].tolist()  # Each repeat got the action, which the toy wipes.


@pytest.mark.parametrize(("env", "limit"), [("cartpole-swingup", 334), ("Pendulum-v1", 67)])
def test_a_repeated_episode_is_the_plain_one_with_each_action_taken_again(env, limit):
    pack = pack_of(env=env, action_repeat=3)
    pack.advance(limit)
    assert (pack.pool.task.time_limit, pack.episodes.number[0], pack.episodes.age[0]) == (limit, 1, 0)
    plain, size = task_of(env=env).make(), pack.pool.task.obs_size
    plain.reset(seed=episode_seed(0, "train", 0))
    for row in pack.engine.replay.read(0, 0, limit):
        reward, truncated = 0, False
        for _ in range(3):
            if not truncated:
                obs, paid, _, truncated, _ = plain.step(row[size : size + 1].astype(plain.action_space.dtype))
                reward += float(paid)
        expected = np.float32([reward, 0, *flatten(plain.observation_space, obs)])
        assert row[size + 1 :].tolist() == expected.tolist()
    assert truncated


def evaluated(task, gammas, estimate=0.0, sampled=False):
    agent = Evaluated(
        act=lambda obs, _: (np.zeros((*obs.shape[:2], task.action_size), "f"), np.zeros(obs.shape[:2])),
        estimate=lambda obs, _: np.full(obs.shape[:2], estimate),
        episodes=1,
        sampled_episode=sampled,
        gamma=gammas,
    )
    with closing(Pool(replace(task, isolated=False), len(gammas) * (2 + sampled))) as pool:
        return evaluate(pool, agent, [0] * len(gammas), 0, np.ones(len(gammas), bool))


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("more", "paid"), [({}, 2), ({"wrappers": {"toys:Scaled": {"times": 3}}}, 6)])
def test_a_perfect_critic_has_zero_bias_under_action_repeat(more, paid, sampled):
    task = task_of(**counter(flat=True), action_repeat=2, max_episode_steps=1000, **more)
    assert (task.bias_steps(0.99), task.evaluation_steps(0.99)) == (354 / 2, 823)
    [metrics] = evaluated(task, [0.99], 100.0 * paid, sampled)
    assert metrics["eval/return_mean"] == 500 * paid
    assert 0 <= metrics["bias/normalized_mean"] < 0.001


def test_dm_control_steps_on_beyond_its_limit_without_a_new_episode():
    task, endless = (
        task_of(env="cartpole-balance", action_repeat=2, max_episode_steps=n) for n in (None, 2000)
    )
    env = endless.make()
    env.reset(seed=episode_seed(0, "eval", 0, 0))
    rewards = np.array([env.step(np.zeros(1))[1] for _ in range(823)])
    [metrics] = evaluated(task, [0.99])
    assert metrics["eval/return_mean"] == pytest.approx(rewards[:500].sum())
    returns = [rewards[t:] @ 0.99 ** np.arange(823 - t) for t in range(177)]
    assert metrics["bias/return_mean"] == pytest.approx(np.mean(returns))


@pytest.mark.parametrize(("end", "at"), [("raise", 21), ("nan", 21), ("truncate", 20)])
def test_an_environment_that_cannot_go_on_keeps_its_return_and_gets_no_wrong_bias(end, at):
    task = task_of(**counter(end=end, at=at, flat=True), action_repeat=2)
    assert task.bias_steps(0.6)
    assert evaluated(task, [0.6]) == [{"eval/return_mean": 20, "eval/return_std": 0}]


def test_a_wrapper_that_sees_the_time_limit_is_not_stepped_beyond_it():
    task = task_of(**counter(flat=True), action_repeat=2, wrappers=CLOCK)
    assert (task.bias_steps(0.6), task.evaluation_steps(0.6)) == (0, 10)


@pytest.mark.parametrize("repeat", [1, 2])
def test_runs_with_different_gammas_get_the_numbers_that_they_get_alone(repeat):
    task, gammas = task_of(**counter(), action_repeat=repeat), [0.0, 0.6, 0.3, 0.7, 1.0]
    together = evaluated(task, gammas)
    assert together == [evaluated(task, [gamma])[0] for gamma in gammas]
    assert len({each.get("bias/mean") for each in together}) == len(gammas)


def test_wrappers_go_around_the_repeat_in_the_order_given():
    times, plus = {"toys:Scaled": {"times": 10}}, {"gymnasium.wrappers:ClipReward": {"max_reward": 2}}
    for wrappers, reward in ((times | plus, 2), (plus | times, 20)):
        env = task_of(**counter(), action_repeat=2, wrappers=wrappers).make()
        env.reset()
        assert env.step(np.zeros(2))[1] == reward


@pytest.mark.parametrize("wrappers", [{}, CLOCK])
def test_dm_control_resumes_exactly_under_both(wrappers):
    settings = {"env": "cartpole-swingup", "action_repeat": 2, "max_episode_steps": 29, "wrappers": wrappers}
    task = task_of(**settings)
    whole, first, second = (pack_of(task, **settings) for _ in range(3))
    assert (task.obs_size, task.notes) == (5 + len(wrappers), [])
    whole.advance(40)
    first.advance(23)
    transplant(first, second, [0]).advance(40)
    assert_same_state(second.snapshot(0), whole.snapshot(0))
    assert second.episodes.number.tolist() == [2]
    for pack in (whole, first, second):
        pack.close()


@pytest.mark.parametrize(
    ("wrappers", "reason"),
    [
        ({"nowhere:Wrapper": {}}, "nowhere:Wrapper cannot be imported .*No module named 'nowhere'"),
        ({"toys:Missing": {}}, "toys:Missing cannot be imported .*no attribute 'Missing'"),
        ({"toys:Scaled": {"size": 2}}, "toys:Scaled cannot be built .*unexpected keyword argument 'size'"),
        ({"toys:forgetful": {}}, "toys:forgetful gave a NoneType"),
        ({"toys:Scaled": {"times": None}}, r"toys.py, line \d+, in reward"),
        ({"gymnasium.wrappers:NormalizeObservation": {}}, "depends on earlier episodes"),
        ({"gymnasium.wrappers:ClipAction": {}}, "unbounded actions"),
    ],
)
def test_a_bad_wrapper_is_refused_with_the_reason(wrappers, reason):
    with pytest.raises(UserError, match=reason):
        task_of(env="Pendulum-v1", wrappers=wrappers)
