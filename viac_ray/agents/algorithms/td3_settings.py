"""TD3's settings and memory. They are apart from td3.py so that planning a sweep does not import torch."""

from viac_ray.settings import AlgorithmSettings, PolyakSettings, Repeats, Scale


class DeterministicSettings(AlgorithmSettings):
    """The settings of an algorithm whose actor is deterministic, and explores by added noise."""

    actor_steps: Repeats = 1
    """Gradient steps of the actor on the same batch."""
    exploration_noise: Scale = 0.1
    """Standard deviation of the acting noise, in half action ranges."""
    target_noise: Scale = 0.2
    """Standard deviation of the noise that smooths bootstrap actions, in half action ranges."""
    noise_clip: Scale = 0.5
    """Limit on that smoothing noise."""


class TD3Settings(DeterministicSettings, PolyakSettings):
    """TD3 has the shared defaults, and the usual actor and critics."""
