"""Batched simulators against shimmy, their reference."""

import mujoco
import numpy as np
import pytest
from packs import SMALL, assert_same_state, results, transplant

from viac_ray.envs.batched import environments_on
from viac_ray.envs.make import load_task
from viac_ray.envs.recipe import dm_control_suite
from viac_ray.envs.slots import Order, Outcome, Slots, board_type
from viac_ray.runs import Run, resolve
from viac_ray.training.pack import Pack

suite = dm_control_suite()

from viac_ray.envs.batched.domains import MEASURES  # noqa: E402
from viac_ray.envs.batched.simulators import Simulators  # noqa: E402

# No random pose earns much in these. The test with a competent policy has their domains.
AIMED = {"ball_in_cup-catch", "fish-swim", "reacher-easy", "reacher-hard", "finger-turn_hard"}


class Pair:
    """The same simulators in a batch and through shimmy. Every order must have the same results in both."""

    def __init__(self, size, **settings):
        self.task = load_task(settings)
        self.ours, self.theirs = np.zeros((2, size), board_type(self.task))
        self.batch = Simulators(self.task, self.ours, range(size))
        self.shimmy = Slots(self.task, self.theirs, range(size))
        self._random = np.random.default_rng(0)

    def carry_out(self, order, action=None):
        shape = self.ours["action"].shape
        action = self._random.uniform(self.task.low, self.task.high, shape) if action is None else action
        seeds = self._random.integers(2**32, size=len(self.ours))
        for board in (self.ours, self.theirs):
            board["order"], board["action"], board["seed"], board["reward"] = order, action, seeds, 0
        faults = self.batch.carry_out()
        assert faults.keys() == self.shimmy.carry_out().keys()
        assert self.ours["outcome"].tolist() == self.theirs["outcome"].tolist()
        sound = self.ours["outcome"] <= Outcome.TRUNCATED
        ours, theirs = self.ours[sound], self.theirs[sound]
        assert ours["obs"].tolist() == theirs["obs"].tolist()
        assert np.float32(ours["reward"]).tolist() == np.float32(theirs["reward"]).tolist()
        assert np.abs(ours["reward"] - theirs["reward"]).max(initial=0) < 1e-14
        return faults

    def episode(self, policy=lambda: None):
        """The first simulator's rewards."""
        rewards = []
        self.carry_out(Order.RESET)
        while self.ours["outcome"][0] == Outcome.OK:
            if not self.carry_out(Order.STEP, policy()):
                rewards.append(self.ours["reward"][0])
        return np.array(rewards)


def after_each_reset(monkeypatch, change):
    """Lets `change(physics, random)` alter the first state of every episode, on either path."""
    original = suite.base.Task.initialize_episode

    def initialize(task, physics):
        original(task, physics)
        change(physics, task.random)

    monkeypatch.setattr(suite.base.Task, "initialize_episode", initialize)


def pack_of(*seeds, workers=0, **settings):
    settings = resolve(SMALL | {"learning_starts": 1000} | settings)[0]
    return Pack.of([Run(settings, seed) for seed in seeds], workers=workers)


@pytest.mark.parametrize("env", MEASURES)
def test_transitions_are_equal_where_a_good_policy_would_be(env, monkeypatch):
    def upright_and_moving(physics, random):
        pose = physics.model.qpos0.copy()
        mujoco.mj_integratePos(physics.model.ptr, pose, random.randn(physics.model.nv), random.rand() ** 4)
        physics.data.qpos = pose
        physics.data.qvel = random.randn(physics.model.nv) * random.choice([0.1, 1, 15])
        physics.data.qvel[:2] = abs(physics.data.qvel[:2])

    pair, rewards = Pair(1, env=env, max_episode_steps=2), []
    after_each_reset(monkeypatch, upright_and_moving)
    while len(rewards) < 100 and (len(rewards) < 16 or (np.ptp(rewards) < 0.5 and env not in AIMED)):
        rewards += pair.episode().tolist()
    assert env in AIMED or np.ptp(rewards) > 0.1


@pytest.mark.parametrize("env", ["fish-swim", "finger-turn_easy", "reacher-easy", "hopper-stand"])
def test_simulators_that_reset_step_and_rest_at_different_times_stay_apart(env):
    pair, random = Pair(4, env=env, action_repeat=3, max_episode_steps=11), np.random.default_rng(0)
    pair.carry_out(Order.RESET)
    ends = 0
    for _ in range(30):
        orders = random.choice([Order.REST, Order.RESET, Order.STEP], 4, p=[0.2, 0.1, 0.7])
        ends += (over := pair.ours["outcome"] != Outcome.OK).sum()
        pair.carry_out(np.where(over, Order.RESET, orders))
    assert ends > 4


@pytest.mark.parametrize(("env", "repeat"), [("cartpole-swingup", 1), ("walker-walk", 2)])
def test_a_physics_error_ends_the_same_episodes(env, repeat, monkeypatch):
    def sometimes_explosive(physics, random):
        physics.data.qvel += 1e9 * (random.rand() < 0.5)

    pair, causes = Pair(4, env=env, action_repeat=repeat), []
    after_each_reset(monkeypatch, sometimes_explosive)
    for _ in range(3):
        pair.carry_out(Order.RESET)
        causes += [fault.cause for fault in pair.carry_out(Order.STEP).values()]
        assert set(pair.ours["outcome"]) <= {Outcome.OK, Outcome.PHYSICS_ERROR}
        assert not pair.carry_out(Order.STEP * (pair.ours["outcome"] == Outcome.OK))
    assert 0 < len(causes) < 12
    assert all(cause.startswith("PhysicsError") and "mjWARN_BADQ" in cause for cause in causes)


def test_a_fatal_error_in_mujoco_fails_only_its_simulator():
    pair = Pair(2, env="cartpole-swingup")
    pair.carry_out(Order.RESET)
    pair.batch._batch.expand("opt.integrator")[1] = 99
    pair.ours["order"] = Order.STEP
    [(index, fault)] = pair.batch.carry_out().items()
    assert (index, pair.ours["outcome"].tolist()) == (1, [Outcome.OK, Outcome.ERROR])
    assert "integrator" in fault.cause


def test_only_a_plain_task_of_a_known_domain_is_batched():
    def kind(**settings):
        task = load_task(settings)
        return type(environments_on(np.zeros(1, board_type(task)), task, range(1)))

    assert kind(env="cartpole-swingup", action_repeat=2, max_episode_steps=5) is Simulators
    assert kind(env="cartpole-swingup", env_config={"time_limit": 1}) is Slots
    assert kind(env="point_mass-easy") is kind(env="Pendulum-v1") is Slots


@pytest.mark.parametrize("batch_is_broken", [False, True])
def test_a_changed_library_is_noticed_and_obeyed(batch_is_broken, monkeypatch):
    monkeypatch.setattr(suite.cartpole.Balance, "get_reward", lambda *_: 0.25)
    if batch_is_broken:
        monkeypatch.delattr("mujoco.batch.Batch.step")
    with pytest.warns(UserWarning, match="cartpole-swingup steps through shimmy"):
        pack = pack_of(0, env="cartpole-swingup", eval_episodes=0)
    pack.advance(3)
    assert pack.engine.replay.read(0, 0, 3)[:, 6].tolist() == [0.25] * 3


def test_a_pack_gets_shimmys_rows_and_resumes_from_its_checkpoint(monkeypatch):
    settings = {"env": "humanoid-run", "action_repeat": 2, "max_episode_steps": 29, "eval_episodes": 1}
    with monkeypatch.context() as patch:
        patch.delitem(MEASURES, "humanoid-run")
        whole, first = pack_of(0, 1, **settings), pack_of(0, 1, **settings)
    whole.advance(40)
    first.advance(23)
    first.episodes.reward = np.nextafter(first.episodes.reward, 1)
    second = transplant(first, pack_of(0, 1, **settings), [0, 1])
    second.advance(40)
    assert not second.episodes.restarts.any()
    for run, (ours, theirs) in enumerate(zip(results(second), results(whole), strict=True)):
        assert_same_state(second.snapshot(run), whole.snapshot(run), tolerance=1e-12)
        assert "bias/mean" in ours[-1][1] and ours[-1][1] == pytest.approx(theirs[-1][1], rel=1e-12)


@pytest.mark.slow
def test_workers_batch_their_own_shares_of_a_pack():
    here, spread = (pack_of(0, 1, 2, env="fish-swim", max_episode_steps=15, workers=n) for n in (0, 2))
    for pack in (here, spread):
        pack.advance(40)
        pack.close()
    assert results(spread) == results(here)


@pytest.mark.slow
@pytest.mark.parametrize("env", MEASURES)
def test_whole_episodes_are_equal_under_a_random_policy(env):
    assert len(Pair(1, env=env).episode()) == 1000


def planner(pair, samples=24, knots=5, held=5):
    """A policy that tries variations of its plan in a second batch, and follows the best for a few steps."""
    task, random = pair.task, np.random.default_rng(0)
    board = np.zeros(samples, board_type(task))
    dreams, plan = Simulators(task, board, range(samples)), np.zeros((knots, task.action_size))
    board["seed"], board["order"] = pair.ours["seed"][0], Order.RESET
    dreams.carry_out()
    while True:
        spreads = np.linspace(0, 1, samples)[:, None, None]
        plans = np.clip(plan + spreads * random.normal(size=(samples, *plan.shape)), task.low, task.high)
        dreams._batch.state[:], board["order"], scores = pair.batch._batch.state[0], Order.STEP, 0
        for step in range(knots * held):
            board["action"] = plans[:, step // held]
            dreams.carry_out()
            scores = scores + board["reward"]
        best = plans[np.argmax(scores) if np.ptp(scores) else -1]
        yield from [best[0]] * held
        plan = np.vstack([best[1:], best[-1:]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "competent"),
    [
        ("ball_in_cup-catch", 300),
        ("cheetah-run", 100),
        ("finger-spin", 50),
        ("finger-turn_hard", 300),
        ("fish-swim", 300),
        ("quadruped-run", 300),
        ("reacher-hard", 300),
        ("walker-walk", 500),
    ],
)
def test_whole_episodes_are_equal_under_a_competent_policy(env, competent):
    pair = Pair(1, env=env)
    assert pair.episode(planner(pair).__next__).sum() > competent
