"""From a sweep's settings, axes and variants to its runs."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from viac_ray.errors import UserError
from viac_ray.runs import (
    Run,
    declared_names,
    describe,
    digest,
    is_users_code,
    resolve,
    unused_setting,
    validate,
    value_of,
)
from viac_ray.search.races import SEARCH
from viac_ray.search.ranges import Range, draw
from viac_ray.settings import Budget, Resources, SearchSettings, SweepSettings
from viac_ray.storage.sweep_folder import check_name
from viac_ray.sweep.spec.other_libraries import OUR_WAY
from viac_ray.words import MB, readable

MAX_RUNS = 100_000
MAX_CONFIG_BYTES = 256 * MB  # The launch's record holds a copy of `env_config` for each run.
_SELECTORS = {"algorithm", "operator", "alpha", "variants"}  # These decide which other settings are used.


class Grid(NamedTuple):
    runs: list[Run]
    labels: dict[str, str]  # Each labelled setting's label, by the setting's digest.
    ranges: list[str]  # These settings were drawn from a range.


def sweep_settings(document: Mapping[str, Any]) -> SweepSettings:
    """The document's checked settings that apply to the whole sweep."""
    given = {key: document[key] for key in SweepSettings.model_fields if key in document}
    if "name" not in given:
        raise UserError("`name` is missing. A sweep that has no file needs one, for its folder.")
    if not isinstance(given["name"], str):
        raise UserError(f"`name` is {given['name']}, which is not text. Put it in quotes.")
    if given.get("resources") is None:  # Its lines may all be commented out.
        given.pop("resources", None)
    if isinstance(given.get("resources"), dict):
        validate(Resources, given["resources"])
    if isinstance(given.get(SEARCH), dict):
        validate(SearchSettings, given[SEARCH])
    elif given.get(SEARCH) is not None:
        raise UserError("`search` must be a mapping. Write `search: {}` for its defaults.")
    check_name(given["name"])
    return validate(SweepSettings, given)


def expand(document: Mapping[str, Any], overridden: Collection[str] = ()) -> list[Run]:
    """The union of each variant's grid. An override may leave a setting of the file's unused."""
    return grid_of(document, overridden).runs


def grid_of(document: Mapping[str, Any], overridden: Collection[str] = ()) -> Grid:
    """The runs of `expand`, with their labels and the settings that have ranges."""
    search = None if document.get(SEARCH) is None else validate(SearchSettings, document[SEARCH])
    base = {k: v for k, v in document.items() if k not in SweepSettings.model_fields and k != "variants"}
    variants = document.get("variants", [{}])
    if not (isinstance(variants, list) and variants and all(isinstance(each, dict) for each in variants)):
        raise UserError("`variants` must be a list of mappings, as [{}, {operator: none}].")
    layers = [_Layer(base | {str(key): value for key, value in each.items()}, search) for each in variants]
    operators = _users_own(layers, "operator", "MyOperator")
    algorithms = _users_own(layers, "algorithm", "MyAgent")
    known = declared_names(operators, algorithms)
    for name in (name for layer in layers for name in layer.axes if name not in known):
        if name in SweepSettings.model_fields or name == "variants":
            raise UserError(f"`{name}` applies to the whole sweep. Move it out of `variants`.")
        if theirs := OUR_WAY.get(name.lower().replace("-", "_")):
            raise UserError(f"`{name}` is not a setting. Here, write {theirs}.")
        raise unused_setting(name, operators, algorithms)
    if (size := sum(layer.size for layer in layers)) > MAX_RUNS:
        raise UserError(
            f"The grid has {size:,} runs, and the limit is {MAX_RUNS:,}. Use fewer `seeds` or values."
        )
    if (size := sum(layer.config_bytes for layer in layers)) > MAX_CONFIG_BYTES:
        raise UserError(
            f"The runs' copies of `env_config` take {readable(size)}, and the limit is "
            f"{readable(MAX_CONFIG_BYTES)}. Check its aliases, or move its data into a file."
        )

    runs: dict[str, Run] = {}
    labels: dict[str, str] = {}
    used_by_layer = [layer.add_runs(runs, labels) for layer in layers]
    unused = set(base) - set().union(*used_by_layer)
    for variant, used in zip(variants, used_by_layer, strict=True):
        unused |= set(variant) - used
    if _SELECTORS & set(overridden):
        unused &= set(overridden) - set().union(*used_by_layer)
    if "gradient_steps" in unused:
        hint = "For Stable-Baselines3's `gradient_steps`, write `updates_per_step`."
        raise UserError(f"{unused_setting('gradient_steps', operators)} {hint}")
    if unused:
        raise unused_setting(min(unused), operators, algorithms)
    ranges = sorted({name for layer in layers for name in layer.ranged})
    if search and "candidates" in search.model_fields_set and not ranges:
        raise UserError(
            "`search.candidates` counts draws from ranges, but no setting has one. Give a range, as "
            "`expectile: {uniform: [0.5, 0.9]}`, or leave `candidates` out to race the grid as it stands."
        )
    return Grid(list(runs.values()), labels, ranges)


def _users_own(layers: list["_Layer"], part: str, example: str) -> set[str]:
    named = [name for layer in layers for name in layer.axes.get(part, [])]
    if spaced := [name for name in named if isinstance(name, dict) and not Range.read(part, name)]:
        raise UserError(f"`{part}` is {spaced[0]}. Write my_module:{example}, with no space.")
    return {name for name in named if is_users_code(name)}


class _Layer:
    """One variant laid over the file's settings."""

    def __init__(self, given: dict[str, Any], search: SearchSettings | None) -> None:
        for name, value in given.items():
            if value == []:
                raise UserError(f"`{name}` is an empty list. Give it at least one value, or remove it.")
        if isinstance(given.get("steps"), list):
            raise UserError(
                "`steps` cannot be an axis, since a run's curve holds the shorter runs. Keep the largest."
            )
        if "seed" in given:
            raise UserError(
                "`seed` is not a setting. Write `seeds: 10` for 0 to 9, or `seeds: [3]` for seed 3."
            )
        budget = validate(Budget, {key: given.pop(key) for key in Budget.model_fields if key in given})
        self.steps, self.label = budget.steps, budget.label
        self.seeds = budget.seeds if isinstance(budget.seeds, list) else range(budget.seeds)
        if isinstance(self.seeds, list) and len(set(self.seeds)) < len(self.seeds):
            raise UserError("`seeds` lists a seed twice. Keep one.")
        if "expectile" in given:
            given.setdefault("operator", "expectile")
        self.axes = {name: value if isinstance(value, list) else [value] for name, value in given.items()}
        self.ranged = [name for name, axis in self.axes.items() if any(Range.read(name, v) for v in axis)]
        if self.ranged and not search:
            raise UserError(f"`{self.ranged[0]}` has a range, which needs `search`. Add `search: {{}}`.")
        self._search = search or SearchSettings()
        draws = self._search.candidates if self.ranged else 1
        self.size = len(self.seeds) * math.prod(map(len, self.axes.values())) * draws

    @property
    def config_bytes(self) -> int:
        configs = self.axes.get("env_config", [{}])
        return self.size * len(repr(configs)) // len(configs)

    def add_runs(self, runs: dict[str, Run], labels: dict[str, str]) -> set[str]:
        """Adds its runs and their labels, and returns the names of the settings that some run used."""
        used = set(Budget.model_fields)
        for settings, names in map(resolve, self._points()):
            used |= names
            if self.label and (other := labels.setdefault(digest(settings), self.label)) != self.label:
                raise UserError(
                    f"{describe(settings)} has two labels, {other!r} and {self.label!r}. Keep one."
                )
            for seed in self.seeds:
                run = Run(settings, seed, self.steps)
                if run.id not in runs or (runs[run.id].steps or 0) < self.steps:
                    runs[run.id] = run
        return used

    def _points(self) -> Iterator[dict[str, Any]]:
        """Each point of the grid, and for one that has ranges, each draw from them."""
        for values in product(*self.axes.values()):
            point = dict(zip(self.axes, values, strict=True))
            ranges = {name: each for name in self.ranged if (each := Range.read(name, point[name]))}
            if ranges:
                lows = {name: each.low for name, each in ranges.items()}
                (low, used), (high, _) = (
                    resolve(point | ends)
                    for ends in (lows, {name: each.high for name, each in ranges.items()})
                )
                point |= lows  # This stands for a range that these runs do not use.
                ranges = {
                    name: ranges[name].between(name, value_of(low, name), value_of(high, name))
                    for name in used & set(ranges)
                }
            draws = draw(ranges, self._search.candidates, self._search.seed) if ranges else [{}]
            yield from (point | each for each in draws)
