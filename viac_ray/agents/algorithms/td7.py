"""TD7 (Fujimoto et al., 2023), with uniform replay and without policy checkpoints, as in the paper."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss

from viac_ray.agents.agent import Agent, Phase
from viac_ray.agents.algorithms.td3 import DeterministicAgent, SmoothedNextState
from viac_ray.agents.algorithms.td7_settings import TD7Settings
from viac_ray.agents.networks.critics import QFunction
from viac_ray.agents.networks.embedding import Embedding, normalize
from viac_ray.agents.networks.layers import MLP, elu
from viac_ray.agents.networks.optim import Adam, Follower, frozen_copy
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.next_state import NextState
from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Batch


class Encoder(nn.Module):
    """TD7's embeddings of a state, zs, and of a state and action, zsa; each `[run, feature, batch]`."""

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        width = shape.hidden[0]
        self.state = MLP(noise, "encoder/state", [shape.obs_size], shape.hidden, width, activation=elu)
        self.action = MLP(
            noise, "encoder/action", [width, shape.action_size], shape.hidden, width, activation=elu
        )

    def zs(self, obs: Tensor) -> Tensor:
        return normalize(self.state(obs.mT))

    def zsa(self, zs: Tensor) -> Callable[[Tensor], Tensor]:
        given = self.action.given(zs)
        return lambda action: given(action.mT)


class TD7Policy(Policy):
    """An actor on the observation and its embedding, with the fixed copy of the encoder that gives that."""

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        width = shape.hidden[0]
        self.encoder = Encoder(noise, shape).requires_grad_(False)
        self.embed = Embedding(noise, "actor/embed", [shape.obs_size], width)
        self.actor = MLP(noise, "actor", [width, width], shape.hidden, shape.action_size)

    def forward(self, obs: Tensor, zs: Tensor | None = None) -> Tensor:
        zs = self.encoder.zs(obs) if zs is None else zs
        return self.to_bounds(self.actor(zs, self.embed.given(obs.mT)()).tanh().mT)


class TD7Critics(nn.Module):
    """Critics on the observation, the action, and the embeddings of both."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        noise, shape, width, count = agent.noise, agent.shape, agent.shape.hidden[0], agent.settings.critics
        self.embed = Embedding(noise, "critics/embed", [shape.obs_size, shape.action_size], width, count)
        self.q = MLP(noise, "critics", [width] * 3, shape.hidden, 1, count, elu, agent.settings.layer_norm)

    def at(self, obs: Tensor, zs: Tensor, zsa: Callable[[Tensor], Tensor]) -> QFunction:
        embed, q = self.embed.given(obs.mT), self.q.given(zs)
        return lambda action: q(zsa(action), embed(action.mT))


class TD7Agent(DeterministicAgent):
    """The policy holds the fixed encoder, and the target policy the fixed target encoder."""

    Settings = TD7Settings
    settings: TD7Settings
    logs = (*DeterministicAgent.logs, "encoder_loss")
    policy: TD7Policy
    value_range: Tensor  # [run, 2]: the limits on bootstrap values.
    seen_range: Tensor  # [run, 2]: the smallest and largest target so far.

    def build(self) -> None:
        self.policy = TD7Policy(self.noise, self.shape)
        self.encoder = deepcopy(self.policy.encoder).requires_grad_(True)
        self.critics = TD7Critics(self)
        self.target_policy, self.target_critics = frozen_copy(self.policy), frozen_copy(self.critics)
        actor = [weight for weight in self.policy.parameters() if weight.requires_grad]
        self.actor_optimizer = Adam(actor, self.settings.actor_lr)
        self.critic_optimizer = Adam(self.critics.parameters(), self.settings.critic_lr)
        self.encoder_optimizer = Adam(self.encoder.parameters(), self.settings.encoder_lr)
        self._copies = [  # The target policy must take the fixed encoder before the live one replaces it.
            Follower(self.target_policy, self.policy),
            Follower(self.target_critics, self.critics),
            Follower(self.policy.encoder, self.encoder),
        ]
        largest = torch.finfo(torch.float32).max
        self.register_buffer("value_range", torch.zeros(len(self.runs), 2, device=self.updates.device))
        self.register_buffer(
            "seen_range", self.value_range + self.value_range.new_tensor([largest, -largest])
        )

    def phase(self, update: int) -> Phase:
        return super().phase(update)._replace(copy_targets=update % self.settings.target_update_every == 0)

    def learn(self, batch: Batch, phase: Phase) -> None:
        self._update_encoder(batch)
        zs = self.policy.encoder.zs(batch.obs)
        zsa = self.policy.encoder.zsa(zs)
        self.update_critics(batch, self.critics.at(batch.obs, zs, zsa))
        if phase.actor:
            q = self.critics.at(batch.obs, zs, zsa)
            for _ in range(self.settings.actor_steps):
                loss = -q(self.policy(batch.obs, zs)).mean((1, 2))
                self.actor_optimizer.minimize(loss)
                self.log("actor_loss", loss)
        if phase.copy_targets:
            for follower in self._copies:
                follower.copy()
            self.value_range.copy_(self.seen_range)

    def _update_encoder(self, batch: Batch) -> None:
        with torch.no_grad():
            next_zs = self.encoder.zs(batch.successor)
        zsa = self.encoder.zsa(self.encoder.zs(batch.obs))(batch.action)
        loss = mse_loss(zsa, next_zs, reduction="none").sum((1, 2)) / zsa[0].numel()
        self.encoder_optimizer.minimize(loss)
        self.log("encoder_loss", loss)

    def bootstrap(self, batch: Batch) -> Tensor:
        return super().bootstrap(batch).clamp(self.value_range[:, :1], self.value_range[:, 1:])

    def targets(self, batch: Batch) -> Tensor:
        target = super().targets(batch)
        self.seen_range[:, 0].clamp_(max=target.amin(1))
        self.seen_range[:, 1].clamp_(min=target.amax(1))
        return target

    def baseline_loss(self, error: Tensor) -> Tensor:
        return huber_loss(error, torch.zeros_like(error), reduction="none")

    def q(self, obs: Tensor) -> QFunction:
        zs = self.policy.encoder.zs(obs)
        return self.critics.at(obs, zs, self.policy.encoder.zsa(zs))

    def next_state(self, batch: Batch) -> NextState:
        policy, obs = self.target_policy, batch.next_obs
        zs = policy.encoder.zs(obs)
        target_q = self.draw(self.target_critics).at(obs, zs, policy.encoder.zsa(zs))
        return SmoothedNextState(self, batch, target_q, policy(obs, zs))
