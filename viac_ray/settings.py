"""Every setting, once: its type, default, range and help.

An algorithm's own settings are beside its code, in agents/algorithms/. The sweep file's checks, the RLlib
configs, the JSON Schema and docs/settings.md are all made from these declarations.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, WithJsonSchema


class BuiltIn(NamedTuple):
    """Where an algorithm's two classes are, in agents/algorithms/. Only the agent's module imports torch."""

    settings: str
    agent: str


BUILT_IN_ALGORITHMS = {
    "td3": BuiltIn("td3_settings:TD3Settings", "td3:TD3Agent"),
    "sac": BuiltIn("sac_settings:SACSettings", "sac:SACAgent"),
    "td7": BuiltIn("td7_settings:TD7Settings", "td7:TD7Agent"),
}
ALGORITHMS = tuple(BUILT_IN_ALGORITHMS)
TASK_SETTINGS = ("env", "env_config", "max_episode_steps", "action_repeat", "wrappers")
HANG_SECONDS = 60.0
_NUMBER = r"^[+-]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})? ?([kKmM]?)$"


def _read_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and (match := re.match(_NUMBER, value.strip())):
        digits, exponent, unit = match.groups()
        size = (
            Decimal(digits.replace("_", "") + (exponent or ""))
            * {"": 1, "k": 10**3, "m": 10**6}[unit.lower()]
        )
        return float(-size if value.strip().startswith("-") else size)
    return value


def is_users_code(name: object) -> bool:
    """Whether a setting's value names something in a module of the user's, as `my_module:Name` does."""
    return isinstance(name, str) and ":" in name


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) and not is_users_code(value) else value


def _check_label(label: str) -> str:
    if not (0 < len(label := " ".join(label.split())) <= 80 and label.isprintable()):
        raise ValueError("should be 1 to 80 printable characters")
    return label


def _check_algorithm(name: str) -> str:
    if not (name in ALGORITHMS or is_users_code(name)):
        *others, last = map(repr, ALGORITHMS)
        raise ValueError(f"should be {', '.join(others)} or {last}, or name a class of your own")
    return name


def _in_order(given: Any) -> Any:
    """Wrappers as a list of one-entry mappings, whose order no sorting of keys can change."""
    groups = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, Mapping) for each in groups):
        raise ValueError("should map each wrapper's name to its arguments, as {my_module:MyWrapper: {}}")
    wrappers = [(name, arguments) for each in groups for name, arguments in each.items()]
    for name, arguments in wrappers:
        if not (isinstance(name, str) and re.fullmatch(r"[\w.]+:[\w.]+", name)):
            raise ValueError(f"{name!r} should be written as my_module:MyWrapper, with no space")
        if not isinstance(arguments, Mapping | None):
            raise ValueError(f"the arguments of {name} should be a mapping, or {{}} for none")
    return [{name: dict(arguments or {})} for name, arguments in wrappers]


def _within(kind: type, **limits: float) -> tuple[Any, ...]:
    names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    plain = {"type": "integer" if kind is int else "number"} | {names[k]: v for k, v in limits.items()}
    schema = {"anyOf": [plain, {"type": "string", "pattern": _NUMBER}]}
    checks: dict[str, Any] = limits
    return Field(**checks), BeforeValidator(_read_number), WithJsonSchema(schema)


def number(kind: type, **limits: float) -> Any:
    """An int or float within pydantic's `limits`, also written as `3e6`, `500k` or `3M`."""
    return Annotated[kind, *_within(kind, **limits)]


# These do not call `number`, since a type checker cannot see through a call.
Count = Annotated[int, *_within(int, ge=0, le=2 * 10**9)]
PositiveCount = Annotated[int, *_within(int, ge=1, le=2 * 10**9)]
Seed = Annotated[int, *_within(int, ge=0, le=2**32 - 1)]
Seeds: Any = PositiveCount | list[Seed]
Rate = Annotated[float, *_within(float, gt=0, le=1)]
Scale = Annotated[float, *_within(float, ge=0)]
Positive = Annotated[float, *_within(float, gt=0)]
Discount = Annotated[float, *_within(float, ge=0, le=1)]
Expectile = Annotated[float, *_within(float, gt=0, lt=1)]
Width = Annotated[int, *_within(int, ge=1, le=65_536)]
Depth = Annotated[int, *_within(int, ge=1, le=32)]
Repeats = Annotated[int, *_within(int, ge=1, le=4096)]
OptionalRepeats = Annotated[int, *_within(int, ge=0, le=4096)]
CriticCount = Annotated[int, *_within(int, ge=1, le=256)]
AlgorithmName = Annotated[
    str,
    BeforeValidator(_lower),
    AfterValidator(_check_algorithm),
    WithJsonSchema({"anyOf": [{"enum": list(ALGORITHMS)}, {"type": "string", "pattern": ":"}]}),
]
Wrappers = Annotated[
    list[dict[str, dict[str, JsonValue]]],
    BeforeValidator(_in_order),
    WithJsonSchema({"type": ["object", "array"]}),
]
Auto = Annotated[Literal["auto"], BeforeValidator(_lower)]


@dataclass(frozen=True)
class SilentAt:
    """Leaves a setting out of a run at this value, so that a new setting keeps old ids. Never change one."""

    value: Any


@dataclass(frozen=True)
class Needs:
    """Leaves a setting out of a run unless another setting has this value."""

    setting: str
    value: Any


class CountsActions:
    """Marks an operator's setting as a number of actions sampled for each state, which take memory."""


class Networks(NamedTuple):
    """How much an algorithm trains, for planning memory."""

    trained: int
    square_layers: int  # How many layers of each network have `hidden_size` inputs and outputs.


class Declared(BaseModel):
    """Checked, frozen settings. The docstring under each field is its help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        # Otherwise `n: int = 1e3` would enter a run's id as 1000.0 when it is left out, and else as 1000.
        validate_default=True,
    )


class AlgorithmSettings(Declared):
    """The settings of every algorithm. Each one's subclass adds its own, and may change a default."""

    operators: ClassVar[tuple[str, ...] | None] = None  # If it names some, all others are refused.

    env: str
    """A dm_control task (`walker-walk`) or a Gymnasium id with Box actions (`my_module:MyEnv-v0`)."""
    algorithm: AlgorithmName = "td3"
    """The actor-critic algorithm: `td3`, `sac`, `td7`, or `my_module:MyAgent`."""
    operator: Annotated[str, BeforeValidator(_lower)] = "none"
    """The value-improvement operator: a built-in's name, or `my_module:MyOperator`."""
    env_config: Annotated[dict[str, JsonValue], SilentAt({})] = {}
    """Keyword arguments for the environment (for dm_control, for its task)."""
    max_episode_steps: Annotated[PositiveCount | None, SilentAt(None)] = None
    """A time limit in the simulator's steps, in place of the environment's own. Needed if it has none."""
    action_repeat: Annotated[Repeats, SilentAt(1)] = 1
    """Simulator steps for each action, whose rewards are added up. Steps in other settings count actions."""
    wrappers: Annotated[Wrappers, SilentAt([])] = {}  # type: ignore[assignment]
    """Gymnasium wrappers and their arguments, innermost first: `{"my_module:MyWrapper": {size: 3}}`."""
    gamma: Discount = 0.99
    """The discount."""
    n_step: Annotated[int, *_within(int, ge=1, le=1000), SilentAt(1)] = 1
    """Rewards in each target. It stops at an episode's end, and bootstraps at a time limit."""
    actor_lr: Rate = 3e-4
    """The actor's Adam learning rate."""
    critic_lr: Rate = 3e-4
    """The critics' Adam learning rate."""
    hidden_size: Width = 256
    """Units in each hidden layer."""
    hidden_layers: Depth = 2
    """Hidden layers in each network."""
    layer_norm: Annotated[bool, SilentAt(False)] = False
    """Whether the critics' hidden layers have a LayerNorm before their activation."""
    critics: Annotated[CriticCount, SilentAt(2)] = 2
    """How many critics are trained."""
    target_critics: Annotated[CriticCount, SilentAt(2)] = 2
    """Over how many critics, drawn at each update, the target takes its minimum. It is 1 for one critic."""
    normalize_obs: Annotated[bool, SilentAt(False)] = False
    """Whether observations are standardised by running statistics, which the policy keeps."""
    reset_every: Annotated[PositiveCount | None, SilentAt(None)] = None
    """Steps between fresh networks and optimisers. The replay is kept."""
    learning_starts: PositiveCount = 10_000
    """Steps of uniform random actions before the first update."""
    buffer_size: PositiveCount = 1_000_000
    """Transitions kept for replay, which is uniform."""
    batch_size: Width = 256
    """Transitions in each update."""
    updates_per_step: Repeats = 1
    """The replay ratio."""
    update_every: PositiveCount = 1
    """Steps collected before those steps' updates are made."""
    policy_delay: Repeats = 2
    """Critic updates for each actor update."""
    eval_every: PositiveCount = 5_000
    """Steps between metric rows. The first is at step 0."""
    eval_episodes: OptionalRepeats = 3
    """Deterministic episodes in each evaluation; 0 turns evaluation off."""
    precision: Annotated[Literal["float32", "tf32"], BeforeValidator(_lower), SilentAt("float32")] = "float32"
    """`tf32` lets a GPU round the inputs of matrix products to 10 bits. CPUs always use float32."""
    revision: Annotated[PositiveCount, SilentAt(1)] = 1
    """Raise it after editing your own environment, operator or algorithm, to get new runs."""

    def networks(self) -> Networks:
        """An actor and the critics, unless the algorithm says otherwise."""
        return Networks(trained=1 + self.critics, square_layers=self.hidden_layers - 1)


class PolyakSettings(AlgorithmSettings):
    """The settings of an algorithm whose target networks follow the live ones by averaging."""

    polyak: Rate = 0.005
    """How far target networks move toward the live ones (RLlib's `tau`)."""


class OperatorSettings(Declared):
    """An operator's own settings. Runs in one pack may differ in its floats, which may follow a schedule."""

    algorithms: ClassVar[tuple[str, ...]] = ALGORITHMS  # Naming all of these also admits users' algorithms.


class ExpectileSettings(OperatorSettings):
    expectile: Expectile = 0.75
    """The paper's tau: the weight on targets above the estimate. 0.5 is the squared error."""
    target_samples: Annotated[Repeats, CountsActions()] = 1
    """Actions sampled for each bootstrap value."""


class BestOfNSettings(OperatorSettings):
    samples: Annotated[Repeats, CountsActions()] = 64
    """Candidate actions to choose from."""


class PolicyGradientSettings(OperatorSettings):
    algorithms = ("td3",)

    gradient_steps: OptionalRepeats = 1
    """Steps that improve a copy of the target actor; 0 is the baseline."""
    improve_on: Annotated[Literal["next_obs", "obs"], BeforeValidator(_lower)] = "next_obs"
    """The states on which the copy is improved. The authors' script uses `obs`."""


OPERATORS: dict[str, type[OperatorSettings]] = {
    "none": OperatorSettings,
    "expectile": ExpectileSettings,
    "expectile_value": ExpectileSettings,
    "best_of_n": BestOfNSettings,
    "policy_gradient": PolicyGradientSettings,
}


class Budget(Declared):
    """How many runs of each setting, how long, and under what name. None of these is part of a run's id."""

    seeds: Seeds = 1
    """A count (10 means seeds 0 to 9), or a list of seeds."""
    steps: PositiveCount = 1_000_000
    """Environment steps for each run. Raising it continues finished runs."""
    label: Annotated[str, AfterValidator(_check_label)] | None = None
    """A variant's name in figures, tables and MLflow. Variants with one label are one method across tasks."""


class Resources(Declared):
    """How runs are laid on hardware. No part of a run's id."""

    runs_per_trial: PositiveCount | Auto = "auto"
    """The largest pack. `auto`: one run on CPUs; on GPUs, what fits and keeps every GPU busy."""
    gpus_per_trial: Discount | Auto = "auto"
    """The share of a GPU for each trial, from 0 to 1. `auto`: 1 if there are GPUs."""
    cpus_per_trial: PositiveCount | Auto = "auto"
    """Cores for each trial: one trains, the rest simulate. `auto`: 1 on CPUs, else the GPU's share."""
    max_trials: PositiveCount | None = None
    """The most trials at a time."""


class SearchSettings(Declared):
    """How a search draws, races and confirms its candidates. No part of a run's id."""

    candidates: Repeats = 16
    """How many times the ranges are drawn, for each point of the grid. Raising it keeps the earlier draws."""
    confirm_seeds: Annotated[int, *_within(int, ge=0, le=1000)] = 20
    """The most fresh seeds on which a winner faces the baseline: 5 or more, or 0 to skip that."""
    per_task: bool = True
    """Whether each task has its own race. If not, candidates race on their mean over the tasks."""
    seed: Seed = 0
    """Another seed draws other candidates."""


class SweepSettings(Declared):
    name: str
    """The sweep's folder and MLflow experiment. Default: the file's stem."""
    checkpoint_seconds: Positive = 60.0
    """Time between checkpoints. MLflow's curves advance with each."""
    retries: Count = 3
    """How often in a row a lost trial is retried without having made progress."""
    hang_seconds: Positive = HANG_SECONDS
    """How long a step or reset of your own environment may take before its run fails. Building gets 5x."""
    search: SearchSettings | None = None
    """Race the settings, cut the poor ones early, and confirm the winner. `{}` takes the defaults."""
    resources: Resources = Resources()
    """How runs are laid on hardware."""
