"""A run: one value for each setting that it uses, and a seed. Its id, its name, and who may pack with it."""

import hashlib
import json
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from viac_ray.errors import UserError, nearest, one_line
from viac_ray.redact import redact, remember_secrets_of, without_secrets
from viac_ray.settings import (
    ALGORITHMS,
    BUILT_IN_ALGORITHMS,
    OPERATORS,
    AlgorithmSettings,
    Budget,
    Declared,
    Needs,
    OperatorSettings,
    PositiveCount,
    SilentAt,
    SweepSettings,
)
from viac_ray.settings import is_users_code as is_users_code

Settings = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)
Mark = TypeVar("Mark")
FREE_FORM = ("env_config", "wrappers")  # Nothing declares what these hold, so they may hold secrets.


@dataclass(frozen=True)
class Scope:
    """Which runs use a setting, and how it enters their ids. It is read from the algorithms' settings."""

    algorithms: tuple[str, ...]
    defaults: dict[str, Any]  # By algorithm, where one differs from the usual default.
    silent_at: Any  # It is `...` for a setting that is never left out.
    needs: Needs | None


@cache
def algorithm_settings(algorithm: str) -> type[AlgorithmSettings]:
    """The model of an algorithm's settings. Only a user's algorithm imports its module, and so torch."""
    if is_users_code(algorithm):
        return _users_settings("algorithm", algorithm, "Agent", AlgorithmSettings, RESERVED - set(SCOPES))
    return pkgutil.resolve_name(f"viac_ray.agents.algorithms.{BUILT_IN_ALGORITHMS[algorithm].settings}")


def _users_settings(part: str, reference: str, base: str, model: type[Model], taken: set[str]) -> type[Model]:
    try:
        declared = getattr(pkgutil.resolve_name(reference), "Settings", None)
    except Exception as error:
        raise UserError(f"`{part}`: cannot import {reference} ({one_line(error)}).") from error
    if not (isinstance(declared, type) and issubclass(declared, model)):
        raise UserError(f"`{part}`: {reference} must subclass viac_ray.{base}, with {model.__name__}.")
    if clashes := sorted(taken & set(declared.model_fields)):
        raise UserError(f"`{part}`: {reference} has a setting `{clashes[0]}`, a name in use. Rename it.")
    return declared


def mark_of(declared: FieldInfo, kind: type[Mark]) -> Mark | None:
    """The mark of this kind, such as `SilentAt`, in a setting's `Annotated[...]`, if it has one."""
    return next((each for each in declared.metadata if isinstance(each, kind)), None)


def _every_algorithms_fields() -> dict[str, Any]:
    """Each setting as it is first declared, in the order of an export's columns and of the docs."""
    fields = dict(AlgorithmSettings.model_fields)
    place = {name: index for index, name in enumerate(fields)}
    # An algorithm's own settings follow `policy_delay`, except that `polyak` follows `gamma`.
    place["polyak"] = place["gamma"]
    for algorithm in ALGORITHMS:
        fields |= {k: v for k, v in algorithm_settings(algorithm).model_fields.items() if k not in fields}
    names = sorted(fields, key=lambda name: place.get(name, place["policy_delay"]))
    return {name: (fields[name].annotation, fields[name]) for name in names}


def _scope(name: str, usual: FieldInfo) -> Scope:
    declared = {each: algorithm_settings(each).model_fields.get(name) for each in ALGORITHMS}
    defaults = {algorithm: field.default for algorithm, field in declared.items() if field}
    others = {algorithm: default for algorithm, default in defaults.items() if default != usual.default}
    silent = mark_of(usual, SilentAt)
    return Scope(tuple(defaults), others, silent.value if silent else ..., mark_of(usual, Needs))


# All algorithms' settings in one model, for what lists them: the schema, the docs and the RLlib configs.
RunSettings = create_model("RunSettings", __base__=Declared, **_every_algorithms_fields())
SCOPES = {name: _scope(name, declared) for name, declared in RunSettings.model_fields.items()}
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
        remember_secrets_of(self.settings)

    def __reduce__(self) -> tuple:
        """Unpickling goes through the constructor, so that the receiving process learns the secrets too."""
        return Run, (self.settings, self.seed, self.steps)

    def __repr__(self) -> str:
        return f"Run(settings={without_secrets(self.settings)}, seed={self.seed}, steps={self.steps})"

    @cached_property
    def id(self) -> str:
        """A hash of the settings and the seed, which names the run's folder."""
        return digest({**self.settings, "seed": self.seed})

    @property
    def group(self) -> str:
        """The readable name that all seeds of these settings share."""
        return describe(self.settings)

    @property
    def name(self) -> str:
        """The group's name and the seed."""
        return f"{self.group} seed={self.seed}"

    @property
    def pack_key(self) -> str:
        """Runs with the same key may share a pack, since their shapes and control flow agree."""
        return digest({**self.settings, **dict.fromkeys(floats_of(self.settings), 0.0), "steps": self.steps})


def digest(value: object) -> str:
    """Twelve hex digits that depend on a JSON value, and not on the order of its keys."""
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
        if isinstance(value, Mapping) and "over" in value:
            hint = "Only an operator's floats, such as `expectile`, can follow a schedule."
        shown = "empty" if value is None else redact(repr(value))[:60]
        raise UserError(f"`{name}` is {shown}, but {problem}. {hint}") from None


@cache
def operator_settings(operator: str) -> type[OperatorSettings]:
    """The model of an operator's settings. For a user's operator, this imports the user's module."""
    if operator in OPERATORS:
        return OPERATORS[operator]
    if not is_users_code(operator):
        hint = nearest(operator, OPERATORS, f"Choose from {', '.join(OPERATORS)}, or my_module:MyOperator.")
        raise UserError(f"`operator` is {operator!r}, which is unknown. {hint}")
    return _users_settings("operator", operator, "Operator", OperatorSettings, RESERVED)


@cache
def per_run_settings(operator: str) -> tuple[str, ...]:
    """The operator's settings in which the runs of one pack may differ, and which may follow a schedule."""
    fields = operator_settings(operator).model_fields
    return tuple(name for name, declared in fields.items() if declared.annotation is float)


def users_learning_code(run: Run) -> list[str]:
    """The names of the run's algorithm and operator, as far as they are the user's own."""
    return [name for name in (run.settings["algorithm"], run.settings["operator"]) if is_users_code(name)]


def forget_users_code() -> None:
    """Call it when a name such as `my_module:MyAgent` may have come to mean another class."""
    for lookup in (algorithm_settings, operator_settings, per_run_settings):
        lookup.cache_clear()


def floats_of(settings: Settings) -> list[str]:
    """The settings in which packmates may differ from a run: its algorithm's floats and its operator's."""
    operator = settings["operator"]
    others = operator_settings(operator).model_fields
    own = [name for name, value in settings.items() if isinstance(value, float) and name not in others]
    return [*own, *per_run_settings(operator)]


def resolve(given: Mapping[str, Any]) -> tuple[Settings, set[str]]:
    """A run's settings, checked and with defaults filled in, and those of the given names that it uses."""
    remember_secrets_of(given)
    named = validate(AlgorithmSettings, {k: given[k] for k in ("env", "algorithm", "operator") if k in given})
    _check_pairing(named.algorithm, named.operator)
    model = algorithm_settings(named.algorithm)
    checked, fields = _validate_own(model, given), model.model_fields
    values = {name: getattr(checked, name) for name in SCOPES if name in fields}
    values |= checked.model_dump(mode="json", exclude=set(SCOPES))
    values |= {"env": re_spell_env(named.env), "algorithm": named.algorithm, "operator": named.operator}
    if checked.target_critics > checked.critics and "target_critics" in given:
        raise UserError(f"`target_critics` is {checked.target_critics}, which is more than `critics`.")
    values["target_critics"] = min(checked.target_critics, checked.critics)
    settings = {
        name: value
        for name, value in values.items()
        if not (needs := mark_of(fields[name], Needs)) or values[needs.setting] == needs.value
    }
    # A value that is left out must come back as the default, which a user's algorithm may have changed.
    usual = [k for k, field in AlgorithmSettings.model_fields.items() if field.default == fields[k].default]
    silent = [name for name in usual if settings[name] == SCOPES[name].silent_at]
    settings |= _operators_values(named.operator, given)
    return {k: v for k, v in settings.items() if k not in silent}, set(given) & set(settings)


def _check_pairing(algorithm: str, operator: str) -> None:
    ours, theirs = algorithm_settings(algorithm), operator_settings(operator)
    pair = f"`operator: {operator}` is not defined for `algorithm: {algorithm}`"
    if algorithm not in theirs.algorithms and set(theirs.algorithms) != set(ALGORITHMS):
        raise UserError(f"{pair}, only for {', '.join(theirs.algorithms)}. Use `variants` to pair them.")
    if ours.operators is not None and operator not in ("none", *ours.operators):
        raise UserError(f"{pair}, which takes only {', '.join(dict.fromkeys(['none', *ours.operators]))}.")
    if shared := sorted(ours.model_fields.keys() & theirs.model_fields.keys()):
        raise UserError(f"{pair}, as both have a setting `{shared[0]}`. Rename yours.")


def _operators_values(operator: str, given: Mapping[str, Any]) -> Settings:
    """The operator's settings. Both ends of a schedule are checked as plain values are."""
    lines = {name: given[name] for name in per_run_settings(operator) if isinstance(given.get(name), Mapping)}
    for name, line in lines.items():
        if set(line) != {"from", "to", "over"}:
            raise UserError(f"`{name}` is not a number or a schedule, as {{from: 0.5, to: 0.8, over: 1M}}.")
    first, last = (
        _validate_own(operator_settings(operator), {**given, **{k: v[end] for k, v in lines.items()}})
        for end in ("from", "to")
    )
    values = first.model_dump(mode="json")
    for name, line in lines.items():
        try:
            steps = TypeAdapter(PositiveCount).validate_python(line["over"])
        except ValidationError:
            raise UserError(
                f"`{name}`: `over` is {line['over']!r}, but should be a count of steps."
            ) from None
        if values[name] != getattr(last, name):
            values[name] = {"from": values[name], "to": getattr(last, name), "over": steps}
    return values


def _validate_own(model: type[Model], given: Mapping[str, Any]) -> Model:
    own = model.model_fields
    return validate(model, {name: value for name, value in given.items() if name in own})


def typed_settings(settings: Settings) -> AlgorithmSettings:
    """Resolved settings, less the operator's, as their algorithm's model. They are not checked again."""
    model = algorithm_settings(settings["algorithm"])
    values = {name: value_of(settings, name) for name in model.model_fields}
    values = {k: v if k in SCOPES else as_declared(model, k, v) for k, v in values.items() if v is not ...}
    return model.model_construct(**values)


def as_declared(model: type[BaseModel], name: str, value: Any) -> Any:
    """A run holds its settings as JSON. This gives one back as the enum or tuple that a user declared."""
    declared: Any = model.model_fields[name].annotation
    return TypeAdapter(declared).validate_python(value)


def re_spell_env(name: str) -> str:
    """One spelling for each dm_control task, so that it has one id."""
    name = name.strip()
    return name.removeprefix("dm_control/").removesuffix("-v0") if name.startswith("dm_control/") else name


def value_of(settings: Settings, name: str) -> Any:
    """A setting's value, also if it is left out at its `silent_at`. It is `...` if the run has none."""
    return settings.get(name, SCOPES[name].silent_at if name in SCOPES else ...)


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
    mark = "" if set(FREE_FORM) <= set(leave_out) else secrets_mark(settings)
    settings = without_secrets(settings)
    algorithm, operator = settings["algorithm"], settings["operator"]
    defaults = default_settings(algorithm) | {"target_samples": 1, "improve_on": "next_obs"}
    changed = [
        f"{name}={spelled(name, value)}"
        for name, value in sorted(settings.items(), key=lambda item: (item[0] in SCOPES, item[0]))
        if name not in ("env", "algorithm", "operator", *leave_out) and value != defaults.get(name, ...)
    ]
    named = [] if operator in ("none", "expectile") else [operator]
    return " ".join(filter(None, [settings["env"], algorithm, *named, *changed, mark]))


def spelled(name: str, value: Any, otherwise: Callable[[Any], str] = str) -> str:
    """A value as names show it: a schedule as `0.5..0.8@1M`, and wrappers as `my:Noise(size=3)+my:Clip`."""
    if name == "wrappers":
        calls = [
            (
                wrapper.removeprefix("gymnasium.wrappers:"),
                ",".join(f"{k}={v!r}" for k, v in sorted(given.items())),
            )
            for each in value
            for wrapper, given in each.items()
        ]
        return "+".join(wrapper + (given and f"({given})") for wrapper, given in calls) or "none"
    if name != "env_config" and isinstance(value, dict) and value.keys() == {"from", "to", "over"}:
        steps = re.sub("000$", "k", re.sub("000000$", "M", str(value["over"])))
        return f"{value['from']}..{value['to']}@{steps}"
    return otherwise(value)


def secrets_mark(settings: Settings) -> str:
    """A word that tells apart settings which look equal once masked. It is empty if they hold no secret."""
    masked = without_secrets(settings)
    holders = [settings[name] for name in FREE_FORM if masked.get(name) != settings.get(name)]
    return f"secrets#{digest(holders if holders[1:] else holders[0])[:6]}" if holders else ""


@cache
def default_settings(algorithm: str) -> Settings:
    """The settings of a run that gives only its algorithm. A user's is not imported, and gets TD3's."""
    if is_users_code(algorithm):
        return default_settings("td3") | {"algorithm": algorithm}
    return resolve({"env": "", "algorithm": algorithm})[0]


def declared_names(operators: set[str], algorithms: Iterable[str] = ()) -> set[str]:
    """The settings of runs that use built-in operators and algorithms, or the given ones."""
    models = [*map(operator_settings, [*OPERATORS, *operators]), *map(algorithm_settings, algorithms)]
    return set(SCOPES).union(*(model.model_fields for model in models))


def unused_setting(name: str, operators: set[str], algorithms: Collection[str] = ()) -> UserError:
    """Why a given setting reached no run."""
    if name == "tau":
        return UserError(
            "`tau` is ambiguous. Write `expectile` for the paper's tau, or `polyak` for RLlib's."
        )
    scope = SCOPES.get(name)
    if users := [
        each for each in (*ALGORITHMS, *algorithms) if name in algorithm_settings(each).model_fields
    ]:
        choices = " or ".join(dict.fromkeys(users))
        needed = f"`algorithm` {choices}"
        if scope and scope.needs:
            needed = f"`algorithm: {choices}` and `{scope.needs.setting}: {scope.needs.value}`"
        return UserError(f"No run uses `{name}`: it needs {needed}.")
    fields = {operator: operator_settings(operator).model_fields for operator in [*OPERATORS, *operators]}
    if owners := [operator for operator in fields if name in fields[operator]]:
        return UserError(f"No run uses `{name}`: it needs `operator` {' or '.join(owners)}.")
    known = {
        *declared_names(operators, algorithms),
        *Budget.model_fields,
        *SweepSettings.model_fields,
        "variants",
    }
    return UserError(f"`{name}` is not a setting. {nearest(name, known, 'See docs/settings.md.')}")
