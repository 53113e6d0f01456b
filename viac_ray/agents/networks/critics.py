"""Twin critics. `at(obs)` does the observation's share of the work once, and returns Q as a function."""

from collections.abc import Callable

from torch import Tensor, nn

from viac_ray.agents.networks.embedding import Embedding
from viac_ray.agents.networks.layers import MLP, elu
from viac_ray.agents.networks.policies import Shape
from viac_ray.agents.noise import Noise

# [run, count * batch, action] -> [run, critic, count * batch]
QFunction = Callable[[Tensor], Tensor]


class Critics(nn.Module):
    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        self.q = MLP(noise, "critics", [shape.obs_size, shape.action_size], shape.hidden, 1, copies=2)

    def at(self, obs: Tensor, *, first_only: bool = False) -> QFunction:
        q = self.q.given(obs.mT, 1 if first_only else None)
        return lambda action: q(action.mT)


class TD7Critics(nn.Module):
    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        width = shape.hidden[0]
        self.embed = Embedding(noise, "critics/embed", [shape.obs_size, shape.action_size], width, copies=2)
        self.q = MLP(noise, "critics", [width] * 3, shape.hidden, 1, copies=2, activation=elu)

    def at(self, obs: Tensor, zs: Tensor, zsa: Callable[[Tensor], Tensor]) -> QFunction:
        embed, q = self.embed.given(obs.mT), self.q.given(zs)
        return lambda action: q(zsa(action), embed(action.mT))
