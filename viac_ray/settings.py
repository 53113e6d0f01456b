"""Every setting, once: type, default, range, help, and the runs that use it.

The sweep file's checks, the RLlib configs, the JSON Schema and docs/settings.md all come from here.
"""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, WithJsonSchema

ALGORITHMS = ("td3", "sac", "td7")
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


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) and ":" not in value else value


def number(kind: type, **limits: float) -> Any:
    """An int or float within pydantic's `limits`, also written as `3e6`, `500k` or `3M`."""
    names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    plain = {"type": "integer" if kind is int else "number"} | {names[k]: v for k, v in limits.items()}
    schema = {"anyOf": [plain, {"type": "string", "pattern": _NUMBER}]}
    checks: dict[str, Any] = limits
    return Annotated[kind, Field(**checks), BeforeValidator(_read_number), WithJsonSchema(schema)]


Count: Any = number(int, ge=0, le=2 * 10**9)
PositiveCount: Any = number(int, ge=1, le=2 * 10**9)
Seed: Any = number(int, ge=0, le=2**32 - 1)
Rate: Any = number(float, gt=0, le=1)
Scale: Any = number(float, ge=0)
Positive: Any = number(float, gt=0)
Discount: Any = number(float, ge=0, le=1)
Expectile: Any = number(float, gt=0, lt=1)
Width: Any = number(int, ge=1, le=65_536)
Depth: Any = number(int, ge=1, le=32)
Repeats: Any = number(int, ge=1, le=4096)
OptionalRepeats: Any = number(int, ge=0, le=4096)
Auto = Annotated[Literal["auto"], BeforeValidator(_lower)]


@dataclass(frozen=True)
class Scope:
    """Which runs use a setting, and how it enters their ids."""

    algorithms: tuple[str, ...] = ALGORITHMS
    defaults: dict[str, Any] = field(default_factory=dict)
    # Left out of a run at this value, which is how a new setting keeps old ids. Never change one.
    silent_at: Any = ...


_DETERMINISTIC = Scope(algorithms=("td3", "td7"))
_SAC = Scope(algorithms=("sac",))
_TD7 = Scope(algorithms=("td7",))


class Declared(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class RunSettings(Declared):
    env: str
    """A dm_control task (`walker-walk`) or a Gymnasium id with Box actions (`my_module:MyEnv-v0`)."""
    algorithm: Annotated[Literal["td3", "sac", "td7"], BeforeValidator(_lower)] = "td3"
    """The actor-critic algorithm."""
    operator: Annotated[str, BeforeValidator(_lower)] = "none"
    """The value-improvement operator: a built-in's name, or `my_module:MyOperator`."""
    env_config: Annotated[dict[str, JsonValue], Scope(silent_at={})] = {}
    """Keyword arguments for the environment (for dm_control, for its task)."""
    max_episode_steps: Annotated[PositiveCount | None, Scope(silent_at=None)] = None
    """A time limit in place of the environment's own. Needed if it has none."""
    gamma: Discount = 0.99
    """The discount."""
    polyak: Annotated[Rate, Scope(algorithms=("td3", "sac"))] = 0.005
    """How far target networks move toward the live ones (RLlib's `tau`)."""
    actor_lr: Rate = 3e-4
    """The actor's Adam learning rate."""
    critic_lr: Annotated[Rate, Scope(defaults={"sac": 1e-3})] = 3e-4
    """The critics' Adam learning rate."""
    hidden_size: Width = 256
    """Units in each hidden layer."""
    hidden_layers: Depth = 2
    """Hidden layers in each network."""
    learning_starts: PositiveCount = 10_000
    """Steps of uniform random actions before the first update."""
    buffer_size: PositiveCount = 1_000_000
    """Transitions kept for replay, which is uniform."""
    batch_size: Width = 256
    """Transitions in each update."""
    updates_per_step: Repeats = 1
    """The replay ratio."""
    update_every: Annotated[PositiveCount, Scope(defaults={"td7": 1000})] = 1
    """Steps collected before those steps' updates are made."""
    policy_delay: Repeats = 2
    """Critic updates for each actor update."""
    actor_steps: Annotated[Repeats, _DETERMINISTIC] = 1
    """Gradient steps of the actor on the same batch."""
    exploration_noise: Annotated[Scale, _DETERMINISTIC] = 0.1
    """Standard deviation of the acting noise, in half action ranges."""
    target_noise: Annotated[Scale, _DETERMINISTIC] = 0.2
    """Standard deviation of the noise that smooths bootstrap actions, in half action ranges."""
    noise_clip: Annotated[Scale, _DETERMINISTIC] = 0.5
    """Limit on that smoothing noise."""
    alpha: Annotated[Scale | Auto, _SAC] = "auto"
    """The entropy weight: a fixed number, or `auto` to learn it, starting from 1."""
    alpha_lr: Annotated[Rate, _SAC] = 1e-3
    """The learning rate of `alpha: auto`."""
    encoder_lr: Annotated[Rate, _TD7] = 3e-4
    """The encoder's Adam learning rate."""
    target_update_every: Annotated[PositiveCount, _TD7] = 250
    """Updates between copies to the target networks."""
    eval_every: PositiveCount = 5_000
    """Steps between metric rows. The first is at step 0."""
    eval_episodes: OptionalRepeats = 3
    """Deterministic episodes in each evaluation; 0 turns evaluation off."""
    precision: Annotated[Literal["float32", "tf32"], BeforeValidator(_lower), Scope(silent_at="float32")] = (
        "float32"
    )
    """`tf32` lets a GPU round the inputs of matrix products to 10 bits. CPUs always use float32."""
    revision: Annotated[PositiveCount, Scope(silent_at=1)] = 1
    """Raise it after editing your own environment or operator, to get new runs."""


class OperatorSettings(Declared):
    """An operator's own settings. Runs in one pack may differ in its floats."""

    model_config = ConfigDict(validate_default=True)  # Or `int = 1e3` would give a run two ids.
    algorithms: ClassVar[tuple[str, ...]] = ALGORITHMS


class ExpectileSettings(OperatorSettings):
    expectile: Expectile = 0.75
    """The paper's tau: the weight on targets above the estimate. 0.5 is the squared error."""
    target_samples: Repeats = 1
    """Actions sampled for each bootstrap value."""


class BestOfNSettings(OperatorSettings):
    samples: Repeats = 64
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
    """How many runs of each setting, and how long. Changing these adds to a sweep."""

    seeds: PositiveCount | list[Seed] = 1
    """A count (10 means seeds 0 to 9), or a list of seeds."""
    steps: PositiveCount = 1_000_000
    """Environment steps for each run. Raising it continues finished runs."""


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


class SweepSettings(Declared):
    name: str
    """The sweep's folder and MLflow experiment. Default: the file's stem."""
    checkpoint_seconds: Positive = 60.0
    """Time between checkpoints. MLflow's curves advance with each."""
    retries: Count = 3
    """How often in a row a lost trial is retried without having made progress."""
    hang_seconds: Positive = HANG_SECONDS
    """How long a step or reset of your own environment may take before its run fails. Building gets 5x."""
    resources: Resources = Resources()
    """How runs are laid on hardware."""
