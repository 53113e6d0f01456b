"""What acts: each algorithm's actor, with the action bounds. A stored policy holds one of these."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from viac_ray.agents.networks.embedding import Embedding, normalize
from viac_ray.agents.networks.layers import MLP, elu
from viac_ray.agents.noise import Noise


class Shape(NamedTuple):
    obs_size: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    hidden: tuple[int, ...]

    @property
    def action_size(self) -> int:
        return len(self.low)


class Policy(nn.Module):
    """Calling it maps `[run, batch, obs]` to deterministic actions, `[run, batch, action]`."""

    low: Tensor
    high: Tensor
    scale: Tensor
    centre: Tensor

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        per_run = torch.ones_like(noise.uniform("shape", 1, 1))
        low, high = (per_run * per_run.new_tensor(bound) for bound in (shape.low, shape.high))
        for name, value in {
            "low": low,
            "high": high,
            "scale": (high - low) / 2,
            "centre": (high + low) / 2,
        }.items():
            self.register_buffer(name, value)

    def to_bounds(self, unit: Tensor) -> Tensor:
        """From -1 to 1, to the environment's units."""
        return torch.addcmul(self.centre, unit, self.scale)

    def shift(self, action: Tensor, offset: Tensor) -> Tensor:
        """Moves an action by `offset` half ranges, within the bounds."""
        return torch.addcmul(action, offset, self.scale).clamp(self.low, self.high)


class TD3Policy(Policy):
    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        self.actor = MLP(noise, "actor", [shape.obs_size], shape.hidden, shape.action_size)

    def forward(self, obs: Tensor) -> Tensor:
        return self.to_bounds(self.actor(obs.mT).tanh().mT)


class SACPolicy(Policy):
    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        self.actor = MLP(noise, "actor", [shape.obs_size], shape.hidden, 2 * shape.action_size)

    def forward(self, obs: Tensor) -> Tensor:
        return self.to_bounds(self.gaussian(obs)[0].tanh())

    def gaussian(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation before the tanh, each `[run, batch, action]`."""
        mean, head = self.actor(obs.mT).mT.chunk(2, dim=-1)
        return mean, 3.5 * head.tanh() - 1.5  # From -5 to 2.

    def sample(self, mean: Tensor, log_std: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The action that the standard normal `z` picks, and its log density, `[run, batch]`."""
        unit = torch.addcmul(mean, log_std.exp(), z).tanh()
        log_normal = -0.5 * (z * z + math.log(2 * math.pi)) - log_std
        log_pi = log_normal - (self.scale * (1 - unit * unit) + 1e-6).log()
        return self.to_bounds(unit), log_pi.sum(-1)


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
    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__(noise, shape)
        width = shape.hidden[0]
        self.encoder = Encoder(noise, shape).requires_grad_(False)  # The fixed copy.
        self.embed = Embedding(noise, "actor/embed", [shape.obs_size], width)
        self.actor = MLP(noise, "actor", [width, width], shape.hidden, shape.action_size)

    def forward(self, obs: Tensor, zs: Tensor | None = None) -> Tensor:
        zs = self.encoder.zs(obs) if zs is None else zs
        return self.to_bounds(self.actor(zs, self.embed.given(obs.mT)()).tanh().mT)


POLICIES: dict[str, type[Policy]] = {"td3": TD3Policy, "sac": SACPolicy, "td7": TD7Policy}
