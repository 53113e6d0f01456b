"""Building an agent, or its policy alone, from the name of its algorithm."""

import pkgutil
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from viac_ray.agents.agent import Agent
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.errors import UserError
from viac_ray.runs import Run, algorithm_settings
from viac_ray.settings import BUILT_IN_ALGORITHMS


def agent_class(algorithm: str) -> type[Agent]:
    """The class that trains runs with this `algorithm`: a built-in's name, or `my_module:MyAgent`."""
    algorithm_settings(algorithm)  # It explains why a user's module cannot be imported.
    built_in = BUILT_IN_ALGORITHMS.get(algorithm)
    found = pkgutil.resolve_name(f"viac_ray.agents.algorithms.{built_in.agent}" if built_in else algorithm)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UserError(f"`algorithm`: {algorithm} must subclass viac_ray.Agent.")
    if missing := sorted(found.__abstractmethods__):
        raise UserError(f"`algorithm`: {algorithm} must define {'(), '.join(missing)}().")
    return found


def build_agent(
    runs: Sequence[Run], obs_size: int, low: tuple[float, ...], high: tuple[float, ...], device: str = "cpu"
) -> Agent:
    """A new agent for runs that share a `pack_key`. `low` and `high` bound each action."""
    settings = runs[0].settings
    shape = Shape(obs_size, low, high, (settings["hidden_size"],) * settings["hidden_layers"])
    return agent_class(settings["algorithm"])(runs, shape, torch.device(device))


def build_policy(run: Run, weights: Mapping[str, Tensor]) -> Policy:
    """The network of a stored policy, on the CPU and as a pack of one. Its `shape` has the sizes.

    `weights` are a policy file's, which have no run axis. If they do not fit the settings, this raises
    KeyError or RuntimeError.
    """
    low, high = (tuple(weights[bound].ravel().tolist()) for bound in ("low", "high"))
    if "obs_size" in weights:
        obs_size = int(weights["obs_size"])
    else:  # A built-in policy's first weight has a column for each number observed.
        obs_size = weights.get("embed.weight0", weights["actor.0.weight0"]).shape[-1]
    # Acting needs no operator, so a user's need not be at hand.
    # The seed is the run's own, since a policy may hold random constants that are no weights.
    policy = build_agent([Run(run.settings | {"operator": "none"}, run.seed)], obs_size, low, high).policy
    policy.load_state_dict({name: weight[None] for name, weight in weights.items()})
    return policy
