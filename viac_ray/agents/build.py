"""Building an agent, or its policy alone, from the name of its algorithm."""

import pkgutil
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from viac_ray.agents.agent import Agent
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.noise import Noise
from viac_ray.runs import Run, Settings
from viac_ray.settings import BUILT_IN_ALGORITHMS


def agent_class(algorithm: str) -> type[Agent]:
    """The class that trains runs with this `algorithm`."""
    return pkgutil.resolve_name(f"viac_ray.agents.{BUILT_IN_ALGORITHMS[algorithm].agent}")


def build_agent(
    runs: Sequence[Run], obs_size: int, low: tuple[float, ...], high: tuple[float, ...], device: str = "cpu"
) -> Agent:
    """A new agent for runs that share a `pack_key`. `low` and `high` bound each action."""
    settings = runs[0].settings
    shape = _shape(settings, obs_size, low, high)
    return agent_class(settings["algorithm"])(runs, shape, torch.device(device))


def build_policy(settings: Settings, weights: Mapping[str, Tensor]) -> Policy:
    """The network of a stored policy, on the CPU and as a pack of one. Its `shape` has the sizes.

    `weights` are a policy file's, which have no run axis. If they do not fit the settings, this raises
    KeyError or RuntimeError.
    """
    policy_class = agent_class(settings["algorithm"]).policy_class
    low, high = (tuple(weights[bound].ravel().tolist()) for bound in ("low", "high"))
    shape = _shape(settings, weights[policy_class.obs_weight].shape[-1], low, high)
    policy = policy_class(Noise([0], torch.zeros(1, 1, dtype=torch.int64)), shape)
    policy.load_state_dict({name: weight[None] for name, weight in weights.items()})
    return policy


def _shape(settings: Settings, obs_size: int, low: tuple[float, ...], high: tuple[float, ...]) -> Shape:
    return Shape(obs_size, low, high, (settings["hidden_size"],) * settings["hidden_layers"])
