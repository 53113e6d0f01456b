"""The interface of an operator, and `operator: none`. docs/extending.md works through an example."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from viac_ray.agents.networks.layers import MLP
from viac_ray.agents.next_state import NextState
from viac_ray.agents.per_run import Schedule, per_run
from viac_ray.errors import UserError
from viac_ray.runs import as_declared, per_run_settings
from viac_ray.settings import OperatorSettings

if TYPE_CHECKING:
    from viac_ray.agents.agent import Agent


class Operator(nn.Module):
    """Changes the bootstrap value, the critics' loss, or both. As it stands, it changes neither.

    Its methods see a whole pack, and on a GPU are recorded once and replayed. So keep the run axis, and
    take all that changes from tensors: `settings`, `updates`, `normal`, `uniform` and `state`.
    """

    Settings: ClassVar[type[OperatorSettings]] = OperatorSettings
    logs: ClassVar[tuple[str, ...]] = ()  # The names that `log` may use.
    agent: "Agent"

    def __init__(self, agent: "Agent") -> None:
        super().__init__()
        vars(self)["agent"] = agent  # Plain assignment would make the agent a submodule of its own operator.
        floats, first = per_run_settings(agent.settings.operator), agent.runs[0].settings
        plain = [name for name in self.Settings.model_fields if name not in floats]
        values: dict[str, Any] = {name: as_declared(self.Settings, name, first[name]) for name in plain}
        self._schedules: dict[str, Schedule] = {}
        for name in floats:
            given = [run.settings[name] for run in agent.runs]
            if any(isinstance(each, dict) for each in given):
                # It is hidden from `setup`, since whatever that made of it would keep the first value.
                self._schedules[name] = Schedule(given, agent.settings, agent.updates)
            else:
                values[name] = per_run(given, agent.updates.device)
        self.settings = SimpleNamespace(**values)  # Floats are `[run, 1, 1]`; the rest are plain values.
        try:
            self.setup()
        except AttributeError as error:
            if error.obj is self.settings and error.name in self._schedules:
                raise UserError(f"`{error.name}` cannot follow a schedule, as setup() reads it.") from None
            raise
        vars(self.settings).update({name: schedule.value for name, schedule in self._schedules.items()})

    def follow_schedules(self) -> None:
        """Brings `settings` up to date. The agent calls it before each update."""
        for schedule in self._schedules.values():
            schedule.follow()

    def setup(self) -> None:
        """Creates state. Attributes made with `state`, `network` or `Adam` are checkpointed."""

    def bootstrap(self, next_state: NextState) -> Tensor:
        """The value of each next state, `[run, batch]`. Gradients are off."""
        return next_state.values()[:, 0]

    def critic_loss(self, error: Tensor) -> Tensor:
        """The unreduced loss on `error`, the target minus the estimate, `[run, critic, batch]`."""
        return self.agent.baseline_loss(error)

    @property
    def updates(self) -> Tensor:
        """The number of this update, from 1, as `[run, 1, 1]`."""
        return self.agent.updates[..., None]

    def normal(self, stream: str, *shape: int) -> Tensor:
        """Standard normal `[run, *shape]`: new for each run, update and stream."""
        return self.agent.noise.normal(f"operator/{stream}", *shape)

    def uniform(self, stream: str, *shape: int) -> Tensor:
        """As `normal`, between 0 and 1."""
        return self.agent.noise.uniform(f"operator/{stream}", *shape).add_(1).mul_(0.5).clamp_(max=1 - 2**-24)

    def state(self, *shape: int, initial: float = 0.0) -> Tensor:
        """A `[run, *shape]` tensor to assign to an attribute in `setup`. Change it only in place."""
        return self.agent.state(*shape, initial=initial)

    def network(self, stream: str, inputs: int, outputs: int) -> MLP:
        """An MLP of the run's hidden sizes, from `[run, inputs, batch]` to `[run, outputs, batch]`."""
        return MLP(self.agent.noise, f"operator/{stream}", [inputs], self.agent.shape.hidden, outputs)

    def log(self, name: str, value: Tensor) -> None:
        """Adds `value`, `[run, ...]`, to the mean that appears as `train/<name>`."""
        if name not in self.logs:
            raise ValueError(f"Add {name!r} to `logs` of {type(self).__name__} before logging it")
        self.agent.means.add(name, value)
