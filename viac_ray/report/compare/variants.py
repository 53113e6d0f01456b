"""Splits a run's settings into its task and its variant, and names both by what sets them apart."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from viac_ray.redact import redact, without_secrets
from viac_ray.runs import SCOPES, Settings, default_settings, digest, spelled, value_of
from viac_ray.settings import OPERATORS, TASK_SETTINGS, ExpectileSettings
from viac_ray.storage.labels import varied_under
from viac_ray.tracking.experiment.names import algorithm_name

OUTSIDE = "[outside]"
# A variant has these only where it needs them to be told from another.
_EDITION = ("revision", "operator code", "algorithm revision", "algorithm code")
_DM_CONTROL_NAME = re.compile(r"[a-z][a-zA-Z_]*-(?!v\d+$)[a-z0-9_]+")


@dataclass(frozen=True)
class Variant:
    """All of a run's settings but its task, or else all that share a label. The page calls this a setting.

    Variants with one label are equal, though each keeps the `settings` of its own task.
    """

    id: str
    settings: Settings = field(compare=False)
    shown: Settings = field(compare=False)  # Its label spells these out.
    title: str | None = field(default=None, compare=False)  # This stands for the algorithm and operator.
    outside: bool = False  # Someone else's results have no settings.

    @classmethod
    def from_outside(cls, label: str) -> "Variant":
        return cls(label, {"algorithm": "", "operator": ""}, {}, f"{label} {OUTSIDE}", outside=True)

    @property
    def label(self) -> str:
        return self.label_without()

    def label_without(self, hidden: str | None = None) -> str:
        algorithm, operator = algorithm_name(self.settings), self.settings["operator"]
        named = [] if operator in ("none", "expectile") else [operator]
        title = self.title or " ".join([algorithm if operator == "none" else f"VI-{algorithm}", *named])
        return " ".join(
            [title, *(f"{k}={_text(k, value)}" for k, value in self.shown.items() if k != hidden)]
        )

    def is_called(self, name: str) -> bool:
        """Whether `name` is its label, or the title that starts its label."""
        return name in (self.label, self.title, self.label.removesuffix(f" {OUTSIDE}"))

    def key_without(self, name: str) -> str:
        """A key that is equal for variants that differ in this setting alone."""
        return digest({k: v for k, v in self.settings.items() if k != name})

    @property
    def expectile(self) -> float | None:
        """The paper's tau, if it is constant. A user's operator may mean anything by that name."""
        built_in = OPERATORS.get(self.settings["operator"]) is ExpectileSettings
        return self.settings["expectile"] if built_in and is_number(self.settings["expectile"]) else None

    @property
    def order(self) -> tuple:
        values = [(k, (0, v) if is_number(v) else (1, _text(k, v))) for k, v in self.shown.items()]
        operator = self.settings["operator"]
        kind = self.outside, self.settings["algorithm"], operator != "none", operator
        return kind, self.title or "", values


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def task_name(settings: Settings) -> str:
    """Two tasks share this name if they differ only in a secret."""
    shown = without_secrets(settings)
    values = [f"{name}={_text(name, shown[name])}" for name in TASK_SETTINGS[1:] if name in shown]
    return redact(" ".join([settings["env"], *values]))


def without_repeat(task: str) -> str:
    """A task's name less its action repeat, which changes neither returns' scale nor simulator steps."""
    return re.sub(r" action_repeat=\d+", "", task)


def is_plain_dm_control(task: str) -> bool:
    return _DM_CONTROL_NAME.fullmatch(without_repeat(task)) is not None


def variant_id(settings: Settings) -> str:
    return digest(_without_task(settings))


def variants_by_run(settings: Mapping[str, Settings], labels: Mapping[str, str]) -> dict[str, Variant]:
    """Each run's variant. The arguments and the result all go by run id."""
    named = name_variants(own for id, own in settings.items() if id not in labels)
    for key, variant in named.items():
        if variant.label in labels.values():
            named[key] = replace(variant, title=f"{variant.label} (unlabelled)", shown={})
    found = {id: named[variant_id(own)] for id, own in settings.items() if id not in labels}
    varied = varied_under(settings, labels)
    for id, label in labels.items():
        own = _without_task(settings[id])
        shown = {name: value for name, value in (_spelled_out(own) | own).items() if name in varied[label]}
        found[id] = Variant(digest([label, shown]), own, shown, label)
    return found


def name_variants(all_settings: Iterable[Settings]) -> dict[str, Variant]:
    """By id. A label shows the operator's main setting, and all that vary, except by algorithm's default."""
    distinct = {variant_id(settings): _without_task(settings) for settings in all_settings}
    values: dict[tuple[str | None, str], set[str]] = {}  # Within each algorithm and, under None, across all.
    for settings in distinct.values():
        for name, value in _spelled_out(settings).items():
            for among in (settings["algorithm"], None):
                values.setdefault((among, name), set()).add(json.dumps(value, sort_keys=True))

    algorithms = {each["algorithm"]: algorithm_name(each) for each in distinct.values()}

    def shown(settings: Settings) -> Settings:
        # Two of the user's modules may each have an algorithm of one name.
        ambiguous = ["algorithm"] * (list(algorithms.values()).count(algorithm_name(settings)) > 1)
        declared = OPERATORS.get(settings["operator"])
        main = list(declared.model_fields)[:1] if declared else []
        usual = _spelled_out(default_settings(settings["algorithm"]))
        return {
            name: value
            for name, value in _spelled_out(settings).items()
            if name in main
            or len(values[settings["algorithm"] if value == usual.get(name) else None, name]) > 1
        } | {name: settings[name] for name in (*ambiguous, *_EDITION) if name in settings}

    return {key: Variant(key, settings, shown(settings)) for key, settings in distinct.items()}


def _without_task(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name not in TASK_SETTINGS}


def _spelled_out(settings: Settings) -> Settings:
    """The operator's settings, then the others, with those that a run leaves out at their usual value."""
    names = [*sorted(set(settings) - set(SCOPES)), *SCOPES]
    named_elsewhere = ("algorithm", "operator", *TASK_SETTINGS, *_EDITION)
    values = {name: value_of(settings, name) for name in names if name not in named_elsewhere}
    return {name: value for name, value in values.items() if value is not ...}


def _text(name: str, value: Any) -> str:
    return spelled(
        name, value, partial(json.dumps, sort_keys=True) if isinstance(value, dict | list) else str
    )
