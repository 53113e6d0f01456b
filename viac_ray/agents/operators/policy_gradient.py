"""Explicit value improvement by gradient steps on a copy of the target actor (appendix D.1)."""

from copy import deepcopy

import torch
from torch import Tensor

from viac_ray.agents.algorithms.td3 import SmoothedNextState, TD3Agent
from viac_ray.agents.networks.optim import Adam, Follower
from viac_ray.agents.next_state import NextState
from viac_ray.agents.operators.base import Operator
from viac_ray.settings import PolicyGradientSettings


class PolicyGradient(Operator):
    """Bootstraps from a copy of the target actor, after it has climbed the first target critic."""

    Settings = PolicyGradientSettings
    logs = ("target_gap",)
    agent: TD3Agent

    def setup(self) -> None:
        self.improved = deepcopy(self.agent.policy)
        self.optimizer = Adam(self.improved.parameters(), self.agent.settings.actor_lr)
        self._start = Follower(self.improved, self.agent.target_policy)

    def bootstrap(self, next_state: NextState) -> Tensor:
        assert isinstance(next_state, SmoothedNextState)
        value = plain = next_state.values()[:, 0]
        if self.settings.gradient_steps:
            self._improve(getattr(next_state.batch, self.settings.improve_on))
            value = next_state.q(next_state.smooth(self.improved(next_state.batch.next_obs)))[:, 0]
        self.log("target_gap", value - plain)
        return value

    def _improve(self, obs: Tensor) -> None:
        self._start.copy()
        self.optimizer.continue_from(self.agent.actor_optimizer)
        first_critic = self.agent.target_critics.at(obs, first_only=True)
        with torch.enable_grad():
            for _ in range(self.settings.gradient_steps):
                self.optimizer.minimize(-first_critic(self.improved(obs)).mean((1, 2)))
