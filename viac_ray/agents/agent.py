"""The interface of an algorithm, with the critics' update, which is where an operator comes in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from viac_ray.agents.means import Means
from viac_ray.agents.networks.critics import QFunction, some_of
from viac_ray.agents.networks.normalizer import Normalizer
from viac_ray.agents.networks.optim import Adam, Network
from viac_ray.agents.networks.policies import Policy, Shape
from viac_ray.agents.next_state import NextState
from viac_ray.agents.noise import Noise
from viac_ray.agents.operators import operator_class
from viac_ray.agents.per_run import per_run
from viac_ray.agents.replay import Batch
from viac_ray.errors import UserError
from viac_ray.metrics import LOGGED_BY_THE_LOOP, TRAIN
from viac_ray.runs import Run, floats_of, is_users_code, typed_settings
from viac_ray.settings import AlgorithmSettings


class Phase(NamedTuple):
    """The only thing about an update that the host decides. Each phase has a graph of its own."""

    actor: bool
    copy_targets: bool = False


class Agent(nn.Module, ABC):
    """One algorithm's networks and update, for all the runs of a pack. `state_dict()` is all of its state.

    An algorithm is a subclass of this; docs/extending.md works through two. Its methods are recorded and
    replayed, under the same rules as an operator's.
    """

    Settings: ClassVar[type[AlgorithmSettings]] = AlgorithmSettings
    settings: AlgorithmSettings  # A float in which the runs differ is a `[run, 1, 1]` tensor here.
    logs: ClassVar[tuple[str, ...]] = ("critic_loss", "actor_loss", "q_mean")
    stochastic: ClassVar[bool] = False  # Whether the critics value the policy that samples.
    policy: Policy
    critic_optimizer: Adam
    updates: Tensor

    def __init__(self, runs: Sequence[Run], shape: Shape, device: torch.device, updates: int = 0) -> None:
        """The first weights are drawn from each run's seed and the count of `updates`."""
        super().__init__()
        self.runs, self.shape, self.settings = runs, shape, _pack_settings(runs, device)
        self.register_buffer("updates", torch.full((len(runs), 1), updates, device=device))
        self.noise = Noise([run.seed for run in runs], self.updates)
        self.build()
        if not isinstance(getattr(self, "policy", None), Policy):
            raise UserError(
                f"`algorithm`: {type(self).__name__}.build() must set `policy` to a viac_ray.Policy."
            )
        operator = operator_class(self.settings.operator)
        logs = self.logs + operator.logs
        for name in logs:
            if logs.count(name) > 1 or TRAIN + name in LOGGED_BY_THE_LOOP:
                raise UserError(
                    f"{TRAIN}{name} is a built-in metric, or the algorithm's. Rename it in `logs`."
                )
        self.means = Means(logs, len(runs), device)
        self.operator = operator(self)
        # The normaliser is added last, so that no copy of the policy has one.
        normalize = self.settings.normalize_obs
        self.policy.normalizer = Normalizer(len(runs), shape.obs_size, device) if normalize else nn.Identity()
        if is_users_code(self.settings.algorithm):  # Its weights need not reveal the observation's size.
            self.policy.register_buffer("obs_size", torch.full_like(self.updates, shape.obs_size))
        for name, tensor in self.state_dict().items():
            if tensor.shape[:1] != (len(runs),):  # A checkpoint would keep only one row of it.
                raise UserError(f"`{name}` has no leading run axis. Use viac_ray's layers, not torch.nn's.")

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
    def explore(self, obs: Tensor, z: Tensor) -> Tensor:
        """The training action, given standard normal `z` of the action's shape."""

    def next_state(self, batch: Batch) -> NextState:
        """The target networks at the batch's next states, from which `update_critics` bootstraps."""
        raise NotImplementedError(f"{type(self).__name__} needs a next_state() to use update_critics()")

    def evaluation_action(self, obs: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The action and its entropy bonus. It is the deterministic one where `z` is 0."""
        return self.policy(obs), torch.zeros_like(z[..., 0])

    def phase(self, update: int) -> Phase:
        """What the update with this number does. Updates count from 1."""
        return Phase(actor=update % self.settings.policy_delay == 0)

    def update(self, batch: Batch, phase: Phase) -> None:
        """Counts an update, which renews the noise, and makes it."""
        self.updates.add_(1)
        self.operator.follow_schedules()
        self.learn(batch, phase)

    def reset(self) -> None:
        """Starts afresh, in place, but for the counts of work done, the diagnostics and the normaliser."""
        fresh = type(self)(self.runs, self.shape, self.updates.device, int(self.updates[0])).state_dict()
        kept = ("means.", "policy.normalizer.")
        fresh = {k: v for k, v in fresh.items() if not (k.startswith(kept) or k.endswith(".steps_taken"))}
        self.load_state_dict(fresh, strict=False)

    def draw(self, critics: Network) -> Network:
        """As many of these critics as `target_critics` says, drawn anew for each run and update."""
        count, drawn = self.settings.critics, self.settings.target_critics
        if drawn == count:
            return critics
        return some_of(critics, count, self.noise.uniform("target critics", count).argsort(1)[:, :drawn])

    def state(self, *shape: int, initial: float = 0.0) -> Tensor:
        """A checkpointed `[run, *shape]` tensor to assign to an attribute in `build`. Change it in place."""
        if not math.isfinite(initial):
            raise ValueError(f"state that holds {initial} counts as diverged. Start it at a finite number")
        return nn.Buffer(torch.full((len(self.runs), *shape), initial, device=self.updates.device))

    def log(self, name: str, value: Tensor) -> None:
        """Adds `value`, `[run, ...]`, to the mean that appears as `train/<name>`."""
        if name not in self.logs:
            raise ValueError(f"Add {name!r} to `logs` of {type(self).__name__} before logging it")
        self.means.add(name, value)

    def update_critics(self, batch: Batch, q: QFunction) -> None:
        """Takes one step of the critics `q`, toward the operator's targets and under its loss."""
        target = self.targets(batch)
        estimate = q(batch.action)
        loss = self.operator.critic_loss(target[:, None] - estimate).mean(-1).sum(-1)
        self.critic_optimizer.minimize(loss)
        self.log("critic_loss", loss)
        self.log("q_mean", estimate)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """The reward plus the discounted value of the next state, `[run, batch]`."""
        return torch.addcmul(batch.reward, batch.discount, self.bootstrap(batch))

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


def _pack_settings(runs: Sequence[Run], device: torch.device) -> AlgorithmSettings:
    settings = typed_settings(runs[0].settings)
    floats = [name for name in floats_of(runs[0].settings) if name in type(settings).model_fields]
    values = {name: [run.settings[name] for run in runs] for name in floats}
    return settings.model_copy(update={k: per_run(v, device) for k, v in values.items() if len(set(v)) > 1})
