"""Calls an environment's creator as RLlib would. Simulator processes import this, so it stays light."""

from collections.abc import Callable
from typing import Any


def create_in_context(creator: Callable[[Any], Any], env_config: dict[str, Any]) -> Any:
    """Every environment is told that it is the first one of the local worker, whatever process it is in."""
    from ray.rllib.env.env_context import EnvContext

    return creator(EnvContext(env_config, worker_index=0, num_workers=0))
