"""Splits a run's settings into its task and its variant, and names both by what sets them apart."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from viac_ray.redact import redact, without_secrets
from viac_ray.runs import SCOPES, Settings, default_settings, digest, value_of
from viac_ray.settings import OPERATORS

# These change what a return means, so runs that differ in them are never compared.
TASK_SETTINGS = ("env", "env_config", "max_episode_steps")
# A variant has these only where it needs them to be told from another.
_EDITION = ("revision", "operator code")
_DM_CONTROL_NAME = re.compile(r"[a-z][a-zA-Z_]*-(?!v\d+$)[a-z0-9_]+")


@dataclass(frozen=True)
class Variant:
    """All of a run's settings but its task. The page calls this a setting."""

    id: str
    settings: Settings = field(compare=False)
    shown: Settings = field(compare=False)  # Those that its label spells out.

    @property
    def label(self) -> str:
        return self.label_without()

    def label_without(self, hidden: str | None = None) -> str:
        algorithm, operator = self.settings["algorithm"].upper(), self.settings["operator"]
        named = [] if operator in ("none", "expectile") else [operator]
        values = [f"{name}={_text(value)}" for name, value in self.shown.items() if name != hidden]
        return " ".join([algorithm if operator == "none" else f"VI-{algorithm}", *named, *values])

    def key_without(self, name: str) -> str:
        """Equal for variants that differ in this setting alone."""
        return digest({k: v for k, v in self.settings.items() if k != name})

    @property
    def order(self) -> tuple:
        values = [(k, (0, v) if is_number(v) else (1, _text(v))) for k, v in self.shown.items()]
        operator = self.settings["operator"]
        return self.settings["algorithm"], operator != "none", operator, values


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def task_id(settings: Settings) -> str:
    return digest([settings.get(name) for name in TASK_SETTINGS])


def task_name(settings: Settings) -> str:
    """Two tasks share this name if they differ only in a secret."""
    shown = without_secrets(settings)
    values = [f"{name}={_text(shown[name])}" for name in TASK_SETTINGS[1:] if name in shown]
    return redact(" ".join([settings["env"], *values]))


def is_plain_dm_control(task: str) -> bool:
    return _DM_CONTROL_NAME.fullmatch(task) is not None


def variant_id(settings: Settings) -> str:
    return digest(_without_task(settings))


def name_variants(all_settings: Iterable[Settings]) -> dict[str, Variant]:
    """By id. A label shows the operator's main setting, and all that vary, except by algorithm's default."""
    distinct = {variant_id(settings): _without_task(settings) for settings in all_settings}
    values: dict[tuple[str | None, str], set[str]] = {}  # Within each algorithm and, under None, across all.
    for settings in distinct.values():
        for name, value in _spelled_out(settings).items():
            for among in (settings["algorithm"], None):
                values.setdefault((among, name), set()).add(json.dumps(value, sort_keys=True))

    def shown(settings: Settings) -> Settings:
        declared = OPERATORS.get(settings["operator"])
        main = list(declared.model_fields)[:1] if declared else []
        usual = _spelled_out(default_settings(settings["algorithm"]))
        return {
            name: value
            for name, value in _spelled_out(settings).items()
            if name in main
            or len(values[settings["algorithm"] if value == usual.get(name) else None, name]) > 1
        } | {name: settings[name] for name in _EDITION if name in settings}

    return {key: Variant(key, settings, shown(settings)) for key, settings in distinct.items()}


def _without_task(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name not in TASK_SETTINGS}


def _spelled_out(settings: Settings) -> Settings:
    """The operator's settings, then the others, with those that a run leaves out at their usual value."""
    names = [*sorted(set(settings) - set(SCOPES)), *SCOPES]
    named_elsewhere = ("algorithm", "operator", *TASK_SETTINGS, *_EDITION)
    values = {name: value_of(settings, name) for name in names if name not in named_elsewhere}
    return {name: value for name, value in values.items() if value is not ...}


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)
