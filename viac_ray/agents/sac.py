"""SAC (Haarnoja et al., 2018), with the delayed actor that the paper's experiments use."""

import torch
from torch import Tensor, nn

from viac_ray.agents.agent import Agent, Phase
from viac_ray.agents.networks.critics import Critics, QFunction
from viac_ray.agents.networks.optim import Adam, Follower, frozen_copy
from viac_ray.agents.networks.policies import SACPolicy
from viac_ray.agents.next_state import NextState, Samples, tile
from viac_ray.agents.replay import Batch


class SACAgent(Agent):
    logs = (*Agent.logs, "alpha")
    stochastic = True
    policy: SACPolicy

    def build(self) -> None:
        self.policy = SACPolicy(self.noise, self.shape)
        self.critics = Critics(self.noise, self.shape)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.policy.parameters(), self.settings.actor_lr)
        self.critic_optimizer = Adam(self.critics.parameters(), self.settings.critic_lr)
        self._target = Follower(self.target_critics, self.critics)
        self._learns_alpha = self.settings.alpha == "auto"
        self.log_alpha = nn.Parameter(torch.zeros_like(self.updates, dtype=torch.float32))
        if self._learns_alpha:
            self.alpha_optimizer = Adam([self.log_alpha], self.settings.alpha_lr)

    @property
    def alpha(self) -> Tensor:
        """`[run, 1]`."""
        log_alpha = self.log_alpha.detach()
        return log_alpha.exp() if self._learns_alpha else torch.full_like(log_alpha, self.settings.alpha)

    def learn(self, batch: Batch, phase: Phase) -> None:
        self.update_critics(batch, self.q(batch.obs))
        if phase.actor:
            self._update_actor(batch)
        self._target.move(self.settings.polyak)
        self.means.add("alpha", self.alpha)

    def _update_actor(self, batch: Batch) -> None:
        repeats, q = self.settings.policy_delay, self.q(batch.obs)
        _, size, dimensions = batch.action.shape
        actor_z, alpha_z = (
            self.noise.normal_for_actions(name, repeats * size, dimensions).split(size, dim=1)
            for name in ("actor", "alpha")
        )
        gaussian = self.policy.gaussian(batch.obs)
        for repeat in range(repeats):
            action, log_pi = self.policy.sample(*gaussian, actor_z[repeat])
            loss = (self.alpha * log_pi - q(action).min(1).values).mean(-1)
            self.actor_optimizer.minimize(loss)
            self.means.add("actor_loss", loss)
            if self._learns_alpha or repeat + 1 < repeats:
                gaussian = self.policy.gaussian(batch.obs)  # Serves alpha's step and the next repeat.
            if self._learns_alpha:
                with torch.no_grad():
                    entropy = -self.policy.sample(*gaussian, alpha_z[repeat])[1].mean(-1)
                target_entropy = -self.shape.action_size
                self.alpha_optimizer.minimize(self.log_alpha[:, 0].exp() * (entropy - target_entropy))

    def q(self, obs: Tensor) -> QFunction:
        return self.critics.at(obs)

    def next_state(self, batch: Batch) -> NextState:
        return _SoftNextState(self, batch)

    def explore(self, obs: Tensor, z: Tensor) -> Tensor:
        mean, log_std = self.policy.gaussian(obs)
        return self.policy.to_bounds(torch.addcmul(mean, log_std.exp(), z).tanh())

    def evaluation_action(self, obs: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        action, log_pi = self.policy.sample(*self.policy.gaussian(obs), z)
        return action, -self.alpha * log_pi


class _SoftNextState(NextState):
    def __init__(self, agent: SACAgent, batch: Batch) -> None:
        super().__init__(batch, agent.target_critics.at(batch.next_obs))
        self._agent, self._gaussian = agent, agent.policy.gaussian(batch.next_obs)

    def sample(self, count: int = 1, stream: str = "target") -> Samples:
        agent = self._agent
        mean, log_std = (tile(part, count) for part in self._gaussian)
        action, log_pi = agent.policy.sample(
            mean, log_std, agent.noise.normal_for_actions(stream, *mean.shape[1:])
        )
        return Samples(action.unflatten(1, (count, -1)), (-agent.alpha * log_pi).unflatten(1, (count, -1)))
