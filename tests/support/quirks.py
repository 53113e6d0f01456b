"""Environments that each depart from `Steady` in one way, as those that people write do."""

import ctypes
import fcntl
import itertools
import os
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import toys
from gymnasium.spaces import Box

from viac_ray.envs.seeds import episode_seed


class Steady(gym.Env):
    """A cart that the action pushes, and that earns most at the origin."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)
    push = 0.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.start()
        return self.observe(), {}

    def step(self, action):
        self.place += self.push * float(action[0]) + self.wind()
        return self.observe(), -abs(self.place), False, False, {}

    def start(self):
        return self.np_random.uniform(-1, 1)

    def wind(self):
        return 0.0

    def observe(self):
        return np.float32([self.place, 1])


_WORLD = {}


class OneWorld(Steady):
    place = property(lambda self: _WORLD["place"], lambda self, value: _WORLD.update(place=value))


class NeverTwo(Steady):
    def __init__(self):
        assert not _WORLD, "this simulator is running already"
        _WORLD["running"] = True


class Loose(Steady):
    """Its observations leave its declared bounds, dtype and shape, and its rewards are arrays."""

    observation_space = Box(0, 1, (2, 1), np.int32)

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs.tolist(), np.array([reward]), np.array([False]), 0, None


class Unseeded(Steady):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Leftover(Steady):
    """It holds its last action and a clock, neither of which matters."""

    def reset(self, **arguments):
        self.started = time.time()
        return super().reset(**arguments)

    def step(self, action):
        self.last_action = action
        return super().step(action)


class Drawing(Steady):
    def __init__(self, source):
        if source == "torch":
            import torch
        self.draw = {
            "python": random.random,
            "numpy": np.random.rand,
            "torch": lambda: torch.rand(()).item(),
            "own": lambda: self.generator.random(),
            "legacy": lambda: self.np_random.rand(),
            "space": lambda: float(self.action_space.sample()[0]),
            "set": lambda: hash(next(iter({"north", "south", "east", "west"}))) % 7 / 7,
            "entropy": lambda: np.random.default_rng().random(),
        }[source]
        self.generator, self.system = np.random.default_rng(), random.SystemRandom()
        if source == "legacy":
            self.np_random = np.random.RandomState()
            self.reset = lambda **_: (setattr(self, "place", self.start()) or self.observe(), {})
        self.push = 0.1 + 0.1 * random.random() * np.random.rand() + (source == "torch" and self.draw() / 9)

    def start(self):
        return self.draw()

    def wind(self):
        return 0.01 * self.draw()


@dataclass(slots=True)
class _Slotted:
    count: int = 0


class Course(Steady):
    """It gets harder after its third episode, which it counts in one of many places."""

    count = 0

    def __init__(self, on="instance"):
        self.on, self.slotted, self.counter, self.visits = on, _Slotted(), itertools.count(), []

    def step(self, action):
        self.age += 1
        if self.age == 10:  # A short tryout of a slow environment would never get here.
            if self.on == "module":
                _WORLD["count"] = _WORLD.get("count", 0) + 1
            elif self.on == "another module":
                toys.COUNT += 1
            elif self.on == "slots":
                self.slotted.count += 1
            elif self.on == "iterator":
                next(self.counter)
            elif self.on == "list":
                self.visits.append(1)
            else:
                (self if self.on == "instance" else Course).count += 1
        return super().step(action)

    def start(self):
        counts = self.count, _WORLD.get("count", 0), toys.COUNT, self.slotted.count, len(self.visits)
        self.age, self.push = 0, 0.2 if max(*counts, int(repr(self.counter)[6:-1])) < 3 else 0.02
        return super().start()


class DeclaredCourse(Course):
    def get_carried_state(self):
        return {"count": self.count}

    def set_carried_state(self, state):
        self.count = state["count"]


class Tally(Steady):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class DeclaredTally(Tally):
    def get_carried_state(self):
        return {}

    def set_carried_state(self, state):
        raise AssertionError("there is no state to give")


class Centred(Steady):
    """It subtracts the running mean of all that it has observed."""

    def __init__(self):
        self.total, self.seen = np.zeros(2), 0

    def observe(self):
        self.total, self.seen = self.total + super().observe(), self.seen + 1
        return super().observe() - self.total / self.seen


class DeclaredCentred(Centred):
    def get_carried_state(self):
        return {"total": self.total, "seen": np.int64(self.seen)}

    def set_carried_state(self, state):
        self.total, self.seen = state["total"], state["seen"]


class HalfDeclared(DeclaredCentred):
    def set_carried_state(self, state):
        self.seen = state["seen"]


class Strict(Steady):
    def __init__(self, dtype):
        self.action_space = Box(-0.1, 0.3, (1,), np.dtype(dtype).type)

    def step(self, action):
        assert action.dtype == self.action_space.dtype and self.action_space.contains(action), repr(action)
        return super().step(action)


class Consuming(Steady):
    def __init__(self, cart):
        self.push = cart.pop("push", 0.2)


class Broken(Steady):
    def __init__(self, how):
        self.how = how
        assert how != "assert"

    def reset(self, **arguments):
        obs, info = super().reset(**arguments)
        return {"bare": obs, "scalar": (obs[0], info), "long": (np.zeros(3), info)}.get(self.how, (obs, info))

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return {"four": (obs, reward, False, {}), "vector": (obs, obs, *rest)}.get(
            self.how, (obs, reward, *rest)
        )


class OldReset(Steady):
    def reset(self):
        return super().reset()[0]


class Fatal(Steady):
    """It goes wrong at the third step of the episode with this seed."""

    def __init__(self, how, seed):
        self.how, self.cursed = how, seed

    def reset(self, *, seed=None, options=None):
        self.left = 3 if seed == self.cursed else -1
        return super().reset(seed=seed)

    def wind(self):
        self.left -= 1
        if self.left == 0:
            {
                "hang": lambda: ctypes.PyDLL(None).sleep(600),
                "segfault": lambda: ctypes.string_at(0),
                "sys.exit": lambda: sys.exit(3),
                "os._exit": lambda: os._exit(4),
            }[self.how]()
        return 0.0


class Served(Steady):
    """Every instance on the machine moves one cart, in a file. With `lock`, a second is turned away."""

    def __init__(self, file, lock=False):
        self.file = Path(file)
        if lock:
            self.lock = self.file.with_suffix(".lock").open("w")
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    place = property(lambda self: float(self.file.read_text()), lambda self, x: self.file.write_text(repr(x)))


class WarnsOnce(Steady):
    warned = False

    def wind(self):
        self.warned = self.warned or self.np_random_seed == episode_seed(0, "train", 0)
        return 0.0


class Caching(Steady):
    """As in a native simulator, earlier episodes change a later step, and no attribute shows it."""

    def start(self):
        self.age, os.environ["QUIRK_CACHE"] = 0, os.environ.get("QUIRK_CACHE", "") + "."
        return super().start()

    def wind(self):
        self.age += 1
        return 0.01 * len(os.environ["QUIRK_CACHE"]) * (self.age == 7)


class Declaring(gym.Wrapper):
    state = {"unused": 0}  # noqa: RUF012

    def get_carried_state(self):
        return self.state

    def set_carried_state(self, state):
        pass


def wrapped(on, vouches=False):
    env = Declaring(Course(on))
    env.state = {} if vouches else env.state
    return env


class Tuned(Steady):
    def wind(self):
        return float(os.environ.get("QUIRK_WIND", 0))


class Impatient(Steady):
    def start(self):
        self.age = 0
        return super().start()

    def step(self, action):
        self.age += 1
        return *super().step(action)[:3], self.age == 3, {}


def normalized(what):
    return getattr(gym.wrappers, f"Normalize{what}")(Steady())


def limited():
    return gym.wrappers.TimeLimit(Steady(), 4)


def _descendants(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in _descendants(child))]


for quirk in (*_descendants(Steady), normalized, wrapped):
    gym.register(f"{quirk.__name__}-v0", entry_point=quirk, max_episode_steps=10)
gym.register("limited-v0", entry_point=limited)
