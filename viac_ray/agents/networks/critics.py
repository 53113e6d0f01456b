"""Critics, side by side. `at(obs)` does the observation's share of the work once, and returns a function."""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from viac_ray.agents.networks.layers import MLP
from viac_ray.agents.networks.optim import Network

if TYPE_CHECKING:
    from viac_ray.agents.agent import Agent

# It maps actions, [run, count * batch, action], to values, [run, critic, count * batch].
QFunction = Callable[[Tensor], Tensor]


class Critics(nn.Module):
    """MLPs on an observation and an action, as the agent's `critics` and `layer_norm` ask for.

    With several `outputs` each, Q's second axis has the first critic's outputs, then the second's, and so on.
    """

    def __init__(self, agent: "Agent", outputs: int = 1) -> None:
        super().__init__()
        shape, settings = agent.shape, agent.settings
        sizes = [shape.obs_size, shape.action_size]
        self.q = MLP(
            agent.noise,
            "critics",
            sizes,
            shape.hidden,
            outputs,
            settings.critics,
            layer_norm=settings.layer_norm,
        )

    def at(self, obs: Tensor, *, first_only: bool = False) -> QFunction:
        """Q at `obs`, `[run, batch, obs]`, as a function of the action."""
        q = self.q.given(obs.mT, 1 if first_only else None)
        return lambda action: q(action.mT)


def some_of(critics: Network, count: int, picks: Tensor) -> Network:
    """A temporary copy of only those of `count` critics that each run picks, `[run, pick]`.

    Each weight must hold the critics one after another on its second axis, as those of an MLP's copies do.
    """
    runs = len(picks)
    rows = (picks + torch.arange(0, runs * count, count, device=picks.device)[:, None]).flatten()
    picked = {
        id(weight): weight.view(runs * count, -1).index_select(0, rows).view(runs, -1, *weight.shape[2:])
        for weight in critics.parameters()
    }
    return deepcopy(critics, picked)  # Given as its memo, the picked weights stand in for the originals.
