"""SAC (Haarnoja et al., 2018), with the delayed actor that the paper's experiments use."""

import math

import torch
from torch import Tensor, nn

from viac_ray.agents.agent import Agent, Phase
from viac_ray.agents.algorithms.sac_settings import SACSettings
from viac_ray.agents.networks.critics import Critics, QFunction
from viac_ray.agents.networks.layers import MLP
from viac_ray.agents.networks.optim import Adam, Follower, frozen_copy
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.next_state import NextState, Samples, tile
from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Batch


class SACPolicy(Policy):
    """A Gaussian squashed by a tanh. Its deterministic action is the squashed mean."""

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        self.actor = MLP(noise, "actor", [shape.obs_size], shape.hidden, 2 * shape.action_size)

    def forward(self, obs: Tensor) -> Tensor:
        return self.to_bounds(self.gaussian(obs)[0].tanh())

    def gaussian(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation before the tanh, each `[run, batch, action]`."""
        mean, head = self.actor(obs.mT).mT.chunk(2, dim=-1)
        return mean, 3.5 * head.tanh() - 1.5  # The log deviation lies between -5 and 2.

    def sample(self, mean: Tensor, log_std: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The action that the standard normal `z` picks, and its log density, `[run, batch]`."""
        unit = torch.addcmul(mean, log_std.exp(), z).tanh()
        log_normal = -0.5 * (z * z + math.log(2 * math.pi)) - log_std
        log_pi = log_normal - (self.scale * (1 - unit * unit) + 1e-6).log()
        return self.to_bounds(unit), log_pi.sum(-1)


class SACAgent(Agent):
    """The actor takes `policy_delay` steps at once, after that many updates of the critics."""

    Settings = SACSettings
    settings: SACSettings
    logs = (*Agent.logs, "alpha")
    stochastic = True
    policy: SACPolicy

    def build(self) -> None:
        self.policy = SACPolicy(self.noise, self.shape)
        self.critics = Critics(self)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.policy.parameters(), self.settings.actor_lr)
        self.critic_optimizer = Adam(self.critics.parameters(), self.settings.critic_lr)
        self._target = Follower(self.target_critics, self.critics)
        self._learns_alpha = self.settings.alpha == "auto"
        self.log_alpha = nn.Parameter(torch.zeros_like(self.updates, dtype=torch.float32))
        if self.settings.alpha == "auto":
            self.alpha_optimizer = Adam([self.log_alpha], self.settings.alpha_lr)
        else:
            self._fixed_alpha = (torch.zeros_like(self.log_alpha)[..., None] + self.settings.alpha)[..., 0]

    @property
    def alpha(self) -> Tensor:
        """The entropy weight, `[run, 1]`."""
        return self.log_alpha.detach().exp() if self._learns_alpha else self._fixed_alpha

    def learn(self, batch: Batch, phase: Phase) -> None:
        self.update_critics(batch, self.q(batch.obs))
        if phase.actor:
            self._update_actor(batch)
        self._target.move(self.settings.polyak)
        self.log("alpha", self.alpha)

    def _update_actor(self, batch: Batch) -> None:
        repeats, q = self.settings.policy_delay, self.q(batch.obs)
        _, size, dimensions = batch.action.shape
        actor_z, alpha_z = (
            self.noise.normal_for_actions(name, repeats * size, dimensions).split(size, dim=1)
            for name in ("actor", "alpha")
        )
        # As in REDQ, the actor climbs the mean of an ensemble whose minimum the target does not take.
        draws_critics = self.settings.target_critics < self.settings.critics
        gaussian = self.policy.gaussian(batch.obs)
        for repeat in range(repeats):
            action, log_pi = self.policy.sample(*gaussian, actor_z[repeat])
            value = q(action).mean(1) if draws_critics else q(action).min(1).values
            loss = (self.alpha * log_pi - value).mean(-1)
            self.actor_optimizer.minimize(loss)
            self.log("actor_loss", loss)
            if self._learns_alpha or repeat + 1 < repeats:
                gaussian = self.policy.gaussian(batch.obs)  # Alpha's step and the next repeat share this.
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
        super().__init__(batch, agent.draw(agent.target_critics).at(batch.next_obs))
        self._agent, self._gaussian = agent, agent.policy.gaussian(batch.next_obs)

    def sample(self, count: int = 1, stream: str = "target") -> Samples:
        agent = self._agent
        mean, log_std = (tile(part, count) for part in self._gaussian)
        action, log_pi = agent.policy.sample(
            mean, log_std, agent.noise.normal_for_actions(stream, *mean.shape[1:])
        )
        return Samples(action.unflatten(1, (count, -1)), (-agent.alpha * log_pi).unflatten(1, (count, -1)))
