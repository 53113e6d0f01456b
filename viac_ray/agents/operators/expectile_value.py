"""An expectile over the policy's actions alone, so that lucky transitions earn nothing (appendix D.2)."""

import torch
from torch import Tensor

from viac_ray.agents.networks.optim import Adam
from viac_ray.agents.next_state import NextState
from viac_ray.agents.operators.base import Operator
from viac_ray.agents.operators.expectile import expectile_loss
from viac_ray.settings import ExpectileSettings


class ExpectileValue(Operator):
    """Bootstraps from a network that learns an expectile of the next state's action values."""

    Settings = ExpectileSettings
    logs = ("target_gap", "value_loss")

    def setup(self) -> None:
        self.value = self.network("value", self.agent.shape.obs_size, 1)
        self.optimizer = Adam(self.value.parameters(), self.agent.settings.critic_lr)

    def bootstrap(self, next_state: NextState) -> Tensor:
        plain = next_state.values(self.settings.target_samples)
        with torch.enable_grad():
            value = self.value(next_state.batch.next_obs.mT)
            loss = expectile_loss(plain - value, self.settings.expectile).mean((1, 2))
            self.optimizer.minimize(loss)
        self.log("value_loss", loss)
        self.log("target_gap", value - plain)
        return value.detach()[:, 0]

    def critic_loss(self, error: Tensor) -> Tensor:
        return error * error
