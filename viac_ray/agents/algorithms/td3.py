"""TD3 (Fujimoto et al., 2018)."""

from torch import Tensor

from viac_ray.agents.agent import Agent, Phase
from viac_ray.agents.algorithms.td3_settings import DeterministicSettings, TD3Settings
from viac_ray.agents.networks.critics import Critics, QFunction
from viac_ray.agents.networks.layers import MLP
from viac_ray.agents.networks.optim import Adam, Follower, frozen_copy
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.next_state import NextState, Samples, tile
from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Batch


class TD3Policy(Policy):
    """An MLP, with a tanh to keep its actions in bounds."""

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        self.actor = MLP(noise, "actor", [shape.obs_size], shape.hidden, shape.action_size)

    def forward(self, obs: Tensor) -> Tensor:
        return self.to_bounds(self.actor(obs.mT).tanh().mT)


class DeterministicAgent(Agent):
    """What TD3 and TD7 share: an actor that explores by adding noise to its action."""

    settings: DeterministicSettings

    def explore(self, obs: Tensor, z: Tensor) -> Tensor:
        return self.policy.shift(self.policy(obs), z * self.settings.exploration_noise)


class SmoothedNextState(NextState):
    """The evaluated policy is the target actor's `action`, `[run, batch, action]`, plus clipped noise."""

    def __init__(self, agent: DeterministicAgent, batch: Batch, target_q: QFunction, action: Tensor) -> None:
        super().__init__(batch, target_q)
        self._agent, self._action = agent, action

    def sample(self, count: int = 1, stream: str = "target") -> Samples:
        action = self.smooth(self._action, count, stream)
        return Samples(action, action.new_zeros(action.shape[:-1]))

    def smooth(self, action: Tensor, count: int = 1, stream: str = "target") -> Tensor:
        """From `[run, batch, action]` to `count` noisy copies, `[run, count, batch, action]`."""
        agent, (runs, batch, size) = self._agent, action.shape
        z = agent.noise.normal_for_actions(stream, count * batch, size)
        offset = z.mul_(agent.settings.target_noise).clamp_(
            -agent.settings.noise_clip, agent.settings.noise_clip
        )
        return agent.policy.shift(tile(action, count), offset).view(runs, count, batch, size)


class TD3Agent(DeterministicAgent):
    """The actor climbs the first critic, and the targets move only when the actor does."""

    Settings = TD3Settings
    settings: TD3Settings
    policy: TD3Policy

    def build(self) -> None:
        self.policy = TD3Policy(self.noise, self.shape)
        self.critics = Critics(self)
        self.target_policy, self.target_critics = frozen_copy(self.policy), frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.policy.parameters(), self.settings.actor_lr)
        self.critic_optimizer = Adam(self.critics.parameters(), self.settings.critic_lr)
        self._targets = [
            Follower(self.target_policy, self.policy),
            Follower(self.target_critics, self.critics),
        ]

    def learn(self, batch: Batch, phase: Phase) -> None:
        self.update_critics(batch, self.q(batch.obs))
        if phase.actor:
            first_critic = self.critics.at(batch.obs, first_only=True)
            for _ in range(self.settings.actor_steps):
                loss = -first_critic(self.policy(batch.obs)).mean((1, 2))
                self.actor_optimizer.minimize(loss)
                self.log("actor_loss", loss)
            for target in self._targets:
                target.move(self.settings.polyak)

    def q(self, obs: Tensor) -> QFunction:
        return self.critics.at(obs)

    def next_state(self, batch: Batch) -> NextState:
        target_q = self.draw(self.target_critics).at(batch.next_obs)
        return SmoothedNextState(self, batch, target_q, self.target_policy(batch.next_obs))
