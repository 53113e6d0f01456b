"""Which variant each variant is compared with."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

from pydantic import TypeAdapter, ValidationError

from viac_ray.errors import UserError, nearest
from viac_ray.report.compare.variants import Variant, is_number
from viac_ray.runs import SCOPES, spelled, value_of
from viac_ray.settings import number

Wanted = dict[str, str]
_NUMBER = TypeAdapter(number(float))

# These are in order of preference. The last three are how the paper's own grids hold their baseline.
_NO_IMPROVEMENT: tuple[Wanted, ...] = (
    {"operator": "none"},
    {"operator": "expectile", "expectile": "0.5"},
    {"operator": "expectile_value", "expectile": "0.5"},
    {"operator": "policy_gradient", "gradient_steps": "0"},
)


def read_baseline(terms: Sequence[str], variants: Sequence[Variant]) -> Wanted:
    """`--baseline`'s terms, each `name=value`, checked against the variants that exist."""
    # A label may hold spaces and commas, which otherwise separate terms.
    split = ([term] if term.startswith("label=") else term.replace(",", " ").split() for term in terms)
    wanted = {}
    for term in chain.from_iterable(split):
        name, _, value = term.partition("=")
        if not (name and value):
            raise UserError(f"--baseline is {term!r}. Write a setting and its value, as expectile=0.6.")
        known = {name for variant in variants for name in (*variant.settings, *variant.shown)}
        if name not in {*known, "label"}:
            raise UserError(f"--baseline: the runs cannot differ in `{name}`. {nearest(name, known)}".strip())
        wanted[name] = value
    if not any(_matches(variant, wanted) for variant in variants):
        choices = "; ".join(list(dict.fromkeys(variant.label for variant in variants))[:12])
        raise UserError(f"--baseline {' '.join(terms)} matches no run. The settings include: {choices}.")
    return wanted


def find_baselines(variants: Mapping[Variant, int], wanted: Wanted) -> dict[Variant, Variant]:
    """The baseline of each of one task's variants that has one, and is not itself one.

    `variants` gives each one's revision, which matters only if a baseline was trained under several.
    """
    rules = [
        (rule, [variant for variant in variants if _matches(variant, rule)])
        for rule in ([wanted] if wanted else _NO_IMPROVEMENT)
    ]

    def baseline(variant: Variant) -> Variant | None:
        for rule, matching in rules:
            if wanted and len(matching) == 1:
                return matching[0]
            others = {*SCOPES, *variant.settings} - {"operator", "revision", *rule}
            if "label" in rule:
                others -= {name for other in matching for name in other.settings if name not in other.shown}
            equal = [other for other in matching if _agree(variant, other, others)]
            if len({other.key_without("revision") for other in equal}) > 1:
                equal = [other for other in equal if _agree(variant, other, {"operator"})]
            if len({other.key_without("revision") for other in equal}) == 1:
                return max(equal, key=lambda other: (variants[other] == variants[variant], variants[other]))
        return None

    found = {variant: baseline(variant) for variant in variants}
    # No setting says what outside results are like, so they face our baseline if we have only one.
    ours = {found[variant] or variant for variant in variants if not variant.outside}
    if len(ours) == 1 and not wanted:
        found |= dict.fromkeys((variant for variant in variants if variant.outside), ours.pop())
    return {variant: other for variant, other in found.items() if other and other != variant}


def _agree(one: Variant, other: Variant, names: set[str]) -> bool:
    """Whether they are equal in each of these settings that both have."""
    pairs = ((value_of(one.settings, name), value_of(other.settings, name)) for name in names)
    return all(a == b or a is ... or b is ... for a, b in pairs)


def _matches(variant: Variant, wanted: Wanted) -> bool:
    return all(
        variant.is_called(text)
        if name == "label"
        else not variant.outside and _reads_as(name, value_of(variant.settings, name), text)
        for name, text in wanted.items()
    )


def _reads_as(name: str, value: object, text: str) -> bool:
    if is_number(value):
        with suppress(ValidationError):
            return value == _NUMBER.validate_python(text)
    return spelled(name, value).lower() == text.lower()
