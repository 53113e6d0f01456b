"""Every random choice starts from a hash of the run's seed and what the choice is for."""

import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import gymnasium as gym
import numpy as np

# What an environment draws while it is built is part of the task, so every instance of every run agrees.
BUILDING_SEED = 0


def stream_key(seed: int, *purpose: object) -> int:
    """A signed 64-bit key."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def episode_seed(seed: int, *purpose: object) -> int:
    """32 bits, the most that dm_control takes."""
    return stream_key(seed, "episode", *purpose) % 2**32


def seed_globals(seed: int) -> None:
    """Seeds the process's own generators. NumPy's and torch's would give equal bits from equal seeds."""
    random.seed(episode_seed(seed, "python"))
    np.random.seed(episode_seed(seed, "numpy"))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(episode_seed(seed, "torch"))
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(episode_seed(seed, "cuda"))


@contextmanager
def seeded_for_building() -> Iterator[None]:
    """The caller gets its generators back as they were."""
    torch = sys.modules.get("torch")
    python, numpy, torchs = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    seed_globals(BUILDING_SEED)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(torchs)


def seed_generators(env: gym.Env, own: Mapping[str, Sequence[Any]], seed: int) -> None:
    """Seeds all that an environment may draw from, its `own` generators too, even if it ignores its seed."""
    seed_globals(seed)
    inner = env.unwrapped
    for name, generators in own.items():
        for index, generator in enumerate(generators):
            if isinstance(generator, np.random.Generator):
                bits = generator.bit_generator
                bits.state = type(bits)(episode_seed(seed, name, index)).state
            else:
                generator.seed(episode_seed(seed, name, index))
    if type(inner).np_random is gym.Env.np_random and isinstance(inner.np_random, np.random.Generator):
        inner.np_random = np.random.default_rng(seed)  # This is what `gym.Env.reset` does with a seed.
    for name in ("action_space", "observation_space"):
        for space in {id(each): each for each in (getattr(env, name), getattr(inner, name, None))}.values():
            if isinstance(space, gym.Space):
                space.seed(episode_seed(seed, name))
