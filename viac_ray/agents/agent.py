"""What TD3, SAC and TD7 share: the critics' update, which is where an operator comes in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from viac_ray.agents.means import Means
from viac_ray.agents.networks.critics import QFunction
from viac_ray.agents.networks.optim import Adam
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.next_state import NextState
from viac_ray.agents.noise import Noise
from viac_ray.agents.operators import operator_class
from viac_ray.agents.replay import Batch
from viac_ray.errors import UserError
from viac_ray.metrics import LOGGED_BY_THE_LOOP, TRAIN
from viac_ray.runs import Run, typed_settings
from viac_ray.settings import AlgorithmSettings


class Phase(NamedTuple):
    """The only thing about an update that the host decides. Each phase has a graph of its own."""

    actor: bool
    copy_targets: bool = False


class Agent(nn.Module, ABC):
    """One algorithm's networks and update, for all the runs of a pack. `state_dict()` is all of its state.

    An algorithm is a subclass of this, a subclass of `AlgorithmSettings` in the file beside it, and a line of
    `BUILT_IN_ALGORITHMS`. Its methods are recorded and replayed, under the same rules as an operator's.
    """

    settings: AlgorithmSettings  # The runs of a pack agree in these. Their operator's are on the operator.
    policy_class: ClassVar[type[Policy]]  # It builds a stored policy, without the rest of the agent.
    logs: ClassVar[tuple[str, ...]] = ("critic_loss", "actor_loss", "q_mean")
    stochastic: ClassVar[bool] = False  # Whether the critics value the policy that samples.
    policy: Policy
    critic_optimizer: Adam
    updates: Tensor

    def __init__(self, runs: Sequence[Run], shape: Shape, device: torch.device) -> None:
        super().__init__()
        self.runs, self.shape = runs, shape
        self.settings = typed_settings(runs[0].settings)
        self.register_buffer("updates", torch.zeros(len(runs), 1, dtype=torch.int64, device=device))
        self.noise = Noise([run.seed for run in runs], self.updates)
        self.build()
        operator = operator_class(self.settings.operator)
        for name in operator.logs:
            if name in self.logs or TRAIN + name in LOGGED_BY_THE_LOOP:
                raise UserError(
                    f"`operator`: {TRAIN}{name} is a built-in metric. Give it another name in `logs`."
                )
        self.means = Means(self.logs + operator.logs, len(runs), device)
        self.operator = operator(self)

    @abstractmethod
    def build(self) -> None:
        """Creates `policy`, `critic_optimizer`, and the other networks and optimisers."""

    @abstractmethod
    def learn(self, batch: Batch, phase: Phase) -> None:
        """The algorithm's update rule."""

    @abstractmethod
    def q(self, obs: Tensor) -> QFunction:
        """The live critics at `obs`, `[run, batch, obs]`, as a function of the action."""

    @abstractmethod
    def next_state(self, batch: Batch) -> NextState:
        """The target networks at the batch's next states, from which the operator bootstraps."""

    @abstractmethod
    def explore(self, obs: Tensor, z: Tensor) -> Tensor:
        """The training action, given standard normal `z` of the action's shape."""

    def evaluation_action(self, obs: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The action and its entropy bonus. It is the deterministic one where `z` is 0."""
        return self.policy(obs), torch.zeros_like(z[..., 0])

    def phase(self, update: int) -> Phase:
        """What the update with this number does. Updates count from 1."""
        return Phase(actor=update % self.settings.policy_delay == 0)

    def update(self, batch: Batch, phase: Phase) -> None:
        """Counts an update, which renews the noise, and makes it."""
        self.updates.add_(1)
        self.learn(batch, phase)

    def update_critics(self, batch: Batch, q: QFunction) -> None:
        """Takes one step of the critics `q`, toward the operator's targets and under its loss."""
        target = self.targets(batch)
        estimate = q(batch.action)
        loss = self.operator.critic_loss(target[:, None] - estimate).mean(-1).sum(-1)
        self.critic_optimizer.minimize(loss)
        self.means.add("critic_loss", loss)
        self.means.add("q_mean", estimate)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """The reward plus the discounted value of the next state, `[run, batch]`."""
        return torch.addcmul(
            batch.reward, 1 - batch.terminated, self.bootstrap(batch), value=self.settings.gamma
        )

    def bootstrap(self, batch: Batch) -> Tensor:
        """The operator's value of each next state, `[run, batch]`."""
        value = self.operator.bootstrap(self.next_state(batch))
        if value.shape != batch.reward.shape:  # Broadcasting would mix the runs, silently.
            raise ValueError(f"bootstrap() must return [run, batch], but returned {list(value.shape)}")
        return value

    def baseline_loss(self, error: Tensor) -> Tensor:
        """The critics' unreduced loss when the operator does not change it."""
        return error * error

    def gradient_steps(self) -> int:
        """How many steps all of a run's optimisers have taken, the operator's included."""
        return sum(int(module.steps_taken[0]) for module in self.modules() if isinstance(module, Adam))
