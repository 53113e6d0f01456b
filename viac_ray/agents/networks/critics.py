"""Twin critics. `at(obs)` does the observation's share of the work once, and returns Q as a function."""

from collections.abc import Callable

from torch import Tensor, nn

from viac_ray.agents.networks.layers import MLP
from viac_ray.agents.networks.policies import Shape
from viac_ray.agents.noise import Noise

# It maps actions, [run, count * batch, action], to values, [run, critic, count * batch].
QFunction = Callable[[Tensor], Tensor]


class Critics(nn.Module):
    """Two MLPs on an observation and an action, computed side by side."""

    def __init__(self, noise: Noise, shape: Shape) -> None:
        super().__init__()
        self.q = MLP(noise, "critics", [shape.obs_size, shape.action_size], shape.hidden, 1, copies=2)

    def at(self, obs: Tensor, *, first_only: bool = False) -> QFunction:
        """Q at `obs`, `[run, batch, obs]`, as a function of the action."""
        q = self.q.given(obs.mT, 1 if first_only else None)
        return lambda action: q(action.mT)
