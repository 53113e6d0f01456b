"""Small environments with known answers, named in sweeps as `toys:Reach-v0`."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

COUNT = 0  # Another module's environment counts here.


class Reach(gym.Env):
    """The reward is minus the distance from the action to a target that the observation shows."""

    observation_space = Box(-1, 1, (2,), np.float64)
    action_space = Box(np.float32([-1, 0]), np.float32([1, 4]))

    def __init__(self, delay=0.0):
        # TOY_DELAY slows one launch down without changing its runs' ids.
        self.delay = delay + float(os.environ.get("TOY_DELAY", 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-0.8, 0.8, 2)
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.np_random_seed > 1:  # A tryout's seeds are 0 and 1, and it is neither counted nor slowed.
            if tally := os.environ.get("TOY_TALLY"):  # Each trial has a file, with a byte for each step.
                with Path(tally, str(os.getppid())).open("a") as file:
                    file.write(".")
            time.sleep(self.delay)
        reward = -np.abs((action - [0, 2]) / [1, 2] - self.obs).mean()
        self.obs = np.clip(0.5 * self.obs + self.np_random.uniform(-0.7, 0.7, 2), -0.8, 0.8)
        return self.obs, reward, False, False, {}


class Constant(Reach):
    """Reward 1 at every step. With `terminates`, each episode ends by itself after one."""

    def __init__(self, terminates=False):
        self.terminates = terminates

    def step(self, action):
        return self.obs, 1.0, self.terminates, False, {}


class Unreplayable(Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class Faulty(Reach):
    """Goes wrong at step `at` of episodes with one of `seeds` (or all), while `switch` exists."""

    def __init__(self, fault, seeds=None, at=3, switch="/"):
        super().__init__()
        self.fault, self.seeds, self.at, self.switch = fault, seeds, at, Path(switch)

    def reset(self, *, seed=None, options=None):
        self.age, self.cursed = 0, self.seeds is None or seed in self.seeds
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.age += 1
        if self.cursed and self.age == self.at and self.switch.exists():
            if self.fault == "raise":
                raise OSError("the robot fell off the table")
            if self.fault == "physics":
                from dm_control.rl.control import PhysicsError

                raise PhysicsError("unstable")
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                time.sleep(600)
            reward = {"nan": np.nan, "huge": 1e38}[self.fault]
        return obs, reward, *rest


class Bandit(gym.Env):
    """A first step with no reward, then a choice: below 0 pays 0.2 for sure, above 0 pays -2 or 2."""

    observation_space = Box(0, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.choosing = False
        return np.float32([0]), {}

    def step(self, action):
        if not self.choosing:
            self.choosing = True
            return np.float32([1]), 0.0, False, False, {}
        return np.float32([1]), 0.2 if action[0] < 0 else self.np_random.choice([-2.0, 2.0]), True, False, {}


class Counter(Reach):
    """Observes its step and pays it, or 1 if `flat`. At step `at`, it does as `end` says."""

    def __init__(self, end=None, at=None, flat=False):
        self.end, self.at, self.flat = end, at, flat

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(2), {}

    def step(self, action):
        self.age += 1
        end, obs = self.age == self.at and self.end, np.array([self.age, action[0]])
        action[:] = 0
        if end == "raise":
            raise IndexError("the recording has run out")
        reward = np.nan if end == "nan" else 1 if self.flat else self.age
        return obs, reward, end == "terminate", end == "truncate", {}


class Scaled(gym.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return reward * self.times + self.plus


def forgetful(env):
    """A wrapper's function that lacks its `return`."""


class Pixels(Reach):
    observation_space = gym.spaces.Dict({"image": Box(0, 255, (8, 8, 3), np.uint8)})


for toy in (Reach, Constant, Unreplayable, Faulty, Bandit, Counter, Pixels):
    gym.register(f"{toy.__name__}-v0", entry_point=f"toys:{toy.__name__}", max_episode_steps=20)
gym.register("Endless-v0", entry_point="toys:Reach")
