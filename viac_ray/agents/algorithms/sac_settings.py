"""SAC's settings and memory. They are apart from sac.py so that planning a sweep does not import torch."""

from typing import Annotated

from viac_ray.settings import Auto, Needs, PolyakSettings, Rate, Scale


class SACSettings(PolyakSettings):
    """SAC has faster critics than the others, and the usual actor and critics."""

    critic_lr: Rate = 1e-3
    alpha: Scale | Auto = "auto"
    """The entropy weight: a fixed number, or `auto` to learn it, starting from 1."""
    alpha_lr: Annotated[Rate, Needs("alpha", "auto")] = 1e-3
    """The learning rate of `alpha: auto`."""
