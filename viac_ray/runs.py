"""A run: one value for each setting that it uses, and a seed. Its id, its name, and who may pack with it."""

import hashlib
import json
import pkgutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from viac_ray.errors import UserError, nearest, one_line
from viac_ray.redact import redact, remember_secrets, without_secrets
from viac_ray.settings import OPERATORS, Budget, OperatorSettings, RunSettings, Scope, SweepSettings

Settings = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

SCOPES = {
    name: next((item for item in declared.metadata if isinstance(item, Scope)), Scope())
    for name, declared in RunSettings.model_fields.items()
}
# The other columns of an export, and the other keys of a sweep file.
RESERVED = {"run", "seed", "step", "metric", "value", "state", "variants", "tau"}
RESERVED |= {*SCOPES, *Budget.model_fields, *SweepSettings.model_fields}


@dataclass(frozen=True)
class Run:
    """One training. A process that holds a run masks that run's secrets in whatever it redacts."""

    settings: Settings
    seed: int
    steps: int | None = None  # The budget is no part of the id, and RLlib's own interface needs none.

    def __post_init__(self) -> None:
        remember_secrets(self.settings.get("env_config"))

    def __reduce__(self) -> tuple:
        """Unpickling goes through the constructor, so that the receiving process learns the secrets too."""
        return Run, (self.settings, self.seed, self.steps)

    def __repr__(self) -> str:
        return f"Run(settings={without_secrets(self.settings)}, seed={self.seed}, steps={self.steps})"

    @cached_property
    def id(self) -> str:
        return digest({**self.settings, "seed": self.seed})

    @property
    def group(self) -> str:
        """The readable name that all seeds of these settings share."""
        return describe(self.settings)

    @property
    def name(self) -> str:
        return f"{self.group} seed={self.seed}"

    @property
    def pack_key(self) -> str:
        """Equal for runs whose shapes and control flow agree."""
        own = per_run_settings(self.settings["operator"])
        return digest({**{k: v for k, v in self.settings.items() if k not in own}, "steps": self.steps})


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def validate(model: type[Model], given: Mapping[str, Any]) -> Model:
    """The model's checked values, or a UserError that names the first bad setting."""
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        error = failure.errors()[0]
        if not error["loc"]:  # A check across settings.
            raise UserError(error["msg"].removeprefix("Value error, ")) from None
        name, value = str(error["loc"][0]), error["input"]
        if error["type"] == "extra_forbidden":
            known = ", ".join(model.model_fields)
            hint = nearest(name, model.model_fields, f"Choose from: {known}.")
            raise UserError(f"`{name}` is not a setting. {hint}") from None
        if error["type"] == "missing":
            raise UserError(f"`{name}` is missing. {model.model_fields[name].description}") from None
        problem = error["msg"].removeprefix("Input ").removeprefix("Value error, ").split(", unable")[0]
        hint = model.model_fields[name].description or ""
        if isinstance(value, str) and "," in value:
            hint = "Write a list in brackets, as [1, 2], and a number without commas, as 0.5 or 10_000."
        shown = "empty" if value is None else redact(repr(value))[:60]
        raise UserError(f"`{name}` is {shown}, but {problem}. {hint}") from None


@cache
def operator_settings(operator: str) -> type[OperatorSettings]:
    if operator in OPERATORS:
        return OPERATORS[operator]
    if ":" not in operator:
        hint = nearest(operator, OPERATORS, f"Choose from {', '.join(OPERATORS)}, or my_module:MyOperator.")
        raise UserError(f"`operator` is {operator!r}, which is unknown. {hint}")
    try:
        declared = getattr(pkgutil.resolve_name(operator), "Settings", None)
    except Exception as error:
        raise UserError(f"`operator`: cannot import {operator} ({one_line(error)}).") from error
    if not (isinstance(declared, type) and issubclass(declared, OperatorSettings)):
        raise UserError(f"`operator`: {operator} must subclass viac_ray.Operator, with OperatorSettings.")
    if taken := sorted(RESERVED & set(declared.model_fields)):
        raise UserError(f"`operator`: {operator} has a setting `{taken[0]}`, a name in use. Rename it.")
    return declared


@cache
def per_run_settings(operator: str) -> tuple[str, ...]:
    fields = operator_settings(operator).model_fields
    return tuple(name for name, declared in fields.items() if declared.annotation is float)


def resolve(given: Mapping[str, Any]) -> tuple[Settings, set[str]]:
    """A run's settings, checked and with defaults filled in, and those of the given names that it uses."""
    remember_secrets(given.get("env_config"))
    common = validate(RunSettings, {k: v for k, v in given.items() if k in SCOPES})
    declared = operator_settings(common.operator)
    if common.algorithm not in declared.algorithms:
        raise UserError(
            f"`operator: {common.operator}` is not defined for `algorithm: {common.algorithm}`, "
            f"only for {', '.join(declared.algorithms)}. Use `variants` to pair them."
        )
    settings = {
        name: value if name in given else SCOPES[name].defaults.get(common.algorithm, value)
        for name, value in common
        if common.algorithm in SCOPES[name].algorithms
    }
    settings["env"] = re_spell_env(common.env)
    if common.alpha != "auto":
        settings.pop("alpha_lr", None)
    own = validate(declared, {k: v for k, v in given.items() if k in declared.model_fields})
    settings |= own.model_dump(mode="json")
    used = set(given) & set(settings)
    return {k: v for k, v in settings.items() if k not in SCOPES or v != SCOPES[k].silent_at}, used


def re_spell_env(name: str) -> str:
    """One spelling for each dm_control task, so that it has one id."""
    name = name.strip()
    return name.removeprefix("dm_control/").removesuffix("-v0") if name.startswith("dm_control/") else name


def value_of(settings: Settings, name: str) -> Any:
    """A setting's value, including one that is left out at its `silent_at`."""
    return settings[name] if name in settings else SCOPES[name].silent_at


def short_groups(runs: Iterable[Run]) -> dict[str, str]:
    """By run id, its group's name without the settings that all of these runs share."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[repr(run.settings)].append(run)
    distinct = [members[0].settings for members in groups.values()]
    shared = {
        name for name in SCOPES if len({repr(value_of(each, name)) for each in distinct} - {"Ellipsis"}) == 1
    }
    names = [describe(settings, shared) for settings in distinct]
    return {run.id: name for name, members in zip(names, groups.values(), strict=True) for run in members}


def describe(settings: Settings, leave_out: Collection[str] = ()) -> str:
    """The environment, algorithm and operator, then whatever is not a default. It shows no secret."""
    mark = "" if "env_config" in leave_out else secrets_mark(settings)
    settings = without_secrets(settings)
    algorithm, operator = settings["algorithm"], settings["operator"]
    defaults = default_settings(algorithm) | {"target_samples": 1, "improve_on": "next_obs"}
    changed = [
        f"{name}={value}"
        for name, value in sorted(settings.items(), key=lambda item: (item[0] in SCOPES, item[0]))
        if name not in ("env", "algorithm", "operator", *leave_out) and value != defaults.get(name, ...)
    ]
    named = [] if operator in ("none", "expectile") else [operator]
    return " ".join(filter(None, [settings["env"], algorithm, *named, *changed, mark]))


def secrets_mark(settings: Settings) -> str:
    """A word that tells apart settings which look equal once masked. It is empty if they hold no secret."""
    return "" if without_secrets(settings) == settings else f"secrets#{digest(settings['env_config'])[:6]}"


@cache
def default_settings(algorithm: str) -> Settings:
    return resolve({"env": "", "algorithm": algorithm})[0]


def declared_names(operators: set[str]) -> set[str]:
    """The settings of runs that use built-in operators, or the given ones."""
    return set(SCOPES).union(*(operator_settings(name).model_fields for name in [*OPERATORS, *operators]))


def unused_setting(name: str, operators: set[str]) -> UserError:
    """Why a given setting reached no run."""
    if name == "tau":
        return UserError(
            "`tau` is ambiguous. Write `expectile` for the paper's tau, or `polyak` for RLlib's."
        )
    if name == "alpha_lr":
        return UserError("No run uses `alpha_lr`: it needs `algorithm: sac` and `alpha: auto`.")
    if name in SCOPES:
        return UserError(
            f"No run uses `{name}`: it needs `algorithm` {' or '.join(SCOPES[name].algorithms)}."
        )
    fields = {operator: operator_settings(operator).model_fields for operator in [*OPERATORS, *operators]}
    if owners := [operator for operator in fields if name in fields[operator]]:
        return UserError(f"No run uses `{name}`: it needs `operator` {' or '.join(owners)}.")
    known = declared_names(operators) | {*Budget.model_fields, *SweepSettings.model_fields, "variants"}
    return UserError(f"`{name}` is not a setting. {nearest(name, known, 'See docs/settings.md.')}")
